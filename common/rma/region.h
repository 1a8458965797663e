/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Regions: memory that the upper layer has opened for put, get and atomics. Every region can be
 * reached over messages, through any module of the process. It can be reached by RDMA through the
 * modules that could register it. Memory of an accelerator is never registered.
 */
#ifndef TRI_REGION_H
#define TRI_REGION_H

#include <pthread.h>

#include "../core/types.h"

/* An instance's regions. No other lock is taken by a writer. */
typedef struct tri_regions {
    pthread_rwlock_t lock;
    tri_map_t by_id;
    uint64_t next_id;
} tri_regions_t;

typedef struct tri_region_key {
    tri_module_t *module;
    mca_rcache_base_registration_t *registration;
} tri_region_key_t;

typedef struct tri_region {
    /* First: the upper layer knows the region by it. Both forms start with the id. */
    union {
        mca_btl_base_registration_handle_t handle;
        tri_window_handle_t window;
    };
    tri_regions_t *table;
    tri_map_node_t node;
    char *base;
    size_t size;
    uint32_t access;
    bool on_accelerator;
    uint32_t key_count;
    tri_region_key_t keys[TRI_WINDOW_KEYS];
    tri_module_t *atomics_module; /* NULL if the CPU does its atomics */
    tri_conn_t *reader;           /* whose path the peer's reads may fill, unseen by us */
} tri_region_t;

void tri_regions_init(tri_regions_t *regions, uint64_t first_id);
void tri_regions_destroy(tri_regions_t *regions);

/* Takes back what a closing module has given to regions. */
void tri_regions_close(tri_module_t *module);

/* A region is made, given its keys, and then published. Create returns NULL without memory. */
tri_region_t *tri_region_create(tri_instance_t *instance, void *base, size_t size, uint32_t access);
const tri_mr_t *tri_region_add_key(tri_region_t *region, tri_module_t *module);
mca_btl_base_registration_handle_t *tri_region_publish(tri_region_t *region);

/* The module's registration behind a local handle, or NULL. */
const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle,
                              const tri_module_t *module);

/* The region that a peer names, or NULL unless all of the range is open for that access. It cannot
 * be deregistered until it is released, which must be soon. */
const tri_region_t *tri_region_acquire(tri_instance_t *instance, uint64_t id, uint64_t address,
                                       uint64_t size, uint32_t access);
void tri_region_release(const tri_region_t *region);

TRI_INLINE char *tri_region_at(const tri_region_t *region, uint64_t address)
{
    return region->base + (address - (uintptr_t) region->base);
}

/* For ob1. Deregistering serves windows too. */
mca_btl_base_registration_handle_t *tri_btl_register_mem(mca_btl_base_module_t *btl,
                                                         tri_peer_t *peer, void *base, size_t size,
                                                         uint32_t access);
int tri_btl_deregister_mem(mca_btl_base_module_t *btl, mca_btl_base_registration_handle_t *handle);

#endif
