/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a tick does for a set that waits. If no ack has come for a while, it asks for the peer's
 * status and has the rail probed. It leaves a silent rail for one that answers, and fails the set
 * when it has had no path for peer_timeout.
 */
#include <errno.h>

#include "recovery.h"

/* In ticks. */
enum {
    STALL_TO_REQUEST = 2,
    STALL_TO_PROBE = 3,
    REQUEST_INTERVAL_MAX = 16,
    STALL_TO_TEST_SOCKETS = 8,
    SILENT_SOCKETS_INTERVAL = 40,
    CLOSING_TO_RESET = 20,
    DONE_IS_OVERDUE = 5,
    DONE_IS_LOST = 20,
    ANSWER_IS_FRESH = 6,
    DEATH_CHECKS = 20, /* after each failure */
};

/* After this many links in a row, or one that does not come up, another rail is better, although
 * this one answers probes. */
enum { FAILURES_TO_LEAVE = 3 };

void tri_stall_suspect(tri_recovery_t *recovery)
{
    if (0 == recovery->suspected_at) {
        recovery->suspected_at = tri_coarse_now_ns();
    }
    tri_stream_watch(&recovery->set->messages);
}

static uint64_t ticks(const tri_recovery_t *recovery, unsigned count)
{
    return count * tri_tick_ns(tri_recovery_module(recovery)->component);
}

static bool lane_waits(const tri_stream_t *stream)
{
    return stream->sent != stream->acked || stream->posted > 0 || tri_stream_has_unposted(stream)
           || TRI_STREAM_CONNECTING == stream->state;
}

/* Returns whether the set has been idle since the last tick, and has nothing to wait for. */
static bool count_stall(tri_recovery_t *recovery)
{
    const bool set_waits = recovery->set->has_drain || recovery->failures > 0;
    bool is_stalled = false;
    bool has_moved = false;

    TRI_FOR_EACH_LANE (stream, recovery->set) {
        if (stream->acked != recovery->acked[stream->lane]) {
            has_moved = true;
        } else if (lane_waits(stream)) {
            is_stalled = true;
        }
        recovery->acked[stream->lane] = stream->acked;
    }
    if (is_stalled || (set_waits && !has_moved)) {
        recovery->stalled_ticks++;
        return false;
    }
    recovery->stalled_ticks = 0;
    recovery->back_off_end = 0;
    recovery->next_request = 0;
    recovery->misses = 0;
    return !has_moved && 0 == recovery->suspected_at;
}

/* ---- Status requests ---- */

static bool needs_status(const tri_recovery_t *recovery)
{
    const tri_stream_set_t *set = recovery->set;

    if (tri_set_has_unacked(set) || tri_stream_has_blocked(&set->messages)) {
        return true;
    }
    if (tri_recovery_is_relayed(recovery)) {
        return !recovery->is_fenced;
    }
    /* A get may wait on a socket that the peer has reset, which only a packet would show. */
    if (tri_recovery_module(recovery)->caps.hides_connections && tri_set_has_posted_requests(set)) {
        return true;
    }
    return recovery->failures > 0 || TRI_STREAM_DRAINING == set->messages.state;
}

/* Where nothing is lost without an error, one request waits for as long as the peer computes. */
static void request_status_if_due(tri_recovery_t *recovery)
{
    const tri_stream_t *messages = &recovery->set->messages;
    const bool is_relayed = tri_recovery_is_relayed(recovery);
    const bool may_be_lost = is_relayed || tri_recovery_module(recovery)->caps.hides_connections;
    const bool link_is_clear = tri_stream_carries_acks(messages)
                               && !tri_backlog_has_copies(messages);

    if (recovery->stalled_ticks < tri_max(STALL_TO_REQUEST, recovery->next_request)
        || !needs_status(recovery) || !(is_relayed || link_is_clear)
        || (recovery->awaits_reply && !may_be_lost)) {
        return;
    }
    recovery->next_request = recovery->stalled_ticks
                             + (unsigned) tri_min(recovery->stalled_ticks, REQUEST_INTERVAL_MAX);
    tri_status_request(recovery);
}

/* The pauses double, since the peer may simply be computing. */
static void test_sockets_if_due(tri_recovery_t *recovery)
{
    const tri_stream_t *messages = &recovery->set->messages;
    const bool is_refused = 0 != recovery->stalled_ticks && tri_stream_carries_acks(messages)
                            && 0 == messages->posted && !tri_queue_is_empty(&messages->backlog);

    recovery->refused_ticks = is_refused ? recovery->refused_ticks + 1 : 0;
    if (recovery->refused_ticks >= STALL_TO_TEST_SOCKETS
        && 0 == (recovery->refused_ticks & (recovery->refused_ticks - 1))) {
        tri_recovery_ask_to_test_sockets(recovery);
    }
}

/* After our done nothing can be asked or repeated, so only a new link brings back a lost packet. A
 * rank outside MPI has yet to read the peer's done, and needs one only for what is not acked. */
static bool done_is_overdue(const tri_recovery_t *recovery)
{
    const tri_stream_set_t *set = recovery->set;
    const tri_context_t *context = set->messages.context;
    const bool may_be_lost = context->module->caps.hides_connections || 0 != set->down_lanes;

    return recovery->stalled_ticks >= (may_be_lost ? DONE_IS_OVERDUE : DONE_IS_LOST)
           && tri_set_has_sent_done(set) && !tri_set_drain(set)->has_done
           && (TRI_CALLER_SERVICE != context->caller || tri_set_has_unacked(set));
}

/* ---- Other rails ---- */

typedef enum prospect {
    PROSPECT_NONE,
    PROSPECT_UNPROVEN,
    PROSPECT_HELD_DOWN,
    PROSPECT_GOOD
} prospect_t;

static bool could_carry(const tri_recovery_t *recovery, const tri_module_t *other)
{
    const tri_module_t *own = tri_recovery_module(recovery);
    const tri_rail_t rail = recovery->route->rails[other->device->index];

    return other != own && other->resumes && TRI_REACH_NONE != rail.reach && rail.remote_resumes
           && !rail.same_host && other->caps.max_packet >= own->caps.max_packet;
}

/* Probes the other rail, where that can tell anything. */
static prospect_t check_carrier(const tri_recovery_t *recovery, const tri_module_t *other,
                                uint64_t now)
{
    if (!could_carry(recovery, other)) {
        return PROSPECT_NONE;
    }
    const unsigned index = other->device->index;
    const tri_address_entry_t *remote = tri_recovery_remote(recovery, index);
    const bool is_probed = 0 != remote->ip.version && recovery->set->keepalive.is_reachable;
    tri_health_t *health = tri_health_find(other->device, &remote->keepalive.ip);

    if (NULL == health) {
        return PROSPECT_NONE;
    }
    const tri_health_view_t rail = tri_health_check(health, is_probed ? remote->keepalive.port : 0,
                                                    now);
    if (rail.is_broken || rail.silent_ns >= ticks(recovery, TRI_SILENCE_TO_LEAVE)) {
        return PROSPECT_NONE;
    }
    if (is_probed && rail.answered_at + ticks(recovery, ANSWER_IS_FRESH) < now) {
        return PROSPECT_UNPROVEN;
    }
    return rail.is_held_down ? PROSPECT_HELD_DOWN : PROSPECT_GOOD;
}

/* Returns the fastest of the best prospects, or TRI_NO_MODULE. The search starts at a place that
 * depends on the peer, which spreads the peers over equal rails. */
static unsigned find_carrier(const tri_recovery_t *recovery, uint64_t now)
{
    const tri_component_t *component = tri_recovery_module(recovery)->component;
    unsigned best = TRI_NO_MODULE;
    uint64_t best_score = 0;

    for (size_t i = 0; i < component->module_count; i++) {
        const tri_module_t *other =
            component->modules[(i + recovery->set->node.key) % component->module_count];
        const prospect_t prospect = check_carrier(recovery, other, now);
        const uint64_t score = (uint64_t) prospect << 32 | other->device->bandwidth;

        if (prospect > PROSPECT_UNPROVEN && score > best_score) {
            best = other->device->index;
            best_score = score;
        }
    }
    return best;
}

/* ---- Our own rail ---- */

static void describe_silence(const tri_health_view_t *rail, char *cause, size_t size)
{
    snprintf(cause, size, "probes got no answer (%s)",
             strerror(0 != rail->error ? rail->error : ETIMEDOUT));
}

static void seek_carrier(tri_recovery_t *recovery, const tri_health_view_t *rail, uint64_t now)
{
    const bool is_silent = rail->silent_ns >= ticks(recovery, TRI_SILENCE_TO_LEAVE);
    const unsigned failures_to_leave = tri_recovery_trusts_probes(recovery) ? FAILURES_TO_LEAVE : 1;
    const bool keeps_failing = TRI_LINKS_IN_USE != recovery->stage
                               && (recovery->failures >= failures_to_leave
                                   || recovery->lost_ns >= ticks(recovery, TRI_SILENCE_TO_WARN));
    char cause[128];

    if (!keeps_failing && rail->silent_ns < ticks(recovery, TRI_SILENCE_TO_DOUBT)) {
        return;
    }
    const unsigned carrier = find_carrier(recovery, now);
    if (TRI_NO_MODULE == carrier || !(is_silent || keeps_failing)) {
        return;
    }
    describe_silence(rail, cause, sizeof(cause));
    if (TRI_LINKS_IN_USE == recovery->stage && !tri_recovery_begin(recovery->set, cause)) {
        return;
    }
    if (is_silent) {
        tri_recovery_reset_sockets(recovery);
    }
    recovery->was_silent = false;
    tri_recovery_use_carrier(recovery, carrier);
}

/* With no other rail, the link stays for as long as it lasts, and so its atomics survive. But TCP
 * has lengthened its pauses meanwhile, so a new connection is the faster way back. */
static void wait_for_rail(tri_recovery_t *recovery, const tri_health_view_t *rail)
{
    char cause[128];

    if (!recovery->was_silent && rail->silent_ns >= ticks(recovery, TRI_SILENCE_TO_WARN)) {
        recovery->was_silent = true;
        describe_silence(rail, cause, sizeof(cause));
        tri_health_note(recovery->health, TRI_RAIL_SILENT, recovery->set->node.key, cause);
    }
    if (!recovery->was_silent || 0 != rail->silent_ns) {
        return;
    }
    recovery->was_silent = false;
    if (tri_recovery_module(recovery)->caps.hides_connections) {
        tri_recovery_reset_sockets(recovery);
        (void) tri_recovery_begin(recovery->set, "the rail was silent");
    }
    /* The user has been told of this outage. */
    recovery->needs_warning = false;
    recovery->quiet_until = tri_coarse_now_ns() + ticks(recovery, TRI_SILENCE_TO_WARN);
}

/* A firewall that has forgotten a connection, or a dead member of a bond, drops only some flows.
 * TCP would try for a quarter of an hour. The new connection has other ports. */
static void replace_silent_sockets(tri_recovery_t *recovery)
{
    if (!recovery->is_silent && 0 != recovery->stalled_ticks
        && 0 == recovery->stalled_ticks % SILENT_SOCKETS_INTERVAL
        && tri_recovery_has_silent_socket(recovery)) {
        tri_recovery_reset_sockets(recovery);
        (void) tri_recovery_begin(recovery->set,
                                  "its TCP connection got no acks, although probes were answered");
    }
}

/* Abandoned links carry no packet, which alone would show that the peer has reset the socket on
 * which a get waits. New links cannot be made until that get has ended. */
static void end_abandoned_requests(tri_recovery_t *recovery)
{
    if (TRI_LINKS_CLOSING == recovery->stage
        && 0 == recovery->ticks_since_failure % CLOSING_TO_RESET) {
        tri_recovery_reset_sockets(recovery);
    }
}

/* Only a rank in MPI gives up. One that computes loses nothing by waiting longer. */
static void give_up_if_due(tri_recovery_t *recovery, const tri_health_view_t *rail)
{
    tri_stream_t *messages = &recovery->set->messages;
    char cause[TRI_MESSAGE_TEXT_MAX / 2];

    if (recovery->lost_ns < tri_recovery_timeout_ns(recovery)
        || TRI_CALLER_SERVICE == messages->context->caller) {
        return;
    }
    if (rail->silent_ns >= ticks(recovery, TRI_SILENCE_TO_LEAVE)) {
        tri_detector_describe(messages, rail->error, cause, sizeof(cause));
        tri_recovery_give_up(recovery, cause);
    } else if (TRI_LINKS_CLOSED == recovery->stage) {
        tri_recovery_give_up(recovery, NULL);
    }
}

static tri_health_view_t probe_own_rail(tri_recovery_t *recovery, uint64_t now)
{
    const bool is_probed = tri_recovery_trusts_probes(recovery);
    tri_health_view_t rail = {0};

    if (NULL != tri_recovery_health(recovery)) {
        rail = tri_health_check(recovery->health,
                                is_probed ? recovery->set->keepalive.address.port : 0, now);
    }
    if (!is_probed) {
        rail.silent_ns = 0;
    }
    if (!is_probed || NULL == recovery->health || rail.answered_at > recovery->suspected_at) {
        recovery->suspected_at = 0;
    }
    if (NULL != recovery->health && TRI_LINKS_CLOSED == recovery->stage
        && recovery->failures >= FAILURES_TO_LEAVE && 1 == recovery->ticks_since_failure
        && 0 == recovery->set->keepalive.refusals) {
        tri_health_set_broken(recovery->health, true);
    }
    return rail;
}

static void check_paths(tri_recovery_t *recovery, const tri_health_view_t *rail, uint64_t now,
                        uint64_t elapsed_ns)
{
    const tri_component_t *component = tri_recovery_module(recovery)->component;

    if (tri_recovery_is_relayed(recovery)
        && PROSPECT_NONE == check_carrier(recovery, component->modules[recovery->carrier], now)) {
        recovery->carrier = TRI_NO_MODULE;
    }
    if (!tri_recovery_is_relayed(recovery) && NULL != recovery->health) {
        seek_carrier(recovery, rail, now);
    }
    if (tri_recovery_is_relayed(recovery)) {
        return;
    }
    recovery->is_silent = 0 != rail->silent_ns;
    recovery->lacks_path = recovery->is_silent || TRI_LINKS_IN_USE != recovery->stage;
    /* TCP's pause is at most as long as it has been trying, on iWARP too. */
    if (rail->silent_ns >= ticks(recovery, TRI_SILENCE_TO_DOUBT)) {
        recovery->back_off_end = now + rail->silent_ns + ticks(recovery, 2 * STALL_TO_PROBE);
    }
    if (recovery->lacks_path) {
        recovery->lost_ns += elapsed_ns;
    } else if (0 == recovery->failures) {
        recovery->lost_ns = 0;
    }
    wait_for_rail(recovery, rail);
    replace_silent_sockets(recovery);
    give_up_if_due(recovery, rail);
}

/* ---- A peer that has gone ---- */

/* The news may have come by the carrier, whose stream has the same proc. */
static void check_peer(tri_recovery_t *recovery, const tri_health_view_t *rail)
{
    tri_stream_t *messages = &recovery->set->messages;
    const tri_proc_state_t state = atomic_load(&recovery->set->proc->state);

    if (TRI_CALLER_SERVICE == messages->context->caller) {
        return;
    }
    if (TRI_PROC_CLOSED == state) {
        tri_stream_close(messages);
    } else if (TRI_PROC_FAILED == state) {
        tri_recovery_give_up(recovery, NULL);
    } else if (recovery->ticks_since_failure <= DEATH_CHECKS
               && rail->silent_ns < ticks(recovery, TRI_SILENCE_TO_DOUBT)) {
        tri_detector_check_for_end(messages, tri_recovery_cause(recovery));
    }
}

/* A library may refuse posts to a process that has ended, and report nothing. The keepalive would
 * keep a close waiting for a quarter of peer_timeout. */
static bool close_must_check_peer(const tri_recovery_t *recovery, const tri_health_view_t *rail)
{
    return tri_recovery_module(recovery)->component->is_closing
           && recovery->set->keepalive.is_reachable && 0 == rail->silent_ns
           && 0 != recovery->stalled_ticks && 0 == recovery->stalled_ticks % STALL_TO_PROBE;
}

/* The transport must still end the requests of a link that had broken or gone silent. */
static void wind_down(tri_recovery_t *recovery)
{
    tri_stream_set_t *set = recovery->set;
    const tri_transport_t *transport = tri_recovery_module(recovery)->transport;
    const bool is_down = TRI_LINKS_IN_USE != recovery->stage
                         || TRI_STREAM_FAILED == set->messages.state;

    recovery->carrier = TRI_NO_MODULE;
    if (!is_down) {
        return;
    }
    TRI_FOR_EACH_LANE (stream, set) {
        if (TRI_STREAM_RECOVERING == stream->state) {
            stream->state = set->messages.state;
        }
        if (NULL != transport->abandon) {
            transport->abandon(&stream->link);
        }
        tri_stream_activate(stream);
    }
    set->down_lanes = 1 << TRI_LANE_MESSAGES | 1 << TRI_LANE_BULK;
    tri_set_request_review(set);
}

bool tri_stall_check(tri_recovery_t *recovery, uint64_t now_ns, uint64_t elapsed_ns)
{
    tri_stream_set_t *set = recovery->set;
    tri_health_view_t rail = {0};

    if (tri_stream_has_ended(&set->messages)) {
        wind_down(recovery);
        return false;
    }
    recovery->lacks_path = false;
    recovery->is_silent = false;
    if (count_stall(recovery)) {
        recovery->lost_ns = 0;
        recovery->was_silent = false;
        return false;
    }
    recovery->ticks_since_failure++;
    if (recovery->stalled_ticks >= STALL_TO_PROBE || 0 != recovery->suspected_at
        || TRI_LINKS_IN_USE != recovery->stage) {
        rail = probe_own_rail(recovery, now_ns);
        check_paths(recovery, &rail, now_ns, elapsed_ns);
    } else {
        recovery->lost_ns = 0;
        recovery->was_silent = false;
    }
    if (TRI_STREAM_RECOVERING == set->messages.state) {
        end_abandoned_requests(recovery);
        check_peer(recovery, &rail);
        tri_set_request_review(set);
    } else if (done_is_overdue(recovery)) {
        (void) tri_recovery_begin(set, "the end of the link was not confirmed");
    } else if (close_must_check_peer(recovery, &rail)) {
        tri_detector_check_for_end(&set->messages, "its process has ended");
    }
    if (tri_recovery_is_relayed(recovery)
        || rail.silent_ns < ticks(recovery, TRI_SILENCE_TO_DOUBT)) {
        request_status_if_due(recovery);
        test_sockets_if_due(recovery);
    } else {
        recovery->refused_ticks = 0;
    }
    return true;
}
