/* SPDX-License-Identifier: BSD-3-Clause */
/* Progresses a context and reports completions to the core. */
#include "btl_uct.h"

#include "opal/mca/common/trident/live/diagnosis.h"

static void requests_push(tri_uct_requests_t *requests, tri_op_t *op)
{
    tri_uct_request_t *request = tri_uct_request_of(op);

    request->next = NULL;
    if (NULL == requests->head) {
        requests->head = request;
    } else {
        requests->tail->next = request;
    }
    requests->tail = request;
}

static tri_op_t *requests_pop(tri_uct_requests_t *requests)
{
    tri_uct_request_t *request = requests->head;

    requests->head = request->next;
    return tri_container_of(request, tri_op_t, scratch);
}

/* UCT may call this inside a post, when the core cannot take a completion. So it only queues it. */
void tri_uct_completed(uct_completion_t *completion)
{
    tri_op_t *op = tri_container_of(completion, tri_op_t, scratch);
    requests_push(&tri_uct_conn_context(op->conn)->completed, op);
}

/* Returns TRI_AGAIN if UCT has no room for the flush. */
static tri_status_t op_flush(tri_op_t *op)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(op->conn);
    uct_completion_t *completion = &tri_uct_request_of(op)->completion;
    const ucs_status_t status = conn->is_broken ? UCS_ERR_CANCELED
                                                : uct_ep_flush(conn->ep, 0, completion);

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
void tri_uct_complete_after_flush(tri_op_t *op)
{
    if (TRI_AGAIN == op_flush(op)) {
        requests_push(&tri_uct_conn_context(op->conn)->unflushed, op);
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

static void op_report_completion(tri_op_t *op)
{
    const tri_uct_request_t *request = tri_uct_request_of(op);
    tri_uct_conn_t *conn = tri_uct_conn_of(op->conn);
    /* A put that is posted with no completion of its own fails through the error handler. */
    const bool failed = UCS_OK != request->completion.status
                        || (TRI_OP_PUT == op->kind && conn->is_broken);

    if (NULL != request->key) {
        assert(request->key->users > 0);
        request->key->users--;
    }
    if (tri_unlikely(failed)) {
        tri_uct_ep_fail(conn, tri_op_name(op), ucs_status_string(request->completion.status));
        tri_conn_fail(&conn->core, "%s", tri_uct_ep_error(conn));
    }
    tri_op_complete(op, failed ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
}

static TRI_NOINLINE int poll_wireup(tri_uct_context_t *context)
{
    tri_uct_wireup_event_t *event = tri_uct_wireup_collect(&context->wireup,
                                                           &context->core.counters.packets_dropped);
    int count = 0;

    for (tri_uct_wireup_event_t *next; NULL != event; event = next, count++) {
        next = event->next;
        tri_uct_ep_handle_wireup(context, event);
        free(event);
    }
    return count;
}

static TRI_COLD void explain_failed_accept(tri_uct_context_t *context)
{
    tri_shortage_t shortage;

    if (TRI_MEDIUM_TCP == context->core.module->caps.medium
        && atomic_exchange(&tri_uct_accept_has_failed, false)
        && tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        tri_end_for_shortage(&context->core, &shortage);
    }
}

static TRI_NOINLINE int poll_slow_path(tri_uct_context_t *context, int events)
{
    if (tri_unlikely(atomic_load_explicit(&tri_uct_accept_has_failed, memory_order_relaxed))) {
        explain_failed_accept(context);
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
        op_report_completion(requests_pop(&context->completed));
    }
    if (tri_unlikely(atomic_load_explicit(&context->wireup.has_events, memory_order_relaxed))) {
        events += poll_wireup(context);
    }
    return events;
}

/* Most polls find nothing to do, so the tests are combined into one branch. */
TRI_INLINE bool needs_slow_path(const tri_uct_context_t *context)
{
    return 0
           != ((uintptr_t) context->arrivals.head | (uintptr_t) context->deferred
               | (uintptr_t) context->broken | (uintptr_t) context->unflushed.head
               | (uintptr_t) context->completed.head
               | atomic_load_explicit(&tri_uct_accept_has_failed, memory_order_relaxed)
               | atomic_load_explicit(&context->wireup.has_events, memory_order_relaxed));
}

int tri_uct_poll(tri_context_t *core)
{
    tri_uct_context_t *context = (tri_uct_context_t *) core;
    const int events = (int) uct_worker_progress(context->worker);

    return needs_slow_path(context) ? poll_slow_path(context, events) : events;
}

int tri_uct_arm(tri_context_t *core)
{
    const uint64_t needed = UCT_IFACE_FLAG_EVENT_FD | UCT_IFACE_FLAG_EVENT_RECV
                            | UCT_IFACE_FLAG_EVENT_SEND_COMP;
    const tri_uct_context_t *context = (tri_uct_context_t *) core;
    const tri_uct_iface_t *iface = context->lanes[TRI_LANE_MESSAGES];
    /* One descriptor cannot cover two interfaces. Shared memory's second interface needs none,
     * because its operations complete at once. */
    const bool has_second = context->ifaces[TRI_LANE_BULK].is_polled
                            && TRI_MEDIUM_MEMORY != core->module->caps.medium;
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
