/* SPDX-License-Identifier: BSD-3-Clause */
/* Compiler hints and the few helpers that every layer uses. */
#ifndef TRI_BASE_H
#define TRI_BASE_H

#include "opal_config.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Exported from the core library to the components. */
#define TRI_API __attribute__((visibility("default")))
#define TRI_INLINE static inline __attribute__((always_inline))
#define TRI_NOINLINE __attribute__((noinline))
#define TRI_COLD __attribute__((cold, noinline))
#define TRI_UNUSED __attribute__((unused))
#define TRI_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define tri_likely(condition) __builtin_expect(!!(condition), 1)
#define tri_unlikely(condition) __builtin_expect(!!(condition), 0)
#define tri_count_of(array) (sizeof(array) / sizeof((array)[0]))
#define tri_container_of(pointer, type, member) \
    ((type *) (void *) ((char *) (pointer) - (offsetof(type, member))))

/* Checks an invariant of ours, never a peer's or a user's input. Only a debug build evaluates it:
 * configure Trident, or the Open MPI tree that holds it, with --enable-debug. */
#ifndef TRI_DEBUG
#define TRI_DEBUG OPAL_ENABLE_DEBUG
#endif
#define tri_assert(condition) \
    (!TRI_DEBUG || (condition) ? (void) 0 : tri_assertion_failed(#condition, __FILE__, __LINE__))

/* What every call that can fail returns, but for those that answer to Open MPI with its codes. */
typedef enum tri_status {
    TRI_OK,
    TRI_AGAIN,  /* there is no room now, and nothing was taken */
    TRI_FAILED, /* nothing was taken, and a retry will not help */
} tri_status_t;

/* For what is fixed as we compile. tri_cache_line_size gives this host's. */
#define TRI_CACHE_LINE_MIN ((size_t) 64)
#define TRI_CACHE_LINE_MAX ((size_t) 256)

#define TRI_KIB ((size_t) 1024)
#define TRI_MIB (1024 * TRI_KIB)
#define TRI_NS_PER_US UINT64_C(1000)
#define TRI_NS_PER_MS UINT64_C(1000000)

static inline __attribute__((noreturn)) void tri_assertion_failed(const char *condition,
                                                                  const char *file, int line)
{
    fprintf(stderr, "%s:%d: Trident's check failed: %s\n", file, line, condition);
    abort();
}

TRI_INLINE size_t tri_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

TRI_INLINE size_t tri_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* Some systems report none. This may take microseconds. */
static inline size_t tri_cache_line_size(void)
{
    const long size = sysconf(_SC_LEVEL1_DCACHE_LINESIZE);

    return size > (long) TRI_CACHE_LINE_MIN ? (size_t) size : TRI_CACHE_LINE_MIN;
}

TRI_INLINE uint64_t tri_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t) now.tv_sec * 1000 * TRI_NS_PER_MS + (uint64_t) now.tv_nsec;
}

/* The same clock, cheaper to read and a few milliseconds behind. */
TRI_INLINE uint64_t tri_coarse_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t) now.tv_sec * 1000 * TRI_NS_PER_MS + (uint64_t) now.tv_nsec;
}

#endif
