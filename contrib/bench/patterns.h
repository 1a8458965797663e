/* SPDX-License-Identifier: BSD-3-Clause */
/* Traffic among all of a job's ranks: a halo exchange, many to one, and all to all. */
#ifndef TRI_BENCH_PATTERNS_H
#define TRI_BENCH_PATTERNS_H

#include "job.h"

tally_t measure_pattern(const job_t *job);

#endif
