/* SPDX-License-Identifier: BSD-3-Clause */
/* The BTL's put and get: by the transport's RDMA where it can, otherwise over messages. */
#ifndef TRI_RMA_H
#define TRI_RMA_H

#include "../core/op.h"

typedef struct tri_rma_request {
    tri_op_kind_t kind;
    void *local;
    uint64_t remote;
    mca_btl_base_registration_handle_t *local_handle;
    const mca_btl_base_registration_handle_t *remote_handle;
    size_t size;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context;
    void *data;
} tri_rma_request_t;

/* Hold the context's lock. Returns an OPAL status. */
int tri_rma_start(tri_module_t *module, tri_peer_t *peer, const tri_rma_request_t *request);

int tri_btl_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

int tri_btl_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

#endif
