/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Buffered sends. Where a transport may keep a finished send in user space, an eager message beyond
 * the handover window would wait for its receiver. Instead it is copied and completes at once, and
 * the service thread posts the copy. So is a message that waits for a credit.
 *
 * A long, unbroken run of large messages is not copied. It goes at its receiver's pace whatever
 * we buffer, and the copy would only slow it.
 */
#include "send.h"

/* A copy that has to wait leaves room for the messages behind it. */
#define WAITING_SIZE (8 * TRI_KIB)

/* A sender that pauses for this long has other work, from which waiting would keep it. */
#define RUN_PAUSE_NS (2 * TRI_NS_PER_MS)

/* Not in shared memory: libfabric 1.17's shm fails a receive once many packets wait for it. */
static size_t buffer_limit(const tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;

    return TRI_DEVICE_MEMORY != module->caps.device_type ? module->component->settings.buffer_limit
                                                         : 0;
}

static bool continues_run(const tri_stream_t *stream, uint32_t sequence, uint64_t now_ns)
{
    const tri_large_run_t *run = &stream->context->large_run;
    const size_t gap_us = stream->context->module->component->settings.coalesce_gap_us;

    return stream == run->stream && sequence == run->end
           && now_ns - run->time_ns < tri_max(RUN_PAUSE_NS, gap_us * TRI_NS_PER_US);
}

void tri_buffer_note_large_packet(tri_stream_t *stream, size_t length)
{
    tri_large_run_t *run = &stream->context->large_run;
    const uint64_t now_ns = tri_now_ns();
    const uint64_t before = continues_run(stream, stream->sent - (uint32_t) length, now_ns)
                                ? run->bytes
                                : 0;

    *run = (tri_large_run_t){stream, stream->sent, before + length, now_ns};
    /* A run of these can outlast the timer. No message is held if only this stream waits. */
    if (stream->is_waiting && 1 == stream->context->service.waiting_streams) {
        tri_service_extend(stream->context, now_ns);
    }
}

static bool is_in_large_run(const tri_op_t *op)
{
    const tri_stream_t *stream = op->stream;

    return op->length > TRI_LARGE_PACKET_MIN
           && stream->context->large_run.bytes >= 2 * buffer_limit(stream)
           && continues_run(stream, stream->sent, tri_now_ns());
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
    tri_op_finish(context, op, OPAL_SUCCESS);
}

static void complete_coalesced(tri_context_t *context, tri_op_t *batch)
{
    while (!tri_queue_is_empty(&batch->coalesced)) {
        complete_original(context, tri_queue_pop(&batch->coalesced));
    }
    count_as_buffered(context, batch);
}

static bool has_room_for(const tri_op_t *copy, const tri_op_t *op)
{
    const tri_module_t *module = op->stream->context->module;

    return NULL != copy && TRI_OP_BUFFERED == copy->kind && op->length <= module->batch_limit
           && copy->length + op->length <= copy->pool->capacity
           && tri_op_packet_length(copy) + op->length <= module->caps.batch_size;
}

/* Replaces the record that follows `previous` with a copy, and returns that. NULL without memory.
 */
static tri_op_t *replace_with_copy(tri_stream_t *stream, tri_op_t *previous, tri_op_t *op,
                                   size_t spare)
{
    tri_op_t **link = NULL != previous ? &previous->next : &stream->backlog.head;
    tri_op_t *copy = previous;

    if (has_room_for(previous, op)) {
        *link = op->next;
    } else {
        copy = tri_batch_make(stream,
                              tri_max(tri_max(op->length, tri_batch_run_length(op)), spare));
        if (NULL == copy) {
            return NULL;
        }
        count_as_buffered(stream->context, copy);
        copy->next = op->next;
        *link = copy;
    }
    if (stream->backlog.tail == op) {
        stream->backlog.tail = copy;
    }
    tri_batch_add(copy, op);
    complete_original(stream->context, op);
    return copy;
}

/* Returns the operation that now stands for `op` in the backlog, or NULL to stop. */
static tri_op_t *buffer_one(tri_stream_t *stream, tri_op_t *previous, tri_op_t *op, size_t spare)
{
    const bool is_batch = TRI_OP_BATCH == op->kind && op->ends_request;

    if (!is_batch && !is_worth_a_copy(op)) {
        return op;
    }
    if ((!is_batch && is_in_large_run(op)) || !may_buffer(stream->context)) {
        return NULL;
    }
    if (is_batch) {
        complete_coalesced(stream->context, op);
        return op;
    }
    return replace_with_copy(stream, previous, op, spare);
}

void tri_buffer_first(tri_stream_t *stream)
{
    tri_op_t *op = stream->backlog.head;

    if (stream->sent - stream->acked + op->length <= buffer_limit(stream)) {
        (void) buffer_one(stream, NULL, op, 0);
    }
}

void tri_buffer_backlog(tri_stream_t *stream)
{
    const size_t spare = tri_min(WAITING_SIZE, stream->context->module->batch_limit);
    size_t ahead = stream->context->module->caps.buffers_sends ? stream->sent - stream->acked : 0;
    tri_op_t *previous = NULL;

    for (tri_op_t *op = stream->backlog.head; NULL != op && !tri_op_is_rma(op);
         op = previous->next) {
        ahead += op->length;
        previous = ahead <= buffer_limit(stream) ? buffer_one(stream, previous, op, spare) : NULL;
        if (NULL == previous) {
            return;
        }
    }
}
