/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-bench's command line. */
#ifndef TRI_BENCH_OPTIONS_H
#define TRI_BENCH_OPTIONS_H

#include "job.h"

enum { CASES_MAX = 256 };

typedef struct bench_case {
    const test_t *test;
    size_t size;
} bench_case_t;

typedef struct options {
    bench_case_t cases[CASES_MAX];
    int case_count;
    int window;
    int threads;
    double seconds;
    bool json;
    bool list;
    bool help;
    char error[256]; /* empty if the command line is good */
} options_t;

extern const char usage[];

void options_parse(options_t *options, int argc, char **argv);
bool options_include(const options_t *options, traffic_t traffic);

#endif
