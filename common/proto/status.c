/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Status records. A side that waits in vain asks for the peer's, and either may be lost. Between
 * them they repeat all that an ack or a stop would have said, tell of a new epoch, and show whether
 * packets have gone missing on a link that reported nothing.
 */
#include "recovery.h"
#include "recv.h"

/* The first request may have overtaken the packets. The second takes a carrier's other lane. */
enum { MISSES_TO_RETRANSMIT = 2 };

static bool has_old_links(const tri_stream_set_t *set)
{
    return NULL != set->recovery
           && (TRI_LINKS_BROKEN == set->recovery->stage
               || TRI_LINKS_CLOSING == set->recovery->stage);
}

static tri_epoch_t newest_epoch(const tri_stream_set_t *set)
{
    return has_old_links(set) ? set->recovery->next_epoch : set->epoch;
}

static void send_status(tri_stream_set_t *set, unsigned flags, uint16_t serial, unsigned carrier)
{
    tri_stream_t *messages = &set->messages;
    tri_link_status_t status = {.credit = atomic_load(&set->proc->credit), .serial = serial};

    if (TRI_NO_MODULE == carrier
        && (TRI_STREAM_RECOVERING == messages->state || tri_set_has_sent_done(set))) {
        return;
    }
    if (!has_old_links(set)) {
        flags |= TRI_STATUS_HAS_FENCED;
    }
    if (TRI_STREAM_DRAINING == messages->state) {
        flags |= TRI_STATUS_HAS_STOPPED;
    }
    status.flags = (uint16_t) flags;
    TRI_FOR_EACH_LANE (stream, set) {
        status.sent[stream->lane] = stream->sent;
        status.acks[stream->lane] = tri_packet_ack(stream);
    }
    tri_packet_copy_t *copy = tri_packet_copy_make(messages->context,
                                                   TRI_PACKET_OVERHEAD + sizeof(status));
    if (NULL == copy) {
        return;
    }
    tri_record_header_t *record = (tri_record_header_t *) (&copy->header + 1);

    copy->header = (tri_packet_header_t){.source = messages->context->self,
                                         .ack = tri_packet_ack(messages)};
    *record = (tri_record_header_t){sizeof(status), TRI_RECORD_LINK_STATUS, newest_epoch(set), 0};
    memcpy(record + 1, &status, sizeof(status));
    if (TRI_NO_MODULE != carrier) {
        copy->follows_large_packets = (flags & TRI_STATUS_WANTS_REPLY) && set->recovery->misses > 0;
        tri_relay_send(messages, copy, carrier);
    } else {
        tri_backlog_insert_copy(messages, &copy->op);
    }
}

void tri_status_request(tri_recovery_t *recovery)
{
    recovery->awaits_reply = true;
    send_status(recovery->set, TRI_STATUS_WANTS_REPLY, ++recovery->serial, recovery->carrier);
}

/* ---- The peer's status ---- */

bool tri_status_is_valid(TRI_UNUSED const tri_module_t *module, const tri_record_header_t *record)
{
    return sizeof(tri_link_status_t) == record->length;
}

/* Whether we can relay through the module by which a status has come. */
static bool can_answer_through(tri_stream_set_t *set, unsigned carrier)
{
    tri_recovery_t *recovery = tri_recovery_of(set);

    return NULL != recovery && NULL != tri_recovery_route(recovery)
           && TRI_REACH_NONE != recovery->route->rails[carrier].reach;
}

/* Where each side's link is its own affair, ours stays. Replacing it could break the connection on
 * which the peer has just sent everything again. */
static void adopt_epoch(tri_stream_set_t *set, tri_epoch_t epoch)
{
    if (has_old_links(set)) {
        set->recovery->next_epoch = epoch;
        return;
    }
    set->epoch = epoch;
    tri_epoch_free_drain(set);
    TRI_FOR_EACH_LANE (stream, set) {
        if (TRI_STREAM_DRAINING == stream->state) {
            stream->state = TRI_STREAM_READY;
        }
    }
    tri_set_request_review(set);
    if (TRI_STREAM_READY == set->messages.state && NULL != set->recovery) {
        tri_recovery_retransmit(set->recovery);
    }
}

static void follow_epoch(tri_stream_set_t *set, tri_epoch_t epoch, unsigned carrier)
{
    const tri_module_t *module = set->messages.context->module;

    if (module->resumes && module->caps.hides_connections
        && (TRI_NO_MODULE == carrier || tri_recovery_is_relayed(set->recovery))) {
        adopt_epoch(set, epoch);
    } else if (!tri_recovery_follow(set, epoch) && !tri_set_has_sent_done(set)) {
        tri_stream_fail(&set->messages, "the peer has lost the connection");
    }
}

/* The peer has left the rail. Unless our link has been made since, we take its word. */
static void note_relayed(tri_recovery_t *recovery, unsigned carrier)
{
    if (TRI_LINKS_IN_USE == recovery->stage) {
        tri_stall_suspect(recovery);
    } else if (!tri_recovery_is_relayed(recovery)) {
        tri_recovery_reset_sockets(recovery);
        tri_recovery_use_carrier(recovery, carrier);
    }
    tri_recovery_confirm_carrier(recovery);
}

static void note_loss(tri_recovery_t *recovery)
{
    if (!tri_recovery_is_relayed(recovery)) {
        recovery->set->messages.context->counters.reconnections++;
    }
    if (!tri_recovery_is_relayed(recovery) && !recovery->set->has_drain
        && tri_coarse_now_ns() >= recovery->quiet_until && NULL != tri_recovery_health(recovery)) {
        tri_health_note(recovery->health, TRI_RAIL_RESET, recovery->set->node.key,
                        "its TCP connection ended with packets under way");
    }
    tri_recovery_retransmit(recovery);
}

static void take_reply(tri_recovery_t *recovery, const tri_link_status_t *reply, unsigned carrier)
{
    const bool may_lose = tri_recovery_is_relayed(recovery)
                          || (tri_recovery_module(recovery)->caps.hides_connections
                              && TRI_LINKS_IN_USE == recovery->stage);

    if (TRI_NO_MODULE == carrier) {
        tri_recovery_confirm(recovery);
    }
    if (!recovery->awaits_reply || reply->serial != recovery->serial) {
        return;
    }
    recovery->awaits_reply = false;
    if (!may_lose || !(reply->flags & TRI_STATUS_MISSES_DATA)) {
        recovery->misses = 0;
    } else if (++recovery->misses < MISSES_TO_RETRANSMIT) {
        recovery->next_request = recovery->stalled_ticks + 1;
    } else {
        note_loss(recovery);
    }
}

static unsigned flags_of_reply(const tri_stream_set_t *set, const tri_link_status_t *request)
{
    const tri_stream_t *bulk = set->messages.other_lane;
    const bool misses_data =
        tri_offset_after(request->sent[TRI_LANE_MESSAGES], set->messages.received)
        || tri_offset_after(request->sent[TRI_LANE_BULK], NULL != bulk ? bulk->received : 0);

    return misses_data ? TRI_STATUS_IS_REPLY | TRI_STATUS_MISSES_DATA : TRI_STATUS_IS_REPLY;
}

static void note_fence(tri_recovery_t *recovery, tri_epoch_t epoch)
{
    if (TRI_LINKS_IN_USE != recovery->stage && tri_epoch_after(epoch, recovery->broken_epoch)) {
        recovery->is_fenced = true;
        tri_set_request_review(recovery->set);
    }
}

void tri_status_take(tri_stream_t *source, const tri_record_header_t *record)
{
    const tri_link_status_t *status = (const tri_link_status_t *) (record + 1);
    const unsigned carrier = source->context->relay.carrier;
    tri_stream_set_t *set = tri_stream_set(source);

    /* The peer asks again if we cannot answer yet. */
    if (tri_stream_has_ended(&set->messages)
        || (TRI_NO_MODULE != carrier && source->context->module->resumes
            && !can_answer_through(set, carrier))) {
        return;
    }
    TRI_FOR_EACH_LANE (stream, set) {
        tri_stream_note_ack(stream, status->acks[stream->lane]);
    }
    tri_reorder_take_credit(source, status->credit);
    if (tri_epoch_after(record->tag, newest_epoch(set))) {
        follow_epoch(set, record->tag, carrier);
    }
    tri_recovery_t *recovery = set->recovery;
    if (tri_stream_has_ended(&set->messages) || (TRI_NO_MODULE != carrier && NULL == recovery)) {
        return;
    }
    if (TRI_NO_MODULE != carrier) {
        note_relayed(recovery, carrier);
    }
    if (NULL != recovery && (status->flags & TRI_STATUS_HAS_FENCED)) {
        note_fence(recovery, record->tag);
    }
    if ((status->flags & TRI_STATUS_HAS_STOPPED) && record->tag == set->epoch) {
        tri_epoch_recall_stop(set, status->sent);
    }
    if (NULL != recovery && (status->flags & TRI_STATUS_IS_REPLY)) {
        take_reply(recovery, status, carrier);
    }
    if (status->flags & TRI_STATUS_WANTS_REPLY) {
        const bool uses_own_carrier = TRI_NO_MODULE == carrier && NULL != recovery;

        /* Our first request on a new link may have come before the peer could answer on it. */
        if (uses_own_carrier && recovery->failures > 0
            && !source->context->module->caps.hides_connections) {
            recovery->awaits_reply = false;
        }
        send_status(set, flags_of_reply(set, status), status->serial,
                    uses_own_carrier ? recovery->carrier : carrier);
    }
}
