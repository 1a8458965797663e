/* SPDX-License-Identifier: BSD-3-Clause */
/* The choice between fragments and a get, for a message below min_rdma_size. */
#ifndef TRI_LARGE_SEND_H
#define TRI_LARGE_SEND_H

#include "../core/types.h"

/* Call once for each message; it learns from their timing. */
bool tri_large_send_prefers_get(tri_module_t *module, tri_peer_t *peer, size_t size);

#endif
