/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Matches messages in order as ob1 does, by a 16-bit number. The test fails if that would put a
 * message in the wrong receive, or if one arrives half the range ahead of an earlier one.
 */
#ifndef TEST_MATCHING_H
#define TEST_MATCHING_H

#include <stdint.h>

void matching_reset(void);

/* The place of the next message between these ranks in MPI's order, from 1. 0 for ranks too high to
 * be followed. */
uint32_t matching_number(unsigned from, unsigned to);

void matching_arrive(unsigned from, unsigned to, uint32_t number);

/* The farthest that any message has arrived ahead of an earlier one. */
uint32_t matching_farthest(void);

#endif
