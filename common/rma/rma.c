/* SPDX-License-Identifier: BSD-3-Clause */
#include "rma.h"

#include "../compat/accelerator.h"
#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../thread/spread.h"
#include "../transport.h"
#include "atomic.h"
#include "region.h"
#include "serve.h"
#include "software.h"

/* osc/rdma releases locks and ends epochs with these, and returns to the user without waiting. */
static bool is_a_signal(const tri_rma_request_t *request)
{
    return TRI_OP_ATOMIC == request->kind && TRI_RMA_FOR_WINDOW == request->owner
           && NULL == request->local;
}

/* Registered memory is the host's. So is an atomic's result, which osc/rdma copies on itself. */
static bool is_local_on_accelerator(const tri_rma_request_t *request, const tri_mr_t *mr)
{
    return NULL == mr && TRI_OP_ATOMIC != request->kind && tri_is_on_accelerator(request->local);
}

static void fill(tri_rma_t *rma, tri_conn_t *conn, const tri_rma_request_t *request)
{
    tri_context_t *context = conn->context;
    const bool is_forwarded = TRI_OP_ATOMIC == request->kind && TRI_RMA_FOR_CORE == request->owner;
    /* osc/rdma tracks its signals itself, and their target may be outside MPI for long. */
    const bool is_flushed = TRI_RMA_FOR_WINDOW == request->owner
                            && (!is_a_signal(request) || NULL == request->callback.function);

    rma->op.conn = conn;
    rma->op.kind = (uint8_t) request->kind;
    rma->local = is_forwarded ? &rma->fetched : request->local;
    rma->remote = request->remote;
    rma->size = request->size;
    rma->target = request->target;
    rma->atomic = request->atomic;
    rma->callback = request->callback;
    rma->owner = request->owner;
    rma->started = false;
    rma->unflushed = is_flushed ? &context->unflushed[context->flush_epoch % 2] : NULL;
    if (is_flushed) {
        ++*rma->unflushed;
        conn->accesses++;
    }
}

static bool transport_can_carry(const tri_conn_t *conn, const tri_rma_request_t *request,
                                const tri_mr_t *mr)
{
    const tri_module_t *module = conn->context->module;
    const tri_caps_t *caps = &module->caps;

    if (!request->target.has_rkey || TRI_REACH_ALL != atomic_load(&conn->peer->reach)) {
        return false;
    }
    if (TRI_OP_ATOMIC == request->kind) {
        return tri_module_has_atomics_of(module, request->size);
    }
    return (conn->has_heard || !caps->rma_needs_contact)
           && (NULL != mr || !caps->rma_needs_local_mr) && request->size > 0
           && !tri_peer_is_self(conn->peer)
           && (TRI_OP_PUT == request->kind
                   ? caps->can_put && request->size <= module->btl.btl_put_limit
                   : caps->can_get && request->size <= module->btl.btl_get_limit);
}

static void count(tri_counters_t *counters, const tri_rma_request_t *request, bool in_software)
{
    if (TRI_OP_PUT == request->kind) {
        counters->puts++;
        counters->put_bytes += request->size;
        counters->software_puts += in_software;
    } else if (TRI_OP_GET == request->kind) {
        counters->gets++;
        counters->get_bytes += request->size;
        counters->software_gets += in_software;
    } else {
        counters->atomics++;
        counters->software_atomics += in_software;
    }
}

static void start_in_transport(tri_conn_t *conn, tri_rma_t *rma)
{
    const tri_module_t *module = conn->context->module;
    /* Small puts that follow each other closely let the transport confirm them all at once. */
    const bool may_hold = TRI_OP_PUT == rma->op.kind && rma->size <= module->hold_limit
                          && TRI_RMA_FOR_CORE != rma->owner;

    if (TRI_OP_ATOMIC == rma->op.kind) {
        tri_atomic_plan(rma, module);
    }
    tri_backlog_submit(conn, &rma->op, may_hold, module->instance->settings.coalesce_gap_us);
}

/* What stays in the backlog would be stranded there, so the caller must progress and try again. */
static bool withdraw_if_unposted(tri_conn_t *conn, tri_rma_t *rma)
{
    if (tri_queue_is_empty(&conn->backlog)) {
        return false;
    }
    tri_op_t *op = tri_backlog_withdraw(conn);
    if (op != &rma->op) {
        tri_map_remove(&conn->context->transfers, &rma->transfer);
        tri_op_release(op);
    }
    tri_rma_release(rma);
    return true;
}

int tri_rma_start(tri_context_t *context, tri_peer_t *peer, const tri_rma_request_t *request)
{
    tri_module_t *module = context->module;
    const tri_mr_t *mr = tri_region_mr(request->callback.local_handle, module);
    tri_conn_t *conn = tri_conn_to(peer, context, TRI_LANE_MESSAGES);
    const bool on_accelerator = is_local_on_accelerator(request, mr);
    const bool native = NULL != conn && !on_accelerator && transport_can_carry(conn, request, mr);
    const bool is_own = !native && tri_peer_is_self(peer);
    const bool is_signal = is_a_signal(request) && !is_own;
    const bool has_buffer = native && TRI_OP_ATOMIC == request->kind;

    conn = native ? tri_conn_on_lane(conn, tri_module_lane(module, SIZE_MAX)) : conn;
    if (tri_unlikely(NULL == conn)) {
        tri_end_for_memory(module->instance, "a connection");
    }
    if (NULL == conn || (is_signal && !tri_backlog_clear(conn))) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    tri_rma_t *rma = tri_rma_of(tri_pool_take(
        has_buffer ? &context->pools.device_atomics : &context->pools.rma, TRI_NEED_VITAL));
    if (NULL == rma) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    fill(rma, conn, request);
    rma->local_on_accelerator = on_accelerator;
    rma->op.mr = has_buffer ? rma->op.mr : mr;

    if (native) {
        start_in_transport(conn, rma);
    } else if (is_own) {
        tri_context_finish(context, &rma->op, tri_serve_own(rma));
    } else {
        tri_software_start(rma, TRI_RMA_FOR_WINDOW == request->owner && !is_signal);
    }
    if (is_signal && withdraw_if_unposted(conn, rma)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    /* The rank that asked has counted a forwarded atomic. */
    if (TRI_OP_ATOMIC != request->kind || TRI_RMA_FOR_CORE != request->owner) {
        count(&context->counters, request, !native);
    }
    return OPAL_SUCCESS;
}

int tri_rma_submit(tri_peer_t *peer, const tri_rma_request_t *request)
{
    tri_context_t *context = 0 != request->target.reader
                                 ? tri_spread_enter_at(peer, request->target.reader - 1)
                                 : tri_spread_enter(peer->module, peer);
    const int rc = tri_rma_start(context, peer, request);

    tri_context_unlock(context);
    return rc;
}

int tri_rma_loop_back(tri_module_t *module, const tri_rma_request_t *request, const uint8_t *rkey)
{
    tri_rma_request_t own = *request;
    int rc = OPAL_ERR_OUT_OF_RESOURCE;

    own.target.has_rkey = true;
    memcpy(own.target.rkey, rkey, TRI_RKEY_MAX);
    tri_context_lock(module->context);
    tri_peer_t *self = tri_peer_contact(module, module->instance->directory->self);
    if (NULL != self) {
        atomic_store(&self->reach, TRI_REACH_ALL);
        rc = tri_rma_start(module->context, self, &own);
    }
    tri_context_unlock(module->context);
    return rc;
}

static int start_for_ob1(tri_op_kind_t kind, void *local, uint64_t remote, size_t size,
                         const void *remote_handle, tri_rma_callback_t callback)
{
    tri_rma_request_t request = {
        .kind = kind, .local = local, .remote = remote, .size = size, .callback = callback};

    if (NULL == remote_handle
        || size
               > (TRI_OP_PUT == kind ? callback.btl->btl_put_limit : callback.btl->btl_get_limit)) {
        return OPAL_ERR_BAD_PARAM;
    }
    /* It may sit unaligned in one of ob1's headers. */
    memcpy(&request.target, remote_handle, sizeof(request.target));
    return tri_rma_submit(callback.endpoint, &request);
}

int tri_btl_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size,
                TRI_UNUSED int flags, TRI_UNUSED int order,
                mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_for_ob1(TRI_OP_PUT, local, remote, size, remote_handle,
                         (tri_rma_callback_t){callback, btl, peer, local_handle, context, data});
}

int tri_btl_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size,
                TRI_UNUSED int flags, TRI_UNUSED int order,
                mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_for_ob1(TRI_OP_GET, local, remote, size, remote_handle,
                         (tri_rma_callback_t){callback, btl, peer, local_handle, context, data});
}
