/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of a stream, and what its link reports. */
#include <errno.h>

#include "fastbox.h"
#include "recovery.h"
#include "rma.h"

/* Few peers fail, so their context keeps the causes. */
typedef struct failure {
    tri_map_node_t node;
    char *cause;
} failure_t;

static size_t stream_size(const tri_module_t *module, tri_lane_t lane)
{
    const size_t own = TRI_LANE_MESSAGES == lane ? sizeof(tri_stream_set_t) : sizeof(tri_stream_t);

    return own - sizeof(tri_link_t) + module->transport->link_size;
}

static tri_stream_t *messages_of(tri_map_node_t *node)
{
    return &tri_container_of(node, tri_stream_set_t, node)->messages;
}

static void init_stream(tri_stream_t *stream, tri_peer_t *peer, tri_context_t *context,
                        tri_lane_t lane)
{
    stream->context = context;
    stream->peer = peer;
    stream->lane = (uint8_t) lane;
    stream->link.worker = context->worker;
    atomic_fetch_add(&context->module->users, 1);
    context->counters.memory += stream_size(context->module, lane);
}

tri_stream_t *tri_stream_on_lane(tri_stream_t *stream, tri_lane_t lane)
{
    tri_context_t *context = stream->context;

    if (lane == stream->lane) {
        return stream;
    }
    if (NULL != stream->other_lane) {
        return stream->other_lane;
    }
    tri_assert(TRI_LANE_BULK == lane);
    tri_stream_t *bulk = tri_arena_take(&context->stream_memory[lane],
                                        stream_size(context->module, lane));
    if (NULL != bulk) {
        init_stream(bulk, stream->peer, context, lane);
        /* No link is made during a recovery, or once the links have been released for good. */
        if (TRI_STREAM_RECOVERING == stream->state
            || (tri_set_of(stream)->is_dormant && tri_stream_has_ended(stream))) {
            bulk->state = stream->state;
        }
        bulk->other_lane = stream;
        stream->other_lane = bulk;
    }
    return bulk;
}

tri_stream_t *tri_stream_find(tri_context_t *context, tri_name_t peer)
{
    tri_map_node_t *node = tri_map_find(&context->stream_sets, peer);

    return NULL != node ? messages_of(node) : NULL;
}

tri_stream_t *tri_stream_find_or_placeholder(tri_context_t *context, tri_name_t peer)
{
    tri_map_node_t *node = tri_map_find(&context->stream_sets, peer);

    return NULL != node ? messages_of(node) : (tri_stream_t *) &tri_placeholder_stream;
}

static tri_stream_t *create_stream_set(tri_context_t *context, tri_name_t name)
{
    tri_arena_t *memory = &context->stream_memory[TRI_LANE_MESSAGES];
    tri_stream_set_t *set = tri_arena_take(memory, stream_size(context->module, TRI_LANE_MESSAGES));

    if (NULL == set) {
        return NULL;
    }
    set->proc = tri_proc_retain(context, name);
    if (NULL == set->proc) {
        goto free_set;
    }
    tri_peer_t *peer = tri_peer_attach(context->module, name);
    if (NULL == peer) {
        goto release_proc;
    }
    init_stream(&set->messages, peer, context, TRI_LANE_MESSAGES);
    tri_map_insert(&context->stream_sets, &set->node, name);
    if (0 == context->index) {
        peer->messages = &set->messages;
    }
    if (TRI_OK != tri_set_restore(set)) {
        tri_set_free(set);
        return NULL;
    }
    return &set->messages;

release_proc:
    tri_proc_release(context, set->proc);
free_set:
    tri_arena_give_back(memory, set);
    return NULL;
}

static void forget_stream(tri_stream_t *stream)
{
    tri_context_t *context = stream->context;

    tri_assert(!stream->is_active && 0 == stream->posted && !tri_stream_has_unposted(stream));
    if (stream == context->last_source) {
        context->last_source = NULL;
    }
    if (stream == context->large_run.stream) {
        context->large_run = (tri_large_run_t){0};
    }
    if (stream->is_waiting) {
        context->service.waiting_streams--;
    }
    atomic_fetch_sub(&context->module->users, 1);
    context->counters.memory -= stream_size(context->module, (tri_lane_t) stream->lane);
}

void tri_set_free(tri_stream_set_t *set)
{
    tri_stream_t *messages = &set->messages;
    tri_context_t *context = messages->context;

    tri_recovery_destroy(set);
    TRI_FOR_EACH_LANE (stream, set) {
        forget_stream(stream);
    }
    tri_map_remove(&context->stream_sets, &set->node);
    if (0 == context->index) {
        messages->peer->messages = (tri_stream_t *) &tri_placeholder_stream;
    }
    tri_peer_detach(messages->peer);
    tri_proc_release(context, set->proc);
    if (NULL != messages->other_lane) {
        tri_arena_give_back(&context->stream_memory[TRI_LANE_BULK], messages->other_lane);
    }
    tri_arena_give_back(&context->stream_memory[TRI_LANE_MESSAGES], set);
}

tri_stream_t *tri_stream_named(tri_context_t *context, tri_name_t name, tri_lane_t lane)
{
    tri_stream_t *messages = tri_stream_find(context, name);

    tri_assert_locked(context);
    if (NULL == messages) {
        messages = create_stream_set(context, name);
    }
    return NULL != messages ? tri_stream_on_lane(messages, lane) : NULL;
}

tri_stream_t *tri_stream_to(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane)
{
    return tri_stream_named(context, tri_peer_name(peer), lane);
}

tri_stream_t *tri_stream_to_self(tri_context_t *context)
{
    tri_stream_t *stream = tri_stream_named(context, context->self, TRI_LANE_MESSAGES);

    if (NULL != stream) {
        (void) tri_peer_find_rail(stream->peer);
    }
    return stream;
}

/* The peer has reached us first. Progress will connect back, which acks and the disconnect need. */
static void accept_stream(tri_stream_t *stream)
{
    if (TRI_STREAM_IDLE == stream->state) {
        tri_stream_set(stream)->is_dormant = false;
        tri_evict_add_link(tri_stream_set(stream));
        tri_stream_activate(stream);
    }
}

tri_stream_t *tri_stream_of_packet(tri_context_t *context, tri_lane_t lane,
                                   const tri_packet_header_t *header, size_t length)
{
    tri_stream_t *stream = tri_stream_named(context, header->source, lane);

    if (NULL == stream) {
        return NULL;
    }
    tri_stream_note_use(stream);
    if (TRI_STREAM_IDLE != stream->state) {
        return stream;
    }
    /* An ack or a duplicate may be from an earlier epoch, and must not bring the links back. */
    const bool is_new = length >= TRI_PACKET_OVERHEAD
                        && !tri_record_is_unnumbered(
                            ((const tri_record_header_t *) (header + 1))->kind)
                        && !tri_offset_after(stream->received, header->sequence);
    if (is_new || !tri_stream_set(stream)->is_dormant) {
        accept_stream(stream);
    }
    return stream;
}

typedef struct visitor {
    tri_stream_visit_fn_t visit;
    void *argument;
} visitor_t;

static void visit_lanes(tri_map_node_t *node, void *argument)
{
    const visitor_t *visitor = argument;
    tri_stream_t *messages = messages_of(node);

    if (NULL != messages->other_lane) {
        visitor->visit(messages->other_lane, visitor->argument);
    }
    visitor->visit(messages, visitor->argument);
}

void tri_streams_visit(tri_context_t *context, tri_stream_visit_fn_t visit, void *argument)
{
    tri_map_visit(&context->stream_sets, visit_lanes, &(visitor_t){visit, argument});
}

void tri_set_disconnect(tri_stream_set_t *set)
{
    tri_detector_unwatch(&set->messages);
    tri_fastbox_destroy(&set->messages);
    tri_evict_remove_link(set);
    set->down_lanes = 0;
    set->epoch++;
    if (NULL != set->recovery && set->is_dormant && !tri_stream_has_ended(&set->messages)) {
        tri_recovery_close_sockets(set->recovery);
    }
    tri_recovery_destroy(set);
    TRI_FOR_EACH_LANE (stream, set) {
        stream->can_ack = false;
        stream->context->module->transport->disconnect(&stream->link);
    }
}

bool tri_set_has_work(tri_stream_set_t *set)
{
    TRI_FOR_EACH_LANE (stream, set) {
        if (tri_stream_has_unposted(stream) || NULL != stream->last_unacked
            || stream->window_ops > 0) {
            return true;
        }
    }
    return tri_rma_am_is_in_flight(&set->messages);
}

static void destroy_set(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_stream_set_t *set = tri_set_of(messages_of(node));

    TRI_FOR_EACH_LANE (stream, set) {
        stream->state = TRI_STREAM_CLOSED;
        tri_backlog_drop_copies(stream);
    }
    tri_set_disconnect(set);
    tri_epoch_free_drain(set);
    tri_proc_release(set->messages.context, set->proc);
}

static void free_failure(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    failure_t *failure = tri_container_of(node, failure_t, node);

    free(failure->cause);
    free(failure);
}

void tri_streams_destroy(tri_context_t *context)
{
    tri_map_clear(&context->failures, free_failure, NULL);
    tri_map_clear(&context->stream_sets, destroy_set, NULL);
    tri_arena_clear(&context->stream_memory[TRI_LANE_MESSAGES]);
    tri_arena_clear(&context->stream_memory[TRI_LANE_BULK]);
}

void tri_stream_connect_to(tri_stream_t *stream, const tri_rail_address_t *address)
{
    const tri_module_t *module = stream->context->module;
    tri_stream_set_t *set = tri_stream_set(stream);
    tri_recovery_t *recovery = tri_recovery_of(set);
    const tri_remote_t remote = {.name = tri_peer_name(stream->peer),
                                 .token = address->token,
                                 .address = address->bytes,
                                 .address_length = address->length,
                                 .has_sent = stream->has_received,
                                 .failures = NULL != recovery ? recovery->failures : 0};

    if (NULL == recovery && module->resumes && !tri_peer_is_self(stream->peer)) {
        tri_stream_fail(stream, "out of memory");
        return;
    }
    if (TRI_LANE_MESSAGES == stream->lane) {
        tri_detector_watch(stream, address);
    } else if (!tri_peer_is_self(stream->peer)) {
        /* The message lane connects too, because the disconnect and flow control travel there. */
        tri_stream_activate(stream->other_lane);
    }
    if (NULL != recovery) {
        /* A further context has its address from the wireup, and needs the route only later. */
        (void) tri_recovery_route(recovery);
    }
    if (NULL != recovery && module->caps.hides_connections) {
        recovery->tcp_port = module->transport->tcp_port(address->bytes, address->length);
    }
    set->is_dormant = false;
    tri_evict_add_link(set);
    stream->token = address->token;
    if (TRI_STREAM_RECOVERING != stream->state) {
        stream->state = TRI_STREAM_CONNECTING;
    }
    tri_stream_watch(stream);
    module->transport->connect(&stream->link, &remote);
}

static tri_status_t look_up_in_runtime(tri_peer_t *peer, tri_rail_address_t *address)
{
    const tri_rail_t rail = tri_peer_find_rail(peer);

    if (TRI_REACH_NONE == rail.reach) {
        return TRI_FAILED;
    }
    return tri_rail_look_up(peer->module->device, tri_peer_name(peer), rail, address);
}

tri_status_t tri_stream_look_up(const tri_stream_t *stream, tri_rail_address_t *address)
{
    tri_peer_t *peer = stream->peer;
    tri_module_t *module = peer->module;
    tri_recovery_t *recovery = tri_recovery_of(tri_stream_set(stream));
    const tri_kept_route_t *route = NULL != recovery ? tri_recovery_route(recovery) : NULL;

    if (NULL != route) {
        atomic_store(&peer->rail, route->rails[module->device->index]);
        tri_kept_route_address(route, module->device, address);
    } else if (module->component->is_closing || TRI_CALLER_SERVICE == stream->context->caller
               || TRI_OK != look_up_in_runtime(peer, address)) {
        return TRI_FAILED;
    }
    if (!tri_peer_is_self(peer)) {
        atomic_store(&module->has_connected[tri_peer_rail(peer).same_host], true);
    }
    return TRI_OK;
}

tri_status_t tri_stream_learn_address(tri_stream_t *messages)
{
    tri_rail_address_t address;

    if (0 != messages->context->index || TRI_OK != tri_stream_look_up(messages, &address)) {
        return TRI_FAILED;
    }
    messages->token = address.token;
    tri_detector_watch(messages, &address);
    return TRI_OK;
}

bool tri_stream_has_own_work(const tri_stream_t *stream)
{
    for (const tri_op_t *op = stream->backlog.head; NULL != op; op = op->next) {
        if (TRI_OP_PACKET_COPY != op->kind) {
            return true;
        }
    }
    return tri_stream_has_blocked(stream);
}

void tri_stream_connect(tri_stream_t *stream)
{
    tri_context_t *context = stream->context;
    const bool is_in_service = TRI_CALLER_SERVICE == context->caller;
    tri_rail_address_t address;

    tri_assert_locked(context);
    tri_assert(TRI_STREAM_IDLE == stream->state);
    /* The service thread has no runtime to ask, so it can connect only by a kept route. */
    if (is_in_service && !context->module->resumes) {
        tri_stream_activate(stream);
        return;
    }
    if (context->failed) {
        tri_stream_fail(stream, "%s", tri_context_failure(context));
    } else if (tri_set_has_sent_done(tri_stream_set(stream))
               || !tri_evict_admits(tri_stream_set(stream))) {
        /* The end of the epoch, or of the wait for room, will activate the stream. */
    } else if (0 != context->index) {
        /* A packet can outrun the peer's wireup reply, which will activate the stream. */
        if (NULL != tri_wireup_address(stream)) {
            tri_stream_connect_to(stream, tri_wireup_address(stream));
        }
    } else if (TRI_OK == tri_stream_look_up(stream, &address)) {
        tri_stream_connect_to(stream, &address);
    } else if (is_in_service) {
        tri_stream_activate(stream);
    } else if (tri_stream_has_own_work(stream)) {
        /* The runtime is gone by the time we close, and a packet can outrun its sender's modex
         * data. So with nothing to send, we only try again at the next packet. */
        tri_stream_fail(stream,
                        "the peer's address is not available, so its process has probably ended");
    } else {
        tri_backlog_drop_copies(stream);
    }
}

void tri_stream_log(tri_stream_t *stream)
{
    const tri_context_t *context = stream->context;

    stream->needs_log = TRI_CALLER_SERVICE == context->caller;
    if (stream->needs_log) {
        tri_stream_activate(stream);
        return;
    }
    tri_verbose(context->module->component, TRI_VERBOSE_PEERS, "connected to rank %u over %s%s",
                tri_name_rank(tri_peer_name(stream->peer)), context->module->caps.name,
                0 != context->index ? " in a further context" : "");
}

void tri_stream_close(tri_stream_t *stream)
{
    if (!tri_stream_has_ended(stream)) {
        stream->can_ack = tri_stream_carries_acks(stream);
        stream->state = TRI_STREAM_CLOSED;
        stream->max_inject = 0;
        atomic_store(&tri_stream_proc(stream)->state, TRI_PROC_CLOSED);
        tri_stream_activate(stream);
    }
    tri_set_request_review(tri_stream_set(stream));
}

/* Takes the cause over. It may be NULL. */
static void keep_first_cause(const tri_stream_t *stream, char *cause)
{
    tri_map_t *failures = &stream->context->failures;
    const tri_name_t name = tri_peer_name(stream->peer);
    failure_t *failure = NULL;

    if (NULL != cause && NULL == tri_map_find(failures, name)) {
        failure = malloc(sizeof(*failure));
    }
    if (NULL == failure) {
        free(cause);
        return;
    }
    failure->cause = cause;
    tri_map_insert(failures, &failure->node, name);
}

/* One side has removed the other, so nobody needs the link, and the peer may end as it likes. */
static bool failure_harms_nothing(tri_stream_set_t *set)
{
    const tri_drain_t *drain = tri_set_drain(set);

    return (set->is_removed || (NULL != drain && (drain->is_for_removal || drain->has_stop)))
           && (NULL != drain || TRI_STREAM_RECOVERING == set->messages.state)
           && !tri_set_has_work(set);
}

static void queue_failure_report(tri_stream_t *stream)
{
    tri_stream_set(stream)->has_silent_failure = false;
    stream->has_new_failure = true;
    stream->context->new_failures++;
    stream->context->counters.connection_failures++;
}

/* Takes the cause over. It may be NULL. */
static void fail_stream(tri_stream_t *stream, char *cause, bool is_silent)
{
    tri_context_t *context = stream->context;
    tri_stream_set_t *set = tri_stream_set(stream);

    /* A peer that has sent its disconnect is expected to stop answering. */
    if (atomic_load(&stream->peer->disconnect_is_deferred)) {
        tri_stream_close(stream);
    }
    if (tri_stream_has_ended(stream)) {
        stream->can_ack = false;
        free(cause);
        return;
    }
    /* A peer that finalizes before its own wireup has ended sends no disconnect in this context. */
    is_silent = is_silent || failure_harms_nothing(set) || tri_wireup_has_sent_only_pings(set);
    stream->state = TRI_STREAM_FAILED;
    stream->max_inject = 0;
    tri_stream_activate(stream);
    if (!tri_stream_is_in_wireup(stream)) {
        atomic_store(&set->proc->state, TRI_PROC_FAILED);
    }
    if (tri_stream_is_in_wireup(stream) || context->module->component->is_closing) {
        free(cause);
        return;
    }
    keep_first_cause(stream, cause);
    if (is_silent) {
        set->has_silent_failure = true;
    } else {
        queue_failure_report(stream);
    }
}

void tri_stream_fail(tri_stream_t *stream, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fail_stream(stream, tri_format_cause(format, arguments), false);
    va_end(arguments);
}

void tri_stream_fail_silently(tri_stream_t *stream, const char *cause)
{
    fail_stream(stream, strdup(cause), true);
}

void tri_stream_fail_atomic(tri_stream_t *stream, const char *cause)
{
    tri_stream_fail(
        stream,
        "%.*s. An atomic was under way in the device, and cannot be repeated because it "
        "may have taken effect" TRI_REMEDY
        "set btl_*_software_atomics to 1, with which atomics survive a broken link",
        (int) strcspn(cause, TRI_REMEDY), cause);
}

const char *tri_stream_failure(const tri_stream_t *stream)
{
    tri_map_node_t *node = tri_map_find(&stream->context->failures, tri_peer_name(stream->peer));

    return NULL != node ? tri_container_of(node, failure_t, node)->cause : "out of memory";
}

static void abandon_op(tri_stream_t *stream, tri_op_t *op)
{
    /* A process that has finalized receives nothing more, so it misses no message. */
    const bool is_harmless = TRI_STREAM_CLOSED == stream->state && !tri_op_is_rma(op);

    if (tri_stream_set(stream)->has_silent_failure && !stream->has_new_failure
        && TRI_OP_PACKET_COPY != op->kind && !tri_wireup_is_ping(op)) {
        queue_failure_report(stream);
    }
    tri_op_finish(stream->context, op, is_harmless ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
}

void tri_stream_abandon_work(tri_stream_t *stream)
{
    tri_assert(tri_stream_has_ended(stream));
    while (NULL != stream->last_unacked) {
        abandon_op(stream, tri_op_ring_pop(&stream->last_unacked));
    }
    while (!tri_queue_is_empty(&stream->backlog)) {
        abandon_op(stream, tri_queue_pop(&stream->backlog));
    }
    stream->backlog_bytes = 0;
    tri_rma_am_abandon(stream);
}

/* ---- Calls up from the transport ---- */

tri_link_t *tri_link_accept(tri_worker_t *worker, tri_name_t peer, tri_lane_t lane,
                            tri_epoch_t epoch)
{
    tri_stream_t *stream = tri_stream_named(worker->context, peer, lane);

    if (NULL == stream) {
        tri_context_lacks_memory(worker->context, "a new peer");
        return NULL;
    }
    tri_stream_set_t *set = tri_stream_set(stream);
    if (tri_epoch_after(set->epoch, epoch)
        || (tri_stream_has_ended(stream) && (set->is_dormant || epoch != set->epoch))) {
        return NULL;
    }
    /* After our done, the peer may be first to reach the next epoch. */
    if (epoch == set->epoch) {
        accept_stream(stream);
    } else if (!tri_set_has_sent_done(set) || epoch != (tri_epoch_t) (set->epoch + 1)) {
        (void) tri_recovery_follow(set, epoch);
    }
    if (TRI_STREAM_RECOVERING == set->messages.state) {
        set->recovery->peer_is_connecting = true;
        tri_set_request_review(set);
    }
    return &stream->link;
}

static void count_connection(tri_stream_t *stream)
{
    tri_stream_set_t *set = tri_stream_set(stream);
    tri_counters_t *counters = &stream->context->counters;

    counters->connections++;
    if (TRI_LANE_MESSAGES != stream->lane) {
        return;
    }
    if (set->is_evicted || (NULL != set->recovery && set->recovery->was_up)) {
        counters->reconnections++;
    }
    set->is_evicted = false;
    if (NULL != set->recovery) {
        set->recovery->was_up = true;
    }
}

void tri_link_up(tri_link_t *link)
{
    tri_stream_t *stream = tri_stream_of(link);
    tri_stream_set_t *set = tri_stream_set(stream);

    if (TRI_STREAM_CONNECTING == stream->state) {
        const tri_drain_t *drain = tri_set_drain(set);

        stream->state = NULL != drain && drain->sent_stop ? TRI_STREAM_DRAINING : TRI_STREAM_READY;
    } else if (TRI_STREAM_RECOVERING == stream->state && TRI_LANE_MESSAGES == stream->lane
               && TRI_LINKS_CONNECTING == set->recovery->stage) {
        tri_recovery_resume(set->recovery);
    } else {
        /* The peer's disconnect may have come first, and the peer then waits for the ack. */
        if (TRI_STREAM_CLOSED == stream->state && stream->received != stream->ack_sent
            && (NULL == set->recovery || TRI_LINKS_IN_USE == set->recovery->stage)) {
            stream->can_ack = true;
            tri_stream_activate(stream);
        }
        return;
    }
    if (set->wants_new_epoch) {
        tri_set_request_review(set);
    }
    count_connection(stream);
    tri_stream_activate(stream);
    tri_stream_log(stream);
}

/* Returns whether that is expected, because the peer has been told that it may destroy its link. */
static bool note_link_down(tri_stream_t *stream)
{
    tri_stream_set_t *set = tri_stream_set(stream);

    set->down_lanes |= 1U << stream->lane;
    if (TRI_STREAM_CLOSED == stream->state) {
        tri_set_request_review(set);
    }
    return tri_set_has_sent_done(set) && !tri_stream_has_ended(stream);
}

void tri_link_failed(tri_link_t *link, const char *format, ...)
{
    va_list arguments;

    if (note_link_down(tri_stream_of(link))) {
        return;
    }
    va_start(arguments, format);
    fail_stream(tri_stream_of(link), tri_format_cause(format, arguments), false);
    va_end(arguments);
}

/* The libraries report a lack of descriptors as they would a fault of the path, but no wait cures
 * it. */
static bool cannot_connect(const tri_stream_set_t *set)
{
    tri_shortage_t shortage;

    return NULL != set->recovery && !set->recovery->was_up
           && tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage);
}

static bool recovers(tri_stream_t *stream, const char *cause)
{
    return !tri_stream_has_ended(stream) && !cannot_connect(tri_stream_set(stream))
           && tri_recovery_begin(tri_stream_set(stream), cause);
}

/* Our link to ourselves carries nothing but the device's atomics. */
static void recover_or_fail(tri_stream_t *stream, const char *cause)
{
    if (stream->context->module->resumes && tri_peer_is_self(stream->peer)) {
        tri_stream_fail_atomic(stream, cause);
    } else if (!recovers(stream, cause)) {
        tri_stream_fail(stream, "%s", cause);
    }
}

void tri_link_broken(tri_link_t *link, const char *format, ...)
{
    char cause[TRI_MESSAGE_TEXT_MAX];
    va_list arguments;

    if (note_link_down(tri_stream_of(link))) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    recover_or_fail(tri_stream_of(link), cause);
}

void tri_link_lacks_room(tri_link_t *link, bool others_held_room, const char *cause)
{
    tri_stream_t *stream = tri_stream_of(link);

    if (stream->context->module->resumes && !tri_peer_is_self(stream->peer)
        && (tri_evict_make_room(tri_stream_set(stream)) || others_held_room)) {
        tri_link_broken(link, "%s", cause);
    } else {
        tri_link_failed(link, "%s", cause);
    }
}

bool tri_error_is_of_path(int error)
{
    switch (error) {
    case ECANCELED:
    case ECONNABORTED:
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENETDOWN:
    case ENETRESET:
    case ENETUNREACH:
    case ENOTCONN:
    case EPIPE:
    case ESHUTDOWN:
    case ETIMEDOUT:
        return true;
    default:
        return false;
    }
}

void tri_link_lost_packets(tri_link_t *link, const char *cause)
{
    tri_stream_t *stream = tri_stream_of(link);
    /* On TCP a peer cannot send, not even its disconnect, until our progress has accepted it. So
     * one that we have never heard from may simply have finalized. */
    const bool may_have_finalized = !stream->has_received
                                    && TRI_DEVICE_TCP == stream->context->module->caps.device_type;

    if (tri_set_has_sent_done(tri_stream_set(stream)) || stream->sent == stream->acked) {
        return;
    }
    if (!recovers(stream, cause) && !may_have_finalized) {
        tri_stream_fail(stream, "%s", cause);
    }
}

/* That matters only if work is under way. Otherwise the next post finds it out. */
void tri_link_closed(tri_link_t *link, const char *cause)
{
    tri_stream_t *stream = tri_stream_of(link);

    if (note_link_down(stream)) {
        return;
    }
    if (TRI_STREAM_READY != stream->state || stream->posted > 0 || tri_stream_has_unposted(stream)
        || NULL != stream->last_unacked || tri_rma_am_is_in_flight(stream)
        || stream->context->module->component->is_closing) {
        recover_or_fail(stream, cause);
    } else if (stream->sent != stream->acked) {
        (void) recovers(stream, cause);
    }
}

tri_name_t tri_link_peer(const tri_link_t *link)
{
    return tri_peer_name(tri_stream_of(link)->peer);
}

tri_lane_t tri_link_lane(const tri_link_t *link)
{
    return (tri_lane_t) tri_stream_of(link)->lane;
}

tri_epoch_t tri_link_epoch(const tri_link_t *link)
{
    return tri_stream_set(tri_stream_of(link))->epoch;
}

bool tri_link_has_ended(const tri_link_t *link)
{
    return tri_stream_has_ended(tri_stream_of(link));
}

bool tri_link_is_pending(const tri_link_t *link)
{
    const tri_stream_state_t state = tri_stream_of(link)->state;

    return TRI_STREAM_IDLE == state || TRI_STREAM_CONNECTING == state;
}

bool tri_link_is_up(const tri_link_t *link)
{
    return TRI_STREAM_READY == tri_stream_of(link)->state;
}

size_t tri_link_posted_requests(const tri_link_t *link)
{
    return tri_stream_of(link)->posted;
}
