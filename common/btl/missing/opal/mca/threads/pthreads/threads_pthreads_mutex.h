/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Open MPI 5 installs headers that include this one and its two neighbours, and leaves all three
 * out. They are searched last, so a complete installation uses its own.
 */
#ifndef TRI_MISSING_PTHREADS_MUTEX_H
#define TRI_MISSING_PTHREADS_MUTEX_H

#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock

#endif
