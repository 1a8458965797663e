/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A transport in memory, for running the real core in one process. It can have or lack each thing
 * that the transport interface allows, and misbehaves in the ways that interface allows, by seed.
 */
#ifndef TEST_MEMORY_H
#define TEST_MEMORY_H

#include "opal/mca/common/trident/btl/btl.h"

/* Only ranks below this can be cut off. */
enum { MEMORY_CUT_RANKS = 16 };

typedef struct memory_config {
    uint64_t seed;
    size_t message_size; /* 0: 16 KiB */
    size_t inject_size;
    size_t lane_packet;
    /* If not 0, a path holds this many bytes. Further sends complete, but move only when their
     * sender polls, as on a full socket. */
    size_t path_capacity;
    unsigned connect_polls;    /* that a connection takes at most */
    unsigned completion_polls; /* that a send takes */
    unsigned packet_cost_ns;   /* that posting one takes at least */
    unsigned refuse_percent;   /* of posts */
    unsigned repeat_percent;   /* of packets, which then arrive twice */
    bool reorder;
    bool resets_links;  /* a disconnect loses what is in flight, and closes the peer's link */
    bool loses_answers; /* a put, get or atomic that a cut fails may have taken effect */
    bool rdma;
    bool put_only; /* and with no keys, as UCT's TCP has it */
    bool reaches_nobody;
    bool rdma_reaches_nobody;
    bool gather;
    bool registered_buffers;
    bool refuse_registration; /* of the user's memory */
    bool locks_no_more;       /* no memory at all can be registered */
    bool no_coalescing;
    bool shares_memory;
    bool refuses_to_share;
    bool refuses_to_attach;
    uint32_t atomics32; /* as in tri_caps_t; they are not atomic with the CPU's */
    uint32_t atomics64;
    unsigned contexts_that_open; /* 0: all */
    bool can_sleep;              /* it has a descriptor to wait on */
    const tri_ip_t *ips;         /* a module for each, until one of version 0; NULL: one module */
} memory_config_t;

/* For world_create. The configuration is read while the world lasts. */
void memory_open_modules(tri_component_t *component, const void *argument);

/* Everything from now on between these two ranks fails. */
void memory_cut(unsigned a, unsigned b);

/* The same for one lane and one direction. */
void memory_cut_lane(unsigned from, unsigned to, tri_lane_t lane);

/* A digest of the events that a context has polled, in their order. */
uint64_t memory_history(const tri_context_t *context);

/* Atomics that the devices have performed. */
extern atomic_size_t memory_device_atomics;

/* Links that have been connected and not disconnected. */
extern atomic_size_t memory_links;

/* Called at the start of each poll, with none of the transport's own locks held. */
extern void (*memory_poll_hook)(tri_context_t *context);

/* While this returns true, the packets for that context and lane stay in flight. */
extern bool (*memory_stall_hook)(const tri_context_t *receiver, tri_lane_t lane);

/* Frees what is in flight, once all modules are closed. */
void memory_reset(void);

#endif
