/* SPDX-License-Identifier: BSD-3-Clause */
/* OPAL's patch on munmap silences UCX's earlier one, so what OPAL hears is passed on to UCX. */
#include "btl_uct.h"

#include <ucm/api/ucm.h>

#include "opal/mca/common/trident/rma/hooks.h"
#include "opal/mca/common/trident/rma/ucx_hooks.h"
#include "opal/memoryhooks/memory.h"

_Static_assert((int) UCM_EVENT_VM_UNMAPPED == TRI_UCM_VM_UNMAPPED
                   && (int) UCM_EVENT_FLAG_NO_INSTALL == TRI_UCM_NO_INSTALL
                   && offsetof(ucm_event_t, vm_unmapped.size) == offsetof(tri_ucm_range_t, size)
                   && sizeof(ucs_status_t) == sizeof(int8_t),
               "the core knows UCX's ABI");

/* The process has one set of hooks. */
static struct {
    unsigned users;
    bool tells_ucx;
} shared;

static void tell_ucx(void *base, size_t size, TRI_UNUSED void *argument, TRI_UNUSED bool from_alloc)
{
    tri_ucx_hooks_relay(ucm_vm_munmap, base, size);
}

void tri_uct_hooks_retain(bool disable_ucx_hooks)
{
    if (0 != shared.users++) {
        return;
    }
    shared.tells_ucx = tri_hooks_retain()
                       && OPAL_SUCCESS == opal_mem_hooks_register_release(tell_ucx, NULL);
    /* Never undone: the host's pml/ucx may have set it too. */
    if (shared.tells_ucx && disable_ucx_hooks) {
        ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    }
}

void tri_uct_hooks_release(void)
{
    if (0 != --shared.users) {
        return;
    }
    if (shared.tells_ucx) {
        (void) opal_mem_hooks_unregister_release(tell_ucx);
    }
    tri_hooks_release();
}
