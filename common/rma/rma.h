/* SPDX-License-Identifier: BSD-3-Clause */
/* The BTL's put and get: by the transport's RDMA where it can, otherwise over messages. */
#ifndef TRI_RMA_H
#define TRI_RMA_H

#include "../core/types.h"

int tri_btl_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

int tri_btl_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size, int flags,
                int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data);

#endif
