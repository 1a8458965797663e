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

#include "send.h"

_Static_assert(TRI_REORDER_WINDOW <= INT16_MAX / 2 + 1, "the window is well within ob1's numbers");

/* Queues a message that lies beyond the window. */
TRI_COLD void tri_reorder_block(tri_stream_t *stream, tri_op_t *op);

/* Posts the blocked messages that the window now admits, or ends them if it never will. */
void tri_reorder_unblock(tri_stream_t *messages);

/* Gives up the positions of a message that was not sent after all. */
TRI_COLD void tri_reorder_skip(tri_stream_t *stream, uint32_t position, uint32_t count);

/* Takes one position for a thread in a long burst. Threads would contend for the window on each
 * message, so this reserves several at once. They wait in the backlog as a skip record, which gives
 * up those that are still unused when it is posted. */
uint32_t tri_reorder_take_in_burst(tri_stream_t *stream);

/* An ack has brought this credit. */
void tri_reorder_take_credit(tri_stream_t *stream, uint32_t credit);

/* The upper layer has been handed these positions. */
void tri_reorder_count(tri_stream_t *stream, uint32_t position, uint32_t count);

TRI_INLINE uint32_t tri_positions_of(size_t length)
{
    if (tri_likely(length < TRI_POSITION_BYTES)) {
        return 1;
    }
    return (uint32_t) tri_min(1 + length / TRI_POSITION_BYTES, TRI_POSITIONS_MAX);
}

/* Returns the first of the next `count` positions. Without threads that needs no atomic. Positions
 * and their limit publish no data, so every access to them is relaxed. */
TRI_INLINE uint32_t tri_reorder_take(tri_proc_t *proc, uint32_t count, bool has_threads)
{
    if (has_threads) {
        return atomic_fetch_add_explicit(&proc->next_position, count, memory_order_relaxed);
    }
    const uint32_t position = atomic_load_explicit(&proc->next_position, memory_order_relaxed);
    atomic_store_explicit(&proc->next_position, position + count, memory_order_relaxed);
    return position;
}

TRI_INLINE bool tri_reorder_admits(const tri_proc_t *proc, uint32_t end)
{
    return !tri_offset_after(end,
                             atomic_load_explicit(&proc->position_limit, memory_order_relaxed));
}

/* The same as tri_reorder_take, but takes nothing if the positions lie beyond the window. */
TRI_INLINE bool tri_reorder_try_take(tri_proc_t *proc, uint32_t count, bool has_threads,
                                     uint32_t *position)
{
    *position = atomic_load_explicit(&proc->next_position, memory_order_relaxed);
    while (tri_likely(tri_reorder_admits(proc, *position + count))) {
        if (!has_threads) {
            atomic_store_explicit(&proc->next_position, *position + count, memory_order_relaxed);
            return true;
        }
        if (atomic_compare_exchange_weak(&proc->next_position, position, *position + count)) {
            return true;
        }
    }
    return false;
}

/* As tri_reorder_count, for positions that lie in one block. */
TRI_INLINE void tri_reorder_count_in_block(tri_stream_t *stream, tri_proc_t *proc, uint32_t block,
                                           uint32_t count, bool has_threads)
{
    _Atomic uint16_t *in_block = &proc->delivered[block % TRI_REORDER_BLOCKS];
    const uint32_t total = atomic_load_explicit(in_block, memory_order_relaxed) + count;

    if (tri_likely(total < TRI_REORDER_BLOCK && !has_threads)) {
        atomic_store_explicit(in_block, (uint16_t) total, memory_order_relaxed);
    } else {
        tri_reorder_count(stream, block * TRI_REORDER_BLOCK, count);
    }
}

/* Positions of one block that have been delivered, and are not yet counted in the window. Threads
 * share the window, so the messages of a packet are counted together. All zeroes is empty. */
typedef struct tri_delivered {
    uint32_t block;
    uint32_t count;
} tri_delivered_t;

TRI_INLINE void tri_delivered_flush(tri_delivered_t *delivered, tri_stream_t *stream)
{
    if (0 != delivered->count) {
        tri_reorder_count_in_block(stream, tri_stream_proc(stream), delivered->block,
                                   delivered->count, opal_using_threads());
        delivered->count = 0;
    }
}

/* The upper layer has been handed the message with these positions. */
TRI_INLINE void tri_delivered_add(tri_delivered_t *delivered, tri_stream_t *stream,
                                  uint32_t position, uint32_t count)
{
    if (tri_unlikely(count > 1)) {
        tri_reorder_count(stream, position, count);
        return;
    }
    if (tri_unlikely(position / TRI_REORDER_BLOCK != delivered->block)) {
        tri_delivered_flush(delivered, stream);
        delivered->block = position / TRI_REORDER_BLOCK;
    }
    delivered->count++;
}

#endif
