/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether OPAL's memory hooks hear of the C library shrinking its heap. Under Debian 13's Open MPI
 * 5.0.7 they do not, and a cached registration would then go on naming pages that are gone.
 */
#ifndef TRI_HEAP_H
#define TRI_HEAP_H

#include "../util/base.h"

bool tri_is_in_heap(const void *address);

/* Shrinks the heap to find out. False if that cannot be done. */
bool tri_heap_is_watched(void);

#endif
