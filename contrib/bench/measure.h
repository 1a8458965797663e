/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs one test at one size, and turns its tally into a figure. Payloads are checked. */
#ifndef TRI_BENCH_MEASURE_H
#define TRI_BENCH_MEASURE_H

#include "job.h"

typedef struct result {
    double value; /* in the test's unit */
    long messages;
    bool intact;
    bool has_costs; /* Trident carried it, and it has a timed pass */
    double packets_per_message;
    double registrations_per_message;
} result_t;

/* Collective over the job's ranks. The clock is rank 0's; `intact` and the costs are of all. */
result_t measure(job_t job);

#endif
