/* SPDX-License-Identifier: BSD-3-Clause */
/* What trident-bench prints, as a table or as JSON. */
#ifndef TRI_BENCH_REPORT_H
#define TRI_BENCH_REPORT_H

#include "measure.h"
#include "options.h"

void print_head(const options_t *options);
void print_row(const options_t *options, int index, result_t result);
void print_foot(const options_t *options, const result_t *results);

/* For --list. Needs no MPI. */
void print_tests(void);

#endif
