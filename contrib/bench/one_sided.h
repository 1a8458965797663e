/* SPDX-License-Identifier: BSD-3-Clause */
/* Puts, gets and atomics from rank 0 to a passive target, which waits inside MPI. */
#ifndef TRI_BENCH_ONE_SIDED_H
#define TRI_BENCH_ONE_SIDED_H

#include "job.h"

tally_t measure_one_sided(const job_t *job);

#endif
