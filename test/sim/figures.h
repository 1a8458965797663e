/* SPDX-License-Identifier: BSD-3-Clause */
/* How the benchmarks sum up. */
#ifndef TEST_FIGURES_H
#define TEST_FIGURES_H

#include <stdbool.h>
#include <stddef.h>

/* Sorts the values. */
double figures_median(double *values, size_t count);

/* Prints a figure beside its target, and returns whether it meets that. */
bool figures_report(const char *what, double figure, double target);

#endif
