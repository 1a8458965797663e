/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Atomics on the CPU, and on a device that has only some of them. What the device lacks is made of
 * its compare-and-swap, repeated until it succeeds. The CPU cannot stand in, since its atomics need
 * not be atomic with the device's.
 */
#include "rma.h"

bool tri_atomic_is_valid(const tri_atomic_t *atomic, uint64_t address)
{
    return atomic->op < TRI_ATOMIC_OPS
           && (sizeof(uint32_t) == atomic->size || sizeof(uint64_t) == atomic->size)
           && 0 == address % atomic->size;
}

uint64_t tri_atomic_load(const void *memory, size_t size)
{
    tri_atomic_value_t value;

    memcpy(&value, memory, size);
    return sizeof(value.narrow) == size ? value.narrow : value.wide;
}

void tri_atomic_store(void *memory, size_t size, uint64_t value)
{
    const uint32_t narrow = (uint32_t) value;

    if (NULL != memory) {
        memcpy(memory, sizeof(narrow) == size ? (const void *) &narrow : &value, size);
    }
}

static uint64_t new_value(const tri_atomic_t *atomic, uint64_t old)
{
    const uint64_t mask = UINT64_MAX >> (64 - 8 * atomic->size);
    const uint64_t operand = atomic->operand & mask;

    switch ((tri_atomic_op_t) atomic->op) {
    case TRI_ATOMIC_ADD:
        return old + operand;
    case TRI_ATOMIC_AND:
        return old & operand;
    case TRI_ATOMIC_OR:
        return old | operand;
    case TRI_ATOMIC_XOR:
        return old ^ operand;
    case TRI_ATOMIC_LAND:
        return old && operand;
    case TRI_ATOMIC_LOR:
        return old || operand;
    case TRI_ATOMIC_LXOR:
        return !old != !operand;
    case TRI_ATOMIC_CSWAP:
        return old == (atomic->compare & mask) ? operand : old;
    default:
        return operand;
    }
}

#define PERFORM(type, atomic, memory, old)                                      \
    do {                                                                        \
        type seen = atomic_load((_Atomic(type) *) (memory));                    \
        while (!atomic_compare_exchange_weak((_Atomic(type) *) (memory), &seen, \
                                             (type) new_value(atomic, seen))) { \
        }                                                                       \
        (old) = seen;                                                           \
    } while (0)

uint64_t tri_atomic_perform(const tri_atomic_t *atomic, void *memory)
{
    uint64_t old;

    if (sizeof(uint32_t) == atomic->size) {
        PERFORM(uint32_t, atomic, memory, old);
    } else {
        PERFORM(uint64_t, atomic, memory, old);
    }
    return old;
}

static void set_swap_step(tri_rma_t *rma, uint64_t expected)
{
    tri_atomic_step_t *step = tri_rma_step(rma);

    tri_atomic_store(&step->compare, step->size, expected);
    tri_atomic_store(&step->operand, step->size, new_value(&rma->atomic, expected));
}

void tri_atomic_first_step(tri_rma_t *rma, const tri_module_t *module)
{
    const bool is_offered = tri_module_atomics_of(module, rma->transfer.size) >> rma->atomic.op & 1;
    tri_atomic_step_t *step = tri_rma_step(rma);

    *step = (tri_atomic_step_t){.address = rma->transfer.remote,
                                .op = is_offered ? rma->atomic.op : TRI_ATOMIC_CSWAP,
                                .size = rma->atomic.size};
    if (is_offered) {
        tri_atomic_store(&step->operand, step->size, rma->atomic.operand);
        tri_atomic_store(&step->compare, step->size, rma->atomic.compare);
    } else {
        set_swap_step(rma, 0);
    }
}

bool tri_atomic_step_done(tri_rma_t *rma)
{
    tri_atomic_step_t *step = tri_rma_step(rma);
    const uint64_t old = tri_atomic_load(&step->result, step->size);

    if (rma->atomic.op != step->op && old != tri_atomic_load(&step->compare, step->size)) {
        set_swap_step(rma, old);
        /* If it would change nothing, the value just read is the answer. */
        if (old != tri_atomic_load(&step->operand, step->size)) {
            return false;
        }
    }
    tri_atomic_store(rma->transfer.local, rma->transfer.size, old);
    return true;
}
