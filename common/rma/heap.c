/* SPDX-License-Identifier: BSD-3-Clause */
#include "heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "opal/constants.h"
#include "opal/memoryhooks/memory.h"

/* Blocks are below the size that malloc maps by itself. */
enum { BLOCK_SIZE = 100 * 1024, BLOCKS_MAX = 256 };

typedef enum verdict { UNTESTED, WATCHED, UNWATCHED } verdict_t;

/* The process has one heap, and OPAL takes a callback only once. */
static struct {
    unsigned users;
    _Atomic verdict_t verdict;
    _Atomic uintptr_t awaited; /* the break, while the test waits to hear of the heap below it */
} heap;

/* Not sbrk(0). UCX's hook for that sets the break to what it was a moment ago, which destroys what
 * another thread has allocated since. */
static uintptr_t program_break(void)
{
    return (uintptr_t) syscall(SYS_brk, NULL);
}

static void note_release(void *base, size_t size, TRI_UNUSED void *argument,
                         TRI_UNUSED bool from_alloc)
{
    if ((uintptr_t) base + size == atomic_load(&heap.awaited)) {
        atomic_store(&heap.verdict, WATCHED);
    }
}

/* For as long as any cache is open: a callback cannot be removed while other threads unmap. */
void tri_heap_retain(void)
{
    if (0 == heap.users++) {
        (void) opal_mem_hooks_register_release(note_release, NULL);
    }
}

void tri_heap_release(void)
{
    if (0 == --heap.users) {
        (void) opal_mem_hooks_unregister_release(note_release);
        atomic_store(&heap.verdict, UNTESTED);
    }
}

static void grow_and_shrink(void)
{
    const uintptr_t before = program_break();
    void *volatile blocks[BLOCKS_MAX];
    size_t count = 0;

    while (count < BLOCKS_MAX && program_break() == before) {
        blocks[count++] = malloc(BLOCK_SIZE);
    }
    atomic_store(&heap.awaited, program_break());
    while (count > 0) {
        free(blocks[--count]);
    }
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    atomic_store(&heap.awaited, 0);
}

/* The program's own data lies below the heap, and counts too; that only costs speed. */
bool tri_heap_may_cache(const void *address)
{
    verdict_t verdict = UNTESTED;

    if (WATCHED == atomic_load(&heap.verdict) || (uintptr_t) address >= program_break()) {
        return true;
    }
    /* Tested at first use, when other libraries have installed whatever hooks they have. */
    if (atomic_compare_exchange_strong(&heap.verdict, &verdict, UNWATCHED)) {
        grow_and_shrink();
    }
    return WATCHED == atomic_load(&heap.verdict);
}
