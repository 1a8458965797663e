/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Replacing a set's links after a failure. The old ones are abandoned, and destroyed once their
 * requests have ended. New ones are made in the next epoch, and carry all that is not acked again.
 * Meanwhile the link of another rail may carry the set's packets.
 */
#include "recovery.h"
#include "rma.h"

/* In ticks. */
enum { PAUSE_MAX = 10, PAUSE_MAX_RELAYED = 640, QUIET_AFTER_EPOCH = 10, SOCKETS_LOOK = 20 };

/* Each attempt takes an epoch, and the peer can follow only within half their range. */
enum { ATTEMPTS_IN_TIMEOUT = 64 };

_Static_assert(0 == offsetof(tri_recovery_t, resend), "tri_resend_newest casts one to the other");

static bool can_resume(const tri_stream_set_t *set)
{
    return set->messages.context->module->resumes && !tri_peer_is_self(set->messages.peer);
}

tri_recovery_t *tri_recovery_of(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;

    if (NULL != set->recovery || !can_resume(set)) {
        return set->recovery;
    }
    tri_recovery_t *recovery = malloc(sizeof(*recovery));
    if (NULL == recovery) {
        tri_context_lacks_memory(context, "a connection");
        return NULL;
    }
    *recovery = (tri_recovery_t){.set = set, .carrier = TRI_NO_MODULE};
    if (0 != set->epoch) {
        recovery->quiet_until = tri_coarse_now_ns()
                                + QUIET_AFTER_EPOCH * tri_tick_ns(context->module->component);
    }
    context->counters.memory += sizeof(*recovery);
    set->recovery = recovery;
    return recovery;
}

void tri_recovery_destroy(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;
    tri_recovery_t *recovery = set->recovery;

    if (NULL == recovery) {
        return;
    }
    tri_watchdog_remove(set);
    if (NULL != recovery->route) {
        tri_kept_route_release(context->module->component, recovery->route);
    }
    tri_packet_copies_free(&recovery->parked);
    free(recovery->cause);
    free(recovery);
    context->counters.memory -= sizeof(*recovery);
    set->recovery = NULL;
}

const tri_kept_route_t *tri_recovery_route(tri_recovery_t *recovery)
{
    const tri_context_t *context = recovery->set->messages.context;
    tri_component_t *component = context->module->component;

    if (NULL == recovery->route) {
        recovery->route = tri_kept_route_retain(component, recovery->set->node.key,
                                                TRI_CALLER_SERVICE != context->caller
                                                    && !component->is_closing);
    }
    const bool has_our_rail =
        NULL != recovery->route
        && TRI_REACH_NONE != recovery->route->rails[context->module->device->index].reach;
    return has_our_rail ? recovery->route : NULL;
}

const tri_address_entry_t *tri_recovery_remote(const tri_recovery_t *recovery, unsigned module)
{
    return recovery->route->addresses.entries[recovery->route->rails[module].remote_module];
}

tri_health_t *tri_recovery_health(tri_recovery_t *recovery)
{
    const tri_device_t *device = tri_recovery_module(recovery)->device;

    if (NULL == recovery->health && NULL != tri_recovery_route(recovery)) {
        recovery->health = tri_health_find(
            device, &tri_recovery_remote(recovery, device->index)->keepalive.ip);
    }
    return recovery->health;
}

bool tri_recovery_trusts_probes(const tri_recovery_t *recovery)
{
    const tri_keepalive_t *keepalive = &recovery->set->keepalive;

    return 0 != keepalive->address.port && keepalive->is_reachable && keepalive->is_on_data_path;
}

/* ---- The sockets of a library that hides its connections ---- */

static bool find_listener(tri_recovery_t *recovery, tri_socket_address_t *listener)
{
    const tri_module_t *module = tri_recovery_module(recovery);

    if (!module->caps.hides_connections || NULL == tri_recovery_route(recovery)) {
        return false;
    }
    const tri_address_entry_t *remote = tri_recovery_remote(recovery, module->device->index);
    *listener = (tri_socket_address_t){recovery->tcp_port, remote->ip};
    /* The peer may have connected to us, and we never to it. */
    if (0 == listener->port && 0 == recovery->set->messages.context->index) {
        listener->port = module->transport->tcp_port(remote + 1, remote->address_length);
    }
    return true;
}

void tri_recovery_close_sockets(tri_recovery_t *recovery)
{
    tri_socket_address_t listener;

    /* The peer may be sending on one already, and must then be able to do so again. */
    if (tri_peer_rail(recovery->set->messages.peer).remote_resumes
        && find_listener(recovery, &listener)) {
        tri_sever_outgoing(&listener);
    }
}

static uint16_t own_tcp_port(const tri_recovery_t *recovery)
{
    const tri_worker_t *worker = recovery->set->messages.context->worker;

    return worker->device->transport->tcp_port(worker->address, worker->address_length);
}

void tri_recovery_reset_sockets(tri_recovery_t *recovery)
{
    tri_socket_address_t listener;

    if (find_listener(recovery, &listener)) {
        tri_sever_host(&listener, own_tcp_port(recovery));
    }
}

/* Any number of peers may be computing, and each look costs a call for every descriptor. */
bool tri_recovery_has_silent_socket(tri_recovery_t *recovery)
{
    tri_context_t *context = recovery->set->messages.context;
    tri_watch_t *watch = &context->watch;
    const uint64_t now = tri_coarse_now_ns();
    tri_socket_address_t listener;

    if (!find_listener(recovery, &listener)) {
        return false;
    }
    if (now - watch->sockets_seen_at >= SOCKETS_LOOK * tri_tick_ns(context->module->component)) {
        watch->sockets_seen_at = now;
        watch->has_silent_sockets = tri_sever_has_any_silent();
    }
    return watch->has_silent_sockets && tri_sever_has_silent(&listener, own_tcp_port(recovery));
}

void tri_recovery_ask_to_test_sockets(tri_recovery_t *recovery)
{
    const tri_stream_t *messages = &recovery->set->messages;
    const tri_component_t *component = messages->context->module->component;
    tri_socket_address_t listener;

    if (!find_listener(recovery, &listener)) {
        return;
    }
    const tri_socket_address_t *control = &recovery->set->keepalive.address;
    const tri_oob_address_t to = {control->port, TRI_OOB_TEST_SOCKETS, {control->ip}};
    const tri_socket_test_t test = {{own_tcp_port(recovery), messages->context->module->caps.ip},
                                    listener.port};

    tri_oob_notify(component->oob, &to, messages->token, &test, sizeof(test));
}

/* ---- Giving the links up ---- */

/* A peer that has acked our disconnect may close as it likes, and so may one that has sent its own.
 */
static bool is_parting(const tri_stream_t *messages)
{
    return tri_stream_has_ended(messages) || atomic_load(&messages->peer->disconnect_is_deferred)
           || (messages->sent_disconnect && messages->sent == messages->acked
               && !tri_stream_has_own_work(messages));
}

static bool is_closing_links(const tri_recovery_t *recovery)
{
    return TRI_LINKS_BROKEN == recovery->stage || TRI_LINKS_CLOSING == recovery->stage;
}

bool tri_recovery_begin(tri_stream_set_t *set, const char *cause)
{
    if (set->messages.context->failed || is_parting(&set->messages)
        || NULL == tri_recovery_of(set)) {
        return false;
    }
    tri_recovery_t *recovery = set->recovery;
    if (is_closing_links(recovery)) {
        return true;
    }
    if (0 == recovery->failures++) {
        recovery->cause = strdup(cause);
        recovery->needs_warning = recovery->was_up && !set->has_drain
                                  && tri_coarse_now_ns() >= recovery->quiet_until;
    }
    if (TRI_LINKS_IN_USE == recovery->stage) {
        recovery->broken_epoch = set->epoch;
    }
    recovery->stage = TRI_LINKS_BROKEN;
    recovery->next_epoch = set->epoch + 1;
    recovery->ticks_since_failure = 0;
    recovery->peer_is_connecting = false;
    set->is_dormant = false;
    TRI_FOR_EACH_LANE (stream, set) {
        if (!tri_stream_has_ended(stream)) {
            stream->state = TRI_STREAM_RECOVERING;
            stream->max_inject = 0;
        }
    }
    tri_stream_watch(&set->messages);
    tri_set_request_review(set);
    return true;
}

bool tri_recovery_follow(tri_stream_set_t *set, tri_epoch_t epoch)
{
    if (!tri_recovery_begin(set, "the peer has lost the connection")) {
        return false;
    }
    if (tri_epoch_after(epoch, set->recovery->next_epoch)) {
        set->recovery->next_epoch = epoch;
    }
    return true;
}

const char *tri_recovery_cause(const tri_recovery_t *recovery)
{
    return NULL != recovery->cause ? recovery->cause : "out of memory";
}

void tri_recovery_give_up(tri_recovery_t *recovery, const char *cause)
{
    tri_stream_fail(&recovery->set->messages, "%s",
                    NULL != cause ? cause : tri_recovery_cause(recovery));
}

bool tri_recovery_takes_back(tri_op_t *op, int *status)
{
    tri_stream_t *stream = op->stream;

    /* The resend buffer has the packet. */
    if (!tri_op_is_rma(op)) {
        *status = OPAL_SUCCESS;
        return false;
    }
    if (TRI_OP_ATOMIC == op->kind) {
        tri_stream_fail_atomic(stream, tri_recovery_cause(tri_stream_set(stream)->recovery));
        return false;
    }
    tri_queue_t again = op->coalesced;

    op->coalesced.head = NULL;
    tri_queue_push(&again, op);
    while (!tri_queue_is_empty(&again)) {
        tri_backlog_push(stream, tri_queue_pop(&again));
        stream->context->counters.retransmissions++;
    }
    return true;
}

static void abandon_links(tri_recovery_t *recovery)
{
    const tri_transport_t *transport = tri_recovery_module(recovery)->transport;

    recovery->stage = TRI_LINKS_CLOSING;
    tri_epoch_free_drain(recovery->set);
    tri_packet_copies_free(&recovery->parked);
    TRI_FOR_EACH_LANE (stream, recovery->set) {
        tri_backlog_drop_copies(stream);
        if (NULL != transport->abandon) {
            transport->abandon(&stream->link);
        }
    }
}

static void destroy_links(tri_recovery_t *recovery)
{
    tri_stream_set_t *set = recovery->set;

    recovery->stage = TRI_LINKS_CLOSED;
    set->epoch = recovery->next_epoch;
    set->down_lanes = 0;
    TRI_FOR_EACH_LANE (stream, set) {
        for (tri_op_t *op = stream->backlog.head; NULL != op; op = op->next) {
            if (tri_op_is_rma(op)) {
                tri_rma_of(op)->transfer.started = false;
            }
        }
        stream->context->module->transport->disconnect(&stream->link);
    }
    /* The peer's puts wait to hear of this. */
    if (tri_recovery_is_relayed(recovery)) {
        tri_status_request(recovery);
    }
}

/* ---- The carrier ---- */

void tri_recovery_retransmit(tri_recovery_t *recovery)
{
    TRI_FOR_EACH_LANE (stream, recovery->set) {
        tri_queue_t copies = {NULL, NULL};

        if (!tri_stream_has_ended(stream)) {
            copies = tri_resend_copy_unacked(stream);
        }
        for (const tri_op_t *op = copies.head; NULL != op; op = op->next) {
            stream->context->counters.retransmissions++;
        }
        while (tri_recovery_is_relayed(recovery) && !tri_queue_is_empty(&copies)) {
            tri_relay_send(stream, tri_packet_copy_of(tri_queue_pop(&copies)), recovery->carrier);
        }
        tri_backlog_prepend(stream, copies);
    }
    recovery->misses = 0;
    recovery->next_request = 0;
    tri_status_request(recovery);
    tri_watchdog_hurry(recovery->set->messages.context);
}

void tri_recovery_use_carrier(tri_recovery_t *recovery, unsigned module)
{
    tri_stream_t *messages = &recovery->set->messages;

    tri_assert(TRI_LINKS_IN_USE != recovery->stage && NULL != recovery->route);
    /* A set that never connected must still learn when its rail works. */
    (void) tri_stream_learn_address(messages);
    recovery->carrier = (uint8_t) module;
    recovery->needs_warning = false;
    recovery->peer_is_connecting = false;
    recovery->lost_ns = 0;
    /* The peer must know where to send the acks before it has the packets. */
    tri_status_request(recovery);
    tri_recovery_retransmit(recovery);
    tri_set_request_review(recovery->set);
}

void tri_recovery_confirm_carrier(tri_recovery_t *recovery)
{
    if (recovery->has_failed_over || !tri_recovery_is_relayed(recovery)) {
        return;
    }
    recovery->has_failed_over = true;
    recovery->was_up = true;
    recovery->set->messages.context->counters.failovers++;
    if (NULL != tri_recovery_health(recovery)) {
        tri_health_note(recovery->health, TRI_RAIL_LEFT, recovery->set->node.key,
                        tri_recovery_cause(recovery));
    }
}

/* The carrier's device has no keys for the memory, so puts, gets and atomics go over messages. */
static void relay_rma(tri_stream_set_t *set)
{
    tri_queue_t all = {NULL, NULL};

    TRI_FOR_EACH_LANE (stream, set) {
        const tri_queue_t taken = tri_backlog_take_all(stream, tri_op_is_rma);

        if (!tri_queue_is_empty(&taken)) {
            tri_queue_append(&all, taken.head, taken.tail);
            tri_stream_activate(stream);
        }
    }
    while (!tri_queue_is_empty(&all)) {
        tri_rma_restart_over_messages(tri_rma_of(tri_queue_pop(&all)));
    }
}

/* ---- New links ---- */

/* The first attempt goes at once, and the pause then doubles. It varies, or ranks that refuse each
 * other for lack of room would keep doing so. */
static unsigned pause_in_ticks(const tri_recovery_t *recovery)
{
    const tri_component_t *component = tri_recovery_module(recovery)->component;
    const size_t timeout = tri_recovery_timeout_ns(recovery) / tri_tick_ns(component);
    const size_t limit = tri_recovery_is_relayed(recovery)
                             ? PAUSE_MAX_RELAYED
                             : tri_max(PAUSE_MAX, timeout / ATTEMPTS_IN_TIMEOUT);

    if (recovery->failures < 2 || recovery->peer_is_connecting) {
        return 0;
    }
    const size_t mean = tri_min((size_t) 1 << tri_min(recovery->failures - 2, 16), limit);
    const uint64_t attempt[] = {component->runtime->self, recovery->set->node.key,
                                recovery->failures};

    return (unsigned) (mean - mean / 2
                       + (tri_hash(TRI_HASH_SEED, attempt, sizeof(attempt)) >> 32) % (mean + 1));
}

static bool may_connect(tri_recovery_t *recovery)
{
    const uint64_t tick = tri_tick_ns(tri_recovery_module(recovery)->component);
    const uint64_t now = tri_coarse_now_ns();

    if (recovery->ticks_since_failure < pause_in_ticks(recovery)) {
        return false;
    }
    if (!tri_recovery_trusts_probes(recovery) || NULL == tri_recovery_health(recovery)) {
        return !tri_recovery_is_relayed(recovery) || recovery->ticks_since_failure > 0;
    }
    const tri_health_view_t rail = tri_health_check(recovery->health, 0, now);
    if (rail.silent_ns >= TRI_SILENCE_TO_DOUBT * tick) {
        return false;
    }
    /* Another rail that has failed meanwhile cannot wait for the end of the hold-down. */
    return !rail.is_held_down || !tri_recovery_is_relayed(recovery)
           || !tri_queue_is_empty(&recovery->parked);
}

static void connect_again(tri_recovery_t *recovery)
{
    tri_stream_t *messages = &recovery->set->messages;
    tri_rail_address_t own;
    const tri_rail_address_t *address = tri_wireup_address(messages);

    if (0 == messages->context->index && TRI_OK == tri_stream_look_up(messages, &own)) {
        address = &own;
    }
    if (NULL != address) {
        recovery->stage = TRI_LINKS_CONNECTING;
        tri_stream_connect_to(messages, address);
        tri_watchdog_hurry(messages->context);
    }
}

void tri_recovery_advance(tri_recovery_t *recovery)
{
    tri_stream_set_t *set = recovery->set;
    const tri_context_t *context = set->messages.context;

    tri_assert(!context->polling && TRI_STREAM_RECOVERING == set->messages.state);
    if (TRI_LINKS_BROKEN == recovery->stage) {
        abandon_links(recovery);
    }
    if (TRI_LINKS_CLOSING == recovery->stage && !tri_set_has_posted_requests(set)) {
        destroy_links(recovery);
    }
    if (TRI_LINKS_CLOSED == recovery->stage && may_connect(recovery)) {
        connect_again(recovery);
    }
    if (tri_recovery_is_relayed(recovery) && recovery->is_fenced
        && TRI_CALLER_SERVICE != context->caller) {
        relay_rma(set);
    }
}

void tri_recovery_resume(tri_recovery_t *recovery)
{
    tri_stream_set_t *set = recovery->set;
    tri_stream_t *bulk = set->messages.other_lane;

    recovery->stage = TRI_LINKS_IN_USE;
    recovery->carrier = TRI_NO_MODULE;
    recovery->is_fenced = false;
    recovery->has_failed_over = false;
    set->messages.state = TRI_STREAM_READY;
    if (NULL != bulk && TRI_STREAM_RECOVERING == bulk->state) {
        bulk->state = TRI_STREAM_IDLE;
    }
    tri_recovery_retransmit(recovery);
    while (!tri_queue_is_empty(&recovery->parked)) {
        tri_op_t *op = tri_queue_pop(&recovery->parked);

        tri_backlog_push(op->stream, op);
    }
}

void tri_recovery_confirm(tri_recovery_t *recovery)
{
    if (0 == recovery->failures || TRI_LINKS_IN_USE != recovery->stage) {
        return;
    }
    if (NULL != tri_recovery_health(recovery)) {
        tri_health_set_broken(recovery->health, false);
    }
    if (NULL != recovery->health && recovery->needs_warning) {
        tri_health_note(recovery->health, TRI_RAIL_RESET, recovery->set->node.key,
                        tri_recovery_cause(recovery));
    }
    free(recovery->cause);
    recovery->cause = NULL;
    recovery->failures = 0;
    recovery->lost_ns = 0;
}
