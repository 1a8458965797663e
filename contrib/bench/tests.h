/* SPDX-License-Identifier: BSD-3-Clause */
/* The tests that trident-bench knows. */
#ifndef TRI_BENCH_TESTS_H
#define TRI_BENCH_TESTS_H

typedef enum traffic { SENDS, THREADED_SENDS, PUTS, GETS, ATOMICS } traffic_t;
typedef enum figure { LATENCY, RATE, BANDWIDTH } figure_t;

typedef struct test {
    const char *name;
    const char *unit;
    traffic_t traffic;
    figure_t figure;
} test_t;

enum { TEST_COUNT = 10 };

extern const test_t tests[TEST_COUNT];

#endif
