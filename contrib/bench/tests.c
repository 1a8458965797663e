/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests.h"

const test_t tests[TEST_COUNT] = {
    {"latency", "us", SENDS, LATENCY},          {"rate", "msg/s", SENDS, RATE},
    {"bandwidth", "MB/s", SENDS, BANDWIDTH},    {"thread-rate", "msg/s", THREADED_SENDS, RATE},
    {"put-latency", "us", PUTS, LATENCY},       {"put-rate", "op/s", PUTS, RATE},
    {"get-latency", "us", GETS, LATENCY},       {"get-rate", "op/s", GETS, RATE},
    {"atomic-latency", "us", ATOMICS, LATENCY}, {"atomic-rate", "op/s", ATOMICS, RATE},
};
