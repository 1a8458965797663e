/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection: a peer's path for one context and lane.
 *
 * Packets have sequence numbers, and every packet going back carries a cumulative ack (wire.h).
 *
 * Some transports call a send finished while it still waits in user space for room in the kernel.
 * A sender that then leaves MPI would strand it. A message that is within the handover window of
 * the ack is on an uncongested path and completes at once. Any other waits until it is, or is
 * buffered (msg/buffer.h).
 */
#ifndef TRI_CONN_H
#define TRI_CONN_H

#include "context.h"
#include "module.h"

typedef enum tri_conn_state {
    TRI_CONN_IDLE,
    TRI_CONN_CONNECTING,
    TRI_CONN_READY,
    TRI_CONN_LEFT, /* the peer said goodbye */
    TRI_CONN_FAILED,
} tri_conn_state_t;

struct tri_conn {
    /* The readiness test: the largest packet that may be injected and completed right now. */
    uint16_t room;
    uint8_t state;
    uint8_t lane;
    bool is_active; /* on the context's active list */
    bool in_burst;  /* a message just went, so those close behind it may share a packet */
    unsigned small_packets : 4; /* received, until an inbox is offered */
    bool has_heard : 1;         /* a packet has arrived */
    bool has_gaps : 1;          /* packets have arrived beyond `received` */
    bool may_await : 1;         /* it has carried half of an exchange, whose end we cannot see */
    bool has_posted_rma : 1;
    bool said_goodbye : 1;
    bool can_answer : 1;  /* after the peer has left */
    bool is_proven : 1;   /* in a further context, our hello has been answered */
    bool owes_credit : 1; /* of the reorder window */
    bool is_waiting : 1;  /* it counts among the service thread's waiting connections */
    bool is_unlogged : 1; /* it became ready in the service thread, which must not print */
    bool has_outbox : 1;
    bool has_new_failure : 1; /* that nobody has been told about */
    tri_context_t *context;
    tri_peer_t *peer;
    uint64_t token;

    tri_queue_t backlog;
    uint32_t backlog_bytes;
    uint32_t posted;         /* operations that the transport has yet to complete */
    uint32_t burst_time_us;  /* when the burst was last seen to be alive */
    uint16_t held;           /* messages held since the burst began */
    int16_t hold_balance_us; /* what holding has saved lately, less the delay that it caused */
    tri_conn_t *next_active;

    /* Sequence numbers in what we send. */
    uint32_t sent;
    uint32_t confirmed; /* the peer has received all before this */
    uint32_t awaited;   /* we wait for confirmed to get here; never behind it */
    /* Sequence numbers in what we receive. */
    uint32_t received;     /* we have all before this */
    uint32_t reported;     /* the peer has been told this much */
    uint32_t peer_awaited; /* the peer waits for reported to get here */
    uint32_t bulk;         /* RDMA transfers that may be filling our side of the path */
    uint32_t accesses;     /* operations on windows that a flush waits for */
    tri_queue_t unsettled; /* sent, but waiting for confirmed */

    tri_conn_t *other_lane; /* never NULL on the bulk lane */
};

_Static_assert(TRI_INJECT_MAX <= UINT16_MAX, "room holds the largest inject");

/* What a context keeps once for a peer. It lies just before the message lane's connection. */
typedef struct tri_contact {
    tri_map_node_t node;
    struct tri_route *route; /* in a further context, once the peer has told it */
    char *failure;           /* the cause of the first lane to fail */
    tri_conn_t *next_failure;
    tri_pulse_t pulse;
    tri_op_t *last_blocked; /* of the messages that wait for the reorder window, on either lane */
    tri_reorder_t *reorder;
} tri_contact_t;

/* Where the module can share memory, this lies just before the contact. */
typedef struct tri_rings {
    struct tri_inbox *inbox;
    struct tri_outbox *outbox; /* NULL unless the peer has offered an inbox */
} tri_rings_t;

typedef void (*tri_conn_visit_fn_t)(tri_conn_t *conn, void *argument);

/* Each finds or makes its connection, and returns NULL without memory. */
tri_conn_t *tri_conn_to(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane);
tri_conn_t *tri_conn_on_lane(tri_conn_t *conn, tri_lane_t lane);

/* On the message lane. NULL if there is none yet. */
tri_conn_t *tri_conn_find(tri_context_t *context, tri_name_t peer);

TRI_API void tri_conns_visit(tri_context_t *context, tri_conn_visit_fn_t visit, void *argument);
void tri_conns_destroy(tri_context_t *context);

/* Looks the peer up and asks the transport to reach it. */
void tri_conn_connect(tri_conn_t *conn);

/* Says, if asked to, that the connection is ready. */
void tri_conn_log(tri_conn_t *conn);

/* The peer has said goodbye. */
void tri_conn_leave(tri_conn_t *conn);

/* Takes a failed connection off the context's list, which must not be empty. */
tri_conn_t *tri_conn_next_failure(tri_context_t *context);

/* Ends everything queued on a connection that has failed or whose peer has left. */
void tri_conn_abandon_work(tri_conn_t *conn);

TRI_INLINE tri_conn_t *tri_conn_messages(tri_conn_t *conn)
{
    return TRI_LANE_MESSAGES == conn->lane ? conn : conn->other_lane;
}

TRI_INLINE tri_contact_t *tri_conn_contact(const tri_conn_t *conn)
{
    return (tri_contact_t *) (TRI_LANE_MESSAGES == conn->lane ? conn : conn->other_lane) - 1;
}

/* The same for a connection that is known to be on the message lane. */
TRI_INLINE tri_contact_t *tri_contact_of(const tri_conn_t *messages)
{
    return (tri_contact_t *) messages - 1;
}

TRI_INLINE tri_rings_t *tri_rings_of(const tri_conn_t *messages)
{
    return (tri_rings_t *) tri_contact_of(messages) - 1;
}

TRI_INLINE tri_reorder_t *tri_conn_reorder(const tri_conn_t *conn)
{
    return tri_conn_contact(conn)->reorder;
}

/* Blocked messages count for the message lane, whichever lane they will take. */
TRI_INLINE bool tri_conn_has_blocked(const tri_conn_t *conn)
{
    return TRI_LANE_MESSAGES == conn->lane && NULL != tri_contact_of(conn)->last_blocked;
}

/* Whether work waits to be posted. */
TRI_INLINE bool tri_conn_has_unposted(const tri_conn_t *conn)
{
    return !tri_queue_is_empty(&conn->backlog) || tri_conn_has_blocked(conn);
}

/* Has the service thread post the connection's work unless we do first. False if it cannot. */
TRI_INLINE bool tri_conn_request_service(tri_conn_t *conn)
{
    conn->context->service.waiting_conns += !conn->is_waiting;
    conn->is_waiting = true;
    return tri_context_request_service(conn->context);
}

TRI_INLINE tri_pulse_t *tri_conn_pulse(const tri_conn_t *conn)
{
    return &tri_conn_contact(conn)->pulse;
}

static inline const char *tri_conn_failure(const tri_conn_t *conn)
{
    const char *cause = tri_conn_contact(conn)->failure;
    return NULL != cause ? cause : "out of memory";
}

static inline uint32_t tri_conn_sent_on_both_lanes(const tri_conn_t *conn)
{
    return conn->sent + (NULL != conn->other_lane ? conn->other_lane->sent : 0);
}

/* In a further context, nothing depends on a connection until it has worked both ways. */
TRI_INLINE bool tri_conn_is_on_trial(const tri_conn_t *conn)
{
    return 0 != conn->context->index && TRI_LANE_MESSAGES == conn->lane && !conn->is_proven;
}

/* Whether offset a lies beyond offset b. */
TRI_INLINE bool tri_offset_after(uint32_t a, uint32_t b)
{
    return (int32_t) (a - b) > 0;
}

/* Asks progress to look at the connection. Progress costs nothing for the others. */
TRI_INLINE void tri_conn_activate(tri_conn_t *conn)
{
    if (!conn->is_active) {
        conn->is_active = true;
        conn->next_active = conn->context->active;
        conn->context->active = conn;
    }
}

/* The largest packet that is on its way for certain once injected. */
TRI_INLINE size_t tri_conn_inject_limit(const tri_conn_t *conn)
{
    const tri_module_t *module = conn->context->module;
    const size_t unconfirmed = conn->sent - conn->confirmed;

    if (!module->caps.buffers_sends) {
        return module->caps.inject_size;
    }
    if (0 != conn->posted || 0 != conn->bulk || unconfirmed >= module->handover_window) {
        return 0;
    }
    return tri_min(module->caps.inject_size, module->handover_window - unconfirmed);
}

/* Call after changing anything that room depends on. */
TRI_INLINE void tri_conn_update_room(tri_conn_t *conn)
{
    const bool clear = TRI_CONN_READY == conn->state && !conn->in_burst
                       && tri_queue_is_empty(&conn->backlog);
    conn->room = clear ? (uint16_t) tri_conn_inject_limit(conn) : 0;
}

#endif
