/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Regions: memory that the upper layer has opened for put and get. Every region can be reached
 * over messages. One that the transport could register can be reached by its RDMA as well.
 */
#ifndef TRI_REGION_H
#define TRI_REGION_H

#include "../core/types.h"

mca_btl_base_registration_handle_t *tri_btl_register_mem(mca_btl_base_module_t *btl,
                                                         tri_peer_t *peer, void *base, size_t size,
                                                         uint32_t access);
int tri_btl_deregister_mem(mca_btl_base_module_t *btl, mca_btl_base_registration_handle_t *handle);

/* The transport's registration behind a local handle, or NULL. */
const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle);

/* The memory that a peer names, or NULL unless all of it is open for that access. */
char *tri_region_resolve(tri_module_t *module, uint64_t id, uint64_t address, uint64_t size,
                         uint32_t access);

void tri_regions_destroy(tri_module_t *module);

#endif
