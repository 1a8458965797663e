/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Closing a socket that holds unread data resets it, and can destroy what we sent last. So each
 * side sends a disconnect, and closes once the peer has acked that or has sent its own.
 *
 * Where streams resume, the disconnects wait for the acks of all else. A peer that has one no
 * longer helps to repair a link, or to relay for another.
 */
#include <sched.h>

#include "recovery.h"
#include "recv.h"

/* How long a peer that has everything but our disconnect gets to answer. It may be outside MPI. */
#define DISCONNECT_WAIT_NS (1000 * TRI_NS_PER_MS)
#define DISCONNECT_PACKET_LENGTH ((uint32_t) TRI_PACKET_OVERHEAD)

typedef struct unfinished {
    size_t disconnects;         /* streams that wait for an ack */
    const tri_stream_t *unsure; /* one that may not have delivered all its data */
    const tri_stream_t *unsent; /* one that has not even posted it all */
    bool has_buffered;          /* one of those may hold sends that we have reported complete */
    bool is_last_call;
    bool awaits_acks;    /* so no disconnect may go yet */
    bool is_interrupted; /* some data has no path, which stops the clock */
} unfinished_t;

static bool has_work(const tri_stream_t *stream)
{
    return tri_stream_has_unposted(stream) || stream->posted > 0;
}

static bool is_in_use(const tri_stream_t *stream)
{
    return NULL != stream && !tri_stream_has_ended(stream) && !tri_stream_is_in_wireup(stream);
}

static bool has_data(const tri_stream_t *stream)
{
    return is_in_use(stream) && !stream->sent_disconnect
           && (tri_stream_has_own_work(stream) || stream->posted > 0);
}

static bool awaits_further_disconnect(const tri_stream_t *stream)
{
    return is_in_use(stream) && 0 != stream->context->index && TRI_LANE_MESSAGES == stream->lane
           && (!stream->sent_disconnect || has_work(stream) || stream->acked != stream->sent);
}

/* No other thread is left, so the other contexts need no lock. */
static bool any_stream(const tri_peer_t *peer, bool (*holds)(const tri_stream_t *))
{
    TRI_FOR_EACH_CONTEXT (context, peer->module) {
        const tri_stream_t *stream = tri_stream_find(context, tri_peer_name(peer));

        if (NULL != stream && (holds(stream) || holds(stream->other_lane))) {
            return true;
        }
    }
    return false;
}

/* Only after all else is complete, since the peer ignores us from the disconnect on. */
static void send_disconnect(tri_stream_t *stream)
{
    /* The bulk lane is visited first. */
    const bool on_both = NULL != stream->other_lane && stream->other_lane->sent_disconnect;
    tri_op_t *op = tri_op_alloc(&stream->context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);

    if (NULL != op) {
        tri_record_set_header(op, TRI_RECORD_DISCONNECT, on_both ? TRI_DISCONNECT_BOTH : 0);
        stream->sent_disconnect = true;
        stream->ack_wanted = stream->sent + DISCONNECT_PACKET_LENGTH;
        tri_backlog_submit(stream, op, false, 0);
    }
}

/* After the first context's disconnect, the peer owes the others no answer. */
static bool is_covered_by_first_context(const tri_stream_t *stream)
{
    const tri_stream_t *first = stream->peer->messages;
    return 0 != stream->context->index && first->sent_disconnect && first->acked == first->sent
           && !has_work(first);
}

/* Returns whether this is the first request of the close. Later ones come from the watchdog. */
static bool request_status_once(tri_recovery_t *recovery)
{
    if (recovery->has_asked_to_close) {
        return false;
    }
    recovery->has_asked_to_close = true;
    tri_status_request(recovery);
    return true;
}

/* A rail that answers probes again may not have carried a retransmission yet. */
static bool awaits_path(const tri_recovery_t *recovery, bool is_down)
{
    return (is_down || tri_coarse_now_ns() < recovery->back_off_end)
           && recovery->lost_ns < tri_recovery_timeout_ns(recovery);
}

static void check_acks(tri_stream_t *stream, void *argument)
{
    unfinished_t *unfinished = argument;
    tri_stream_set_t *set = tri_stream_set(stream);
    tri_recovery_t *recovery = set->recovery;

    if (NULL == recovery || !is_in_use(stream) || set->messages.sent_disconnect
        || (stream->sent == stream->acked && !tri_stream_has_own_work(stream))
        || (set->has_drain && !tri_epoch_has_unacked_data(stream))) {
        return;
    }
    unfinished->awaits_acks = true;
    unfinished->unsure = stream;
    unfinished->is_interrupted |= awaits_path(recovery, recovery->lacks_path);
    if (!tri_stream_has_unposted(stream)) {
        (void) request_status_once(recovery);
    }
}

/* A peer that misses our disconnect, and our last acks with it, would take our end for a death. */
static void await_repair(const tri_stream_t *stream, unfinished_t *unfinished)
{
    const tri_stream_set_t *set = tri_stream_set(stream);
    tri_recovery_t *recovery = set->recovery;

    if (NULL == recovery || tri_stream_has_ended(&set->messages)
        || TRI_PROC_CLOSED == atomic_load(&set->proc->state)
        || (set->messages.sent_disconnect && !tri_set_has_unacked(set))) {
        return;
    }
    /* The carrier's disconnect covers this set. A status gives it a link, if it was evicted. */
    if (tri_recovery_is_relayed(recovery)) {
        unfinished->disconnects += request_status_once(recovery);
        return;
    }
    unfinished->disconnects += TRI_STREAM_RECOVERING == stream->state;
    unfinished->is_interrupted |= awaits_path(recovery, recovery->is_silent);
}

static void advance_close(tri_stream_t *stream, void *argument)
{
    unfinished_t *unfinished = argument;

    if (tri_stream_is_in_wireup(stream) || tri_peer_is_self(stream->peer)) {
        return;
    }
    if (TRI_STREAM_CLOSED == stream->state) {
        /* Our ack of its disconnect may not have left yet. */
        unfinished->disconnects += stream->is_active || stream->posted > 0;
        return;
    }
    await_repair(stream, unfinished);
    if (TRI_STREAM_RECOVERING == stream->state && tri_stream_has_own_work(stream)) {
        unfinished->unsent = stream;
    }
    /* The peer answers the stop, or sends its disconnect. Queued work then needs a new link. */
    if (tri_stream_set(stream)->has_drain && TRI_STREAM_FAILED != stream->state) {
        unfinished->disconnects++;
        if (has_work(stream)) {
            unfinished->unsent = stream;
        } else if (stream->context->module->caps.buffers_sends
                   && tri_epoch_has_unacked_data(stream)) {
            unfinished->unsure = stream;
        }
        return;
    }
    if (TRI_STREAM_READY != stream->state && TRI_STREAM_CONNECTING != stream->state) {
        return;
    }
    unfinished->has_buffered |= stream->context->service.buffered_bytes > 0;
    if (!stream->sent_disconnect && any_stream(stream->peer, has_data)) {
        unfinished->unsent = stream;
        return;
    }
    if (!stream->sent_disconnect && unfinished->awaits_acks) {
        unfinished->disconnects++;
        return;
    }
    /* The first context's disconnect covers all, so the peer may close before it reads the rest.
     */
    if (!stream->sent_disconnect && 0 == stream->context->index && !unfinished->is_last_call
        && any_stream(stream->peer, awaits_further_disconnect)) {
        unfinished->disconnects++;
        return;
    }
    /* A lane that carried only RDMA has nothing to lose. */
    if (TRI_LANE_MESSAGES != stream->lane && stream->acked == stream->sent) {
        return;
    }
    if (!stream->sent_disconnect) {
        send_disconnect(stream);
    }
    unfinished->disconnects += has_work(stream) || stream->acked != stream->sent;
    if (stream->sent - stream->acked <= DISCONNECT_PACKET_LENGTH) {
        return;
    }
    /* Injects have no completion of their own, and may be stuck ahead of the disconnect. */
    if (stream->posted > 0) {
        unfinished->unsent = stream;
    } else if (((stream->context->module->caps.buffers_sends || stream->context->module->resumes)
                && !is_covered_by_first_context(stream))
               || has_work(stream)) {
        unfinished->unsure = stream;
    }
}

static void visit_all(tri_component_t *component, tri_stream_visit_fn_t visit,
                      unfinished_t *unfinished)
{
    for (size_t i = 0; i < component->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
            tri_context_lock(context);
            tri_streams_visit(context, visit, unfinished);
            tri_context_unlock(context);
        }
    }
}

/* How long the close has taken, without the time for which a path was interrupted. */
typedef struct close_clock {
    uint64_t limit_ns;
    uint64_t waited_ns;
    uint64_t disconnecting_ns; /* of that, since the disconnects could go */
} close_clock_t;

static unfinished_t advance_all_closes(tri_component_t *component, const close_clock_t *clock)
{
    unfinished_t unfinished = {.is_last_call = clock->disconnecting_ns > DISCONNECT_WAIT_NS / 2};

    tri_component_progress(component);
    visit_all(component, check_acks, &unfinished);
    /* The end of the limit is kept for the disconnects. */
    if (clock->waited_ns + tri_min(DISCONNECT_WAIT_NS, clock->limit_ns / 2) >= clock->limit_ns
        && !unfinished.is_interrupted) {
        unfinished.awaits_acks = false;
    }
    visit_all(component, advance_close, &unfinished);
    return unfinished;
}

static bool should_wait(const unfinished_t *unfinished, const close_clock_t *clock)
{
    /* Without the buffer, those sends would have waited for their receiver without a limit. */
    if (clock->waited_ns >= clock->limit_ns && !unfinished->has_buffered
        && !unfinished->is_interrupted) {
        return false;
    }
    return NULL != unfinished->unsent || NULL != unfinished->unsure
           || (unfinished->disconnects > 0 && clock->disconnecting_ns < DISCONNECT_WAIT_NS);
}

void tri_component_drain(tri_component_t *component)
{
    close_clock_t clock = {.limit_ns = component->settings.drain_timeout_ms * TRI_NS_PER_MS};
    unfinished_t unfinished;

    if (component->is_closing) {
        return;
    }
    tri_component_begin_closing(component);
    component->only_context = NULL;
    /* A provider with a thread of its own may not have sent an inject by the time we close. */
    for (size_t i = 0; i < component->module_count; i++) {
        component->modules[i]->caps.inject_size = 0;
    }
    for (uint64_t before = tri_now_ns();;) {
        unfinished = advance_all_closes(component, &clock);
        if (!should_wait(&unfinished, &clock)) {
            break;
        }
        sched_yield();

        const uint64_t now = tri_now_ns();
        /* What is left of the wait may be too little to repair a link that has just returned. */
        if (unfinished.is_interrupted) {
            clock.disconnecting_ns = 0;
        } else {
            clock.waited_ns += now - before;
            clock.disconnecting_ns += unfinished.awaits_acks ? 0 : now - before;
        }
        before = now;
    }
    tri_health_tell_news(component);

    /* No cause for alarm: the system has the data, and the peer may simply be outside MPI. */
    if (NULL != unfinished.unsure) {
        tri_verbose(component, TRI_VERBOSE_DEVICES, "rank %u has not confirmed our last messages",
                    tri_name_rank(tri_peer_name(unfinished.unsure->peer)));
    }
    const tri_stream_t *stream = unfinished.unsent;
    if (NULL != stream) {
        tri_warn(component, stream->context->module->caps.name,
                 "complete all communication before finalizing, or raise btl_*_drain_timeout",
                 "rank %u finalized with data that rank %u had not taken after %zu ms",
                 tri_name_rank(component->runtime->self),
                 tri_name_rank(tri_peer_name(stream->peer)), component->settings.drain_timeout_ms);
    }
}

static void close_both_lanes(tri_stream_t *messages)
{
    if (NULL != messages) {
        tri_stream_close(messages);
    }
    if (NULL != messages && NULL != messages->other_lane) {
        tri_stream_close(messages->other_lane);
    }
}

/* A disconnect on the message lane covers both lanes, and in the first context for all. */
void tri_close_take_disconnect(tri_stream_t *source, const tri_record_header_t *record)
{
    tri_stream_set_t *set = tri_stream_set(source);

    set->closed_lanes |= 1U << source->lane;
    if (TRI_LANE_MESSAGES == source->lane && TRI_DISCONNECT_BOTH != record->tag) {
        set->closed_lanes |= 1U << TRI_LANE_BULK;
    }
    if (TRI_STREAM_IDLE == source->state) {
        tri_stream_connect(source);
    }
    if (TRI_LANE_MESSAGES != source->lane) {
        tri_stream_close(source);
        return;
    }
    close_both_lanes(source);
    TRI_FOR_EACH_CONTEXT (context, source->context->module) {
        if (0 == source->context->index && 0 != context->index) {
            tri_context_lock(context);
            close_both_lanes(tri_stream_find(context, tri_peer_name(source->peer)));
            tri_context_unlock(context);
        }
    }
}
