/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Exchanges endpoint addresses over UDP, for transports that connect one endpoint to another.
 *
 * UCT may be called only under the context's lock, so a peer that computes for hours does not
 * connect for hours. But its event thread receives the wireup message and sends an ack, which
 * shows that the peer is alive. The local event thread resends a message until the peer has
 * connected and acknowledged it.
 */
#ifndef TRI_UCT_WIREUP_H
#define TRI_UCT_WIREUP_H

#include <pthread.h>
#include <stdatomic.h>

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/map.h"

/* A message that has arrived, or the peer and lane of one that was not acknowledged in time. */
typedef struct tri_uct_wireup_event {
    struct tri_uct_wireup_event *next;
    bool has_timed_out;
    tri_uct_wireup_msg_t msg;
} tri_uct_wireup_event_t;

/* A zeroed structure has not been started, and may be stopped. */
typedef struct tri_uct_wireup {
    atomic_bool has_events;
    tri_worker_t *context; /* woken to collect the events */
    int socket;
    uint64_t token;
    tri_name_t self;
    size_t timeout_ms;
    opal_event_base_t *event_base;
    opal_event_t *read_event;
    opal_event_t *timer;

    pthread_mutex_t lock;             /* guards the rest */
    tri_map_t pending[TRI_UCT_LANES]; /* by the peer's name */
    tri_uct_wireup_event_t *events;
    uint64_t dropped;
    bool timer_is_armed;
    bool is_stopping;
} tri_uct_wireup_t;

/* Sets errno on failure. The caller must call tri_uct_wireup_stop either way. */
tri_status_t tri_uct_wireup_start(tri_uct_wireup_t *wireup, tri_worker_t *context,
                                  const tri_component_t *component, size_t timeout_ms,
                                  tri_udp_address_t *address);
void tri_uct_wireup_stop(tri_uct_wireup_t *wireup);

/* Replaces the pending message for this peer and lane. The last message is resent until its
 * first ack; any other is also resent periodically after that. Fails only for lack of memory. */
tri_status_t tri_uct_wireup_send(tri_uct_wireup_t *wireup, tri_name_t peer,
                                 const tri_udp_address_t *to, const tri_uct_wireup_msg_t *msg,
                                 bool is_last);

/* Returns the queued events for the caller to free. Adds the count of bad datagrams to *dropped. */
tri_uct_wireup_event_t *tri_uct_wireup_collect(tri_uct_wireup_t *wireup, uint64_t *dropped);

#endif
