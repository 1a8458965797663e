/* SPDX-License-Identifier: BSD-3-Clause */
#include "../../../btl_openib/btl_openib.h"
#include "adapter.h"

enum { DEPTH = 16 };

static const char *transport_of(const struct ibv_device *device, const struct ibv_port_attr *port)
{
    if (IBV_TRANSPORT_IWARP == device->transport_type) {
        return "iwarp";
    }
    return IBV_LINK_LAYER_ETHERNET == port->link_layer ? "roce" : "infiniband";
}

static void list_ports(const tri_ib_params_t *params, struct ibv_context *verbs, offer_fn_t offer)
{
    struct ibv_device_attr device = {.phys_port_cnt = 0};

    (void) ibv_query_device(verbs, &device);
    for (unsigned number = 1; number <= device.phys_port_cnt; number++) {
        struct ibv_port_attr port = {.link_layer = IBV_LINK_LAYER_UNSPECIFIED};
        char name[LABEL_MAX];

        (void) ibv_query_port(verbs, (uint8_t) number, &port);
        snprintf(name, sizeof(name), "%s:%u", ibv_get_device_name(verbs->device), number);
        offer(transport_of(verbs->device, &port), name, true,
              lists_allow_port(params->if_include, params->if_exclude, name));
    }
}

static const char *list(const void *values, offer_fn_t offer)
{
    static char failure[DETAIL_MAX];
    const tri_ib_params_t *params = values;
    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (NULL == devices) {
        return NULL;
    }
    for (struct ibv_device **device = devices; NULL != *device; device++) {
        struct ibv_context *verbs = ibv_open_device(*device);
        const char *name = ibv_get_device_name(*device);

        if (NULL != verbs) {
            list_ports(params, verbs, offer);
            ibv_close_device(verbs);
        } else if (lists_allow_port(params->if_include, params->if_exclude, name)) {
            snprintf(failure, sizeof(failure),
                     "%s cannot be opened: %s; check the permissions of /dev/infiniband", name,
                     strerror(errno));
        }
    }
    ibv_free_device_list(devices);
    return '\0' != failure[0] ? failure : NULL;
}

static const void *aim(const void *values, const match_t *match, TRI_UNUSED form_t form)
{
    static tri_ib_params_t params;

    params = *(const tri_ib_params_t *) values;
    aim_lists(&params.if_include, &params.if_exclude, match->device);
    return &params;
}

static void *made(stock_t *stock, void *object)
{
    stock->refusal = NULL == object ? strerror(errno) : stock->refusal;
    return object;
}

static bool destroyed(stock_t *stock, int error)
{
    stock->refusal = 0 != error ? strerror(error) : stock->refusal;
    return 0 == error;
}

static bool claim_queues(tri_device_t *module, size_t *claimed)
{
    *claimed = (size_t) tri_ib_module_of(module)->port.device.max_cq;
    return true;
}

static void *open_queue(stock_t *stock, TRI_UNUSED size_t index)
{
    return made(stock,
                ibv_create_cq(tri_ib_module_of(stock->module)->port.verbs, DEPTH, NULL, NULL, 0));
}

static bool close_queue(stock_t *stock, void *queue)
{
    return destroyed(stock, ibv_destroy_cq(queue));
}

static bool claim_contexts(tri_device_t *module, size_t *claimed)
{
    *claimed = (size_t) tri_ib_module_of(module)->port.device.max_srq;
    return *claimed > 0;
}

static void *open_context(stock_t *stock, TRI_UNUSED size_t index)
{
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = DEPTH, .max_sge = 1}};

    return made(stock, ibv_create_srq(tri_ib_module_of(stock->module)->pd, &attributes));
}

static bool close_context(stock_t *stock, void *context)
{
    return destroyed(stock, ibv_destroy_srq(context));
}

static bool claim_endpoints(tri_device_t *module, size_t *claimed)
{
    *claimed = (size_t) tri_ib_module_of(module)->port.device.max_qp;
    return true;
}

static void *open_endpoint(stock_t *stock, size_t index)
{
    if (NULL == stock->shared[0] && NULL == (stock->shared[0] = open_queue(stock, index))) {
        return NULL;
    }
    struct ibv_qp_init_attr attributes = {.send_cq = stock->shared[0],
                                          .recv_cq = stock->shared[0],
                                          .cap = {DEPTH, DEPTH, 1, 1, 0},
                                          .qp_type = IBV_QPT_RC};
    return made(stock, ibv_create_qp(tri_ib_module_of(stock->module)->pd, &attributes));
}

static bool close_endpoint(stock_t *stock, void *endpoint)
{
    return destroyed(stock, ibv_destroy_qp(endpoint));
}

static bool release_queue(stock_t *stock)
{
    return NULL == stock->shared[0] || close_queue(stock, stock->shared[0]);
}

const adapter_t tri_matrix_adapter = {
    .component_symbol = COMPONENT_SYMBOL,
    .list = list,
    .aim = aim,
    .resources = {{"completion queues", claim_queues, open_queue, close_queue, NULL},
                  {"shared receive queues", claim_contexts, open_context, close_context, NULL},
                  {"queue pairs", claim_endpoints, open_endpoint, close_endpoint, release_queue}},
};
