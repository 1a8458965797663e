/* SPDX-License-Identifier: BSD-3-Clause */
/* What every kind of measurement is given, gives back, and keeps time with. */
#ifndef TRI_BENCH_JOB_H
#define TRI_BENCH_JOB_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tests.h"

enum { EXIT_USAGE = 2, EXIT_UNSUPPORTED = 3, THREADS_MAX = 64 };

typedef struct job {
    MPI_Comm comm; /* the ranks that take part */
    const test_t *test;
    size_t size;
    int window;
    int threads;
    double seconds;
} job_t;

typedef struct tally {
    long messages; /* or one-sided operations */
    long steps;    /* of a pattern */
    double seconds;
    double hidden; /* the share of an exchange's time that computing hid */
    bool intact;   /* as far as this rank can see */
} tally_t;

/* Trident's counters on this rank. */
typedef struct costs {
    uint64_t packets;
    uint64_t registrations;
} costs_t;

/* Runs some rounds of a test, and returns what clock_stop() does. */
typedef double pass_t(void *state, long rounds);

/* Both are collective. The second returns rank 0's seconds on every rank. */
double clock_start(MPI_Comm comm);
double clock_stop(MPI_Comm comm, double start);

/* From the latest clock_start() to its clock_stop(), with their own few messages. */
costs_t costs_of_last_pass(void);

/* Warms up, and returns the number of rounds that fill the time. */
long calibrate(pass_t *pass, void *state, double seconds);

/* Keeps the core busy outside MPI. */
void compute_for(double seconds);

/* Prints one line and ends every rank. */
__attribute__((format(printf, 2, 3))) _Noreturn void give_up(int status, const char *format, ...);

#endif
