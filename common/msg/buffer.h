/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Buffered sends. Where a transport may keep a finished send in user space, an eager message beyond
 * the handover window would wait for its receiver. Instead it is copied and completes at once, and
 * the service thread sees the copy off.
 *
 * A long, unbroken stream of large messages is not copied. It goes at its receiver's pace whatever
 * we buffer, and the copy would only slow it.
 */
#ifndef TRI_BUFFER_H
#define TRI_BUFFER_H

#include "../core/conn.h"

/* The most memory that one context spends on them, whatever the number of slow peers. */
#define TRI_BUFFERED_BYTES_MAX (64 * TRI_MIB)

/* Below this, a copy costs little beside the packet. */
#define TRI_STREAM_PACKET_MIN (16 * TRI_KIB)

/* A packet longer than that has just been posted. */
void tri_buffer_note_large_packet(tri_conn_t *conn, size_t length);

/* Each does what the limits allow. The first acts on the packet that is about to be posted. */
void tri_buffer_first(tri_conn_t *conn);
void tri_buffer_backlog(tri_conn_t *conn);

#endif
