/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory that peers may reach: the registration cache, its memory hooks, and regions. */
#ifndef TRI_MEM_H
#define TRI_MEM_H

#include <pthread.h>

#include "../diag/diag.h"

/* ---- rcache.c: a device's registrations, behind OPAL's cache. Hold the device's lock. ---- */

/* Flags for our own send buffers, which are registered for their lifetime and closed to peers. */
#define TRI_RCACHE_LOCAL_ONLY MCA_RCACHE_FLAGS_MOD_RESV0
#define TRI_RCACHE_OWN_BUFFER (MCA_RCACHE_FLAGS_CACHE_BYPASS | TRI_RCACHE_LOCAL_ONLY)

/* All zeroes is a cache that is not open. */
typedef struct tri_rcache {
    tri_device_t *device;
    mca_rcache_base_module_t *opal;
    struct tri_deferred_mrs *deferred; /* NULL unless the device needs deferred deregistration */
    size_t registered_bytes;
    uint64_t registrations;
} tri_rcache_t;

/* Opening installs OPAL's memory hooks. */
tri_status_t tri_rcache_open(tri_rcache_t *rcache, tri_device_t *device);
void tri_rcache_close(tri_rcache_t *rcache);

/* Returns NULL if the memory cannot be registered, even after evictions. */
mca_rcache_base_registration_t *tri_rcache_get(tri_rcache_t *rcache, void *base, size_t size,
                                               uint32_t access);
void tri_rcache_put(tri_rcache_t *rcache, mca_rcache_base_registration_t *registration);

/* Returns NULL for NULL. */
const tri_mr_t *tri_rcache_mr(const mca_rcache_base_registration_t *registration);

/*
 * ---- region.c ----
 *
 * A region is memory that the upper layer has opened for put, get and atomics. Messages reach every
 * region, through any module of the process. RDMA reaches it through the devices that could
 * register it. An accelerator's memory is never registered.
 */

/* A process's regions. A writer takes no other lock. */
typedef struct tri_regions {
    pthread_rwlock_t lock;
    tri_map_t by_id;
    uint64_t next_id;
} tri_regions_t;

typedef struct tri_region_key {
    tri_rcache_t *rcache; /* NULL once the device has closed */
    mca_rcache_base_registration_t *registration;
} tri_region_key_t;

typedef struct tri_region {
    /* The upper layer knows the region by this, so it comes first. Both forms start with the id. */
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
    tri_device_t *atomics_device; /* NULL if the CPU does its atomics */
    struct tri_stream *reader; /* the stream whose path the peer's reads may fill, unseen by us */
} tri_region_t;

void tri_regions_init(tri_regions_t *regions, uint64_t first_id);
void tri_regions_destroy(tri_regions_t *regions);

/* Drops the registrations of a device that is closing. */
void tri_regions_forget_device(tri_regions_t *regions, tri_device_t *device);

/* A region is created, given its keys, and then published. Creation fails without memory. */
tri_region_t *tri_region_create(tri_regions_t *regions, void *base, size_t size, uint32_t access);
const tri_mr_t *tri_region_add_key(tri_region_t *region, tri_rcache_t *rcache);
mca_btl_base_registration_handle_t *tri_region_publish(tri_region_t *region);
void tri_region_destroy(tri_region_t *region);

/* Returns the device's registration behind a local handle, or NULL. */
const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle,
                              const tri_rcache_t *rcache);

/* Returns the region that a peer names, or NULL unless all of the range is open for that access. No
 * region can be destroyed until this one is released, so release it soon. */
const tri_region_t *tri_region_acquire(tri_regions_t *regions, uint64_t id, uint64_t address,
                                       uint64_t size, uint32_t access);
void tri_region_release(const tri_region_t *region);

TRI_INLINE char *tri_region_at(const tri_region_t *region, uint64_t address)
{
    return region->base + (address - (uintptr_t) region->base);
}

/* ---- hooks.c; transport.h has the rest ---- */

/* Whether the hooks will be called when this memory is released. */
bool tri_hooks_watch(const void *address);

/* Returns how many libraries the process has unloaded. The dynamic linker unmaps them past the
 * hooks. */
unsigned long long tri_hooks_unloads(void);

#endif
