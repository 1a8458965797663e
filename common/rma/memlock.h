/* SPDX-License-Identifier: BSD-3-Clause */
/* The limit on locked memory, which a device's buffers and the user's registrations share. */
#ifndef TRI_MEMLOCK_H
#define TRI_MEMLOCK_H

#include "../core/types.h"

#define TRI_RAISE_MEMLOCK                                                      \
    "raise it with \"ulimit -l unlimited\" where the ranks start: memlock in " \
    "/etc/security/limits.conf, or LimitMEMLOCK for the batch system's service"

/* SIZE_MAX if no limit binds this process. */
TRI_API size_t tri_memlock_limit(void);

/* Whether the limit leaves room for one more module that needs this much. Notes an obstacle if
 * not. */
TRI_API bool tri_memlock_admits(tri_instance_t *instance, const char *device, size_t need);

/* What the user's registrations may take in each of `modules` that keep `kept` for themselves. */
TRI_API size_t tri_memlock_budget(size_t modules, size_t kept);

/* How many of the contexts wanted, that each keep `kept`, leave half of a module's share free. */
TRI_API size_t tri_memlock_contexts(size_t modules, size_t kept, size_t wanted);

#endif
