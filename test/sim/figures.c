/* SPDX-License-Identifier: BSD-3-Clause */
#include "figures.h"

#include <stdio.h>
#include <stdlib.h>

static int by_value(const void *a, const void *b)
{
    return (*(const double *) a > *(const double *) b)
           - (*(const double *) a < *(const double *) b);
}

double figures_median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
    return values[count / 2];
}

bool figures_report(const char *what, double figure, double target)
{
    printf("%-60s %8.2f  (at most %g%s)\n", what, figure, target,
           figure > target ? ": MISSED" : "");
    fflush(stdout);
    return figure <= target;
}
