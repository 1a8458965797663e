/* SPDX-License-Identifier: BSD-3-Clause */
/* What every kind of measurement is given, gives back, and keeps time with. */
#ifndef TRI_BENCH_JOB_H
#define TRI_BENCH_JOB_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#include "tests.h"

enum { EXIT_USAGE = 2, EXIT_UNSUPPORTED = 3, THREADS_MAX = 64 };

typedef struct job {
    MPI_Comm pair;
    const test_t *test;
    size_t size;
    int window;
    int threads;
    double seconds;
} job_t;

typedef struct tally {
    long messages; /* or one-sided operations */
    double seconds;
    bool intact; /* as far as this rank can see */
} tally_t;

/* Runs some rounds of a test, and returns what clock_stop() does. */
typedef double pass_t(void *state, long rounds);

/* Both are collective. The second returns rank 0's seconds on both ranks. */
double clock_start(MPI_Comm pair);
double clock_stop(MPI_Comm pair, double start);

/* Warms up, and returns the number of rounds that fill the time. */
long calibrate(pass_t *pass, void *state, double seconds);

/* Prints one line and ends every rank. */
__attribute__((format(printf, 2, 3))) _Noreturn void give_up(int status, const char *format, ...);

#endif
