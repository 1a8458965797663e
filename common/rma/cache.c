/* SPDX-License-Identifier: BSD-3-Clause */
#include "cache.h"

#include "../transport.h"
#include "hooks.h"
#include "linger.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/memoryhooks/memory.h"

typedef struct cached_mr {
    mca_rcache_base_registration_t registration;
    tri_mr_t mr;
    size_t size;
    bool peers_can_read;
    unsigned long long unloads; /* tri_hooks_unloads when it was made */
} cached_mr_t;

static tri_status_t register_within_budget(tri_module_t *module, void *base, size_t size,
                                           uint32_t access, bool is_ours, tri_mr_t *mr)
{
    /* Our own buffers are small, and open windows must not leave their atomics without any. */
    const size_t budget = module->caps.limits_registration && !is_ours
                              ? module->caps.registration_budget
                              : SIZE_MAX;

    if (size > budget - tri_min(module->registered_bytes, budget)) {
        /* Emptying the cache helps only if this would then fit. */
        return size <= budget ? TRI_AGAIN : TRI_FAILED;
    }
    memset(mr, 0, sizeof(*mr));
    return module->transport->reg(module, base, size, access, mr);
}

static int register_memory(void *argument, void *base, size_t size,
                           mca_rcache_base_registration_t *registration)
{
    tri_module_t *module = argument;
    cached_mr_t *cached = (cached_mr_t *) registration;
    const bool is_ours = registration->flags & TRI_CACHE_LOCAL_ONLY;
    const uint32_t access = is_ours ? MCA_BTL_REG_FLAG_LOCAL_WRITE
                                    : (uint32_t) registration->access_flags;
    tri_status_t status;

    do {
        status = register_within_budget(module, base, size, access, is_ours, &cached->mr);
    } while (TRI_AGAIN == status && tri_linger_evict(module));
    if (TRI_OK != status) {
        return TRI_AGAIN == status ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    }
    module->counters.registrations++;
    module->registered_bytes += size;
    cached->size = size;
    cached->unloads = tri_hooks_unloads();
    cached->peers_can_read = access & MCA_BTL_REG_FLAG_REMOTE_READ;
    return OPAL_SUCCESS;
}

static int deregister_memory(void *module, mca_rcache_base_registration_t *registration)
{
    cached_mr_t *cached = (cached_mr_t *) registration;

    tri_linger_deregister(module, &cached->mr, cached->size, cached->peers_can_read);
    return OPAL_SUCCESS;
}

/* grdma's own function, which is the same for all of its caches. */
static _Atomic mca_rcache_base_module_invalidate_range_fn_t grdma_invalidate;

/* grdma ends the process if released memory starts where a registration in use does. Programs that
 * run elsewhere do that: they free a window's memory before the window, or the unused front of a
 * large block. No registration starts at an odd address, so this only takes them out of the cache.
 */
static int invalidate(mca_rcache_base_module_t *rcache, void *base, size_t size)
{
    const size_t skipped = ~(uintptr_t) base & 1;

    return atomic_load(&grdma_invalidate)(rcache, (char *) base + skipped,
                                          size - tri_min(size, skipped));
}

bool tri_cache_open(tri_module_t *module)
{
    char name[64];
    mca_rcache_base_resources_t resources = {.cache_name = name,
                                             .reg_data = module,
                                             .sizeof_reg = sizeof(cached_mr_t),
                                             .register_mem = register_memory,
                                             .deregister_mem = deregister_memory};

    /* Caches of one name are shared, and one module's keys are no good to another. */
    snprintf(name, sizeof(name), "trident.%p", (void *) module);
    module->rcache = mca_rcache_base_module_create("grdma", module, &resources);
    if (NULL == module->rcache) {
        tri_mishap(module->instance, module->caps.device,
                   "do not exclude the grdma rcache component, and unset mpi_leave_pinned",
                   "Open MPI's registration cache could not be opened");
        return false;
    }
    atomic_store(&grdma_invalidate, module->rcache->rcache_invalidate_range);
    module->rcache->rcache_invalidate_range = invalidate;
    (void) tri_hooks_retain();
    tri_linger_open(module);
    return true;
}

void tri_cache_close(tri_module_t *module)
{
    if (NULL != module->rcache) {
        mca_rcache_base_module_destroy(module->rcache);
        tri_linger_close(module);
        tri_hooks_release();
    }
}

static mca_rcache_base_registration_t *
find_or_register(tri_module_t *module, void *base, size_t size, uint32_t flags, uint32_t access)
{
    mca_rcache_base_registration_t *registration = NULL;
    const int rc = module->rcache->rcache_register(module->rcache, base, size, flags,
                                                   (int32_t) access, &registration);

    return OPAL_SUCCESS == rc ? registration : NULL;
}

mca_rcache_base_registration_t *tri_cache_get(tri_module_t *module, void *base, size_t size,
                                              uint32_t access)
{
    if (NULL == module->rcache) {
        return NULL;
    }
    const bool is_watched = tri_hooks_watch(base);
    /* We can pass our own cache by, but not the library's. */
    if (!is_watched && module->caps.library_caches) {
        return NULL;
    }
    const uint32_t flags = is_watched ? 0 : MCA_RCACHE_FLAGS_CACHE_BYPASS;
    mca_rcache_base_registration_t *found = find_or_register(module, base, size, flags, access);

    /* This memory may have been a library's, so every cache must forget it. */
    if (NULL != found && ((cached_mr_t *) found)->unloads != tri_hooks_unloads()) {
        opal_mem_hooks_release_hook(found->base + 1, (size_t) (found->bound - found->base), false);
        tri_cache_put(module, found);
        found = find_or_register(module, base, size, flags, access);
    }
    return found;
}

void tri_cache_put(tri_module_t *module, mca_rcache_base_registration_t *registration)
{
    module->rcache->rcache_deregister(module->rcache, registration);
}

const tri_mr_t *tri_cache_mr(const mca_rcache_base_registration_t *registration)
{
    return NULL != registration ? &((const cached_mr_t *) registration)->mr : NULL;
}
