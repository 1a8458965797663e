/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting a real component in a process that is short of something. */
#ifndef TEST_STARTUP_H
#define TEST_STARTUP_H

#include "world.h"

/* Each starts rank 0 in child processes that have ever more of it, until it starts. Each refusal
 * must name the limit. */
void check_lack_of_descriptors_is_named(open_modules_fn_t open_modules, const void *config);
void check_lack_of_address_space_is_named(open_modules_fn_t open_modules, const void *config);

#endif
