/* SPDX-License-Identifier: BSD-3-Clause */
/* The measurements, between rank 0 and the last rank. Payloads are checked. */
#ifndef TRI_BENCH_MEASURE_H
#define TRI_BENCH_MEASURE_H

#include "job.h"

typedef struct result {
    double value; /* in the test's unit */
    long messages;
    bool intact;
} result_t;

/* Collective over the job's pair. The result is rank 0's; `intact` is both ranks'. */
result_t measure(job_t job);

#endif
