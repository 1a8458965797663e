/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The answering side of probes, and the record of what they settled.
 *
 * Two processes that probe each other at once may see different paths answer first, and ob1 needs
 * them to use the same modules. So the first pairing to reach the process with the lower name
 * stands. Answers come from OPAL's event thread, so a rank outside MPI still gives them.
 */
#ifndef TRI_PROBER_H
#define TRI_PROBER_H

#include <pthread.h>
#include <stdatomic.h>

#include "../core/types.h"
#include "listener.h"

/* All zeroes is a prober that has not started. */
typedef struct tri_prober {
    bool started;
    uint64_t token;
    tri_listener_t listeners[TRI_MAX_MODULES];
    atomic_bool was_silent[TRI_MAX_MODULES]; /* when we last asked over this module */
    pthread_mutex_t lock; /* guards the pairings; OPAL's locks ignore the event thread */
    tri_map_t pairings;
    _Atomic uint64_t dropped; /* datagrams that were not probes for us */
} tri_prober_t;

/* Listens beside each module that other hosts reach by IP. One that cannot is simply not probed. */
void tri_prober_start(tri_prober_t *prober, const tri_instance_t *instance);
void tri_prober_stop(tri_prober_t *prober);

bool tri_prober_recall(tri_prober_t *prober, tri_name_t peer, tri_pairing_t *pairing);

/* Records the pairing, or replaces it with the one recorded before. False without memory. */
bool tri_prober_settle(tri_prober_t *prober, tri_name_t peer, tri_pairing_t *pairing);

#endif
