/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting a put, get or atomic. */
#include "rma.h"
#include "recovery.h"

/* osc/rdma releases locks and ends epochs with these, and returns to the user without waiting. */
static bool is_nonfetching_atomic(const tri_rma_args_t *args)
{
    return TRI_OP_ATOMIC == args->kind && TRI_RMA_FOR_WINDOW == args->owner && NULL == args->local;
}

/* Registered memory is the host's. So is an atomic's result, which osc/rdma copies on itself. */
static bool is_local_on_accelerator(const tri_rma_args_t *args, const tri_mr_t *mr)
{
    return NULL == mr && TRI_OP_ATOMIC != args->kind && tri_is_on_accelerator(args->local);
}

static void fill_rma(tri_rma_t *rma, tri_stream_t *stream, const tri_rma_args_t *args)
{
    static const tri_request_kind_t request_kinds[] = {[TRI_OP_PUT] = TRI_REQUEST_PUT,
                                                       [TRI_OP_GET] = TRI_REQUEST_GET,
                                                       [TRI_OP_ATOMIC] = TRI_REQUEST_ATOMIC};
    tri_context_t *context = stream->context;
    const bool is_forwarded = TRI_OP_ATOMIC == args->kind && TRI_RMA_FOR_CORE == args->owner;
    /* osc/rdma tracks such atomics itself, and their target may be outside MPI for long. */
    const bool is_flushed = TRI_RMA_FOR_WINDOW == args->owner
                            && (!is_nonfetching_atomic(args) || NULL == args->callback.function);

    rma->op.stream = stream;
    rma->op.kind = (uint8_t) args->kind;
    rma->transfer.local = is_forwarded ? &rma->fetched : args->local;
    rma->transfer.remote = args->remote;
    rma->transfer.size = args->size;
    rma->target = args->target;
    rma->atomic = args->atomic;
    rma->callback = args->callback;
    rma->owner = args->owner;
    rma->op.request.link = &stream->link;
    rma->op.request.kind = request_kinds[args->kind];
    rma->transfer.request = &rma->op.request;
    rma->transfer.rkey = rma->target.rkey;
    rma->transfer.started = false;
    rma->unflushed = is_flushed ? &context->unflushed[context->flush_epoch % 2] : NULL;
    if (is_flushed) {
        ++*rma->unflushed;
        stream->window_ops++;
    }
}

static bool transport_can_carry(const tri_stream_t *stream, const tri_rma_args_t *args,
                                const tri_mr_t *mr)
{
    const tri_module_t *module = stream->context->module;
    const tri_caps_t *caps = &module->caps;

    if (!args->target.has_rkey || TRI_REACH_ALL != tri_peer_rail(stream->peer).reach
        || tri_recovery_is_relayed(tri_set_of(stream)->recovery)) {
        return false;
    }
    if (TRI_OP_ATOMIC == args->kind) {
        return tri_module_has_atomics_of(module, args->size);
    }
    return (stream->has_received || !caps->rma_needs_contact)
           && (NULL != mr || !caps->rma_needs_local_mr) && args->size > 0
           && !tri_peer_is_self(stream->peer)
           && (TRI_OP_PUT == args->kind ? caps->can_put && args->size <= module->btl.btl_put_limit
                                        : caps->can_get && args->size <= module->btl.btl_get_limit);
}

static void count_rma(tri_counters_t *counters, const tri_rma_args_t *args, bool in_software)
{
    if (TRI_OP_PUT == args->kind) {
        counters->puts++;
        counters->put_bytes += args->size;
        counters->software_puts += in_software;
    } else if (TRI_OP_GET == args->kind) {
        counters->gets++;
        counters->get_bytes += args->size;
        counters->software_gets += in_software;
    } else {
        counters->atomics++;
        counters->software_atomics += in_software;
    }
}

static void start_in_transport(tri_stream_t *stream, tri_rma_t *rma)
{
    const tri_module_t *module = stream->context->module;
    /* Small puts that follow each other closely let the transport complete them all at once. */
    const bool may_hold = TRI_OP_PUT == rma->op.kind && rma->transfer.size <= module->hold_limit
                          && TRI_RMA_FOR_CORE != rma->owner;

    if (TRI_OP_ATOMIC == rma->op.kind) {
        tri_atomic_first_step(rma, module);
    }
    tri_backlog_submit(stream, &rma->op, may_hold, module->component->settings.coalesce_gap_us);
}

/* What stays in the backlog would be stranded there, so the caller must progress and try again. */
static bool withdraw_if_unposted(tri_stream_t *stream, tri_rma_t *rma)
{
    if (tri_queue_is_empty(&stream->backlog)) {
        return false;
    }
    tri_op_t *op = tri_backlog_withdraw(stream);
    if (op != &rma->op) {
        tri_map_remove(&stream->context->transfers, &rma->by_id);
        tri_op_release(op);
    }
    tri_rma_release(rma);
    return true;
}

int tri_rma_start(tri_context_t *context, tri_peer_t *peer, const tri_rma_args_t *args)
{
    tri_module_t *module = context->module;
    const tri_mr_t *mr = tri_region_mr(args->callback.local_handle, &module->rcache);
    tri_stream_t *stream = tri_stream_to(peer, context, TRI_LANE_MESSAGES);
    const bool on_accelerator = is_local_on_accelerator(args, mr);
    const bool native = NULL != stream && !on_accelerator && transport_can_carry(stream, args, mr);
    const bool is_own = !native && tri_peer_is_self(peer);
    const bool is_nonfetching = is_nonfetching_atomic(args) && !is_own;
    const bool has_buffer = native && TRI_OP_ATOMIC == args->kind;

    stream = native ? tri_stream_on_lane(stream, tri_module_lane(module, SIZE_MAX)) : stream;
    if (tri_unlikely(NULL == stream)) {
        tri_fatal_no_memory(module->component, "a connection");
    }
    if (NULL == stream || (is_nonfetching && !tri_backlog_clear(stream))) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    tri_rma_t *rma = tri_rma_of(tri_pool_take(
        has_buffer ? &context->pools.device_atomics : &context->pools.rma, TRI_NEED_VITAL));
    if (NULL == rma) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    fill_rma(rma, stream, args);
    rma->local_on_accelerator = on_accelerator;
    rma->op.request.mr = has_buffer ? rma->op.request.mr : mr;

    if (native) {
        start_in_transport(stream, rma);
    } else if (is_own) {
        tri_op_finish(context, &rma->op, tri_rma_perform_locally(rma));
    } else {
        tri_rma_am_start(rma, TRI_RMA_FOR_WINDOW == args->owner && !is_nonfetching);
    }
    if (is_nonfetching && withdraw_if_unposted(stream, rma)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    /* The rank that asked has counted a forwarded atomic. */
    if (TRI_OP_ATOMIC != args->kind || TRI_RMA_FOR_CORE != args->owner) {
        count_rma(&context->counters, args, !native);
    }
    return OPAL_SUCCESS;
}

void tri_rma_restart_over_messages(tri_rma_t *rma)
{
    tri_stream_t *messages = tri_stream_messages(rma->op.stream);

    if (NULL != rma->unflushed) {
        rma->op.stream->window_ops--;
        messages->window_ops++;
    }
    rma->op.stream = messages;
    tri_rma_am_start(rma, false);
}

int tri_rma_submit(tri_peer_t *peer, const tri_rma_args_t *args)
{
    tri_context_t *context = 0 != args->target.reader
                                 ? tri_affinity_enter_at(peer, args->target.reader - 1)
                                 : tri_affinity_enter(peer->module, peer);
    const int rc = tri_rma_start(context, peer, args);

    tri_context_unlock(context);
    return rc;
}

int tri_rma_loop_back(tri_module_t *module, const tri_rma_args_t *args, const uint8_t *rkey)
{
    tri_rma_args_t own = *args;
    int rc = OPAL_ERR_OUT_OF_RESOURCE;

    own.target.has_rkey = true;
    memcpy(own.target.rkey, rkey, TRI_RKEY_MAX);
    tri_context_lock(module->context);
    const tri_stream_t *loopback = tri_stream_to_self(module->context);
    if (NULL != loopback) {
        rc = tri_rma_start(module->context, loopback->peer, &own);
    }
    tri_context_unlock(module->context);
    return rc;
}

enum { SEND_CALL_NS = 5000, COPIED_BYTES_PER_NS = 16 };

/* Fragments gain only by a one-way run, in which both cores copy at once. And they move only
 * while their sender is in MPI: one that left its last large send unattended for longer than a copy
 * takes will probably do so again. */
bool tri_large_send_prefers_get(tri_module_t *module, tri_peer_t *peer, size_t size)
{
    tri_context_t *context = tri_affinity_enter(module, peer);
    tri_large_send_t *last = &context->last_large_send;
    const uint64_t now = tri_now_ns();
    const uint64_t received = context->counters.bytes_received + context->counters.get_bytes;
    const bool is_in_run = 0 != last->due_ns && context->polls == last->polls;
    const bool is_absent = is_in_run && now > last->due_ns;
    /* The first of a run looks lone, so it goes the way of the one before. */
    const bool is_lone = !is_in_run && !last->was_in_run;
    const bool is_two_way = is_in_run ? last->was_two_way : received - last->received >= size;

    *last = (tri_large_send_t){.due_ns = now + SEND_CALL_NS + size / COPIED_BYTES_PER_NS,
                               .received = received,
                               .polls = context->polls,
                               .was_in_run = is_in_run,
                               .was_two_way = is_two_way};
    tri_context_unlock(context);
    return is_absent || ((is_lone || is_two_way) && size <= module->caps.max_cached_get);
}
