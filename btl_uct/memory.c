/* SPDX-License-Identifier: BSD-3-Clause */
/* Registers local memory, unpacks peers' keys, and tells UCX of freed memory. */
#include "btl_uct.h"

#include <errno.h>
#include <ucm/api/ucm.h>

#include "opal/memoryhooks/memory.h"

/* ---- Registration and remote keys ---- */

enum { KEYS_PER_PEER = 16 };

static const tri_uct_iface_t *rdma_iface(const tri_device_t *core)
{
    return ((const tri_uct_module_t *) core)->first.lanes[TRI_LANE_BULK];
}

static unsigned access_flags(uint32_t access)
{
    return UCT_MD_MEM_FLAG_HIDE_ERRORS | UCT_MD_MEM_ACCESS_LOCAL_READ
           | (access & MCA_BTL_REG_FLAG_LOCAL_WRITE ? UCT_MD_MEM_ACCESS_LOCAL_WRITE : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_READ ? UCT_MD_MEM_ACCESS_REMOTE_GET : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_WRITE ? UCT_MD_MEM_ACCESS_REMOTE_PUT : 0)
           | (access & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? UCT_MD_MEM_ACCESS_REMOTE_ATOMIC : 0);
}

tri_status_t tri_uct_register(tri_device_t *core, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr)
{
    uct_md_h md = rdma_iface(core)->md;

    /* UCT's verbs domains always ask for write access, so read-only memory can never be
     * registered. */
    errno = 0;
    if (UCS_OK != uct_md_mem_reg(md, base, size, access_flags(access), &mr->handle)) {
        return EFAULT == errno ? TRI_FAILED : TRI_AGAIN;
    }
    if (UCS_OK != uct_md_mkey_pack(md, mr->handle, mr->rkey)) {
        tri_uct_deregister(core, mr);
        return TRI_FAILED;
    }
    return TRI_OK;
}

/* UCT's public interface registers an accelerator's memory through a peer-memory module alone. */
bool tri_uct_registers_accelerator(const tri_device_t *core)
{
    const tri_memory_type_t type = tri_accelerator_for_rdma(core->component);
    uct_md_attr_t attributes;

    if ((TRI_MEMORY_CUDA != type && TRI_MEMORY_ROCM != type)
        || UCS_OK != uct_md_query(rdma_iface(core)->md, &attributes)) {
        return false;
    }
    return attributes.cap.reg_mem_types
           & UCS_BIT(TRI_MEMORY_CUDA == type ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_ROCM);
}

/* Some releases of UCX cache registrations below this call, and may not have seen the memory freed.
 * So they are told to forget the range first. */
tri_status_t tri_uct_register_accelerator(tri_device_t *core, TRI_UNUSED const tri_memory_t *memory,
                                          void *base, size_t size, uint32_t access, tri_mr_t *mr)
{
    tri_hooks_relay(ucm_vm_munmap, base, size);
    return tri_uct_register(core, base, size, access, mr);
}

void tri_uct_deregister(tri_device_t *core, tri_mr_t *mr)
{
    (void) uct_md_mem_dereg(rdma_iface(core)->md, mr->handle);
}

static const tri_uct_resource_t *resource_of(const tri_uct_link_t *link)
{
    return &rdma_iface(link->core.worker->device)->resource;
}

static void release_key(const tri_uct_link_t *link, tri_uct_key_t **at)
{
    tri_uct_key_t *key = *at;

    *at = key->next;
    if (resource_of(link)->key_size > 0) {
        (void) uct_rkey_release(resource_of(link)->component, &key->bundle);
    }
    link->core.worker->counters.memory -= sizeof(*key);
    free(key);
}

static TRI_NOINLINE tri_uct_key_t *unpack_key(tri_uct_link_t *link, const uint8_t *packed)
{
    tri_uct_key_t *key = malloc(sizeof(*key));
    ucs_status_t status = UCS_ERR_NO_MEMORY;

    if (NULL == key) {
        goto fail;
    }
    *key = (tri_uct_key_t){.bundle.rkey = UCT_INVALID_RKEY};
    memcpy(key->packed, packed, TRI_RKEY_MAX);
    if (resource_of(link)->key_size > 0) {
        status = uct_rkey_unpack(resource_of(link)->component, packed, &key->bundle);
        if (UCS_OK != status) {
            goto fail;
        }
    }
    link->core.worker->counters.memory += sizeof(*key);
    return key;

fail:
    tri_uct_ep_fail(link, "unpacking a remote key", ucs_status_string(status));
    free(key);
    return NULL;
}

tri_uct_key_t *tri_uct_key_find(tri_uct_link_t *link, const uint8_t *packed)
{
    tri_uct_key_t **at = &link->keys;
    tri_uct_key_t *key;

    if (tri_unlikely(link->is_broken)) {
        (void) tri_uct_ep_refuse_post(link);
        return NULL;
    }
    for (size_t seen = 1; NULL != (key = *at) && 0 != memcmp(key->packed, packed, TRI_RKEY_MAX);
         seen++) {
        if (seen >= KEYS_PER_PEER && 0 == key->users) {
            release_key(link, at);
        } else {
            at = &key->next;
        }
    }
    if (NULL != key) {
        *at = key->next;
    } else {
        key = unpack_key(link, packed);
    }
    if (NULL != key) {
        key->next = link->keys;
        link->keys = key;
    }
    return key;
}

void tri_uct_keys_release(tri_uct_link_t *link)
{
    while (NULL != link->keys) {
        release_key(link, &link->keys);
    }
}

/* ---- Memory hooks ---- */

_Static_assert((int) UCM_EVENT_VM_UNMAPPED == TRI_UCM_VM_UNMAPPED
                   && (int) UCM_EVENT_FLAG_NO_INSTALL == TRI_UCM_NO_INSTALL
                   && offsetof(ucm_event_t, vm_unmapped.size) == offsetof(tri_ucm_range_t, size)
                   && sizeof(ucs_status_t) == sizeof(int8_t),
               "the core knows UCX's ABI");

/* OPAL's patch on munmap disables UCX's earlier one, so OPAL's events are forwarded to UCX. The
 * process has one set of hooks. */
static struct {
    unsigned users;
    bool notifies_ucx;
} hooks;

static void hooks_notify_ucx(void *base, size_t size, TRI_UNUSED void *argument,
                             TRI_UNUSED bool from_alloc)
{
    tri_hooks_relay(ucm_vm_munmap, base, size);
}

void tri_uct_hooks_retain(bool disable_ucx_hooks)
{
    if (0 != hooks.users++) {
        return;
    }
    hooks.notifies_ucx = tri_hooks_retain()
                         && OPAL_SUCCESS == opal_mem_hooks_register_release(hooks_notify_ucx, NULL);
    /* This is never undone, because the host's pml/ucx may have set it too. */
    if (hooks.notifies_ucx && disable_ucx_hooks) {
        ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    }
}

void tri_uct_hooks_release(void)
{
    tri_assert(hooks.users > 0);
    if (0 != --hooks.users) {
        return;
    }
    if (hooks.notifies_ucx) {
        (void) opal_mem_hooks_unregister_release(hooks_notify_ucx);
    }
    tri_hooks_release();
}
