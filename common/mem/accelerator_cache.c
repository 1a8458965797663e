/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A device's registrations of an accelerator's memory. They have a grdma cache of their own, so
 * they never evict the host's, and a host address never finds one.
 *
 * No hook reports that such memory is freed. But the runtime gives each allocation a new id, so an
 * entry serves only the id that it was made for. grdma has a check of that kind, which we do not
 * use: it crashes on a stale entry that is in use, and aborts if the runtime refuses a query.
 */
#include "mem.h"

/* A new registration looks for freed memory until it has met this many entries that are not. */
enum { SWEEP_LENGTH = 32 };

typedef struct entry {
    tri_cached_mr_t cached;
    tri_memory_t memory;
    uint64_t id;
    bool has_mr; /* otherwise the device has refused the memory, or it has been freed */
    bool is_listed;
    tri_list_node_t in_entries;
} entry_t;

static void release_entry(tri_rcache_t *rcache, entry_t *entry)
{
    if (entry->has_mr) {
        rcache->device->transport->dereg(rcache->device, &entry->cached.mr);
        entry->has_mr = false;
    }
    if (entry->is_listed) {
        tri_linked_list_remove(&rcache->accelerator.entries, &entry->in_entries);
        entry->is_listed = false;
    }
}

/* No later lookup finds this entry, or any other that overlaps it. */
static void invalidate_entry(const entry_t *entry)
{
    const mca_rcache_base_registration_t *registration = &entry->cached.registration;

    (void) registration->rcache->rcache_invalidate_range(
        registration->rcache, registration->base,
        (size_t) (registration->bound - registration->base) + 1);
}

/* A dma-buf keeps freed memory from returning to the accelerator, and its address may never be
 * used again. So the entries are examined in turn. */
static void sweep_entries(tri_rcache_t *rcache)
{
    tri_linked_list_t *entries = &rcache->accelerator.entries;

    for (size_t left = tri_min(entries->count, SWEEP_LENGTH); left > 0 && entries->count > 0;) {
        entry_t *entry = tri_container_of(entries->first, entry_t, in_entries);

        if (0 == entry->cached.registration.ref_count
            && !tri_memory_is_allocated(&entry->memory, entry->id)) {
            invalidate_entry(entry);
            release_entry(rcache, entry);
        } else {
            tri_linked_list_remove(entries, &entry->in_entries);
            tri_linked_list_append(entries, &entry->in_entries);
            left--;
        }
    }
}

/* A lasting refusal is cached too, or each message would ask the driver again. */
static int register_entry(void *argument, void *base, size_t size,
                          mca_rcache_base_registration_t *registration)
{
    tri_rcache_t *rcache = argument;
    tri_accelerator_cache_t *cache = &rcache->accelerator;
    entry_t *entry = (entry_t *) registration;
    tri_mr_t *mr = &entry->cached.mr;

    sweep_entries(rcache);
    *mr = (tri_mr_t){.on_accelerator = true};
    const tri_status_t status = rcache->device->transport->reg_accelerator(
        rcache->device, &cache->wanted_memory, base, size, (uint32_t) registration->access_flags,
        mr);
    if (TRI_AGAIN == status) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    entry->memory = cache->wanted_memory;
    entry->id = cache->wanted_id;
    entry->has_mr = TRI_OK == status;
    entry->is_listed = true;
    tri_linked_list_append(&cache->entries, &entry->in_entries);
    cache->registrations += entry->has_mr;
    return OPAL_SUCCESS;
}

static int deregister_entry(void *argument, mca_rcache_base_registration_t *registration)
{
    release_entry(argument, (entry_t *) registration);
    return OPAL_SUCCESS;
}

void tri_accelerator_cache_open(tri_rcache_t *rcache)
{
    const mca_rcache_base_resources_t resources = {.reg_data = rcache,
                                                   .sizeof_reg = sizeof(entry_t),
                                                   .register_mem = register_entry,
                                                   .deregister_mem = deregister_entry};

    tri_assert(NULL != rcache->device->transport->reg_accelerator);
    rcache->accelerator.opal = tri_grdma_open(&rcache->accelerator, resources);
}

static entry_t *find_or_register(tri_accelerator_cache_t *cache, void *base, size_t size,
                                 uint32_t access)
{
    /* A window is registered with devices that may never sweep, so its entries end with it. Old
     * releases of ROCm give every allocation the id 0. */
    const bool is_window = access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC;
    const uint32_t flags = is_window || 0 == cache->wanted_id ? MCA_RCACHE_FLAGS_CACHE_BYPASS : 0;
    mca_rcache_base_registration_t *registration = NULL;
    const int rc = cache->opal->rcache_register(cache->opal, base, size, flags, (int32_t) access,
                                                &registration);

    return OPAL_SUCCESS == rc ? (entry_t *) registration : NULL;
}

static void note_refusal(tri_rcache_t *rcache, size_t size, const char *cause)
{
    if (0 == rcache->accelerator.refusals++) {
        tri_verbose(rcache->device->component, TRI_VERBOSE_DEVICES,
                    "%s copies %zu bytes of an accelerator's memory through the host: %s",
                    rcache->device->caps.name, size, cause);
    }
}

mca_rcache_base_registration_t *tri_accelerator_cache_get(tri_rcache_t *rcache,
                                                          const tri_memory_t *memory, void *base,
                                                          size_t size, uint32_t access)
{
    tri_accelerator_cache_t *cache = &rcache->accelerator;

    if (NULL == cache->opal) {
        return NULL;
    }
    if (TRI_MEMORY_OTHER == memory->type) {
        note_refusal(rcache, size, "it is unified memory");
        return NULL;
    }
    if (!tri_memory_allocation_id(memory, base, size, &cache->wanted_id)) {
        note_refusal(rcache, size, "the runtime gives it no id as one allocation");
        return NULL;
    }
    cache->wanted_memory = *memory;

    entry_t *entry = find_or_register(cache, base, size, access);
    if (NULL != entry
        && (entry->id != cache->wanted_id || entry->memory.device != memory->device)) {
        invalidate_entry(entry);
        tri_rcache_put(&entry->cached.registration);
        entry = find_or_register(cache, base, size, access);
    }
    if (NULL == entry) {
        note_refusal(rcache, size, "the device has no room to register it");
        return NULL;
    }
    tri_assert(entry->id == cache->wanted_id);
    if (!entry->has_mr) {
        tri_rcache_put(&entry->cached.registration);
        note_refusal(rcache, size,
                     "the device cannot register it, which takes a peer-memory module or dma-buf");
        return NULL;
    }
    return &entry->cached.registration;
}
