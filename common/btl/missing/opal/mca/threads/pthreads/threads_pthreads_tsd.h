/* SPDX-License-Identifier: BSD-3-Clause */
/* See threads_pthreads_mutex.h. */
#ifndef TRI_MISSING_PTHREADS_TSD_H
#define TRI_MISSING_PTHREADS_TSD_H

#include <pthread.h>

typedef pthread_key_t opal_tsd_key_t;

static inline int opal_tsd_get(opal_tsd_key_t key, void **value)
{
    *value = pthread_getspecific(key);
    return 0;
}

#endif
