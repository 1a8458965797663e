/* SPDX-License-Identifier: BSD-3-Clause */
/* An exchange between two ranks, alone or beside computing, and a send whose sender computes. */
#ifndef TRI_BENCH_OVERLAP_H
#define TRI_BENCH_OVERLAP_H

#include "job.h"

tally_t measure_overlap(const job_t *job);

#endif
