/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Surviving a broken link. docs/dev/protocol.md describes it.
 *
 * recovery.c  replaces a set's links, and moves its traffic to a carrier and back
 * relay.c     passes its packets through the carrier, which is the link of another rail
 * status.c    compares notes with the peer: epochs, acks, and whether packets are missing
 * stall.c     decides in each tick whether a set that waits must do any of that
 * watchdog.c  runs the ticks, in progress or in the service thread
 */
#ifndef TRI_RECOVERY_H
#define TRI_RECOVERY_H

#include "send.h"

/* In all but the first, the set's streams are in TRI_STREAM_RECOVERING. */
typedef enum tri_link_stage {
    TRI_LINKS_IN_USE,
    TRI_LINKS_BROKEN,  /* the transport has yet to be told to give them up */
    TRI_LINKS_CLOSING, /* it still holds requests */
    TRI_LINKS_CLOSED,
    TRI_LINKS_CONNECTING,
} tri_link_stage_t;

/* In ticks of silence on a rail. */
enum { TRI_SILENCE_TO_DOUBT = 4, TRI_SILENCE_TO_LEAVE = 10, TRI_SILENCE_TO_WARN = 20 };

/* A set has this from its first connect to the orderly end of its epoch, if its module resumes. */
struct tri_recovery {
    tri_resend_buffers_t resend;
    tri_list_node_t in_watched;
    tri_stream_set_t *set;
    tri_kept_route_t *route; /* NULL until it could be had */
    tri_health_t *health;    /* of its own rail; NULL until it is needed */
    uint16_t tcp_port;       /* the peer's library listens there, if it hides its connections */

    tri_link_stage_t stage;
    tri_epoch_t next_epoch;   /* while the links are broken or closing */
    tri_epoch_t broken_epoch; /* the last in which RDMA may have been posted */
    uint8_t carrier;          /* the index of the module that relays, or TRI_NO_MODULE */
    bool is_fenced;           /* the peer has closed its links of that epoch */
    bool peer_is_connecting;
    bool was_up;          /* it has reached the peer, by its own link or through a carrier */
    bool has_failed_over; /* and the peer has answered through the carrier */
    tri_queue_t parked;   /* packets of other rails, which wait for our link */

    /* These four are of the trouble since a link last worked. */
    unsigned failures;
    char *cause;        /* of the first */
    bool needs_warning; /* once a link works again */
    uint64_t lost_ns;   /* spent without a path */

    uint32_t acked[2]; /* at the last tick */
    unsigned stalled_ticks;
    unsigned refused_ticks; /* of those, the last in which the transport took no post */
    unsigned ticks_since_failure;
    uint64_t suspected_at; /* not 0 until the rail has answered after this time */
    uint64_t quiet_until;  /* the end of an epoch may still be closing sockets */
    uint64_t back_off_end; /* after a silence, TCP may not retransmit before this time */
    bool was_silent;
    bool lacks_path; /* these two at the last tick */
    bool is_silent;

    uint16_t serial; /* of the last status request */
    bool awaits_reply;
    bool has_asked_to_close;
    unsigned next_request; /* in stalled ticks */
    unsigned misses;       /* replies in a row that lacked data */
};

TRI_INLINE bool tri_recovery_is_relayed(const tri_recovery_t *recovery)
{
    return NULL != recovery && TRI_NO_MODULE != recovery->carrier;
}

TRI_INLINE const tri_module_t *tri_recovery_module(const tri_recovery_t *recovery)
{
    return recovery->set->messages.context->module;
}

TRI_INLINE uint64_t tri_recovery_timeout_ns(const tri_recovery_t *recovery)
{
    return tri_recovery_module(recovery)->component->settings.peer_timeout_ms * TRI_NS_PER_MS;
}

/* ---- recovery.c ---- */

/* Finds or makes it. NULL if the set cannot resume, or without memory. */
tri_recovery_t *tri_recovery_of(tri_stream_set_t *set);
void tri_recovery_destroy(tri_stream_set_t *set);

/* Each returns NULL if the peer's addresses are not to be had now. */
const tri_kept_route_t *tri_recovery_route(tri_recovery_t *recovery);
tri_health_t *tri_recovery_health(tri_recovery_t *recovery);

/* The peer's end of one of our rails, which must be in the route. */
const tri_address_entry_t *tri_recovery_remote(const tri_recovery_t *recovery, unsigned module);

/* Whether the probes of its own rail mean anything. */
bool tri_recovery_trusts_probes(const tri_recovery_t *recovery);

/* Has both lanes' links replaced. Returns false if they cannot be. It calls no transport and leaves
 * the backlog alone, so a transport may cause it from within any call. */
bool tri_recovery_begin(tri_stream_set_t *set, const char *cause);

/* The peer has reached a later epoch without an orderly end. Returns as tri_recovery_begin. */
bool tri_recovery_follow(tri_stream_set_t *set, tri_epoch_t epoch);

/* Moves the traffic of a set that is recovering to this module's rail. */
void tri_recovery_use_carrier(tri_recovery_t *recovery, unsigned module);

/* The peer has answered through a carrier. Only that is a failover: it might have ended instead. */
void tri_recovery_confirm_carrier(tri_recovery_t *recovery);

/* Takes the next steps. Call it outside a poll. */
void tri_recovery_advance(tri_recovery_t *recovery);

/* The new link of the message lane is up. */
void tri_recovery_resume(tri_recovery_t *recovery);

/* The peer has answered on our own link. */
void tri_recovery_confirm(tri_recovery_t *recovery);

const char *tri_recovery_cause(const tri_recovery_t *recovery);

/* Fails the set, with the first cause if this one is NULL. */
void tri_recovery_give_up(tri_recovery_t *recovery, const char *cause);

/* A request of a stream that is recovering has failed. Returns whether it will be posted again, and
 * otherwise sets the status that it ends with. */
bool tri_recovery_takes_back(tri_op_t *op, int *status);

/* Sends all that is not acked again, on both lanes. */
void tri_recovery_retransmit(tri_recovery_t *recovery);

/* Each acts only if the library hides its connections. The first ends those that were made for
 * this peer, and the second all between its host and our worker. */
void tri_recovery_close_sockets(tri_recovery_t *recovery);
void tri_recovery_reset_sockets(tri_recovery_t *recovery);

/* Whether one of the latter gets no acks from the peer's kernel. */
bool tri_recovery_has_silent_socket(tri_recovery_t *recovery);

/* The same. The peer's library may refuse us a connection while it holds one that is dead. */
void tri_recovery_ask_to_test_sockets(tri_recovery_t *recovery);

/* ---- relay.c ---- */

/* Takes the copy over, and has the carrier send it for this stream. The route must be known. */
void tri_relay_send(tri_stream_t *stream, tri_packet_copy_t *copy, unsigned carrier);

/* Each does what it can for a stream that is recovering, which is nothing without a carrier. */
void tri_relay_backlog(tri_stream_t *stream);
void tri_relay_ack(tri_stream_t *stream);

/* For a packet whose token is not ours. Returns whether it is a relayed one, and was passed on. */
TRI_COLD bool tri_relay_take_packet(tri_context_t *context, const tri_packet_header_t *header,
                                    size_t length);

/* Handles what other contexts have passed to this one. Call it as part of a poll. */
int tri_relay_poll(tri_context_t *context);
void tri_relay_destroy(tri_relay_queue_t *queue);

/* ---- status.c ---- */

/* Asks the peer for its status, through the carrier if there is one. */
void tri_status_request(tri_recovery_t *recovery);

/* ---- stall.c ---- */

/* Returns whether the set must still be watched. */
bool tri_stall_check(tri_recovery_t *recovery, uint64_t now_ns, uint64_t elapsed_ns);

/* Has the rail probed although nothing waits for an ack. */
void tri_stall_suspect(tri_recovery_t *recovery);

#endif
