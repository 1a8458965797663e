/* SPDX-License-Identifier: BSD-3-Clause */
#include "event_thread.h"

#include <pthread.h>
#include <stdatomic.h>

#include "opal/runtime/opal_progress_threads.h"

static atomic_uint releases_under_way;
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;

void tri_setup_lock(void)
{
    pthread_mutex_lock(&setup_lock);
}

void tri_setup_unlock(void)
{
    pthread_mutex_unlock(&setup_lock);
}

opal_event_base_t *tri_event_thread_retain(const char *name)
{
    return opal_progress_thread_init(name);
}

static void keep_turning(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *events)
{
    const struct timeval period = {.tv_usec = 1000};

    if (atomic_load(&releases_under_way) > 0) {
        (void) event_base_once(events, -1, OPAL_EV_TIMEOUT, keep_turning, events, &period);
    }
}

/* OPAL stops the thread by breaking its loop, which is lost on one that is about to enter the loop.
 * That thread would sleep for ever, and so would we. */
void tri_event_thread_release(const char *name, opal_event_base_t *events)
{
    atomic_fetch_add(&releases_under_way, 1);
    keep_turning(-1, 0, events);
    (void) opal_progress_thread_finalize(name);
    atomic_fetch_sub(&releases_under_way, 1);
}
