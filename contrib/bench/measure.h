/* SPDX-License-Identifier: BSD-3-Clause */
/* The measurements, between rank 0 and the last rank. Every payload is checked. */
#ifndef TRI_BENCH_MEASURE_H
#define TRI_BENCH_MEASURE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum test { TEST_LATENCY, TEST_RATE, TEST_BANDWIDTH, TEST_COUNT } test_t;

typedef struct result {
    double value; /* microseconds, messages a second, or MB a second */
    long messages;
    bool intact;
} result_t;

/* Collective over a communicator of two. The result is rank 0's; `intact` is both ranks'. */
result_t measure(MPI_Comm pair, test_t test, size_t size, int window, double seconds);

#endif
