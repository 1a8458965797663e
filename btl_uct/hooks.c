/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * UCX patches munmap and its kin when it is loaded, and OPAL patches them when a cache first opens.
 * The later patch silences the earlier, and UCX's on sbrk hides the heap's shrinking from OPAL
 * either way. So each tells the other what it hears.
 */
#include "btl_uct.h"

#include <ucm/api/ucm.h>

#include "opal/mca/common/trident/rma/hooks.h"
#include "opal/memoryhooks/memory.h"

/* The process has one set of hooks. */
static struct {
    unsigned users;
    bool tells_ucx;
    bool tells_opal;
} shared;

/* These run inside free, where the first use of an ordinary thread-local would call malloc. */
static _Thread_local bool is_telling __attribute__((tls_model("initial-exec")));

static void tell_ucx(void *base, size_t size, TRI_UNUSED void *argument, TRI_UNUSED bool from_alloc)
{
    if (!is_telling) {
        is_telling = true;
        ucm_vm_munmap(base, size);
        is_telling = false;
    }
}

static void tell_opal(TRI_UNUSED ucm_event_type_t type, ucm_event_t *event,
                      TRI_UNUSED void *argument)
{
    if (!is_telling) {
        is_telling = true;
        opal_mem_hooks_release_hook(event->vm_unmapped.address, event->vm_unmapped.size, true);
        is_telling = false;
    }
}

void tri_uct_hooks_retain(bool disable_ucx_hooks)
{
    if (0 != shared.users++) {
        return;
    }
    const bool opal_listens = tri_hooks_retain();
    shared.tells_opal = opal_listens
                        && UCS_OK
                               == ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED
                                                            | UCM_EVENT_FLAG_NO_INSTALL,
                                                        0, tell_opal, NULL);
    shared.tells_ucx = opal_listens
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
    if (shared.tells_opal) {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, tell_opal, NULL);
    }
    tri_hooks_release();
}
