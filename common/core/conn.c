/* SPDX-License-Identifier: BSD-3-Clause */
#include "conn.h"

#include <stdarg.h>

#include "../rma/software.h"
#include "../route/route.h"
#include "../transport.h"
#include "peer.h"

void tri_conn_connect(tri_conn_t *conn)
{
    tri_module_t *module = conn->context->module;
    tri_route_t route;

    if (conn->context->failed) {
        tri_conn_fail(conn, "%s", tri_context_failure(conn->context));
        return;
    }
    /* The directory is gone by the time we close. */
    if (module->instance->closing || !tri_route_find(module, tri_peer_name(conn->peer), &route)) {
        /* A packet can outrun the news of its sender. With nothing to send, try at the next. */
        if (!tri_queue_is_empty(&conn->backlog)) {
            tri_conn_fail(conn, "the peer's address is not available");
        }
        return;
    }
    /* The message lane comes with first contact: goodbyes and flow control travel there. */
    tri_conn_t *messages = tri_peer_conn(conn->peer, conn->context, TRI_LANE_MESSAGES);
    if (NULL != messages && messages != conn) {
        tri_conn_activate(messages);
    }
    conn->token = route.token;
    conn->peer->reach = route.reach;
    conn->state = TRI_CONN_CONNECTING;
    module->transport->connect(conn, route.address, route.address_length);
}

void tri_conn_ready(tri_conn_t *conn)
{
    if (TRI_CONN_CONNECTING == conn->state) {
        conn->state = TRI_CONN_READY;
        conn->context->counters.connections++;
        tri_conn_activate(conn);
        tri_verbose(conn->context->module->instance, TRI_VERBOSE_PEERS,
                    "connected to rank %u over %s", tri_name_rank(tri_peer_name(conn->peer)),
                    conn->context->module->caps.device);
    } else if (TRI_CONN_LEFT == conn->state && conn->received != conn->reported) {
        /* Its goodbye came first, and it waits for the answer. */
        conn->can_answer = true;
        tri_conn_activate(conn);
    }
}

void tri_conn_fail(tri_conn_t *conn, const char *format, ...)
{
    tri_context_t *context = conn->context;
    va_list arguments;

    /* A peer that has left is expected to stop answering. */
    if (conn->state >= TRI_CONN_LEFT) {
        conn->can_answer = false;
        return;
    }
    conn->state = TRI_CONN_FAILED;
    conn->room = 0;
    tri_conn_activate(conn);
    if (context->module->instance->closing) {
        return;
    }

    va_start(arguments, format);
    conn->failure = tri_format_cause(format, arguments);
    va_end(arguments);
    conn->next_failure = context->failures;
    context->failures = conn;
    context->counters.connection_failures++;
}

void tri_conn_leave(tri_conn_t *conn)
{
    if (conn->state < TRI_CONN_LEFT) {
        conn->can_answer = TRI_CONN_READY == conn->state;
        conn->state = TRI_CONN_LEFT;
        conn->room = 0;
        tri_conn_activate(conn);
    }
}

void tri_conn_closed(tri_conn_t *conn, const char *cause)
{
    const tri_context_t *context = conn->context;

    if (TRI_CONN_READY != conn->state || conn->posted > 0 || !tri_queue_is_empty(&conn->backlog)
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
    tri_peer_t *peer = tri_peer_get(context->module, name);
    tri_conn_t *conn = NULL != peer ? tri_peer_conn(peer, context, lane) : NULL;

    /* Progress will open the way back, which confirmations and goodbyes need. */
    if (NULL != conn && TRI_CONN_IDLE == conn->state) {
        tri_conn_activate(conn);
    }
    return conn;
}
