/* SPDX-License-Identifier: BSD-3-Clause */
/* Arriving packets: checked whole, then dispatched record by record. */
#include "receive.h"

#include "../core/peer.h"
#include "../rma/software.h"
#include "../thread/invite.h"
#include "../transport.h"
#include "backlog.h"

TRI_INLINE const tri_record_header_t *next_record(const tri_record_header_t *record)
{
    return (const tri_record_header_t *) ((const char *) (record + 1)
                                          + tri_wire_align(record->length));
}

TRI_INLINE bool record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    if (tri_likely(TRI_RECORD_MESSAGE == record->kind)) {
        /* The upper layer unregisters its handlers before we close. */
        return tri_tag_has_handler(record->tag) || module->instance->closing;
    }
    if (TRI_RECORD_GOODBYE == record->kind) {
        return 0 == record->length;
    }
    return record->kind >= TRI_RECORD_INVITATION ? tri_invite_record_is_valid(module, record)
                                                 : tri_software_record_is_valid(module, record);
}

TRI_INLINE bool packet_is_valid(const tri_module_t *module, const tri_packet_header_t *header,
                                size_t length)
{
    if (length < sizeof(*header) || length > module->caps.max_packet || 0 != length % TRI_WIRE_ALIGN
        || header->token != module->instance->token) {
        return false;
    }
    const char *end = (const char *) header + length;
    for (const tri_record_header_t *record = (const tri_record_header_t *) (header + 1);
         (const char *) record != end; record = next_record(record)) {
        if (record->length > (size_t) (end - (const char *) (record + 1))
            || !record_is_valid(module, record)) {
            return false;
        }
    }
    return true;
}

TRI_INLINE tri_conn_t *find_source(tri_context_t *context, tri_name_t source, tri_lane_t lane)
{
    tri_conn_t *conn = context->last_source;

    if (tri_unlikely(NULL == conn || tri_peer_name(conn->peer) != source || conn->lane != lane
                     || TRI_CONN_IDLE == conn->state)) {
        conn = tri_conn_accept(context, source, lane);
        context->last_source = conn;
    }
    return conn;
}

/* Packets may overtake each other, so an offset is believed only if it moves forward. */
TRI_INLINE void note_offsets(tri_conn_t *conn, const tri_packet_header_t *header, size_t length)
{
    conn->has_heard = true;
    conn->received += length > sizeof(*header) ? (uint32_t) length : 0;
    if (tri_offset_after(header->awaited, conn->peer_awaited)) {
        conn->peer_awaited = header->awaited;
    } else if (tri_offset_after(conn->reported, conn->peer_awaited)) {
        /* Keeps the two near each other as they wrap around. */
        conn->peer_awaited = conn->reported;
    }
    if (header->received - conn->confirmed - 1 < conn->sent - conn->confirmed) {
        tri_backlog_confirm(conn, header->received);
    }
    if (tri_unlikely(tri_conn_owes_confirmation(conn) || tri_conn_should_confirm(conn))) {
        tri_conn_activate(conn);
    }
}

static TRI_COLD void deliver_with_slack(tri_conn_t *conn, const void *message, size_t length)
{
    uint64_t copy[TRI_CID_HANDLER_REACH / sizeof(uint64_t)] = {0};

    memcpy(copy, message, length);
    tri_call_handler(&conn->context->module->btl, conn->peer, TRI_TAG_CID, copy, length);
}

TRI_INLINE void hand_up(tri_context_t *context, tri_conn_t *conn, uint8_t tag, const void *message,
                        size_t length)
{
    context->counters.messages_received++;
    if (tri_unlikely(TRI_TAG_MATCH != tag)) {
        conn->may_await |= tri_message_is_in_exchange(tag, message, length);
    }
    tri_context_unlock(context);
    if (tri_unlikely(TRI_TAG_CID == tag && length < TRI_CID_HANDLER_REACH)) {
        deliver_with_slack(conn, message, length);
    } else {
        tri_call_handler(&context->module->btl, conn->peer, tag, (void *) message, length);
    }
    tri_context_lock(context);
}

void tri_message_deliver(tri_conn_t *conn, uint8_t tag, const void *message, size_t length)
{
    hand_up(conn->context, conn, tag, message, length);
}

TRI_INLINE void deliver(tri_context_t *context, tri_conn_t *conn, uint8_t tag, const void *message,
                        size_t length)
{
    if (tri_unlikely(context->is_helped)) {
        tri_watch_keep_message(conn, tag, message, length);
    } else {
        hand_up(context, conn, tag, message, length);
    }
}

static void leave_both_lanes(tri_conn_t *messages)
{
    if (NULL != messages) {
        tri_conn_leave(messages);
    }
    if (NULL != messages && NULL != messages->other_lane) {
        tri_conn_leave(messages->other_lane);
    }
}

/* A goodbye on the message lane speaks for both lanes, and in the first context for all. */
static TRI_COLD void note_goodbye(tri_conn_t *source)
{
    if (TRI_CONN_IDLE == source->state) {
        tri_conn_connect(source);
    }
    if (TRI_LANE_MESSAGES != source->lane) {
        tri_conn_leave(source);
        return;
    }
    leave_both_lanes(source);
    TRI_FOR_EACH_CONTEXT (context, source->context->module) {
        if (0 == source->context->index && 0 != context->index) {
            tri_context_lock(context);
            leave_both_lanes(tri_conn_find(context, tri_peer_name(source->peer)));
            tri_context_unlock(context);
        }
    }
}

static TRI_NOINLINE void take_own_record(tri_conn_t *conn, const tri_record_header_t *record)
{
    if (TRI_RECORD_GOODBYE == record->kind) {
        note_goodbye(conn);
    } else if (record->kind >= TRI_RECORD_INVITATION) {
        tri_invite_receive(conn, record);
    } else {
        tri_software_receive(conn, record);
    }
}

TRI_INLINE void accept_packet(tri_context_t *context, tri_lane_t lane,
                              const tri_packet_header_t *header, size_t length)
{
    if (tri_unlikely(!packet_is_valid(context->module, header, length))) {
        context->counters.packets_dropped++;
        return;
    }
    tri_conn_t *conn = find_source(context, header->source, lane);
    if (tri_unlikely(NULL == conn)) {
        tri_context_fail(context, "out of memory for a new peer");
        return;
    }
    context->counters.packets_received++;
    context->counters.bytes_received += length;
    note_offsets(conn, header, length);

    const bool closing = context->module->instance->closing;
    const char *end = (const char *) header + length;
    for (const tri_record_header_t *record = (const tri_record_header_t *) (header + 1);
         (const char *) record != end; record = next_record(record)) {
        if (tri_unlikely(TRI_RECORD_MESSAGE != record->kind)) {
            take_own_record(conn, record);
        } else if (tri_likely(!closing)) {
            deliver(context, conn, record->tag, record + 1, record->length);
        }
    }
}

/* Polls never nest, so one buffer serves. */
static TRI_NOINLINE void *aligned_copy(tri_context_t *context, const void *packet, size_t length)
{
    const size_t capacity = context->module->caps.max_packet;

    if (tri_unlikely(NULL == context->aligned_packet)) {
        context->aligned_packet = malloc(capacity);
        if (NULL == context->aligned_packet) {
            tri_context_fail(context, "out of memory for an arriving packet");
            return NULL;
        }
        context->counters.memory += capacity;
    }
    /* One that is too long is dropped unread. */
    return memcpy(context->aligned_packet, packet, tri_min(length, capacity));
}

void tri_packet_arrived(tri_context_t *context, tri_lane_t lane, void *packet, size_t length)
{
    if (0 != (uintptr_t) packet % TRI_WIRE_ALIGN) {
        packet = aligned_copy(context, packet, length);
        if (tri_unlikely(NULL == packet)) {
            return;
        }
    }
    accept_packet(context, lane, packet, length);
}

/* Without the token, the word names nobody that we have heard from. */
TRI_INLINE tri_conn_t *find_known_source(tri_context_t *context, tri_name_t source)
{
    tri_conn_t *conn = context->last_source;

    if (tri_likely(NULL != conn && tri_peer_name(conn->peer) == source)) {
        return conn;
    }
    context->last_source = tri_conn_find(context, source);
    return context->last_source;
}

void tri_brief_arrived(tri_context_t *context, void *brief, size_t length)
{
    const tri_module_t *module = context->module;
    const tri_brief_header_t *header = (const tri_brief_header_t *) ((char *) brief
                                                                     + sizeof(uint64_t));
    const void *message = header + 1;
    tri_conn_t *conn = NULL;
    uint64_t word;

    if (tri_likely(length >= TRI_BRIEF_OVERHEAD && length <= TRI_BRIEF_MAX)) {
        memcpy(&word, brief, sizeof(word));
        conn = find_known_source(context, word ^ module->instance->token);
    }
    if (tri_unlikely(NULL == conn
                     || !(tri_tag_has_handler(header->tag) || module->instance->closing))) {
        context->counters.packets_dropped++;
        return;
    }
    context->counters.packets_received++;
    context->counters.bytes_received += length;
    if (tri_unlikely(0 != (uintptr_t) message % TRI_WIRE_ALIGN)) {
        message = aligned_copy(context, message, length - TRI_BRIEF_OVERHEAD);
    }
    if (tri_likely(NULL != message && !module->instance->closing)) {
        deliver(context, conn, header->tag, message, length - TRI_BRIEF_OVERHEAD);
    }
}
