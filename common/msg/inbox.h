/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inboxes, the receiver's half. On shared memory, a peer that has sent several small packets is
 * offered a ring of its own. A message there costs neither side an atomic or a call to the library,
 * and two fit a cache line.
 *
 * Letters and packets keep their order: each letter names the packets that come before it, and the
 * inbox is emptied before each packet.
 */
#ifndef TRI_INBOX_H
#define TRI_INBOX_H

#include "../core/conn.h"

typedef struct tri_inbox {
    tri_rota_member_t member;
    const _Atomic uint64_t *next; /* the header at `position` */
    uint32_t position;
    tri_conn_t *conn;
    tri_shared_t shared;
} tri_inbox_t;

/* Call before a packet of the message lane is counted. */
void tri_inbox_precede_packet(tri_conn_t *conn, size_t length);

/* Delivers the letters whose turn has come, and returns their number. */
int tri_inbox_read(tri_inbox_t *inbox);

void tri_inbox_destroy(tri_conn_t *conn);

static inline int tri_inbox_look(tri_rota_member_t *member)
{
    tri_inbox_t *inbox = tri_container_of(member, tri_inbox_t, member);
    const tri_letter_header_t header = {atomic_load_explicit(inbox->next, memory_order_relaxed)};

    return header.lap == tri_inbox_lap(inbox->position) ? tri_inbox_read(inbox) : 0;
}

#endif
