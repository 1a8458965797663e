/* SPDX-License-Identifier: BSD-3-Clause */
/* Registers memory in the modes that the provider reports, and tells libfabric of freed memory. */
#include "btl_ofi.h"

#include <rdma/fi_ext.h>

#include "opal/memoryhooks/memory.h"

/* ---- Registration ---- */

/* A short key wraps around, and may then meet one that is still in use. */
enum { KEY_ATTEMPTS = 256 };

static uint64_t take_key(tri_ofi_module_t *module)
{
    const struct fi_domain_attr *domain = module->info->domain_attr;
    /* The top bit stays clear: all ones is FI_KEY_NOTAVAIL. */
    const size_t bits = domain->mr_key_size > 0 ? tri_min(8 * domain->mr_key_size, 63) : 63;

    if (domain->mr_mode & FI_MR_PROV_KEY) {
        return 0;
    }
    return module->next_key++ & ((UINT64_C(1) << bits) - 1);
}

static int bind_to_endpoint(const tri_ofi_module_t *module, struct fid_mr *region)
{
    if (!(module->info->domain_attr->mr_mode & FI_MR_ENDPOINT)) {
        return 0;
    }
    const int rc = fi_mr_bind(region, &tri_ofi_context_of(module->core.workers[0])->endpoint->fid,
                              0);
    return 0 != rc ? rc : fi_mr_enable(region);
}

/* The provider gets a dma-buf by itself where it needs one. */
static int register_hmem(tri_ofi_module_t *module, const tri_memory_t *memory, struct iovec range,
                         uint64_t access, struct fid_mr **region)
{
    struct fi_mr_attr attributes = {
        .mr_iov = &range, .iov_count = 1, .access = access, .requested_key = take_key(module)};

    switch (memory->type) {
    case TRI_MEMORY_CUDA:
        attributes.iface = FI_HMEM_CUDA;
        break;
    case TRI_MEMORY_ROCM:
        attributes.iface = FI_HMEM_ROCR;
        break;
    case TRI_MEMORY_ZE:
        attributes.iface = FI_HMEM_ZE;
        break;
    default:
        return -FI_ENOSYS;
    }
    /* Each interface has its device's number in an int at the start of this union. */
    attributes.device.cuda = memory->device;
    return fi_mr_regattr(module->domain, &attributes, 0, region);
}

/* `accelerator` is NULL for the host's memory. */
TRI_INLINE int open_mr(tri_ofi_module_t *module, const tri_memory_t *accelerator, void *base,
                       size_t size, uint64_t access, tri_mr_t *mr)
{
    struct fid_mr *region = NULL;
    int rc = -FI_ENOKEY;

    for (int attempt = 0; - FI_ENOKEY == rc && attempt < KEY_ATTEMPTS; attempt++) {
        if (NULL != accelerator) {
            rc = register_hmem(module, accelerator, (struct iovec){base, size}, access, &region);
        } else {
            rc = fi_mr_reg(module->domain, base, size, access, 0, take_key(module), 0, &region,
                           NULL);
        }
    }
    if (0 != rc) {
        return rc;
    }
    rc = bind_to_endpoint(module, region);
    if (0 != rc) {
        (void) fi_close(&region->fid);
        return rc;
    }

    const bool by_address = module->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    const tri_ofi_rkey_t rkey = {fi_mr_key(region), by_address ? 0 : (uintptr_t) base};
    mr->handle = region;
    mr->descriptor = fi_mr_desc(region);
    memcpy(mr->rkey, &rkey, sizeof(rkey));
    return 0;
}

int tri_ofi_mr_open(tri_ofi_module_t *module, void *base, size_t size, uint64_t access,
                    tri_mr_t *mr)
{
    return open_mr(module, NULL, base, size, access, mr);
}

TRI_INLINE tri_status_t register_region(tri_device_t *module, const tri_memory_t *accelerator,
                                        void *base, size_t size, uint32_t access, tri_mr_t *mr)
{
    const bool has_rma = tri_ofi_module_of(module)->info->caps & FI_RMA;

    /* Where a put is read back, a peer must be able to read the memory that it may write. */
    if (tri_ofi_module_of(module)->provider->completes_writes_early
        && (access & MCA_BTL_REG_FLAG_REMOTE_WRITE)) {
        access |= MCA_BTL_REG_FLAG_REMOTE_READ;
    }
    /* Ask only for the requested access, because a send buffer may be read-only memory. */
    const uint64_t for_rma = FI_WRITE | (access & MCA_BTL_REG_FLAG_LOCAL_WRITE ? FI_READ : 0)
                             | (access & MCA_BTL_REG_FLAG_REMOTE_READ ? FI_REMOTE_READ : 0)
                             | (access & MCA_BTL_REG_FLAG_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
    const int rc = open_mr(tri_ofi_module_of(module), accelerator, base, size,
                           FI_SEND | (has_rma ? for_rma : 0), mr);

    if (0 == rc) {
        return TRI_OK;
    }
    if (-FI_ENOMEM == rc || -FI_ENOSPC == rc || -FI_EAGAIN == rc || -FI_ENOKEY == rc) {
        return TRI_AGAIN;
    }
    return TRI_FAILED;
}

tri_status_t tri_ofi_register(tri_device_t *module, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr)
{
    return register_region(module, NULL, base, size, access, mr);
}

tri_status_t tri_ofi_register_accelerator(tri_device_t *module, const tri_memory_t *memory,
                                          void *base, size_t size, uint32_t access, tri_mr_t *mr)
{
    return register_region(module, memory, base, size, access, mr);
}

void tri_ofi_deregister(TRI_UNUSED tri_device_t *module, tri_mr_t *mr)
{
    if (NULL != mr->handle) {
        (void) fi_close(&((struct fid_mr *) mr->handle)->fid);
        mr->handle = NULL;
    }
}

/* ---- Memory monitor ---- */

/* libfabric and OPAL each patch munmap to keep their registration caches valid, and the later
 * patch disables the earlier. So libfabric is given a monitor that OPAL's hooks feed. libfabric
 * has one monitor for the process. */
static struct {
    unsigned users;
    bool has_hooks;
    struct fid *cache; /* NULL unless the monitor is imported */
    struct fid_mem_monitor monitor;
} hooks;

/* OPAL reports every release, so there is nothing to start or to subscribe to. */
static int monitor_start(TRI_UNUSED struct fid_mem_monitor *monitor)
{
    return 0;
}

static void monitor_stop(TRI_UNUSED struct fid_mem_monitor *monitor)
{
}

static int monitor_subscribe(TRI_UNUSED struct fid_mem_monitor *monitor,
                             TRI_UNUSED const void *base, TRI_UNUSED size_t size)
{
    return 0;
}

static void monitor_unsubscribe(TRI_UNUSED struct fid_mem_monitor *monitor,
                                TRI_UNUSED const void *base, TRI_UNUSED size_t size)
{
}

static bool monitor_is_valid(TRI_UNUSED struct fid_mem_monitor *monitor,
                             TRI_UNUSED const void *base, TRI_UNUSED size_t size)
{
    return true;
}

static void monitor_notify(void *base, size_t size, TRI_UNUSED void *argument,
                           TRI_UNUSED bool from_alloc)
{
    hooks.monitor.import_ops->notify(&hooks.monitor, base, size);
}

/* The import is refused if the host's mtl/ofi has made one, which serves as well. */
static void monitor_import(void)
{
    static struct fi_ops_mem_monitor operations = {sizeof(operations),  monitor_start,
                                                   monitor_stop,        monitor_subscribe,
                                                   monitor_unsubscribe, monitor_is_valid};
    struct fid *cache = NULL;

    if (0 != fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &cache, NULL)) {
        return;
    }
    hooks.monitor = (struct fid_mem_monitor){.fid.fclass = FI_CLASS_MEM_MONITOR,
                                             .export_ops = &operations};
    if (0 != fi_import_fid(cache, &hooks.monitor.fid, 0)) {
        (void) fi_close(cache);
        return;
    }
    hooks.cache = cache;
    (void) opal_mem_hooks_register_release(monitor_notify, NULL);
}

bool tri_ofi_monitor_retain(void)
{
    if (0 == hooks.users++) {
        hooks.has_hooks = tri_hooks_retain();
        if (hooks.has_hooks) {
            monitor_import();
        }
    }
    return hooks.has_hooks;
}

void tri_ofi_monitor_release(void)
{
    tri_assert(hooks.users > 0);
    if (0 != --hooks.users) {
        return;
    }
    if (NULL != hooks.cache) {
        (void) opal_mem_hooks_unregister_release(monitor_notify);
        (void) fi_close(&hooks.monitor.fid);
        (void) fi_close(hooks.cache);
        hooks.cache = NULL;
    }
    tri_hooks_release();
}
