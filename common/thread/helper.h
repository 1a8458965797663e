/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The progress thread. It serves peers' one-sided operations while no thread is in MPI, asleep on
 * the transports' descriptors in between. It never calls the upper layer: messages and completions
 * are kept for the next thread that does come through progress (msg/kept.h).
 */
#ifndef TRI_HELPER_H
#define TRI_HELPER_H

#include <pthread.h>
#include <stdatomic.h>

#include "../core/op.h"

/* An instance's part. All zeroes is one that has not started. */
typedef struct tri_helper {
    atomic_bool has_started;
    bool is_stopping; /* under the lock */
    pthread_mutex_t lock;
    int bell; /* an eventfd */
    opal_event_base_t *events;
    opal_event_t *ring;
    opal_event_t *timer;
} tri_helper_t;

/* A context's part, under its lock. */
typedef struct tri_watch {
    bool is_on;
    bool is_asleep;      /* only the transport's descriptor will wake the thread */
    bool was_visited;    /* by a thread in MPI, since the progress thread last looked */
    atomic_int bell;     /* the helper's, plus 1; needs no lock */
    opal_event_t *event; /* the progress thread's alone */
    tri_queue_t finished;
} tri_watch_t;

/* Each acts on the instance and its rivals. Only those that have the setting start. */
void tri_helpers_start(tri_instance_t *instance);
void tri_helpers_stop(tri_instance_t *instance);

/* Once no transport can ring the bell. */
void tri_helper_destroy(tri_helper_t *helper);

/* For a thread in MPI: takes the completions that were kept. */
void tri_watch_take_over(tri_context_t *context);

#endif
