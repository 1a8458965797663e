/* SPDX-License-Identifier: BSD-3-Clause */
/* What it costs to start MPI. Each figure is that of the rank for which it is greatest. */
#ifndef TRI_BENCH_START_UP_H
#define TRI_BENCH_START_UP_H

#include "job.h"

/* Starts MPI under a clock, and returns the thread level provided. */
int start_mpi(int *argc, char ***argv, bool threaded);

/* Collective. Must precede all other traffic, and MPI_T, which loads every component there is. */
void start_up_record(void);

double start_up_milliseconds(void);
double start_up_resident_kib(void);

/* Repeats the exchange, now that the counters can tell who carries it. */
tally_t measure_start_up(const job_t *job);

#endif
