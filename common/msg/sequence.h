/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The sequence numbers that a connection has received. A transport may reorder packets. Each is
 * dispatched as it comes, but conn->received, which is the ack, stops at the first gap.
 */
#ifndef TRI_SEQUENCE_H
#define TRI_SEQUENCE_H

#include "../core/conn.h"

/* The general case of tri_sequence_accept. */
bool tri_sequence_accept_any(tri_conn_t *conn, uint32_t sequence, uint32_t length);

void tri_sequence_destroy(tri_context_t *context);

/* Notes a packet, and returns whether to dispatch it. A duplicate is dropped. A packet that
 * overlaps another in part fails the connection. */
TRI_INLINE bool tri_sequence_accept(tri_conn_t *conn, uint32_t sequence, uint32_t length)
{
    if (tri_likely(sequence == conn->received && !conn->has_gaps)) {
        conn->received += length;
        return true;
    }
    return tri_sequence_accept_any(conn, sequence, length);
}

#endif
