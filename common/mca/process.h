/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The settings of the process that belong to the program. The transports' libraries change them as
 * they load and open devices, so a component saves them first and restores them afterwards.
 */
#ifndef TRI_PROCESS_H
#define TRI_PROCESS_H

#include "../util/base.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

typedef struct tri_process_settings {
    struct sigaction actions[NSIG];
    struct rlimit limits[RLIM_NLIMITS];
    char **environment; /* NULL if it could not be copied */

    /* These are the calling thread's. */
    stack_t signal_stack;
    sigset_t blocked;
    cpu_set_t cores; /* empty if the host has more than fit */
} tri_process_settings_t;

/* Call both from one thread, once each. Restoring writes only what has changed. */
void tri_process_save(tri_process_settings_t *saved);
void tri_process_restore(tri_process_settings_t *saved);

#endif
