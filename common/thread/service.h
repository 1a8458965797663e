/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The service thread posts what a sender has left behind: held messages, a backlog that waits for
 * room, and buffered sends. It polls too while such work remains, and keeps what arrives for the
 * next thread in MPI (msg/kept.h).
 *
 * OPAL's locks are off in a job without threads. So this thread never calls the upper layer, the
 * directory or the registration cache, and never grows a pool.
 *
 * A timer for each context wakes it. A rank that stays in MPI pushes the timer back before it
 * expires, so the thread does not run at all then.
 */
#ifndef TRI_SERVICE_H
#define TRI_SERVICE_H

#include <stdatomic.h>

#include "../core/types.h"

/* The longest that a message is held, unless coalesce_gap is longer. */
#define TRI_HOLD_LIMIT_US ((size_t) 1000)

/* The progress thread (helper.h) is the same thread, with more duties. It is not OPAL's shared
 * thread, which must stay free to answer probes and handshakes. */
#define TRI_SERVICE_THREAD_NAME "trident progress"

typedef enum tri_service_state {
    TRI_SERVICE_IDLE,
    TRI_SERVICE_DUE,     /* the timer expires within the hold limit */
    TRI_SERVICE_WAITING, /* the work waits for a peer, so the thread looks less and less often */
} tri_service_state_t;

/* A context's part, which changes only under its lock. The thread reads the atomics without. */
typedef struct tri_service {
    _Atomic tri_service_state_t state;
    uint32_t waiting_conns; /* that have work queued */
    size_t buffered_bytes;  /* of the buffers that hold buffered sends */
    _Atomic uint64_t deadline_ns;
    uint64_t pause_ns;
    int timer;
    opal_event_t *event; /* NULL until the first request */
    bool is_unavailable;
} tri_service_t;

/* Call once all components have opened their modules: that patches munmap, which a new thread
 * calls. Only the first call acts. If the thread cannot start, nothing is held or buffered. */
void tri_service_start(tri_instance_t *instance);

/* Acts on the instance and its rivals, since a thread that frees memory enters all their caches. */
void tri_service_stop(tri_instance_t *instance);

/* Has the thread look at the context within the hold limit. Returns false if it cannot. */
bool tri_service_schedule(tri_context_t *context);

/* For a thread in MPI that has just posted all it could. */
void tri_service_postpone(tri_context_t *context);

/* What the thread does when the timer expires. Hold no lock. */
void tri_service_run(tri_context_t *context);

#endif
