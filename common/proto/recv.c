/* SPDX-License-Identifier: BSD-3-Clause */
/* Checking an arriving packet, and dispatching its records. */
#include "recv.h"

#include "fastbox.h"
#include "recovery.h"

TRI_INLINE const tri_record_header_t *first_record(const tri_packet_header_t *header)
{
    return (const tri_record_header_t *) (header + 1);
}

TRI_INLINE const tri_record_header_t *next_record(const tri_record_header_t *record)
{
    return (const tri_record_header_t *) ((const char *) (record + 1)
                                          + tri_wire_align(record->length));
}

static bool record_is_empty(TRI_UNUSED const tri_module_t *module,
                            const tri_record_header_t *record)
{
    return 0 == record->length;
}

static void take_skip(tri_stream_t *stream, const tri_record_header_t *record)
{
    tri_reorder_count(stream, record->position, record->tag);
}

/* The core's own records. Eager messages are handled inline, because they are the fast path. */
static const struct record_handler {
    bool (*is_valid)(const tri_module_t *module, const tri_record_header_t *record);
    void (*handle)(tri_stream_t *stream, const tri_record_header_t *record);
} handlers[TRI_RECORD_KINDS] = {
    [TRI_RECORD_PUT] = {tri_rma_am_record_is_valid, tri_rma_respond_to_chunk},
    [TRI_RECORD_PUT_REPLY] = {tri_rma_am_record_is_valid, tri_rma_am_take_reply},
    [TRI_RECORD_GET] = {tri_rma_am_record_is_valid, tri_rma_respond_to_chunk},
    [TRI_RECORD_GET_REPLY] = {tri_rma_am_record_is_valid, tri_rma_am_take_reply},
    [TRI_RECORD_GET_BY_PUT] = {tri_rma_am_record_is_valid, tri_rma_respond_by_put},
    [TRI_RECORD_GET_BY_PUT_REPLY] = {tri_rma_am_record_is_valid, tri_rma_am_take_reply},
    [TRI_RECORD_ATOMIC] = {tri_rma_am_record_is_valid, tri_rma_respond_to_atomic},
    [TRI_RECORD_ATOMIC_REPLY] = {tri_rma_am_record_is_valid, tri_rma_am_take_reply},
    [TRI_RECORD_DISCONNECT] = {record_is_empty, tri_close_take_disconnect},
    [TRI_RECORD_WIREUP_REQUEST] = {tri_wireup_address_is_valid, tri_wireup_take_address},
    [TRI_RECORD_WIREUP_REPLY] = {tri_wireup_address_is_valid, tri_wireup_take_address},
    [TRI_RECORD_WIREUP_PING] = {tri_wireup_ping_is_valid, tri_wireup_take_ping},
    [TRI_RECORD_FASTBOX] = {tri_shared_offer_is_valid, tri_fastbox_take_offer},
    [TRI_RECORD_BOUNCE_BUFFER] = {tri_shared_offer_is_valid, tri_bounce_take_offer},
    [TRI_RECORD_BOUNCE_REQUEST] = {tri_bounce_request_is_valid, tri_bounce_take_request},
    [TRI_RECORD_SKIP] = {record_is_empty, take_skip},
    [TRI_RECORD_LINK_STOP] = {tri_epoch_stop_is_valid, tri_epoch_take_stop},
    [TRI_RECORD_LINK_DONE] = {record_is_empty, tri_epoch_take_done},
    [TRI_RECORD_LINK_STATUS] = {tri_status_is_valid, tri_status_take},
};

TRI_INLINE bool record_is_eager(const tri_record_header_t *record)
{
    return TRI_RECORD_MESSAGE == record->kind && TRI_TAG_MATCH == record->tag;
}

TRI_INLINE bool record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    if (tri_likely(record_is_eager(record))) {
        return true;
    }
    if (TRI_RECORD_MESSAGE == record->kind) {
        return record->tag < MCA_BTL_TAG_MAX;
    }
    return record->kind < TRI_RECORD_KINDS && NULL != handlers[record->kind].is_valid
           && handlers[record->kind].is_valid(module, record);
}

/* Whether the packet is one eager message and its padding, as most are. */
TRI_INLINE bool packet_is_simple(const tri_packet_header_t *header, size_t length)
{
    const tri_record_header_t *record = first_record(header);

    return length >= TRI_PACKET_OVERHEAD && record_is_eager(record)
           && (uint64_t) length - TRI_PACKET_OVERHEAD - record->length < TRI_WIRE_ALIGN;
}

TRI_INLINE bool packet_is_valid(const tri_module_t *module, const tri_packet_header_t *header,
                                size_t length, bool is_simple)
{
    if (length > module->caps.max_packet || 0 != length % TRI_WIRE_ALIGN) {
        return false;
    }
    if (tri_likely(is_simple)) {
        return true;
    }
    const tri_record_header_t *record = first_record(header);
    for (size_t left = length - sizeof(*header); left > 0; record = next_record(record)) {
        left -= sizeof(*record);
        if (record->length > left || !record_is_valid(module, record)) {
            return false;
        }
        left -= tri_wire_align(record->length);
        if (tri_unlikely(tri_record_is_unnumbered(record->kind))) {
            return 0 == left && record == first_record(header);
        }
    }
    return true;
}

TRI_INLINE tri_stream_t *find_source(tri_context_t *context, tri_lane_t lane,
                                     const tri_packet_header_t *header, size_t length)
{
    tri_stream_t *stream = context->last_source;

    if (tri_unlikely(NULL == stream || tri_peer_name(stream->peer) != header->source
                     || stream->lane != lane || TRI_STREAM_IDLE == stream->state)) {
        stream = tri_stream_of_packet(context, lane, header, length);
        context->last_source = stream;
    }
    return stream;
}

TRI_INLINE void note_ack(tri_stream_t *stream, const tri_packet_header_t *header)
{
    stream->has_received = true;
    tri_stream_note_ack(stream, header->ack & ~(uint32_t) TRI_ACK_REQUEST_MASK);
}

TRI_INLINE void schedule_ack(tri_stream_t *stream, const tri_packet_header_t *header, size_t length)
{
    const uint32_t request = header->ack & TRI_ACK_REQUEST_MASK;

    if (tri_offset_after(stream->ack_sent, stream->peer_ack_wanted)) {
        /* Keeps the two near each other as they wrap around. */
        stream->peer_ack_wanted = stream->ack_sent;
    }
    if (tri_unlikely(0 != request)) {
        const uint32_t wanted = header->sequence + (uint32_t) length - tri_ack_request_lag(request);

        if (tri_offset_after(wanted, stream->peer_ack_wanted)) {
            stream->peer_ack_wanted = wanted;
        }
    }
    if (tri_unlikely(tri_stream_owes_ack(stream) || tri_stream_should_ack(stream))) {
        tri_stream_activate(stream);
    }
}

typedef struct tri_deferred_record {
    struct tri_deferred_record *next;
    tri_stream_t *stream;
    tri_record_header_t header;
    uint64_t body[];
} deferred_record_t;

void tri_defer_record(tri_stream_t *stream, tri_record_header_t header, const void *body)
{
    tri_deferred_t *deferred = &stream->context->deferred;
    deferred_record_t *record = malloc(sizeof(*record) + header.length);

    if (NULL == record) {
        tri_stream_fail(stream, "out of memory for an arriving message");
        return;
    }
    *record = (deferred_record_t){.stream = stream, .header = header};
    memcpy(record->body, body, header.length);
    if (NULL == deferred->first) {
        deferred->first = record;
    } else {
        deferred->last->next = record;
    }
    deferred->last = record;
    deferred->bytes += sizeof(*record) + header.length;
    stream->context->counters.memory += sizeof(*record) + header.length;
}

/* The later steps of a rendezvous have their receive already, so the limit does not stop them. ob1
 * loses a message with TRI_TAG_CID if another thread is adding its communicator. */
static bool thread_may_hand_up(const tri_context_t *context, uint8_t tag, size_t length)
{
    if (TRI_CALLER_PROGRESS != context->caller || !context->progress.may_call_ob1
        || TRI_TAG_CID == tag || !tri_tag_has_handler(tag)) {
        return false;
    }
    return !tri_message_is_numbered(tag, length)
           || (NULL == context->deferred.first
               && context->progress.handed_up < TRI_HANDED_UP_LIMIT);
}

TRI_NOINLINE void tri_deliver_or_defer(tri_stream_t *stream, uint8_t tag, uint16_t position,
                                       const void *message, size_t length)
{
    const tri_record_header_t header = {(uint32_t) length, TRI_RECORD_MESSAGE, tag, position};
    tri_context_t *context = stream->context;
    tri_delivered_t delivered = {0};

    if (!thread_may_hand_up(context, tag, length)) {
        tri_defer_record(stream, header, message);
        return;
    }
    if (tri_message_is_numbered(tag, length)) {
        context->progress.handed_up += TRI_HANDED_UP_OVERHEAD + length;
    }
    const tri_caller_t caller = tri_context_suspend_caller(context);
    tri_deliver_now(context, stream, tag, position, message, length, &delivered);
    tri_context_resume_caller(context, caller);
    tri_delivered_flush(&delivered, stream);
}

static void dispatch_deferred(tri_stream_t *stream, const tri_record_header_t *record)
{
    tri_delivered_t delivered = {0};

    if (TRI_RECORD_MESSAGE != record->kind) {
        handlers[record->kind].handle(stream, record);
        return;
    }
    tri_deliver_now(stream->context, stream, record->tag, record->position, record + 1,
                    record->length, &delivered);
    tri_delivered_flush(&delivered, stream);
}

int tri_deferred_dispatch(tri_context_t *context)
{
    tri_deferred_t *deferred = &context->deferred;
    int count = 0;

    for (; NULL != deferred->first; count++) {
        deferred_record_t *record = deferred->first;

        deferred->first = record->next;
        deferred->bytes -= sizeof(*record) + record->header.length;
        context->counters.memory -= sizeof(*record) + record->header.length;
        context->upcalls++;
        dispatch_deferred(record->stream, &record->header);
        context->upcalls--;
        free(record);
    }
    return count;
}

void tri_deferred_destroy(tri_deferred_t *deferred)
{
    while (NULL != deferred->first) {
        deferred_record_t *record = deferred->first;

        deferred->first = record->next;
        free(record);
    }
}

static TRI_NOINLINE void handle_or_defer(tri_stream_t *stream, const tri_record_header_t *record)
{
    if (TRI_CALLER_SERVICE != stream->context->caller || TRI_RECORD_LINK_STATUS == record->kind) {
        handlers[record->kind].handle(stream, record);
        return;
    }
    tri_defer_record(stream, *record, record + 1);
    if (TRI_RECORD_DISCONNECT == record->kind) {
        atomic_store(&stream->peer->disconnect_is_deferred, true);
    }
}

/* With its tag a constant, an eager message is spared every test of the tag. */
TRI_INLINE void deliver_eager(tri_context_t *context, tri_stream_t *stream,
                              const tri_record_header_t *record, tri_delivered_t *delivered)
{
    tri_deliver(context, stream, TRI_TAG_MATCH, record->position, record + 1, record->length,
                delivered);
}

static TRI_NOINLINE void dispatch_records(tri_context_t *context, tri_stream_t *stream,
                                          const tri_packet_header_t *header, size_t length)
{
    const char *end = (const char *) header + length;
    tri_delivered_t delivered = {0};

    for (const tri_record_header_t *record = first_record(header); (const char *) record != end;
         record = next_record(record)) {
        if (tri_likely(record_is_eager(record))) {
            deliver_eager(context, stream, record, &delivered);
        } else if (TRI_RECORD_MESSAGE == record->kind) {
            tri_deliver(context, stream, record->tag, record->position, record + 1, record->length,
                        &delivered);
        } else {
            handle_or_defer(stream, record);
        }
    }
    tri_delivered_flush(&delivered, stream);
}

/* Returns the stream of a packet that is whole and has our token, or NULL. */
TRI_INLINE tri_stream_t *check_packet(tri_context_t *context, tri_lane_t lane,
                                      const tri_packet_header_t *header, size_t length,
                                      bool is_simple)
{
    if (tri_unlikely(length < sizeof(*header) || header->token != context->token)) {
        if (length < sizeof(*header) || !tri_relay_take_packet(context, header, length)) {
            context->counters.packets_dropped++;
        }
        return NULL;
    }
    tri_stream_t *stream = find_source(context, lane, header, length);
    if (tri_unlikely(NULL == stream)) {
        tri_context_lacks_memory(context, "a new peer");
        return NULL;
    }
    /* The sender is a peer, and would wait for ever for what the packet held. */
    if (tri_unlikely(!packet_is_valid(context->module, header, length, is_simple))) {
        context->counters.packets_dropped++;
        tri_stream_fail(
            stream,
            "a packet of %zu bytes from it is malformed, so the network or the memory of "
            "one host damages data",
            length);
        return NULL;
    }
    return stream;
}

TRI_INLINE void accept_packet(tri_context_t *context, tri_lane_t lane,
                              const tri_packet_header_t *header, size_t length)
{
    const bool is_simple = packet_is_simple(header, length);
    tri_stream_t *stream = check_packet(context, lane, header, length, is_simple);

    if (tri_unlikely(NULL == stream)) {
        return;
    }
    if (context->module->caps.can_share && TRI_LANE_MESSAGES == lane) {
        tri_fastbox_precede_packet(stream, length);
    }
    note_ack(stream, header);
    if (tri_unlikely(sizeof(*header) == length)) {
        tri_reorder_take_credit(stream, header->credit);
    } else if (!is_simple && tri_unlikely(tri_record_is_unnumbered(first_record(header)->kind))) {
        handle_or_defer(stream, first_record(header));
        return;
    } else if (tri_likely(tri_sequence_accept(stream, header->sequence, (uint32_t) length))) {
        schedule_ack(stream, header, length);
    } else {
        return;
    }
    context->counters.packets_received++;
    context->counters.bytes_received += length;

    if (tri_likely(is_simple)) {
        tri_delivered_t delivered = {0};

        deliver_eager(context, stream, first_record(header), &delivered);
        tri_delivered_flush(&delivered, stream);
    } else if (length > sizeof(*header)) {
        dispatch_records(context, stream, header, length);
    }
}

static TRI_COLD bool grow_aligned_packet(tri_context_t *context, size_t length)
{
    const size_t capacity = tri_max(length, TRI_KIB);
    void *grown = realloc(context->aligned_packet, capacity);

    if (NULL == grown) {
        tri_context_lacks_memory(context, "an arriving packet");
        return false;
    }
    context->counters.memory += capacity - context->aligned_capacity;
    context->aligned_packet = grown;
    context->aligned_capacity = capacity;
    return true;
}

/* Polls never nest, so one buffer serves. It grows as needed, because on some transports only the
 * small packets behind a handshake are misaligned. */
TRI_INLINE void *aligned_copy(tri_context_t *context, const void *packet, size_t length)
{
    /* One that is too long is refused by its header. */
    const size_t copied = tri_min(length, context->module->caps.max_packet);

    if (tri_unlikely(NULL == context->aligned_packet || copied > context->aligned_capacity)
        && !grow_aligned_packet(context, copied)) {
        return NULL;
    }
    return memcpy(context->aligned_packet, packet, copied);
}

void tri_packet_arrived(tri_worker_t *worker, tri_lane_t lane, void *packet, size_t length)
{
    tri_context_t *context = worker->context;

    tri_assert_locked(context);
    if (0 != (uintptr_t) packet % TRI_WIRE_ALIGN) {
        packet = aligned_copy(context, packet, length);
        if (tri_unlikely(NULL == packet)) {
            return;
        }
    }
    accept_packet(context, lane, packet, length);
}
