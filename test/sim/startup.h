/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting a real component in a process that is short of something. */
#ifndef TEST_STARTUP_H
#define TEST_STARTUP_H

#include "world.h"

/* The part of one of our messages that gives the remedy. */
const char *remedy_in(const char *message);

/* Each starts rank 0 in child processes that have ever more of it, until it starts. Each refusal
 * must name the limit. */
void check_lack_of_descriptors_is_named(open_modules_fn_t open_modules, const void *config);
void check_lack_of_address_space_is_named(open_modules_fn_t open_modules, const void *config);

/* For a component that needs a thread: rank 0 must decline, and name "ulimit -s", if the thread's
 * stack does not fit. With more room it must start. */
void check_large_stack_is_named(open_modules_fn_t open_modules, const void *config);

/* For one that does not: starts OPAL's event thread as Open MPI would, and leaves ample address
 * space, but too little for another thread's stack. */
void leave_no_room_for_a_thread(void);

#endif
