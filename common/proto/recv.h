/* SPDX-License-Identifier: BSD-3-Clause */
/* Receiving: sequence numbers, the handlers of records, and delivery to the upper layer. */
#ifndef TRI_RECV_H
#define TRI_RECV_H

#include "reorder.h"

/*
 * ---- sequence.c ----
 *
 * A transport may reorder packets. Each is dispatched as it comes, but stream->received, which is
 * the ack, stops at the first gap.
 */

/* The general case of tri_sequence_accept. */
bool tri_sequence_accept_any(tri_stream_t *stream, uint32_t sequence, uint32_t length);

void tri_sequence_destroy(tri_context_t *context);

/* Notes a packet, and returns whether to dispatch it. A duplicate is dropped. A packet that
 * overlaps another in part fails the stream. */
TRI_INLINE bool tri_sequence_accept(tri_stream_t *stream, uint32_t sequence, uint32_t length)
{
    if (tri_likely(sequence == stream->received && !stream->has_gaps)) {
        stream->received += length;
        return true;
    }
    return tri_sequence_accept_any(stream, sequence, length);
}

/* ---- The handlers of records; recv.c has their table ---- */

bool tri_shared_offer_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_fastbox_take_offer(tri_stream_t *source, const tri_record_header_t *record);
void tri_bounce_take_offer(tri_stream_t *source, const tri_record_header_t *record);
bool tri_bounce_request_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_bounce_take_request(tri_stream_t *source, const tri_record_header_t *record);

bool tri_wireup_address_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_wireup_take_address(tri_stream_t *source, const tri_record_header_t *record);
bool tri_wireup_ping_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_wireup_take_ping(tri_stream_t *stream, const tri_record_header_t *record);

bool tri_epoch_stop_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_epoch_take_stop(tri_stream_t *source, const tri_record_header_t *record);
void tri_epoch_take_done(tri_stream_t *source, const tri_record_header_t *record);

bool tri_status_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_status_take(tri_stream_t *source, const tri_record_header_t *record);

void tri_close_take_disconnect(tri_stream_t *source, const tri_record_header_t *record);

bool tri_rma_am_record_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_rma_am_take_reply(tri_stream_t *stream, const tri_record_header_t *record);
void tri_rma_respond_to_chunk(tri_stream_t *stream, const tri_record_header_t *record);
void tri_rma_respond_by_put(tri_stream_t *stream, const tri_record_header_t *record);
void tri_rma_respond_to_atomic(tri_stream_t *stream,
                               const tri_record_header_t *record); /* may drop the lock */

/* ---- Deferred records: recv.c ---- */

/* Copies a record for the next thread in MPI. Without memory it fails the stream. */
void tri_defer_record(tri_stream_t *stream, tri_record_header_t header, const void *body);

/* Hands a message up if this thread of ours may do so now, and otherwise defers it. */
void tri_deliver_or_defer(tri_stream_t *stream, uint8_t tag, uint16_t position, const void *message,
                          size_t length);

/* For a thread in MPI. Drops the lock around each message, and returns the number of records. */
int tri_deferred_dispatch(tri_context_t *context);

void tri_deferred_destroy(tri_deferred_t *deferred);

/* ---- Handing a message to the upper layer, with the context's lock dropped ---- */

static TRI_COLD TRI_UNUSED void tri_hand_up_with_slack(tri_stream_t *stream, const void *message,
                                                       size_t length)
{
    uint64_t copy[TRI_CID_HANDLER_REACH / sizeof(uint64_t)] = {0};

    memcpy(copy, message, length);
    tri_call_handler(&stream->context->module->btl, stream->peer, TRI_TAG_CID, copy, length);
}

TRI_INLINE void tri_hand_up(tri_context_t *context, tri_stream_t *stream, uint8_t tag,
                            const void *message, size_t length)
{
    tri_assert(TRI_CALLER_MPI == context->caller);
    if (tri_unlikely(!tri_tag_has_handler(tag))) {
        context->counters.packets_dropped++;
        tri_stream_fail(
            stream, "it sent a message with tag %u, which nothing in this process handles", tag);
        return;
    }
    context->counters.messages_received++;
    if (tri_unlikely(TRI_TAG_MATCH != tag)) {
        stream->expects_reply |= tri_message_expects_reply(tag, message, length);
    }
    tri_context_unlock(context);
    if (tri_unlikely(TRI_TAG_CID == tag && length < TRI_CID_HANDLER_REACH)) {
        tri_hand_up_with_slack(stream, message, length);
    } else {
        tri_call_handler(&context->module->btl, stream->peer, tag, (void *) message, length);
    }
    tri_context_lock(context);
}

/* For a thread in MPI. The upper layer unregisters its handlers before we close. */
TRI_INLINE void tri_deliver_now(tri_context_t *context, tri_stream_t *stream, uint8_t tag,
                                uint32_t position, const void *message, size_t length,
                                tri_delivered_t *delivered)
{
    if (tri_likely(!context->module->component->is_closing)) {
        tri_hand_up(context, stream, tag, message, length);
    }
    if (tri_message_is_numbered(tag, length)) {
        tri_delivered_add(delivered, stream, position, tri_positions_of(length));
    }
}

TRI_INLINE void tri_deliver(tri_context_t *context, tri_stream_t *stream, uint8_t tag,
                            uint32_t position, const void *message, size_t length,
                            tri_delivered_t *delivered)
{
    if (tri_unlikely(TRI_CALLER_MPI != context->caller)) {
        tri_deliver_or_defer(stream, tag, (uint16_t) position, message, length);
    } else {
        tri_deliver_now(context, stream, tag, position, message, length, delivered);
    }
}

#endif
