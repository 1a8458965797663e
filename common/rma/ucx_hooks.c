/* SPDX-License-Identifier: BSD-3-Clause */
#include "ucx_hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "opal/memoryhooks/memory.h"

typedef void (*handler_fn_t)(int type, tri_ucm_range_t *range, void *argument);
typedef int8_t (*set_handler_fn_t)(int events, int priority, handler_fn_t handler, void *argument);
typedef void (*unset_handler_fn_t)(int events, handler_fn_t handler, void *argument);

static void *library; /* NULL unless we follow it */
static unset_handler_fn_t unset_handler;

enum { RELAYS_MAX = 256 };

/* The threads that are in a relay; 0 marks a free slot. Relays run inside free, where the first use
 * of a thread-local or of a thread's key may call malloc. */
static _Atomic uintptr_t relaying[RELAYS_MAX];

void tri_ucx_hooks_relay(void (*tell)(void *base, size_t size), void *base, size_t size)
{
    const uintptr_t self = (uintptr_t) pthread_self();
    uintptr_t vacant = 0;
    size_t slot = 0;

    for (size_t i = 0; i < RELAYS_MAX; i++) {
        if (self == atomic_load_explicit(&relaying[i], memory_order_relaxed)) {
            return;
        }
    }
    while (!atomic_compare_exchange_strong(&relaying[slot], &vacant, self)) {
        vacant = 0;
        slot = (slot + 1) % RELAYS_MAX;
    }
    tell(base, size);
    atomic_store(&relaying[slot], 0);
}

static void tell_opal(void *base, size_t size)
{
    opal_mem_hooks_release_hook(base, size, true);
}

static void note_unmapped(TRI_UNUSED int type, tri_ucm_range_t *range, TRI_UNUSED void *argument)
{
    tri_ucx_hooks_relay(tell_opal, range->address, range->size);
}

void tri_ucx_hooks_follow(void)
{
    library = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (NULL == library) {
        return;
    }
    const set_handler_fn_t set_handler = dlsym(library, "ucm_set_event_handler");
    unset_handler = dlsym(library, "ucm_unset_event_handler");
    if (NULL == set_handler || NULL == unset_handler
        || 0 != set_handler(TRI_UCM_VM_UNMAPPED | TRI_UCM_NO_INSTALL, 0, note_unmapped, NULL)) {
        dlclose(library);
        library = NULL;
    }
}

void tri_ucx_hooks_leave(void)
{
    if (NULL != library) {
        unset_handler(TRI_UCM_VM_UNMAPPED, note_unmapped, NULL);
        dlclose(library);
        library = NULL;
    }
}

bool tri_ucx_hooks_are_followed(void)
{
    return NULL != library;
}
