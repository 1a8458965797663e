/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A context: one independently polled set of queues.
 *
 * Its lock guards the context, its pools and connections, its module's peers and regions, and
 * every call into the transport. Only a job with several threads in MPI takes it. It is never held
 * across a call to the upper layer, which re-enters us; finished work waits in a queue for that.
 */
#ifndef TRI_CONTEXT_H
#define TRI_CONTEXT_H

#include "counters.h"
#include "op.h"

/* A transport embeds this at the start of its own context, zeroed. */
struct tri_context {
    tri_module_t *module;
    tri_conn_t *active;   /* connections with something for progress to do */
    tri_conn_t *failures; /* failed connections that nobody has been told about */
    tri_queue_t finished;
    tri_conn_t *last_source; /* packets come in runs, so this saves most lookups */
    void *aligned_packet;    /* a copy of the last one that arrived misaligned */
    bool polling;
    uint32_t polls;
    unsigned idle_calls;
    char *failure; /* why the whole context failed; NULL without memory to say */
    bool failed;
    tri_counters_t counters;
    tri_map_t transfers; /* puts and gets under way over messages */
    tri_pools_t pools;
    opal_mutex_t lock;
};

void tri_context_init(tri_context_t *context, tri_module_t *module);
void tri_context_destroy(tri_context_t *context);
int tri_context_progress(tri_context_t *context);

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
