/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An accelerator whose memory faults at any touch. It is a preloaded library, and Open MPI selects
 * it under the name in TEST_ACCELERATOR. With TEST_REGISTERS_BY, devices can register its memory:
 *
 *   peer-memory  verbs takes the addresses as they are, and UCT lists the memory type
 *   dma-buf      verbs takes only a descriptor from the accelerator's runtime
 *   hmem         each libfabric provider offers FI_HMEM
 *   broken-hmem  they offer it, but cannot open such a domain
 */
#ifndef TEST_SIMULATED_ACCELERATOR_H
#define TEST_SIMULATED_ACCELERATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

enum { SIMULATED_DEVICE = 3 };

/* Each has bytes of its own, even where it takes the address of an earlier one. */
typedef struct allocation {
    char *memory; /* what MPI is given */
    char *view;   /* the same bytes, for the test to fill and check */
    size_t size;
    uint64_t id;
    bool is_unified;
    bool is_freed;
    atomic_int registrations; /* that exist now */
} allocation_t;

typedef struct simulated_accelerator {
    /* The offset is into the accelerator's address space. No memory hook sees either call. */
    allocation_t *(*allocate)(size_t offset, size_t size);
    void (*release)(allocation_t *allocation);

    bool refuses_copies;
    bool hides_ids;        /* every allocation's is 0 */
    int refusal;           /* the errno that each registration ends in, or 0 */
    int max_registrations; /* at a time; 0 for any number */

    atomic_uint copies; /* by anyone */
    atomic_uint registration_attempts;
} simulated_accelerator_t;

EXPORTED simulated_accelerator_t *simulated_accelerator(void);

/* ---- For the libraries' shims ---- */

#define REQUIRE(condition) ((condition) ? (void) 0 : simulated_violation(#condition))

_Noreturn void simulated_violation(const char *condition);
bool simulated_setting_is(const char *variable, const char *value);
bool simulated_owns(const void *address);

/* Returns the allocation whose pages hold the whole range, which must exist. */
allocation_t *simulated_pages(const void *base, size_t size);
char *simulated_view(const allocation_t *allocation, const void *address);

/* Counts a registration and returns 0, or returns the errno that refuses it. */
int simulated_pin(allocation_t *allocation);
void simulated_unpin(allocation_t *allocation);

/* Finds a function of a library that may have been loaded privately. */
void *simulated_real(const char *library, const char *name);

#endif
