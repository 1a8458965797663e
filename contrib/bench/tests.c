/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests.h"

const test_t tests[TEST_COUNT] = {
    {"latency", "us", SENDS, LATENCY},
    {"rate", "msg/s", SENDS, RATE},
    {"bandwidth", "MB/s", SENDS, BANDWIDTH},
    {"fresh-latency", "us", FRESH_SENDS, LATENCY},
    {"fresh-bandwidth", "MB/s", FRESH_SENDS, BANDWIDTH},
    {"strided-latency", "us", STRIDED_SENDS, LATENCY},
    {"strided-bandwidth", "MB/s", STRIDED_SENDS, BANDWIDTH},
    {"thread-rate", "msg/s", THREADED_SENDS, RATE},
    {"put-latency", "us", PUTS, LATENCY},
    {"put-rate", "op/s", PUTS, RATE},
    {"get-latency", "us", GETS, LATENCY},
    {"get-rate", "op/s", GETS, RATE},
    {"atomic-latency", "us", ATOMICS, LATENCY},
    {"atomic-rate", "op/s", ATOMICS, RATE},
    {"accumulate-latency", "us", ACCUMULATES, LATENCY},
    {"lock-latency", "us", LOCKED_PUTS, LATENCY},
    {"exchange", "us", EXCHANGE, STEP_TIME},
    {"overlap", "%", OVERLAPPED_EXCHANGE, HIDDEN_SHARE},
    {"busy-sender", "us", BUSY_SENDER, STEP_TIME},
    {"halo", "us", HALO, STEP_TIME},
    {"many-to-one", "msg/s", MANY_TO_ONE, RATE},
    {"all-to-all", "us", ALL_TO_ALL, STEP_TIME},
    {"farm", "us", FARM, STEP_TIME},
    {"start-up-time", "ms", FIRST_EXCHANGE, INIT_TIME},
    {"start-up-memory", "KiB", FIRST_EXCHANGE, RESIDENT_MEMORY},
};

static bool is_pattern(const test_t *test)
{
    return HALO == test->traffic || MANY_TO_ONE == test->traffic || ALL_TO_ALL == test->traffic
           || FARM == test->traffic;
}

const char *test_kind(const test_t *test)
{
    switch (test->traffic) {
    case THREADED_SENDS:
        return "threaded";
    case PUTS:
    case GETS:
    case ATOMICS:
    case ACCUMULATES:
    case LOCKED_PUTS:
        return "one-sided";
    case FIRST_EXCHANGE:
        return START_UP;
    default:
        return is_pattern(test) ? "pattern" : "two-sided";
    }
}

const char *test_better(const test_t *test)
{
    const figure_t figure = test->figure;

    return RATE == figure || BANDWIDTH == figure || HIDDEN_SHARE == figure ? "higher" : "lower";
}

bool test_takes_all_ranks(const test_t *test)
{
    return is_pattern(test) || FIRST_EXCHANGE == test->traffic;
}
