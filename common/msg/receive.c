/* SPDX-License-Identifier: BSD-3-Clause */
#include "receive.h"

#include "../core/peer.h"
#include "../rma/software.h"
#include "../thread/invite.h"
#include "../transport.h"
#include "backlog.h"
#include "deliver.h"
#include "inbox.h"
#include "outbox.h"
#include "sequence.h"

TRI_INLINE const tri_record_header_t *next_record(const tri_record_header_t *record)
{
    return (const tri_record_header_t *) ((const char *) (record + 1)
                                          + tri_wire_align(record->length));
}

TRI_INLINE bool record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    if (tri_likely(TRI_RECORD_MESSAGE == record->kind)) {
        return record->tag < MCA_BTL_TAG_MAX;
    }
    if (TRI_RECORD_GOODBYE == record->kind || TRI_RECORD_SKIP == record->kind) {
        return 0 == record->length;
    }
    if (TRI_RECORD_INBOX == record->kind) {
        return module->caps.can_share && sizeof(tri_inbox_offer_t) == record->length;
    }
    return record->kind >= TRI_RECORD_INVITATION ? tri_invite_record_is_valid(module, record)
                                                 : tri_software_record_is_valid(module, record);
}

TRI_INLINE bool packet_is_valid(const tri_module_t *module, const tri_packet_header_t *header,
                                size_t length)
{
    if (length > module->caps.max_packet || 0 != length % TRI_WIRE_ALIGN) {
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

/* Packets may overtake each other, so an ack is believed only if it moves forward. */
TRI_INLINE void note_ack(tri_conn_t *conn, const tri_packet_header_t *header)
{
    const uint32_t ack = header->ack & ~(uint32_t) TRI_ACK_REQUEST_MASK;

    conn->has_heard = true;
    if (ack - conn->confirmed - 1 < conn->sent - conn->confirmed) {
        tri_backlog_confirm(conn, ack);
    }
}

TRI_INLINE void plan_ack(tri_conn_t *conn, const tri_packet_header_t *header, size_t length)
{
    const uint32_t request = header->ack & TRI_ACK_REQUEST_MASK;

    if (tri_offset_after(conn->reported, conn->peer_awaited)) {
        /* Keeps the two near each other as they wrap around. */
        conn->peer_awaited = conn->reported;
    }
    if (tri_unlikely(0 != request)) {
        const uint32_t awaited = header->sequence + (uint32_t) length
                                 - tri_ack_request_lag(request);

        if (tri_offset_after(awaited, conn->peer_awaited)) {
            conn->peer_awaited = awaited;
        }
    }
    if (tri_unlikely(tri_conn_owes_confirmation(conn) || tri_conn_should_confirm(conn))) {
        tri_conn_activate(conn);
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
    } else if (TRI_RECORD_SKIP == record->kind) {
        tri_reorder_count(conn, record->position, record->tag);
    } else if (TRI_RECORD_INBOX == record->kind) {
        tri_outbox_take_offer(tri_conn_messages(conn), (const tri_inbox_offer_t *) (record + 1));
    } else if (record->kind >= TRI_RECORD_INVITATION) {
        tri_invite_receive(conn, record);
    } else {
        tri_software_receive(conn, record);
    }
}

void tri_record_dispatch(tri_conn_t *conn, const tri_record_header_t *record)
{
    if (TRI_RECORD_MESSAGE == record->kind) {
        tri_tally_t tally = {0};

        tri_deliver_now(conn->context, conn, *record, record + 1, &tally);
        tri_tally_finish(&tally, conn);
    } else {
        take_own_record(conn, record);
    }
}

static TRI_NOINLINE void take_or_keep(tri_conn_t *conn, const tri_record_header_t *record)
{
    if (TRI_CALLER_SERVICE != conn->context->caller) {
        take_own_record(conn, record);
        return;
    }
    tri_kept_add(conn, *record, record + 1);
    if (TRI_RECORD_GOODBYE == record->kind) {
        atomic_store(&conn->peer->goodbye_is_kept, true);
    }
}

/* Returns the connection of a packet that is whole and has our token, or NULL. */
TRI_INLINE tri_conn_t *check_packet(tri_context_t *context, tri_lane_t lane,
                                    const tri_packet_header_t *header, size_t length)
{
    if (tri_unlikely(length < sizeof(*header)
                     || header->token != context->module->instance->token)) {
        context->counters.packets_dropped++;
        return NULL;
    }
    tri_conn_t *conn = find_source(context, header->source, lane);
    if (tri_unlikely(NULL == conn)) {
        tri_context_lacks_memory(context, "a new peer");
        return NULL;
    }
    /* The sender is a peer, and would wait for ever for what the packet held. */
    if (tri_unlikely(!packet_is_valid(context->module, header, length))) {
        context->counters.packets_dropped++;
        tri_conn_fail(conn,
                      "a packet of %zu bytes from it is malformed, so the network or the memory of "
                      "one host damages data",
                      length);
        return NULL;
    }
    return conn;
}

TRI_INLINE void accept_packet(tri_context_t *context, tri_lane_t lane,
                              const tri_packet_header_t *header, size_t length)
{
    tri_conn_t *conn = check_packet(context, lane, header, length);

    if (tri_unlikely(NULL == conn)) {
        return;
    }
    if (context->module->caps.can_share && TRI_LANE_MESSAGES == lane) {
        tri_inbox_precede_packet(conn, length);
    }
    note_ack(conn, header);
    if (tri_unlikely(sizeof(*header) == length)) {
        tri_reorder_take_credit(conn, header->credit);
    } else if (tri_likely(tri_sequence_accept(conn, header->sequence, (uint32_t) length))) {
        plan_ack(conn, header, length);
    } else {
        return;
    }
    context->counters.packets_received++;
    context->counters.bytes_received += length;

    const char *end = (const char *) header + length;
    tri_tally_t tally = {0};
    for (const tri_record_header_t *record = (const tri_record_header_t *) (header + 1);
         (const char *) record != end; record = next_record(record)) {
        if (tri_likely(TRI_RECORD_MESSAGE == record->kind)) {
            tri_deliver(context, conn, *record, record + 1, &tally);
        } else {
            take_or_keep(conn, record);
        }
    }
    tri_tally_finish(&tally, conn);
}

/* Polls never nest, so one buffer serves. */
static TRI_NOINLINE void *aligned_copy(tri_context_t *context, const void *packet, size_t length)
{
    const size_t capacity = context->module->caps.max_packet;

    if (tri_unlikely(NULL == context->aligned_packet)) {
        context->aligned_packet = malloc(capacity);
        if (NULL == context->aligned_packet) {
            tri_context_lacks_memory(context, "an arriving packet");
            return NULL;
        }
        context->counters.memory += capacity;
    }
    /* One that is too long is refused by its header. */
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
