/* SPDX-License-Identifier: BSD-3-Clause */
/* A peer's inbox, as its sender sees it; see inbox.h. */
#ifndef TRI_OUTBOX_H
#define TRI_OUTBOX_H

#include "../core/conn.h"

enum { TRI_INBOX_CELLS = (TRI_INBOX_SIZE + TRI_INBOX_SLACK) / TRI_INBOX_CELL };

typedef struct tri_outbox {
    uint8_t *cells;
    uint32_t position;
    uint32_t limit; /* the position up to which cells are known to be free */
    /* What the receiver would take for each cell's lap. To read that back would miss the cache. */
    uint8_t laps[TRI_INBOX_CELLS];
    tri_shared_t shared;
    tri_inbox_offer_t offer;
} tri_outbox_t;

/* The memory is mapped only at the first letter, so never for a peer that has gone. */
void tri_outbox_take_offer(tri_conn_t *conn, const tri_inbox_offer_t *offer);

/* Moves the limit. An outbox that cannot be mapped is destroyed. */
bool tri_outbox_find_room(tri_conn_t *conn, uint32_t span);

void tri_outbox_destroy(tri_conn_t *conn);

/* The cell behind the letter must be free too. */
TRI_INLINE bool tri_outbox_has_room(const tri_outbox_t *outbox, uint32_t span)
{
    return span < outbox->limit - outbox->position;
}

/* Where the next letter's message goes. */
TRI_INLINE char *tri_outbox_message(const tri_outbox_t *outbox)
{
    return (char *) outbox->cells + outbox->position % TRI_INBOX_SIZE + sizeof(tri_letter_header_t);
}

TRI_INLINE void tri_outbox_post(tri_outbox_t *outbox, uint32_t after, uint32_t window_position,
                                size_t length)
{
    const size_t lap_at = offsetof(tri_letter_header_t, lap);
    const uint32_t span = tri_letter_span(length);
    const uint32_t start = outbox->position % TRI_INBOX_SIZE;
    const uint32_t end = outbox->position + span;
    const tri_letter_header_t header = {.after = after,
                                        .length = (uint16_t) length,
                                        .block = (uint8_t) (window_position / TRI_REORDER_BLOCK),
                                        .lap = tri_inbox_lap(outbox->position)};
    uint8_t *cells = outbox->cells;

    outbox->position = end;
    outbox->laps[start / TRI_INBOX_CELL] = header.lap;
    for (uint32_t at = start + TRI_INBOX_CELL; at < start + span; at += TRI_INBOX_CELL) {
        outbox->laps[at / TRI_INBOX_CELL] = cells[at + lap_at];
    }
    /* The receiver looks there next, and old bytes must not pass for a letter. */
    if (tri_unlikely(outbox->laps[end % TRI_INBOX_SIZE / TRI_INBOX_CELL] == tri_inbox_lap(end))) {
        atomic_store_explicit((_Atomic uint64_t *) &cells[end % TRI_INBOX_SIZE], 0,
                              memory_order_relaxed);
    }
    atomic_store_explicit((_Atomic uint64_t *) &cells[start], header.word, memory_order_release);
}

#endif
