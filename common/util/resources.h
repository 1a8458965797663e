/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Resources of this process or host that have run out. Libraries often report that as an I/O error
 * or a lost connection, so whoever explains a failure looks here before blaming the network.
 */
#ifndef TRI_RESOURCES_H
#define TRI_RESOURCES_H

#include "base.h"

typedef struct tri_shortage {
    char cause[160];
    const char *remedy;
} tri_shortage_t;

/* How many free descriptors still count as none, since a call that fails closes those it opened. */
enum { TRI_DESCRIPTORS_TO_CONNECT = 3, TRI_DESCRIPTORS_TO_OPEN = 12 };

/* Each returns whether less than that is left, and if so fills in the shortage. All keep errno. */
TRI_API bool tri_lacks_descriptors(unsigned count, tri_shortage_t *shortage);
TRI_API bool tri_lacks_dev_shm(size_t bytes, tri_shortage_t *shortage);

/* The same for the address space that a library's largest pool of buffers takes. */
TRI_API bool tri_lacks_address_space(tri_shortage_t *shortage);

/* The same for a new thread's stack, beside the modules that a library loads before it. */
TRI_API bool tri_lacks_thread_stack(tri_shortage_t *shortage);

/* Whether the text holds a library's words for ENOMEM. */
TRI_API bool tri_quotes_enomem(const char *text);

/* For a library that got ENOMEM from a device. It fills in the shortage whatever it returns. */
TRI_API bool tri_lacks_locked_memory(tri_shortage_t *shortage);

#define TRI_RAISE_MEMLOCK                                                      \
    "raise it with \"ulimit -l unlimited\" where the ranks start: memlock in " \
    "/etc/security/limits.conf, or LimitMEMLOCK for the batch system's service"

/* Returns SIZE_MAX if no limit binds this process. */
TRI_API size_t tri_memlock_limit(void);

/* The bytes that the kernel counts against that limit. */
TRI_API size_t tri_pinned_memory(void);

/* Returns what the user's registrations may take on each of `devices`, if each keeps `kept` bytes
 * for its own buffers. */
TRI_API size_t tri_memlock_budget(size_t devices, size_t kept);

/* Returns how many of the `wanted` contexts, which each keep `kept` bytes, leave half of a device's
 * share free. */
TRI_API size_t tri_memlock_contexts(size_t devices, size_t kept, size_t wanted);

#endif
