/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A benchmark: the receive buffers that openib asks for as peers connect. No other component's
 * follow the number of peers. Its own cq.c runs here, on a device that only has limits.
 */
#include "../../btl_openib/btl_openib.h"
#include "figures.h"
#include "many_peers.h"

enum { TARGET_MIB = 32, KNOWN_PEERS = 65536 };

typedef struct device {
    const char *name;
    size_t max_srq_wr;
    size_t max_cqe;
    bool is_iwarp;
} device_t;

static const device_t devices[] = {
    {"a ConnectX's limits", 32767, 4194303, false},
    {"Soft-RoCE's limits", 1048576, 32767, false},
    {"no shared receive queue", 0, 1048575, false},
    {"Soft-iWARP's limits", 327680, 3276800, true},
};

static size_t buffer_bytes;

tri_ib_buffer_t *tri_ib_buffers_add(TRI_UNUSED tri_ib_context_t *context, size_t size, size_t count)
{
    static tri_ib_buffer_t one_for_all;
    const size_t line = tri_cache_line_size();
    const size_t stride = (size + line - 1) / line * line;

    buffer_bytes += (stride * count + 4095) / 4096 * 4096;
    return &one_for_all;
}

static int post_receives(TRI_UNUSED struct ibv_srq *srq, TRI_UNUSED struct ibv_recv_wr *first,
                         TRI_UNUSED struct ibv_recv_wr **refused)
{
    return 0;
}

struct ibv_srq *ibv_create_srq(TRI_UNUSED struct ibv_pd *pd,
                               TRI_UNUSED struct ibv_srq_init_attr *srq_init_attr)
{
    static struct ibv_context verbs = {.ops.post_srq_recv = post_receives};
    static struct ibv_srq srq = {.context = &verbs};

    return &srq;
}

int ibv_destroy_srq(TRI_UNUSED struct ibv_srq *srq)
{
    return 0;
}

struct ibv_cq *ibv_create_cq(TRI_UNUSED struct ibv_context *context, TRI_UNUSED int cqe,
                             void *cq_context, TRI_UNUSED struct ibv_comp_channel *channel,
                             TRI_UNUSED int comp_vector)
{
    struct ibv_cq *cq = test_alloc(sizeof(*cq));

    cq->cq_context = cq_context;
    return cq;
}

int ibv_dealloc_pd(TRI_UNUSED struct ibv_pd *pd)
{
    return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

/* Returns the bytes of its dedicated receives. */
static size_t connect_lane(tri_ib_context_t *context, tri_lane_t lane)
{
    tri_ib_qp_t qp = {.module = context->module, .context = context, .lane = lane};
    tri_ib_error_t error;

    context->lanes[lane].qps.count++;
    CHECK(TRI_OK == tri_ib_cq_group_add_qp(&qp, &error) && qp.rx.dedicated > 0);
    return qp.rx.dedicated * tri_ib_buffer_size(context, lane);
}

static bool measure(const device_t *device, size_t peers)
{
    tri_ib_module_t module = {.port.is_iwarp = device->is_iwarp,
                              .limits = {device->max_srq_wr, device->max_cqe, KNOWN_PEERS,
                                         device->is_iwarp ? SIZE_MAX : TRI_IB_PLANNED_PEERS}};
    tri_ib_context_t context = {.module = &module};
    size_t reserves = 0;
    char label[128];

    many_peers_open(1, 0);
    tri_params_set_defaults(tri_ib_param_table, &module.params);
    module.params.use_srq = 0 != device->max_srq_wr;
    CHECK(TRI_OK
          == tri_ib_classes_make(&world.ranks[0].component, &module.params, device->is_iwarp,
                                 module.classes));
    many_peers_close();
    buffer_bytes = 0;
    for (tri_lane_t lane = 0; lane <= TRI_LANE_BULK; lane++) {
        context.lanes[lane].settings = module.classes[lane];
        for (size_t peer = 0; peer < peers; peer++) {
            reserves += connect_lane(&context, lane);
        }
    }
    tri_ib_cq_groups_destroy(&context);
    if (device->is_iwarp) {
        buffer_bytes -= reserves;
        snprintf(label, sizeof(label), "MiB with %s, beside %zu B a peer", device->name,
                 reserves / peers);
    } else {
        snprintf(label, sizeof(label), "MiB with %s", device->name);
    }
    return figures_report(label, (double) buffer_bytes / TRI_MIB, TARGET_MIB);
}

TEST(receive_buffers)
{
    const size_t peers = tri_max(1, test_setting("TEST_PEERS", TRI_IB_PLANNED_PEERS));
    bool is_met = true;

    printf("openib's receive buffers, with both lanes open to %zu of %d peers\n", peers,
           KNOWN_PEERS);
    for (size_t i = 0; i < tri_count_of(devices); i++) {
        is_met &= measure(&devices[i], peers);
    }
    CHECK(is_met);
}
