/* SPDX-License-Identifier: BSD-3-Clause */
/* Shared memory for the core's fast boxes. Where there is none, packets serve, so UCX must not
 * print.
 */
#include "btl_uct.h"

static const tri_uct_iface_t *iface_of(const tri_worker_t *core)
{
    return ((const tri_uct_context_t *) core)->lanes[TRI_LANE_MESSAGES];
}

bool tri_uct_can_share(const tri_uct_resource_t *resource)
{
    const uint64_t needed = UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_RKEY_PTR;

    return needed == (resource->domain_flags & needed) && resource->key_size <= TRI_SHARED_KEY_MAX;
}

bool tri_uct_share(tri_worker_t *core, size_t size, tri_shared_t *shared,
                   uint8_t key[TRI_SHARED_KEY_MAX])
{
    const tri_uct_iface_t *iface = iface_of(core);
    uct_allocated_memory_t *memory = malloc(sizeof(*memory));
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    const bool is_allocated = NULL != memory
                              && UCS_OK
                                     == uct_iface_mem_alloc(iface->handle, size,
                                                            UCT_MD_MEM_ACCESS_ALL, "fast box",
                                                            memory);
    const bool has_key = is_allocated && UCS_OK == uct_md_mkey_pack(iface->md, memory->memh, key);
    tri_uct_log_catch(NULL);

    if (has_key) {
        *shared = (tri_shared_t){memory->address, memory};
        return true;
    }
    if (is_allocated) {
        uct_iface_mem_free(memory);
    }
    free(memory);
    return false;
}

void tri_uct_unshare(tri_shared_t *shared)
{
    uct_iface_mem_free(shared->handle);
    free(shared->handle);
}

bool tri_uct_attach(tri_worker_t *core, const tri_shared_offer_t *offer, tri_shared_t *shared)
{
    uct_component_h uct_component = iface_of(core)->resource.component;
    uct_rkey_bundle_t *bundle = malloc(sizeof(*bundle));
    void *base = NULL;
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    const bool is_unpacked = NULL != bundle
                             && UCS_OK == uct_rkey_unpack(uct_component, offer->key, bundle);
    const bool is_mapped = is_unpacked
                           && UCS_OK == uct_rkey_ptr(uct_component, bundle, offer->address, &base);
    tri_uct_log_catch(NULL);

    if (is_mapped) {
        *shared = (tri_shared_t){base, bundle};
        return true;
    }
    if (is_unpacked) {
        (void) uct_rkey_release(uct_component, bundle);
    }
    free(bundle);
    return false;
}

void tri_uct_detach(tri_worker_t *core, tri_shared_t *shared)
{
    (void) uct_rkey_release(iface_of(core)->resource.component, shared->handle);
    free(shared->handle);
}
