/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether OPAL's memory hooks hear of the C library shrinking its heap. They do not where UCX is
 * loaded, as it always is under Debian 13's Open MPI: its hook on sbrk bypasses OPAL's on brk. A
 * cached registration would then go on naming pages that are gone.
 */
#ifndef TRI_HEAP_H
#define TRI_HEAP_H

#include "../util/base.h"

/* Calls nest. Call with OPAL's hooks installed. */
void tri_heap_retain(void);
void tri_heap_release(void);

/* False for the heap, unless the hooks hear of it shrinking. The first such call shrinks it. */
bool tri_heap_may_cache(const void *address);

#endif
