/* SPDX-License-Identifier: BSD-3-Clause */
#include "bias.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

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

bool tri_bias_try_borrow(tri_bias_t *bias, opal_mutex_t *mutex)
{
    if (0 != opal_mutex_trylock(mutex)) {
        return false;
    }
    atomic_store(&bias->service_is_inside, true);
    /* In a job with threads, every caller takes the mutex. */
    if (opal_using_threads() || owner_is_outside(bias)) {
        return true;
    }
    tri_bias_give_back(bias, mutex);
    return false;
}

void tri_bias_give_back(tri_bias_t *bias, opal_mutex_t *mutex)
{
    atomic_store_explicit(&bias->service_is_inside, false, memory_order_release);
    opal_mutex_unlock(mutex);
}
