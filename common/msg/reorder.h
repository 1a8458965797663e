/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reorder window: one bound on overtaking for each peer process.
 *
 * ob1 sorts a peer's messages by a 16-bit number, so no message may reach it half that range ahead
 * of an earlier one. Lanes, rails, contexts and queues all reorder, so the bound spans them all.
 *
 * The sender gives each numbered message the next positions in the window when ob1 passes it down.
 * The receiver counts the positions of each block as it hands messages up, and returns credit for
 * the oldest block once that is whole. A message beyond the window is blocked: it waits,
 * uncompleted, apart from the backlog, so control messages and acks pass it.
 *
 * Long messages take more positions, so the window also bounds the bytes that a receiver keeps.
 */
#ifndef TRI_REORDER_H
#define TRI_REORDER_H

#include "../core/conn.h"

typedef enum tri_reorder_state {
    TRI_REORDER_OPEN,
    TRI_REORDER_LEFT,   /* the peer is finalizing, and needs no more messages */
    TRI_REORDER_FAILED, /* a connection has failed, and its positions will never be delivered */
} tri_reorder_state_t;

/* The connections of all contexts share it, so no context's lock guards it. Positions are counted
 * modulo 2^32. */
struct tri_reorder {
    tri_map_node_t node;
    /* Sending. */
    _Atomic uint32_t next;
    _Atomic uint32_t limit;
    /* Receiving. */
    _Atomic uint32_t credit;
    _Atomic uint16_t delivered[TRI_REORDER_BLOCKS];
    _Atomic uint8_t state;
};

_Static_assert(TRI_REORDER_WINDOW <= INT16_MAX / 2 + 1, "the window is well within ob1's numbers");

/* Finds or makes the window of a process. NULL without memory. */
tri_reorder_t *tri_reorder_for(tri_context_t *context, tri_name_t peer);
void tri_reorders_destroy(tri_instance_t *instance);

/* Queues a message that lies beyond the window. */
TRI_COLD void tri_reorder_block(tri_conn_t *conn, tri_op_t *op);

/* Posts the blocked messages that the window now admits, or ends them if it never will. */
void tri_reorder_unblock(tri_conn_t *messages);

/* Gives up the positions of a message that was not sent after all. */
TRI_COLD void tri_reorder_skip(tri_conn_t *conn, uint32_t position, uint32_t count);

/* Takes one position for a thread in a long burst. Threads would contend for the window on each
 * message, so this reserves several at once. They wait in the backlog as a skip record, which gives
 * up those that are still unused when it is posted. */
uint32_t tri_reorder_take_in_burst(tri_conn_t *conn);

/* An ack has brought this credit. */
void tri_reorder_take_credit(tri_conn_t *conn, uint32_t credit);

/* The upper layer has been handed these positions. */
void tri_reorder_count(tri_conn_t *conn, uint32_t position, uint32_t count);

TRI_INLINE uint32_t tri_positions_of(size_t length)
{
    return (uint32_t) tri_min(1 + length / TRI_POSITION_BYTES, TRI_POSITIONS_MAX);
}

/* Returns the first of the next `count` positions. Without threads that needs no atomic. */
TRI_INLINE uint32_t tri_reorder_take(tri_reorder_t *reorder, uint32_t count, bool has_threads)
{
    if (has_threads) {
        return atomic_fetch_add_explicit(&reorder->next, count, memory_order_relaxed);
    }
    const uint32_t position = atomic_load_explicit(&reorder->next, memory_order_relaxed);
    atomic_store_explicit(&reorder->next, position + count, memory_order_relaxed);
    return position;
}

TRI_INLINE bool tri_reorder_admits(const tri_reorder_t *reorder, uint32_t end)
{
    return !tri_offset_after(end, atomic_load_explicit(&reorder->limit, memory_order_relaxed));
}

/* The same as tri_reorder_take, but takes nothing if the positions lie beyond the window. */
TRI_INLINE bool tri_reorder_try_take(tri_reorder_t *reorder, uint32_t count, bool has_threads,
                                     uint32_t *position)
{
    *position = atomic_load_explicit(&reorder->next, memory_order_relaxed);
    while (tri_likely(tri_reorder_admits(reorder, *position + count))) {
        if (!has_threads) {
            atomic_store_explicit(&reorder->next, *position + count, memory_order_relaxed);
            return true;
        }
        if (atomic_compare_exchange_weak(&reorder->next, position, *position + count)) {
            return true;
        }
    }
    return false;
}

/* Positions of one block that have been delivered, and are not yet counted in the window. Threads
 * share the window, so the messages of a packet are counted together. All zeroes is empty. */
typedef struct tri_tally {
    uint32_t block_start;
    uint32_t count;
} tri_tally_t;

TRI_INLINE void tri_tally_finish(tri_tally_t *tally, tri_conn_t *conn)
{
    if (0 == tally->count) {
        return;
    }
    _Atomic uint16_t *delivered =
        &tri_conn_reorder(conn)
             ->delivered[tally->block_start / TRI_REORDER_BLOCK % TRI_REORDER_BLOCKS];
    const uint32_t total = atomic_load_explicit(delivered, memory_order_relaxed) + tally->count;

    if (tri_likely(total < TRI_REORDER_BLOCK && !opal_using_threads())) {
        atomic_store_explicit(delivered, (uint16_t) total, memory_order_relaxed);
    } else {
        tri_reorder_count(conn, tally->block_start, tally->count);
    }
    tally->count = 0;
}

/* The upper layer has been handed the message with these positions. */
TRI_INLINE void tri_tally_add(tri_tally_t *tally, tri_conn_t *conn, uint32_t position,
                              uint32_t count)
{
    if (tri_unlikely(count > 1)) {
        tri_reorder_count(conn, position, count);
        return;
    }
    if (position - tally->block_start >= TRI_REORDER_BLOCK) {
        tri_tally_finish(tally, conn);
        tally->block_start = position - position % TRI_REORDER_BLOCK;
    }
    tally->count++;
}

#endif
