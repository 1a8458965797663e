/* SPDX-License-Identifier: BSD-3-Clause */
/* Handing a message to the upper layer, with the context's lock dropped. */
#ifndef TRI_DELIVER_H
#define TRI_DELIVER_H

#include "../transport.h"
#include "reorder.h"

static TRI_COLD TRI_UNUSED void tri_hand_up_with_slack(tri_conn_t *conn, const void *message,
                                                       size_t length)
{
    uint64_t copy[TRI_CID_HANDLER_REACH / sizeof(uint64_t)] = {0};

    memcpy(copy, message, length);
    tri_call_handler(&conn->context->module->btl, conn->peer, TRI_TAG_CID, copy, length);
}

TRI_INLINE void tri_hand_up(tri_context_t *context, tri_conn_t *conn, uint8_t tag,
                            const void *message, size_t length)
{
    if (tri_unlikely(!tri_tag_has_handler(tag))) {
        context->counters.packets_dropped++;
        tri_conn_fail(conn, "it sent a message with tag %u, which nothing in this process handles",
                      tag);
        return;
    }
    context->counters.messages_received++;
    if (tri_unlikely(TRI_TAG_MATCH != tag)) {
        conn->may_await |= tri_message_is_in_exchange(tag, message, length);
    }
    tri_context_unlock(context);
    if (tri_unlikely(TRI_TAG_CID == tag && length < TRI_CID_HANDLER_REACH)) {
        tri_hand_up_with_slack(conn, message, length);
    } else {
        tri_call_handler(&context->module->btl, conn->peer, tag, (void *) message, length);
    }
    tri_context_lock(context);
}

/* For a thread in MPI. The upper layer unregisters its handlers before we close. */
TRI_INLINE void tri_deliver_now(tri_context_t *context, tri_conn_t *conn,
                                tri_record_header_t header, const void *message, tri_tally_t *tally)
{
    if (tri_likely(!context->module->instance->closing)) {
        tri_hand_up(context, conn, header.tag, message, header.length);
    }
    if (tri_message_is_numbered(header.tag, header.length)) {
        tri_tally_add(tally, conn, header.position, tri_positions_of(header.length));
    }
}

/* Our own threads keep the message for the next thread in MPI. */
TRI_INLINE void tri_deliver(tri_context_t *context, tri_conn_t *conn, tri_record_header_t header,
                            const void *message, tri_tally_t *tally)
{
    if (tri_unlikely(TRI_CALLER_MPI != context->caller)) {
        tri_kept_add(conn, header, message);
    } else {
        tri_deliver_now(context, conn, header, message, tally);
    }
}

#endif
