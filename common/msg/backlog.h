/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection's backlog: work that waits for the connection, for room in the transport, or for
 * the next progress call so that it can share a packet. It is posted in order.
 */
#ifndef TRI_BACKLOG_H
#define TRI_BACKLOG_H

#include "burst.h"

/* The most that a sender runs ahead of the handover window, and so the most that a receiver's
 * library has to buffer for one peer. */
#define TRI_FLOW_WINDOW TRI_MIB

typedef enum tri_serve {
    TRI_SERVE_URGENT, /* leave the confirmations that nobody waits for: a reply may carry them */
    TRI_SERVE_ALL,
} tri_serve_t;

TRI_INLINE void tri_backlog_push(tri_conn_t *conn, tri_op_t *op)
{
    op->conn = conn;
    op->status = OPAL_SUCCESS;
    tri_queue_push(&conn->backlog, op);
    conn->backlog_bytes += op->length;
    conn->room = 0;
}

/* Posts what the transport will take, connecting first if need be. Progress sees to the rest. */
void tri_backlog_flush(tri_conn_t *conn);

/* Flushes, and returns whether new work could be posted at once, or would fail at once. */
bool tri_backlog_clear(tri_conn_t *conn);

/* Takes back the only operation in the backlog. */
tri_op_t *tri_backlog_withdraw(tri_conn_t *conn);

/* Ends the bursts of the context's active connections and flushes them. */
void tri_backlog_serve(tri_context_t *context, tri_serve_t what);

/* Finishes the operations that waited for what the peer has now confirmed. */
void tri_backlog_settle(tri_conn_t *conn);

/* The peer has received this offset. */
TRI_INLINE void tri_backlog_confirm(tri_conn_t *conn, uint32_t offset)
{
    conn->confirmed = offset;
    if (!tri_queue_is_empty(&conn->unsettled)) {
        tri_backlog_settle(conn);
    }
    if (!tri_offset_after(conn->awaited, offset)) {
        conn->awaited = offset;
    }
    if (conn->is_waiting || !tri_queue_is_empty(&conn->backlog)) {
        tri_conn_activate(conn);
    }
    tri_conn_update_room(conn);
}

/* The peer is waiting to hear what we have received. */
TRI_INLINE bool tri_conn_owes_confirmation(const tri_conn_t *conn)
{
    return conn->owes_credit
           || (conn->received != conn->reported
               && tri_offset_after(conn->peer_awaited, conn->reported));
}

/* The peer will soon be waiting, unless it hears first. */
TRI_INLINE bool tri_conn_should_confirm(const tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;
    return module->caps.buffers_sends
           && conn->received - conn->reported > module->handover_window / 2;
}

/* Posts an operation that would have been held if holding paid, and follows the burst. */
void tri_backlog_flush_in_burst(tri_conn_t *conn, uint64_t gap_us);

/* Posts what was just queued, unless it may be held and closely follows other work. */
TRI_INLINE void tri_backlog_hold_or_flush(tri_conn_t *conn, size_t length, bool may_hold,
                                          uint64_t gap_us)
{
    if (may_hold && conn->in_burst
        && conn->backlog_bytes + length < conn->context->module->caps.batch_size) {
        if (tri_unlikely(!tri_burst_holding_pays(conn))) {
            tri_backlog_flush_in_burst(conn, gap_us);
            return;
        }
        if (tri_burst_holds(conn, gap_us)) {
            return;
        }
    }
    tri_backlog_flush(conn);
    if (may_hold) {
        tri_burst_begin(conn);
    }
}

TRI_INLINE void tri_backlog_submit(tri_conn_t *conn, tri_op_t *op, bool may_hold, uint64_t gap_us)
{
    tri_backlog_push(conn, op);
    tri_backlog_hold_or_flush(conn, op->length, may_hold, gap_us);
}

#endif
