/* SPDX-License-Identifier: BSD-3-Clause */
/* OPAL's event threads, and the lock between a rank and its service thread. */
#ifndef TRI_THREADS_H
#define TRI_THREADS_H

#include <stdatomic.h>

#include "compat.h"

/* Event threads are shared by name, and NULL names the one that OPAL itself uses. Returns NULL if
 * the thread cannot start, with errno EMFILE for a lack of descriptors and EAGAIN otherwise. */
TRI_API opal_event_base_t *tri_event_thread_retain(const char *name);

/* The last user waits for the thread to end. */
TRI_API void tri_event_thread_release(const char *name, opal_event_base_t *events);

/* Starting an event thread is not thread-safe in OPAL, so set-up after init holds this lock. */
TRI_API void tri_setup_lock(void);
TRI_API void tri_setup_unlock(void);

/*
 * A lock that is biased towards its owner, the one thread that calls MPI. The owner enters with a
 * plain store and a plain load. The service thread pays for both sides: it announces itself and
 * then calls membarrier, which acts as a full barrier in the owner. After that, either the owner's
 * store is visible to the service thread, or the owner's load will see the announcement.
 *
 * The release stores and acquire loads order the data that the lock guards.
 */

/* All zeroes is an open lock. The service thread also holds a mutex, on which the owner sleeps. */
typedef struct tri_bias {
    atomic_bool owner_is_inside;
    atomic_bool service_is_inside;
} tri_bias_t;

/* Whether this process may use membarrier. The first call takes some milliseconds. */
TRI_API bool tri_bias_is_available(void);

/* The owner calls this when tri_bias_try_enter has failed. It returns with the lock held. */
TRI_API TRI_COLD void tri_bias_wait(tri_bias_t *bias, opal_mutex_t *mutex);

TRI_INLINE bool tri_bias_try_enter(tri_bias_t *bias)
{
    atomic_store_explicit(&bias->owner_is_inside, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return !atomic_load_explicit(&bias->service_is_inside, memory_order_acquire);
}

TRI_INLINE void tri_bias_leave(tri_bias_t *bias)
{
    atomic_store_explicit(&bias->owner_is_inside, false, memory_order_release);
}

/* The service thread calls these, and never waits. They also work under MPI_THREAD_MULTIPLE. */
bool tri_bias_try_lock_service(tri_bias_t *bias, opal_mutex_t *mutex);
TRI_API void tri_bias_unlock_service(tri_bias_t *bias, opal_mutex_t *mutex);

/* Waits for an owner that never takes the mutex to enter, and never stays inside for long. It needs
 * tri_bias_is_available. Unlock it as the service thread does. */
TRI_API void tri_bias_lock(tri_bias_t *bias, opal_mutex_t *mutex);

#endif
