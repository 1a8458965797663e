/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics over messages: the origin's side, and the records. */
#include "recv.h"
#include "rma.h"

/* Chunks of one transfer that may be unanswered at a time. */
enum { PIPELINE_DEPTH = 8 };

static size_t chunk_size(const tri_module_t *module)
{
    return tri_module_max_body(module) - sizeof(tri_rma_header_t);
}

bool tri_rma_am_stage(tri_stream_t *stream, void *to, const void *from, size_t size)
{
    /* In a job without threads, Open MPI's accelerator components take no locks. */
    tri_assert(TRI_CALLER_SERVICE != stream->context->caller);
    stream->context->counters.accelerator_copies++;
    if (tri_accelerator_copy(to, from, size)) {
        return true;
    }
    tri_stream_fail(stream,
                    "a copy to or from an accelerator's memory failed" TRI_REMEDY
                    "check the buffer's size and lifetime, and the accelerator's own errors");
    return false;
}

tri_stream_t *tri_rma_am_queue_data(tri_stream_t *stream, tri_record_kind_t kind,
                                    const tri_rma_header_t *header, const void *data, size_t length,
                                    bool on_accelerator)
{
    tri_rma_header_t *body = tri_batch_append(stream, kind, sizeof(*header) + length);

    if (NULL == body) {
        tri_op_t *op = tri_record_make(stream, kind, 0, sizeof(*header) + length);

        if (NULL == op) {
            tri_stream_fail(stream, "out of memory for a put, get or atomic");
            return stream;
        }
        stream = op->stream;
        body = op->segments[0].seg_addr.pval;
        tri_backlog_push(stream, op);
    }
    *body = *header;
    if (tri_likely(length > 0 && !on_accelerator)) {
        memcpy(body + 1, data, length);
    } else if (length > 0) {
        (void) tri_rma_am_stage(stream, body + 1, data, length);
    }
    tri_stream_activate(stream);
    return stream;
}

tri_stream_t *tri_rma_am_queue(tri_stream_t *stream, tri_record_kind_t kind,
                               const tri_rma_header_t *header, const void *data, size_t length)
{
    return tri_rma_am_queue_data(stream, kind, header, data, length, false);
}

static tri_rma_header_t header_of(const tri_rma_t *rma, size_t length)
{
    return (tri_rma_header_t){.transfer = rma->by_id.key,
                              .region = rma->target.region,
                              .address = rma->transfer.remote,
                              .size = rma->transfer.size,
                              .offset = rma->issued,
                              .length = (uint32_t) length};
}

static tri_stream_t *issue_chunk(tri_rma_t *rma)
{
    tri_stream_t *stream = rma->op.stream;
    const size_t length = tri_min(rma->transfer.size - rma->issued,
                                  chunk_size(stream->context->module));
    const tri_rma_header_t header = header_of(rma, length);

    rma->issued += length;
    if (TRI_OP_ATOMIC == rma->op.kind) {
        return tri_rma_am_queue(stream, TRI_RECORD_ATOMIC, &header, &rma->atomic,
                                sizeof(rma->atomic));
    }
    if (TRI_OP_PUT == rma->op.kind) {
        return tri_rma_am_queue_data(stream, TRI_RECORD_PUT, &header,
                                     (char *) rma->transfer.local + header.offset, length,
                                     rma->local_on_accelerator);
    }
    return tri_rma_am_queue(stream, TRI_RECORD_GET, &header, NULL, 0);
}

bool tri_rma_am_can_get_by_put(const tri_stream_t *stream)
{
    const tri_caps_t *caps = &stream->context->module->caps;
    const tri_rail_t rail = tri_peer_rail(stream->peer);

    /* A peer that resumes has no put there. */
    return caps->can_put && caps->rma_needs_no_keys && TRI_REACH_ALL == rail.reach
           && !(rail.remote_resumes && caps->hides_connections);
}

static tri_stream_t *issue_get_by_put(tri_rma_t *rma)
{
    const uint64_t destination = (uintptr_t) rma->transfer.local;
    const tri_rma_header_t header = header_of(rma, sizeof(destination));

    rma->issued = rma->transfer.size;
    return tri_rma_am_queue(rma->op.stream, TRI_RECORD_GET_BY_PUT, &header, &destination,
                            sizeof(destination));
}

/* Unlike a message, even the first of a burst can wait: nothing is due before the flush. */
static void hold_or_flush(tri_stream_t *stream, size_t size)
{
    if (!stream->in_burst && TRI_STREAM_READY == stream->state) {
        tri_burst_begin(stream);
    }
    tri_backlog_hold_or_flush(stream, size, true,
                              stream->context->module->component->settings.coalesce_gap_us);
}

void tri_rma_am_start(tri_rma_t *rma, bool may_hold)
{
    tri_stream_t *stream = rma->op.stream;
    tri_context_t *context = stream->context;
    const tri_module_t *module = context->module;
    /* The transport's put must be able to reach the memory on both sides. */
    const bool by_put = TRI_OP_GET == rma->op.kind && rma->transfer.size > chunk_size(module)
                        && rma->target.has_rkey && !rma->local_on_accelerator
                        && tri_rma_am_can_get_by_put(stream);
    tri_stream_t *first = NULL;
    tri_stream_t *last = NULL;

    if (0 == rma->transfer.size) {
        tri_op_finish(context, &rma->op, OPAL_SUCCESS);
        return;
    }
    stream->expects_reply = true;
    rma->issued = 0;
    rma->answered = 0;
    tri_map_insert(&context->transfers, &rma->by_id, context->next_transfer++);
    for (size_t i = 0; i < PIPELINE_DEPTH && (0 == i || rma->issued < rma->transfer.size); i++) {
        last = by_put ? issue_get_by_put(rma) : issue_chunk(rma);
        first = 0 == i ? last : first;
    }
    if (may_hold && first == stream && rma->transfer.size <= module->hold_limit) {
        hold_or_flush(stream, rma->transfer.size);
        return;
    }
    /* A short last chunk may take the other lane. The replies need the message lane alive. */
    tri_backlog_flush(first);
    tri_backlog_flush(last);
    tri_backlog_flush(stream);
}

static void finish_transfer(tri_rma_t *rma, int status)
{
    tri_context_t *context = rma->op.stream->context;

    tri_map_remove(&context->transfers, &rma->by_id);
    tri_op_finish(context, &rma->op, status);
}

static void take_reply(tri_stream_t *stream, const tri_rma_header_t *reply, tri_op_kind_t kind,
                       bool is_get_by_put)
{
    /* The later chunks of a refused transfer find it gone. */
    tri_map_node_t *node = tri_map_find(&stream->context->transfers, reply->transfer);
    if (NULL == node) {
        return;
    }

    tri_rma_t *rma = tri_container_of(node, tri_rma_t, by_id);
    if (rma->op.stream->peer != stream->peer || rma->op.kind != kind
        || rma->transfer.size != reply->size || reply->length > rma->issued - rma->answered) {
        stream->context->counters.packets_dropped++;
        tri_stream_fail(stream, "it sent a reply that does not fit its put, get or atomic");
        return;
    }
    if (reply->refused || is_get_by_put) {
        finish_transfer(rma, reply->refused ? OPAL_ERR_BAD_PARAM : OPAL_SUCCESS);
        return;
    }
    if (TRI_OP_GET == kind && tri_likely(!rma->local_on_accelerator)) {
        memcpy((char *) rma->transfer.local + reply->offset, reply + 1, reply->length);
    } else if (TRI_OP_GET == kind) {
        if (!tri_rma_am_stage(stream, (char *) rma->transfer.local + reply->offset, reply + 1,
                              reply->length)) {
            return;
        }
    } else if (TRI_OP_ATOMIC == kind) {
        tri_atomic_store(rma->transfer.local, rma->transfer.size, *(const uint64_t *) (reply + 1));
    }
    rma->answered += reply->length;
    if (rma->answered == rma->transfer.size) {
        finish_transfer(rma, OPAL_SUCCESS);
    } else if (rma->issued < rma->transfer.size) {
        issue_chunk(rma);
    }
}

bool tri_rma_am_record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    const tri_rma_header_t *header = (const tri_rma_header_t *) (record + 1);

    if (record->length < sizeof(*header)) {
        return false;
    }
    const size_t data = record->length - sizeof(*header);
    const bool is_chunk = header->length <= chunk_size(module) && header->offset <= header->size
                          && header->length <= header->size - header->offset;

    switch (record->kind) {
    case TRI_RECORD_PUT:
        return is_chunk && header->length == data;
    case TRI_RECORD_GET_REPLY:
        return is_chunk && (header->refused ? 0 : header->length) == data;
    case TRI_RECORD_PUT_REPLY:
    case TRI_RECORD_GET:
    case TRI_RECORD_GET_BY_PUT_REPLY:
        return is_chunk && 0 == data;
    case TRI_RECORD_GET_BY_PUT:
        return sizeof(tri_get_by_put_t) == record->length;
    case TRI_RECORD_ATOMIC:
        return sizeof(tri_atomic_t) == data
               && tri_atomic_is_valid((const tri_atomic_t *) (header + 1), header->address)
               && ((const tri_atomic_t *) (header + 1))->size == header->size;
    case TRI_RECORD_ATOMIC_REPLY:
        return sizeof(uint64_t) == data && header->length == header->size;
    default:
        return false;
    }
}

void tri_rma_am_take_reply(tri_stream_t *stream, const tri_record_header_t *record)
{
    const tri_rma_header_t *reply = (const tri_rma_header_t *) (record + 1);

    if (TRI_RECORD_PUT_REPLY == record->kind) {
        take_reply(stream, reply, TRI_OP_PUT, false);
    } else if (TRI_RECORD_ATOMIC_REPLY == record->kind) {
        take_reply(stream, reply, TRI_OP_ATOMIC, false);
    } else {
        take_reply(stream, reply, TRI_OP_GET, TRI_RECORD_GET_BY_PUT_REPLY == record->kind);
    }
}

static void clear_if_target(tri_map_node_t *node, void *argument)
{
    const tri_peer_t **peer = argument;

    if (tri_container_of(node, tri_rma_t, by_id)->op.stream->peer == *peer) {
        *peer = NULL;
    }
}

bool tri_rma_am_is_in_flight(const tri_stream_t *stream)
{
    const tri_peer_t *peer = stream->peer;

    tri_map_visit(&stream->context->transfers, clear_if_target, &peer);
    return NULL == peer;
}

static void abandon_if_to_peer(tri_map_node_t *node, void *peer)
{
    tri_rma_t *rma = tri_container_of(node, tri_rma_t, by_id);
    if (rma->op.stream->peer == peer) {
        finish_transfer(rma, OPAL_ERR_UNREACH);
    }
}

void tri_rma_am_abandon(const tri_stream_t *stream)
{
    tri_map_visit(&stream->context->transfers, abandon_if_to_peer, stream->peer);
}
