/* SPDX-License-Identifier: BSD-3-Clause */
/* The device's atomics. */
#include "btl_uct.h"

/* UCT_ATOMIC_OP_LAST stands for those that UCT lacks. */
static const uct_atomic_op_t opcodes[TRI_ATOMIC_OPS] = {
    [TRI_ATOMIC_ADD] = UCT_ATOMIC_OP_ADD,     [TRI_ATOMIC_AND] = UCT_ATOMIC_OP_AND,
    [TRI_ATOMIC_OR] = UCT_ATOMIC_OP_OR,       [TRI_ATOMIC_XOR] = UCT_ATOMIC_OP_XOR,
    [TRI_ATOMIC_LAND] = UCT_ATOMIC_OP_LAST,   [TRI_ATOMIC_LOR] = UCT_ATOMIC_OP_LAST,
    [TRI_ATOMIC_LXOR] = UCT_ATOMIC_OP_LAST,   [TRI_ATOMIC_SWAP] = UCT_ATOMIC_OP_SWAP,
    [TRI_ATOMIC_CSWAP] = UCT_ATOMIC_OP_CSWAP,
};

static uint32_t offered(uint64_t fetching_flags)
{
    uint32_t ops = 0;

    for (unsigned op = 0; op < TRI_ATOMIC_OPS; op++) {
        if (UCT_ATOMIC_OP_LAST != opcodes[op] && (fetching_flags & UCS_BIT(opcodes[op]))) {
            ops |= 1U << op;
        }
    }
    return ops;
}

void tri_uct_describe_atomics(tri_caps_t *caps, const tri_uct_resource_t *resource)
{
    const uct_iface_attr_t *attributes = &resource->attributes;

    caps->atomics32 = offered(attributes->cap.atomic32.fop_flags);
    caps->atomics64 = offered(attributes->cap.atomic64.fop_flags);
    caps->atomics_mix_with_cpu = attributes->cap.flags & UCT_IFACE_FLAG_ATOMIC_CPU;
}

static ucs_status_t post(uct_ep_h ep, tri_atomic_step_t *step, uct_rkey_t rkey,
                         uct_completion_t *completion)
{
    if (sizeof(uint32_t) == step->size) {
        return TRI_ATOMIC_CSWAP == step->op
                   ? uct_ep_atomic_cswap32(ep, step->compare.narrow, step->operand.narrow,
                                           step->address, rkey, &step->result.narrow, completion)
                   : uct_ep_atomic32_fetch(ep, opcodes[step->op], step->operand.narrow,
                                           &step->result.narrow, step->address, rkey, completion);
    }
    return TRI_ATOMIC_CSWAP == step->op
               ? uct_ep_atomic_cswap64(ep, step->compare.wide, step->operand.wide, step->address,
                                       rkey, &step->result.wide, completion)
               : uct_ep_atomic64_fetch(ep, opcodes[step->op], step->operand.wide,
                                       &step->result.wide, step->address, rkey, completion);
}

tri_status_t tri_uct_atomic(tri_conn_t *core, tri_rma_t *rma, tri_atomic_step_t *step)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(core);
    tri_uct_key_t *key = tri_uct_key_find(conn, rma->target.rkey);

    if (NULL == key) {
        return TRI_AGAIN;
    }
    uct_completion_t *completion = tri_uct_request_begin(&rma->op, key);
    return tri_uct_fetch_posted(&rma->op, post(conn->ep, step, key->bundle.rkey, completion));
}
