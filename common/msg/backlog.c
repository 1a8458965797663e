/* SPDX-License-Identifier: BSD-3-Clause */
#include "backlog.h"

#include "../rma/atomic.h"
#include "batch.h"
#include "buffer.h"
#include "packet.h"
#include "reorder.h"

enum {
    PUT_RUN_MAX = 64,
    /* A burst that is not being held is weighed at this length, if it has not ended by then. */
    UNHELD_RUN_MAX = 256,
    /* A post that took longer copied much data, or lost the processor. */
    PACKET_COST_MAX_NS = 5000,
};

static tri_op_t *take_head(tri_conn_t *conn)
{
    tri_op_t *op = tri_queue_pop(&conn->backlog);
    conn->backlog_bytes -= op->length;
    return op;
}

/* Decides what the peer must confirm before the operation completes, and asks for it. */
static void plan_handover(tri_conn_t *conn, tri_op_t *op)
{
    const tri_module_t *module = conn->context->module;
    const uint32_t end = conn->sent + (uint32_t) tri_op_packet_length(op);

    /* Behind RDMA the path may be full whatever the window says. */
    op->behind_bulk = op->ends_request && 0 != conn->bulk;
    op->posted_at = conn->context->polls;
    op->settle_at = op->behind_bulk ? end : end - (uint32_t) module->handover_window;
    if (!module->caps.buffers_sends) {
        op->ends_request = false;
    } else if (tri_offset_after(op->settle_at, conn->awaited)) {
        conn->awaited = op->settle_at;
    }
}

static tri_status_t send_op(tri_conn_t *conn, tri_op_t *op)
{
    tri_op_list_pieces(op);
    tri_packet_stamp(conn, tri_op_packet(op), tri_op_packet_length(op));

    const tri_status_t status = conn->context->module->transport->send(conn, op);
    conn->posted += TRI_OK == status;
    return tri_packet_posted(conn, tri_op_packet_length(op), status);
}

/* Whether the operation's request would stay open until the peer has polled. */
static bool would_wait_for_peer(const tri_conn_t *conn, const tri_op_t *op)
{
    const tri_module_t *module = conn->context->module;

    return module->caps.buffers_sends && op->ends_request
           && (0 != conn->bulk
               || conn->sent - conn->confirmed + tri_op_packet_length(op)
                      > module->handover_window);
}

static tri_status_t post_packet(tri_conn_t *conn)
{
    tri_batch_gather(conn);
    if (would_wait_for_peer(conn, conn->backlog.head)) {
        tri_buffer_first(conn);
    }
    if (tri_unlikely(NULL == conn->backlog.head->mr
                     && conn->context->module->caps.needs_registered_buffers)
        && !tri_batch_register_head(conn)) {
        return TRI_AGAIN;
    }

    tri_op_t *op = conn->backlog.head;
    const bool inject = 1 == op->des.des_segment_count
                        && tri_op_packet_length(op) <= tri_conn_inject_limit(conn);
    if (!inject) {
        plan_handover(conn, op);
    }

    const tri_status_t status = inject ? tri_op_inject(conn, op) : send_op(conn, op);
    if (TRI_OK == status) {
        take_head(conn);
        if (inject) {
            tri_context_finish(conn->context, op, OPAL_SUCCESS);
        } else if (op->length > TRI_STREAM_PACKET_MIN) {
            tri_buffer_note_large_packet(conn, tri_op_packet_length(op));
        }
    }
    return status;
}

static tri_status_t post_rma(tri_conn_t *conn)
{
    const tri_transport_t *transport = conn->context->module->transport;
    tri_op_t *op = conn->backlog.head;
    size_t count = 1;
    tri_status_t status;

    if (TRI_OP_PUT == op->kind) {
        for (const tri_op_t *next = op->next;
             NULL != next && TRI_OP_PUT == next->kind && count < PUT_RUN_MAX; next = next->next) {
            count++;
        }
        status = transport->put(conn, tri_rma_of(op), &count);
    } else if (TRI_OP_GET == op->kind) {
        status = transport->get(conn, tri_rma_of(op));
    } else {
        status = transport->atomic(conn, tri_rma_of(op), tri_rma_step(tri_rma_of(op)));
    }
    if (TRI_OK != status) {
        conn->context->counters.retries += TRI_AGAIN == status;
        return status;
    }

    tri_queue_t riders = {NULL, NULL};
    while (--count > 0) {
        tri_queue_push(&riders, take_head(conn));
    }
    op = take_head(conn);
    op->riders = riders;
    conn->posted++;
    conn->has_posted_rma = true;
    conn->bulk += TRI_OP_PUT == op->kind;
    return TRI_OK;
}

static bool is_flow_limited(const tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;
    return module->caps.buffers_sends
           && conn->sent - conn->confirmed > module->handover_window + TRI_FLOW_WINDOW;
}

static void post_backlog(tri_conn_t *conn)
{
    /* Past the flow window, the peer's confirmation will activate the connection. */
    while (TRI_CONN_READY == conn->state && !tri_queue_is_empty(&conn->backlog)
           && !is_flow_limited(conn)) {
        if (TRI_AGAIN == (tri_op_is_rma(conn->backlog.head) ? post_rma(conn) : post_packet(conn))) {
            tri_conn_activate(conn);
            break;
        }
    }
}

/* The time that a post takes is what each held message saves. */
static void note_packet_cost(tri_conn_t *conn, uint64_t start_ns)
{
    if (tri_queue_is_empty(&conn->backlog)) {
        conn->context->packet_cost_ns = (uint32_t) tri_min(tri_now_ns() - start_ns,
                                                           PACKET_COST_MAX_NS);
    }
}

static void post_burst(tri_conn_t *conn)
{
    const uint64_t start_ns = tri_now_ns();

    if (!tri_queue_is_empty(&conn->backlog)) {
        post_backlog(conn);
        note_packet_cost(conn, start_ns);
    }
    tri_burst_weigh(conn, (uint32_t) (start_ns / TRI_NS_PER_US));
}

/* Beyond the handover window, posted data may lie in the library until somebody polls. */
static bool needs_polling(const tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;

    return module->caps.buffers_sends && TRI_CONN_READY == conn->state
           && conn->sent - conn->confirmed > module->handover_window;
}

/* What has not left yet must not depend on the sender's next MPI call. */
static void leave_to_service(tri_conn_t *conn)
{
    if (tri_conn_has_unposted(conn) || needs_polling(conn)) {
        (void) tri_conn_request_service(conn);
        if (conn->context->module->caps.buffers_sends) {
            tri_buffer_backlog(conn);
        }
    } else if (conn->is_waiting) {
        conn->is_waiting = false;
        conn->context->service.waiting_conns--;
    }
}

/* Connecting needs the directory, and ending the work must wait for the records that are kept. */
static TRI_COLD void connect_or_abandon(tri_conn_t *conn)
{
    if (TRI_CALLER_SERVICE == conn->context->caller) {
        tri_conn_activate(conn);
    } else if (TRI_CONN_IDLE == conn->state) {
        tri_conn_connect(conn);
    } else {
        tri_conn_abandon_work(conn);
    }
}

void tri_backlog_flush(tri_conn_t *conn)
{
    conn->context->reserved_positions = NULL;
    if (tri_unlikely(TRI_CONN_IDLE == conn->state)) {
        connect_or_abandon(conn);
    }
    if (tri_unlikely(tri_conn_has_blocked(conn))) {
        tri_reorder_unblock(conn);
    }
    if (0 != conn->held) {
        post_burst(conn);
    } else {
        post_backlog(conn);
    }
    if (tri_unlikely(conn->state >= TRI_CONN_LEFT)) {
        connect_or_abandon(conn);
    }
    leave_to_service(conn);
    tri_conn_update_room(conn);
}

void tri_backlog_flush_in_burst(tri_conn_t *conn, uint64_t gap_us)
{
    uint16_t held = 0;

    if (conn->held < UNHELD_RUN_MAX && tri_burst_is_alive(conn, gap_us)) {
        held = (uint16_t) (conn->held + 1);
        conn->held = 0;
    }
    const uint64_t start_ns = tri_now_ns();
    tri_backlog_flush(conn);
    note_packet_cost(conn, start_ns);
    tri_burst_begin(conn);
    conn->held = held;
}

bool tri_backlog_clear(tri_conn_t *conn)
{
    tri_backlog_flush(conn);
    return conn->state >= TRI_CONN_READY && tri_queue_is_empty(&conn->backlog);
}

tri_op_t *tri_backlog_withdraw(tri_conn_t *conn)
{
    tri_op_t *op = take_head(conn);

    leave_to_service(conn);
    tri_conn_update_room(conn);
    return op;
}

static void stamp_ack(const tri_conn_t *conn, tri_packet_header_t *header)
{
    tri_packet_stamp(conn, header, 0);
    header->credit = atomic_load(&tri_conn_reorder(conn)->credit);
}

static tri_status_t ack_posted(tri_conn_t *conn, tri_status_t status)
{
    if (TRI_OK == status) {
        conn->owes_credit = false;
    }
    return tri_packet_posted(conn, sizeof(tri_packet_header_t), status);
}

/* A bare header. It passes the backlog, or two full peers would wait for each other. */
static tri_status_t post_confirmation(tri_conn_t *conn)
{
    tri_context_t *context = conn->context;
    tri_packet_header_t header;

    /* The answer to a goodbye needs a completion, as we may close right after it. */
    if (context->module->caps.inject_size >= sizeof(header) && TRI_CONN_LEFT != conn->state) {
        stamp_ack(conn, &header);
        return ack_posted(conn, context->module->transport->inject(conn, &header, sizeof(header)));
    }

    tri_op_t *op = tri_op_alloc(&context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    if (NULL == op) {
        return TRI_AGAIN;
    }
    op->conn = conn;
    op->ends_request = false;
    op->iov[0] = (struct iovec){tri_op_packet(op), sizeof(header)};
    op->iov_count = 1;
    stamp_ack(conn, tri_op_packet(op));

    const tri_status_t status = context->module->transport->send(conn, op);
    if (TRI_OK == status) {
        conn->posted++;
        tri_conn_update_room(conn);
    } else {
        tri_op_release(op);
    }
    return ack_posted(conn, status);
}

static void serve(tri_conn_t *conn, tri_serve_t what)
{
    conn->in_burst = false;
    if (TRI_CONN_READY == conn->state && 0 == conn->held && !conn->is_waiting
        && !tri_conn_has_unposted(conn)) {
        tri_conn_update_room(conn);
    } else {
        tri_backlog_flush(conn);
    }
    if (tri_unlikely(conn->is_unlogged)) {
        tri_conn_log(conn);
    }

    const bool owed = tri_conn_owes_confirmation(conn);
    if (tri_likely(!owed && !tri_conn_should_confirm(conn))) {
        return;
    }
    /* The ack waits for a thread in MPI; see TRI_KEPT_LIMIT. */
    if (tri_unlikely(tri_kept_is_full(&conn->context->kept))) {
        tri_conn_activate(conn);
        return;
    }
    /* Its address was not to be had, and it will send nothing more until it hears from us. */
    if (owed && TRI_CONN_IDLE == conn->state) {
        tri_conn_activate(conn);
    }
    /* A peer that has left waits for one answer to its goodbye, or for our own. */
    const bool goodbye_posted = conn->said_goodbye && !tri_offset_after(conn->awaited, conn->sent);
    const bool reachable = TRI_CONN_READY == conn->state
                           || (conn->can_answer && owed && !goodbye_posted);
    if (reachable
        && ((!owed && TRI_SERVE_URGENT == what) || TRI_AGAIN == post_confirmation(conn))) {
        tri_conn_activate(conn);
    }
}

void tri_backlog_serve(tri_context_t *context, tri_serve_t what)
{
    tri_conn_t *conn = context->active;

    context->active = NULL;
    for (tri_conn_t *next; NULL != conn; conn = next) {
        next = conn->next_active;
        conn->is_active = false;
        serve(conn, what);
    }
}

void tri_backlog_settle(tri_conn_t *conn)
{
    while (!tri_queue_is_empty(&conn->unsettled)
           && !tri_offset_after(conn->unsettled.head->settle_at, conn->confirmed)) {
        tri_context_finish(conn->context, tri_queue_pop(&conn->unsettled), OPAL_SUCCESS);
    }
}

void tri_op_complete(tri_op_t *op, int status)
{
    tri_conn_t *conn = op->conn;

    /* A send that ends by the very next poll had no RDMA ahead of it after all. */
    if (op->behind_bulk && conn->context->polls - op->posted_at <= 1) {
        op->settle_at -= (uint32_t) conn->context->module->handover_window;
    }
    const bool unsettled = op->ends_request && tri_offset_after(op->settle_at, conn->confirmed);

    conn->posted--;
    conn->bulk -= TRI_OP_PUT == op->kind;
    if (tri_unlikely(TRI_OP_ATOMIC == op->kind) && OPAL_SUCCESS == status
        && !tri_atomic_stepped(tri_rma_of(op))) {
        tri_backlog_push(conn, op);
        tri_conn_activate(conn);
    } else if (tri_unlikely(TRI_CONN_LEFT == conn->state && !tri_op_is_rma(op))) {
        tri_context_finish(conn->context, op, OPAL_SUCCESS);
    } else if (tri_likely(!unsettled || OPAL_SUCCESS != status)) {
        tri_context_finish(conn->context, op, status);
    } else if (TRI_CONN_FAILED == conn->state) {
        tri_context_finish(conn->context, op, OPAL_ERR_UNREACH);
    } else {
        tri_queue_push(&conn->unsettled, op);
    }
    tri_conn_update_room(conn);
}
