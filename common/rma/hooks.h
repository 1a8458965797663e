/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * OPAL's memory hooks, and what they really hear. Another library's hooks can silence them, and a
 * cached registration would then go on naming pages that are gone.
 */
#ifndef TRI_HOOKS_H
#define TRI_HOOKS_H

#include "../util/base.h"

/* Installs the hooks, and returns whether there are any. Calls nest; release either way. */
TRI_API bool tri_hooks_retain(void);
TRI_API void tri_hooks_release(void);

/* Whether the hooks will hear when this memory goes. */
bool tri_hooks_watch(const void *address);

/* How many libraries the process has unloaded. The dynamic linker unmaps them past the hooks. */
unsigned long long tri_hooks_unloads(void);

#endif
