/* SPDX-License-Identifier: BSD-3-Clause */
#include "memlock.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/instance.h"
#include "../core/module.h"
#include "../core/report.h"

/* The limit does not bind a process with CAP_IPC_LOCK, which root in a container may lack. */
static bool may_exceed_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};

    return 0 == syscall(SYS_capget, &header, sets)
           && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

size_t tri_memlock_limit(void)
{
    struct rlimit limit;

    return 0 == getrlimit(RLIMIT_MEMLOCK, &limit) && RLIM_INFINITY != limit.rlim_cur
                   && !may_exceed_limit()
               ? limit.rlim_cur
               : SIZE_MAX;
}

bool tri_memlock_admits(tri_instance_t *instance, const char *device, size_t need)
{
    const size_t limit = tri_memlock_limit();
    size_t sharers = 1;

    for (size_t i = 0; i < instance->module_count; i++) {
        sharers += TRI_MEDIUM_RDMA == instance->modules[i]->caps.medium;
    }
    if (limit / sharers >= need) {
        return true;
    }
    tri_mishap(instance, device, TRI_RAISE_MEMLOCK,
               "the locked-memory limit is %zu KiB, and a port needs at least %zu KiB",
               limit / TRI_KIB, need / TRI_KIB + 1);
    return false;
}

size_t tri_memlock_budget(size_t modules, size_t kept)
{
    const size_t share = tri_memlock_limit() / modules;
    return share > kept ? share - kept : 0;
}

size_t tri_memlock_contexts(size_t modules, size_t kept, size_t wanted)
{
    return tri_max(1, tri_min(wanted, tri_memlock_limit() / modules / 2 / kept));
}
