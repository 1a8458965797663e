/* SPDX-License-Identifier: BSD-3-Clause */
/* Why something could not be done: a cause and a remedy, for the caller to show. */
#ifndef MATRIX_PROBLEM_H
#define MATRIX_PROBLEM_H

#include "case.h"

typedef struct problem {
    char text[DETAIL_MAX];
} problem_t;

void problem_set(problem_t *problem, const char *format, ...) TRI_PRINTF(2, 3);

/* Sets it, and is false. */
#define REFUSE(problem, ...) (problem_set(problem, __VA_ARGS__), false)

#endif
