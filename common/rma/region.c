/* SPDX-License-Identifier: BSD-3-Clause */
#include "region.h"

#include "../compat/accelerator.h"
#include "../core/peer.h"
#include "../thread/spread.h"
#include "../transport.h"
#include "cache.h"
#include "large_send.h"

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

/* Ids from an earlier run of this process, or from a rival, must name nothing here. */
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
    if (NULL != key->module) {
        tri_module_guard(key->module);
        tri_cache_put(key->module, key->registration);
        tri_module_unguard(key->module);
        key->module = NULL;
    }
}

static void forget_module(tri_map_node_t *node, void *module)
{
    tri_region_t *region = region_of(node);

    for (size_t i = 0; i < region->key_count; i++) {
        if (module == region->keys[i].module) {
            drop_key(&region->keys[i]);
        }
    }
    if (module == region->atomics_module) {
        region->access = 0;
    }
}

void tri_regions_close(tri_module_t *module)
{
    tri_map_visit(&module->instance->regions.by_id, forget_module, module);
}

tri_region_t *tri_region_create(tri_instance_t *instance, void *base, size_t size, uint32_t access)
{
    tri_region_t *region = malloc(sizeof(*region));

    if (NULL == region) {
        tri_report_no_memory(instance, "a registration");
        return NULL;
    }
    *region = (tri_region_t){.window = {0},
                             .table = &instance->regions,
                             .base = base,
                             .size = size,
                             .access = access & MCA_BTL_REG_FLAG_ACCESS_ANY,
                             .on_accelerator = size > 0 && tri_is_on_accelerator(base)};
    return region;
}

const tri_mr_t *tri_region_add_key(tri_region_t *region, tri_module_t *module)
{
    if (0 == region->size || region->on_accelerator || TRI_WINDOW_KEYS == region->key_count
        || !tri_module_registers_regions(module)) {
        return NULL;
    }
    tri_module_guard(module);
    mca_rcache_base_registration_t *registration = tri_cache_get(module, region->base, region->size,
                                                                 region->access);
    tri_module_unguard(module);
    if (NULL != registration) {
        region->keys[region->key_count++] = (tri_region_key_t){module, registration};
    }
    return tri_cache_mr(registration);
}

mca_btl_base_registration_handle_t *tri_region_publish(tri_region_t *region)
{
    lock_table(region->table, pthread_rwlock_wrlock);
    region->handle.region = region->table->next_id++;
    tri_map_insert(&region->table->by_id, &region->node, region->handle.region);
    unlock_table(region->table);
    return &region->handle;
}

static void expect_reads(tri_module_t *module, tri_region_t *region, tri_peer_t *peer)
{
    tri_context_t *context = tri_spread_enter(module, peer);

    region->reader = tri_conn_to(peer, context, tri_module_lane(module, SIZE_MAX));
    if (NULL != region->reader) {
        region->handle.reader = context->index + 1;
        region->reader->bulk++;
        tri_conn_update_room(region->reader);
    }
    tri_context_unlock(context);
}

mca_btl_base_registration_handle_t *tri_btl_register_mem(mca_btl_base_module_t *btl,
                                                         tri_peer_t *peer, void *base, size_t size,
                                                         uint32_t access)
{
    tri_module_t *module = tri_module_of(btl);
    const bool for_one_peer = NULL != peer && MCA_BTL_ENDPOINT_ANY != peer;

    /* ob1 opens memory to one peer for reading alone. If it is refused, it sends fragments. */
    if (for_one_peer && MCA_BTL_REG_FLAG_REMOTE_READ == access && size < module->caps.min_rdma_size
        && !(module->may_prefer_gets && tri_large_send_prefers_get(module, peer, size))) {
        return NULL;
    }
    tri_region_t *region = tri_region_create(module->instance, base, size, access);
    if (NULL == region) {
        return NULL;
    }

    const tri_mr_t *mr = tri_region_add_key(region, module);
    region->handle.has_rkey = NULL != mr
                              || (module->caps.rma_needs_no_keys && !region->on_accelerator);
    if (NULL != mr) {
        memcpy(region->handle.rkey, mr->rkey, TRI_RKEY_MAX);
    }
    if (for_one_peer && module->caps.buffers_sends && module->caps.can_get
        && region->handle.has_rkey && (access & MCA_BTL_REG_FLAG_REMOTE_READ)) {
        expect_reads(module, region, peer);
    }
    return tri_region_publish(region);
}

int tri_btl_deregister_mem(TRI_UNUSED mca_btl_base_module_t *btl,
                           mca_btl_base_registration_handle_t *handle)
{
    tri_region_t *region = (tri_region_t *) handle;

    lock_table(region->table, pthread_rwlock_wrlock);
    tri_map_remove(&region->table->by_id, &region->node);
    unlock_table(region->table);

    if (NULL != region->reader) {
        tri_context_lock(region->reader->context);
        region->reader->bulk--;
        tri_conn_update_room(region->reader);
        tri_context_unlock(region->reader->context);
    }
    for (size_t i = 0; i < region->key_count; i++) {
        drop_key(&region->keys[i]);
    }
    free(region);
    return OPAL_SUCCESS;
}

const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle,
                              const tri_module_t *module)
{
    const tri_region_t *region = (const tri_region_t *) handle;

    for (size_t i = 0; NULL != region && i < region->key_count; i++) {
        if (module == region->keys[i].module) {
            return tri_cache_mr(region->keys[i].registration);
        }
    }
    return NULL;
}

static bool admits(const tri_region_t *region, uint64_t address, uint64_t size, uint32_t access)
{
    const uint64_t offset = address - (uintptr_t) region->base;
    return (region->access & access) && offset <= region->size && size <= region->size - offset;
}

const tri_region_t *tri_region_acquire(tri_instance_t *instance, uint64_t id, uint64_t address,
                                       uint64_t size, uint32_t access)
{
    TRI_FOR_EACH_RIVAL (rival, instance) {
        lock_table(&rival->regions, pthread_rwlock_rdlock);
        tri_map_node_t *node = tri_map_find(&rival->regions.by_id, id);
        if (NULL != node && admits(region_of(node), address, size, access)) {
            return region_of(node);
        }
        unlock_table(&rival->regions);
    }
    return NULL;
}

void tri_region_release(const tri_region_t *region)
{
    if (NULL != region) {
        unlock_table(region->table);
    }
}
