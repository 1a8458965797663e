/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * RDMA writes and reads between the users' buffers, and atomics.
 *
 * A write completes when it is sent (iWARP), or when the peer's card has acknowledged it. Its data
 * may still be on the way to memory then. The card answers a read only after the writes before it
 * have landed, so a put completes with the next read or atomic of its QP. One read of a byte
 * serves all the puts since the last.
 */
#include "qp.h"

enum { WRITES_MAX = 8, UNFLUSHED_MAX = 16 };

/* The two further requests are the second half of a split write, and the read that follows. */
typedef struct chain {
    struct ibv_send_wr requests[WRITES_MAX + 2];
    struct ibv_sge pieces[WRITES_MAX + 2];
    uint32_t count;
} chain_t;

static void chain_add(chain_t *chain, const tri_ib_qp_t *qp, enum ibv_wr_opcode opcode,
                      struct ibv_sge local, uint64_t remote, uint32_t rkey)
{
    const uint32_t i = chain->count++;
    const bool is_inline = IBV_WR_RDMA_WRITE == opcode && local.length <= qp->module->max_inline;

    chain->pieces[i] = local;
    chain->requests[i] = (struct ibv_send_wr){.wr_id = tri_ib_inline_id(qp, false),
                                              .next = &chain->requests[i] + 1,
                                              .sg_list = &chain->pieces[i],
                                              .num_sge = 1,
                                              .opcode = opcode,
                                              .send_flags = is_inline ? IBV_SEND_INLINE : 0,
                                              .wr.rdma = {remote, rkey}};
}

/* Returns the send slots to reserve for a transfer that chain_add_transfer may split in two. */
static size_t split_slots(const tri_ib_qp_t *qp)
{
    return qp->module->port.is_iwarp ? 1 : 0;
}

static void chain_add_transfer(chain_t *chain, const tri_ib_qp_t *qp,
                               const tri_transfer_t *transfer)
{
    const struct ibv_mr *local = transfer->request->mr->handle;
    const bool is_put = TRI_REQUEST_PUT == transfer->request->kind;
    const enum ibv_wr_opcode opcode = is_put ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    const uintptr_t address = (uintptr_t) transfer->local;
    uint32_t head = 0;
    uint32_t rkey;

    memcpy(&rkey, transfer->rkey, sizeof(rkey));
    if (qp->module->port.is_iwarp && (!is_put || transfer->size > qp->module->max_inline)) {
        head = tri_ib_siw_split_offset(is_put ? address : transfer->remote, transfer->size);
    }
    if (tri_unlikely(0 != head)) {
        chain_add(chain, qp, opcode, (struct ibv_sge){address, head, local->lkey}, transfer->remote,
                  rkey);
    }
    chain_add(chain, qp, opcode,
              (struct ibv_sge){address + head, (uint32_t) transfer->size - head, local->lkey},
              transfer->remote + head, rkey);
}

/* Posts the chain with one doorbell. It ends in a read or an atomic, which alone is signalled. */
static tri_status_t chain_post_signalled(tri_ib_qp_t *qp, chain_t *chain, tri_request_t *op)
{
    struct ibv_send_wr *last = &chain->requests[chain->count - 1];
    const uint32_t retires = qp->unsignalled + chain->count;

    last->next = NULL;
    last->wr_id = (uintptr_t) op + TRI_IB_RDMA;
    last->send_flags |= IBV_SEND_SIGNALED;

    /* If the driver takes only part of the chain, the retry repeats those writes, which is
     * harmless. */
    const tri_status_t status = tri_ib_post_chain(qp, chain->requests, chain->count, retires);
    if (TRI_OK == status) {
        op->scratch[0] = retires;
        qp->unflushed_writes = 0;
    }
    return status;
}

static tri_status_t chain_post(tri_ib_qp_t *qp, chain_t *chain, tri_request_t *op)
{
    const tri_status_t status = chain_post_signalled(qp, chain, op);

    if (TRI_OK == status) {
        tri_linked_list_append(&qp->transfers, tri_ib_transfer_node(op));
    }
    return status;
}

/* The next poll flushes these writes, unless a later transfer has done so. */
static tri_status_t chain_post_unflushed(tri_ib_qp_t *qp, chain_t *chain, tri_request_t *op)
{
    chain->requests[chain->count - 1].next = NULL;

    const tri_status_t status = tri_ib_post_chain(qp, chain->requests, chain->count, 0);
    if (TRI_OK == status) {
        op->scratch[0] = 0;
        tri_linked_list_append(&qp->transfers, tri_ib_transfer_node(op));
        qp->unflushed_writes += chain->count;
        tri_ib_qp_set_pending(qp);
    }
    return status;
}

static void chain_add_flush(chain_t *chain, const tri_ib_qp_t *qp)
{
    chain_add(chain, qp, IBV_WR_RDMA_READ,
              (struct ibv_sge){(uintptr_t) &qp->ctrl->sink, 1, qp->ctrl_mr->lkey}, qp->peer_ctrl,
              qp->peer_ctrl_key);
}

bool tri_ib_flush_puts(tri_ib_qp_t *qp)
{
    chain_t chain;

    if (0 == qp->unflushed_writes) {
        return true;
    }
    tri_request_t *last = tri_container_of(qp->transfers.last, tri_request_t, scratch[1]);
    chain.count = 0;
    chain_add_flush(&chain, qp);
    return tri_ib_free_slots(qp) > 0 && TRI_AGAIN != chain_post_signalled(qp, &chain, last);
}

tri_status_t tri_ib_put(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(link);
    const size_t reserved = 1 + split_slots(qp) + TRI_IB_CONTROL_SLOTS;
    const tri_status_t status = tri_ib_can_post(qp, 1, reserved);
    const tri_transfer_t *last = first;
    size_t taken = 1;
    chain_t chain;

    if (TRI_OK != status) {
        return status;
    }
    const size_t room = tri_min(WRITES_MAX, tri_ib_free_slots(qp) - reserved);
    chain.count = 0;
    chain_add_transfer(&chain, qp, first);
    for (; taken < *count && chain.count < room; taken++) {
        last = last->next;
        chain_add_transfer(&chain, qp, last);
    }
    *count = taken;
    /* A put that follows no other is probably waited for, so its read shares its doorbell. */
    if (qp->transfers.count > 0 && qp->unflushed_writes + chain.count < UNFLUSHED_MAX) {
        return chain_post_unflushed(qp, &chain, last->request);
    }
    chain_add_flush(&chain, qp);
    return chain_post(qp, &chain, last->request);
}

tri_status_t tri_ib_get(tri_link_t *link, tri_transfer_t *get)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(link);
    const tri_status_t status = tri_ib_can_post(qp, 1 + split_slots(qp), TRI_IB_CONTROL_SLOTS);
    chain_t chain;

    if (TRI_OK != status) {
        return status;
    }
    chain.count = 0;
    chain_add_transfer(&chain, qp, get);
    return chain_post(qp, &chain, get->request);
}

tri_status_t tri_ib_atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(link);
    const tri_status_t status = tri_ib_can_post(qp, 1, TRI_IB_CONTROL_SLOTS);
    const struct ibv_mr *buffer = transfer->request->mr->handle;
    const bool swaps = TRI_ATOMIC_CSWAP == step->op;
    chain_t chain;

    if (TRI_OK != status) {
        return status;
    }
    chain.count = 1;
    chain.pieces[0] = (struct ibv_sge){(uintptr_t) &step->result, sizeof(step->result),
                                       buffer->lkey};
    chain.requests[0] = (struct ibv_send_wr){
        .sg_list = chain.pieces,
        .num_sge = 1,
        .opcode = swaps ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD,
        .wr.atomic = {.remote_addr = step->address,
                      .compare_add = swaps ? step->compare.wide : step->operand.wide,
                      .swap = swaps ? step->operand.wide : 0}};
    memcpy(&chain.requests[0].wr.atomic.rkey, transfer->rkey, sizeof(uint32_t));
    return chain_post(qp, &chain, transfer->request);
}
