/* SPDX-License-Identifier: BSD-3-Clause */
#include "courier.h"

#include <unistd.h>

#include "opal/mca/common/trident/route/side.h"
#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/event_thread.h"

enum { TICK_US = 100000, DATAGRAMS_PER_EVENT = 64 };

#define REMINDER_NS (1000 * TRI_NS_PER_MS)

typedef struct parcel {
    tri_map_node_t node;
    tri_side_address_t to;
    tri_uct_greeting_t greeting;
    bool is_last;
    uint64_t next_send;
    uint64_t silent_since; /* the first send that has had no receipt; 0 if there is none */
} parcel_t;

static parcel_t *find_parcel(tri_uct_courier_t *courier, tri_name_t peer, uint8_t lane)
{
    return (parcel_t *) tri_map_find(&courier->parcels[lane], peer);
}

static void drop_parcel(tri_uct_courier_t *courier, parcel_t *parcel)
{
    tri_map_remove(&courier->parcels[parcel->greeting.lane], &parcel->node);
    free(parcel);
}

static void dispatch(tri_uct_courier_t *courier, parcel_t *parcel)
{
    parcel->silent_since = 0 != parcel->silent_since ? parcel->silent_since : tri_now_ns();
    tri_side_send(courier->socket, &parcel->to, &parcel->greeting, sizeof(parcel->greeting));
}

static void arm_timer(tri_uct_courier_t *courier)
{
    if (!courier->timer_is_armed && !courier->is_stopping) {
        courier->timer_is_armed =
            0 == opal_event_add(courier->timer, (&(struct timeval){0, TICK_US}));
    }
}

/* A later delivery about the same connection replaces one that has not been collected. */
static bool deliver(tri_uct_courier_t *courier, const tri_uct_greeting_t *greeting,
                    bool is_undeliverable)
{
    tri_uct_delivery_t *delivery = courier->deliveries;

    while (NULL != delivery
           && (delivery->greeting.source != greeting->source
               || delivery->greeting.lane != greeting->lane)) {
        delivery = delivery->next;
    }
    if (NULL == delivery) {
        delivery = calloc(1, sizeof(*delivery));
        if (NULL == delivery) {
            return false;
        }
        delivery->next = courier->deliveries;
        courier->deliveries = delivery;
    }
    if (is_undeliverable || greeting->joined >= delivery->greeting.joined) {
        delivery->greeting = *greeting;
    }
    delivery->is_undeliverable |= is_undeliverable;
    atomic_store(&courier->has_mail, true);
    tri_context_wake(courier->context);
    return true;
}

static void check_parcel(tri_map_node_t *node, void *argument)
{
    tri_uct_courier_t *courier = argument;
    parcel_t *parcel = (parcel_t *) node;
    const uint64_t now = tri_now_ns();
    const tri_uct_greeting_t notice = {.lane = parcel->greeting.lane, .source = node->key};

    if (0 != parcel->silent_since
        && now - parcel->silent_since > courier->timeout_ms * TRI_NS_PER_MS
        && deliver(courier, &notice, true)) {
        drop_parcel(courier, parcel);
        return;
    }
    if (now >= parcel->next_send) {
        dispatch(courier, parcel);
    }
    arm_timer(courier);
}

static void tick(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_uct_courier_t *courier = argument;

    pthread_mutex_lock(&courier->lock);
    courier->timer_is_armed = false;
    for (size_t lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_map_visit(&courier->parcels[lane], check_parcel, courier);
    }
    pthread_mutex_unlock(&courier->lock);
}

static void take_receipt(tri_uct_courier_t *courier, const tri_uct_greeting_t *receipt)
{
    parcel_t *parcel = find_parcel(courier, receipt->source, receipt->lane);

    if (NULL == parcel || parcel->greeting.joined != receipt->joined) {
        return;
    }
    if (parcel->is_last) {
        drop_parcel(courier, parcel);
    } else {
        parcel->silent_since = 0;
        parcel->next_send = tri_now_ns() + REMINDER_NS;
    }
}

static void take_datagram(tri_uct_courier_t *courier, const tri_uct_greeting_t *greeting,
                          const tri_side_sender_t *from)
{
    const tri_uct_greeting_t receipt = {.version = TRI_WIRE_VERSION,
                                        .is_receipt = true,
                                        .lane = greeting->lane,
                                        .joined = greeting->joined,
                                        .token = greeting->source_token,
                                        .source = courier->self};

    if (greeting->is_receipt) {
        take_receipt(courier, greeting);
    } else if (deliver(courier, greeting, false)) {
        tri_side_answer(courier->socket, from, &receipt, sizeof(receipt));
    }
}

static void receive(int socket, TRI_UNUSED short what, void *argument)
{
    tri_uct_courier_t *courier = argument;
    tri_uct_greeting_t greeting;
    tri_side_sender_t from;
    ssize_t length;

    pthread_mutex_lock(&courier->lock);
    for (int i = 0; i < DATAGRAMS_PER_EVENT
                    && (length = tri_side_receive(socket, &greeting, sizeof(greeting), &from)) >= 0;
         i++) {
        if (sizeof(greeting) == length && TRI_WIRE_VERSION == greeting.version
            && courier->token == greeting.token && greeting.lane < TRI_UCT_LANES) {
            take_datagram(courier, &greeting, &from);
        } else {
            courier->strangers++;
            atomic_store(&courier->has_mail, true);
        }
    }
    pthread_mutex_unlock(&courier->lock);
}

bool tri_uct_courier_send(tri_uct_courier_t *courier, tri_name_t peer, const tri_side_address_t *to,
                          const tri_uct_greeting_t *greeting, bool is_last)
{
    pthread_mutex_lock(&courier->lock);
    parcel_t *parcel = find_parcel(courier, peer, greeting->lane);
    if (NULL == parcel) {
        parcel = calloc(1, sizeof(*parcel));
        if (NULL != parcel) {
            tri_map_insert(&courier->parcels[greeting->lane], &parcel->node, peer);
        }
    }
    if (NULL != parcel) {
        parcel->to = *to;
        parcel->greeting = *greeting;
        parcel->is_last = is_last;
        parcel->next_send = 0;
        dispatch(courier, parcel);
        arm_timer(courier);
    }
    pthread_mutex_unlock(&courier->lock);
    return NULL != parcel;
}

tri_uct_delivery_t *tri_uct_courier_collect(tri_uct_courier_t *courier, uint64_t *strangers)
{
    pthread_mutex_lock(&courier->lock);
    tri_uct_delivery_t *deliveries = courier->deliveries;
    *strangers += courier->strangers;
    courier->deliveries = NULL;
    courier->strangers = 0;
    atomic_store(&courier->has_mail, false);
    pthread_mutex_unlock(&courier->lock);
    return deliveries;
}

bool tri_uct_courier_start(tri_uct_courier_t *courier, tri_context_t *context,
                           const tri_instance_t *instance, size_t timeout_ms,
                           tri_side_address_t *address)
{
    courier->context = context;
    courier->token = instance->token;
    courier->self = instance->directory->self;
    courier->timeout_ms = timeout_ms;
    courier->events = tri_event_thread_retain(NULL);
    if (NULL == courier->events) {
        return false;
    }
    pthread_mutex_init(&courier->lock, NULL);
    courier->socket = tri_side_open(address);
    if (courier->socket < 0) {
        return false;
    }
    courier->timer = opal_event_new(courier->events, -1, 0, tick, courier);
    courier->arrival = opal_event_new(courier->events, courier->socket,
                                      OPAL_EV_READ | OPAL_EV_PERSIST, receive, courier);
    return NULL != courier->timer && NULL != courier->arrival
           && 0 == opal_event_add(courier->arrival, NULL);
}

static void free_parcel(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(node);
}

void tri_uct_courier_stop(tri_uct_courier_t *courier)
{
    opal_event_t *const events[] = {courier->arrival, courier->timer};

    if (NULL == courier->events) {
        return;
    }
    pthread_mutex_lock(&courier->lock);
    courier->is_stopping = true;
    pthread_mutex_unlock(&courier->lock);
    /* Not under the lock: each waits for a callback that is running. */
    for (size_t i = 0; i < tri_count_of(events); i++) {
        if (NULL != events[i]) {
            opal_event_free(events[i]);
        }
    }
    tri_event_thread_release(NULL, courier->events);
    if (courier->socket >= 0) {
        close(courier->socket);
    }
    for (size_t lane = 0; lane < TRI_UCT_LANES; lane++) {
        tri_map_clear(&courier->parcels[lane], free_parcel, NULL);
    }
    for (tri_uct_delivery_t *delivery; NULL != (delivery = courier->deliveries); free(delivery)) {
        courier->deliveries = delivery->next;
    }
    pthread_mutex_destroy(&courier->lock);
}
