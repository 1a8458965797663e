/* SPDX-License-Identifier: BSD-3-Clause */
/* The traffic of stream.h with the buffers of buffer.h; apart, so that plain tests pay nothing. */
#ifndef TRI_BENCH_VARIANTS_H
#define TRI_BENCH_VARIANTS_H

#include "job.h"

tally_t measure_variant(const job_t *job);

#endif
