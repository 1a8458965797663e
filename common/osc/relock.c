/* SPDX-License-Identifier: BSD-3-Clause */
#include "relock.h"

#include "../rma/atomic.h"

#define EXCLUSIVE (UINT64_C(1) << 63)

enum { COUNT_OFFSET = 16 };

typedef enum stage { NOTHING, LOCKED, COUNTED, BACKED_OFF, GRANTED } stage_t;

static _Thread_local struct {
    stage_t stage;
    const void *endpoint;
    uint64_t address;
} lock;

static bool is_at(const tri_rma_request_t *request, uint64_t offset)
{
    return lock.endpoint == request->callback.endpoint && lock.address + offset == request->remote;
}

static bool adds(const tri_rma_request_t *request, int64_t operand, bool fetches)
{
    return TRI_OP_ATOMIC == request->kind && TRI_ATOMIC_ADD == request->atomic.op
           && (uint64_t) operand == request->atomic.operand && fetches == (NULL != request->local)
           && is_at(request, 0);
}

void tri_relock_note(const tri_rma_request_t *request)
{
    if (TRI_OP_ATOMIC == request->kind && TRI_ATOMIC_CSWAP == request->atomic.op
        && EXCLUSIVE == request->atomic.operand) {
        lock.stage = LOCKED;
        lock.endpoint = request->callback.endpoint;
        lock.address = request->remote;
    } else if (LOCKED == lock.stage && TRI_OP_GET == request->kind
               && is_at(request, COUNT_OFFSET)) {
        lock.stage = COUNTED;
    } else if (COUNTED == lock.stage && adds(request, -1, false)) {
        lock.stage = BACKED_OFF;
    } else if (adds(request, INT64_MIN, false)) {
        lock.stage = NOTHING;
    }
}

bool tri_relock_answers(const tri_rma_request_t *request)
{
    if (BACKED_OFF == lock.stage && adds(request, 1, true)) {
        tri_atomic_store(request->local, request->size, 0);
        lock.stage = GRANTED;
        return true;
    }
    if (GRANTED == lock.stage && adds(request, -1, false)) {
        lock.stage = NOTHING;
        return true;
    }
    return false;
}
