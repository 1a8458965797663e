/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A stream: numbered, acknowledged packets to one peer, for one context and lane. Its link is the
 * transport's connection that carries it. docs/dev/protocol.md has the states of both.
 *
 * Some transports complete a send while it still waits in user space for room in the kernel, and a
 * sender that then leaves MPI would strand it. A message that is within the handover window of the
 * ack is on an uncongested path and completes at once. Any other waits until it is, or is buffered
 * (buffer.c).
 */
#ifndef TRI_STREAM_H
#define TRI_STREAM_H

#include "context.h"

typedef enum tri_stream_state {
    TRI_STREAM_IDLE,
    TRI_STREAM_CONNECTING,
    TRI_STREAM_DRAINING,   /* its link is about to be destroyed, so new work waits; see epoch.c */
    TRI_STREAM_RECOVERING, /* its link is being replaced; see recovery.h */
    TRI_STREAM_READY,
    TRI_STREAM_CLOSED, /* the peer has sent its disconnect */
    TRI_STREAM_FAILED,
} tri_stream_state_t;

struct tri_stream {
    /* The readiness test: the largest packet that may be injected and completed right now. */
    uint16_t max_inject;
    uint8_t state;
    uint8_t lane;
    bool is_active; /* on the context's active list */
    bool in_burst;  /* a message just went, so those close behind it may share a packet */
    unsigned small_packets : 4; /* received, until a fast box is offered */
    bool has_received : 1;
    bool has_gaps : 1; /* packets have arrived beyond `received` */
    bool
        expects_reply : 1; /* it has carried part of a rendezvous or RMA, whose end we cannot see */
    bool has_posted_rma : 1;
    bool sent_disconnect : 1;
    bool can_ack : 1;         /* after the peer has closed */
    bool owes_credit : 1;     /* of the reorder window */
    bool is_waiting : 1;      /* it counts among the service thread's waiting streams */
    bool needs_log : 1;       /* it became ready in the service thread, which must not print */
    bool has_fastbox : 1;     /* to send through */
    bool has_new_failure : 1; /* that nobody has been told about */
    bool needs_review : 1;    /* by tri_set_review */
    tri_context_t *context;
    tri_peer_t *peer;
    uint64_t token; /* the peer's */

    tri_queue_t backlog;
    uint32_t backlog_bytes;
    uint32_t posted;         /* operations that the transport has yet to complete */
    uint32_t burst_time_us;  /* when the burst was last seen to be alive */
    uint16_t held;           /* messages held since the burst began */
    int16_t hold_balance_us; /* what holding has saved lately, less the delay that it caused */
    tri_stream_t *next_active;

    /* Sequence numbers in what we send. */
    uint32_t sent;
    uint32_t acked;      /* the peer has received all before this */
    uint32_t ack_wanted; /* we wait for acked to get here; never behind it */
    /* Sequence numbers in what we receive. */
    uint32_t received;        /* we have all before this */
    uint32_t ack_sent;        /* the peer has been told this much */
    uint32_t peer_ack_wanted; /* the peer waits for ack_sent to get here */

    uint32_t rdma_in_flight; /* transfers that may be filling our side of the path */
    uint32_t window_ops;     /* operations on windows that a flush waits for */
    tri_op_t *last_unacked;  /* a ring of the operations that are sent and wait for their ack */

    tri_stream_t *other_lane; /* never NULL on the bulk lane */
    tri_link_t link;          /* last, because the transport's link goes on from here */
};

_Static_assert(TRI_INJECT_MAX <= UINT16_MAX, "max_inject holds the largest inject");

/* It takes two refused probes, so that a disconnect sent before the peer exited is processed first.
 */
enum { TRI_REFUSALS_TO_FAIL = 2 };

typedef enum tri_keepalive_stage {
    TRI_KEEPALIVE_NONE,
    TRI_KEEPALIVE_QUEUED,
    TRI_KEEPALIVE_SENT
} tri_keepalive_stage_t;

/* What the failure detector knows of a peer. Time is counted in its ticks. */
typedef struct tri_keepalive {
    uint32_t probed;              /* a probe succeeded after this much was sent */
    tri_socket_address_t address; /* no port if the peer is not watched */
    uint16_t activity;   /* a digest of the numbers that only the peer moves, at the last tick */
    uint8_t error;       /* of the last probe */
    uint8_t quiet;       /* since the peer was last heard from */
    uint8_t unanswered;  /* spent probing in vain */
    uint8_t gone;        /* since it closed or failed */
    unsigned stage : 2;  /* tri_keepalive_stage_t */
    unsigned misses : 2; /* probes in a row that failed */
    unsigned refusals : 2;
    unsigned pings_left : 2;  /* that may be lost before we warn of the MTU; 0 once it is settled */
    bool is_reachable : 1;    /* so silence means death, not a firewall */
    bool is_on_data_path : 1; /* otherwise silence means nothing */
    bool had_ended : 1;       /* before we sent it anything */
    bool asks_other_rail : 1; /* with the next probe, whether a refusal was true */
} tri_keepalive_t;

typedef struct tri_recovery tri_recovery_t; /* see recovery.h */

/* Where a set stands in its context's tri_link_table_t. */
typedef enum tri_link_place {
    TRI_PLACE_NONE,
    TRI_PLACE_WAITING,
    TRI_PLACE_IN_USE,
    TRI_PLACE_EVICTING,
} tri_link_place_t;

/* A context's streams to one peer. The bulk lane's is made on first use. */
typedef struct tri_stream_set {
    tri_map_node_t node;
    tri_keepalive_t keepalive;
    tri_stream_t *next_queued; /* for a keepalive probe */
    tri_op_t *last_blocked;    /* a ring of the messages that wait for the reorder window */
    struct tri_fastbox *fastbox;
    tri_proc_t *proc;
    tri_recovery_t *recovery;
    uint32_t pending_replies; /* to atomics that another context performs for the peer */
    tri_epoch_t epoch;
    unsigned place : 2;        /* tri_link_place_t */
    unsigned down_lanes : 2;   /* a bit for each lane whose link the transport has given up */
    unsigned closed_lanes : 2; /* and for each on which no disconnect is still to come */
    bool is_dormant : 1; /* its links are gone, and only new work or a new packet makes more */
    bool wants_new_epoch : 1;
    bool is_wired_up : 1; /* in a further context, our ping has been answered */
    bool has_drain : 1;   /* its epoch is ending */
    bool is_removed : 1;  /* it wants that because the proc was removed */
    bool is_watched : 1;
    bool is_evicted : 1;         /* by either side, until it has a link again */
    bool has_silent_failure : 1; /* that is reported only if work meets it */
    tri_stream_t messages;       /* last, because it ends in its link */
} tri_stream_set_t;

TRI_INLINE tri_stream_t *tri_stream_of(const tri_link_t *link)
{
    return tri_container_of(link, tri_stream_t, link);
}

TRI_INLINE tri_stream_t *tri_stream_messages(tri_stream_t *stream)
{
    return TRI_LANE_MESSAGES == stream->lane ? stream : stream->other_lane;
}

/* For a stream that is known to be on the message lane. */
TRI_INLINE tri_stream_set_t *tri_set_of(const tri_stream_t *messages)
{
    tri_assert(TRI_LANE_MESSAGES == messages->lane);
    return tri_container_of(messages, tri_stream_set_t, messages);
}

TRI_INLINE tri_stream_set_t *tri_stream_set(const tri_stream_t *stream)
{
    return tri_set_of(TRI_LANE_MESSAGES == stream->lane ? stream : stream->other_lane);
}

TRI_INLINE tri_proc_t *tri_stream_proc(const tri_stream_t *stream)
{
    return tri_stream_set(stream)->proc;
}

TRI_INLINE tri_keepalive_t *tri_stream_keepalive(const tri_stream_t *stream)
{
    return &tri_stream_set(stream)->keepalive;
}

TRI_INLINE bool tri_stream_has_ended(const tri_stream_t *stream)
{
    return TRI_STREAM_CLOSED == stream->state || TRI_STREAM_FAILED == stream->state;
}

/* Blocked messages count for the message lane, whichever lane they will take. */
TRI_INLINE bool tri_stream_has_blocked(const tri_stream_t *stream)
{
    return TRI_LANE_MESSAGES == stream->lane && NULL != tri_set_of(stream)->last_blocked;
}

TRI_INLINE bool tri_stream_has_unposted(const tri_stream_t *stream)
{
    return !tri_queue_is_empty(&stream->backlog) || tri_stream_has_blocked(stream);
}

/* Has the service thread post the stream's work unless we do first. Returns whether it will. */
TRI_INLINE bool tri_stream_request_service(tri_stream_t *stream)
{
    if (!stream->is_waiting) {
        stream->is_waiting = true;
        stream->context->service.waiting_streams++;
    }
    return tri_context_request_service(stream->context);
}

/* In a further context, nothing depends on a stream until it has worked both ways. */
TRI_INLINE bool tri_stream_is_in_wireup(const tri_stream_t *stream)
{
    return 0 != stream->context->index && TRI_LANE_MESSAGES == stream->lane
           && !tri_set_of(stream)->is_wired_up;
}

/* Asks progress to look at the stream. The others cost progress nothing. */
TRI_INLINE void tri_stream_activate(tri_stream_t *stream)
{
    tri_assert_locked(stream->context);
    if (!stream->is_active) {
        stream->is_active = true;
        stream->next_active = stream->context->active;
        stream->context->active = stream;
    }
}

/* Has progress call tri_set_review. */
TRI_INLINE void tri_set_request_review(tri_stream_set_t *set)
{
    set->messages.needs_review = true;
    tri_stream_activate(&set->messages);
}

#define TRI_FOR_EACH_LANE(stream, set)                                 \
    for (tri_stream_t * (stream) = &(set)->messages; NULL != (stream); \
         (stream) = TRI_LANE_MESSAGES == (stream)->lane ? (stream)->other_lane : NULL)

TRI_INLINE bool tri_set_has_posted_requests(const tri_stream_set_t *set)
{
    const tri_stream_t *bulk = set->messages.other_lane;

    return set->messages.posted > 0 || (NULL != bulk && bulk->posted > 0);
}

TRI_INLINE bool tri_set_has_unacked(const tri_stream_set_t *set)
{
    const tri_stream_t *bulk = set->messages.other_lane;

    return set->messages.sent != set->messages.acked || (NULL != bulk && bulk->sent != bulk->acked);
}

TRI_INLINE bool tri_stream_is_flow_limited(const tri_stream_t *stream)
{
    return stream->sent - stream->acked > stream->context->module->flow_limit;
}

/* Returns the largest packet that is on its way for certain once injected. */
TRI_INLINE size_t tri_stream_inject_limit(const tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;
    const size_t unacked = stream->sent - stream->acked;

    if (!module->caps.buffers_sends) {
        return module->caps.inject_size;
    }
    if (0 != stream->posted || 0 != stream->rdma_in_flight || unacked >= module->handover_window) {
        return 0;
    }
    return tri_min(module->caps.inject_size, module->handover_window - unacked);
}

/* Call after changing anything that max_inject depends on. */
TRI_INLINE void tri_stream_update_max_inject(tri_stream_t *stream)
{
    const bool is_clear = TRI_STREAM_READY == stream->state && !stream->in_burst
                          && tri_queue_is_empty(&stream->backlog);

    stream->max_inject = is_clear ? (uint16_t) tri_stream_inject_limit(stream) : 0;
}

/* ---- stream.c ---- */

typedef void (*tri_stream_visit_fn_t)(tri_stream_t *stream, void *argument);

/* Each finds or makes its stream, and returns NULL without memory. */
tri_stream_t *tri_stream_to(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane);
tri_stream_t *tri_stream_named(tri_context_t *context, tri_name_t name, tri_lane_t lane);
tri_stream_t *tri_stream_on_lane(tri_stream_t *stream, tri_lane_t lane);
tri_stream_t *tri_stream_to_self(tri_context_t *context);
tri_stream_t *tri_stream_of_packet(tri_context_t *context, tri_lane_t lane,
                                   const tri_packet_header_t *header, size_t length);

/* Returns the message lane's stream, or NULL if there is none yet. */
tri_stream_t *tri_stream_find(tri_context_t *context, tri_name_t peer);

/* The same, but returns the placeholder in place of NULL. */
tri_stream_t *tri_stream_find_or_placeholder(tri_context_t *context, tri_name_t peer);

void tri_streams_visit(tri_context_t *context, tri_stream_visit_fn_t visit, void *argument);
void tri_streams_destroy(tri_context_t *context);

/* Has the transport release both lanes' links, and frees the fast boxes. */
void tri_set_disconnect(tri_stream_set_t *set);

/* Frees a set that has no links, and to which nothing points but its context's tables. */
void tri_set_free(tri_stream_set_t *set);

/* Whether it has more queued than packet copies, which somebody can make again. */
bool tri_stream_has_own_work(const tri_stream_t *stream);

/* Whether anything is queued, or waits for the peer's ack or reply. */
bool tri_set_has_work(tri_stream_set_t *set);

/* Looks the peer up and asks the transport for a link, once there is room. */
void tri_stream_connect(tri_stream_t *stream);

/* The two halves of that, for the first context. */
tri_status_t tri_stream_look_up(const tri_stream_t *stream, tri_rail_address_t *address);
void tri_stream_connect_to(tri_stream_t *stream, const tri_rail_address_t *address);

/* For a set that is recovering, and may never have connected: takes the peer's token and starts the
 * keepalive, as a connect would. It fails in a further context. */
tri_status_t tri_stream_learn_address(tri_stream_t *messages);

/* Says, if the user has asked for that, that the stream is ready. */
void tri_stream_log(tri_stream_t *stream);

/* The peer has sent its disconnect. */
void tri_stream_close(tri_stream_t *stream);

/* Fails the stream's queued and future work. */
TRI_COLD void tri_stream_fail(tri_stream_t *stream, const char *format, ...) TRI_PRINTF(2, 3);
const char *tri_stream_failure(const tri_stream_t *stream);

/* The same, but the user hears of it only if work meets it. */
TRI_COLD void tri_stream_fail_silently(tri_stream_t *stream, const char *cause);

/* The same for a device's atomic that a broken link has left without an answer. */
TRI_COLD void tri_stream_fail_atomic(tri_stream_t *stream, const char *cause);

/* Ends everything that is queued on a stream that has ended. */
void tri_stream_abandon_work(tri_stream_t *stream);

/* Returns the message lane's stream in a context that the peer may use, or the placeholder. */
TRI_INLINE tri_stream_t *tri_peer_messages(const tri_peer_t *peer, tri_context_t *context)
{
    return 0 == context->index ? peer->messages
                               : tri_stream_find_or_placeholder(context, tri_peer_name(peer));
}

/* ---- epoch.c ---- */

/* The state of a set whose epoch is ending. Few have one, so their context keeps it. */
typedef struct tri_drain {
    tri_map_node_t node;
    bool is_for_removal;
    bool sent_stop;
    bool sent_done;
    bool has_stop; /* these three are the peer's */
    bool has_done;
    bool has_next_stop; /* for the next epoch, which the peer has reached first */
    tri_link_stop_t stop;
    tri_link_stop_t next_stop;
    tri_rail_address_t *address; /* for work that is still queued when the runtime has gone */
} tri_drain_t;

/* Returns NULL if the set has none. */
tri_drain_t *tri_set_drain(const tri_stream_set_t *set);

/* Asks for both lanes' links to be destroyed once they are idle. New work then makes new ones. */
void tri_epoch_request_end(tri_stream_set_t *set);

/* Takes the next steps towards that. Call it outside a poll. */
void tri_epoch_advance(tri_stream_set_t *set);
void tri_epoch_free_drain(tri_stream_set_t *set);

/* A status shows that the peer has sent a stop with these ends, which may have been discarded. */
void tri_epoch_recall_stop(tri_stream_set_t *set, const uint32_t ends[2]);

/* Whether a stream whose epoch is ending lacks an ack for more than its stop. */
bool tri_epoch_has_unacked_data(const tri_stream_t *stream);

/* Whether the peer may have destroyed its links, so that ours must carry nothing more. */
TRI_INLINE bool tri_set_has_sent_done(const tri_stream_set_t *set)
{
    return set->has_drain && tri_set_drain(set)->sent_done;
}

/* Whether the link is up, and may still be used for acks. */
TRI_INLINE bool tri_stream_carries_acks(const tri_stream_t *stream)
{
    return TRI_STREAM_READY == stream->state
           || (TRI_STREAM_DRAINING == stream->state
               && !tri_set_has_sent_done(tri_stream_set(stream)));
}

/* ---- release.c ---- */

/* Releases the module's streams to a proc that has been removed, in later progress calls. Hold no
 * lock. */
void tri_release_start(tri_module_t *module, tri_name_t name);

/* Ends the epoch, destroys the links and frees the set, as far as each is due and safe. Returns
 * whether it has freed the set. */
TRI_COLD bool tri_set_review(tri_stream_set_t *set);

/* Gives a new set the numbers of the one that was freed before it, if any. */
tri_status_t tri_set_restore(tri_stream_set_t *set);
void tri_released_sets_destroy(tri_context_t *context);

/* ---- wireup.c ---- */

/* Only the first call for a peer and index does anything. Hold no lock. */
void tri_wireup_start(tri_peer_t *peer, unsigned index);

/* Returns the address of the peer's context of the same index, or NULL until the peer has sent it.
 */
const tri_rail_address_t *tri_wireup_address(const tri_stream_t *stream);
bool tri_wireup_is_ping(const tri_op_t *op);
bool tri_wireup_has_sent_only_pings(const tri_stream_set_t *set);
void tri_wireup_forget(const tri_stream_t *stream);
void tri_wireup_destroy(tri_context_t *context);

/* ---- keepalive.c ---- */

/* Starts to watch the peer of a stream on the message lane, unless it is watched already. */
void tri_detector_watch(tri_stream_t *stream, const tri_rail_address_t *address);
void tri_detector_unwatch(tri_stream_t *stream);
void tri_detector_run(tri_context_t *context, uint64_t now_ns);

/* Takes the results of the probes, and judges nobody. */
void tri_detector_collect(tri_context_t *context);

/* For a stream whose link has broken for this cause: probes the peer, and fails the stream if its
 * process has ended. */
void tri_detector_check_for_end(tri_stream_t *stream, const char *cause);

/* Words the cause and remedy for a peer whose probes end with this errno. */
void tri_detector_describe(const tri_stream_t *stream, int error, char *cause, size_t size);
void tri_detector_destroy(tri_detector_t *detector);

/* ---- watchdog.c ---- */

/* Each is for a set that has its tri_recovery_t. Removing frees the resend buffers too. */
void tri_watchdog_add(tri_stream_set_t *set);
void tri_watchdog_remove(tri_stream_set_t *set);

/* The stream has begun to wait for its peer or its link. */
TRI_INLINE void tri_stream_watch(const tri_stream_t *stream)
{
    tri_stream_set_t *set = tri_stream_set(stream);

    if (NULL != set->recovery && !set->is_watched) {
        tri_watchdog_add(set);
    }
}

/* ---- evict.c ---- */

void tri_evict_init(tri_context_t *context);
void tri_evict_destroy(tri_context_t *context);

/* Whether the set may connect now. If not, its streams are activated when it may. */
bool tri_evict_admits(tri_stream_set_t *set);

/* Counts the set among those with links, room or not, and undoes that. Either may be repeated. */
void tri_evict_add_link(tri_stream_set_t *set);
void tri_evict_remove_link(tri_stream_set_t *set);

/* The device has refused the set a link. Returns whether another set could give way. */
bool tri_evict_make_room(tri_stream_set_t *set);

void tri_evict_note_use(tri_stream_set_t *set);

TRI_INLINE void tri_stream_note_use(const tri_stream_t *stream)
{
    if (tri_unlikely(stream->context->links.tracks_use)) {
        tri_evict_note_use(tri_stream_set(stream));
    }
}

TRI_INLINE bool tri_evict_has_work(const tri_link_table_t *links)
{
    return 0 != links->waiting.count || links->in_use.count > links->limit;
}

/* Admits waiting sets, and starts evictions. */
void tri_evict_advance(tri_context_t *context);

/* ---- failure.c ---- */

TRI_COLD void tri_context_fail(tri_context_t *context, const char *format, ...) TRI_PRINTF(2, 3);
const char *tri_context_failure(const tri_context_t *context);

/* Explains each new failure and calls the upper layer's error callback, with the lock dropped. */
TRI_COLD void tri_context_report_failures(tri_context_t *context);

/* Reports an operation on a window that has failed, which osc/rdma would ignore. Hold no lock. */
TRI_COLD void tri_rma_report_failure(const tri_rma_t *rma);

/* Each ends the job: where a refusal would leave the upper layer waiting for ever, and for a peer
 * that another BTL would take under require_rdma. */
TRI_COLD void tri_fatal_no_memory(const tri_component_t *component, const char *purpose);
TRI_COLD void tri_fatal_no_rdma(const tri_component_t *component, tri_name_t peer);

/* As tri_worker_lacks_memory. */
TRI_COLD void tri_context_lacks_memory(tri_context_t *context, const char *purpose);

/* ---- close.c ---- */

/* Posts all that is queued, and disconnects from each peer. Only the first call acts. */
void tri_component_drain(tri_component_t *component);

#endif
