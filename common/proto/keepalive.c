/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The failure detector tells a dead peer or path from a peer that is merely slow.
 *
 * Progress runs a tick over a context's streams 30 times in peer_timeout. A tick sends a keepalive
 * probe to each peer that has been silent for a while and that we may be waiting for. Time counts
 * only while we progress, so neither a long computation nor a suspended job makes a peer look dead.
 */
#include <errno.h>

#include "recovery.h"

#define PERIOD_MIN_NS (10 * TRI_NS_PER_MS)

/* This gives TCP time to try twice. A new probe then spares us its ever longer pauses. */
#define PROBE_TIMEOUT_NS (2500 * TRI_NS_PER_MS)

/* In ticks. Those for quiet and for silence leave some of the timeout for rounding. */
enum {
    TIMEOUT = 30,
    QUIET_BEFORE_PROBING = 8,
    SILENCE_TO_FAIL = 18,
    /* Where stall.c judges the rail, this is only for a silent port on a host that answers. */
    SILENCE_OF_PORT_TO_FAIL = 45,
    ERROR_GRACE = 3,
    /* The most that one tick counts for, however late it comes. */
    TICK_WEIGHT_MAX = 4,
};

enum { PINGS_BEFORE_WARNING = 2 };

/* In the watchdog's ticks. A silent rail delays the news of a death by this much. */
enum { OTHER_RAIL_TIMEOUT = 5 };

typedef struct tick {
    unsigned weight;
    bool has_unattributed_error;
    bool found_ended_peer;
    bool found_silent_peer;
} tick_t;

/* ---- Probes ---- */

static uint32_t sent_on_both_lanes(const tri_stream_t *stream)
{
    return stream->sent + (NULL != stream->other_lane ? stream->other_lane->sent : 0);
}

static void add_saturating(uint8_t *count, unsigned more)
{
    *count = (uint8_t) tri_min(*count + more, UINT8_MAX);
}

static void note_peer_alive(tri_keepalive_t *keepalive)
{
    keepalive->quiet = 0;
    keepalive->unanswered = 0;
    keepalive->misses = 0;
    keepalive->refusals = 0;
    keepalive->error = 0;
}

static void queue_probe(tri_detector_t *detector, tri_stream_t *stream)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);

    keepalive->stage = TRI_KEEPALIVE_QUEUED;
    tri_set_of(stream)->next_queued = NULL;
    if (NULL == detector->first_queued) {
        detector->first_queued = stream;
        detector->last_queued = stream;
    } else if (1 == keepalive->misses) {
        /* One miss proves little, and the peer's time runs out while it waits. So it goes first. */
        tri_set_of(stream)->next_queued = detector->first_queued;
        detector->first_queued = stream;
    } else {
        tri_set_of(detector->last_queued)->next_queued = stream;
        detector->last_queued = stream;
    }
}

/* Returns the module of the likeliest other rail to the peer's control port, or TRI_NO_MODULE. */
static unsigned find_other_rail(tri_stream_t *stream)
{
    const tri_component_t *component = stream->context->module->component;
    const tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    tri_recovery_t *recovery = tri_set_of(stream)->recovery;
    unsigned best = TRI_NO_MODULE;
    unsigned best_score = 0;

    if (NULL == recovery || !keepalive->is_reachable || NULL == tri_recovery_route(recovery)) {
        return TRI_NO_MODULE;
    }
    for (unsigned i = 0; i < component->module_count; i++) {
        const tri_rail_t rail = recovery->route->rails[i];
        const unsigned score = i == recovery->carrier ? 3 : rail.is_standby ? 1 : 2;

        if (TRI_REACH_NONE == rail.reach || rail.same_host || score <= best_score) {
            continue;
        }
        const tri_socket_address_t *port = &tri_recovery_remote(recovery, i)->keepalive;
        if (0 != port->port && !tri_ip_equal(&port->ip, &keepalive->address.ip)
            && !tri_oob_is_local(component->oob, &port->ip)) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

/* The peer lives, so a firewall or another host answers for it on our rail. */
static void note_false_refusal(tri_stream_t *stream)
{
    tri_recovery_t *recovery = tri_set_of(stream)->recovery;

    note_peer_alive(tri_stream_keepalive(stream));
    if (NULL != recovery && NULL != tri_recovery_health(recovery)) {
        tri_health_doubt_refusals(recovery->health);
        tri_stall_suspect(recovery);
    }
}

static void note_probe_result(const tri_keepalive_probe_t *probe, int error)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(probe->stream);

    keepalive->stage = TRI_KEEPALIVE_NONE;
    if (probe->is_on_other_rail) {
        if (0 == error) {
            note_false_refusal(probe->stream);
        }
        return;
    }
    if (0 == error) {
        note_peer_alive(keepalive);
        keepalive->is_reachable = true;
        keepalive->probed = probe->sent;
        return;
    }
    if (tri_socket_error_is_shortage(error)) {
        keepalive->error = 0;
        keepalive->misses = 0;
    } else {
        keepalive->error = (uint8_t) error;
        keepalive->misses = tri_min(keepalive->misses + 1U, 2);
    }
    if (ECONNREFUSED == error) {
        keepalive->refusals = tri_min(keepalive->refusals + 1U, TRI_REFUSALS_TO_FAIL);
        keepalive->had_ended = keepalive->had_ended || probe->is_first;
    } else {
        keepalive->refusals = 0;
    }
    /* One rail may refuse for a peer that lives, so another is asked before the second refusal. */
    if (1 == keepalive->refusals && TRI_NO_MODULE != find_other_rail(probe->stream)) {
        keepalive->asks_other_rail = true;
        queue_probe(&probe->stream->context->detector, probe->stream);
    }
}

/* The peer's kernel took the connection, and no frame of the largest size. */
static void note_lost_ping(tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    char address[64];

    keepalive->stage = TRI_KEEPALIVE_NONE;
    keepalive->unanswered = 0;
    keepalive->error = 0;
    if (TRI_CALLER_SERVICE == stream->context->caller) {
        return;
    }
    keepalive->pings_left--;
    if (0 != keepalive->pings_left) {
        return;
    }
    tri_ip_format(&keepalive->address.ip, address, sizeof(address));
    tri_warn(
        module->component, module->caps.name,
        "give the hosts and every switch between them the same MTU, or exclude this interface",
        "small packets reach %s and large ones vanish, so messages to that host may never arrive",
        address);
}

static void start_connection(tri_keepalive_probe_t *probe)
{
    tri_stream_t *stream = probe->stream;
    const tri_module_t *module = stream->context->module;
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    const unsigned other = keepalive->asks_other_rail ? find_other_rail(stream) : TRI_NO_MODULE;

    keepalive->asks_other_rail = false;
    if (TRI_NO_MODULE != other) {
        probe->is_on_other_rail = true;
        probe->deadline = tri_now_ns() + OTHER_RAIL_TIMEOUT * tri_tick_ns(module->component);
        tri_probe_start(&probe->connection,
                        &module->component->modules[other]->device->keepalive_address.ip,
                        &tri_recovery_remote(tri_set_of(stream)->recovery, other)->keepalive);
        return;
    }
    /* A ping takes a place in a stopped peer's accept queue, so a stream sends few, and only once
     * the peer is quiet. */
    if (0 != keepalive->pings_left && keepalive->quiet >= QUIET_BEFORE_PROBING) {
        probe->connection.header = tri_oob_header(stream->token, TRI_OOB_PING, 0);
    }
    tri_probe_start(&probe->connection, &module->device->keepalive_address.ip, &keepalive->address);
}

static void send_probe(tri_detector_t *detector, tri_stream_t *stream)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    tri_keepalive_probe_t probe = {.stream = stream,
                                   .is_first = TRI_STREAM_IDLE == stream->state,
                                   .sent = sent_on_both_lanes(stream),
                                   .deadline = tri_now_ns() + PROBE_TIMEOUT_NS};

    tri_assert(detector->probe_count < TRI_KEEPALIVE_PROBES_MAX);
    start_connection(&probe);
    if (TRI_PROBE_FAILED == probe.connection.state) {
        note_probe_result(&probe, probe.connection.error);
    } else {
        keepalive->stage = TRI_KEEPALIVE_SENT;
        detector->probes[detector->probe_count++] = probe;
    }
}

/* Returns whether the probe has ended. */
static bool advance_probe(tri_keepalive_probe_t *probe)
{
    const bool is_ping = tri_probe_has_request(&probe->connection);
    const bool was_connecting = TRI_PROBE_CONNECTING == probe->connection.state;
    const tri_probe_state_t state = tri_probe_advance(&probe->connection);

    if (TRI_PROBE_FAILED == state) {
        note_probe_result(probe, probe->connection.error);
        return true;
    }
    if (state >= (is_ping ? TRI_PROBE_ACKNOWLEDGED : TRI_PROBE_CONNECTED)) {
        if (is_ping) {
            tri_stream_keepalive(probe->stream)->pings_left = 0;
        }
        note_probe_result(probe, 0);
        return true;
    }
    if (was_connecting && TRI_PROBE_CONNECTED == state) {
        probe->deadline = tri_now_ns() + PROBE_TIMEOUT_NS;
    }
    if (tri_now_ns() <= probe->deadline && !tri_stream_has_ended(probe->stream)) {
        return false;
    }
    if (TRI_PROBE_CONNECTED == state && !tri_stream_has_ended(probe->stream)) {
        note_lost_ping(probe->stream);
    } else {
        note_probe_result(probe, ETIMEDOUT);
    }
    return true;
}

/* Probes now, or when there is room, unless a probe is under way. */
static void request_probe(tri_stream_t *stream)
{
    tri_detector_t *detector = &stream->context->detector;

    if (TRI_KEEPALIVE_NONE != tri_stream_keepalive(stream)->stage) {
        return;
    }
    if (detector->probe_count < TRI_KEEPALIVE_PROBES_MAX) {
        send_probe(detector, stream);
    } else {
        queue_probe(detector, stream);
    }
}

/* Collects the probes that have ended, and sends those that waited. */
static void advance_probes(tri_detector_t *detector)
{
    for (size_t i = detector->probe_count; i-- > 0;) {
        tri_keepalive_probe_t *probe = &detector->probes[i];

        if (advance_probe(probe)) {
            tri_probe_close(&probe->connection);
            *probe = detector->probes[--detector->probe_count];
        }
    }
    while (NULL != detector->first_queued && detector->probe_count < TRI_KEEPALIVE_PROBES_MAX) {
        tri_stream_t *stream = detector->first_queued;

        detector->first_queued = tri_set_of(stream)->next_queued;
        tri_stream_keepalive(stream)->stage = TRI_KEEPALIVE_NONE;
        if (!tri_stream_has_ended(stream)) {
            send_probe(detector, stream);
        }
    }
}

/* ---- Ticks ---- */

void tri_detector_watch(tri_stream_t *stream, const tri_rail_address_t *address)
{
    const tri_module_t *module = stream->context->module;
    const uint64_t timeout = module->component->settings.peer_timeout_ms * TRI_NS_PER_MS;
    tri_detector_t *detector = &stream->context->detector;

    if (0 == timeout || 0 == address->keepalive.port
        || 0 != tri_stream_keepalive(stream)->address.port
        || address->keepalive.ip.version != module->device->keepalive_address.ip.version) {
        return;
    }
    if (0 == detector->period) {
        detector->period = tri_max(timeout / TIMEOUT, PERIOD_MIN_NS);
        detector->last_tick = tri_coarse_now_ns();
    }
    tri_stream_keepalive(stream)->address = address->keepalive;
    tri_stream_keepalive(stream)->is_reachable = address->keepalive_is_reachable;
    tri_stream_keepalive(stream)->is_on_data_path = address->keepalive_is_on_data_path;
    if (address->keepalive_may_ping && !module->device->is_closed_to_tcp) {
        tri_stream_keepalive(stream)->pings_left = PINGS_BEFORE_WARNING;
    }
    /* The first probe goes now, while the path is known to work and the peer has had nothing from
     * us. */
    if (!address->keepalive_is_reachable || detector->probe_count < TRI_KEEPALIVE_PROBES_MAX) {
        request_probe(stream);
    }
}

static bool lane_has_work(const tri_stream_t *stream)
{
    return NULL != stream
           && (TRI_STREAM_CONNECTING == stream->state || TRI_STREAM_DRAINING == stream->state
               || stream->posted > 0 || tri_stream_has_own_work(stream)
               || NULL != stream->last_unacked);
}

/* Whether the loss of the peer could leave one of us waiting. A fast box moves no sequence number,
 * so on shared memory it always could. */
static bool depends_on_peer(const tri_stream_t *stream)
{
    const tri_stream_t *bulk = stream->other_lane;

    return lane_has_work(stream) || lane_has_work(bulk) || stream->expects_reply
           || (NULL != bulk && bulk->expects_reply) || stream->context->module->caps.can_share
           || sent_on_both_lanes(stream) != tri_stream_keepalive(stream)->probed;
}

void tri_detector_describe(const tri_stream_t *stream, int error, char *cause, size_t size)
{
    const tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    const size_t timeout = stream->context->module->component->settings.peer_timeout_ms;
    char address[64];

    tri_ip_format(&keepalive->address.ip, address, sizeof(address));
    if (ECONNREFUSED == error) {
        snprintf(cause, size,
                 "its process has ended or has lost the device, for %s refuses TCP port %u",
                 address, keepalive->address.port);
    } else {
        snprintf(cause, size,
                 "the link or that host is down, or a firewall blocks TCP port %u, for %s gave no "
                 "answer within btl_*_peer_timeout, %zu ms (%s)" TRI_REMEDY
                 "check that host and the network; behind a firewall, " TRI_OPEN_PORTS,
                 keepalive->address.port, address, timeout,
                 strerror(0 != error ? error : ETIMEDOUT));
    }
}

static void abandon_lane(tri_stream_t *stream, const char *cause)
{
    const tri_transport_t *transport = stream->context->module->transport;

    tri_stream_fail(stream, "%s", cause);
    if (NULL != transport->abandon) {
        transport->abandon(&stream->link);
    }
}

/* The bulk lane follows, later in the same tick. */
static void fail_silent_peer(tri_stream_t *stream)
{
    char cause[TRI_MESSAGE_TEXT_MAX / 2];

    tri_detector_describe(stream, tri_stream_keepalive(stream)->error, cause, sizeof(cause));
    abandon_lane(stream, cause);
}

static bool refuses_every_post(const tri_stream_t *stream)
{
    return TRI_STREAM_READY == stream->state && !tri_queue_is_empty(&stream->backlog)
           && 0 == stream->sent && !stream->has_posted_rma;
}

/* A firewall may block the keepalive while RDMA works. So if no probe has ever succeeded, fail the
 * peer only if the transport cannot reach it either, on the same network. */
static void handle_unreachable_keepalive(tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;

    if (!stream->has_received && refuses_every_post(stream) && 0 != module->caps.ip.version) {
        fail_silent_peer(stream);
        return;
    }
    tri_stream_keepalive(stream)->address.port = 0;
    tri_verbose(module->component, TRI_VERBOSE_DEVICES,
                "the keepalive port of rank %u cannot be reached, so only %s can tell of its death",
                tri_name_rank(tri_peer_name(stream->peer)), module->caps.name);
}

/* On some transports a peer cannot send its disconnect until we have read something from it. */
static bool may_have_finalized(const tri_stream_t *stream)
{
    return !stream->has_received && !tri_stream_keepalive(stream)->had_ended
           && !stream->expects_reply && !lane_has_work(stream)
           && !lane_has_work(stream->other_lane);
}

static void probe_or_fail(tri_stream_t *stream, const tick_t *tick)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    const bool has_ended = keepalive->is_reachable && keepalive->refusals >= TRI_REFUSALS_TO_FAIL;
    tri_recovery_t *recovery = tri_set_of(stream)->recovery;
    const bool is_judged_by_rail = NULL != recovery && tri_recovery_trusts_probes(recovery);

    if (is_judged_by_rail && !has_ended && keepalive->unanswered > 0) {
        tri_stall_suspect(recovery);
    }
    if (!has_ended
        && keepalive->unanswered
               < (is_judged_by_rail ? SILENCE_OF_PORT_TO_FAIL : SILENCE_TO_FAIL)) {
        request_probe(stream);
    } else if (!keepalive->is_reachable) {
        handle_unreachable_keepalive(stream);
    } else if (!has_ended && !keepalive->is_on_data_path) {
        /* The management network may be down while the data flows, so there we believe only
         * refusals. */
        note_peer_alive(keepalive);
    } else if (has_ended && !tick->has_unattributed_error && may_have_finalized(stream)) {
        note_peer_alive(keepalive);
        keepalive->probed = sent_on_both_lanes(stream);
        /* Otherwise it would be asked for its status for ever. */
        if (NULL != recovery) {
            tri_stream_fail_silently(stream, "its process has ended");
        }
    } else {
        fail_silent_peer(stream);
    }
}

void tri_detector_check_for_end(tri_stream_t *stream, const char *cause)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);

    if (0 == keepalive->address.port) {
        return;
    }
    if (keepalive->refusals < TRI_REFUSALS_TO_FAIL) {
        request_probe(stream);
        return;
    }
    /* The end is so recent that the report must still wait for the launcher. */
    keepalive->refusals = 0;
    if (may_have_finalized(stream)) {
        tri_stream_fail_silently(stream, cause);
    } else {
        tri_stream_fail(stream, "%s", cause);
    }
}

static uint32_t activity_of(const tri_stream_t *stream)
{
    return NULL != stream ? stream->received + stream->acked : 0;
}

/* A ping that has connected shows that the peer lives, whatever becomes of its frame. */
static bool awaits_connection(const tri_stream_t *stream)
{
    const tri_detector_t *detector = &stream->context->detector;

    if (TRI_KEEPALIVE_SENT != tri_stream_keepalive(stream)->stage) {
        return false;
    }
    for (size_t i = 0; i < detector->probe_count; i++) {
        if (stream == detector->probes[i].stream) {
            return TRI_PROBE_CONNECTING == detector->probes[i].connection.state;
        }
    }
    return false;
}

static void check_peer(tri_stream_t *stream, tick_t *tick)
{
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);
    const uint32_t sum = activity_of(stream) + activity_of(stream->other_lane);
    /* If it misses a change, that costs only a probe. */
    const uint16_t activity = (uint16_t) (sum ^ sum >> 16);

    /* The carrier's keepalive watches the peer of a stream that is relayed. */
    if (tri_recovery_is_relayed(tri_set_of(stream)->recovery)) {
        keepalive->quiet = 0;
        keepalive->unanswered = 0;
        keepalive->error = 0;
        return;
    }
    if (keepalive->is_reachable && activity != keepalive->activity) {
        note_peer_alive(keepalive);
    } else {
        add_saturating(&keepalive->quiet, tick->weight);
    }
    keepalive->activity = activity;

    const bool is_due = !keepalive->is_reachable || tick->has_unattributed_error
                        || (keepalive->quiet >= QUIET_BEFORE_PROBING && depends_on_peer(stream));
    if (!is_due) {
        keepalive->unanswered = 0;
        return;
    }
    if (awaits_connection(stream) || 0 != keepalive->error) {
        add_saturating(&keepalive->unanswered, tick->weight);
    }
    tick->found_silent_peer |= keepalive->is_reachable && keepalive->unanswered > 0;
    probe_or_fail(stream, tick);
}

/* A peer that closed with all our data can have lost only an ack, and only as it closed. */
static unsigned ticks_to_explain(const tri_stream_t *stream)
{
    const bool closed_cleanly = TRI_STREAM_CLOSED == stream->state && stream->sent == stream->acked;

    return closed_cleanly ? TICK_WEIGHT_MAX + 1 : TIMEOUT;
}

void tri_detector_unwatch(tri_stream_t *stream)
{
    tri_detector_t *detector = &stream->context->detector;
    tri_keepalive_t *keepalive = tri_stream_keepalive(stream);

    for (size_t i = detector->probe_count; i-- > 0;) {
        if (stream == detector->probes[i].stream) {
            tri_probe_close(&detector->probes[i].connection);
            detector->probes[i] = detector->probes[--detector->probe_count];
        }
    }
    for (tri_stream_t **at = &detector->first_queued;
         TRI_KEEPALIVE_QUEUED == keepalive->stage && NULL != *at;) {
        if (stream == *at) {
            *at = tri_set_of(stream)->next_queued;
        } else {
            detector->last_queued = *at;
            at = &tri_set_of(*at)->next_queued;
        }
    }
    if (tri_stream_has_ended(stream) && 0 != keepalive->address.port) {
        detector->released_ticks = tri_max(detector->released_ticks, ticks_to_explain(stream));
    }
    *keepalive = (tri_keepalive_t){.probed = sent_on_both_lanes(stream), .gone = keepalive->gone};
}

static void tick_stream(tri_stream_t *stream, void *argument)
{
    tick_t *tick = argument;

    if (TRI_LANE_MESSAGES != stream->lane || tri_stream_is_in_wireup(stream)) {
        return;
    }
    if (!tri_stream_has_ended(stream) && 0 != tri_stream_keepalive(stream)->address.port) {
        check_peer(stream, tick);
    }
    /* Nothing watches the bulk lane once this one has failed. */
    if (TRI_STREAM_FAILED == stream->state && NULL != stream->other_lane
        && !tri_stream_has_ended(stream->other_lane)) {
        abandon_lane(stream->other_lane, tri_stream_failure(stream));
    }
    if (tri_stream_has_ended(stream)) {
        tick->found_ended_peer |= tri_stream_keepalive(stream)->gone < ticks_to_explain(stream);
        add_saturating(&tri_stream_keepalive(stream)->gone, tick->weight);
    }
}

/* A peer that has just ended explains the error. If none does within a grace period, the context
 * fails. */
static void attribute_error(tri_context_t *context, const tick_t *tick)
{
    tri_detector_t *detector = &context->detector;

    if (!tick->found_ended_peer) {
        detector->error_age++;
        if (detector->error_age < (tick->found_silent_peer ? TIMEOUT : ERROR_GRACE)) {
            return;
        }
        tri_context_fail(context, "%s", detector->unattributed_error);
    }
    free(detector->unattributed_error);
    detector->unattributed_error = NULL;
}

void tri_worker_suspect(tri_worker_t *worker, const char *format, ...)
{
    tri_detector_t *detector = &worker->context->detector;
    va_list arguments;

    /* Whichever stream has lost it will find out, and send it again. */
    if (NULL != detector->unattributed_error || worker->context->module->resumes) {
        return;
    }
    va_start(arguments, format);
    detector->unattributed_error = tri_format_cause(format, arguments);
    va_end(arguments);
    detector->error_age = 0;
    if (NULL == detector->unattributed_error) {
        tri_context_fail(worker->context, "out of memory");
    } else if (0 == detector->period) {
        tri_context_fail(worker->context, "%s", detector->unattributed_error);
    }
}

void tri_detector_collect(tri_context_t *context)
{
    advance_probes(&context->detector);
}

void tri_detector_run(tri_context_t *context, uint64_t now_ns)
{
    tri_detector_t *detector = &context->detector;

    if (0 == detector->period) {
        return;
    }
    advance_probes(detector);

    const uint64_t periods = (now_ns - detector->last_tick) / detector->period;
    if (0 == periods) {
        return;
    }
    tick_t tick = {.weight = (unsigned) tri_min(periods, TICK_WEIGHT_MAX),
                   .has_unattributed_error = NULL != detector->unattributed_error};
    tick.found_ended_peer = detector->released_ticks > 0;
    detector->released_ticks -= tri_min(detector->released_ticks, tick.weight);
    detector->last_tick += periods * detector->period;
    tri_streams_visit(context, tick_stream, &tick);
    if (tick.has_unattributed_error) {
        attribute_error(context, &tick);
    }
}

void tri_detector_destroy(tri_detector_t *detector)
{
    while (detector->probe_count > 0) {
        tri_probe_close(&detector->probes[--detector->probe_count].connection);
    }
    free(detector->unattributed_error);
}
