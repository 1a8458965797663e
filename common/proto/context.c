/* SPDX-License-Identifier: BSD-3-Clause */
/* A context's progress: posting, polling, and the upper layer's callbacks. */
#include "fastbox.h"
#include "recovery.h"
#include "recv.h"
#include "rma.h"

/* A module that no peer uses is polled on one call in this many, to catch a first packet. */
enum { UNUSED_POLL_INTERVAL = 16 };

/* After a message from a fast box the caller is likely to be in a hurry, so the transport is polled
 * only on one call in this many. */
enum { BUSY_POLL_INTERVAL = 8 };

tri_context_t *tri_context_create(tri_module_t *module, tri_worker_t *worker, unsigned index)
{
    tri_context_t *context = calloc(1, sizeof(*context));

    if (NULL == context) {
        return NULL;
    }
    context->module = module;
    context->worker = worker;
    context->index = index;
    context->self = module->component->runtime->self;
    context->token = module->component->token;
    context->counters.contexts = 1;
    /* Ids from an earlier run of this process must name nothing in this one. */
    context->next_transfer = context->token;
    OBJ_CONSTRUCT(&context->lock, opal_mutex_t);
    context->relay.carrier = TRI_NO_MODULE;
    pthread_mutex_init(&context->relay.lock, NULL);
    tri_pools_init(&context->pools, context);
    tri_evict_init(context);
    worker->context = context;
    worker->index = index;
    return context;
}

void tri_context_destroy(tri_context_t *context)
{
    tri_detector_destroy(&context->detector);
    tri_streams_destroy(context);
    tri_released_sets_destroy(context);
    tri_evict_destroy(context);
    tri_relay_destroy(&context->relay);
    tri_resend_destroy(context);
    tri_wireup_destroy(context);
    tri_deferred_destroy(&context->deferred);
    tri_sequence_destroy(context);
    tri_map_clear(&context->drains, NULL, NULL);
    tri_map_clear(&context->transfers, NULL, NULL);
    tri_pools_destroy(&context->pools);
    free(context->failure);
    free(context->aligned_packet);
    OBJ_DESTRUCT(&context->lock);
    free(context);
}

void tri_op_finish(tri_context_t *context, tri_op_t *op, int status)
{
    tri_assert_locked(context);
    if (!tri_queue_is_empty(&op->coalesced)) {
        /* They were queued with OPAL_SUCCESS, so only a failure needs a walk. */
        for (tri_op_t *each = op->coalesced.head; OPAL_SUCCESS != status && NULL != each;
             each = each->next) {
            each->status = status;
        }
        tri_queue_append(&context->finished, op->coalesced.head, op->coalesced.tail);
        op->coalesced.head = NULL;
    }
    if (tri_unlikely(TRI_OP_BUFFERED == op->kind)) {
        tri_assert(context->service.buffered_bytes >= op->pool->capacity);
        context->service.buffered_bytes -= op->pool->capacity;
        tri_op_release(op);
    } else if (TRI_OP_BATCH == op->kind) {
        tri_op_release(op);
    } else if (tri_unlikely(TRI_OP_PACKET_COPY == op->kind)) {
        tri_packet_copy_free(tri_packet_copy_of(op));
    } else {
        if (tri_unlikely(op == context->timed_get.get)) {
            tri_bounce_end_timed_get(context, status);
        }
        op->status = status;
        tri_queue_push(&context->finished, op);
    }
}

static TRI_NOINLINE void run_rma_callback(const tri_rma_t *rma)
{
    const tri_rma_callback_t *callback = &rma->callback;

    /* The target need not wait for the answer to a lock's release, which no flush counts. */
    if (tri_unlikely(OPAL_SUCCESS != rma->op.status) && TRI_RMA_FOR_WINDOW == rma->owner
        && (NULL != rma->unflushed || OPAL_ERR_BAD_PARAM == rma->op.status)) {
        tri_rma_report_failure(rma);
    }
    if (NULL != callback->function) {
        callback->function(callback->btl, callback->endpoint, rma->local, callback->local_handle,
                           callback->context, callback->data, rma->op.status);
    }
}

TRI_INLINE int run_callbacks(tri_context_t *context, tri_queue_t finished)
{
    tri_module_t *module = context->module;
    const bool upper_layer_gone = module->component->is_closing;
    tri_queue_t ours = {NULL, NULL};
    tri_queue_t transfers = {NULL, NULL};
    int count = 0;

    context->upcalls++;
    tri_context_unlock(context);
    for (; !tri_queue_is_empty(&finished); count++) {
        tri_op_t *op = tri_queue_pop(&finished);

        if (tri_unlikely(tri_op_is_rma(op))) {
            tri_queue_push_front(&transfers, op);
            if (!upper_layer_gone) {
                run_rma_callback(tri_rma_of(op));
            }
            continue;
        }
        /* A callback may free or resend a descriptor that is not ours, so decide first. */
        if (op->des.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
            tri_queue_push_front(&ours, op);
        }
        if (tri_likely(!upper_layer_gone && NULL != op->des.des_cbfunc)) {
            op->des.des_cbfunc(&module->btl, op->stream->peer, &op->des, op->status);
        }
    }
    tri_context_lock(context);
    context->upcalls--;

    while (!tri_queue_is_empty(&ours)) {
        tri_op_release(tri_queue_pop(&ours));
    }
    while (!tri_queue_is_empty(&transfers)) {
        tri_rma_release(tri_rma_of(tri_queue_pop(&transfers)));
    }
    return count;
}

int tri_context_run_callbacks(tri_context_t *context, tri_queue_t finished)
{
    return run_callbacks(context, finished);
}

static void count_posted(tri_stream_t *stream, void *total)
{
    *(size_t *) total += stream->posted;
}

static TRI_COLD bool transport_holds_work(tri_context_t *context)
{
    size_t posted = 0;

    tri_streams_visit(context, count_posted, &posted);
    return posted > 0;
}

TRI_INLINE bool poll_is_due(tri_context_t *context, bool has_fastboxes)
{
    if (tri_unlikely(context->polling || context->failed)) {
        /* Only a poll can end what was posted before the failure. */
        return !context->polling && transport_holds_work(context);
    }
    return has_fastboxes
           || tri_likely(atomic_load_explicit(&context->module->users, memory_order_relaxed) > 0)
           || TRI_CALLER_MPI != context->caller
           || 0 == context->idle_calls++ % UNUSED_POLL_INTERVAL;
}

/* `poll_fastbox` is NULL if the context has no fast box. */
TRI_INLINE int post_and_poll(tri_context_t *context, tri_poll_fn_t poll_fastbox)
{
    int events = 0;

    tri_assert_locked(context);
    if (NULL != context->active) {
        tri_backlog_flush_active(context, TRI_FLUSH_ALL);
    }
    if (tri_unlikely(!poll_is_due(context, NULL != poll_fastbox))) {
        return 0;
    }
    context->polling = true;
    context->polls++;
    if (NULL != poll_fastbox) {
        events = tri_poll_set_poll(&context->fastboxes, context->polls, poll_fastbox);
    }
    if (0 == events || 0 == context->polls % BUSY_POLL_INTERVAL) {
        events += context->module->transport->poll(context->worker);
    }
    context->polling = false;
    if (tri_unlikely(0 == context->polls % TRI_TIMER_POLLS)
        && TRI_CALLER_SERVICE != context->caller) {
        tri_context_run_timers(context);
    }
    /* The caller may leave MPI now, so what the arrivals called for goes at once. */
    if (events > 0 && NULL != context->active) {
        tri_backlog_flush_active(context, TRI_FLUSH_URGENT);
    }
    return events;
}

static TRI_NOINLINE int poll_relayed_packets(tri_context_t *context)
{
    context->polling = true;
    const int events = tri_relay_poll(context);
    context->polling = false;
    return events;
}

TRI_NOINLINE int tri_context_poll(tri_context_t *context)
{
    int events = 0;

    if (tri_unlikely(tri_relay_has_packets(&context->relay)) && !context->polling) {
        events = poll_relayed_packets(context);
    }
    if (0 == context->fastboxes.count) {
        return events + post_and_poll(context, NULL);
    }
    return events + post_and_poll(context, tri_fastbox_poll);
}

/* Removes ob1's callbacks from the operations for procs that ULFM has given up, on any rail. */
static TRI_COLD void suppress_callbacks(const tri_queue_t *finished)
{
    for (tri_op_t *op = finished->head; NULL != op; op = op->next) {
        if (!atomic_load(&tri_stream_proc(op->stream)->is_given_up)) {
            continue;
        }
        if (!tri_op_is_rma(op)) {
            op->des.des_cbfunc = NULL;
        } else if (TRI_RMA_FOR_MESSAGE == tri_rma_of(op)->owner) {
            tri_rma_of(op)->callback.function = NULL;
        }
    }
}

static TRI_NOINLINE int notify_upper_layer(tri_context_t *context, int events)
{
    const tri_procs_t *procs = &context->module->component->process->procs;

    /* Failures come before the callbacks, so that our explanation precedes any abort that those
     * cause. */
    if (tri_unlikely(0 != context->new_failures)) {
        tri_context_report_failures(context);
    }
    if (tri_unlikely(atomic_load_explicit(&procs->any_is_given_up, memory_order_relaxed))) {
        suppress_callbacks(&context->finished);
    }
    const tri_queue_t finished = context->finished;

    context->finished.head = NULL;
    return tri_queue_is_empty(&finished) ? events : events + run_callbacks(context, finished);
}

/* Takes what our own threads have left for a thread in MPI. */
static TRI_NOINLINE int take_deferred_work(tri_context_t *context)
{
    const char *purpose = context->lacked_memory_for;

    if (NULL != purpose) {
        context->lacked_memory_for = NULL;
        tri_fatal_no_memory(context->module->component, purpose);
    }
    return tri_deferred_dispatch(context);
}

TRI_INLINE bool has_deferred_work(const tri_context_t *context)
{
    return 0 != ((uintptr_t) context->deferred.first | (uintptr_t) context->lacked_memory_for);
}

TRI_INLINE bool has_notifications(const tri_context_t *context)
{
    return 0 != (context->new_failures | (uintptr_t) context->finished.head);
}

TRI_INLINE bool needs_finishing(const tri_context_t *context)
{
    return has_notifications(context) || !tri_context_service_is(context, TRI_SERVICE_IDLE);
}

/* Ends a progress call whose poll has found this many events. */
TRI_INLINE int finish_progress(tri_context_t *context, int events)
{
    if (!tri_context_service_is(context, TRI_SERVICE_IDLE)) {
        tri_service_postpone(context);
    }
    return has_notifications(context) ? notify_upper_layer(context, events) : events;
}

TRI_NOINLINE int tri_context_progress(tri_context_t *context)
{
    int events = 0;

    tri_assert(TRI_CALLER_MPI == context->caller);
    if (tri_unlikely(has_deferred_work(context))) {
        events = take_deferred_work(context);
    }
    return events + finish_progress(context, tri_context_poll(context));
}

/* An error handler may start a Session with threads, and the lock is then a mutex. */
TRI_INLINE int finish_and_unlock(tri_context_t *context, int events)
{
    if (tri_likely(!needs_finishing(context))) {
        tri_context_unlock_biased(context);
        return events;
    }
    events = finish_progress(context, events);
    tri_context_unlock(context);
    return events;
}

/* These three are apart so that none saves the registers of another. Each unlocks the context. */
static TRI_NOINLINE int progress_with_deferred_work(tri_context_t *context)
{
    const int events = tri_context_progress(context);

    tri_context_unlock(context);
    return events;
}

static TRI_NOINLINE int progress_with_fastboxes(tri_context_t *context)
{
    return finish_and_unlock(context, post_and_poll(context, tri_fastbox_poll_unshared));
}

static TRI_NOINLINE int progress_without_fastboxes(tri_context_t *context)
{
    return finish_and_unlock(context, post_and_poll(context, NULL));
}

/* For a context that one thread in MPI has to itself, until the component closes. */
TRI_INLINE int progress_unshared(tri_context_t *context)
{
    tri_context_lock_biased(context);
    if (tri_unlikely(has_deferred_work(context))) {
        return progress_with_deferred_work(context);
    }
    if (0 != context->fastboxes.count) {
        return progress_with_fastboxes(context);
    }
    return progress_without_fastboxes(context);
}

static TRI_NOINLINE int progress_modules(const tri_component_t *component)
{
    int events = 0;

    for (size_t i = 0; i < component->module_count; i++) {
        tri_module_t *module = component->modules[i];

        if (tri_likely(!opal_using_threads() && 1 == module->caps.contexts && !component->is_closing
                       && !tri_relay_has_packets(&module->context->relay))) {
            events += progress_unshared(module->context);
        } else {
            events += tri_affinity_progress(module);
        }
    }
    return events;
}

int tri_component_progress(tri_component_t *component)
{
    tri_context_t *context = component->only_context;

    if (tri_likely(NULL != context && !opal_using_threads())) {
        return progress_unshared(context);
    }
    return progress_modules(component);
}

void tri_context_wait_for_service(tri_context_t *context)
{
    tri_bias_wait(&context->bias, &context->lock);
}
