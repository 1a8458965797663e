/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded, this replaces malloc with one that behaves as jemalloc and tcmalloc do. Once started,
 * it gives memory back to the kernel inside any call, with its lock held. So a memory hook must not
 * allocate, and a library must not allocate while it holds a lock that its hook takes.
 */
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum { LARGE = 128 * 1024, PAGE = 4096 };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *ptr);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
EXPORTED void allocator_start(void);

static atomic_bool has_started;
static _Atomic(void *) freed_lately;
static _Thread_local bool holds_lock __attribute__((tls_model("initial-exec")));

void allocator_start(void)
{
    atomic_store(&has_started, true);
}

static void enter(void)
{
    static const char complaint[] = "the allocator was called from a memory hook\n";

    if (holds_lock) {
        (void) !write(STDERR_FILENO, complaint, sizeof(complaint) - 1);
        abort();
    }
    holds_lock = atomic_load(&has_started);
    if (holds_lock) {
        const int saved = errno;

        __libc_free(atomic_exchange(&freed_lately, NULL));
        munmap(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE);
        errno = saved;
    }
}

static void *leave(void *result)
{
    holds_lock = false;
    return result;
}

EXPORTED void *malloc(size_t size)
{
    enter();
    return leave(__libc_malloc(size));
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    enter();
    return leave(__libc_calloc(nmemb, size));
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    enter();
    return leave(__libc_realloc(ptr, size));
}

EXPORTED int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    enter();
    *memptr = leave(__libc_memalign(alignment, size));
    return NULL != *memptr ? 0 : ENOMEM;
}

/* A large block is released by some later call. */
EXPORTED void free(void *ptr)
{
    enter();
    if (holds_lock && malloc_usable_size(ptr) >= LARGE) {
        ptr = atomic_exchange(&freed_lately, ptr);
    }
    __libc_free(ptr);
    (void) leave(NULL);
}
