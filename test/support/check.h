/* SPDX-License-Identifier: BSD-3-Clause */
/* Named test cases and their checks. test/run lists a program's cases and runs each alone. */
#ifndef TEST_CHECK_H
#define TEST_CHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void (*test_fn_t)(void);

void test_register(const char *name, test_fn_t run);

/* Handles --list, and exits on an unknown name. */
test_fn_t test_select(int argc, char **argv);

_Noreturn void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void test_skip(const char *reason);

/* A number from the environment, or the default. */
uint64_t test_setting(const char *variable, uint64_t preset);

/* Bytes that depend on the seed and on their position. */
void pattern_fill(void *buffer, size_t size, uint64_t seed);
bool pattern_matches(const void *buffer, size_t size, uint64_t seed);

/* Never returns NULL. */
void *test_alloc(size_t size);

uint64_t random_next(uint64_t *state);
size_t random_below(uint64_t *state, size_t limit);

#define TEST(name)                                                 \
    static void test_##name(void);                                 \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        test_register(#name, test_##name);                         \
    }                                                              \
    static void test_##name(void)

#define CHECK(condition) ((condition) ? (void) 0 : test_fail(__FILE__, __LINE__, "%s", #condition))

#define CHECK_EQUAL(actual, expected)                                                           \
    do {                                                                                        \
        const long long actual_ = (long long) (actual);                                         \
        const long long expected_ = (long long) (expected);                                     \
        if (actual_ != expected_) {                                                             \
            test_fail(__FILE__, __LINE__, "%s is %lld, not %lld", #actual, actual_, expected_); \
        }                                                                                       \
    } while (0)

#endif
