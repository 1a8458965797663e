/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * OPAL's memory hooks, and which releases they really see. Another library's hooks can silence
 * them, and a cached registration would then go on naming pages that are gone.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mem.h"
#include "opal/constants.h"
#include "opal/mca/base/mca_base_framework.h"
#include "opal/memoryhooks/memory.h"

/* Open MPI does not install all that this framework's header includes, so we declare it here. */
OPAL_DECLSPEC extern mca_base_framework_t opal_memory_base_framework;

enum { MAPPING_SIZE = 64 * 1024, PATCH_SIZE = 16 };

typedef enum verdict { UNTESTED, WATCHED, UNWATCHED } verdict_t;

/* The process has one set of hooks, and OPAL takes a callback only once. */
static struct {
    unsigned users;
    bool is_open;
    bool listens;
    _Atomic verdict_t heap;
    _Atomic verdict_t mappings;
    _Atomic uintptr_t awaited; /* the end of the mapping that the test is releasing */
} hooks;

/*
 * UCX patches munmap and its kin when it is loaded, which Open MPI may have done whichever of our
 * components runs. Its patch on sbrk hides the heap's shrinking from OPAL, and its other patches
 * silence OPAL's if they come later. So we pass UCX's events on to OPAL, without linking to UCX.
 */
typedef void (*handler_fn_t)(int type, tri_ucm_range_t *range, void *argument);
typedef int8_t (*set_handler_fn_t)(int events, int priority, handler_fn_t handler, void *argument);
typedef void (*unset_handler_fn_t)(int events, handler_fn_t handler, void *argument);

static void *libucm; /* NULL unless we follow it */
static unset_handler_fn_t unset_handler;

enum { RELAYS_MAX = 256 };

/* The threads that are in a relay; 0 marks a free slot. Relays run inside free, where the first use
 * of a thread-local or of a thread's key may call malloc. */
static _Atomic uintptr_t relaying[RELAYS_MAX];

void tri_hooks_relay(void (*notify)(void *base, size_t size), void *base, size_t size)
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
    notify(base, size);
    atomic_store(&relaying[slot], 0);
}

static void notify_opal(void *base, size_t size)
{
    opal_mem_hooks_release_hook(base, size, true);
}

static void note_unmapped(TRI_UNUSED int type, tri_ucm_range_t *range, TRI_UNUSED void *argument)
{
    tri_hooks_relay(notify_opal, range->address, range->size);
}

static void follow_ucx_hooks(void)
{
    libucm = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (NULL == libucm) {
        return;
    }
    const set_handler_fn_t set_handler = dlsym(libucm, "ucm_set_event_handler");
    unset_handler = dlsym(libucm, "ucm_unset_event_handler");
    if (NULL == set_handler || NULL == unset_handler
        || 0 != set_handler(TRI_UCM_VM_UNMAPPED | TRI_UCM_NO_INSTALL, 0, note_unmapped, NULL)) {
        dlclose(libucm);
        libucm = NULL;
    }
}

static void leave_ucx_hooks(void)
{
    if (NULL != libucm) {
        unset_handler(TRI_UCM_VM_UNMAPPED, note_unmapped, NULL);
        dlclose(libucm);
        libucm = NULL;
    }
}

/* Not sbrk(0). UCX's hook for that sets the break to what it was a moment ago, which destroys what
 * another thread has allocated since. */
static uintptr_t program_break(void)
{
    return (uintptr_t) syscall(SYS_brk, NULL);
}

static void note_release(void *base, size_t size, TRI_UNUSED void *argument,
                         TRI_UNUSED bool from_alloc)
{
    if (size > 0 && (uintptr_t) base + size == atomic_load(&hooks.awaited)) {
        atomic_store(&hooks.mappings, WATCHED);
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
            follow_ucx_hooks();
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
        leave_ucx_hooks();
        (void) opal_mem_hooks_unregister_release(note_release);
    }
    if (hooks.is_open) {
        (void) mca_base_framework_close(&opal_memory_base_framework);
    }
    atomic_store(&hooks.heap, UNTESTED);
    atomic_store(&hooks.mappings, UNTESTED);
}

static void test_mappings(void)
{
    void *mapping = mmap(NULL, MAPPING_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (MAP_FAILED != mapping) {
        atomic_store(&hooks.awaited, (uintptr_t) mapping + MAPPING_SIZE);
        munmap(mapping, MAPPING_SIZE);
        atomic_store(&hooks.awaited, 0);
    }
}

/* For dl_iterate_phdr. Returns 1 if a function starts as it does in its file, -1 if it does not,
 * and 0 if this object does not hold it. */
static int compare_with_file(struct dl_phdr_info *object, TRI_UNUSED size_t size, void *function)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const uintptr_t offset = (uintptr_t) function - object->dlpi_addr - segment->p_vaddr;
        char original[PATCH_SIZE];

        if (PT_LOAD != segment->p_type || offset >= segment->p_filesz) {
            continue;
        }
        const int file = open(object->dlpi_name, O_RDONLY | O_CLOEXEC);
        if (file < 0) {
            return -1;
        }
        const ssize_t length = pread(file, original, PATCH_SIZE,
                                     (off_t) (segment->p_offset + offset));
        close(file);
        return PATCH_SIZE == length && 0 == memcmp(original, function, PATCH_SIZE) ? 1 : -1;
    }
    return 0;
}

/* malloc shrinks the heap with the C library's sbrk, which calls the brk that OPAL patches. A patch
 * on sbrk hides that call. The heap is the program's, so we read the code and do not try it. */
static void test_heap(void)
{
    void *function = dlsym(RTLD_DEFAULT, "__sbrk");

    if (NULL != libucm || (NULL != function && 1 == dl_iterate_phdr(compare_with_file, function))) {
        atomic_store(&hooks.heap, WATCHED);
    }
}

/* Runs a test at first use, when other libraries have installed whatever hooks they have. */
static bool passes(_Atomic verdict_t *verdict, void (*test)(void))
{
    verdict_t before = atomic_load(verdict);

    if (UNTESTED == before && atomic_compare_exchange_strong(verdict, &before, UNWATCHED)) {
        test();
    }
    return WATCHED == atomic_load(verdict);
}

/* The program's own data lies below the heap, and counts as heap; that only costs speed. */
bool tri_hooks_watch(const void *address)
{
    return passes(&hooks.mappings, test_mappings)
           && (passes(&hooks.heap, test_heap) || (uintptr_t) address >= program_break());
}

static int read_unloads(struct dl_phdr_info *object, TRI_UNUSED size_t size, void *unloads)
{
    *(unsigned long long *) unloads = object->dlpi_subs;
    return 1;
}

unsigned long long tri_hooks_unloads(void)
{
    unsigned long long unloads = 0;

    (void) dl_iterate_phdr(read_unloads, &unloads);
    return unloads;
}
