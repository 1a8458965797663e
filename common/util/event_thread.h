/* SPDX-License-Identifier: BSD-3-Clause */
/* OPAL's event threads, which are shared by name. NULL names the one that OPAL itself uses. */
#ifndef TRI_EVENT_THREAD_H
#define TRI_EVENT_THREAD_H

#include "../compat/ompi.h"
#include "base.h"

/* Returns NULL if the thread cannot start. */
TRI_API opal_event_base_t *tri_event_thread_retain(const char *name);

/* The last user waits for the thread to end. */
TRI_API void tri_event_thread_release(const char *name, opal_event_base_t *events);

/* Starting an event thread is not thread-safe in OPAL, so set-up after init takes turns. */
TRI_API void tri_setup_lock(void);
TRI_API void tri_setup_unlock(void);

#endif
