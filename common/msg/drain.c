/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Closing a socket that holds unread data resets it, and can destroy what we sent last. So each
 * side says goodbye, and closes once the peer has confirmed that or said goodbye itself.
 */
#include "drain.h"

#include <sched.h>

#include "../core/peer.h"
#include "backlog.h"
#include "packet.h"

/* How long a peer that has everything but our goodbye gets to answer. It may be outside MPI. */
#define GOODBYE_WAIT_NS (1000 * TRI_NS_PER_MS)
#define GOODBYE_PACKET_LENGTH ((uint32_t) TRI_PACKET_OVERHEAD)

typedef struct unfinished {
    size_t goodbyes;          /* connections that wait for an answer */
    const tri_conn_t *unsure; /* one that may not have delivered all its data */
    const tri_conn_t *unsent; /* one that has not even posted it all */
    bool has_buffered;        /* one of those may hold sends that we have reported complete */
    bool is_last_call;
} unfinished_t;

static bool has_work(const tri_conn_t *conn)
{
    return tri_conn_has_unposted(conn) || conn->posted > 0;
}

static bool is_in_use(const tri_conn_t *conn)
{
    return NULL != conn && conn->state < TRI_CONN_LEFT && !tri_conn_is_on_trial(conn);
}

static bool has_data(const tri_conn_t *conn)
{
    return is_in_use(conn) && !conn->said_goodbye && has_work(conn);
}

static bool awaits_further_goodbye(const tri_conn_t *conn)
{
    return is_in_use(conn) && 0 != conn->context->index && TRI_LANE_MESSAGES == conn->lane
           && (!conn->said_goodbye || has_work(conn) || conn->confirmed != conn->sent);
}

/* No other thread is left, so the other contexts need no lock. */
static bool any_conn(const tri_peer_t *peer, bool (*holds)(const tri_conn_t *))
{
    TRI_FOR_EACH_CONTEXT (context, peer->module) {
        const tri_conn_t *conn = tri_conn_find(context, tri_peer_name(peer));

        if (NULL != conn && (holds(conn) || holds(conn->other_lane))) {
            return true;
        }
    }
    return false;
}

/* Only after all else is complete, since the peer ignores us from the goodbye on. */
static void say_goodbye(tri_conn_t *conn)
{
    tri_op_t *op = tri_op_alloc(&conn->context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);

    if (NULL != op) {
        tri_record_seal(op, TRI_RECORD_GOODBYE, 0);
        conn->said_goodbye = true;
        conn->awaited = conn->sent + GOODBYE_PACKET_LENGTH;
        tri_backlog_submit(conn, op, false, 0);
    }
}

/* After the first context's goodbye, the peer owes the others no answer. */
static bool is_spoken_for(const tri_conn_t *conn)
{
    const tri_conn_t *first = conn->peer->messages;
    return 0 != conn->context->index && first->said_goodbye && first->confirmed == first->sent
           && !has_work(first);
}

static void advance(tri_conn_t *conn, void *argument)
{
    unfinished_t *unfinished = argument;

    if (tri_conn_is_on_trial(conn) || tri_peer_is_self(conn->peer)) {
        return;
    }
    if (TRI_CONN_LEFT == conn->state) {
        /* Our answer to its goodbye may not have left yet. */
        unfinished->goodbyes += conn->is_active || conn->posted > 0;
        return;
    }
    if (TRI_CONN_READY != conn->state && TRI_CONN_CONNECTING != conn->state) {
        return;
    }
    unfinished->has_buffered |= conn->context->service.buffered_bytes > 0;
    if (!conn->said_goodbye && any_conn(conn->peer, has_data)) {
        unfinished->unsent = conn;
        return;
    }
    /* The first context's goodbye speaks for all, so the peer may close before it reads the rest.
     */
    if (!conn->said_goodbye && 0 == conn->context->index && !unfinished->is_last_call
        && any_conn(conn->peer, awaits_further_goodbye)) {
        unfinished->goodbyes++;
        return;
    }
    /* A lane that carried only RDMA has nothing to lose. */
    if (TRI_LANE_MESSAGES != conn->lane && conn->confirmed == conn->sent) {
        return;
    }
    if (!conn->said_goodbye) {
        say_goodbye(conn);
    }
    unfinished->goodbyes += has_work(conn) || conn->confirmed != conn->sent;
    if (conn->sent - conn->confirmed <= GOODBYE_PACKET_LENGTH) {
        return;
    }
    /* Injects have no completion of their own, and may be stuck ahead of the goodbye. */
    if (conn->posted > 0) {
        unfinished->unsent = conn;
    } else if ((conn->context->module->caps.buffers_sends && !is_spoken_for(conn))
               || has_work(conn)) {
        unfinished->unsure = conn;
    }
}

static unfinished_t advance_all(tri_instance_t *instance, uint64_t waited_ns)
{
    unfinished_t unfinished = {.is_last_call = waited_ns > GOODBYE_WAIT_NS / 2};

    tri_instance_progress(instance);
    for (size_t i = 0; i < instance->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, instance->modules[i]) {
            tri_context_lock(context);
            tri_conns_visit(context, advance, &unfinished);
            tri_context_unlock(context);
        }
    }
    return unfinished;
}

static bool should_wait(const unfinished_t *unfinished, uint64_t waited_ns, uint64_t limit_ns)
{
    /* Without the buffer, those sends would have waited for their receiver without a limit. */
    if (waited_ns >= limit_ns && !unfinished->has_buffered) {
        return false;
    }
    return NULL != unfinished->unsent || NULL != unfinished->unsure
           || (unfinished->goodbyes > 0 && waited_ns < GOODBYE_WAIT_NS);
}

void tri_drain(tri_instance_t *instance)
{
    const uint64_t limit_ns = instance->settings.drain_timeout_ms * TRI_NS_PER_MS;
    const uint64_t start = tri_now_ns();
    unfinished_t unfinished;

    if (instance->closing) {
        return;
    }
    tri_service_stop(instance);
    tri_helpers_stop(instance);
    instance->closing = true;
    /* A provider with a thread of its own may not have sent an inject by the time we close. */
    for (size_t i = 0; i < instance->module_count; i++) {
        instance->modules[i]->caps.inject_size = 0;
    }
    for (uint64_t waited_ns = 0;; waited_ns = tri_now_ns() - start) {
        unfinished = advance_all(instance, waited_ns);
        if (!should_wait(&unfinished, waited_ns, limit_ns)) {
            break;
        }
        sched_yield();
    }

    /* No cause for alarm: the system has the data, and the peer may simply be outside MPI. */
    if (NULL != unfinished.unsure) {
        tri_verbose(instance, TRI_VERBOSE_DEVICES, "rank %u has not confirmed our last messages",
                    tri_name_rank(tri_peer_name(unfinished.unsure->peer)));
    }
    const tri_conn_t *conn = unfinished.unsent;
    if (NULL != conn) {
        tri_report(instance, conn->context->module->caps.device,
                   "complete all communication before finalizing, or raise btl_*_drain_timeout",
                   "rank %u finalized with data that rank %u had not taken after %zu ms",
                   tri_name_rank(instance->directory->self),
                   tri_name_rank(tri_peer_name(conn->peer)), instance->settings.drain_timeout_ms);
    }
}
