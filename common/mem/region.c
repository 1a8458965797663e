/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of regions. */
#include "mem.h"

static tri_region_t *region_of(tri_map_node_t *node)
{
    return tri_container_of(node, tri_region_t, node);
}

static void lock_table(tri_regions_t *table, int (*lock)(pthread_rwlock_t *))
{
    if (opal_using_threads()) {
        lock(&table->lock);
    }
}

static void unlock_table(tri_regions_t *table)
{
    if (opal_using_threads()) {
        pthread_rwlock_unlock(&table->lock);
    }
}

/* Ids from an earlier run of this process must name nothing here. */
void tri_regions_init(tri_regions_t *regions, uint64_t first_id)
{
    *regions = (tri_regions_t){.lock = PTHREAD_RWLOCK_INITIALIZER, .next_id = first_id};
}

static void free_region(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(region_of(node));
}

void tri_regions_destroy(tri_regions_t *regions)
{
    tri_map_clear(&regions->by_id, free_region, NULL);
}

static void drop_key(tri_region_key_t *key)
{
    if (NULL != key->rcache) {
        tri_device_lock(key->rcache->device);
        tri_rcache_put(key->registration);
        tri_device_unlock(key->rcache->device);
        key->rcache = NULL;
    }
}

static void forget_device(tri_map_node_t *node, void *device)
{
    tri_region_t *region = region_of(node);

    for (size_t i = 0; i < region->key_count; i++) {
        if (NULL != region->keys[i].rcache && device == region->keys[i].rcache->device) {
            drop_key(&region->keys[i]);
        }
    }
    if (device == region->atomics_device) {
        region->access = 0;
    }
}

void tri_regions_forget_device(tri_regions_t *regions, tri_device_t *device)
{
    tri_map_visit(&regions->by_id, forget_device, device);
}

tri_region_t *tri_region_create(tri_regions_t *regions, void *base, size_t size, uint32_t access)
{
    tri_region_t *region = malloc(sizeof(*region));

    if (NULL == region) {
        return NULL;
    }
    /* Each large message makes two regions, so what is filled in later is not cleared. */
    region->window = (tri_window_handle_t){0};
    region->table = regions;
    region->base = base;
    region->size = size;
    region->access = access & MCA_BTL_REG_FLAG_ACCESS_ANY;
    region->key_count = 0;
    region->atomics_device = NULL;
    region->reader = NULL;
    region->counted_in = NULL;
    region->memory = tri_memory_of(base, size);
    return region;
}

static mca_rcache_base_registration_t *register_region(const tri_region_t *region,
                                                       tri_rcache_t *rcache)
{
    if (tri_unlikely(tri_region_is_on_accelerator(region))) {
        return tri_accelerator_cache_get(rcache, &region->memory, region->base, region->size,
                                         region->access);
    }
    return tri_rcache_get(rcache, region->base, region->size, region->access);
}

const tri_mr_t *tri_region_add_key(tri_region_t *region, tri_rcache_t *rcache)
{
    if (0 == region->size || TRI_WINDOW_KEYS == region->key_count || NULL == rcache->opal
        || !tri_device_registers_regions(rcache->device)) {
        return NULL;
    }
    tri_device_lock(rcache->device);
    mca_rcache_base_registration_t *registration = register_region(region, rcache);
    tri_device_unlock(rcache->device);
    if (NULL != registration) {
        region->keys[region->key_count++] = (tri_region_key_t){rcache, registration};
    }
    return tri_rcache_mr(registration);
}

mca_btl_base_registration_handle_t *tri_region_publish(tri_region_t *region)
{
    lock_table(region->table, pthread_rwlock_wrlock);
    region->handle.region = region->table->next_id++;
    tri_map_insert(&region->table->by_id, &region->node, region->handle.region);
    unlock_table(region->table);
    return &region->handle;
}

void tri_region_destroy(tri_region_t *region)
{
    lock_table(region->table, pthread_rwlock_wrlock);
    tri_map_remove(&region->table->by_id, &region->node);
    unlock_table(region->table);
    for (size_t i = 0; i < region->key_count; i++) {
        drop_key(&region->keys[i]);
    }
    free(region);
}

const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle,
                              const tri_rcache_t *rcache)
{
    const tri_region_t *region = (const tri_region_t *) handle;

    for (size_t i = 0; NULL != region && i < region->key_count; i++) {
        if (rcache == region->keys[i].rcache) {
            return tri_rcache_mr(region->keys[i].registration);
        }
    }
    return NULL;
}

static bool region_admits(const tri_region_t *region, uint64_t address, uint64_t size,
                          uint32_t access)
{
    const uint64_t offset = address - (uintptr_t) region->base;

    return (region->access & access) && offset <= region->size && size <= region->size - offset;
}

const tri_region_t *tri_region_acquire(tri_regions_t *regions, uint64_t id, uint64_t address,
                                       uint64_t size, uint32_t access)
{
    lock_table(regions, pthread_rwlock_rdlock);
    tri_map_node_t *node = tri_map_find(&regions->by_id, id);
    if (NULL != node && region_admits(region_of(node), address, size, access)) {
        return region_of(node);
    }
    unlock_table(regions);
    return NULL;
}

void tri_region_release(const tri_region_t *region)
{
    if (NULL != region) {
        unlock_table(region->table);
    }
}
