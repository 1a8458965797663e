/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A context: one independently polled set of queues.
 *
 * Its lock guards the context, its pools and connections, and every call into its transport. In a
 * job with threads that is a mutex, and otherwise a lock biased against the service thread
 * (thread/bias.h). It is never held across a call to the upper layer, which
 * re-enters us; finished work waits in a queue for that. The first context's lock may be held while
 * another's is taken.
 */
#ifndef TRI_CONTEXT_H
#define TRI_CONTEXT_H

#include <stdatomic.h>

#include "../live/vigil.h"
#include "../msg/kept.h"
#include "../thread/bias.h"
#include "../thread/helper.h"
#include "../thread/service.h"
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

/* The latest unbroken run of large packets to one peer; see msg/buffer.h. */
typedef struct tri_large_run {
    const tri_conn_t *conn;
    uint32_t end; /* the sequence number after its last packet */
    uint64_t bytes;
    uint64_t time_ns;
} tri_large_run_t;

/* Which thread is at work in a context. Only one in MPI may call the upper layer. */
typedef enum tri_caller {
    TRI_CALLER_MPI,
    TRI_CALLER_PROGRESS, /* thread/helper.h */
    TRI_CALLER_SERVICE,  /* thread/service.h */
} tri_caller_t;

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
    tri_bias_t bias;
    tri_caller_t caller;
    tri_kept_t kept;
    tri_service_t service;
    uint32_t last_burst_us;  /* when a burst was last weighed */
    uint32_t packet_cost_ns; /* the time that posting a packet took lately */
    uint32_t polls;
    unsigned idle_calls;
    unsigned hurried_polls;
    tri_large_send_t last_large_send;
    tri_large_run_t large_run;
    tri_op_t *reserved_positions; /* see tri_reorder_take_in_burst; NULL after any flush */
    char *failure;                /* why the whole context failed; NULL without memory to say */
    bool failed;
    const char *lacked_memory_for; /* in a thread of ours, which must not end the job itself */
    tri_counters_t counters;
    unsigned index;
    tri_map_t conns;         /* those of the message lane, by the peer's name */
    tri_map_t early_packets; /* see msg/sequence.c */
    tri_map_t transfers;     /* puts, gets and atomics under way over messages */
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
    if (tri_unlikely(opal_using_threads())) {
        opal_mutex_lock(&context->lock);
    } else {
        tri_bias_enter(&context->bias, &context->lock);
    }
}

/* Fails only where another thread in MPI may be at work. */
TRI_INLINE bool tri_context_try_lock(tri_context_t *context)
{
    if (opal_using_threads()) {
        return 0 == opal_mutex_trylock(&context->lock);
    }
    tri_bias_enter(&context->bias, &context->lock);
    return true;
}

TRI_INLINE void tri_context_unlock(tri_context_t *context)
{
    if (tri_unlikely(opal_using_threads())) {
        opal_mutex_unlock(&context->lock);
    } else {
        tri_bias_leave(&context->bias);
    }
}

/* Whether a thread of ours may take more arrivals; see TRI_KEPT_LIMIT. */
TRI_INLINE bool tri_context_may_keep_more(const tri_context_t *context)
{
    return !tri_kept_is_full(&context->kept) || context->service.buffered_bytes > 0;
}

TRI_INLINE bool tri_context_service_is(const tri_context_t *context, tri_service_state_t state)
{
    return state == atomic_load_explicit(&context->service.state, memory_order_relaxed);
}

/* Returns whether the service thread will look at the context within the hold limit. */
TRI_INLINE bool tri_context_request_service(tri_context_t *context)
{
    return tri_context_service_is(context, TRI_SERVICE_DUE) || tri_service_schedule(context);
}

#endif
