/* SPDX-License-Identifier: BSD-3-Clause */
/* The transport's memory registration, behind OPAL's cache. Hold the module's guard. */
#ifndef TRI_CACHE_H
#define TRI_CACHE_H

#include "../core/types.h"

/* Flags for our own send buffers: registered for their lifetime, and closed to peers. */
#define TRI_CACHE_LOCAL_ONLY MCA_RCACHE_FLAGS_MOD_RESV0
#define TRI_CACHE_OWN_BUFFER (MCA_RCACHE_FLAGS_CACHE_BYPASS | TRI_CACHE_LOCAL_ONLY)

/* Opening installs OPAL's memory hooks. */
bool tri_cache_open(tri_module_t *module);
void tri_cache_close(tri_module_t *module);

/* Returns NULL if the memory cannot be registered, even after evictions. */
mca_rcache_base_registration_t *tri_cache_get(tri_module_t *module, void *base, size_t size,
                                              uint32_t access);
void tri_cache_put(tri_module_t *module, mca_rcache_base_registration_t *registration);

/* NULL for NULL. */
const tri_mr_t *tri_cache_mr(const mca_rcache_base_registration_t *registration);

#endif
