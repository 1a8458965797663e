/* SPDX-License-Identifier: BSD-3-Clause */
/* Counts what any library in this process asks of libibverbs, and the bytes that it copies. */
#ifndef BENCH_SPY_H
#define BENCH_SPY_H

#include <stdint.h>

typedef enum spy_count {
    SPY_POSTS,
    SPY_RECEIVES,
    SPY_COMPLETIONS,
    SPY_REGISTRATIONS,
    SPY_COPIED_BYTES,
    SPY_COUNTS
} spy_count_t;

/* Gives the counts since the last call. */
void spy_take(uint64_t counts[SPY_COUNTS]);

#endif
