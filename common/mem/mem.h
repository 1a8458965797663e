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

/* The start of each entry in OPAL's cache. */
typedef struct tri_cached_mr {
    mca_rcache_base_registration_t registration;
    tri_mr_t mr;
} tri_cached_mr_t;

typedef struct tri_accelerator_cache {
    mca_rcache_base_module_t *opal; /* NULL if the device registers no such memory */
    tri_linked_list_t entries;
    tri_memory_t wanted_memory; /* these two are for the lookup that is under way */
    uint64_t wanted_id;
    uint64_t registrations;
    uint64_t refusals;
} tri_accelerator_cache_t;

/* All zeroes is a cache that is not open. */
typedef struct tri_rcache {
    tri_device_t *device;
    mca_rcache_base_module_t *opal;
    struct tri_deferred_mrs *deferred; /* NULL unless the device needs deferred deregistration */
    size_t registered_bytes;
    uint64_t registrations;
    tri_accelerator_cache_t accelerator;
} tri_rcache_t;

/* Opening installs OPAL's memory hooks. */
tri_status_t tri_rcache_open(tri_rcache_t *rcache, tri_device_t *device);
void tri_rcache_close(tri_rcache_t *rcache);

/* Returns NULL if the memory cannot be registered, even after evictions. */
mca_rcache_base_registration_t *tri_rcache_get(tri_rcache_t *rcache, void *base, size_t size,
                                               uint32_t access);
void tri_rcache_put(mca_rcache_base_registration_t *registration);

/* Returns NULL for NULL. */
const tri_mr_t *tri_rcache_mr(const mca_rcache_base_registration_t *registration);

/* Returns a grdma cache that is this owner's alone, or NULL. */
mca_rcache_base_module_t *tri_grdma_open(const void *owner, mca_rcache_base_resources_t resources);

/* ---- accelerator_cache.c: the same for an accelerator's memory ---- */

void tri_accelerator_cache_open(tri_rcache_t *rcache);

/* Returns a registration for tri_rcache_put, or NULL if the memory must be copied. */
mca_rcache_base_registration_t *tri_accelerator_cache_get(tri_rcache_t *rcache,
                                                          const tri_memory_t *memory, void *base,
                                                          size_t size, uint32_t access);

/* ---- accelerator.c; transport.h has the rest. The service thread must call none of these. ---- */

bool tri_has_accelerator(void);

TRI_COLD tri_memory_t tri_memory_on_accelerator(const void *address, int device, bool is_unified);

TRI_INLINE tri_memory_t tri_memory_of(const void *base, size_t size)
{
    int device;
    bool is_unified;

    if (size > 0 && tri_unlikely(tri_accelerator_holds(base, &device, &is_unified))) {
        return tri_memory_on_accelerator(base, device, is_unified);
    }
    return (tri_memory_t){.type = TRI_MEMORY_HOST};
}

/* For a window that seems to start in the host's memory. osc/rdma widens a dynamic window's memory
 * to whole pages, and an accelerator does not know the part that lies before its allocation. */
tri_memory_t tri_memory_of_widened(const void *base, size_t size);

/* Returns false unless the range ends within the pages of the memory's allocation. Asking for the
 * id also makes the runtime finish each of its own copies to the allocation before it returns,
 * which RDMA relies on. */
bool tri_memory_allocation_id(const tri_memory_t *memory, const void *base, size_t size,
                              uint64_t *id);
bool tri_memory_is_allocated(const tri_memory_t *memory, uint64_t id);

/*
 * ---- region.c ----
 *
 * A region is memory that the upper layer has opened for put, get and atomics. Messages reach every
 * region, through any module of the process. RDMA reaches it through the devices that could
 * register it.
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
    uint32_t key_count;
    tri_memory_t memory;
    tri_region_key_t keys[TRI_WINDOW_KEYS];
    tri_device_t *atomics_device; /* NULL if the CPU does its atomics */
    struct tri_stream *reader; /* the stream whose path the peer's reads may fill, unseen by us */
    atomic_size_t *counted_in; /* a module's open_send_buffers, or NULL */
    mca_btl_base_rdma_completion_fn_t callback; /* the upper layer's, if we made the region */
} tri_region_t;

TRI_INLINE bool tri_region_is_on_accelerator(const tri_region_t *region)
{
    return TRI_MEMORY_HOST != region->memory.type;
}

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
