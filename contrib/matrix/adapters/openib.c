/* SPDX-License-Identifier: BSD-3-Clause */
#include "adapter.h"
#include "opal/mca/btl/openib/btl_openib.h"

enum { DEPTH = 16 };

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
    .resources = {{"completion queues", claim_queues, open_queue, close_queue, NULL},
                  {"shared receive queues", claim_contexts, open_context, close_context, NULL},
                  {"queue pairs", claim_endpoints, open_endpoint, close_endpoint, release_queue}},
};
