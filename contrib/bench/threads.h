/* SPDX-License-Identifier: BSD-3-Clause */
/* Several threads' streams at once, each on a communicator of its own. */
#ifndef TRI_BENCH_THREADS_H
#define TRI_BENCH_THREADS_H

#include "job.h"

tally_t measure_threads(const job_t *job);

#endif
