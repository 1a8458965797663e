/* SPDX-License-Identifier: BSD-3-Clause */
/* Progresses a context and reports completions to the core. */
#include "btl_uct.h"

enum { SOCKETS_IN_A_POLL = 16 };

static void requests_push(tri_uct_requests_t *requests, tri_request_t *request)
{
    tri_uct_pending_t *pending = tri_uct_pending_of(request);

    pending->next = NULL;
    if (NULL == requests->head) {
        requests->head = pending;
    } else {
        requests->tail->next = pending;
    }
    requests->tail = pending;
    tri_uct_link_context(request->link)->has_queued_work = true;
}

static tri_request_t *requests_pop(tri_uct_requests_t *requests)
{
    tri_uct_pending_t *pending = requests->head;

    requests->head = pending->next;
    return tri_container_of(pending, tri_request_t, scratch);
}

/* UCT may call this inside a post, when the core cannot take a completion. So it only queues it. */
void tri_uct_completed(uct_completion_t *completion)
{
    tri_request_t *request = tri_container_of(completion, tri_request_t, scratch);

    /* UCX's tcp completes a send twice if its socket fails when part of it has gone. */
    completion->count = 2;
    requests_push(&tri_uct_link_context(request->link)->completed, request);
}

/* Returns TRI_AGAIN if UCT has no room for the flush. */
static tri_status_t request_flush(tri_request_t *request)
{
    tri_uct_link_t *link = tri_uct_link_of(request->link);
    uct_completion_t *completion = &tri_uct_pending_of(request)->completion;
    ucs_status_t status;

    if (link->is_broken) {
        status = UCS_ERR_CANCELED;
    } else if (TRI_REQUEST_PUT == request->kind) {
        status = tri_uct_confirm_puts(request);
    } else {
        status = uct_ep_flush(link->ep, UCT_FLUSH_FLAG_LOCAL, completion);
    }
    if (UCS_ERR_NO_RESOURCE == status) {
        return TRI_AGAIN;
    }
    if (UCS_INPROGRESS != status) {
        completion->status = status;
        tri_uct_completed(completion);
    }
    return TRI_OK;
}

/* Completes the operation when the peer has received everything posted to the endpoint. */
void tri_uct_complete_after_flush(tri_request_t *request)
{
    if (TRI_AGAIN == request_flush(request)) {
        requests_push(&tri_uct_link_context(request->link)->unflushed, request);
    }
}

static TRI_NOINLINE void retry_flushes(tri_uct_context_t *context)
{
    tri_uct_requests_t waiting = context->unflushed;

    context->unflushed.head = NULL;
    while (NULL != waiting.head) {
        tri_uct_complete_after_flush(requests_pop(&waiting));
    }
}

static void request_report_completion(tri_request_t *request)
{
    const tri_uct_pending_t *pending = tri_uct_pending_of(request);
    tri_uct_link_t *link = tri_uct_link_of(request->link);
    /* A put that is posted with no completion of its own fails through the error handler. */
    const bool failed = UCS_OK != pending->completion.status
                        || (TRI_REQUEST_PUT == request->kind && link->is_broken);

    if (NULL != pending->key) {
        tri_assert(pending->key->users > 0);
        pending->key->users--;
    }
    if (tri_unlikely(failed)) {
        tri_uct_ep_fail_by_status(link, tri_request_name(request), pending->completion.status,
                                  NULL);
        tri_uct_ep_report(link);
    }
    tri_request_complete(request, failed ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
}

static TRI_NOINLINE int poll_wireup(tri_uct_context_t *context)
{
    tri_uct_wireup_event_t *event = tri_uct_wireup_collect(&context->wireup);
    int count = 0;

    for (tri_uct_wireup_event_t *next; NULL != event; event = next, count++) {
        next = event->next;
        tri_uct_ep_handle_wireup(context, event);
        free(event);
    }
    tri_uct_idle_eps_destroy(context, tri_now_ns());
    return count;
}

static TRI_COLD void report_tcp_failures(tri_uct_context_t *context)
{
    const unsigned failures = context->is_tcp ? atomic_exchange(&tri_uct_tcp_failures, 0) : 0;
    tri_shortage_t shortage;

    if (0 != (failures & TRI_UCT_ACCEPT_FAILED)
        && tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        tri_worker_fail_for_shortage(&context->core, &shortage);
    } else if (0 != (failures & TRI_UCT_POOL_FAILED)) {
        tri_worker_lacks_memory(&context->core, "UCX's TCP buffers");
    }
}

static bool has_queued_work(const tri_uct_context_t *context)
{
    return NULL != context->arrivals.head || NULL != context->deferred || NULL != context->broken
           || NULL != context->unflushed.head || NULL != context->completed.head;
}

/* A failure is reported at an idle poll. One socket that yields nothing must not pass for that. */
static TRI_COLD int drain_sockets(tri_uct_context_t *context)
{
    unsigned events = 0;

    context->is_in_progress = true;
    for (unsigned served = 0; served < SOCKETS_IN_A_POLL && 0 == events; served++) {
        events = uct_worker_progress(context->worker);
    }
    context->is_in_progress = false;
    return (int) events;
}

static TRI_NOINLINE int poll_slow_path(tri_uct_context_t *context, int events)
{
    if (tri_unlikely(NULL != context->broken) && context->is_tcp && 0 == events) {
        events = drain_sockets(context);
    }
    if (tri_unlikely(0 != atomic_load_explicit(&tri_uct_tcp_failures, memory_order_relaxed))) {
        report_tcp_failures(context);
    }
    if (tri_unlikely(NULL != context->arrivals.head)) {
        events += tri_uct_arrivals_deliver(context);
    }
    if (tri_unlikely(NULL != context->deferred)) {
        tri_uct_connect_deferred(context);
    }
    if (tri_unlikely(NULL != context->broken)) {
        events += tri_uct_report_broken(context, events);
    }
    if (NULL != context->unflushed.head) {
        retry_flushes(context);
    }
    for (; NULL != context->completed.head; events++) {
        request_report_completion(requests_pop(&context->completed));
    }
    if (tri_unlikely(atomic_load_explicit(&context->wireup.has_events, memory_order_relaxed))) {
        events += poll_wireup(context);
    }
    context->has_queued_work = has_queued_work(context);
    return events;
}

/* The flags are relaxed, because they only prompt a look at state that has a lock of its own. */
TRI_INLINE bool needs_slow_path(const tri_uct_context_t *context)
{
    tri_assert(context->has_queued_work || !has_queued_work(context));
    return context->has_queued_work
           || 0 != atomic_load_explicit(&tri_uct_tcp_failures, memory_order_relaxed)
           || atomic_load_explicit(&context->wireup.has_events, memory_order_relaxed);
}

static TRI_NOINLINE unsigned serve_further_sockets(const tri_uct_context_t *context,
                                                   unsigned events)
{
    const size_t sockets = tri_min(context->links_by_ep.count, SOCKETS_IN_A_POLL);
    unsigned found = events;

    for (size_t served = 1; served < sockets && found > 0; served++) {
        found = uct_worker_progress(context->worker);
        events += found;
    }
    return events;
}

/* On TCP each call serves one socket, and they take turns. The first poll after a pause returns
 * with one, so that a lone message pays for no further system call. */
TRI_INLINE int progress_worker(tri_uct_context_t *context)
{
    unsigned events = uct_worker_progress(context->worker);

    if (0 == events) {
        context->was_busy = false;
    } else if (context->is_tcp && context->links_by_ep.count > 1) {
        events = context->was_busy ? serve_further_sockets(context, events) : events;
        context->was_busy = true;
    }
    return (int) events;
}

int tri_uct_poll(tri_worker_t *core)
{
    tri_uct_context_t *context = (tri_uct_context_t *) core;

    context->is_in_progress = true;
    const int events = progress_worker(context);
    context->is_in_progress = false;
    return needs_slow_path(context) ? poll_slow_path(context, events) : events;
}

int tri_uct_arm(tri_worker_t *core)
{
    const uint64_t needed = UCT_IFACE_FLAG_EVENT_FD | UCT_IFACE_FLAG_EVENT_RECV
                            | UCT_IFACE_FLAG_EVENT_SEND_COMP;
    const tri_uct_context_t *context = (tri_uct_context_t *) core;
    const tri_uct_iface_t *iface = context->lanes[TRI_LANE_MESSAGES];
    /* One descriptor cannot cover two interfaces. Shared memory's second interface needs none,
     * because its operations complete at once. */
    const bool has_second = context->ifaces[TRI_LANE_BULK].is_polled
                            && TRI_DEVICE_MEMORY != core->device->caps.device_type;
    int descriptor;

    if (NULL != context->completed.head || NULL != context->broken) {
        return TRI_ARM_BUSY;
    }
    if (has_second || NULL != context->unflushed.head
        || needed != (iface->resource.attributes.cap.event_flags & needed)
        || UCS_OK != uct_iface_event_fd_get(iface->handle, &descriptor)) {
        return TRI_ARM_UNABLE;
    }
    const ucs_status_t status = uct_iface_event_arm(iface->handle,
                                                    UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);
    if (UCS_OK == status) {
        return descriptor;
    }
    return UCS_ERR_BUSY == status ? TRI_ARM_BUSY : TRI_ARM_UNABLE;
}
