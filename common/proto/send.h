/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing packets, and the backlog in which they wait to be posted. */
#ifndef TRI_SEND_H
#define TRI_SEND_H

#include "resend.h"

/* ---- Packets ---- */

/* Memory that is a multiple of TRI_WIRE_ALIGN long and holds `length` bytes is cleared at its end
 * before it is filled, so that padding shows nothing of what was there. */
TRI_INLINE void tri_clear_padding(void *body, size_t length)
{
    if (tri_likely(length > 0)) {
        memset((char *) body + tri_wire_align(length) - TRI_WIRE_ALIGN, 0, TRI_WIRE_ALIGN);
    }
}

/* Most headers and many payloads have 8 to 32 bytes, for which a call costs more than the copy. */
TRI_INLINE void tri_copy(char *to, const char *from, size_t length)
{
    if (tri_likely(length - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length - 16 <= 16) {
        memcpy(to, from, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length > 0) {
        memcpy(to, from, length);
    }
}

/* Makes an operation whose segments are filled into a record. */
TRI_INLINE void tri_record_set_header(tri_op_t *op, tri_record_kind_t kind, uint8_t tag)
{
    const size_t length = op->segments[0].seg_len
                          + (op->des.des_segment_count > 1 ? op->segments[1].seg_len : 0);

    *tri_op_record(op) = (tri_record_header_t){(uint32_t) length, (uint8_t) kind, tag, 0};
    op->length = (uint32_t) (sizeof(tri_record_header_t) + tri_wire_align(length));
    op->ends_request = TRI_RECORD_MESSAGE == kind && tri_tag_ends_request(tag);
}

/* One of the core's own records, whose body is still to be filled, or NULL without memory. Its
 * stream is the lane of `stream` that takes its size. */
TRI_INLINE tri_op_t *tri_record_make(tri_stream_t *stream, tri_record_kind_t kind, uint8_t tag,
                                     size_t size)
{
    tri_context_t *context = stream->context;
    tri_stream_t *lane = tri_stream_on_lane(
        stream, tri_module_lane(context->module, TRI_PACKET_OVERHEAD + tri_wire_align(size)));
    tri_op_t *op = NULL != lane
                       ? tri_op_alloc(&context->pools, size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)
                       : NULL;

    if (NULL != op) {
        op->stream = lane;
        tri_record_set_header(op, kind, tag);
    }
    return op;
}

TRI_INLINE size_t tri_op_packet_length(const tri_op_t *op)
{
    return sizeof(tri_packet_header_t) + op->length;
}

/* Lists the pieces of an operation's packet in its request, once its record header is set. */
TRI_INLINE void tri_op_list_pieces(tri_op_t *op)
{
    static const uint8_t padding[TRI_WIRE_ALIGN] = {0};
    const size_t length = tri_op_packet_length(op);
    const size_t own = TRI_PACKET_OVERHEAD + op->segments[0].seg_len;

    if (1 == op->des.des_segment_count) {
        memset((char *) tri_op_packet(op) + own, 0, length - own);
        op->request.iov[0] = (struct iovec){tri_op_packet(op), length};
        op->request.iov_count = 1;
        return;
    }
    op->request.iov[0] = (struct iovec){tri_op_packet(op), own};
    op->request.iov[1] = (struct iovec){op->segments[1].seg_addr.pval, op->segments[1].seg_len};
    op->request.iov[2] = (struct iovec){(void *) padding, length - own - op->segments[1].seg_len};
    op->request.iov_count = op->request.iov[2].iov_len > 0 ? 3 : 2;
}

TRI_INLINE uint32_t tri_packet_ack(const tri_stream_t *stream)
{
    return tri_unlikely(tri_deferred_is_full(&stream->context->deferred)) ? stream->ack_sent
                                                                          : stream->received;
}

/* The request with the longest lag that covers the ack that we want, so that one ack serves many
 * packets.
 */
static inline uint32_t tri_packet_ack_request(const tri_stream_t *stream, size_t length)
{
    const uint32_t end = stream->sent + (uint32_t) length;
    uint32_t request = TRI_ACK_REQUEST_MASK;

    while (request > 1
           && tri_offset_after(stream->ack_wanted, end - tri_ack_request_lag(request))) {
        request--;
    }
    return request;
}

TRI_INLINE void tri_packet_set_header(const tri_stream_t *stream, tri_packet_header_t *header,
                                      size_t length)
{
    header->token = stream->token;
    header->source = stream->context->self;
    header->sequence = stream->sent;
    header->ack = tri_packet_ack(stream);
    if (tri_unlikely(stream->ack_wanted != stream->acked)) {
        header->ack |= tri_packet_ack_request(stream, length);
    }
}

/* Accounts for the outcome of posting a packet, and returns it. */
TRI_INLINE tri_status_t tri_packet_posted(tri_stream_t *stream, size_t length, tri_status_t status)
{
    tri_counters_t *counters = &stream->context->counters;

    if (tri_likely(TRI_OK == status)) {
        stream->sent += length > sizeof(tri_packet_header_t) ? (uint32_t) length : 0;
        stream->ack_sent = tri_packet_ack(stream);
        counters->packets_sent++;
        counters->bytes_sent += length;
    } else if (TRI_AGAIN == status) {
        counters->retries++;
    }
    return status;
}

TRI_INLINE tri_status_t tri_packet_inject(tri_stream_t *stream, tri_packet_header_t *packet,
                                          size_t length)
{
    tri_packet_set_header(stream, packet, length);
    return tri_packet_posted(
        stream, length, stream->context->module->transport->inject(&stream->link, packet, length));
}

/* Injects an operation that has one segment, once its record header is set. */
TRI_INLINE tri_status_t tri_op_inject(tri_stream_t *stream, tri_op_t *op)
{
    const size_t used = op->segments[0].seg_len;
    const size_t length = tri_op_packet_length(op);
    void *kept = NULL;

    if (stream->context->module->resumes) {
        kept = tri_resend_reserve(stream, length);
        if (tri_unlikely(NULL == kept)) {
            return TRI_AGAIN;
        }
    }
    memset((char *) op->segments[0].seg_addr.pval + used, 0, tri_wire_align(used) - used);
    const tri_status_t status = tri_packet_inject(stream, tri_op_packet(op), length);
    if (NULL != kept && tri_likely(TRI_OK == status)) {
        memcpy(kept, tri_op_packet(op), length);
        tri_resend_commit(stream, length);
    }
    return status;
}

/*
 * ---- Bursts: coalesce.c ----
 *
 * The first eager message goes at once. Those that follow it closely are held, so that they share a
 * packet at the next progress call, or at the service thread's if the sender has left MPI.
 *
 * Holding saves packets and delays messages. Each stream keeps a balance of the two, and posts at
 * once while that is negative. It still watches its bursts then, to see when holding would pay
 * again.
 */

/* Modulo 2^32. */
TRI_INLINE uint32_t tri_burst_clock_us(void)
{
    return (uint32_t) (tri_now_ns() / TRI_NS_PER_US);
}

/* Messages that follow this one closely may now be held. */
TRI_INLINE void tri_burst_begin(tri_stream_t *stream)
{
    stream->in_burst = true;
    stream->max_inject = 0;
    stream->held = 0;
    stream->burst_time_us = tri_burst_clock_us();
    tri_stream_activate(stream);
}

TRI_INLINE bool tri_burst_holding_pays(const tri_stream_t *stream)
{
    return stream->hold_balance_us >= 0;
}

/* Reads the clock, and returns whether the sender has gone on without a pause. */
bool tri_burst_is_alive(tri_stream_t *stream, uint64_t gap_us);

/* Enters the messages held since the burst began in the balance, and forgets them. */
void tri_burst_weigh(tri_stream_t *stream, uint32_t now_us);

/* Whether one more operation may be held. The clock is read at the 1st, 2nd, 4th and so on. */
TRI_INLINE bool tri_burst_holds(tri_stream_t *stream, uint64_t gap_us)
{
    const uint16_t held = (uint16_t) (stream->held + 1);

    if (0 == (held & (held - 1))
        && !(tri_burst_is_alive(stream, gap_us) && tri_stream_request_service(stream))) {
        return false;
    }
    stream->held = held;
    return true;
}

/* ---- Batches, which are many records in one packet: coalesce.c ---- */

/* Replaces the run of small records at the head of the backlog, if any, with one batch. */
void tri_batch_gather(tri_stream_t *stream);

/* The length of the run of small records that starts with this one. */
size_t tri_batch_run_length(tri_op_t *first);

/* An empty batch with room for records of this total length, or NULL without memory. */
tri_op_t *tri_batch_make(tri_stream_t *stream, size_t length);

/* Copies a record to the end of a batch that has room for it. */
void tri_batch_add(tri_op_t *batch, const tri_op_t *op);

/* Moves the record at the head of the backlog from unregistered memory to a batch. Returns false if
 * no registered buffer is free. */
TRI_COLD bool tri_batch_register_head(tri_stream_t *stream);

/* Queues one of the core's own records where it will be posted from, and returns its body to be
 * filled. NULL if it is too large for that, or without memory. */
void *tri_batch_append(tri_stream_t *stream, tri_record_kind_t kind, size_t size);

/* ---- Buffered sends: buffer.c ---- */

/* The most memory that one context spends on them, whatever the number of slow peers. */
#define TRI_BUFFERED_BYTES_MAX (64 * TRI_MIB)

/* Below this, a copy costs little beside the packet. */
#define TRI_LARGE_PACKET_MIN (16 * TRI_KIB)

/* A packet longer than that has just been posted. */
void tri_buffer_note_large_packet(tri_stream_t *stream, size_t length);

/* Each does what the limits allow. The first acts on the packet that is about to be posted. */
void tri_buffer_first(tri_stream_t *stream);
void tri_buffer_backlog(tri_stream_t *stream);

/*
 * ---- The backlog: backlog.c ----
 *
 * A stream's backlog is work that waits for the link, for room in the transport, or for the next
 * progress call so that it can share a packet. It is posted in order.
 */

/* The most that a sender runs ahead of the handover window, and so the most that a receiver's
 * library has to buffer for one peer. */
#define TRI_FLOW_WINDOW TRI_MIB

/* Where the library buffers nothing, the most that a stream keeps for sending again. */
#define TRI_RESEND_LIMIT (4 * TRI_MIB)

typedef enum tri_flush {
    TRI_FLUSH_URGENT, /* leave the acks that nobody waits for: a reply may carry them */
    TRI_FLUSH_ALL,
} tri_flush_t;

TRI_INLINE void tri_backlog_push(tri_stream_t *stream, tri_op_t *op)
{
    tri_assert_locked(stream->context);
    op->stream = stream;
    op->status = OPAL_SUCCESS;
    tri_queue_push(&stream->backlog, op);
    stream->backlog_bytes += op->length;
    stream->max_inject = 0;
}

/* Posts what the transport will take, connecting first if need be. Progress sees to the rest. */
void tri_backlog_flush(tri_stream_t *stream);

/* Flushes, and returns whether new work could be posted at once, or would fail at once. */
bool tri_backlog_clear(tri_stream_t *stream, bool is_for_rma);

/* Posts one of the core's records ahead of the backlog, with a completion. */
tri_status_t tri_backlog_post_ahead(tri_stream_t *stream, tri_record_kind_t kind, uint8_t tag,
                                    const void *body, size_t size);

tri_op_t *tri_backlog_take_head(tri_stream_t *stream);

/* Moves the operations of which `is_taken` holds out of the backlog, in order. */
tri_queue_t tri_backlog_take_all(tri_stream_t *stream, bool (*is_taken)(const tri_op_t *op));

/* Packet copies go ahead of the stream's new work, and do not wait for acks. The first puts them at
 * the very front, and the second behind those that are there. Progress posts them. */
void tri_backlog_prepend(tri_stream_t *stream, tri_queue_t copies);
void tri_backlog_insert_copy(tri_stream_t *stream, tri_op_t *copy);
void tri_backlog_drop_copies(tri_stream_t *stream);

TRI_INLINE bool tri_backlog_has_copies(const tri_stream_t *stream)
{
    return !tri_queue_is_empty(&stream->backlog)
           && TRI_OP_PACKET_COPY == stream->backlog.head->kind;
}

/* Takes back the operation that was queued after tri_backlog_clear. NULL if it has been posted. */
tri_op_t *tri_backlog_withdraw(tri_stream_t *stream, bool is_for_rma);

/* Ends the bursts of the context's active streams and flushes them. */
void tri_backlog_flush_active(tri_context_t *context, tri_flush_t what);

/* Finishes the operations that waited for what the peer has now acked. */
void tri_backlog_finish_acked(tri_stream_t *stream);

/* The peer has received all before this sequence number. */
TRI_INLINE void tri_stream_take_ack(tri_stream_t *stream, uint32_t ack)
{
    stream->acked = ack;
    if (NULL != stream->last_unacked) {
        tri_backlog_finish_acked(stream);
    }
    if (!tri_offset_after(stream->ack_wanted, ack)) {
        stream->ack_wanted = ack;
    }
    if (stream->is_waiting || !tri_queue_is_empty(&stream->backlog)) {
        tri_stream_activate(stream);
    }
    /* An ack can only raise max_inject. */
    if (stream->max_inject < stream->context->module->caps.inject_size) {
        tri_stream_update_max_inject(stream);
    }
}

/* Packets may overtake each other, so an ack is believed only if it moves forward. */
TRI_INLINE void tri_stream_note_ack(tri_stream_t *stream, uint32_t ack)
{
    if (ack - stream->acked - 1 < stream->sent - stream->acked) {
        tri_stream_take_ack(stream, ack);
    }
}

/* Fills in a bare header, and accounts for the outcome of posting it. */
void tri_ack_set_header(const tri_stream_t *stream, tri_packet_header_t *header);
tri_status_t tri_ack_posted(tri_stream_t *stream, tri_status_t status);

/* The peer is waiting to hear what we have received. */
TRI_INLINE bool tri_stream_owes_ack(const tri_stream_t *stream)
{
    return stream->owes_credit
           || (stream->received != stream->ack_sent
               && tri_offset_after(stream->peer_ack_wanted, stream->ack_sent));
}

/* The peer will soon be waiting, unless it hears first. */
TRI_INLINE bool tri_stream_should_ack(const tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;
    return module->caps.buffers_sends
           && stream->received - stream->ack_sent > module->handover_window / 2;
}

/* Posts an operation that would have been held if holding paid, and follows the burst. */
void tri_backlog_flush_in_burst(tri_stream_t *stream, uint64_t gap_us);

/* Posts what was just queued, unless it may be held and closely follows other work. */
TRI_INLINE void tri_backlog_hold_or_flush(tri_stream_t *stream, size_t length, bool may_hold,
                                          uint64_t gap_us)
{
    if (may_hold && stream->in_burst
        && stream->backlog_bytes + length < stream->context->module->caps.batch_size) {
        if (tri_unlikely(!tri_burst_holding_pays(stream))) {
            tri_backlog_flush_in_burst(stream, gap_us);
            return;
        }
        if (tri_burst_holds(stream, gap_us)) {
            return;
        }
    }
    tri_backlog_flush(stream);
    if (may_hold) {
        tri_burst_begin(stream);
    }
}

TRI_INLINE void tri_backlog_submit(tri_stream_t *stream, tri_op_t *op, bool may_hold,
                                   uint64_t gap_us)
{
    tri_backlog_push(stream, op);
    tri_backlog_hold_or_flush(stream, op->length, may_hold, gap_us);
}

/* ---- send.c ---- */

/* Installs the sending calls that suit the job's thread level. */
void tri_send_set_entry_points(mca_btl_base_module_t *btl);

/* ---- sizes.c ---- */

/* Each counts an MPI message by its size, and makes the module's own call. */
int tri_send_and_count(mca_btl_base_module_t *btl, tri_peer_t *peer, mca_btl_base_descriptor_t *des,
                       mca_btl_base_tag_t tag);
int tri_sendi_and_count(mca_btl_base_module_t *btl, tri_peer_t *peer, opal_convertor_t *convertor,
                        void *header, size_t header_size, size_t payload_size, uint8_t order,
                        uint32_t flags, mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **des);

#endif
