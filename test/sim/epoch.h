/* SPDX-License-Identifier: BSD-3-Clause */
/* The accesses to windows of a seeded run. Each leaves a mark of its own, to count its effects. */
#ifndef TEST_EPOCH_H
#define TEST_EPOCH_H

#include "access.h"

/* These open and close the windows of a started world. */
void epoch_begin(uint64_t *seed);
void epoch_end(void);

/* Starts a put, a get or an atomic, on a rank's own window too. */
void epoch_access(unsigned from, unsigned to);

bool epoch_is_done(void);

/* What succeeded took effect once, what failed at most once, and what was refused never. */
void epoch_check(void);

/* For a job that has ended with accesses under way. */
void epoch_check_atomics_at_most_once(void);

#endif
