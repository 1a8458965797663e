/* SPDX-License-Identifier: BSD-3-Clause */
#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TESTS_MAX = 256, EXIT_SKIP = 77 };

static struct {
    const char *name;
    test_fn_t run;
} tests[TESTS_MAX];
static size_t test_count;

void test_register(const char *name, test_fn_t run)
{
    CHECK(test_count < TESTS_MAX);
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

test_fn_t test_select(int argc, char **argv)
{
    const bool list = argc > 1 && 0 == strcmp(argv[1], "--list");

    for (size_t i = 0; argc > 1 && i < test_count; i++) {
        if (list) {
            puts(tests[i].name);
        } else if (0 == strcmp(argv[1], tests[i].name)) {
            return tests[i].run;
        }
    }
    if (!list) {
        fprintf(stderr, "usage: %s --list | CASE\n", argv[0]);
    }
    exit(list ? EXIT_SUCCESS : EXIT_FAILURE);
}

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fprintf(stderr, "%s:%d: check failed: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
    fprintf(stderr, "SKIP: %s\n", reason);
    _exit(EXIT_SKIP);
}

uint64_t test_setting(const char *variable, uint64_t preset)
{
    const char *text = getenv(variable);
    return NULL != text ? strtoull(text, NULL, 0) : preset;
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

size_t random_below(uint64_t *state, size_t limit)
{
    return random_next(state) % limit;
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
    uint64_t word = random_next(&seed);
    size_t at = 0;

    for (; at + sizeof(word) <= size; at += sizeof(word), word += UINT64_C(0x0123456789abcdef)) {
        memcpy((char *) buffer + at, &word, sizeof(word));
    }
    memcpy((char *) buffer + at, &word, size - at);
}

bool pattern_matches(const void *buffer, size_t size, uint64_t seed)
{
    uint64_t word = random_next(&seed);
    size_t at = 0;

    for (; at + sizeof(word) <= size; at += sizeof(word), word += UINT64_C(0x0123456789abcdef)) {
        if (0 != memcmp((const char *) buffer + at, &word, sizeof(word))) {
            return false;
        }
    }
    return 0 == memcmp((const char *) buffer + at, &word, size - at);
}

void *test_alloc(size_t size)
{
    void *memory = calloc(1, size + 1);
    CHECK(NULL != memory);
    return memory;
}
