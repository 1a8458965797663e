/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory and descriptors. */
#undef _FORTIFY_SOURCE
#include <ifaddrs.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fault.h"

#define LIBRARY NULL

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved. */

/* dlsym allocates, so these go by glibc's other names for them. */
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void real_free(void *block) __asm__("__libc_free");

/* NOLINTBEGIN(bugprone-macro-parentheses): a parameter list takes none */
#define ALLOCATOR(type, name, parameters, allocation)                      \
    EXPORTED type(name) parameters                                         \
    {                                                                      \
        void *result = fault_strikes(#name, CALLER) ? NULL : (allocation); \
        fault_acquired(#name, CALLER, result);                             \
        return result;                                                     \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

static void *move(void *block, size_t size)
{
    fault_freed(block, malloc_usable_size(block));
    return real_realloc(block, size);
}

static char *copy_text(const char *text)
{
    const size_t size = strlen(text) + 1;
    return memcpy(real_malloc(size), text, size);
}

ALLOCATOR(void *, malloc, (size_t size), real_malloc(size))
ALLOCATOR(void *, calloc, (size_t count, size_t size), real_calloc(count, size))
ALLOCATOR(void *, realloc, (void *block, size_t size), move(block, size))
ALLOCATOR(void *, aligned_alloc, (size_t alignment, size_t size), real_memalign(alignment, size))
ALLOCATOR(char *, strdup, (const char *text), copy_text(text))

EXPORTED void free(void *block)
{
    fault_freed(block, malloc_usable_size(block));
    real_free(block);
}

EXPORTED int asprintf(char **text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int length = fault_strikes("asprintf", CALLER) ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    fault_acquired("asprintf", CALLER, length >= 0 ? *text : NULL);
    return length;
}

#define OPENER(name, parameters, ...)                                                          \
    EXPORTED int(name) parameters                                                              \
    {                                                                                          \
        const int descriptor = fault_strikes(#name, CALLER) ? -1 : (int) syscall(__VA_ARGS__); \
        fault_opened(#name, CALLER, descriptor);                                               \
        return descriptor;                                                                     \
    }

OPENER(socket, (int domain, int type, int protocol), SYS_socket, domain, type, protocol)
OPENER(eventfd, (unsigned count, int flags), SYS_eventfd2, count, flags)

EXPORTED int close(int descriptor)
{
    fault_closed(descriptor);
    return (int) syscall(SYS_close, descriptor);
}

FALLIBLE(int, bind, (int descriptor, __CONST_SOCKADDR_ARG address, socklen_t length),
         (descriptor, address, length), -1, NULL)
FALLIBLE(int, listen, (int descriptor, int backlog), (descriptor, backlog), -1, NULL)
FALLIBLE(int, getsockname, (int descriptor, __SOCKADDR_ARG address, socklen_t *length),
         (descriptor, address, length), -1, NULL)
FALLIBLE(int, getifaddrs, (struct ifaddrs * *list), (list), -1, 0 == result ? *list : NULL)
FALLIBLE(int, getentropy, (void *buffer, size_t size), (buffer, size), -1, NULL)

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
