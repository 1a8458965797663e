/* SPDX-License-Identifier: BSD-3-Clause */
#include "reorder.h"

#include <assert.h>

#include "backlog.h"
#include "packet.h"

tri_reorder_t *tri_reorder_for(tri_context_t *context, tri_name_t peer)
{
    tri_reorders_t *all = &context->module->instance->reorders;
    tri_reorder_t *reorder;

    pthread_mutex_lock(&all->lock);
    tri_map_node_t *node = tri_map_find(&all->by_name, peer);
    if (NULL != node) {
        reorder = tri_container_of(node, tri_reorder_t, node);
    } else {
        reorder = tri_arena_take(&all->memory, sizeof(*reorder));
    }
    if (NULL == node && NULL != reorder) {
        atomic_init(&reorder->limit, TRI_REORDER_WINDOW);
        tri_map_insert(&all->by_name, &reorder->node, peer);
        context->counters.memory += sizeof(*reorder);
    }
    pthread_mutex_unlock(&all->lock);
    return reorder;
}

void tri_reorders_destroy(tri_instance_t *instance)
{
    tri_map_clear(&instance->reorders.by_name, NULL, NULL);
    tri_arena_clear(&instance->reorders.memory);
}

/* The blocked messages form a ring, so that a contact needs only a pointer to the last. */
void tri_reorder_block(tri_conn_t *conn, tri_op_t *op)
{
    tri_contact_t *contact = tri_conn_contact(conn);

    op->conn = conn;
    op->next = op;
    if (NULL != contact->last_blocked) {
        op->next = contact->last_blocked->next;
        contact->last_blocked->next = op;
    }
    contact->last_blocked = op;
    conn->context->counters.reorder_waits++;
    /* The service thread cannot connect a lane, so that starts now. */
    if (TRI_LANE_MESSAGES != conn->lane) {
        tri_backlog_flush(conn);
    }
    /* The peer can return credit only for messages that have left, held ones included. */
    tri_backlog_flush(tri_conn_messages(conn));
    tri_conn_activate(tri_conn_messages(conn));
}

static tri_op_t *pop_blocked(tri_contact_t *contact)
{
    tri_op_t *first = contact->last_blocked->next;

    contact->last_blocked->next = first->next;
    if (first == contact->last_blocked) {
        contact->last_blocked = NULL;
    }
    return first;
}

void tri_reorder_unblock(tri_conn_t *messages)
{
    tri_contact_t *contact = tri_conn_contact(messages);
    const tri_reorder_state_t state = atomic_load(&contact->reorder->state);

    while (NULL != contact->last_blocked) {
        tri_op_t *op = contact->last_blocked->next;

        if (tri_reorder_admits(contact->reorder, op->window_end)) {
            tri_backlog_push(op->conn, pop_blocked(contact));
            if (op->conn != messages) {
                tri_conn_activate(op->conn);
                (void) tri_conn_request_service(op->conn);
            }
        } else if (TRI_REORDER_OPEN != state) {
            tri_context_finish(messages->context, pop_blocked(contact),
                               TRI_REORDER_LEFT == state ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
        } else {
            /* The credit may come through another context, so progress keeps looking. */
            tri_conn_activate(messages);
            return;
        }
    }
}

void tri_reorder_skip(tri_conn_t *conn, uint32_t position, uint32_t count)
{
    uint32_t end = position + count;

    if (atomic_compare_exchange_strong(&tri_conn_reorder(conn)->next, &end, position)) {
        return;
    }
    /* Another thread has taken later positions, so the peer must count these. */
    tri_op_t *op = tri_record_make(conn, TRI_RECORD_SKIP, (uint8_t) count, 0);
    if (NULL == op) {
        tri_conn_fail(conn, "out of memory");
        return;
    }
    tri_op_record(op)->position = (uint16_t) position;
    tri_backlog_submit(op->conn, op, false, 0);
}

/* Returns the skip record with new positions in it, or NULL. They double with the burst, so that at
 * most half are wasted. */
static tri_op_t *reserve_positions(tri_conn_t *conn, tri_op_t *skip)
{
    const uint32_t count = (uint32_t) tri_min(conn->held, UINT8_MAX);
    uint32_t position;

    if (NULL == skip) {
        skip = tri_op_take(&conn->context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP,
                           TRI_NEED_OPTIONAL);
        if (NULL == skip) {
            return NULL;
        }
        tri_record_seal(skip, TRI_RECORD_SKIP, 0);
        tri_backlog_push(conn, skip);
        conn->context->reserved_positions = skip;
    }
    if (!tri_reorder_try_take(tri_conn_reorder(conn), count, true, &position)) {
        return NULL;
    }
    tri_op_record(skip)->tag = (uint8_t) count;
    skip->window_end = position + count;
    return skip;
}

uint32_t tri_reorder_take_in_burst(tri_conn_t *conn)
{
    tri_op_t *skip = conn->context->reserved_positions;

    assert(NULL == skip || conn == skip->conn);
    if (NULL == skip || 0 == tri_op_record(skip)->tag) {
        skip = reserve_positions(conn, skip);
    }
    if (NULL == skip) {
        return tri_reorder_take(tri_conn_reorder(conn), 1, true);
    }
    tri_record_header_t *record = tri_op_record(skip);
    const uint32_t position = skip->window_end - record->tag;

    record->tag--;
    record->position = (uint16_t) (position + 1);
    return position;
}

/* Acks overtake each other, so the limit moves only forward, and never on behalf of positions that
 * we have not given out. */
void tri_reorder_take_credit(tri_conn_t *conn, uint32_t credit)
{
    tri_reorder_t *reorder = tri_conn_reorder(conn);
    const uint32_t limit = credit + TRI_REORDER_WINDOW;
    uint32_t known = atomic_load(&reorder->limit);

    while (tri_offset_after(limit, known)
           && !tri_offset_after(credit, atomic_load(&reorder->next))) {
        if (atomic_compare_exchange_weak(&reorder->limit, &known, limit)) {
            tri_conn_activate(tri_conn_messages(conn));
            return;
        }
    }
}

static _Atomic uint16_t *block_at(tri_reorder_t *reorder, uint32_t position)
{
    return &reorder->delivered[position / TRI_REORDER_BLOCK % TRI_REORDER_BLOCKS];
}

static TRI_COLD void return_credit(tri_conn_t *conn)
{
    pthread_mutex_t *lock = &conn->context->module->instance->reorders.lock;
    tri_reorder_t *reorder = tri_conn_reorder(conn);

    pthread_mutex_lock(lock);
    /* The peer reuses a block only after it has seen the credit, so the count is cleared first. */
    while (atomic_load(block_at(reorder, reorder->credit)) >= TRI_REORDER_BLOCK) {
        atomic_store(block_at(reorder, reorder->credit), 0);
        atomic_fetch_add(&reorder->credit, TRI_REORDER_BLOCK);
        tri_conn_messages(conn)->owes_credit = true;
        tri_conn_activate(tri_conn_messages(conn));
    }
    pthread_mutex_unlock(lock);
}

static void count_in_block(tri_conn_t *conn, uint32_t position, uint32_t count)
{
    _Atomic uint16_t *delivered = block_at(tri_conn_reorder(conn), position);
    uint32_t total;

    if (opal_using_threads()) {
        total = atomic_fetch_add(delivered, (uint16_t) count) + count;
    } else {
        total = atomic_load_explicit(delivered, memory_order_relaxed) + count;
        atomic_store_explicit(delivered, (uint16_t) total, memory_order_relaxed);
    }
    if (total >= TRI_REORDER_BLOCK) {
        return_credit(conn);
    }
}

void tri_reorder_count(tri_conn_t *conn, uint32_t position, uint32_t count)
{
    const uint32_t first = (uint32_t) tri_min(count,
                                              TRI_REORDER_BLOCK - position % TRI_REORDER_BLOCK);

    count_in_block(conn, position, first);
    if (count > first) {
        count_in_block(conn, position + first, count - first);
    }
}
