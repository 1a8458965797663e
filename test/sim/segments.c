/* SPDX-License-Identifier: BSD-3-Clause */
#include "segments.h"

#include <pthread.h>

#include "../support/check.h"

typedef struct segment {
    void *memory;
    unsigned users;
} segment_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static segment_t segments[UINT8_MAX + 1];

bool segment_create(size_t size, tri_shared_t *shared, uint8_t *key)
{
    size_t index = 0;

    pthread_mutex_lock(&lock);
    while (index < tri_count_of(segments) && 0 != segments[index].users) {
        index++;
    }
    if (index < tri_count_of(segments)) {
        segments[index] = (segment_t){memset(test_alloc(size), 0x80, size), 1};
        *shared = (tri_shared_t){segments[index].memory, &segments[index]};
        *key = (uint8_t) index;
    }
    pthread_mutex_unlock(&lock);
    return index < tri_count_of(segments);
}

bool segment_map(const uint8_t *key, tri_shared_t *shared)
{
    segment_t *segment = &segments[*key];

    pthread_mutex_lock(&lock);
    const bool exists = 0 != segment->users;
    if (exists) {
        segment->users++;
        *shared = (tri_shared_t){segment->memory, segment};
    }
    pthread_mutex_unlock(&lock);
    return exists;
}

void segment_release(tri_shared_t *shared)
{
    segment_t *segment = shared->handle;

    pthread_mutex_lock(&lock);
    if (0 == --segment->users) {
        free(segment->memory);
    }
    pthread_mutex_unlock(&lock);
}

size_t segments_in_use(void)
{
    size_t count = 0;

    for (size_t i = 0; i < tri_count_of(segments); i++) {
        count += 0 != segments[i].users;
    }
    return count;
}
