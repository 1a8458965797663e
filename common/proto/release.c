/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Releasing what a context holds for a proc that has been removed or has finalized.
 *
 * The links go first: by agreement if the proc lives (epoch.c), and otherwise once its disconnect
 * has been answered. The streams are then freed, which the peer need not know of: a small record
 * keeps their numbers, so they can be made again for a late packet or a proc that is added again.
 */
#include "recovery.h"

enum { BOTH_LANES = 1 << TRI_LANE_MESSAGES | 1 << TRI_LANE_BULK };

typedef struct released_set {
    tri_map_node_t node;
    tri_proc_t *proc; /* it holds the reorder window; NULL if the proc has finalized */
    uint32_t sent[2]; /* for each lane */
    uint32_t received[2];
    uint8_t state;
    tri_epoch_t epoch;
    bool is_wired_up;
    bool is_evicted;
    bool has_silent_failure;
} released_set_t;

void tri_release_start(tri_module_t *module, tri_name_t name)
{
    /* The loopback stream serves other peers' atomics too. */
    if (name == module->component->runtime->self) {
        return;
    }
    TRI_FOR_EACH_CONTEXT (context, module) {
        tri_context_lock(context);
        tri_stream_t *messages = tri_stream_find(context, name);
        if (NULL != messages) {
            tri_set_of(messages)->is_removed = !tri_set_of(messages)->is_dormant;
            tri_epoch_request_end(tri_set_of(messages));
        }
        tri_context_unlock(context);
    }
}

/* ---- The records of freed sets ---- */

static void free_released_set(tri_map_node_t *node, void *argument)
{
    released_set_t *released = tri_container_of(node, released_set_t, node);
    tri_context_t *context = argument;

    if (NULL != released->proc) {
        tri_proc_release(context, released->proc);
    }
    context->counters.memory -= sizeof(*released);
    free(released);
}

void tri_released_sets_destroy(tri_context_t *context)
{
    tri_map_clear(&context->released_sets, free_released_set, context);
}

/* Fails without memory. */
static tri_status_t save_set(tri_stream_set_t *set)
{
    const tri_stream_t *messages = &set->messages;
    tri_context_t *context = messages->context;
    released_set_t *released = malloc(sizeof(*released));

    if (NULL == released) {
        return TRI_FAILED;
    }
    *released = (released_set_t){.state = messages->state,
                                 .epoch = set->epoch,
                                 .is_wired_up = set->is_wired_up,
                                 .is_evicted = set->is_evicted,
                                 .has_silent_failure = set->has_silent_failure};
    if (TRI_STREAM_CLOSED != messages->state) {
        released->proc = tri_proc_retain(context, set->node.key);
    }
    TRI_FOR_EACH_LANE (stream, set) {
        released->sent[stream->lane] = stream->sent;
        released->received[stream->lane] = stream->received;
    }
    tri_map_insert(&context->released_sets, &released->node, set->node.key);
    context->counters.memory += sizeof(*released);
    return TRI_OK;
}

static void restore_stream(tri_stream_t *stream, const released_set_t *released)
{
    stream->state = released->state;
    stream->sent = released->sent[stream->lane];
    stream->acked = stream->sent;
    stream->ack_wanted = stream->sent;
    stream->received = released->received[stream->lane];
    stream->ack_sent = stream->received;
    stream->peer_ack_wanted = stream->received;
}

tri_status_t tri_set_restore(tri_stream_set_t *set)
{
    tri_stream_t *messages = &set->messages;
    tri_context_t *context = messages->context;
    tri_map_node_t *node = tri_map_find(&context->released_sets, set->node.key);

    if (NULL == node) {
        return TRI_OK;
    }
    released_set_t *released = tri_container_of(node, released_set_t, node);
    const bool has_bulk = 0 != released->sent[TRI_LANE_BULK]
                          || 0 != released->received[TRI_LANE_BULK];
    if (has_bulk && NULL == tri_stream_on_lane(messages, TRI_LANE_BULK)) {
        return TRI_FAILED;
    }
    TRI_FOR_EACH_LANE (stream, set) {
        restore_stream(stream, released);
    }
    if (TRI_STREAM_CLOSED == released->state) {
        atomic_store(&set->proc->state, TRI_PROC_CLOSED);
    }
    if (released->is_wired_up) {
        set->is_wired_up = true;
        atomic_fetch_or(&messages->peer->wired_up, (uint16_t) (1U << context->index));
    }
    set->epoch = released->epoch;
    set->is_dormant = true;
    set->is_evicted = released->is_evicted;
    set->has_silent_failure = released->has_silent_failure;
    tri_map_remove(&context->released_sets, node);
    free_released_set(node, context);
    /* Unless it is put to use, the set is freed again. */
    tri_set_request_review(set);
    return TRI_OK;
}

/* ---- The review ---- */

/* The peer's disconnect on a lane follows all its data there, but may overtake some of it. A link
 * that is still in wireup here may be carrying the peer's data, so it too stays until it closes. */
static bool more_may_arrive(tri_stream_set_t *set)
{
    const tri_stream_t *messages = &set->messages;
    const tri_stream_t *bulk = messages->other_lane;
    const unsigned open_lanes = BOTH_LANES & ~(set->closed_lanes | set->down_lanes);

    if (TRI_STREAM_FAILED == messages->state) {
        return false;
    }
    if (NULL == bulk && set->down_lanes & 1U << TRI_LANE_MESSAGES) {
        return false;
    }
    return 0 != open_lanes;
}

static bool link_is_in_use(const tri_stream_t *stream)
{
    const bool is_down = tri_stream_set(stream)->down_lanes >> stream->lane & 1;
    const bool is_closed = TRI_STREAM_CLOSED == stream->state;

    return stream->posted > 0 || stream->has_new_failure
           || (is_closed && !is_down && (stream->has_gaps || tri_stream_owes_ack(stream)));
}

/* For a set whose message lane has ended. */
static void destroy_last_links(tri_stream_set_t *set)
{
    tri_stream_t *bulk = set->messages.other_lane;

    /* An arrival or the closing of a link asks for the next review. */
    if (more_may_arrive(set)) {
        return;
    }
    TRI_FOR_EACH_LANE (stream, set) {
        if (link_is_in_use(stream)) {
            tri_set_request_review(set);
            return;
        }
    }
    if (NULL != bulk && !tri_stream_has_ended(bulk)) {
        bulk->state = set->messages.state;
        bulk->max_inject = 0;
        tri_stream_activate(bulk);
    }
    tri_epoch_free_drain(set);
    set->is_dormant = true;
    tri_set_disconnect(set);
}

/* Whether an operation, a region, a record or another thread may point to one of its streams. */
static bool set_is_in_use(tri_stream_set_t *set)
{
    const tri_context_t *context = set->messages.context;

    TRI_FOR_EACH_LANE (stream, set) {
        if (stream->is_active || stream->posted > 0 || stream->rdma_in_flight > 0
            || stream->has_new_failure) {
            return true;
        }
    }
    return tri_set_has_work(set) || set->pending_replies > 0 || context->upcalls > 0
           || NULL != context->deferred.first || !tri_queue_is_empty(&context->finished)
           || !tri_queue_is_empty(&context->progress.finished);
}

/* The record of a freed set has no room for gaps, or for an ack that is owed. */
static bool fits_a_record(tri_stream_set_t *set)
{
    TRI_FOR_EACH_LANE (stream, set) {
        if (stream->has_gaps || (!tri_stream_has_ended(stream) && tri_stream_owes_ack(stream))) {
            return false;
        }
    }
    return !set->has_drain && TRI_PLACE_NONE == set->place;
}

bool tri_set_review(tri_stream_set_t *set)
{
    tri_stream_t *messages = &set->messages;
    const tri_context_t *context = messages->context;

    messages->needs_review = false;
    if (!context->polling && TRI_STREAM_RECOVERING == messages->state) {
        tri_recovery_advance(set->recovery);
        return false;
    }
    if (context->polling || TRI_CALLER_SERVICE == context->caller) {
        tri_set_request_review(set);
        return false;
    }
    if (!tri_stream_has_ended(messages)) {
        tri_epoch_advance(set);
    }
    if (context->module->component->is_closing) {
        return false;
    }
    /* The upper layer may still hold a live or failed proc. Its streams then stay, unless evicted.
     */
    const bool is_wanted = TRI_STREAM_CLOSED != messages->state
                           && !(set->is_evicted && set->is_dormant)
                           && tri_peer_is_added(messages->peer);
    if (tri_stream_has_ended(messages) && !set->is_dormant && !is_wanted) {
        destroy_last_links(set);
    }
    if (!set->is_dormant || is_wanted || !fits_a_record(set)) {
        return false;
    }
    if (set_is_in_use(set) || TRI_OK != save_set(set)) {
        tri_set_request_review(set);
        return false;
    }
    if (tri_stream_has_ended(messages)) {
        tri_wireup_forget(messages);
    }
    tri_set_free(set);
    return true;
}
