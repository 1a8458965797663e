/* SPDX-License-Identifier: BSD-3-Clause */
/* The messages and transfers of a seeded run, kept so that each one's fate can be checked. */
#ifndef TEST_WORKLOAD_H
#define TEST_WORKLOAD_H

#include "traffic.h"

/* After traffic_begin. Some arrivals are answered from within their callbacks. */
void workload_begin(uint64_t *seed);

void workload_send(unsigned from, unsigned to);
void workload_transfer(unsigned from, unsigned to);

/* Whether the rank has every message that was sent to it. */
bool workload_has_arrived(unsigned rank);

/* All have completed, and the messages that no fault could stop have arrived. */
bool workload_is_done(void);
void workload_check(void);

#endif
