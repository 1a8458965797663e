/* SPDX-License-Identifier: BSD-3-Clause */
/* What the core's tests share. */
#ifndef TEST_FIXTURE_H
#define TEST_FIXTURE_H

#include "../sim/memory.h"
#include "../sim/traffic.h"

enum { NEVER_A_GAP_US = 1000000000, SOCKET_CAPACITY = 80 * 1024 };

/* A transport that behaves like a socket. */
#define SOCKET_LIKE .inject_size = 128, .path_capacity = SOCKET_CAPACITY, .gather = true

/* Bursts end only at a progress call and the service thread stays asleep, so that no test depends
 * on the machine's speed. */
static inline void prepare(unsigned size)
{
    world_prepare(size);
    world.settings.coalesce_gap_us = NEVER_A_GAP_US;
    traffic_begin();
}

static inline void start(unsigned size, const memory_config_t *config)
{
    prepare(size);
    world_start_all(memory_open_modules, config);
}

/* Leaves ranks 0 and 1 connected and idle. */
static inline void connect_pair(void)
{
    isend(0, 1, 0);
    isend(1, 0, 0);
    settle();
    progress_all(2);
}

#define SHARING .inject_size = 1024, .shares_memory = true

enum { ENOUGH_FOR_AN_OFFER = 12 };

/* Returns whether the last of them went through a fast box. */
static inline bool send_some(unsigned from, unsigned to, unsigned count)
{
    uint64_t before = 0;

    for (unsigned i = 0; i < count; i++) {
        before = counters_of(to).ring_packets;
        isend(from, to, 8);
        settle();
        progress_all(2);
    }
    return counters_of(to).ring_packets > before;
}

static inline void finish(void)
{
    traffic_end();
    world_destroy();
}

#endif
