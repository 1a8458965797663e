/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * To look up a dynamic window's region on another host, osc/rdma of Open MPI 4.1.4 takes a lock
 * exclusively, reads the count behind it, and then asks for the same lock shared, for ever. The
 * first grant covers the second, so once we have seen that very sequence we answer it ourselves.
 *
 * The user's data cannot be mistaken for that lock: the sequence includes an atomic that fetches
 * nothing, and 4.1 keeps those for its own state.
 */
#include "btl.h"

#define EXCLUSIVE (UINT64_C(1) << 63)

enum { COUNT_OFFSET = 16 };

typedef enum stage { NOTHING, LOCKED, COUNTED, BACKED_OFF, GRANTED } stage_t;

static _Thread_local struct {
    stage_t stage;
    const void *endpoint;
    uint64_t address;
} lock;

static bool is_at(const tri_rma_args_t *args, uint64_t offset)
{
    return lock.endpoint == args->callback.endpoint && lock.address + offset == args->remote;
}

static bool adds(const tri_rma_args_t *args, int64_t operand, bool fetches)
{
    return TRI_OP_ATOMIC == args->kind && TRI_ATOMIC_ADD == args->atomic.op
           && (uint64_t) operand == args->atomic.operand && fetches == (NULL != args->local)
           && is_at(args, 0);
}

void tri_relock_note(const tri_rma_args_t *args)
{
    if (TRI_OP_ATOMIC == args->kind && TRI_ATOMIC_CSWAP == args->atomic.op
        && EXCLUSIVE == args->atomic.operand) {
        lock.stage = LOCKED;
        lock.endpoint = args->callback.endpoint;
        lock.address = args->remote;
    } else if (LOCKED == lock.stage && TRI_OP_GET == args->kind && is_at(args, COUNT_OFFSET)) {
        lock.stage = COUNTED;
    } else if (COUNTED == lock.stage && adds(args, -1, false)) {
        lock.stage = BACKED_OFF;
    } else if (adds(args, INT64_MIN, false)) {
        lock.stage = NOTHING;
    }
}

bool tri_relock_answers(const tri_rma_args_t *args)
{
    if (BACKED_OFF == lock.stage && adds(args, 1, true)) {
        tri_atomic_store(args->local, args->size, 0);
        lock.stage = GRANTED;
        return true;
    }
    if (GRANTED == lock.stage && adds(args, -1, false)) {
        lock.stage = NOTHING;
        return true;
    }
    return false;
}
