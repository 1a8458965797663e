/* SPDX-License-Identifier: BSD-3-Clause */
/* Progress, and the ends of operations. */
#include "btl_uct.h"
#include "log.h"
#include "opal/mca/common/trident/live/diagnosis.h"

static void push(tri_uct_requests_t *requests, tri_op_t *op)
{
    tri_uct_request_t *request = tri_uct_request_of(op);

    request->next = NULL;
    *(NULL != requests->head ? &requests->tail->next : &requests->head) = request;
    requests->tail = request;
}

static tri_op_t *pop(tri_uct_requests_t *requests)
{
    tri_uct_request_t *request = requests->head;

    requests->head = request->next;
    return tri_container_of(request, tri_op_t, scratch);
}

/* UCT may call this from within a post, which the core is not ready for. */
void tri_uct_completed(uct_completion_t *completion)
{
    tri_op_t *op = tri_container_of(completion, tri_op_t, scratch);
    push(&tri_uct_conn_context(op->conn)->ended, op);
}

/* Returns false if UCT has no room for the flush. */
static bool flush(tri_op_t *op)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(op->conn);
    uct_completion_t *completion = &tri_uct_request_of(op)->completion;
    const ucs_status_t status = conn->is_broken ? UCS_ERR_CANCELED
                                                : uct_ep_flush(conn->ep, 0, completion);

    if (UCS_ERR_NO_RESOURCE != status && UCS_INPROGRESS != status) {
        completion->status = status;
        tri_uct_completed(completion);
    }
    return UCS_ERR_NO_RESOURCE != status;
}

/* The operation ends when the peer has all that the endpoint has taken. */
void tri_uct_end_after_flush(tri_op_t *op)
{
    if (!flush(op)) {
        push(&tri_uct_conn_context(op->conn)->unflushed, op);
    }
}

static TRI_NOINLINE void retry_flushes(tri_uct_context_t *context)
{
    tri_uct_requests_t waiting = context->unflushed;

    context->unflushed.head = NULL;
    while (NULL != waiting.head) {
        tri_uct_end_after_flush(pop(&waiting));
    }
}

static void report_end(tri_op_t *op)
{
    const tri_uct_request_t *request = tri_uct_request_of(op);
    tri_uct_conn_t *conn = tri_uct_conn_of(op->conn);
    /* A put that is posted with no completion of its own fails through the error handler. */
    const bool failed = UCS_OK != request->completion.status
                        || (TRI_OP_PUT == op->kind && conn->is_broken);

    if (NULL != request->key) {
        request->key->users--;
    }
    if (tri_unlikely(failed)) {
        tri_uct_break(conn, tri_op_name(op), ucs_status_string(request->completion.status));
        tri_conn_fail(&conn->core, "%s", tri_uct_trouble_of(conn));
    }
    tri_op_complete(op, failed ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
}

static TRI_NOINLINE int read_mail(tri_uct_context_t *context)
{
    tri_uct_delivery_t *delivery = tri_uct_courier_collect(&context->courier,
                                                           &context->core.counters.packets_dropped);
    int count = 0;

    for (tri_uct_delivery_t *next; NULL != delivery; delivery = next, count++) {
        next = delivery->next;
        tri_uct_take_greeting(context, delivery);
        free(delivery);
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

static TRI_NOINLINE int do_chores(tri_uct_context_t *context, int events)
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
    for (; NULL != context->ended.head; events++) {
        report_end(pop(&context->ended));
    }
    if (tri_unlikely(atomic_load_explicit(&context->courier.has_mail, memory_order_relaxed))) {
        events += read_mail(context);
    }
    return events;
}

/* One branch for them all, since most polls find none. */
TRI_INLINE bool has_chores(const tri_uct_context_t *context)
{
    return 0
           != ((uintptr_t) context->arrivals.head | (uintptr_t) context->deferred
               | (uintptr_t) context->broken | (uintptr_t) context->unflushed.head
               | (uintptr_t) context->ended.head
               | atomic_load_explicit(&tri_uct_accept_has_failed, memory_order_relaxed)
               | atomic_load_explicit(&context->courier.has_mail, memory_order_relaxed));
}

int tri_uct_poll(tri_context_t *core)
{
    tri_uct_context_t *context = (tri_uct_context_t *) core;
    const int events = (int) uct_worker_progress(context->worker);

    return has_chores(context) ? do_chores(context, events) : events;
}

int tri_uct_arm(tri_context_t *core)
{
    const uint64_t needed = UCT_IFACE_FLAG_EVENT_FD | UCT_IFACE_FLAG_EVENT_RECV
                            | UCT_IFACE_FLAG_EVENT_SEND_COMP;
    const tri_uct_context_t *context = (tri_uct_context_t *) core;
    const tri_uct_iface_t *iface = context->lanes[TRI_LANE_MESSAGES];
    /* One descriptor cannot speak for two interfaces. Shared memory's second completes at once. */
    const bool has_second = context->ifaces[TRI_LANE_BULK].is_polled
                            && TRI_MEDIUM_MEMORY != core->module->caps.medium;
    int descriptor;

    if (NULL != context->ended.head || NULL != context->broken) {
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
