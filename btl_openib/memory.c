/* SPDX-License-Identifier: BSD-3-Clause */
/* Registered memory: our buffers, the user's, and the locked-memory limit that they share. */
#include <errno.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "btl_openib.h"

enum {
    PAGE = 4096,
    CACHE_LINE = 64,
    PLANNED_PEERS = 32, /* whose queues the user's registrations must leave room for */
    MAILBOX_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

static tri_ib_block_t *add_block(tri_ib_module_t *module, size_t size, size_t count, int access)
{
    const size_t total = (size + PAGE - 1) / PAGE * PAGE;
    tri_ib_block_t *block = calloc(1, sizeof(*block) + count * sizeof(tri_ib_buffer_t));
    void *memory = NULL != block ? aligned_alloc(PAGE, total) : NULL;
    struct ibv_mr *mr = NULL != memory ? ibv_reg_mr(module->pd, memory, total, access) : NULL;

    if (NULL == mr) {
        const int error = errno;
        free(memory);
        free(block);
        errno = error;
        return NULL;
    }
    block->mr = mr;
    block->next = module->blocks;
    module->blocks = block;
    module->uncounted_memory += total;
    return block;
}

/* Returns them as a list. */
tri_ib_buffer_t *tri_ib_buffers_add(tri_ib_module_t *module, size_t size, size_t count)
{
    const size_t stride = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    tri_ib_block_t *block = add_block(module, stride * count, count, IBV_ACCESS_LOCAL_WRITE);

    for (size_t i = 0; NULL != block && i < count; i++) {
        block->buffers[i] = (tri_ib_buffer_t){.next = i + 1 < count ? &block->buffers[i + 1] : NULL,
                                              .data = (char *) block->mr->addr + i * stride,
                                              .lkey = block->mr->lkey};
    }
    return NULL != block ? block->buffers : NULL;
}

tri_ib_mailbox_t *tri_ib_mailbox_take(tri_ib_module_t *module)
{
    if (0 == module->free_mailboxes) {
        const tri_ib_block_t *block = add_block(module, PAGE, 0, MAILBOX_ACCESS);
        if (NULL == block) {
            return NULL;
        }
        module->mailbox_mr = block->mr;
        module->free_mailbox = memset(block->mr->addr, 0, PAGE);
        module->free_mailboxes = PAGE / sizeof(tri_ib_mailbox_t);
    }
    module->free_mailboxes--;
    return module->free_mailbox++;
}

void tri_ib_blocks_free(tri_ib_module_t *module)
{
    for (tri_ib_block_t *block; NULL != (block = module->blocks); free(block)) {
        void *memory = block->mr->addr;

        module->blocks = block->next;
        ibv_dereg_mr(block->mr);
        free(memory);
    }
}

/* SIZE_MAX if there is none. */
static size_t memlock_limit(void)
{
    struct rlimit limit;
    return 0 == getrlimit(RLIMIT_MEMLOCK, &limit) && RLIM_INFINITY != limit.rlim_cur
               ? limit.rlim_cur
               : SIZE_MAX;
}

/* The limit does not bind a process with CAP_IPC_LOCK, which root in a container may lack. */
static bool may_exceed_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};

    return 0 == syscall(SYS_capget, &header, sets)
           && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

static size_t own_need(const tri_ib_module_t *module, size_t peers)
{
    size_t need = PAGE;

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        need += tri_ib_lane_memory(&module->lanes[lane].settings, &module->limits, peers);
    }
    return need;
}

/* The event thread cannot evict from the cache, so the cache must never take what it will need. */
bool tri_ib_plan_memory(tri_instance_t *instance, tri_ib_module_t *module, size_t port_count)
{
    const size_t limit = may_exceed_limit() ? SIZE_MAX : memlock_limit();
    const size_t share = limit / port_count;
    const size_t planned = own_need(module, PLANNED_PEERS);

    module->user_budget = share > planned ? share - planned : 0;
    if (limit / (instance->module_count + 1) >= own_need(module, 1)) {
        return true;
    }
    tri_obstacle(instance, module->core.caps.device,
                 "raise it with \"ulimit -l unlimited\" where the ranks start: memlock in "
                 "/etc/security/limits.conf, or LimitMEMLOCK for the batch system's service",
                 "the locked-memory limit is %zu KiB, and a port needs at least %zu KiB",
                 limit / TRI_KIB, own_need(module, 1) / TRI_KIB + 1);
    return false;
}

void tri_ib_explain_errno(int error, char *text, size_t size)
{
    if ((ENOMEM == error || EPERM == error) && SIZE_MAX != memlock_limit() && !may_exceed_limit()) {
        snprintf(text, size, "%s (the locked-memory limit is %zu KiB; raise it with ulimit -l)",
                 strerror(error), memlock_limit() / TRI_KIB);
    } else {
        snprintf(text, size, "%s", strerror(error));
    }
}

static int access_flags(const tri_ib_module_t *module, uint32_t access)
{
    /* On iWARP the answer to a read arrives as a write. */
    const uint32_t written_by_peer = MCA_BTL_REG_FLAG_REMOTE_WRITE
                                     | (module->port.is_iwarp ? MCA_BTL_REG_FLAG_LOCAL_WRITE : 0);

    /* Only what is asked for: a send buffer may be read-only memory. */
    return (access & MCA_BTL_REG_FLAG_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0)
           | (access & written_by_peer ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
}

tri_status_t tri_ib_register(tri_module_t *core, void *base, size_t size, uint32_t access,
                             tri_mr_t *mr)
{
    tri_ib_module_t *module = tri_ib_module_of(core);

    if (size > module->user_budget - module->user_bytes) {
        /* Emptying the cache helps only if this would then fit. */
        return size <= module->user_budget ? TRI_AGAIN : TRI_FAILED;
    }
    struct ibv_mr *region = ibv_reg_mr(module->pd, base, size, access_flags(module, access));
    if (NULL == region) {
        return ENOMEM == errno || EAGAIN == errno ? TRI_AGAIN : TRI_FAILED;
    }
    module->user_bytes += size;
    mr->handle = region;
    memcpy(mr->rkey, &region->rkey, sizeof(region->rkey));
    return TRI_OK;
}

void tri_ib_deregister(tri_module_t *core, tri_mr_t *mr)
{
    struct ibv_mr *region = mr->handle;

    tri_ib_module_of(core)->user_bytes -= region->length;
    ibv_dereg_mr(region);
}
