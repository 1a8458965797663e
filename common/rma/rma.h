/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics: by the transport's RDMA where it can, otherwise over messages. */
#ifndef TRI_RMA_H
#define TRI_RMA_H

#include "../core/conn.h"

typedef struct tri_rma_request {
    tri_op_kind_t kind;
    tri_rma_owner_t owner;
    void *local;
    uint64_t remote;
    size_t size;
    tri_atomic_t atomic;
    mca_btl_base_registration_handle_t target; /* without an rkey, it goes over messages */
    tri_rma_callback_t callback;
} tri_rma_request_t;

/* Hold the context's lock. Returns an OPAL status. */
int tri_rma_start(tri_context_t *context, tri_peer_t *peer, const tri_rma_request_t *request);

/* The same on the calling thread's context, with no lock held. */
int tri_rma_submit(tri_peer_t *peer, const tri_rma_request_t *request);

/* Has a module's device perform an atomic on our own memory. Hold no lock. */
int tri_rma_loop_back(tri_module_t *module, const tri_rma_request_t *request, const uint8_t *rkey);

TRI_INLINE void tri_rma_release(tri_rma_t *rma)
{
    if (NULL != rma->unflushed) {
        --*rma->unflushed;
        rma->op.conn->accesses--;
    }
    tri_op_release(&rma->op);
}

/* For ob1. */
int tri_btl_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

int tri_btl_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

#endif
