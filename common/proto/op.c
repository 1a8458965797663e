/* SPDX-License-Identifier: BSD-3-Clause */
/* The pools of operations. */
#include "stream.h"

enum { GROWTH_BYTES = 64 * 1024, GROWTH_MAX = 64 };

static int init_op(opal_free_list_item_t *item, void *argument)
{
    tri_pool_t *pool = argument;
    tri_op_t *op = (tri_op_t *) item;

    memset((char *) op + sizeof(op->des), 0, pool->list.fl_frag_size - sizeof(op->des));
    op->des.des_segments = op->segments;
    op->des.order = MCA_BTL_NO_ORDER;
    op->pool = pool;
    if (pool->capacity > 0) {
        op->segments[0].seg_addr.pval = tri_op_record(op) + 1;
        op->request.mr = tri_rcache_mr(item->registration);
    }
    pool->context->counters.memory += pool->list.fl_frag_size + pool->list.fl_payload_buffer_size;
    return OPAL_SUCCESS;
}

/* A pool starts empty and grows with the work in flight. */
static void init_pool(tri_pool_t *pool, tri_context_t *context, size_t op_size, size_t capacity,
                      bool registered)
{
    const tri_module_t *module = context->module;
    const size_t buffer_size = capacity > 0 ? TRI_PACKET_OVERHEAD + capacity : 0;
    const size_t line = tri_cache_line_size();
    const size_t growth = tri_min(GROWTH_MAX, 1 + GROWTH_BYTES / (op_size + buffer_size));

    pool->context = context;
    pool->capacity = capacity;
    OBJ_CONSTRUCT(&pool->list, opal_free_list_t);
    /* Cannot fail: the alignments are valid and nothing is allocated yet. */
    (void) opal_free_list_init(&pool->list, op_size, line, OBJ_CLASS(mca_btl_base_descriptor_t),
                               buffer_size, line, 0, -1, (int) growth, NULL, TRI_RCACHE_OWN_BUFFER,
                               registered ? module->rcache.opal : NULL, init_op, pool);
}

void tri_pools_init(tri_pools_t *pools, tri_context_t *context)
{
    /* Each holds a power of two of user data behind ob1's header. */
    static const size_t capacities[TRI_POOL_COUNT] = {128 + 96, 1024 + 96, 8192 + 96,
                                                      65536 + TRI_OB1_HEADER_ROOM, SIZE_MAX};
    const size_t largest = tri_module_max_body(context->module);
    const tri_caps_t *caps = &context->module->caps;

    for (size_t i = 0; i < TRI_POOL_COUNT; i++) {
        init_pool(&pools->buffered[i], context, sizeof(tri_op_t), tri_min(capacities[i], largest),
                  caps->needs_registered_buffers);
        init_pool(&pools->unregistered[i], context, sizeof(tri_op_t), pools->buffered[i].capacity,
                  false);
    }
    init_pool(&pools->reserve, context, sizeof(tri_op_t), largest, true);
    init_pool(&pools->rma, context, sizeof(tri_rma_t), 0, false);
    init_pool(&pools->device_atomics, context, sizeof(tri_rma_t), sizeof(tri_atomic_step_t),
              caps->rma_needs_local_mr);
}

/* The reserve is registered before any other buffer, since there may be no room for it later. */
static void fill_reserve(tri_context_t *context)
{
    opal_free_list_t *reserve = &context->pools.reserve.list;

    if (context->module->caps.needs_registered_buffers && 0 == reserve->fl_num_allocated) {
        (void) opal_free_list_grow_st(reserve, 1, NULL);
    }
}

tri_op_t *tri_pool_grow(tri_pool_t *pool, tri_need_t need)
{
    tri_assert_locked(pool->context);
    if (TRI_CALLER_SERVICE == pool->context->caller) {
        return NULL;
    }
    tri_module_lock_nested(pool->context->module);
    fill_reserve(pool->context);
    tri_op_t *op = (tri_op_t *) opal_free_list_get_st(&pool->list);
    tri_module_unlock_nested(pool->context->module);
    /* ob1 tries again at a completion, and an empty pool has none to come. */
    if (NULL == op && TRI_NEED_VITAL == need && 0 == pool->list.fl_num_allocated) {
        tri_fatal_no_memory(pool->context->module->component, "send buffers");
    }
    return op;
}

tri_op_t *tri_op_take_unregistered(tri_context_t *context, size_t size, uint32_t flags)
{
    tri_op_t *op = NULL;

    if (size > tri_module_max_body(context->module)) {
        return NULL;
    }
    if (!context->module->caps.needs_registered_buffers
        || context->pools.reserve.list.fl_num_allocated > 0) {
        op = tri_op_take_from(context->pools.unregistered, size, flags, TRI_NEED_OPTIONAL);
    }
    if (NULL == op) {
        tri_fatal_no_memory(context->module->component, "send buffers");
    }
    return op;
}

void tri_pools_destroy(tri_pools_t *pools)
{
    for (size_t i = 0; i < TRI_POOL_COUNT; i++) {
        OBJ_DESTRUCT(&pools->buffered[i].list);
        OBJ_DESTRUCT(&pools->unregistered[i].list);
    }
    OBJ_DESTRUCT(&pools->reserve.list);
    OBJ_DESTRUCT(&pools->rma.list);
    OBJ_DESTRUCT(&pools->device_atomics.list);
}
