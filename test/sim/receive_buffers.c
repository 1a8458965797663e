/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A benchmark: the receive buffers that openib asks for as peers connect. No other component's
 * follow the number of peers. Its own cq.c runs here, on a device that only has limits.
 */
#include "../../btl_openib/btl_openib.h"
#include "figures.h"
#include "many_peers.h"

enum { TARGET_MIB = 16 };

typedef struct device {
    const char *name;
    tri_ib_limits_t limits;
    bool resizes_srq;
    bool resizes_cq;
} device_t;

static const device_t devices[] = {
    {"large queues", {32767, 4194303, true}, false, true},
    {"Soft-RoCE's limits", {1048576, 32767, true}, true, true},
    {"Soft-iWARP's limits", {327680, 3276800, false}, false, false},
};

static size_t buffer_bytes;

tri_ib_buffer_t *tri_ib_buffers_add(TRI_UNUSED tri_ib_context_t *context, size_t size, size_t count)
{
    static tri_ib_buffer_t one_for_all;

    buffer_bytes += size * count;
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

int ibv_modify_srq(TRI_UNUSED struct ibv_srq *srq, TRI_UNUSED struct ibv_srq_attr *srq_attr,
                   TRI_UNUSED int srq_attr_mask)
{
    return 0;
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

static const device_t *device;

int ibv_resize_cq(TRI_UNUSED struct ibv_cq *cq, TRI_UNUSED int cqe)
{
    return device->resizes_cq ? 0 : EOPNOTSUPP;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

/* Returns the bytes of its reserve. */
static size_t connect_lane(tri_ib_context_t *context, tri_lane_t lane)
{
    tri_ib_qp_t qp = {.module = context->module, .context = context, .lane = lane};
    tri_ib_error_t error;

    context->lanes[lane].qps.count++;
    CHECK(TRI_OK == tri_ib_cq_group_add_qp(&qp, &error) && qp.group->shared_depth > 0);
    return qp.dedicated * tri_ib_buffer_size(context, lane);
}

static bool measure(const tri_ib_class_t *classes, size_t peers)
{
    tri_ib_module_t module = {.limits = device->limits, .can_resize_cq = device->resizes_cq};
    tri_ib_context_t context = {.module = &module};
    size_t reserves = 0;
    char label[128];

    module.port.device.device_cap_flags = device->resizes_srq ? IBV_DEVICE_SRQ_RESIZE : 0;
    buffer_bytes = 0;
    for (tri_lane_t lane = 0; lane <= TRI_LANE_BULK; lane++) {
        context.lanes[lane].settings = module.classes[lane] = classes[lane];
        for (size_t peer = 0; peer < peers; peer++) {
            reserves += connect_lane(&context, lane);
        }
    }
    tri_ib_cq_groups_destroy(&context);
    snprintf(label, sizeof(label), "MiB with %s, beside %zu B a peer", device->name,
             reserves / peers);
    return figures_report(label, (double) (buffer_bytes - reserves) / TRI_MIB, TARGET_MIB);
}

TEST(receive_buffers)
{
    const size_t peers = tri_max(1, test_setting("TEST_PEERS", 65536));
    tri_ib_class_t classes[TRI_IB_LANES];
    tri_ib_params_t params;
    bool is_met = true;

    many_peers_open(1, 0);
    tri_params_set_defaults(tri_ib_param_table, &params);
    CHECK(TRI_OK == tri_ib_classes_make(&world.ranks[0].component, &params, classes));
    many_peers_close();
    printf("openib's receive buffers, with both lanes open to %zu peers\n", peers);
    for (device = devices; device < devices + tri_count_of(devices); device++) {
        is_met &= measure(classes, peers);
    }
    CHECK(is_met);
}
