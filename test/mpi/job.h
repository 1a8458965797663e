/* SPDX-License-Identifier: BSD-3-Clause */
/* What the MPI tests share. Each case is an ordinary MPI program. */
#ifndef TEST_JOB_H
#define TEST_JOB_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../contrib/bench/counters.h"
#include "../support/check.h"

#define KIB ((size_t) 1024)
#define MIB (1024 * KIB)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

extern int rank;
extern int ranks;
extern char **job_argv;

/* The rank at the other end of the job, or MPI_PROC_NULL for the one in the middle. */
extern int partner;

/* Whether this rank is the one of its pair that sends first. */
extern bool leads;

void job_start(int thread_level);

/* Checks that the component named by TEST_COMPONENT carried this rank's messages. */
void job_check_carrier(void);

/* Finalizes, and prints the line that the runner counts. */
void job_end(void);
void job_passed(void);

void send_pattern(size_t size, uint64_t seed, int to, MPI_Comm comm);
void receive_pattern(size_t size, uint64_t seed, int from, MPI_Comm comm);

/* One message each way with the partner. */
void exchange(size_t size, uint64_t seed);

/* Signals through the file system, for ranks that must stay outside MPI. */
void signal_raise(const char *name, int number);
bool signal_is_raised(const char *name, int number);
void signal_await(const char *name, int number);

/* A barrier that calls progress at this interval, and sends no message. */
void signal_barrier(unsigned poll_us);

/* A case that runs between MPI_Init and MPI_Finalize, and must be carried by Trident. */
#define MPI_TEST(name)                \
    static void body_##name(void);    \
    TEST(name)                        \
    {                                 \
        job_start(MPI_THREAD_SINGLE); \
        body_##name();                \
        job_check_carrier();          \
        job_end();                    \
    }                                 \
    static void body_##name(void)

#endif
