/* SPDX-License-Identifier: BSD-3-Clause */
#include "recovery.h"

#define CHUNK_MIN TRI_KIB
/* A chunk is twice the size of the last that filled, up to this. A larger packet gets what it
 * needs. */
#define DOUBLING_MAX (32 * TRI_KIB)
#define CACHE_MAX (4 * TRI_MIB)

/* A peer that has no other reason to ack is asked to, when this much is unacked. */
#define ACK_INTERVAL ((uint32_t) (128 * TRI_KIB))

tri_packet_copy_t *tri_packet_copy_make(tri_context_t *context, size_t length)
{
    tri_packet_copy_t *copy = malloc(offsetof(tri_packet_copy_t, header) + length);

    if (NULL == copy) {
        tri_context_lacks_memory(context, "a packet that must be sent again");
        return NULL;
    }
    memset(copy, 0, offsetof(tri_packet_copy_t, header));
    copy->op.kind = TRI_OP_PACKET_COPY;
    copy->op.length = (uint32_t) (length - sizeof(copy->header));
    copy->op.request.iov[0] = (struct iovec){&copy->header, length};
    copy->op.request.iov_count = 1;
    return copy;
}

void tri_packet_copy_free(tri_packet_copy_t *copy)
{
    if (copy->is_posted) {
        tri_linked_list_remove(&copy->op.stream->context->posted_copies, &copy->in_posted);
    }
    free(copy);
}

void tri_packet_copies_free(tri_queue_t *copies)
{
    while (!tri_queue_is_empty(copies)) {
        tri_packet_copy_free(tri_packet_copy_of(tri_queue_pop(copies)));
    }
}

/* ---- Chunks ---- */

static size_t size_of_class(unsigned size_class)
{
    return CHUNK_MIN << size_class;
}

static tri_resend_chunk_t *take_chunk(tri_context_t *context, size_t size)
{
    tri_resend_cache_t *cache = &context->resend_cache;
    unsigned size_class = 0;

    while (size_of_class(size_class) < size) {
        size_class++;
    }
    tri_assert(size_class < TRI_RESEND_CLASSES);
    size = size_of_class(size_class);

    tri_resend_chunk_t *chunk = cache->chunks[size_class];
    if (NULL != chunk) {
        cache->chunks[size_class] = chunk->next;
        cache->bytes -= size;
        return chunk;
    }
    chunk = malloc(size);
    if (NULL != chunk) {
        *chunk = (tri_resend_chunk_t){.end = (char *) chunk + size, .size_class = size_class};
        context->counters.memory += size;
    }
    return chunk;
}

static void release_oldest(tri_stream_t *stream)
{
    tri_resend_chunk_t **newest = tri_resend_newest(stream);
    tri_resend_cache_t *cache = &stream->context->resend_cache;
    tri_resend_chunk_t *oldest = (*newest)->next;
    const size_t size = size_of_class(oldest->size_class);

    (*newest)->next = oldest->next;
    if (oldest == *newest) {
        *newest = NULL;
    }
    if (cache->bytes + size > CACHE_MAX) {
        stream->context->counters.memory -= size;
        free(oldest);
        return;
    }
    oldest->next = cache->chunks[oldest->size_class];
    cache->chunks[oldest->size_class] = oldest;
    cache->bytes += size;
}

static bool oldest_is_acked(const tri_stream_t *stream)
{
    const tri_resend_chunk_t *newest = *tri_resend_newest(stream);
    const tri_resend_chunk_t *oldest = newest->next;
    const uint32_t end = oldest == newest ? stream->sent : oldest->next->sequence;

    return !tri_offset_after(end, stream->acked);
}

static void request_ack_if_due(tri_stream_t *stream)
{
    const uint32_t wanted = stream->sent - ACK_INTERVAL / 2;

    if (stream->sent - stream->acked > ACK_INTERVAL
        && tri_offset_after(wanted, stream->ack_wanted)) {
        stream->ack_wanted = wanted;
    }
}

void *tri_resend_grow(tri_stream_t *stream, size_t size)
{
    tri_resend_chunk_t **newest = tri_resend_newest(stream);
    const size_t last_size = NULL != *newest ? size_of_class((*newest)->size_class) : 0;
    const size_t needed = sizeof(tri_resend_chunk_t) + sizeof(tri_resend_entry_t) + size;

    if (tri_stream_is_flow_limited(stream)) {
        return NULL;
    }
    while (NULL != *newest && oldest_is_acked(stream)) {
        release_oldest(stream);
    }
    const size_t wanted = NULL != *newest ? 2 * last_size : last_size;
    tri_resend_chunk_t *chunk = take_chunk(stream->context,
                                           tri_max(needed, tri_min(wanted, DOUBLING_MAX)));
    if (NULL == chunk) {
        tri_context_lacks_memory(stream->context, "copies of the messages under way");
        return NULL;
    }
    chunk->free = (char *) chunk->entries;
    chunk->sequence = stream->sent;
    chunk->next = chunk;
    if (NULL != *newest) {
        chunk->next = (*newest)->next;
        (*newest)->next = chunk;
    }
    *newest = chunk;
    request_ack_if_due(stream);
    tri_stream_watch(stream);
    return chunk->free + sizeof(tri_resend_entry_t);
}

void tri_resend_clear(tri_stream_t *stream)
{
    while (NULL != *tri_resend_newest(stream)) {
        release_oldest(stream);
    }
}

void tri_resend_destroy(tri_context_t *context)
{
    const tri_resend_cache_t *cache = &context->resend_cache;

    for (tri_list_node_t *node = context->posted_copies.first, *next; NULL != node; node = next) {
        next = node->next;
        free(tri_container_of(node, tri_packet_copy_t, in_posted));
    }
    for (size_t i = 0; i < TRI_RESEND_CLASSES; i++) {
        for (tri_resend_chunk_t *chunk = cache->chunks[i], *next; NULL != chunk; chunk = next) {
            next = chunk->next;
            free(chunk);
        }
    }
}

/* ---- Operations ---- */

/* Its receiver has matched the message, or asked for the data, so the ack comes soon. */
static bool stays_in_op(const tri_op_t *op)
{
    const tri_record_header_t *record = tri_op_record(op);

    return op->length > TRI_LARGE_PACKET_MIN && TRI_OP_RECORD == op->kind
           && !(TRI_RECORD_MESSAGE == record->kind
                && tri_message_is_numbered(record->tag, record->length));
}

tri_status_t tri_resend_reserve_op(tri_stream_t *stream, tri_op_t *op)
{
    const size_t length = tri_op_packet_length(op);

    if (!stays_in_op(op)) {
        return NULL != tri_resend_reserve(stream, length) ? TRI_OK : TRI_AGAIN;
    }
    if (NULL == tri_resend_reserve(stream, sizeof(uint64_t))) {
        return TRI_AGAIN;
    }
    op->complete_at = stream->sent + (uint32_t) length;
    op->ends_request = true;
    op->is_behind_rdma = false;
    stream->ack_wanted = op->complete_at;
    return TRI_OK;
}

void tri_op_copy_pieces(const tri_op_t *op, void *to)
{
    char *at = to;

    for (size_t i = 0; i < op->request.iov_count; i++) {
        memcpy(at, op->request.iov[i].iov_base, op->request.iov[i].iov_len);
        at += op->request.iov[i].iov_len;
    }
}

void tri_resend_commit_op(tri_stream_t *stream, tri_op_t *op)
{
    tri_resend_entry_t *entry = (tri_resend_entry_t *) (*tri_resend_newest(stream))->free;
    const size_t length = tri_op_packet_length(op);

    if (!stays_in_op(op)) {
        tri_op_copy_pieces(op, entry + 1);
        tri_resend_commit(stream, length);
        return;
    }
    *(tri_op_t **) (entry + 1) = op;
    tri_resend_commit(stream, sizeof(uint64_t));
    *entry = (tri_resend_entry_t){.length = (uint32_t) length, .is_in_op = true};
}

static void copy_entry(tri_stream_t *stream, const tri_resend_entry_t *entry, tri_queue_t *copies)
{
    tri_packet_copy_t *copy = tri_packet_copy_make(stream->context, entry->length);

    if (NULL == copy) {
        return;
    }
    if (entry->is_in_op) {
        tri_op_copy_pieces(*(tri_op_t *const *) (entry + 1), copy->op.request.iov[0].iov_base);
    } else {
        memcpy(copy->op.request.iov[0].iov_base, entry + 1, entry->length);
    }
    tri_queue_push(copies, &copy->op);
}

/* The operation of an entry that is acked may have been reused, so such entries are only skipped.
 */
tri_queue_t tri_resend_copy_unacked(tri_stream_t *stream)
{
    tri_queue_t copies = {NULL, NULL};
    const tri_resend_chunk_t *newest = *tri_resend_newest(stream);
    const tri_resend_chunk_t *chunk = newest;

    if (NULL == chunk) {
        return copies;
    }
    do {
        chunk = chunk->next;
        uint32_t sequence = chunk->sequence;

        for (const char *at = (const char *) chunk->entries; at < chunk->free;) {
            const tri_resend_entry_t *entry = (const tri_resend_entry_t *) at;

            if (!tri_offset_after(stream->acked, sequence)) {
                copy_entry(stream, entry, &copies);
            }
            sequence += entry->length;
            at += sizeof(*entry) + (entry->is_in_op ? sizeof(uint64_t) : entry->length);
        }
    } while (chunk != newest);
    return copies;
}
