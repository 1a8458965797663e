/* SPDX-License-Identifier: BSD-3-Clause */
#include "wireup.h"

#include <unistd.h>

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/threads.h"

enum { TICK_US = 100000, DATAGRAMS_PER_EVENT = 64 };

#define ACKED_RESEND_NS (1000 * TRI_NS_PER_MS)

typedef struct pending {
    tri_map_node_t node;
    tri_udp_address_t to;
    tri_uct_wireup_msg_t msg;
    bool is_last;
    uint64_t next_send;
    uint64_t unacked_since; /* time of the first send without an ack, or 0 */
} pending_t;

static pending_t *pending_find(tri_uct_wireup_t *wireup, tri_name_t peer, uint8_t lane)
{
    return (pending_t *) tri_map_find(&wireup->pending[lane], peer);
}

static void pending_remove(tri_uct_wireup_t *wireup, pending_t *pending)
{
    tri_map_remove(&wireup->pending[pending->msg.lane], &pending->node);
    free(pending);
}

static void pending_send(tri_uct_wireup_t *wireup, pending_t *pending)
{
    if (0 == pending->unacked_since) {
        pending->unacked_since = tri_now_ns();
    }
    tri_udp_send(wireup->socket, &pending->to, &pending->msg, sizeof(pending->msg));
}

static void wireup_arm_timer(tri_uct_wireup_t *wireup)
{
    if (!wireup->timer_is_armed && !wireup->is_stopping) {
        wireup->timer_is_armed = 0
                                 == opal_event_add(wireup->timer, (&(struct timeval){0, TICK_US}));
    }
}

/* A new event replaces an uncollected one for the same peer and lane. */
static tri_status_t event_queue(tri_uct_wireup_t *wireup, const tri_uct_wireup_msg_t *msg,
                                bool has_timed_out)
{
    tri_uct_wireup_event_t *event = wireup->events;

    while (NULL != event && (event->msg.source != msg->source || event->msg.lane != msg->lane)) {
        event = event->next;
    }
    if (NULL == event) {
        event = calloc(1, sizeof(*event));
        if (NULL == event) {
            return TRI_FAILED;
        }
        event->next = wireup->events;
        wireup->events = event;
    }
    if (has_timed_out || msg->is_connected >= event->msg.is_connected) {
        event->msg = *msg;
    }
    event->has_timed_out |= has_timed_out;
    atomic_store(&wireup->has_events, true);
    tri_worker_wake(wireup->context);
    return TRI_OK;
}

static void pending_check(tri_map_node_t *node, void *argument)
{
    tri_uct_wireup_t *wireup = argument;
    pending_t *pending = (pending_t *) node;
    const uint64_t now = tri_now_ns();
    const tri_uct_wireup_msg_t timed_out_msg = {.lane = pending->msg.lane, .source = node->key};

    if (0 != pending->unacked_since
        && now - pending->unacked_since > wireup->timeout_ms * TRI_NS_PER_MS) {
        if (TRI_OK == event_queue(wireup, &timed_out_msg, true)) {
            pending_remove(wireup, pending);
            return;
        }
    }
    if (now >= pending->next_send) {
        pending_send(wireup, pending);
    }
    wireup_arm_timer(wireup);
}

static void wireup_on_timer(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_uct_wireup_t *wireup = argument;

    pthread_mutex_lock(&wireup->lock);
    wireup->timer_is_armed = false;
    for (size_t lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_map_visit(&wireup->pending[lane], pending_check, wireup);
    }
    pthread_mutex_unlock(&wireup->lock);
}

static void wireup_handle_ack(tri_uct_wireup_t *wireup, const tri_uct_wireup_msg_t *ack)
{
    pending_t *pending = pending_find(wireup, ack->source, ack->lane);

    if (NULL == pending || pending->msg.is_connected != ack->is_connected) {
        return;
    }
    if (pending->is_last) {
        pending_remove(wireup, pending);
    } else {
        pending->unacked_since = 0;
        pending->next_send = tri_now_ns() + ACKED_RESEND_NS;
    }
}

static void wireup_handle_msg(tri_uct_wireup_t *wireup, const tri_uct_wireup_msg_t *msg,
                              const tri_udp_sender_t *from)
{
    const tri_uct_wireup_msg_t ack = {.version = TRI_WIRE_VERSION,
                                      .is_ack = true,
                                      .lane = msg->lane,
                                      .is_connected = msg->is_connected,
                                      .token = msg->source_token,
                                      .source = wireup->self};

    if (msg->is_ack) {
        wireup_handle_ack(wireup, msg);
    } else if (TRI_OK == event_queue(wireup, msg, false)) {
        tri_udp_reply(wireup->socket, from, &ack, sizeof(ack));
    }
}

static void wireup_on_readable(int socket, TRI_UNUSED short what, void *argument)
{
    tri_uct_wireup_t *wireup = argument;
    tri_uct_wireup_msg_t msg;
    tri_udp_sender_t from;

    pthread_mutex_lock(&wireup->lock);
    for (int i = 0; i < DATAGRAMS_PER_EVENT; i++) {
        const ssize_t length = tri_udp_receive(socket, &msg, sizeof(msg), &from);

        if (length < 0) {
            break;
        }
        if (sizeof(msg) == length && TRI_WIRE_VERSION == msg.version && wireup->token == msg.token
            && msg.lane < TRI_UCT_LANES) {
            wireup_handle_msg(wireup, &msg, &from);
        } else {
            wireup->dropped++;
            atomic_store(&wireup->has_events, true);
        }
    }
    pthread_mutex_unlock(&wireup->lock);
}

tri_status_t tri_uct_wireup_send(tri_uct_wireup_t *wireup, tri_name_t peer,
                                 const tri_udp_address_t *to, const tri_uct_wireup_msg_t *msg,
                                 bool is_last)
{
    tri_status_t status = TRI_OK;

    tri_assert(NULL != wireup->event_base && msg->lane < TRI_UCT_LANES);
    pthread_mutex_lock(&wireup->lock);
    pending_t *pending = pending_find(wireup, peer, msg->lane);
    if (NULL == pending) {
        pending = calloc(1, sizeof(*pending));
        if (NULL == pending) {
            status = TRI_FAILED;
            goto unlock;
        }
        tri_map_insert(&wireup->pending[msg->lane], &pending->node, peer);
    }
    pending->to = *to;
    pending->msg = *msg;
    pending->is_last = is_last;
    pending->next_send = 0;
    pending_send(wireup, pending);
    wireup_arm_timer(wireup);
unlock:
    pthread_mutex_unlock(&wireup->lock);
    return status;
}

tri_uct_wireup_event_t *tri_uct_wireup_collect(tri_uct_wireup_t *wireup, uint64_t *dropped)
{
    pthread_mutex_lock(&wireup->lock);
    tri_uct_wireup_event_t *events = wireup->events;
    *dropped += wireup->dropped;
    wireup->events = NULL;
    wireup->dropped = 0;
    atomic_store(&wireup->has_events, false);
    pthread_mutex_unlock(&wireup->lock);
    return events;
}

tri_status_t tri_uct_wireup_start(tri_uct_wireup_t *wireup, tri_worker_t *context,
                                  const tri_component_t *component, size_t timeout_ms,
                                  tri_udp_address_t *address)
{
    tri_assert(NULL == wireup->event_base);
    wireup->context = context;
    wireup->token = component->token;
    wireup->self = component->runtime->self;
    wireup->timeout_ms = timeout_ms;
    wireup->event_base = tri_event_thread_retain(NULL);
    if (NULL == wireup->event_base) {
        return TRI_FAILED;
    }
    pthread_mutex_init(&wireup->lock, NULL);
    wireup->socket = tri_udp_open(address);
    if (wireup->socket < 0) {
        return TRI_FAILED;
    }
    wireup->timer = opal_event_new(wireup->event_base, -1, 0, wireup_on_timer, wireup);
    wireup->read_event = opal_event_new(wireup->event_base, wireup->socket,
                                        OPAL_EV_READ | OPAL_EV_PERSIST, wireup_on_readable, wireup);
    if (NULL == wireup->timer || NULL == wireup->read_event) {
        return TRI_FAILED;
    }
    return 0 == opal_event_add(wireup->read_event, NULL) ? TRI_OK : TRI_FAILED;
}

static void pending_free(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(node);
}

void tri_uct_wireup_stop(tri_uct_wireup_t *wireup)
{
    opal_event_t *const handlers[] = {wireup->read_event, wireup->timer};

    if (NULL == wireup->event_base) {
        return;
    }
    pthread_mutex_lock(&wireup->lock);
    wireup->is_stopping = true;
    pthread_mutex_unlock(&wireup->lock);
    /* opal_event_free waits for a running callback, so the lock must not be held here. */
    for (size_t i = 0; i < tri_count_of(handlers); i++) {
        if (NULL != handlers[i]) {
            opal_event_free(handlers[i]);
        }
    }
    tri_event_thread_release(NULL, wireup->event_base);
    if (wireup->socket >= 0) {
        close(wireup->socket);
    }
    for (size_t lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_map_clear(&wireup->pending[lane], pending_free, NULL);
    }
    while (NULL != wireup->events) {
        tri_uct_wireup_event_t *event = wireup->events;

        wireup->events = event->next;
        free(event);
    }
    pthread_mutex_destroy(&wireup->lock);
}
