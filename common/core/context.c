/* SPDX-License-Identifier: BSD-3-Clause */
#include "context.h"

#include <stdarg.h>

#include "../msg/backlog.h"
#include "../msg/inbox.h"
#include "../msg/sequence.h"
#include "../rma/rma.h"
#include "../transport.h"
#include "peer.h"

/* A module that no peer uses is polled on one call in this many, to catch a first packet. */
enum { UNUSED_POLL_INTERVAL = 16 };

/* After a find in an inbox the caller is likely to be in a hurry, so the transport is polled only
 * on one such call in this many. */
enum { HURRIED_POLL_INTERVAL = 8 };

void tri_context_init(tri_context_t *context, tri_module_t *module, unsigned index)
{
    context->module = module;
    context->index = index;
    context->counters.contexts = 1;
    /* Ids from an earlier run of this process must name nothing in this one. */
    context->next_transfer = module->instance->token;
    OBJ_CONSTRUCT(&context->lock, opal_mutex_t);
    tri_pools_init(&context->pools, context);
}

void tri_context_destroy(tri_context_t *context)
{
    tri_vigil_destroy(&context->vigil);
    tri_conns_destroy(context);
    tri_kept_destroy(&context->kept);
    tri_sequence_destroy(context);
    tri_map_clear(&context->transfers, NULL, NULL);
    tri_pools_destroy(&context->pools);
    free(context->failure);
    free(context->aligned_packet);
    OBJ_DESTRUCT(&context->lock);
}

void tri_context_finish(tri_context_t *context, tri_op_t *op, int status)
{
    if (!tri_queue_is_empty(&op->riders)) {
        /* Riders were queued with OPAL_SUCCESS, so only a failure needs a walk. */
        for (tri_op_t *rider = op->riders.head; OPAL_SUCCESS != status && NULL != rider;
             rider = rider->next) {
            rider->status = status;
        }
        tri_queue_append(&context->finished, op->riders.head, op->riders.tail);
        op->riders.head = NULL;
    }
    if (tri_unlikely(TRI_OP_BUFFERED == op->kind)) {
        context->service.buffered_bytes -= op->pool->capacity;
        tri_op_release(op);
    } else if (TRI_OP_BATCH == op->kind) {
        tri_op_release(op);
    } else {
        op->status = status;
        tri_queue_push(&context->finished, op);
    }
}

static void fail_with_context(tri_conn_t *conn, TRI_UNUSED void *argument)
{
    tri_conn_fail(conn, "%s", tri_context_failure(conn->context));
}

void tri_context_fail(tri_context_t *context, const char *format, ...)
{
    va_list arguments;

    if (context->failed) {
        return;
    }
    va_start(arguments, format);
    context->failure = tri_format_cause(format, arguments);
    va_end(arguments);
    context->failed = true;
    tri_conns_visit(context, fail_with_context, NULL);
    if (0 == context->index) {
        tri_beacon_darken(&context->module->beacon);
    }
    if (0 == context->conns.count) {
        tri_report_context_failure(context);
    }
}

void tri_context_lacks_memory(tri_context_t *context, const char *purpose)
{
    if (TRI_CALLER_MPI == context->caller) {
        tri_end_for_memory(context->module->instance, purpose);
    } else {
        context->lacked_memory_for = purpose;
    }
}

static TRI_NOINLINE void call_back_rma(const tri_rma_t *rma)
{
    const tri_rma_callback_t *callback = &rma->callback;

    /* The target need not wait for the answer to a lock's release, which no flush counts. */
    if (tri_unlikely(OPAL_SUCCESS != rma->op.status) && TRI_RMA_FOR_WINDOW == rma->owner
        && (NULL != rma->unflushed || OPAL_ERR_BAD_PARAM == rma->op.status)) {
        tri_report_failed_access(rma);
    }
    if (NULL != callback->function) {
        callback->function(callback->btl, callback->endpoint, rma->local, callback->local_handle,
                           callback->context, callback->data, rma->op.status);
    }
}

TRI_INLINE int run_callbacks(tri_context_t *context, tri_queue_t finished)
{
    tri_module_t *module = context->module;
    const bool upper_layer_gone = module->instance->closing;
    tri_queue_t ours = {NULL, NULL};
    tri_queue_t transfers = {NULL, NULL};
    int count = 0;

    tri_context_unlock(context);
    for (; !tri_queue_is_empty(&finished); count++) {
        tri_op_t *op = tri_queue_pop(&finished);

        if (tri_unlikely(tri_op_is_rma(op))) {
            tri_queue_push_front(&transfers, op);
            if (!upper_layer_gone) {
                call_back_rma(tri_rma_of(op));
            }
            continue;
        }
        /* A callback may free or resend a descriptor that is not ours, so decide first. */
        if (op->des.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
            tri_queue_push_front(&ours, op);
        }
        if (tri_likely(!upper_layer_gone && NULL != op->des.des_cbfunc)) {
            op->des.des_cbfunc(&module->btl, op->conn->peer, &op->des, op->status);
        }
    }
    tri_context_lock(context);

    while (!tri_queue_is_empty(&ours)) {
        tri_op_release(tri_queue_pop(&ours));
    }
    while (!tri_queue_is_empty(&transfers)) {
        tri_rma_release(tri_rma_of(tri_queue_pop(&transfers)));
    }
    return count;
}

int tri_context_call_back(tri_context_t *context, tri_queue_t finished)
{
    return run_callbacks(context, finished);
}

/* Even under ULFM, of which osc/rdma and the transport's library know nothing. */
static bool would_leave_a_wait(const tri_conn_t *conn)
{
    return conn->accesses > 0 || (NULL != conn->other_lane && conn->other_lane->accesses > 0)
           || (conn->posted > 0 && conn->context->module->caps.completes_in_order);
}

/* Before the callbacks, so that our explanation precedes any abort that they cause. */
static TRI_COLD void announce_failures(tri_context_t *context)
{
    tri_instance_t *instance = context->module->instance;

    while (NULL != context->failures) {
        const tri_conn_t *conn = tri_conn_next_failure(context);
        const bool ends_job = would_leave_a_wait(conn);
        const bool lacks_memory = instance->directory->cancels_for_lost_peers
                                  && !tri_lost_add(&instance->lost, tri_peer_name(conn->peer));

        tri_context_unlock(context);
        if (lacks_memory) {
            tri_end_for_memory(instance, "noting a lost peer");
        }
        tri_report_conn_failure(conn, ends_job);
        tri_context_lock(context);
    }
}

static void count_posted(tri_conn_t *conn, void *total)
{
    *(size_t *) total += conn->posted;
}

static TRI_COLD bool transport_holds_work(tri_context_t *context)
{
    size_t posted = 0;

    tri_conns_visit(context, count_posted, &posted);
    return posted > 0;
}

TRI_INLINE bool poll_is_due(tri_context_t *context)
{
    if (tri_unlikely(context->polling || context->failed)) {
        /* Only a poll can end what was posted before the failure. */
        return !context->polling && transport_holds_work(context);
    }
    return atomic_load_explicit(&context->module->users, memory_order_relaxed) > 0
           || TRI_CALLER_MPI != context->caller
           || 0 == context->idle_calls++ % UNUSED_POLL_INTERVAL;
}

TRI_INLINE int exchange(tri_context_t *context)
{
    int events = 0;

    if (NULL != context->active) {
        tri_backlog_serve(context, TRI_SERVE_ALL);
    }
    if (tri_likely(poll_is_due(context))) {
        context->polling = true;
        context->polls++;
        if (0 != context->inboxes.count) {
            events = tri_rota_poll(&context->inboxes, context->polls, tri_inbox_look);
        }
        if (0 == events || 0 == ++context->hurried_polls % HURRIED_POLL_INTERVAL) {
            events += context->module->transport->poll(context);
        }
        context->polling = false;
        if (tri_unlikely(0 == context->polls % TRI_VIGIL_POLLS)
            && TRI_CALLER_SERVICE != context->caller) {
            tri_vigil_keep(context);
        }
        /* The caller may leave MPI now, so what the arrivals called for goes at once. */
        if (events > 0 && NULL != context->active) {
            tri_backlog_serve(context, TRI_SERVE_URGENT);
        }
    }
    return events;
}

int tri_context_exchange(tri_context_t *context)
{
    return exchange(context);
}

static TRI_NOINLINE int tell_upper_layer(tri_context_t *context, int events)
{
    if (tri_unlikely(NULL != context->failures)) {
        announce_failures(context);
    }
    tri_lost_peers_t *lost = &context->module->instance->lost;
    if (tri_unlikely(NULL != atomic_load_explicit(lost, memory_order_relaxed))) {
        tri_lost_mute(lost, &context->finished);
    }
    const tri_queue_t finished = context->finished;

    context->finished.head = NULL;
    return tri_queue_is_empty(&finished) ? events : events + run_callbacks(context, finished);
}

/* Takes what our own threads have left for a thread in MPI. */
static TRI_NOINLINE int take_over(tri_context_t *context)
{
    const char *purpose = context->lacked_memory_for;

    if (NULL != purpose) {
        context->lacked_memory_for = NULL;
        tri_end_for_memory(context->module->instance, purpose);
    }
    return tri_kept_dispatch(context);
}

int tri_context_advance(tri_context_t *context)
{
    int events = 0;

    if (tri_unlikely(NULL != context->kept.first || NULL != context->lacked_memory_for)) {
        events = take_over(context);
    }
    events += exchange(context);
    if (tri_unlikely(!tri_context_service_is(context, TRI_SERVICE_IDLE))) {
        tri_service_postpone(context);
    }
    return NULL == context->failures && tri_queue_is_empty(&context->finished)
               ? events
               : tell_upper_layer(context, events);
}
