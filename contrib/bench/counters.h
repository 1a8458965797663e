/* SPDX-License-Identifier: BSD-3-Clause */
/* Reads Trident's MPI_T counters from an ordinary MPI program. */
#ifndef TRI_BENCH_COUNTERS_H
#define TRI_BENCH_COUNTERS_H

#include <stdint.h>

/* Counting starts here. Call once MPI has started, and close before it ends. */
void counters_open(void);
void counters_close(void);

/* A counter such as "packets_sent", summed over Trident's components. 0 if none is loaded. */
uint64_t counter_read(const char *name);

/* The same for one component, or for all if it is NULL. */
uint64_t counter_read_of(const char *component, const char *name);

/* The Trident component that has moved the most messages, or NULL if none has moved any. */
const char *counters_carrier(void);

#endif
