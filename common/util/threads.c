/* SPDX-License-Identifier: BSD-3-Clause */
#include "threads.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "opal/runtime/opal_progress_threads.h"
#include "resources.h"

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
    /* For epoll, a pipe for signals and an eventfd. Without them libevent ends the process. */
    const unsigned descriptors = 4;
    tri_shortage_t shortage;

    if (tri_lacks_descriptors(descriptors, &shortage)) {
        errno = EMFILE;
        return NULL;
    }
    opal_event_base_t *events = opal_progress_thread_init(name);
    /* OPAL drops pthread_create's result, which is this for every shortage. */
    if (NULL == events) {
        errno = EAGAIN;
    }
    return events;
}

static void wake_event_loop(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *events)
{
    const struct timeval period = {.tv_usec = 1000};

    if (atomic_load(&releases_under_way) > 0) {
        (void) event_base_once(events, -1, OPAL_EV_TIMEOUT, wake_event_loop, events, &period);
    }
}

/* OPAL stops the thread by breaking its loop, which is lost on one that is about to enter the loop.
 * That thread would sleep for ever, and so would we. */
void tri_event_thread_release(const char *name, opal_event_base_t *events)
{
    atomic_fetch_add(&releases_under_way, 1);
    wake_event_loop(-1, 0, events);
    (void) opal_progress_thread_finalize(name);
    atomic_fetch_sub(&releases_under_way, 1);
}

/* The kernel keeps the registration for the life of the process. */
static pthread_once_t registration = PTHREAD_ONCE_INIT;
static bool is_registered;

static void register_process(void)
{
    is_registered = 0 == syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
}

bool tri_bias_is_available(void)
{
    pthread_once(&registration, register_process);
    return is_registered;
}

void tri_bias_wait(tri_bias_t *bias, opal_mutex_t *mutex)
{
    do {
        tri_bias_leave(bias);
        opal_mutex_lock(mutex);
        opal_mutex_unlock(mutex);
    } while (!tri_bias_try_enter(bias));
}

static bool owner_is_outside(tri_bias_t *bias)
{
    /* The first look may be stale. It only saves interrupting an owner that is busy. */
    return !atomic_load_explicit(&bias->owner_is_inside, memory_order_relaxed)
           && 0 == syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)
           && !atomic_load_explicit(&bias->owner_is_inside, memory_order_acquire);
}

bool tri_bias_try_lock_service(tri_bias_t *bias, opal_mutex_t *mutex)
{
    if (0 != opal_mutex_trylock(mutex)) {
        return false;
    }
    atomic_store(&bias->service_is_inside, true);
    /* In a job with threads, every caller takes the mutex. */
    if (opal_using_threads() || owner_is_outside(bias)) {
        return true;
    }
    tri_bias_unlock_service(bias, mutex);
    return false;
}

void tri_bias_lock(tri_bias_t *bias, opal_mutex_t *mutex)
{
    opal_mutex_lock(mutex);
    atomic_store(&bias->service_is_inside, true);
    (void) syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
    while (atomic_load_explicit(&bias->owner_is_inside, memory_order_acquire)) {
        (void) sched_yield();
    }
}

void tri_bias_unlock_service(tri_bias_t *bias, opal_mutex_t *mutex)
{
    atomic_store_explicit(&bias->service_is_inside, false, memory_order_release);
    opal_mutex_unlock(mutex);
}
