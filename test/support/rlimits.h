/* SPDX-License-Identifier: BSD-3-Clause */
/* Lowering the limits of the test's own process. */
#ifndef TEST_RLIMITS_H
#define TEST_RLIMITS_H

#include <stddef.h>
#include <sys/resource.h>

void set_limit(int resource, rlim_t value);

/* Sets the limit on descriptors and opens all that it allows. Returns the last one opened. */
int leave_no_descriptors(rlim_t limit);

/* Limits the address space to this much more than is in use. */
void leave_address_space(rlim_t bytes);

/* Gives each later thread a stack of this size, as "ulimit -s" does. */
void set_thread_stack(size_t bytes);

/* Root is bound by the limit only without its capability. Each later thread inherits that. */
void obey_memlock_limit(rlim_t bytes);

/* As some containers do. Each later thread inherits that. */
void deny_membarrier(void);

#endif
