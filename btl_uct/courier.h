/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Carries greetings between endpoints that connect to each other, over the side channel.
 *
 * UCT may be called only under the context, so a peer that computes for hours does not connect for
 * hours. But its event thread takes the greeting and sends a receipt, which tells it from a peer
 * that is gone. Our own event thread repeats a greeting for as long as that matters.
 */
#ifndef TRI_UCT_COURIER_H
#define TRI_UCT_COURIER_H

#include <pthread.h>
#include <stdatomic.h>

#include "opal/mca/common/trident/core/instance.h"

/* A greeting that has arrived, or else the peer and lane of one that got no receipt in time. */
typedef struct tri_uct_delivery {
    struct tri_uct_delivery *next;
    bool is_undeliverable;
    tri_uct_greeting_t greeting;
} tri_uct_delivery_t;

/* All zeroes is a courier that has not started. */
typedef struct tri_uct_courier {
    atomic_bool has_mail;
    tri_context_t *context; /* that collects it */
    int socket;
    uint64_t token;
    tri_name_t self;
    size_t timeout_ms;
    opal_event_base_t *events;
    opal_event_t *arrival;
    opal_event_t *timer;

    pthread_mutex_t lock;             /* guards the rest */
    tri_map_t parcels[TRI_UCT_LANES]; /* by the peer's name */
    tri_uct_delivery_t *deliveries;
    uint64_t strangers;
    bool timer_is_armed;
    bool is_stopping;
} tri_uct_courier_t;

/* False, with errno set, if it cannot. Stop it either way. */
bool tri_uct_courier_start(tri_uct_courier_t *courier, tri_context_t *context,
                           const tri_instance_t *instance, size_t timeout_ms,
                           tri_side_address_t *address);
void tri_uct_courier_stop(tri_uct_courier_t *courier);

/* Replaces our greeting for this peer and lane. The last needs one receipt, and the others one
 * every so often. False without memory. */
bool tri_uct_courier_send(tri_uct_courier_t *courier, tri_name_t peer, const tri_side_address_t *to,
                          const tri_uct_greeting_t *greeting, bool is_last);

/* Returns the deliveries for the caller to free, and adds the datagrams dropped to *strangers. */
tri_uct_delivery_t *tri_uct_courier_collect(tri_uct_courier_t *courier, uint64_t *strangers);

#endif
