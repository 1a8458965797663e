/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The orderly end of an epoch, in which a context's links to one peer are destroyed. The streams
 * and their sequence numbers go on, and new work connects them again.
 *
 * Either side may begin, or both at once. Each stops posting and sends a stop, which says where its
 * two lanes end. Each sends a done once it has all that the other sent, and its own requests have
 * completed. A side that has sent its done and has the peer's destroys its links. That may lose its
 * done, so the closing of a link stands for the peer's done too. Where streams resume, it may be a
 * failure instead, and is treated as one.
 */
#include "recovery.h"
#include "recv.h"
#include "rma.h"

#define STOP_PACKET_LENGTH \
    ((uint32_t) (TRI_PACKET_OVERHEAD + tri_wire_align(sizeof(tri_link_stop_t))))

tri_drain_t *tri_set_drain(const tri_stream_set_t *set)
{
    tri_map_node_t *node = tri_map_find(&set->messages.context->drains, set->node.key);

    return NULL != node ? tri_container_of(node, tri_drain_t, node) : NULL;
}

static void attach_drain(tri_stream_set_t *set, tri_drain_t *drain)
{
    tri_map_insert(&set->messages.context->drains, &drain->node, set->node.key);
    set->has_drain = true;
}

static void detach_drain(tri_stream_set_t *set, tri_drain_t *drain)
{
    tri_map_remove(&set->messages.context->drains, &drain->node);
    set->has_drain = false;
}

/* Returns NULL without memory. */
static tri_drain_t *find_or_create_drain(tri_stream_set_t *set)
{
    if (set->has_drain) {
        return tri_set_drain(set);
    }
    tri_drain_t *drain = calloc(1, sizeof(*drain));
    if (NULL != drain) {
        attach_drain(set, drain);
    }
    return drain;
}

void tri_epoch_free_drain(tri_stream_set_t *set)
{
    tri_drain_t *drain = tri_set_drain(set);

    if (NULL != drain) {
        detach_drain(set, drain);
        free(drain->address);
        free(drain);
    }
}

void tri_epoch_request_end(tri_stream_set_t *set)
{
    set->wants_new_epoch = !set->is_dormant;
    tri_set_request_review(set);
}

bool tri_epoch_has_unacked_data(const tri_stream_t *stream)
{
    const tri_drain_t *drain = tri_set_drain(tri_stream_set(stream));
    uint32_t end = stream->sent;

    if (TRI_LANE_MESSAGES == stream->lane && drain->sent_stop) {
        end -= STOP_PACKET_LENGTH;
    }
    return tri_offset_after(end, stream->acked);
}

/* ---- The peer's records ---- */

bool tri_epoch_stop_is_valid(TRI_UNUSED const tri_module_t *module,
                             const tri_record_header_t *record)
{
    return sizeof(tri_link_stop_t) == record->length;
}

static void take_stop(tri_stream_set_t *set, tri_epoch_t epoch, const tri_link_stop_t *stop)
{
    tri_stream_t *messages = &set->messages;
    const bool is_for_next = tri_set_has_sent_done(set) && (tri_epoch_t) (set->epoch + 1) == epoch;

    /* A process that is finalizing answers with its disconnect. */
    if (tri_stream_has_ended(messages) || TRI_STREAM_RECOVERING == messages->state
        || (!set->has_drain && messages->context->module->component->is_closing)) {
        return;
    }
    /* After a failure, a stop may be repeated late, or come before the news of its epoch. */
    if (set->epoch != epoch && !is_for_next) {
        if (!messages->context->module->resumes) {
            tri_stream_fail(messages, "it asked to close a link that does not exist");
        }
        return;
    }
    tri_drain_t *drain = find_or_create_drain(set);
    if (NULL == drain) {
        tri_stream_fail(messages, "out of memory");
    } else if (is_for_next) {
        drain->next_stop = *stop;
        drain->has_next_stop = true;
    } else {
        drain->stop = *stop;
        drain->has_stop = true;
        tri_set_request_review(set);
    }
}

void tri_epoch_take_stop(tri_stream_t *source, const tri_record_header_t *record)
{
    take_stop(tri_stream_set(source), record->tag, (const tri_link_stop_t *) (record + 1));
}

void tri_epoch_recall_stop(tri_stream_set_t *set, const uint32_t ends[2])
{
    if (!set->has_drain || !tri_set_drain(set)->has_stop) {
        take_stop(set, set->epoch, &(tri_link_stop_t){.ends = {ends[0], ends[1]}});
    }
}

void tri_epoch_take_done(tri_stream_t *source, const tri_record_header_t *record)
{
    tri_stream_set_t *set = tri_stream_set(source);

    if (set->has_drain && set->epoch == record->tag) {
        tri_set_drain(set)->has_done = true;
    }
}

/* ---- Our own steps ---- */

static bool has_queued_work(tri_stream_set_t *set)
{
    const tri_stream_t *bulk = set->messages.other_lane;

    return tri_stream_has_unposted(&set->messages)
           || (NULL != bulk && tri_stream_has_unposted(bulk));
}

/* A buffered send has been reported complete, a copy may be of what the stop would count as sent,
 * and a put that has started is half posted. */
static bool needs_this_link(const tri_stream_t *stream)
{
    for (tri_op_t *op = stream->backlog.head; NULL != op; op = op->next) {
        if (TRI_OP_BUFFERED == op->kind || TRI_OP_PACKET_COPY == op->kind
            || (tri_op_is_rma(op) && tri_rma_of(op)->transfer.started)) {
            return true;
        }
    }
    return false;
}

static void send_stop(tri_stream_set_t *set, tri_drain_t *drain)
{
    tri_stream_t *messages = &set->messages;
    tri_link_stop_t stop = {.has_more = has_queued_work(set),
                            .is_eviction = TRI_PLACE_EVICTING == set->place};

    if (TRI_STREAM_READY != messages->state) {
        return;
    }
    TRI_FOR_EACH_LANE (stream, set) {
        if (needs_this_link(stream)) {
            return;
        }
        stop.ends[stream->lane] = stream->sent;
    }
    stop.ends[TRI_LANE_MESSAGES] += STOP_PACKET_LENGTH;
    if (TRI_OK
        != tri_backlog_post_ahead(messages, TRI_RECORD_LINK_STOP, set->epoch, &stop,
                                  sizeof(stop))) {
        return;
    }
    drain->sent_stop = true;
    TRI_FOR_EACH_LANE (stream, set) {
        if (TRI_STREAM_READY == stream->state) {
            stream->state = TRI_STREAM_DRAINING;
            stream->max_inject = 0;
        }
    }
}

static void send_done(tri_stream_set_t *set, tri_drain_t *drain)
{
    tri_stream_t *messages = &set->messages;
    const uint32_t *ends = drain->stop.ends;
    const uint32_t bulk_received = NULL != messages->other_lane ? messages->other_lane->received
                                                                : 0;

    if (!drain->has_stop || tri_set_has_posted_requests(set)
        || tri_offset_after(ends[TRI_LANE_MESSAGES], messages->received)
        || tri_offset_after(ends[TRI_LANE_BULK], bulk_received)) {
        return;
    }
    if (TRI_OK == tri_backlog_post_ahead(messages, TRI_RECORD_LINK_DONE, set->epoch, NULL, 0)) {
        drain->sent_done = true;
    }
}

/* The runtime is gone by the time we close, and the next epoch may begin only then. */
static void keep_address(tri_stream_set_t *set, tri_drain_t *drain)
{
    if (NULL != drain->address || 0 != set->messages.context->index || !has_queued_work(set)) {
        return;
    }
    drain->address = malloc(sizeof(*drain->address));
    if (NULL != drain->address && TRI_OK != tri_stream_look_up(&set->messages, drain->address)) {
        free(drain->address);
        drain->address = NULL;
    }
}

/* Both sides have all of the epoch, which ends at `end` in what we receive. */
static void reset_stream(tri_stream_t *stream, uint32_t end)
{
    stream->state = TRI_STREAM_IDLE;
    stream->has_received = false;
    stream->ack_sent = end;
    tri_stream_take_ack(stream, stream->sent);
    /* The peer has sent a packet in the next epoch. */
    if (stream->received != end || stream->has_gaps) {
        tri_stream_set(stream)->is_dormant = false;
    }
    tri_stream_activate(stream);
}

static void end_epoch(tri_stream_set_t *set, tri_drain_t *drain)
{
    tri_stream_t *messages = &set->messages;
    const uint32_t *ends = drain->stop.ends;
    const bool has_more = drain->stop.has_more || tri_set_has_work(set);

    if (TRI_PLACE_EVICTING == set->place) {
        messages->context->counters.evictions++;
    }
    set->is_evicted = TRI_PLACE_EVICTING == set->place || drain->stop.is_eviction;
    /* Work needs a link at once, if only so that the failure detector watches the peer. */
    set->is_dormant = !has_more;
    TRI_FOR_EACH_LANE (stream, set) {
        reset_stream(stream, ends[stream->lane]);
    }
    /* A removed proc is released once its last work has gone, in a further epoch if need be. */
    set->wants_new_epoch = set->is_removed && has_more;
    set->is_removed = set->wants_new_epoch;
    detach_drain(set, drain);
    tri_set_disconnect(set);

    TRI_FOR_EACH_LANE (stream, set) {
        /* The work for which the address was kept may have left before the stop. */
        if (NULL != drain->address && has_more
            && (stream == messages || tri_stream_has_unposted(stream))) {
            tri_stream_connect_to(stream, drain->address);
        }
    }
    free(drain->address);
    if (drain->has_next_stop) {
        *drain = (tri_drain_t){.has_stop = true, .stop = drain->next_stop};
        attach_drain(set, drain);
    } else {
        free(drain);
    }
}

/* The lanes cannot agree on an end if one has failed, so the other fails too. */
static void fail_with_other_lane(tri_stream_set_t *set)
{
    TRI_FOR_EACH_LANE (stream, set) {
        if (NULL != stream->other_lane && TRI_STREAM_FAILED == stream->other_lane->state
            && !tri_stream_has_ended(stream)) {
            tri_stream_fail(stream, "%s", tri_stream_failure(stream));
        }
    }
}

static void begin_drain(tri_stream_set_t *set)
{
    /* tri_link_up asks for the next review. */
    if (TRI_STREAM_READY != set->messages.state) {
        return;
    }
    const bool is_idle = !tri_set_has_work(set) && !tri_set_has_posted_requests(set);
    tri_drain_t *drain = is_idle ? find_or_create_drain(set) : NULL;

    if (NULL == drain) {
        tri_set_request_review(set);
        return;
    }
    drain->is_for_removal = set->is_removed;
}

void tri_epoch_advance(tri_stream_set_t *set)
{
    const tri_context_t *context = set->messages.context;

    tri_assert(!context->polling && TRI_CALLER_SERVICE != context->caller);
    /* MPI_Finalize removes every proc, and then sends disconnects in place of this. */
    if (!set->has_drain && set->wants_new_epoch && !context->module->component->is_closing) {
        begin_drain(set);
    }
    tri_drain_t *drain = tri_set_drain(set);
    if (NULL == drain) {
        return;
    }
    fail_with_other_lane(set);
    tri_set_request_review(set);
    const tri_stream_t *bulk = set->messages.other_lane;
    if (tri_stream_has_ended(&set->messages) || (NULL != bulk && tri_stream_has_ended(bulk))) {
        return;
    }
    tri_stream_watch(&set->messages);
    if (!drain->sent_stop) {
        send_stop(set, drain);
    } else if (!drain->sent_done) {
        send_done(set, drain);
    } else if (!drain->has_done && 0 != set->down_lanes
               && tri_recovery_begin(set,
                                     "the link closed before the peer had confirmed its end")) {
        return;
    } else if ((drain->has_done || 0 != set->down_lanes) && !tri_set_has_posted_requests(set)) {
        end_epoch(set, drain);
        return;
    }
    keep_address(set, drain);
}
