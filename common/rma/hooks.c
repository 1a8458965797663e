/* SPDX-License-Identifier: BSD-3-Clause */
#include "hooks.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "opal/constants.h"
#include "opal/mca/base/mca_base_framework.h"
#include "opal/memoryhooks/memory.h"
#include "ucx_hooks.h"

/* Its header is not installed whole. */
OPAL_DECLSPEC extern mca_base_framework_t opal_memory_base_framework;

/* Blocks are below the size that malloc maps by itself. */
enum { BLOCK_SIZE = 100 * 1024, BLOCKS_MAX = 256, MAPPING_SIZE = 64 * 1024 };

typedef enum verdict { UNTESTED, WATCHED, UNWATCHED } verdict_t;

typedef struct test {
    _Atomic verdict_t verdict;
    _Atomic uintptr_t awaited; /* the end of the memory that it is releasing */
} test_t;

/* The process has one set of hooks, and OPAL takes a callback only once. */
static struct {
    unsigned users;
    bool is_open;
    bool listens;
    test_t heap;
    test_t mappings;
} hooks;

/* Not sbrk(0). UCX's hook for that sets the break to what it was a moment ago, which destroys what
 * another thread has allocated since. */
static uintptr_t program_break(void)
{
    return (uintptr_t) syscall(SYS_brk, NULL);
}

static void note_release(void *base, size_t size, TRI_UNUSED void *argument,
                         TRI_UNUSED bool from_alloc)
{
    test_t *const tests[] = {&hooks.heap, &hooks.mappings};

    for (size_t i = 0; i < tri_count_of(tests); i++) {
        if (size > 0 && (uintptr_t) base + size == atomic_load(&tests[i]->awaited)) {
            atomic_store(&tests[i]->verdict, WATCHED);
        }
    }
}

/* The callback stays for as long as any user: it cannot be removed while other threads unmap. */
bool tri_hooks_retain(void)
{
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;

    if (0 == hooks.users++) {
        hooks.is_open = OPAL_SUCCESS == mca_base_framework_open(&opal_memory_base_framework, 0);
        hooks.listens = needed == (needed & opal_mem_hooks_support_level())
                        && OPAL_SUCCESS == opal_mem_hooks_register_release(note_release, NULL);
        if (hooks.listens) {
            tri_ucx_hooks_follow();
        }
    }
    return hooks.listens;
}

void tri_hooks_release(void)
{
    if (0 != --hooks.users) {
        return;
    }
    if (hooks.listens) {
        tri_ucx_hooks_leave();
        (void) opal_mem_hooks_unregister_release(note_release);
    }
    if (hooks.is_open) {
        (void) mca_base_framework_close(&opal_memory_base_framework);
    }
    atomic_store(&hooks.heap.verdict, UNTESTED);
    atomic_store(&hooks.mappings.verdict, UNTESTED);
}

static void grow_and_shrink_heap(test_t *test)
{
    const uintptr_t before = program_break();
    void *volatile blocks[BLOCKS_MAX];
    size_t count = 0;

    while (count < BLOCKS_MAX && program_break() == before) {
        blocks[count++] = malloc(BLOCK_SIZE);
    }
    atomic_store(&test->awaited, program_break());
    while (count > 0) {
        free(blocks[--count]);
    }
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void map_and_unmap(test_t *test)
{
    void *mapping = mmap(NULL, MAPPING_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (MAP_FAILED != mapping) {
        atomic_store(&test->awaited, (uintptr_t) mapping + MAPPING_SIZE);
        munmap(mapping, MAPPING_SIZE);
    }
}

/* Run at first use, when other libraries have installed whatever hooks they have. */
static bool passes(test_t *test, void (*release_memory)(test_t *test))
{
    verdict_t verdict = atomic_load(&test->verdict);

    if (UNTESTED == verdict
        && atomic_compare_exchange_strong(&test->verdict, &verdict, UNWATCHED)) {
        release_memory(test);
        atomic_store(&test->awaited, 0);
    }
    return WATCHED == atomic_load(&test->verdict);
}

/* The program's own data lies below the heap, and counts as heap; that only costs speed. */
bool tri_hooks_watch(const void *address)
{
    return passes(&hooks.mappings, map_and_unmap)
           && (WATCHED == atomic_load(&hooks.heap.verdict) || (uintptr_t) address >= program_break()
               || passes(&hooks.heap, grow_and_shrink_heap));
}
