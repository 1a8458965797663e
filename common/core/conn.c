/* SPDX-License-Identifier: BSD-3-Clause */
#include "conn.h"

#include <stdarg.h>

#include "../msg/inbox.h"
#include "../msg/outbox.h"
#include "../msg/reorder.h"
#include "../rma/software.h"
#include "../route/route.h"
#include "../transport.h"
#include "peer.h"

static size_t prefix_size(const tri_module_t *module, tri_lane_t lane)
{
    if (TRI_LANE_MESSAGES != lane) {
        return 0;
    }
    return sizeof(tri_contact_t) + (module->caps.can_share ? sizeof(tri_rings_t) : 0);
}

static tri_conn_t *conn_of(tri_map_node_t *node)
{
    return (tri_conn_t *) (tri_container_of(node, tri_contact_t, node) + 1);
}

static tri_conn_t *create(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane)
{
    tri_module_t *module = context->module;
    const size_t size = prefix_size(module, lane) + module->transport->conn_size;
    char *memory = tri_arena_take(&context->conn_memory, size);

    if (NULL == memory) {
        return NULL;
    }
    tri_conn_t *conn = (tri_conn_t *) (memory + prefix_size(module, lane));
    conn->context = context;
    conn->peer = peer;
    conn->lane = (uint8_t) lane;
    atomic_fetch_add(&module->users, 1);
    context->counters.memory += size;
    return conn;
}

tri_conn_t *tri_conn_on_lane(tri_conn_t *conn, tri_lane_t lane)
{
    if (lane == conn->lane) {
        return conn;
    }
    if (NULL == conn->other_lane
        && NULL != (conn->other_lane = create(conn->peer, conn->context, lane))) {
        conn->other_lane->other_lane = conn;
    }
    return conn->other_lane;
}

tri_conn_t *tri_conn_find(tri_context_t *context, tri_name_t peer)
{
    tri_map_node_t *node = tri_map_find(&context->conns, peer);
    return NULL != node ? conn_of(node) : NULL;
}

static tri_conn_t *first_contact(tri_context_t *context, tri_name_t name)
{
    tri_peer_t *peer = tri_peer_contact(context->module, name);
    tri_reorder_t *reorder = NULL != peer ? tri_reorder_for(context, name) : NULL;
    tri_conn_t *conn = NULL != reorder ? create(peer, context, TRI_LANE_MESSAGES) : NULL;

    if (NULL != conn) {
        tri_conn_contact(conn)->reorder = reorder;
        tri_map_insert(&context->conns, &tri_conn_contact(conn)->node, name);
    }
    if (NULL != conn && 0 == context->index) {
        peer->messages = conn;
    }
    return conn;
}

static tri_conn_t *find_or_make(tri_context_t *context, tri_name_t name, tri_lane_t lane)
{
    tri_conn_t *conn = tri_conn_find(context, name);

    conn = NULL != conn ? conn : first_contact(context, name);
    return NULL != conn ? tri_conn_on_lane(conn, lane) : NULL;
}

tri_conn_t *tri_conn_to(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane)
{
    return find_or_make(context, tri_peer_name(peer), lane);
}

typedef struct visitor {
    tri_conn_visit_fn_t visit;
    void *argument;
} visitor_t;

static void visit_lanes(tri_map_node_t *node, void *argument)
{
    const visitor_t *visitor = argument;
    tri_conn_t *messages = conn_of(node);

    if (NULL != messages->other_lane) {
        visitor->visit(messages->other_lane, visitor->argument);
    }
    visitor->visit(messages, visitor->argument);
}

void tri_conns_visit(tri_context_t *context, tri_conn_visit_fn_t visit, void *argument)
{
    tri_map_visit(&context->conns, visit_lanes, &(visitor_t){visit, argument});
}

static void destroy(tri_conn_t *conn, TRI_UNUSED void *argument)
{
    const tri_transport_t *transport = conn->context->module->transport;

    if (NULL != transport->disconnect) {
        transport->disconnect(conn);
    }
    if (TRI_LANE_MESSAGES == conn->lane && conn->context->module->caps.can_share) {
        tri_inbox_destroy(conn);
        tri_outbox_destroy(conn);
    }
    if (TRI_LANE_MESSAGES == conn->lane) {
        free(tri_conn_contact(conn)->route);
        free(tri_conn_contact(conn)->failure);
    }
}

void tri_conns_destroy(tri_context_t *context)
{
    tri_map_clear(&context->conns, visit_lanes, &(visitor_t){destroy, NULL});
    tri_arena_clear(&context->conn_memory);
}

static void connect_by(tri_conn_t *conn, const tri_route_t *route)
{
    /* The message lane comes with first contact: goodbyes and flow control travel there. */
    if (TRI_LANE_BULK == conn->lane && !tri_peer_is_self(conn->peer)) {
        tri_conn_activate(conn->other_lane);
    }
    if (TRI_LANE_MESSAGES == conn->lane) {
        tri_vigil_watch(conn, &route->beacon, route->beacon_is_trusted);
    }
    conn->token = route->token;
    conn->state = TRI_CONN_CONNECTING;
    conn->context->module->transport->connect(conn, route->address, route->address_length);
}

void tri_conn_connect(tri_conn_t *conn)
{
    tri_module_t *module = conn->context->module;
    tri_route_t route;

    if (conn->context->failed) {
        tri_conn_fail(conn, "%s", tri_context_failure(conn->context));
    } else if (0 != conn->context->index) {
        /* A packet can outrun the peer's acceptance, which will activate the connection. */
        if (NULL != tri_conn_contact(conn)->route) {
            connect_by(conn, tri_conn_contact(conn)->route);
        }
    } else if (!module->instance->closing
               && tri_route_find(module, tri_peer_name(conn->peer), &route)) {
        atomic_store(&conn->peer->reach, route.reach);
        if (!tri_peer_is_self(conn->peer)) {
            atomic_store(&module->has_connected[route.same_host], true);
        }
        connect_by(conn, &route);
    } else if (tri_conn_has_unposted(conn)) {
        /* The directory is gone by the time we close, and a packet can outrun the news of its
         * sender. With nothing to send, we try at the next. */
        tri_conn_fail(conn,
                      "the peer's address is not available, so its process has probably ended");
    }
}

void tri_conn_log(tri_conn_t *conn)
{
    conn->is_unlogged = TRI_CALLER_SERVICE == conn->context->caller;
    if (conn->is_unlogged) {
        tri_conn_activate(conn);
        return;
    }
    tri_verbose(conn->context->module->instance, TRI_VERBOSE_PEERS,
                "connected to rank %u over %s%s", tri_name_rank(tri_peer_name(conn->peer)),
                conn->context->module->caps.device,
                0 != conn->context->index ? " in a further context" : "");
}

void tri_conn_ready(tri_conn_t *conn)
{
    if (TRI_CONN_CONNECTING == conn->state) {
        conn->state = TRI_CONN_READY;
        conn->context->counters.connections++;
        tri_conn_activate(conn);
        tri_conn_log(conn);
    } else if (TRI_CONN_LEFT == conn->state && conn->received != conn->reported) {
        /* Its goodbye came first, and it waits for the answer. */
        conn->can_answer = true;
        tri_conn_activate(conn);
    }
}

/* The list holds a peer's message lane for whichever of its lanes have failed. */
static void list_failure(tri_conn_t *conn)
{
    tri_context_t *context = conn->context;

    if (NULL == conn->other_lane || !conn->other_lane->has_new_failure) {
        tri_conn_contact(conn)->next_failure = context->failures;
        context->failures = tri_conn_messages(conn);
    }
    conn->has_new_failure = true;
    context->counters.connection_failures++;
}

tri_conn_t *tri_conn_next_failure(tri_context_t *context)
{
    tri_conn_t *messages = context->failures;
    tri_conn_t *conn = messages->has_new_failure ? messages : messages->other_lane;

    conn->has_new_failure = false;
    if (NULL == conn->other_lane || !conn->other_lane->has_new_failure) {
        context->failures = tri_contact_of(messages)->next_failure;
    }
    return conn;
}

void tri_conn_fail(tri_conn_t *conn, const char *format, ...)
{
    tri_context_t *context = conn->context;
    va_list arguments;

    /* A peer that has left is expected to stop answering. */
    if (atomic_load(&conn->peer->goodbye_is_kept)) {
        tri_conn_leave(conn);
    }
    if (conn->state >= TRI_CONN_LEFT) {
        conn->can_answer = false;
        return;
    }
    conn->state = TRI_CONN_FAILED;
    conn->room = 0;
    tri_conn_activate(conn);
    if (tri_conn_is_on_trial(conn)) {
        return;
    }
    atomic_store(&tri_conn_reorder(conn)->state, TRI_REORDER_FAILED);
    if (context->module->instance->closing) {
        return;
    }

    if (NULL == tri_conn_contact(conn)->failure) {
        va_start(arguments, format);
        tri_conn_contact(conn)->failure = tri_format_cause(format, arguments);
        va_end(arguments);
    }
    list_failure(conn);
}

void tri_conn_leave(tri_conn_t *conn)
{
    if (conn->state < TRI_CONN_LEFT) {
        conn->can_answer = TRI_CONN_READY == conn->state;
        conn->state = TRI_CONN_LEFT;
        atomic_store(&tri_conn_reorder(conn)->state, TRI_REORDER_LEFT);
        conn->room = 0;
        tri_conn_activate(conn);
    }
}

void tri_conn_closed(tri_conn_t *conn, const char *cause)
{
    const tri_context_t *context = conn->context;

    if (TRI_CONN_READY != conn->state || conn->posted > 0 || tri_conn_has_unposted(conn)
        || !tri_queue_is_empty(&conn->unsettled) || tri_software_is_under_way(conn)
        || context->module->instance->closing) {
        tri_conn_fail(conn, "%s", cause);
    }
}

static void abandon_queue(tri_conn_t *conn, tri_queue_t *queue)
{
    while (!tri_queue_is_empty(queue)) {
        tri_op_t *op = tri_queue_pop(queue);
        /* A process that has finalized receives nothing more, so it misses no message. */
        const bool harmless = TRI_CONN_LEFT == conn->state && !tri_op_is_rma(op);
        tri_context_finish(conn->context, op, harmless ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
    }
}

void tri_conn_abandon_work(tri_conn_t *conn)
{
    abandon_queue(conn, &conn->unsettled);
    abandon_queue(conn, &conn->backlog);
    conn->backlog_bytes = 0;
    tri_software_abandon(conn);
}

tri_conn_t *tri_conn_accept(tri_context_t *context, tri_name_t name, tri_lane_t lane)
{
    tri_conn_t *conn = find_or_make(context, name, lane);

    /* Progress will open the way back, which confirmations and goodbyes need. */
    if (NULL != conn && TRI_CONN_IDLE == conn->state) {
        tri_conn_activate(conn);
    }
    return conn;
}
