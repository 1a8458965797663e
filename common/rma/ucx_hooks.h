/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * UCX patches munmap and its kin when it is loaded, as Open MPI may have done whichever of our
 * components runs. Its patch on sbrk hides the heap's shrinking from OPAL, and the rest silence
 * OPAL's if they come later. So what UCX hears is passed on to OPAL, without linking to UCX.
 */
#ifndef TRI_UCX_HOOKS_H
#define TRI_UCX_HOOKS_H

#include "../util/base.h"

/* From UCX's ABI. btl_uct checks them against its headers. */
enum { TRI_UCM_VM_UNMAPPED = 1 << 17, TRI_UCM_NO_INSTALL = 1 << 24 };

typedef struct tri_ucm_range {
    void *address;
    size_t size;
} tri_ucm_range_t;

/* These do nothing if UCX is not loaded. */
void tri_ucx_hooks_follow(void);
void tri_ucx_hooks_leave(void);
bool tri_ucx_hooks_are_followed(void);

/* Tells one side's listeners of a release, unless it is the echo of what they were just told. */
TRI_API void tri_ucx_hooks_relay(void (*tell)(void *base, size_t size), void *base, size_t size);

#endif
