/* SPDX-License-Identifier: BSD-3-Clause */
/* The reorder window: blocking messages, and returning credit. */
#include "reorder.h"

void tri_reorder_block(tri_stream_t *stream, tri_op_t *op)
{
    tri_stream_set_t *set = tri_stream_set(stream);

    op->stream = stream;
    tri_op_ring_push(&set->last_blocked, op);
    stream->context->counters.reorder_waits++;
    /* The service thread cannot connect a lane, so that starts now. */
    if (TRI_LANE_MESSAGES != stream->lane) {
        tri_backlog_flush(stream);
    }
    /* The peer can return credit only for messages that have left, held ones included. */
    tri_backlog_flush(tri_stream_messages(stream));
    tri_stream_activate(tri_stream_messages(stream));
}

void tri_reorder_unblock(tri_stream_t *messages)
{
    tri_stream_set_t *set = tri_stream_set(messages);
    const tri_proc_state_t state = atomic_load(&set->proc->state);

    while (NULL != set->last_blocked) {
        tri_op_t *op = set->last_blocked->next;

        if (tri_reorder_admits(set->proc, op->window_end)) {
            tri_backlog_push(op->stream, tri_op_ring_pop(&set->last_blocked));
            if (op->stream != messages) {
                tri_stream_activate(op->stream);
                (void) tri_stream_request_service(op->stream);
            }
        } else if (TRI_PROC_OPEN != state) {
            tri_op_finish(messages->context, tri_op_ring_pop(&set->last_blocked),
                          TRI_PROC_CLOSED == state ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
        } else {
            /* The credit may come through another context, so progress keeps looking. */
            tri_stream_activate(messages);
            return;
        }
    }
}

void tri_reorder_skip(tri_stream_t *stream, uint32_t position, uint32_t count)
{
    uint32_t end = position + count;

    if (atomic_compare_exchange_strong(&tri_stream_proc(stream)->next_position, &end, position)) {
        return;
    }
    /* Another thread has taken later positions, so the peer must count these. */
    tri_op_t *op = tri_record_make(stream, TRI_RECORD_SKIP, (uint8_t) count, 0);
    if (NULL == op) {
        tri_stream_fail(stream, "out of memory");
        return;
    }
    tri_op_record(op)->position = (uint16_t) position;
    tri_backlog_submit(op->stream, op, false, 0);
}

/* Returns the skip record with new positions in it, or NULL. They double with the burst, so that at
 * most half are wasted. */
static tri_op_t *reserve_positions(tri_stream_t *stream, tri_op_t *skip)
{
    const uint32_t count = (uint32_t) tri_min(stream->held, UINT8_MAX);
    uint32_t position;

    if (NULL == skip) {
        skip = tri_op_take(&stream->context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP,
                           TRI_NEED_OPTIONAL);
        if (NULL == skip) {
            return NULL;
        }
        tri_record_set_header(skip, TRI_RECORD_SKIP, 0);
        tri_backlog_push(stream, skip);
        stream->context->reserved_positions = skip;
    }
    if (!tri_reorder_try_take(tri_stream_proc(stream), count, true, &position)) {
        return NULL;
    }
    tri_op_record(skip)->tag = (uint8_t) count;
    skip->window_end = position + count;
    return skip;
}

uint32_t tri_reorder_take_in_burst(tri_stream_t *stream)
{
    tri_op_t *skip = stream->context->reserved_positions;

    tri_assert(NULL == skip || stream == skip->stream);
    if (NULL == skip || 0 == tri_op_record(skip)->tag) {
        skip = reserve_positions(stream, skip);
    }
    if (NULL == skip) {
        return tri_reorder_take(tri_stream_proc(stream), 1, true);
    }
    tri_record_header_t *record = tri_op_record(skip);
    const uint32_t position = skip->window_end - record->tag;

    record->tag--;
    record->position = (uint16_t) (position + 1);
    return position;
}

/* Acks overtake each other, so the limit moves only forward, and never on behalf of positions that
 * we have not given out. */
void tri_reorder_take_credit(tri_stream_t *stream, uint32_t credit)
{
    tri_proc_t *proc = tri_stream_proc(stream);
    const uint32_t limit = credit + TRI_REORDER_WINDOW;
    uint32_t known = atomic_load(&proc->position_limit);

    while (tri_offset_after(limit, known)
           && !tri_offset_after(credit, atomic_load(&proc->next_position))) {
        if (atomic_compare_exchange_weak(&proc->position_limit, &known, limit)) {
            tri_stream_activate(tri_stream_messages(stream));
            return;
        }
    }
}

static _Atomic uint16_t *block_at(tri_proc_t *proc, uint32_t position)
{
    return &proc->delivered[position / TRI_REORDER_BLOCK % TRI_REORDER_BLOCKS];
}

static TRI_COLD void return_credit(tri_stream_t *stream)
{
    pthread_mutex_t *lock = &stream->context->module->component->process->procs.lock;
    tri_proc_t *proc = tri_stream_proc(stream);

    pthread_mutex_lock(lock);
    /* The peer reuses a block only after it has seen the credit, so the count is cleared first. */
    while (atomic_load(block_at(proc, proc->credit)) >= TRI_REORDER_BLOCK) {
        atomic_store(block_at(proc, proc->credit), 0);
        atomic_fetch_add(&proc->credit, TRI_REORDER_BLOCK);
        tri_stream_messages(stream)->owes_credit = true;
        tri_stream_activate(tri_stream_messages(stream));
    }
    pthread_mutex_unlock(lock);
}

static void count_in_block(tri_stream_t *stream, uint32_t position, uint32_t count)
{
    _Atomic uint16_t *delivered = block_at(tri_stream_proc(stream), position);
    uint32_t total;

    if (opal_using_threads()) {
        total = atomic_fetch_add(delivered, (uint16_t) count) + count;
    } else {
        total = atomic_load_explicit(delivered, memory_order_relaxed) + count;
        atomic_store_explicit(delivered, (uint16_t) total, memory_order_relaxed);
    }
    if (total >= TRI_REORDER_BLOCK) {
        return_credit(stream);
    }
}

void tri_reorder_count(tri_stream_t *stream, uint32_t position, uint32_t count)
{
    const uint32_t first = (uint32_t) tri_min(count,
                                              TRI_REORDER_BLOCK - position % TRI_REORDER_BLOCK);

    count_in_block(stream, position, first);
    if (count > first) {
        count_in_block(stream, position + first, count - first);
    }
}
