/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A preloaded shim that makes one of Trident's own allocations or set-up calls fail, and keeps a
 * list of what those calls acquire. It acts in the rank that TEST_FAULT_RANK names.
 *
 * TEST_FAULT is "SITE:N" to fail the Nth call from a site, "SITE:N+" to fail the later ones too, or
 * "census". It prints these lines:
 *
 *   fault site SITE CALL COUNT    at the end of a census
 *   fault struck SITE CALL
 *   fault leaked SITE CALL        at exit
 */
#ifndef TEST_FAULT_H
#define TEST_FAULT_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/* Whether this call must fail. If so, errno is set. Calls from other code never do. */
bool fault_strikes(const char *call, const void *caller);

/* An object counts as released when the block that holds it is freed, by whomever. Returns
 * whether the caller is Trident. */
bool fault_acquired(const char *call, const void *caller, const void *object);
void fault_opened(const char *call, const void *caller, int descriptor);
void fault_freed(const void *block, size_t size);
void fault_closed(int descriptor);

/* NULL for an object that a library hands to everyone and never frees. */
const void *fault_unless_static(const void *object);

/* The library may have been loaded privately, where RTLD_NEXT does not look. */
void *fault_find_real(const char *library, const char *name);

/* Defines a function of LIBRARY that can fail. `acquired` is what it made, given its `result`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a parameter list takes none */
#define FALLIBLE(type, name, parameters, arguments, failure, acquired)                   \
    EXPORTED type(name) parameters                                                       \
    {                                                                                    \
        if (fault_strikes(#name, CALLER)) {                                              \
            return failure;                                                              \
        }                                                                                \
        /* NOLINTNEXTLINE(bugprone-macro-parentheses) */                                 \
        type result = ((__typeof__(&(name))) fault_find_real(LIBRARY, #name)) arguments; \
        fault_acquired(#name, CALLER, fault_unless_static(acquired));                    \
        return result;                                                                   \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
