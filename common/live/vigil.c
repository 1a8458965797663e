/* SPDX-License-Identifier: BSD-3-Clause */
#include "vigil.h"

#include <errno.h>
#include <stdarg.h>

#include "../core/peer.h"
#include "../route/ip.h"
#include "../transport.h"

#define PERIOD_MIN_NS (10 * TRI_NS_PER_MS)

/* In sweeps. Those for quiet and for silence leave some of the timeout for rounding. */
enum {
    TIMEOUT = 30,
    QUIET_BEFORE_KNOCKING = 8,
    SILENCE_THAT_KILLS = 18,
    INQUEST = 3,
    /* The most that one sweep counts for, however late it comes. */
    STRIDE_MAX = 4,
};

typedef struct sweep {
    unsigned stride;
    bool is_inquest;
    bool found_culprit;
    bool found_suspect;
} sweep_t;

static uint64_t coarse_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t) now.tv_sec * 1000 * TRI_NS_PER_MS + (uint64_t) now.tv_nsec;
}

void tri_vigil_watch(tri_conn_t *conn, const tri_beacon_address_t *beacon, bool is_trusted)
{
    const tri_module_t *module = conn->context->module;
    const uint64_t timeout = module->instance->settings.peer_timeout_ms * TRI_NS_PER_MS;
    tri_vigil_t *vigil = &conn->context->vigil;

    if (0 == timeout || 0 == beacon->port
        || beacon->ip.version != module->beacon.address.ip.version) {
        return;
    }
    if (0 == vigil->period) {
        vigil->period = tri_max(timeout / TIMEOUT, PERIOD_MIN_NS);
        vigil->last_sweep = coarse_now_ns();
    }
    tri_conn_pulse(conn)->beacon = *beacon;
    tri_conn_pulse(conn)->is_trusted = is_trusted;
    /* Now, while the path is known to be whole and the peer has had nothing from us. */
    if (!is_trusted || vigil->knocks.count < TRI_KNOCKS_MAX) {
        tri_pulse_take(conn);
    }
}

static void age(uint8_t *sweeps, unsigned stride)
{
    *sweeps = (uint8_t) tri_min(*sweeps + stride, UINT8_MAX);
}

static bool lane_has_work(const tri_conn_t *conn)
{
    return NULL != conn
           && (TRI_CONN_CONNECTING == conn->state || conn->posted > 0 || tri_conn_has_unposted(conn)
               || !tri_queue_is_empty(&conn->unsettled));
}

/* Whether the loss of the peer could leave one of us waiting. Letters move no offset. */
static bool is_exposed(const tri_conn_t *conn)
{
    const tri_conn_t *bulk = conn->other_lane;

    return lane_has_work(conn) || lane_has_work(bulk) || conn->may_await
           || (NULL != bulk && bulk->may_await) || conn->context->module->caps.can_share
           || tri_conn_sent_on_both_lanes(conn) != tri_conn_pulse(conn)->vouched;
}

static void explain(const tri_conn_t *conn, char *cause, size_t size)
{
    const tri_pulse_t *pulse = tri_conn_pulse(conn);
    const size_t timeout = conn->context->module->instance->settings.peer_timeout_ms;
    char address[64];

    tri_ip_format(&pulse->beacon.ip, address, sizeof(address));
    if (ECONNREFUSED == pulse->error) {
        snprintf(cause, size,
                 "its process has ended or has lost the device, for %s refuses TCP port %u",
                 address, pulse->beacon.port);
    } else {
        snprintf(cause, size,
                 "the link or that host is down, or a firewall blocks TCP port %u, for %s gave no "
                 "answer within btl_*_peer_timeout, %zu ms (%s)",
                 pulse->beacon.port, address, timeout,
                 strerror(0 != pulse->error ? pulse->error : ETIMEDOUT));
    }
}

static void give_up_lane(tri_conn_t *lane, const char *cause)
{
    const tri_transport_t *transport = lane->context->module->transport;

    tri_conn_fail(lane, "%s", cause);
    if (NULL != transport->abandon) {
        transport->abandon(lane);
    }
}

/* The bulk lane follows, later in the same visit. */
static void give_up_on(tri_conn_t *conn)
{
    char cause[256];

    explain(conn, cause, sizeof(cause));
    give_up_lane(conn, cause);
}

static bool refuses_every_post(const tri_conn_t *conn)
{
    return TRI_CONN_READY == conn->state && !tri_queue_is_empty(&conn->backlog) && 0 == conn->sent
           && !conn->has_posted_rma;
}

/* RDMA passes firewalls that stop our knocks. So a beacon that has never answered condemns only a
 * peer that the library could not reach either, on the beacon's own network. */
static void judge_stranger(tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;

    if (!conn->has_heard && refuses_every_post(conn) && 0 != module->caps.ip.version) {
        give_up_on(conn);
        return;
    }
    tri_conn_pulse(conn)->beacon.port = 0;
    tri_verbose(module->instance, TRI_VERBOSE_DEVICES,
                "the beacon of rank %u cannot be reached, so only %s can tell of its death",
                tri_name_rank(tri_peer_name(conn->peer)), module->caps.device);
}

/* On some transports a peer cannot say goodbye until we have read something from it. */
static bool may_have_finalized(const tri_conn_t *conn)
{
    return !conn->has_heard && !tri_conn_pulse(conn)->had_ended && !conn->may_await
           && !lane_has_work(conn) && !lane_has_work(conn->other_lane);
}

static void judge(tri_conn_t *conn, const sweep_t *sweep)
{
    tri_pulse_t *pulse = tri_conn_pulse(conn);
    const bool has_ended = pulse->is_trusted && pulse->refusals >= TRI_REFUSALS_THAT_KILL;

    if (!has_ended && pulse->unanswered < SILENCE_THAT_KILLS) {
        tri_pulse_take(conn);
    } else if (!pulse->is_trusted) {
        judge_stranger(conn);
    } else if (has_ended && !sweep->is_inquest && may_have_finalized(conn)) {
        tri_pulse_revive(pulse);
        pulse->vouched = tri_conn_sent_on_both_lanes(conn);
    } else {
        give_up_on(conn);
    }
}

static uint32_t signs_of(const tri_conn_t *conn)
{
    return NULL != conn ? conn->received + conn->confirmed : 0;
}

static void examine(tri_conn_t *conn, sweep_t *sweep)
{
    tri_pulse_t *pulse = tri_conn_pulse(conn);
    const uint32_t signs = signs_of(conn) + signs_of(conn->other_lane);

    if (pulse->is_trusted && signs != pulse->signs) {
        tri_pulse_revive(pulse);
    } else {
        age(&pulse->quiet, sweep->stride);
    }
    pulse->signs = signs;

    const bool is_due = !pulse->is_trusted || sweep->is_inquest
                        || (pulse->quiet >= QUIET_BEFORE_KNOCKING && is_exposed(conn));
    if (!is_due) {
        pulse->unanswered = 0;
        return;
    }
    if (TRI_KNOCK_MADE == pulse->stage || 0 != pulse->error) {
        age(&pulse->unanswered, sweep->stride);
    }
    sweep->found_suspect |= pulse->is_trusted && pulse->unanswered > 0;
    judge(conn, sweep);
}

/* A peer that left with all our data can have lost only a confirmation, and only as it left. */
static bool could_explain_an_error(const tri_conn_t *conn)
{
    const bool left_cleanly = TRI_CONN_LEFT == conn->state && conn->sent == conn->confirmed;

    return tri_conn_pulse(conn)->gone < (left_cleanly ? STRIDE_MAX + 1 : TIMEOUT);
}

static void visit(tri_conn_t *conn, void *argument)
{
    sweep_t *sweep = argument;

    if (TRI_LANE_MESSAGES != conn->lane || tri_conn_is_on_trial(conn)) {
        return;
    }
    if (conn->state < TRI_CONN_LEFT && 0 != tri_conn_pulse(conn)->beacon.port) {
        examine(conn, sweep);
    }
    /* Nothing watches the bulk lane once this one has failed. */
    if (TRI_CONN_FAILED == conn->state && NULL != conn->other_lane
        && conn->other_lane->state < TRI_CONN_LEFT) {
        give_up_lane(conn->other_lane, tri_conn_failure(conn));
    }
    if (conn->state >= TRI_CONN_LEFT) {
        sweep->found_culprit |= could_explain_an_error(conn);
        age(&tri_conn_pulse(conn)->gone, sweep->stride);
    }
}

static void hold_inquest(tri_context_t *context, const sweep_t *sweep)
{
    tri_vigil_t *vigil = &context->vigil;

    if (!sweep->found_culprit) {
        if (++vigil->suspicion_age < (sweep->found_suspect ? TIMEOUT : INQUEST)) {
            return;
        }
        tri_context_fail(context, "%s", vigil->suspicion);
    }
    free(vigil->suspicion);
    vigil->suspicion = NULL;
}

void tri_context_suspect(tri_context_t *context, const char *format, ...)
{
    tri_vigil_t *vigil = &context->vigil;
    va_list arguments;

    if (NULL != vigil->suspicion) {
        return;
    }
    va_start(arguments, format);
    vigil->suspicion = tri_format_cause(format, arguments);
    va_end(arguments);
    vigil->suspicion_age = 0;
    if (NULL == vigil->suspicion || 0 == vigil->period) {
        tri_context_fail(context, "%s",
                         NULL != vigil->suspicion ? vigil->suspicion : "out of memory");
    }
}

void tri_vigil_keep(tri_context_t *context)
{
    tri_vigil_t *vigil = &context->vigil;
    const uint64_t now = 0 != vigil->period ? coarse_now_ns() : 0;

    if (now == vigil->last_look) {
        return;
    }
    vigil->last_look = now;
    tri_knocks_advance(&vigil->knocks);

    const uint64_t periods = (now - vigil->last_sweep) / vigil->period;
    sweep_t sweep = {.stride = (unsigned) tri_min(periods, STRIDE_MAX),
                     .is_inquest = NULL != vigil->suspicion};
    if (periods > 0) {
        vigil->last_sweep += periods * vigil->period;
        tri_conns_visit(context, visit, &sweep);
    }
    if (periods > 0 && sweep.is_inquest) {
        hold_inquest(context, &sweep);
    }
}

void tri_vigil_destroy(tri_vigil_t *vigil)
{
    tri_knocks_destroy(&vigil->knocks);
    free(vigil->suspicion);
}
