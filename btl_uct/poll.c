/* SPDX-License-Identifier: BSD-3-Clause */
/* Progress, and the ends of operations. */
#include "btl_uct.h"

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
    push(&tri_uct_module_of(op->conn)->ended, op);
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
        push(&tri_uct_module_of(op->conn)->unflushed, op);
    }
}

static TRI_NOINLINE void retry_flushes(tri_uct_module_t *module)
{
    tri_uct_requests_t waiting = module->unflushed;

    module->unflushed.head = NULL;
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
        tri_uct_break(conn, tri_op_is_rma(op) ? "a put or get" : "a send",
                      ucs_status_string(request->completion.status));
        tri_conn_fail(&conn->core, "%s", tri_uct_trouble_of(conn));
    }
    tri_op_complete(op, failed ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
}

static TRI_NOINLINE int read_mail(tri_uct_module_t *module)
{
    tri_uct_letter_t *letter = tri_uct_courier_collect(&module->courier,
                                                       &module->context.counters.packets_dropped);
    int count = 0;

    for (tri_uct_letter_t *next; NULL != letter; letter = next, count++) {
        next = letter->next;
        tri_uct_take_greeting(module, letter);
        free(letter);
    }
    return count;
}

int tri_uct_poll(tri_context_t *context)
{
    tri_uct_module_t *module = tri_container_of(context, tri_uct_module_t, context);
    int events = (int) uct_worker_progress(module->worker);

    if (tri_unlikely(NULL != module->arrivals.head)) {
        events += tri_uct_arrivals_deliver(module);
    }
    if (tri_unlikely(NULL != module->deferred)) {
        tri_uct_connect_deferred(module);
    }
    if (tri_unlikely(NULL != module->broken)) {
        events += tri_uct_report_broken(module, events);
    }
    if (NULL != module->unflushed.head) {
        retry_flushes(module);
    }
    for (; NULL != module->ended.head; events++) {
        report_end(pop(&module->ended));
    }
    if (tri_unlikely(atomic_load_explicit(&module->courier.has_mail, memory_order_relaxed))) {
        events += read_mail(module);
    }
    return events;
}
