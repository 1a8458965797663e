/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * libfabric and OPAL each patch munmap to keep their registration caches right, and the later
 * patch silences the earlier. So libfabric is given a monitor that OPAL's hooks feed.
 */
#include "btl_ofi.h"

#include <rdma/fi_ext.h>

#include "opal/mca/common/trident/rma/hooks.h"
#include "opal/memoryhooks/memory.h"

/* libfabric has one monitor for the process. */
static struct {
    unsigned users;
    bool has_hooks;
    struct fid *cache; /* NULL unless the monitor is imported */
    struct fid_mem_monitor monitor;
} shared;

/* OPAL reports every release, so there is nothing to start or to subscribe to. */
static int start(TRI_UNUSED struct fid_mem_monitor *monitor)
{
    return 0;
}

static void stop(TRI_UNUSED struct fid_mem_monitor *monitor)
{
}

static int subscribe(TRI_UNUSED struct fid_mem_monitor *monitor, TRI_UNUSED const void *base,
                     TRI_UNUSED size_t size)
{
    return 0;
}

static void unsubscribe(TRI_UNUSED struct fid_mem_monitor *monitor, TRI_UNUSED const void *base,
                        TRI_UNUSED size_t size)
{
}

static bool valid(TRI_UNUSED struct fid_mem_monitor *monitor, TRI_UNUSED const void *base,
                  TRI_UNUSED size_t size)
{
    return true;
}

static void forward_release(void *base, size_t size, TRI_UNUSED void *argument,
                            TRI_UNUSED bool from_alloc)
{
    shared.monitor.import_ops->notify(&shared.monitor, base, size);
}

/* The import is refused if the host's mtl/ofi has made one, which serves as well. */
static void import_monitor(void)
{
    static struct fi_ops_mem_monitor operations = {sizeof(operations), start,       stop,
                                                   subscribe,          unsubscribe, valid};
    struct fid *cache = NULL;

    if (0 != fi_open(FI_VERSION(1, 13), "mr_cache", NULL, 0, 0, &cache, NULL)) {
        return;
    }
    shared.monitor = (struct fid_mem_monitor){.fid.fclass = FI_CLASS_MEM_MONITOR,
                                              .export_ops = &operations};
    if (0 != fi_import_fid(cache, &shared.monitor.fid, 0)) {
        (void) fi_close(cache);
        return;
    }
    shared.cache = cache;
    (void) opal_mem_hooks_register_release(forward_release, NULL);
}

bool tri_ofi_monitor_retain(void)
{
    if (0 == shared.users++) {
        shared.has_hooks = tri_hooks_retain();
        if (shared.has_hooks) {
            import_monitor();
        }
    }
    return shared.has_hooks;
}

void tri_ofi_monitor_release(void)
{
    if (0 != --shared.users) {
        return;
    }
    if (NULL != shared.cache) {
        (void) opal_mem_hooks_unregister_release(forward_release);
        (void) fi_close(&shared.monitor.fid);
        (void) fi_close(shared.cache);
        shared.cache = NULL;
    }
    tri_hooks_release();
}
