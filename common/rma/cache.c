/* SPDX-License-Identifier: BSD-3-Clause */
#include "cache.h"

#include "../transport.h"
#include "hooks.h"
#include "opal/mca/rcache/base/base.h"

typedef struct cached_mr {
    mca_rcache_base_registration_t registration;
    tri_mr_t mr;
    size_t size;
} cached_mr_t;

static int register_memory(void *argument, void *base, size_t size,
                           mca_rcache_base_registration_t *registration)
{
    tri_module_t *module = argument;
    tri_mr_t *mr = &((cached_mr_t *) registration)->mr;
    const uint32_t access = registration->flags & TRI_CACHE_LOCAL_ONLY
                                ? MCA_BTL_REG_FLAG_LOCAL_WRITE
                                : (uint32_t) registration->access_flags;
    const size_t budget = module->caps.limits_registration ? module->caps.registration_budget
                                                           : SIZE_MAX;

    if (size > budget - module->registered_bytes) {
        /* Emptying the cache helps only if this would then fit. */
        return size <= budget ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    }
    memset(mr, 0, sizeof(*mr));
    switch (module->transport->reg(module, base, size, access, mr)) {
    case TRI_OK:
        module->context->counters.registrations++;
        module->registered_bytes += size;
        ((cached_mr_t *) registration)->size = size;
        return OPAL_SUCCESS;
    case TRI_AGAIN:
        return OPAL_ERR_OUT_OF_RESOURCE;
    default:
        return OPAL_ERROR;
    }
}

static int deregister_memory(void *argument, mca_rcache_base_registration_t *registration)
{
    tri_module_t *module = argument;
    cached_mr_t *cached = (cached_mr_t *) registration;

    module->registered_bytes -= cached->size;
    module->transport->dereg(module, &cached->mr);
    return OPAL_SUCCESS;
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
        tri_obstacle(module->instance, module->caps.device,
                     "do not exclude the grdma rcache component, and unset mpi_leave_pinned",
                     "Open MPI's registration cache could not be opened");
        return false;
    }
    (void) tri_hooks_retain();
    return true;
}

void tri_cache_close(tri_module_t *module)
{
    if (NULL != module->rcache) {
        mca_rcache_base_module_destroy(module->rcache);
        tri_hooks_release();
    }
}

mca_rcache_base_registration_t *tri_cache_get(tri_module_t *module, void *base, size_t size,
                                              uint32_t access)
{
    mca_rcache_base_registration_t *registration = NULL;

    if (NULL == module->rcache) {
        return NULL;
    }
    const uint32_t flags = tri_hooks_watch(base) ? 0 : MCA_RCACHE_FLAGS_CACHE_BYPASS;
    const int rc = module->rcache->rcache_register(module->rcache, base, size, flags,
                                                   (int32_t) access, &registration);
    return OPAL_SUCCESS == rc ? registration : NULL;
}

void tri_cache_put(tri_module_t *module, mca_rcache_base_registration_t *registration)
{
    module->rcache->rcache_deregister(module->rcache, registration);
}

const tri_mr_t *tri_cache_mr(const mca_rcache_base_registration_t *registration)
{
    return NULL != registration ? &((const cached_mr_t *) registration)->mr : NULL;
}
