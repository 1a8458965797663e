/* SPDX-License-Identifier: BSD-3-Clause */
/* The provider's atomics. */
#include "btl_ofi.h"

#include <rdma/fi_atomic.h>

static const enum fi_op opcodes[TRI_ATOMIC_OPS] = {
    [TRI_ATOMIC_ADD] = FI_SUM,   [TRI_ATOMIC_AND] = FI_BAND,          [TRI_ATOMIC_OR] = FI_BOR,
    [TRI_ATOMIC_XOR] = FI_BXOR,  [TRI_ATOMIC_LAND] = FI_LAND,         [TRI_ATOMIC_LOR] = FI_LOR,
    [TRI_ATOMIC_LXOR] = FI_LXOR, [TRI_ATOMIC_SWAP] = FI_ATOMIC_WRITE, [TRI_ATOMIC_CSWAP] = FI_CSWAP,
};

static uint32_t offered(struct fid_ep *endpoint, enum fi_datatype type)
{
    uint32_t ops = 0;

    for (unsigned op = 0; op < TRI_ATOMIC_OPS; op++) {
        size_t count = 0;
        const int rc = TRI_ATOMIC_CSWAP == op
                           ? fi_compare_atomicvalid(endpoint, type, opcodes[op], &count)
                           : fi_fetch_atomicvalid(endpoint, type, opcodes[op], &count);
        ops |= 0 == rc && count > 0 ? 1U << op : 0;
    }
    return ops;
}

void tri_ofi_describe_atomics(tri_ofi_module_t *module)
{
    struct fid_ep *endpoint = tri_ofi_context_of(module->core.context)->endpoint;

    if (module->info->caps & FI_ATOMIC) {
        module->core.caps.atomics32 = offered(endpoint, FI_UINT32);
        module->core.caps.atomics64 = offered(endpoint, FI_UINT64);
    }
}

tri_status_t tri_ofi_atomic(tri_conn_t *conn, tri_rma_t *rma, tri_atomic_step_t *step)
{
    struct fid_ep *endpoint = tri_ofi_context_of(conn->context)->endpoint;
    const enum fi_datatype type = sizeof(uint32_t) == step->size ? FI_UINT32 : FI_UINT64;
    const fi_addr_t peer = tri_ofi_address_of(conn);
    void *descriptor = tri_ofi_descriptor_of(&rma->op);
    tri_ofi_rkey_t rkey;

    if (!tri_ofi_has_slot(conn)) {
        return TRI_AGAIN;
    }
    memcpy(&rkey, rma->target.rkey, sizeof(rkey));
    if (TRI_ATOMIC_CSWAP == step->op) {
        return tri_ofi_posted(conn, "fi_compare_atomic",
                              fi_compare_atomic(endpoint, &step->operand, 1, descriptor,
                                                &step->compare, descriptor, &step->result,
                                                descriptor, peer, step->address - rkey.base,
                                                rkey.key, type, FI_CSWAP, rma->op.scratch));
    }
    return tri_ofi_posted(conn, "fi_fetch_atomic",
                          fi_fetch_atomic(endpoint, &step->operand, 1, descriptor, &step->result,
                                          descriptor, peer, step->address - rkey.base, rkey.key,
                                          type, opcodes[step->op], rma->op.scratch));
}
