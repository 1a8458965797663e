/* SPDX-License-Identifier: BSD-3-Clause */
/* A device's registrations, behind OPAL's cache. */
#include <unistd.h>

#include "mem.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/memoryhooks/memory.h"

typedef struct cached_mr {
    tri_cached_mr_t head;
    size_t size;
    bool peers_can_read;
    unsigned long long unloads; /* tri_hooks_unloads when it was made */
} cached_mr_t;

enum { DEFERRED_COUNT_MAX = 256 };

/* The latest deferred registration is kept even if it alone exceeds this. */
#define DEFERRED_BYTES_MAX (128 * TRI_MIB)

/*
 * After loss or delay a reader repeats its request, and Soft-RoCE serves the repeat even when the
 * read has long completed. If the memory has been deregistered by then, it ends the connection. So
 * on a host with that driver, the latest registrations that peers could read wait in this ring.
 */
typedef struct tri_deferred_mrs {
    size_t first;
    size_t count;
    size_t bytes;
    tri_mr_t mrs[DEFERRED_COUNT_MAX];
    size_t sizes[DEFERRED_COUNT_MAX];
} deferred_mrs_t;

static void deregister_now(tri_rcache_t *rcache, tri_mr_t *mr, size_t size)
{
    tri_assert(rcache->registered_bytes >= size);
    rcache->registered_bytes -= size;
    rcache->device->transport->dereg(rcache->device, mr);
}

static bool has_deferred(const tri_rcache_t *rcache)
{
    return NULL != rcache->deferred && rcache->deferred->count > 0;
}

static void deregister_oldest_deferred(tri_rcache_t *rcache)
{
    deferred_mrs_t *deferred = rcache->deferred;
    const size_t oldest = deferred->first;

    deferred->first = (oldest + 1) % DEFERRED_COUNT_MAX;
    deferred->count--;
    deferred->bytes -= deferred->sizes[oldest];
    deregister_now(rcache, &deferred->mrs[oldest], deferred->sizes[oldest]);
}

static void deregister_later(tri_rcache_t *rcache, const tri_mr_t *mr, size_t size)
{
    deferred_mrs_t *deferred = rcache->deferred;

    while (
        deferred->count > 0
        && (DEFERRED_COUNT_MAX == deferred->count || deferred->bytes + size > DEFERRED_BYTES_MAX)) {
        deregister_oldest_deferred(rcache);
    }
    const size_t slot = (deferred->first + deferred->count) % DEFERRED_COUNT_MAX;
    deferred->mrs[slot] = *mr;
    deferred->sizes[slot] = size;
    deferred->count++;
    deferred->bytes += size;
}

static tri_status_t register_within_budget(tri_rcache_t *rcache, void *base, size_t size,
                                           uint32_t access, bool is_ours, tri_mr_t *mr)
{
    tri_device_t *device = rcache->device;
    size_t budget = SIZE_MAX;

    /* The budget does not apply to our own buffers. They are small, and atomics need them even when
     * windows have used up the budget. */
    if (device->caps.limits_registration && !is_ours) {
        budget = device->caps.registration_budget;
    }
    if (size > budget - tri_min(rcache->registered_bytes, budget)) {
        /* Emptying the cache helps only if this would then fit. */
        return size <= budget ? TRI_AGAIN : TRI_FAILED;
    }
    memset(mr, 0, sizeof(*mr));
    return device->transport->reg(device, base, size, access, mr);
}

static int register_memory(void *argument, void *base, size_t size,
                           mca_rcache_base_registration_t *registration)
{
    tri_rcache_t *rcache = argument;
    cached_mr_t *cached = (cached_mr_t *) registration;
    const bool is_ours = registration->flags & TRI_RCACHE_LOCAL_ONLY;
    const uint32_t access = is_ours ? MCA_BTL_REG_FLAG_LOCAL_WRITE
                                    : (uint32_t) registration->access_flags;
    tri_mr_t *mr = &cached->head.mr;
    tri_status_t status = register_within_budget(rcache, base, size, access, is_ours, mr);

    while (TRI_AGAIN == status && has_deferred(rcache)) {
        deregister_oldest_deferred(rcache);
        status = register_within_budget(rcache, base, size, access, is_ours, mr);
    }
    if (TRI_OK != status) {
        return TRI_AGAIN == status ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    }
    rcache->registrations++;
    rcache->registered_bytes += size;
    cached->size = size;
    cached->unloads = tri_hooks_unloads();
    cached->peers_can_read = access & MCA_BTL_REG_FLAG_REMOTE_READ;
    return OPAL_SUCCESS;
}

static int deregister_memory(void *argument, mca_rcache_base_registration_t *registration)
{
    tri_rcache_t *rcache = argument;
    cached_mr_t *cached = (cached_mr_t *) registration;

    if (NULL != rcache->deferred && cached->peers_can_read) {
        deregister_later(rcache, &cached->head.mr, cached->size);
    } else {
        deregister_now(rcache, &cached->head.mr, cached->size);
    }
    return OPAL_SUCCESS;
}

/* grdma's own function, which is the same for all of its caches. */
static _Atomic mca_rcache_base_module_invalidate_range_fn_t grdma_invalidate;

/* grdma ends the process if released memory starts where a registration in use does. Programs that
 * run elsewhere do that: they free a window's memory before the window, or the unused front of a
 * large block. No registration starts at an odd address, so this only takes them out of the cache.
 */
static int invalidate_range(mca_rcache_base_module_t *rcache, void *base, size_t size)
{
    const size_t skipped = ~(uintptr_t) base & 1;

    return atomic_load(&grdma_invalidate)(rcache, (char *) base + skipped,
                                          size - tri_min(size, skipped));
}

mca_rcache_base_module_t *tri_grdma_open(const void *owner, mca_rcache_base_resources_t resources)
{
    char name[64];

    /* Caches of one name are shared, and one device's keys are no good to another. */
    snprintf(name, sizeof(name), "trident.%p", owner);
    resources.cache_name = name;

    mca_rcache_base_module_t *grdma = mca_rcache_base_module_create("grdma", resources.reg_data,
                                                                    &resources);
    if (NULL != grdma) {
        atomic_store(&grdma_invalidate, grdma->rcache_invalidate_range);
        grdma->rcache_invalidate_range = invalidate_range;
    }
    return grdma;
}

tri_status_t tri_rcache_open(tri_rcache_t *rcache, tri_device_t *device)
{
    const mca_rcache_base_resources_t resources = {.reg_data = rcache,
                                                   .sizeof_reg = sizeof(cached_mr_t),
                                                   .register_mem = register_memory,
                                                   .deregister_mem = deregister_memory};

    rcache->device = device;
    rcache->opal = tri_grdma_open(rcache, resources);
    if (NULL == rcache->opal) {
        tri_skip_device(device->component, TRI_SKIP_ERROR, device->caps.name,
                        "do not exclude the grdma rcache component, and unset mpi_leave_pinned",
                        "Open MPI's registration cache could not be opened");
        return TRI_FAILED;
    }
    (void) tri_hooks_retain();
    if (device->caps.registers_accelerator && tri_device_registers_regions(device)) {
        tri_accelerator_cache_open(rcache);
    }
    if (TRI_DEVICE_RDMA == device->caps.device_type && 0 == access("/sys/module/rdma_rxe", F_OK)) {
        rcache->deferred = calloc(1, sizeof(*rcache->deferred));
    }
    return TRI_OK;
}

void tri_rcache_close(tri_rcache_t *rcache)
{
    if (NULL == rcache->opal) {
        return;
    }
    if (NULL != rcache->accelerator.opal) {
        mca_rcache_base_module_destroy(rcache->accelerator.opal);
    }
    mca_rcache_base_module_destroy(rcache->opal);
    while (has_deferred(rcache)) {
        deregister_oldest_deferred(rcache);
    }
    free(rcache->deferred);
    tri_hooks_release();
}

static mca_rcache_base_registration_t *
find_or_register(tri_rcache_t *rcache, void *base, size_t size, uint32_t flags, uint32_t access)
{
    mca_rcache_base_registration_t *registration = NULL;
    const int rc = rcache->opal->rcache_register(rcache->opal, base, size, flags, (int32_t) access,
                                                 &registration);

    return OPAL_SUCCESS == rc ? registration : NULL;
}

mca_rcache_base_registration_t *tri_rcache_get(tri_rcache_t *rcache, void *base, size_t size,
                                               uint32_t access)
{
    const bool is_watched = tri_hooks_watch(base);

    /* We can bypass our own cache, but not the library's. */
    if (!is_watched && rcache->device->caps.library_caches) {
        return NULL;
    }
    const uint32_t flags = is_watched ? 0 : MCA_RCACHE_FLAGS_CACHE_BYPASS;
    mca_rcache_base_registration_t *found = find_or_register(rcache, base, size, flags, access);

    /* This memory may have been an unloaded library's, so every cache must forget it. */
    if (NULL != found && ((cached_mr_t *) found)->unloads != tri_hooks_unloads()) {
        opal_mem_hooks_release_hook(found->base + 1, (size_t) (found->bound - found->base), false);
        tri_rcache_put(found);
        found = find_or_register(rcache, base, size, flags, access);
    }
    return found;
}

void tri_rcache_put(mca_rcache_base_registration_t *registration)
{
    registration->rcache->rcache_deregister(registration->rcache, registration);
}

const tri_mr_t *tri_rcache_mr(const mca_rcache_base_registration_t *registration)
{
    return NULL != registration ? &((const tri_cached_mr_t *) registration)->mr : NULL;
}
