/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics: by the transport's RDMA where it can, otherwise over messages. */
#ifndef TRI_RMA_H
#define TRI_RMA_H

#include "send.h"

/* ---- rma.c ---- */

typedef struct tri_rma_args {
    tri_op_kind_t kind;
    tri_rma_owner_t owner;
    bool local_on_accelerator; /* tri_rma_submit finds this out */
    void *local;
    uint64_t remote;
    size_t size;
    tri_atomic_t atomic;
    mca_btl_base_registration_handle_t target; /* without an rkey, it goes over messages */
    tri_rma_callback_t callback;
} tri_rma_args_t;

/* Hold the context's lock, which is dropped if the callback runs at once. Returns an OPAL status.
 */
int tri_rma_start(tri_context_t *context, tri_peer_t *peer, const tri_rma_args_t *args);

/* The same on the calling thread's context, with no lock held. */
int tri_rma_submit(tri_peer_t *peer, const tri_rma_args_t *args);

/* Has a module's device perform an atomic on our own memory. Hold no lock. */
int tri_rma_loop_back(tri_module_t *module, const tri_rma_args_t *args, const uint8_t *rkey);

/* Carries an operation over messages after all. It must be in no backlog. */
void tri_rma_restart_over_messages(tri_rma_t *rma);

/* ---- bounce.c ---- */

/* For one of ob1's gets that shared memory could carry. Returns whether the message has come
 * through a bounce buffer. If not, the transport must take the transfer, which may have shrunk. */
bool tri_bounce_get(tri_rma_t *rma);
void tri_bounce_end_timed_get(tri_context_t *context, int status);

TRI_INLINE void tri_rma_release(tri_rma_t *rma)
{
    tri_context_t *context = rma->op.stream->context;

    tri_assert(&rma->op != context->timed_get.get);
    if (rma == context->awaited_release) {
        context->awaited_release = NULL;
    }
    if (NULL != rma->unflushed) {
        --*rma->unflushed;
        rma->op.stream->window_ops--;
    }
    tri_op_release(&rma->op);
}

/* ---- rma_am.c: put, get and atomics over messages, at the origin ---- */

/* Its stream is the peer's message lane. A small one that may be held can share a packet. */
void tri_rma_am_start(tri_rma_t *rma, bool may_hold);

/* Queues a record with `length` bytes behind its header, for progress to post. Returns the
 * stream that holds it. Without memory, fails `stream` and returns that. */
tri_stream_t *tri_rma_am_queue(tri_stream_t *stream, tri_record_kind_t kind,
                               const tri_rma_header_t *header, const void *data, size_t length);

/* The same for data that may be on an accelerator. */
tri_stream_t *tri_rma_am_queue_data(tri_stream_t *stream, tri_record_kind_t kind,
                                    const tri_rma_header_t *header, const void *data, size_t length,
                                    bool on_accelerator);

/* Copies to or from an accelerator's memory. If that is refused, fails the stream. */
bool tri_rma_am_stage(tri_stream_t *stream, void *to, const void *from, size_t size);

/* Where a transport has put but no get, a put from the target saves both copies. */
bool tri_rma_am_can_get_by_put(const tri_stream_t *stream);

bool tri_rma_am_is_in_flight(const tri_stream_t *stream);

/* Fails the transfers to a peer that one of its streams can no longer serve. */
void tri_rma_am_abandon(const tri_stream_t *stream);

/* ---- rma_responder.c ---- */

/* Performs an operation on our own memory with the CPU, and returns its status. */
int tri_rma_perform_locally(const tri_rma_t *rma);

/* ---- atomic.c ---- */

/* Whether it is well formed, and aligned at this address. */
bool tri_atomic_is_valid(const tri_atomic_t *atomic, uint64_t address);

/* Returns the old value. */
uint64_t tri_atomic_perform(const tri_atomic_t *atomic, void *memory);

/* Between a value and memory of an atomic's size, at any alignment. Storing to NULL does nothing.
 */
uint64_t tri_atomic_load(const void *memory, size_t size);
void tri_atomic_store(void *memory, size_t size, uint64_t value);

/* Fills in the first step for the device. */
void tri_atomic_first_step(tri_rma_t *rma, const tri_module_t *module);

/* Takes a step's result. Returns true if the atomic is done, and otherwise fills in the next. */
bool tri_atomic_step_done(tri_rma_t *rma);

#endif
