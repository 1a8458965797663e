/* SPDX-License-Identifier: BSD-3-Clause */
/* A window's buffers, side by side: a number at both ends of each, and a fixed pattern between. */
#ifndef TRI_BENCH_PAYLOAD_H
#define TRI_BENCH_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Zeroed, and aligned to a page. Ends the job if there is no memory. */
void *allocate(size_t size);

void fill_bodies(unsigned char *buffers, size_t size, int count);

/* Too slow for while the clock runs, when only the stamps are checked. */
bool bodies_are_intact(const unsigned char *buffers, size_t size, int count);

static inline void stamp(unsigned char *message, size_t size, uint64_t number)
{
    if (size < sizeof(number)) {
        memcpy(message, &number, size);
        return;
    }
    memcpy(message, &number, sizeof(number));
    if (size >= 2 * sizeof(number)) {
        memcpy(message + size - sizeof(number), &number, sizeof(number));
    }
}

static inline bool has_stamp(const unsigned char *message, size_t size, uint64_t number)
{
    if (size < sizeof(number)) {
        return 0 == memcmp(message, &number, size);
    }
    return 0 == memcmp(message, &number, sizeof(number))
           && (size < 2 * sizeof(number)
               || 0 == memcmp(message + size - sizeof(number), &number, sizeof(number)));
}

#endif
