/* SPDX-License-Identifier: BSD-3-Clause */
#include "payload.h"

#include <stdlib.h>
#include <unistd.h>

#include "job.h"

void *allocate(size_t size)
{
    const size_t page = (size_t) sysconf(_SC_PAGESIZE);
    void *memory = aligned_alloc(page, (size / page + 1) * page);

    if (NULL == memory) {
        give_up(EXIT_FAILURE, "no memory for %zu bytes; choose smaller sizes", size);
    }
    return memset(memory, 0, size);
}

static unsigned char pattern(size_t offset)
{
    return (unsigned char) (offset * 131 + (offset >> 11) + 7);
}

void fill_bodies(unsigned char *buffers, size_t size, int count)
{
    for (size_t i = 0; i < size * (size_t) count; i++) {
        buffers[i] = pattern(i);
    }
}

bool bodies_are_intact(const unsigned char *buffers, size_t size, int count)
{
    const size_t ends = sizeof(uint64_t);
    const size_t stop = size >= 2 * ends ? size - ends : size;

    for (size_t start = 0; start < size * (size_t) count; start += size) {
        for (size_t i = ends; i < stop; i++) {
            if (buffers[start + i] != pattern(start + i)) {
                return false;
            }
        }
    }
    return true;
}
