/* SPDX-License-Identifier: BSD-3-Clause */
/* See threads_pthreads_mutex.h. */
#ifndef TRI_MISSING_PTHREADS_THREADS_H
#define TRI_MISSING_PTHREADS_THREADS_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
