/* SPDX-License-Identifier: BSD-3-Clause */
/* Atomics: on the CPU, and on a device that has only some of them. */
#ifndef TRI_ATOMIC_H
#define TRI_ATOMIC_H

#include "../core/op.h"

/* Whether it is well formed, and aligned at this address. */
bool tri_atomic_is_valid(const tri_atomic_t *atomic, uint64_t address);

/* Returns the old value. */
uint64_t tri_atomic_perform(const tri_atomic_t *atomic, void *memory);

/* Between a value and memory of an atomic's size, at any alignment. Storing to NULL does nothing.
 */
uint64_t tri_atomic_load(const void *memory, size_t size);
void tri_atomic_store(void *memory, size_t size, uint64_t value);

/* Fills in the first step for the device. */
void tri_atomic_plan(tri_rma_t *rma, const tri_module_t *module);

/* Takes a step's result. Returns true if the atomic is done, and otherwise fills in the next. */
bool tri_atomic_stepped(tri_rma_t *rma);

#endif
