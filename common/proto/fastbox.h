/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fast boxes. On shared memory, a peer that has sent several small packets is offered a ring of its
 * own. A message there costs neither side an atomic or a call to the library, and two fit a cache
 * line.
 *
 * Messages in the ring and packets keep their order: each message names the packets that come
 * before it, and the receiver empties the ring before each packet.
 *
 * The sender stores a header with release, after the message and after clearing the next cell. The
 * receiver loads it with acquire before it reads either. In turn the receiver stores `taken` with
 * release once the handlers have returned, and the sender loads that with acquire before it reuses
 * a cell. A poll's first look is relaxed, because it only decides whether to look again.
 */
#ifndef TRI_FASTBOX_H
#define TRI_FASTBOX_H

#include "send.h"

enum { TRI_FASTBOX_CELLS = (TRI_FASTBOX_SIZE + TRI_FASTBOX_SLACK) / TRI_FASTBOX_CELL };

/* Stands for the generation of a cell in a long message, which would cost too much to read. */
enum { TRI_FASTBOX_UNREAD = 0x5a };

/* The ring in our memory, which the peer writes. */
typedef struct tri_fastbox_rx {
    tri_poll_member_t member;
    const _Atomic uint64_t *next; /* the header at `position`; NULL until the ring is offered */
    uint32_t position;
    uint32_t released;  /* the position that the sender has been told */
    uint8_t generation; /* of a new header at `position` */
    tri_stream_t *stream;
    tri_shared_t shared;
} tri_fastbox_rx_t;

/* The ring in the peer's memory. */
typedef struct tri_fastbox_tx {
    uint8_t *cells;
    uint32_t position;
    uint32_t limit; /* the position up to which cells are known to be free */
    /* What the receiver would take for each cell's generation. To read that back would miss the
     * cache. */
    uint8_t generations[TRI_FASTBOX_CELLS];
    tri_shared_t shared;
    tri_shared_offer_t offer;
} tri_fastbox_tx_t;

typedef struct tri_bounce_rx tri_bounce_rx_t;

typedef struct tri_fastbox {
    tri_fastbox_tx_t tx;
    tri_fastbox_rx_t rx;
    /* For large messages; see bounce.c. Each is NULL until it is needed. */
    tri_shared_t bounce_tx;
    tri_bounce_rx_t *bounce_rx;
} tri_fastbox_t;

void tri_fastbox_destroy(tri_stream_t *stream);
void tri_bounce_destroy(tri_context_t *context, tri_fastbox_t *fastbox);

/* ---- shared.c ---- */

/* Allocates zeroed memory, and offers it in a record of this kind. Returns whether it did, and
 * otherwise changes nothing. */
bool tri_shared_offer(tri_stream_t *stream, tri_record_kind_t kind, size_t size,
                      tri_shared_t *shared);
void tri_shared_free(tri_context_t *context, size_t size, tri_shared_t *shared);

/* An offer that waited in a backlog may have outlived its memory. */
bool tri_shared_offer_is_current(const tri_stream_t *stream, const tri_record_header_t *record);

/* Returns whether it did, and otherwise changes nothing. */
TRI_COLD bool tri_shared_map(const tri_stream_t *stream, const tri_shared_offer_t *offer,
                             tri_shared_t *shared);

/* ---- Receiving ---- */

/* Call before a packet of the message lane is counted. */
void tri_fastbox_precede_packet(tri_stream_t *stream, size_t length);

/* Delivers the messages whose turn has come, and returns their number. */
int tri_fastbox_read(tri_fastbox_rx_t *rx);

/* The same for the only thread in MPI, before the component closes. The first message lies in this
 * block of the reorder window. */
int tri_fastbox_read_unshared(tri_fastbox_rx_t *rx, tri_context_t *context, uint8_t block);

TRI_INLINE int tri_fastbox_poll_as(tri_poll_member_t *member, bool is_unshared)
{
    tri_fastbox_rx_t *rx = tri_container_of(member, tri_fastbox_rx_t, member);
    const tri_fastbox_header_t header = {atomic_load_explicit(rx->next, memory_order_relaxed)};

    if (header.generation != rx->generation) {
        return 0;
    }
    if (is_unshared) {
        return tri_fastbox_read_unshared(rx, rx->stream->context, header.block);
    }
    return tri_fastbox_read(rx);
}

static inline int tri_fastbox_poll(tri_poll_member_t *member)
{
    return tri_fastbox_poll_as(member, false);
}

static inline int tri_fastbox_poll_unshared(tri_poll_member_t *member)
{
    return tri_fastbox_poll_as(member, true);
}

/* ---- Sending ---- */

/* Reads the receiver's position, and returns whether there is room now. It maps the ring at the
 * first call, so never for a peer that has gone. A ring that cannot be mapped is given up. */
bool tri_fastbox_find_room(tri_stream_t *stream, uint32_t span);

/* The cell behind the message must be free too. */
TRI_INLINE bool tri_fastbox_has_room(const tri_fastbox_tx_t *tx, uint32_t span)
{
    return span < tx->limit - tx->position;
}

/* A header names only one block of the reorder window. */
TRI_INLINE bool tri_fastbox_can_name(uint32_t position, uint32_t count)
{
    return position % TRI_REORDER_BLOCK + count <= TRI_REORDER_BLOCK;
}

/* Where the next message goes. */
TRI_INLINE char *tri_fastbox_message(const tri_fastbox_tx_t *tx)
{
    return (char *) tx->cells + tx->position % TRI_FASTBOX_SIZE + sizeof(tri_fastbox_header_t);
}

TRI_INLINE void tri_fastbox_post(tri_fastbox_tx_t *tx, uint32_t after, uint32_t window_position,
                                 size_t length)
{
    const size_t generation_at = offsetof(tri_fastbox_header_t, generation);
    const uint32_t span = tri_fastbox_span(length);
    const uint32_t start = tx->position % TRI_FASTBOX_SIZE;
    const uint32_t end = tx->position + span;
    const tri_fastbox_header_t header = {.after = after,
                                         .length = (uint16_t) length,
                                         .block = (uint8_t) (window_position / TRI_REORDER_BLOCK),
                                         .generation = tri_fastbox_generation(tx->position)};
    uint8_t *cells = tx->cells;

    tx->position = end;
    tx->generations[start / TRI_FASTBOX_CELL] = header.generation;
    if (tri_likely(length < TRI_POSITION_BYTES)) {
        for (uint32_t at = TRI_FASTBOX_CELL; at < span; at += TRI_FASTBOX_CELL) {
            tx->generations[(start + at) / TRI_FASTBOX_CELL] = cells[start + at + generation_at];
        }
    } else {
        memset(&tx->generations[start / TRI_FASTBOX_CELL + 1], TRI_FASTBOX_UNREAD,
               span / TRI_FASTBOX_CELL - 1);
    }
    /* The receiver looks there next, and old bytes must not pass for a header. */
    const uint8_t next = tx->generations[end % TRI_FASTBOX_SIZE / TRI_FASTBOX_CELL];
    if (tri_unlikely(tri_fastbox_generation(end) == next || TRI_FASTBOX_UNREAD == next)) {
        atomic_store_explicit((_Atomic uint64_t *) &cells[end % TRI_FASTBOX_SIZE], 0,
                              memory_order_relaxed);
    }
    atomic_store_explicit((_Atomic uint64_t *) &cells[start], header.word, memory_order_release);
}

#endif
