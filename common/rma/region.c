/* SPDX-License-Identifier: BSD-3-Clause */
#include "region.h"

#include "../core/peer.h"
#include "../transport.h"
#include "cache.h"

typedef struct region {
    mca_btl_base_registration_handle_t handle;
    tri_map_node_t node;
    char *base;
    size_t size;
    uint32_t access;
    mca_rcache_base_registration_t *registration;
    tri_conn_t *reader; /* whose path the peer's reads may fill, unseen by us */
} region_t;

static void attach_registration(tri_module_t *module, region_t *region)
{
    region->handle.has_rkey = module->caps.rma_needs_no_keys;
    if (region->size > 0 && tri_module_registers_regions(module)) {
        region->registration = tri_cache_get(module, region->base, region->size, region->access);
    }
    if (NULL != region->registration) {
        region->handle.has_rkey = true;
        memcpy(region->handle.rkey, tri_cache_mr(region->registration)->rkey, TRI_RKEY_MAX);
    }
}

static void expect_reads(tri_module_t *module, region_t *region, tri_peer_t *peer)
{
    if (module->caps.buffers_sends && module->caps.can_get && region->handle.has_rkey
        && (region->access & MCA_BTL_REG_FLAG_REMOTE_READ) && NULL != peer
        && MCA_BTL_ENDPOINT_ANY != peer) {
        region->reader = tri_peer_conn(peer, module->context, tri_module_lane(module, SIZE_MAX));
    }
    if (NULL != region->reader) {
        region->reader->bulk++;
        tri_conn_update_room(region->reader);
    }
}

/* Only ob1 opens memory to one peer for reading alone. If it is refused, it sends fragments. */
static bool is_better_in_fragments(const tri_module_t *module, const tri_peer_t *peer, size_t size,
                                   uint32_t access)
{
    return size < module->caps.min_rdma_size && MCA_BTL_REG_FLAG_REMOTE_READ == access
           && NULL != peer && MCA_BTL_ENDPOINT_ANY != peer;
}

mca_btl_base_registration_handle_t *tri_btl_register_mem(mca_btl_base_module_t *btl,
                                                         tri_peer_t *peer, void *base, size_t size,
                                                         uint32_t access)
{
    tri_module_t *module = tri_module_of(btl);
    region_t *region = is_better_in_fragments(module, peer, size, access) ? NULL
                                                                          : malloc(sizeof(*region));

    if (NULL == region) {
        return NULL;
    }
    *region = (region_t){
        .base = base, .size = size, .access = access & MCA_BTL_REG_FLAG_ACCESS_ANY};

    tri_context_lock(module->context);
    region->handle.region = module->next_id++;
    tri_map_insert(&module->regions, &region->node, region->handle.region);
    attach_registration(module, region);
    expect_reads(module, region, peer);
    tri_context_unlock(module->context);
    return &region->handle;
}

static void destroy_region(tri_map_node_t *node, void *module)
{
    region_t *region = tri_container_of(node, region_t, node);

    if (NULL != region->reader) {
        region->reader->bulk--;
        tri_conn_update_room(region->reader);
    }
    if (NULL != region->registration) {
        tri_cache_put(module, region->registration);
    }
    free(region);
}

int tri_btl_deregister_mem(mca_btl_base_module_t *btl, mca_btl_base_registration_handle_t *handle)
{
    tri_module_t *module = tri_module_of(btl);
    region_t *region = (region_t *) handle;

    tri_context_lock(module->context);
    tri_map_remove(&module->regions, &region->node);
    destroy_region(&region->node, module);
    tri_context_unlock(module->context);
    return OPAL_SUCCESS;
}

const tri_mr_t *tri_region_mr(const mca_btl_base_registration_handle_t *handle)
{
    return NULL != handle ? tri_cache_mr(((const region_t *) handle)->registration) : NULL;
}

char *tri_region_resolve(tri_module_t *module, uint64_t id, uint64_t address, uint64_t size,
                         uint32_t access)
{
    tri_map_node_t *node = tri_map_find(&module->regions, id);
    if (NULL == node) {
        return NULL;
    }

    const region_t *region = tri_container_of(node, region_t, node);
    const uint64_t offset = address - (uintptr_t) region->base;
    if (!(region->access & access) || offset > region->size || size > region->size - offset) {
        return NULL;
    }
    return region->base + offset;
}

void tri_regions_destroy(tri_module_t *module)
{
    tri_map_clear(&module->regions, destroy_region, module);
}
