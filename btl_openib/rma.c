/* SPDX-License-Identifier: BSD-3-Clause */
/* RDMA write and read, straight between the user's buffers, and atomics. */
#include "post.h"

enum { WRITES_MAX = 8 };

typedef struct chain {
    struct ibv_send_wr requests[WRITES_MAX + 1];
    struct ibv_sge pieces[WRITES_MAX + 1];
    uint32_t count;
} chain_t;

static void add(chain_t *chain, const tri_ib_link_t *link, enum ibv_wr_opcode opcode,
                struct ibv_sge local, uint64_t remote, uint32_t rkey)
{
    const uint32_t i = chain->count++;
    const bool is_inline = IBV_WR_RDMA_WRITE == opcode && local.length <= link->module->max_inline;

    chain->pieces[i] = local;
    chain->requests[i] = (struct ibv_send_wr){.wr_id = tri_ib_inline_id(link, false),
                                              .next = &chain->requests[i] + 1,
                                              .sg_list = &chain->pieces[i],
                                              .num_sge = 1,
                                              .opcode = opcode,
                                              .send_flags = is_inline ? IBV_SEND_INLINE : 0,
                                              .wr.rdma = {remote, rkey}};
}

static void add_transfer(chain_t *chain, const tri_ib_link_t *link, const tri_rma_t *rma)
{
    const struct ibv_mr *local = rma->op.mr->handle;
    uint32_t rkey;

    memcpy(&rkey, rma->target.rkey, sizeof(rkey));
    add(chain, link, TRI_OP_PUT == rma->op.kind ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
        (struct ibv_sge){(uintptr_t) rma->local, (uint32_t) rma->size, local->lkey}, rma->remote,
        rkey);
}

/* One doorbell, and one completion, for the operation. */
static tri_status_t post_chain(tri_ib_link_t *link, chain_t *chain, tri_op_t *op)
{
    struct ibv_send_wr *last = &chain->requests[chain->count - 1];

    last->next = NULL;
    last->wr_id = (uintptr_t) op + TRI_IB_RDMA;
    last->send_flags |= IBV_SEND_SIGNALED;
    op->scratch[0] = link->unsignalled + chain->count;

    /* Writes that get in before a refusal are repeated by the retry, which changes nothing. */
    return tri_ib_post_chain(link, chain->requests, chain->count, (uint32_t) op->scratch[0]);
}

tri_status_t tri_ib_put(tri_conn_t *conn, tri_rma_t *first, size_t *count)
{
    tri_ib_link_t *link = tri_ib_link_of(conn);
    const size_t fences = link->module->port.is_iwarp;
    const tri_status_t status = tri_ib_can_post(link, 1 + fences, TRI_IB_CONTROL_SLOTS);
    tri_op_t *last = &first->op;
    chain_t chain;

    if (TRI_OK != status) {
        return status;
    }
    *count = tri_min(tri_min(*count, WRITES_MAX),
                     tri_ib_free_slots(link) - fences - TRI_IB_CONTROL_SLOTS);
    chain.count = 0;
    for (add_transfer(&chain, link, first); chain.count < *count;) {
        last = last->next;
        add_transfer(&chain, link, tri_rma_of(last));
    }
    /* An iWARP write completes on leaving. A read is answered only after it has landed. */
    if (0 != fences) {
        add(&chain, link, IBV_WR_RDMA_READ,
            (struct ibv_sge){(uintptr_t) &link->mailbox->sink, 1, link->mailbox_mr->lkey},
            link->peer_mailbox, link->peer_mailbox_key);
    }
    return post_chain(link, &chain, last);
}

tri_status_t tri_ib_get(tri_conn_t *conn, tri_rma_t *get)
{
    tri_ib_link_t *link = tri_ib_link_of(conn);
    const tri_status_t status = tri_ib_can_post(link, 1, TRI_IB_CONTROL_SLOTS);
    chain_t chain;

    if (TRI_OK != status) {
        return status;
    }
    chain.count = 0;
    add_transfer(&chain, link, get);
    return post_chain(link, &chain, &get->op);
}

tri_status_t tri_ib_atomic(tri_conn_t *conn, tri_rma_t *rma, tri_atomic_step_t *step)
{
    tri_ib_link_t *link = tri_ib_link_of(conn);
    const tri_status_t status = tri_ib_can_post(link, 1, TRI_IB_CONTROL_SLOTS);
    const struct ibv_mr *buffer = rma->op.mr->handle;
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
    memcpy(&chain.requests[0].wr.atomic.rkey, rma->target.rkey, sizeof(uint32_t));
    return post_chain(link, &chain, &rma->op);
}
