/* SPDX-License-Identifier: BSD-3-Clause */
/* The tests that trident-bench knows. */
#ifndef TRI_BENCH_TESTS_H
#define TRI_BENCH_TESTS_H

#include <stdbool.h>

typedef enum traffic {
    SENDS,
    FRESH_SENDS,
    STRIDED_SENDS,
    THREADED_SENDS,
    PUTS,
    GETS,
    ATOMICS,
    ACCUMULATES,
    LOCKED_PUTS,
    EXCHANGE,
    OVERLAPPED_EXCHANGE,
    BUSY_SENDER,
    HALO,
    MANY_TO_ONE,
    ALL_TO_ALL,
    FARM,
    FIRST_EXCHANGE
} traffic_t;

typedef enum figure {
    LATENCY,
    RATE,
    BANDWIDTH,
    STEP_TIME,
    HIDDEN_SHARE,
    INIT_TIME,
    RESIDENT_MEMORY
} figure_t;

typedef struct test {
    const char *name;
    const char *unit;
    traffic_t traffic;
    figure_t figure;
} test_t;

enum { TEST_COUNT = 25 };

/* On the command line, this stands for every test of its kind. */
#define START_UP "start-up"

extern const test_t tests[TEST_COUNT];

/* "two-sided", "threaded", "one-sided", "pattern" or START_UP. */
const char *test_kind(const test_t *test);

/* "lower" or "higher". */
const char *test_better(const test_t *test);

/* Otherwise it runs between the first rank and the last. */
bool test_takes_all_ranks(const test_t *test);

#endif
