/* SPDX-License-Identifier: BSD-3-Clause */
#include "buffer.h"

#include "../core/instance.h"
#include "batch.h"
#include "packet.h"

/* A copy that has to wait leaves room for the messages behind it. */
#define WAITING_SIZE (8 * TRI_KIB)

/* A sender that pauses for this long has other work, from which waiting would keep it. */
#define STREAM_PAUSE_NS (2 * TRI_NS_PER_MS)

/* Not in shared memory: libfabric 1.17's shm fails a receive once many packets wait for it. */
static size_t buffer_limit(const tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;

    return TRI_MEDIUM_MEMORY != module->caps.medium ? module->instance->settings.buffer_limit : 0;
}

static bool continues_run(const tri_conn_t *conn, uint32_t sequence, uint64_t now_ns)
{
    const tri_large_run_t *run = &conn->context->large_run;
    const size_t gap_us = conn->context->module->instance->settings.coalesce_gap_us;

    return conn == run->conn && sequence == run->end
           && now_ns - run->time_ns < tri_max(STREAM_PAUSE_NS, gap_us * TRI_NS_PER_US);
}

void tri_buffer_note_large_packet(tri_conn_t *conn, size_t length)
{
    tri_large_run_t *run = &conn->context->large_run;
    const uint64_t now_ns = tri_now_ns();
    const uint64_t before = continues_run(conn, conn->sent - (uint32_t) length, now_ns) ? run->bytes
                                                                                        : 0;

    *run = (tri_large_run_t){conn, conn->sent, before + length, now_ns};
}

static bool is_in_stream(const tri_op_t *op)
{
    const tri_conn_t *conn = op->conn;

    return op->length > TRI_STREAM_PACKET_MIN
           && conn->context->large_run.bytes >= 2 * buffer_limit(conn)
           && continues_run(conn, conn->sent, tri_now_ns());
}

static bool may_buffer(tri_context_t *context)
{
    return TRI_CALLER_MPI == context->caller
           && context->service.buffered_bytes < TRI_BUFFERED_BYTES_MAX
           && tri_context_request_service(context);
}

/* Small control messages are copied too, which keeps the backlog short. The fragments of a large
 * message stay where they are: their receiver has matched them, and a copy would cost bandwidth. */
static bool is_worth_a_copy(const tri_op_t *op)
{
    const tri_record_header_t *record = tri_op_record(op);

    if (TRI_OP_RECORD != op->kind || TRI_RECORD_MESSAGE != record->kind) {
        return false;
    }
    return op->length < TRI_POSITION_BYTES
           || (op->ends_request && tri_message_is_numbered(record->tag, record->length));
}

static void count_as_buffered(tri_context_t *context, tri_op_t *copy)
{
    copy->kind = TRI_OP_BUFFERED;
    copy->ends_request = true;
    context->service.buffered_bytes += copy->pool->capacity;
}

static void complete_original(tri_context_t *context, tri_op_t *op)
{
    context->counters.buffered_sends += op->ends_request;
    tri_context_finish(context, op, OPAL_SUCCESS);
}

static void complete_riders(tri_context_t *context, tri_op_t *batch)
{
    while (!tri_queue_is_empty(&batch->riders)) {
        complete_original(context, tri_queue_pop(&batch->riders));
    }
    count_as_buffered(context, batch);
}

static bool has_room_for(const tri_op_t *copy, const tri_op_t *op)
{
    const tri_module_t *module = op->conn->context->module;

    return NULL != copy && TRI_OP_BUFFERED == copy->kind && op->length <= module->batch_limit
           && copy->length + op->length <= copy->pool->capacity
           && tri_op_packet_length(copy) + op->length <= module->caps.batch_size;
}

/* Replaces the record that follows `previous` with a copy, and returns that. NULL without memory.
 */
static tri_op_t *replace_with_copy(tri_conn_t *conn, tri_op_t *previous, tri_op_t *op, size_t spare)
{
    tri_op_t **link = NULL != previous ? &previous->next : &conn->backlog.head;
    tri_op_t *copy = previous;

    if (has_room_for(previous, op)) {
        *link = op->next;
    } else {
        copy = tri_batch_make(conn, tri_max(tri_max(op->length, tri_batch_run_length(op)), spare));
        if (NULL == copy) {
            return NULL;
        }
        count_as_buffered(conn->context, copy);
        copy->next = op->next;
        *link = copy;
    }
    if (conn->backlog.tail == op) {
        conn->backlog.tail = copy;
    }
    tri_batch_add(copy, op);
    complete_original(conn->context, op);
    return copy;
}

/* Returns the operation that now stands for `op` in the backlog, or NULL to stop. */
static tri_op_t *buffer_one(tri_conn_t *conn, tri_op_t *previous, tri_op_t *op, size_t spare)
{
    const bool has_riders = TRI_OP_BATCH == op->kind && op->ends_request;

    if (!has_riders && !is_worth_a_copy(op)) {
        return op;
    }
    if ((!has_riders && is_in_stream(op)) || !may_buffer(conn->context)) {
        return NULL;
    }
    if (has_riders) {
        complete_riders(conn->context, op);
        return op;
    }
    return replace_with_copy(conn, previous, op, spare);
}

void tri_buffer_first(tri_conn_t *conn)
{
    tri_op_t *op = conn->backlog.head;

    if (conn->sent - conn->confirmed + op->length <= buffer_limit(conn)) {
        (void) buffer_one(conn, NULL, op, 0);
    }
}

void tri_buffer_backlog(tri_conn_t *conn)
{
    const size_t spare = tri_min(WAITING_SIZE, conn->context->module->batch_limit);
    size_t ahead = conn->sent - conn->confirmed;
    tri_op_t *previous = NULL;

    for (tri_op_t *op = conn->backlog.head; NULL != op && !tri_op_is_rma(op); op = previous->next) {
        ahead += op->length;
        previous = ahead <= buffer_limit(conn) ? buffer_one(conn, previous, op, spare) : NULL;
        if (NULL == previous) {
            return;
        }
    }
}
