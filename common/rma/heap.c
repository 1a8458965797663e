/* SPDX-License-Identifier: BSD-3-Clause */
#include "heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "opal/constants.h"
#include "opal/memoryhooks/memory.h"

/* Blocks are below the size that malloc maps by itself. */
enum { BLOCK_SIZE = 100 * 1024, BLOCKS_MAX = 256 };

/* The program's own data lies below the heap, and counts too; that only costs speed. */
bool tri_is_in_heap(const void *address)
{
    return (uintptr_t) address < (uintptr_t) sbrk(0);
}

static void note_release(void *base, TRI_UNUSED size_t size, void *heard,
                         TRI_UNUSED bool from_alloc)
{
    if (base == sbrk(0)) {
        atomic_store((atomic_bool *) heard, true);
    }
}

bool tri_heap_is_watched(void)
{
    const void *before = sbrk(0);
    void *volatile blocks[BLOCKS_MAX];
    atomic_bool heard = false;
    size_t count = 0;

    if (OPAL_SUCCESS != opal_mem_hooks_register_release(note_release, &heard)) {
        return false;
    }
    while (count < BLOCKS_MAX && sbrk(0) == before) {
        blocks[count++] = malloc(BLOCK_SIZE);
    }
    while (count > 0) {
        free(blocks[--count]);
    }
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    (void) opal_mem_hooks_unregister_release(note_release);
    return heard;
}
