/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A context: one independently polled set of queues.
 *
 * Its lock guards the context, its pools and connections, and every call into its transport. Only a
 * job with several threads takes it. It is never held across a call to the upper layer, which
 * re-enters us; finished work waits in a queue for that. The first context's lock may be held while
 * another's is taken.
 */
#ifndef TRI_CONTEXT_H
#define TRI_CONTEXT_H

#include <stdatomic.h>

#include "../live/vigil.h"
#include "../thread/helper.h"
#include "counters.h"
#include "op.h"

/* What chooses between fragments and a get for the next one. */
typedef struct tri_large_send {
    uint64_t due_ns;   /* when its fragments could have been sent; 0 before the first */
    uint64_t received; /* the context's bytes until then */
    uint32_t polls;
    bool was_in_stream;
    bool was_two_way;
} tri_large_send_t;

/* A transport embeds this at the start of its own context, zeroed. */
struct tri_context {
    tri_module_t *module;
    tri_conn_t *active;   /* connections with something for progress to do */
    tri_conn_t *failures; /* failed connections that nobody has been told about */
    tri_queue_t finished;
    tri_conn_t *last_source; /* packets come in runs, so this saves most lookups */
    void *aligned_packet;    /* a copy of the last one that arrived misaligned */
    tri_rota_t inboxes;
    bool polling;
    bool is_helped; /* the progress thread is polling, and must not call the upper layer */
    uint32_t polls;
    unsigned idle_calls;
    unsigned hurried_polls;
    tri_large_send_t last_large_send;
    char *failure; /* why the whole context failed; NULL without memory to say */
    bool failed;
    tri_counters_t counters;
    unsigned index;
    tri_map_t conns;     /* those of the message lane, by the peer's name */
    tri_map_t transfers; /* puts, gets and atomics under way over messages */
    uint64_t next_transfer;
    /* A window's operations are counted by the parity of the epoch in which they began. */
    uint32_t flush_epoch;
    uint32_t unflushed[2];
    tri_watch_t watch;
    tri_pools_t pools;
    tri_arena_t conn_memory;
    opal_mutex_t lock;
    tri_vigil_t vigil;

    /* From the transport. */
    size_t address_length;
    uint8_t address[TRI_ADDRESS_MAX];

    /* A thread whose home this is has been here lately. Other threads read this often, so it lies
     * apart from all that changes. */
    atomic_bool is_tended;
    char apart[TRI_CACHE_LINE];
};

void tri_context_init(tri_context_t *context, tri_module_t *module, unsigned index);
void tri_context_destroy(tri_context_t *context);

/* Posts what waits, polls, and runs the callbacks. Hold the lock. */
int tri_context_advance(tri_context_t *context);

/* The same but for the callbacks, and for telling of failures. */
int tri_context_exchange(tri_context_t *context);

/* Drops the lock to run the callbacks of these operations, and releases those that are ours. */
int tri_context_call_back(tri_context_t *context, tri_queue_t finished);

/* Queues an operation and its riders for their callbacks. */
void tri_context_finish(tri_context_t *context, tri_op_t *op, int status);

static inline const char *tri_context_failure(const tri_context_t *context)
{
    return NULL != context->failure ? context->failure : "the device failed";
}

TRI_INLINE void tri_context_lock(tri_context_t *context)
{
    OPAL_THREAD_LOCK(&context->lock);
}

TRI_INLINE void tri_context_unlock(tri_context_t *context)
{
    OPAL_THREAD_UNLOCK(&context->lock);
}

#endif
