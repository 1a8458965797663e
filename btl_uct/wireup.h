/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Exchanges endpoint addresses through the control service, for transports that connect one
 * endpoint to another.
 *
 * UCT may be called only under the context's lock, and the control service runs without it. So a
 * message is only queued when it arrives, and the peer that computes for hours connects after
 * hours.
 */
#ifndef TRI_UCT_WIREUP_H
#define TRI_UCT_WIREUP_H

#include <pthread.h>

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/map.h"

/* A message that has arrived, or one of ours that could not be delivered. */
typedef struct tri_uct_wireup_event {
    struct tri_uct_wireup_event *next;
    tri_uct_wireup_msg_t msg; /* its source is the peer in both cases */
    char failure[];           /* empty for an arrival */
} tri_uct_wireup_event_t;

/* A zeroed structure has not been started, and may be stopped. */
typedef struct tri_uct_wireup {
    atomic_bool has_events;
    tri_worker_t *worker; /* woken to collect the events */
    tri_oob_endpoint_t endpoint;

    pthread_mutex_t lock; /* guards the rest */
    tri_uct_wireup_event_t *first;
    tri_uct_wireup_event_t *last;
    bool has_lost_an_event;
} tri_uct_wireup_t;

/* Sets errno on failure. */
tri_status_t tri_uct_wireup_start(tri_uct_wireup_t *wireup, tri_worker_t *worker,
                                  tri_component_t *component, tri_oob_address_t *address);
void tri_uct_wireup_stop(tri_uct_wireup_t *wireup);

/* Returns the queued events, oldest first, for the caller to free. Hold the context. */
tri_uct_wireup_event_t *tri_uct_wireup_collect(tri_uct_wireup_t *wireup);

#endif
