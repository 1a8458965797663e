/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting a put, get or atomic. */
#include "rma.h"
#include "../util/text.h"
#include "recovery.h"

enum { MEAN_PICK_INTERVAL = 29 };

static bool is_window_atomic(tri_op_kind_t kind, tri_rma_owner_t owner)
{
    return TRI_OP_ATOMIC == kind && TRI_RMA_FOR_WINDOW == owner;
}

/* osc/rdma releases locks and ends epochs with these, and returns to the user without waiting. */
static bool is_nonfetching_atomic(const tri_rma_args_t *args)
{
    return is_window_atomic(args->kind, args->owner) && NULL == args->local;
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
    rma->local = is_forwarded ? &rma->fetched : args->local;
    rma->transfer.local = rma->local;
    rma->transfer.remote = args->remote;
    rma->transfer.size = args->size;
    rma->target = args->target;
    rma->atomic = args->atomic;
    rma->callback = args->callback;
    rma->owner = args->owner;
    rma->local_on_accelerator = args->local_on_accelerator;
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
    if (TRI_OP_ATOMIC != args->kind && !in_software) {
        counters->rdma_bytes += args->size;
    }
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

/* Runs the callback before the call that started the operation returns. */
static void finish_at_once(tri_context_t *context, tri_rma_t *rma, int status)
{
    tri_queue_t finished = {NULL, NULL};

    rma->op.status = status;
    tri_queue_push(&finished, &rma->op);
    (void) tri_context_run_callbacks(context, finished);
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
    if (module->caps.can_share && TRI_OP_GET == rma->op.kind && TRI_RMA_FOR_MESSAGE == rma->owner
        && tri_bounce_get(rma)) {
        finish_at_once(stream->context, rma, OPAL_SUCCESS);
        return;
    }
    tri_backlog_submit(stream, &rma->op, may_hold, module->component->settings.coalesce_gap_us);
}

/* A hash picks the atomics, because a fixed interval would always meet the same step of some loop.
 */
static bool pick_atomic(tri_context_t *context)
{
    const uint32_t count = context->atomic_draws++;

    return 0 == tri_hash(TRI_HASH_SEED, &count, sizeof(count)) % MEAN_PICK_INTERVAL;
}

/* A program may wait for a peer by reading its own window. So some such atomics are refused, and
 * osc/rdma polls before it tries again. */
static bool must_poll_first(const tri_stream_t *stream, const tri_rma_args_t *args)
{
    tri_context_t *context = stream->context;

    if (!is_window_atomic(args->kind, args->owner)) {
        return false;
    }
    /* Such a library would release the lock and take it again within one poll. */
    if (context->module->caps.rma_needs_target && stream->posted > 0) {
        return true;
    }
    return pick_atomic(context);
}

/* A lock that is released and requested again in one packet is never free for another rank. So
 * after some releases, the next request for that lock is refused until the release is answered. */
static bool must_await_release(const tri_context_t *context, const tri_peer_t *peer,
                               const tri_rma_args_t *args)
{
    const tri_rma_t *release = context->awaited_release;

    return NULL != release && release->op.stream->peer == peer
           && release->transfer.remote == args->remote && is_window_atomic(args->kind, args->owner)
           && !is_nonfetching_atomic(args);
}

/* An atomic ends at once, so its caller does not poll, and what is held for other peers stays held.
 */
static void perform_on_own_memory(tri_context_t *context, tri_rma_t *rma)
{
    const int status = tri_rma_perform_locally(rma);

    if (is_window_atomic(rma->op.kind, rma->owner)) {
        finish_at_once(context, rma, status);
    } else {
        tri_op_finish(context, &rma->op, status);
    }
}

/* A lock's release can then wait to share a packet with the next request. The service thread cannot
 * make a first connection, nor take the steps of a device's atomic. */
static bool service_would_post(const tri_stream_t *stream, bool native)
{
    return !native && TRI_STREAM_READY == stream->state && NULL != stream->context->service.event;
}

/* What stays in the backlog would be stranded there, so the caller must progress and try again. */
static bool withdraw_if_unposted(tri_stream_t *stream, tri_rma_t *rma, bool native)
{
    if (tri_queue_is_empty(&stream->backlog)) {
        return false;
    }
    tri_op_t *op = tri_backlog_withdraw(stream, native);
    if (NULL == op) {
        return false;
    }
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
    const bool native = NULL != stream && transport_can_carry(stream, args, mr);
    const bool is_own = !native && tri_peer_is_self(peer);
    const bool has_buffer = native && TRI_OP_ATOMIC == args->kind;

    stream = native ? tri_stream_on_lane(stream, tri_module_lane(module, SIZE_MAX)) : stream;
    if (tri_unlikely(NULL == stream)) {
        tri_fatal_no_memory(module->component, "a connection");
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    const bool must_leave = is_nonfetching_atomic(args) && !is_own
                            && !service_would_post(stream, native);
    if ((must_leave && !tri_backlog_clear(stream, native))
        || (tri_peer_is_self(peer) && must_poll_first(stream, args))
        || must_await_release(context, peer, args)) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    tri_rma_t *rma = tri_rma_of(tri_pool_take(
        has_buffer ? &context->pools.device_atomics : &context->pools.rma, TRI_NEED_VITAL));
    if (NULL == rma) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    fill_rma(rma, stream, args);
    rma->op.request.mr = has_buffer ? rma->op.request.mr : mr;
    if (is_nonfetching_atomic(args) && !tri_peer_is_self(peer) && pick_atomic(context)) {
        context->awaited_release = rma;
    }

    if (native) {
        context->counters.accelerator_rdma += args->local_on_accelerator;
        start_in_transport(stream, rma);
    } else if (is_own) {
        perform_on_own_memory(context, rma);
    } else {
        tri_rma_am_start(rma, TRI_RMA_FOR_WINDOW == args->owner && !must_leave);
    }
    if (must_leave && withdraw_if_unposted(stream, rma, native)) {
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

TRI_INLINE int lock_and_start(tri_peer_t *peer, const tri_rma_args_t *args)
{
    tri_context_t *context = 0 != args->target.reader
                                 ? tri_affinity_enter_at(peer, args->target.reader - 1)
                                 : tri_affinity_enter(peer->module, peer);
    const int rc = tri_rma_start(context, peer, args);

    if (TRI_RMA_FOR_MESSAGE == args->owner) {
        tri_progress_thread_wake(context);
    }
    tri_context_unlock(context);
    return rc;
}

static void own_region_ended(mca_btl_base_module_t *btl, tri_peer_t *endpoint, void *local,
                             mca_btl_base_registration_handle_t *handle, void *context, void *data,
                             int status)
{
    tri_region_t *region = (tri_region_t *) handle;
    const mca_btl_base_rdma_completion_fn_t callback = region->callback;

    tri_region_destroy(region);
    if (NULL != callback) {
        callback(btl, endpoint, local, NULL, context, data, status);
    }
}

/* osc/rdma registers no local memory for a device that takes the host's as it is. So we register
 * an accelerator's until the transfer ends. Returns NULL without memory. */
static tri_region_t *add_own_region(tri_module_t *module, tri_rma_args_t *args)
{
    tri_region_t *region = tri_region_create(
        &module->component->process->regions, args->local, args->size,
        TRI_OP_GET == args->kind ? MCA_BTL_REG_FLAG_LOCAL_WRITE : 0);

    if (NULL != region) {
        (void) tri_region_add_key(region, &module->rcache);
        region->callback = args->callback.function;
        args->callback.function = own_region_ended;
        args->callback.local_handle = tri_region_publish(region);
    }
    return region;
}

/* The transport gets an accelerator's memory only if it is registered, and too large to go inline.
 */
static TRI_NOINLINE int submit_on_accelerator(tri_peer_t *peer, const tri_rma_args_t *given)
{
    tri_module_t *module = peer->module;
    const bool may_use_rdma = given->target.has_rkey && NULL != module->rcache.accelerator.opal
                              && given->size > module->caps.max_inline_rma
                              && !tri_peer_is_self(peer);
    tri_rma_args_t args = *given;
    tri_region_t *own = NULL;

    if (may_use_rdma && NULL == args.callback.local_handle) {
        own = add_own_region(module, &args);
    }
    args.local_on_accelerator = true;
    args.target.has_rkey = may_use_rdma
                           && NULL != tri_region_mr(args.callback.local_handle, &module->rcache);

    const int rc = lock_and_start(peer, &args);
    if (OPAL_SUCCESS != rc && NULL != own) {
        tri_region_destroy(own);
    }
    return rc;
}

/* An atomic's result is in the host's memory, from which osc/rdma copies it on. */
TRI_INLINE bool is_local_on_accelerator(const tri_rma_args_t *args)
{
    const tri_region_t *region = (const tri_region_t *) args->callback.local_handle;

    if (TRI_OP_ATOMIC == args->kind) {
        return false;
    }
    return NULL != region ? tri_region_is_on_accelerator(region)
                          : tri_is_on_accelerator(args->local);
}

int tri_rma_submit(tri_peer_t *peer, const tri_rma_args_t *args)
{
    if (tri_unlikely(is_local_on_accelerator(args))) {
        return submit_on_accelerator(peer, args);
    }
    return lock_and_start(peer, args);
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
