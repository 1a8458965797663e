/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Making, posting to and polling queues, with the extended verbs if the module uses them.
 *
 * The driver takes no locks for the QPs of a thread domain or their CQs. The thread that holds the
 * context is nearly their only user. The event thread comes in to post an RTR message, since the
 * QPs share a doorbell, and to destroy a QP, which edits its CQ. So a biased lock guards those
 * calls. Take no other lock under it.
 */
#ifndef TRI_IB_EXTENDED_H
#define TRI_IB_EXTENDED_H

#include "btl_openib.h"

/* Open needs the setup lock, and may be called again. Without a thread domain it does as well. */
void tri_ib_domain_open(tri_ib_context_t *context);
void tri_ib_domain_close(tri_ib_context_t *context);

/* For any thread that holds the setup lock. */
void tri_ib_domain_lock(tri_ib_context_t *context);
void tri_ib_domain_unlock(tri_ib_context_t *context);

/* For the thread that holds the context. They surround each post to a QP and each poll. */
TRI_INLINE void tri_ib_queues_enter(tri_ib_context_t *context)
{
    tri_ib_driver_enter(context->module);
    if (tri_unlikely(!tri_bias_try_enter(&context->domain.bias))) {
        tri_bias_wait(&context->domain.bias, &context->domain.mutex);
    }
}

TRI_INLINE void tri_ib_queues_leave(tri_ib_context_t *context)
{
    tri_bias_leave(&context->domain.bias);
    tri_ib_driver_leave(context->module);
}

/* The handle is NULL after a failure, with errno set. */
tri_ib_cq_t tri_ib_cq_create(const tri_ib_module_t *module, size_t entries, void *owner,
                             struct ibv_comp_channel *channel, bool is_in_domain);

/* Without an SRQ, the QP has room for this many receives. */
struct ibv_qp_init_attr_ex tri_ib_handle_attributes(const tri_ib_module_t *module,
                                                    struct ibv_pd *pd, struct ibv_cq *cq,
                                                    struct ibv_srq *srq, uint32_t receives);

TRI_INLINE void tri_ib_cq_read_extended(struct ibv_cq_ex *cq, struct ibv_wc *completion)
{
    completion->wr_id = cq->wr_id;
    completion->status = cq->status;
    if (TRI_IB_RECEIVE == cq->wr_id % TRI_IB_WR_KINDS || IBV_WC_SUCCESS != cq->status) {
        completion->qp_num = ibv_wc_read_qp_num(cq);
        completion->byte_len = IBV_WC_SUCCESS == cq->status ? ibv_wc_read_byte_len(cq) : 0;
    }
}

/* As ibv_poll_cq. It gives wr_id and status, and of a receive or a failure qp_num and byte_len. */
TRI_INLINE int tri_ib_cq_poll(const tri_ib_cq_t *cq, int room, struct ibv_wc *completions)
{
    if (NULL == cq->extended) {
        return ibv_poll_cq(cq->handle, room, completions);
    }
    int error = ibv_start_poll(cq->extended, &(struct ibv_poll_cq_attr){.comp_mask = 0});
    int count = 0;

    if (0 != error) {
        return ENOENT == error ? 0 : -1;
    }
    while (0 == error) {
        tri_ib_cq_read_extended(cq->extended, &completions[count++]);
        error = count < room ? ibv_next_poll(cq->extended) : ENOENT;
    }
    ibv_end_poll(cq->extended);
    return ENOENT == error ? count : -1;
}

/* A send or a write of a header and a packet, which are copied into the work request. */
typedef struct tri_ib_inline {
    enum ibv_wr_opcode opcode;
    struct ibv_data_buf pieces[2];
    uint64_t remote; /* of a write */
    uint32_t key;
    uint64_t id;
    unsigned flags;
} tri_ib_inline_t;

/* Returns 0 or an errno. */
TRI_INLINE int tri_ib_inline_post_extended(struct ibv_qp_ex *handle, const tri_ib_inline_t *post)
{
    ibv_wr_start(handle);
    handle->wr_id = post->id;
    handle->wr_flags = post->flags;
    if (IBV_WR_SEND == post->opcode) {
        ibv_wr_send(handle);
    } else {
        ibv_wr_rdma_write(handle, post->key, post->remote);
    }
    ibv_wr_set_inline_data_list(handle, tri_count_of(post->pieces), post->pieces);
    return abs(ibv_wr_complete(handle));
}

/* The same for ibv_post_send. Intel's drivers before rdma-core 44 silently drop all but the first
 * piece of an inline request, so this has only one. */
typedef struct tri_ib_joined {
    struct ibv_send_wr request;
    struct ibv_sge piece;
    _Alignas(TRI_WIRE_ALIGN) char bytes[TRI_IB_INLINE_MAX];
} tri_ib_joined_t;

TRI_INLINE void tri_ib_inline_join(const tri_ib_inline_t *post, tri_ib_joined_t *joined)
{
    const struct ibv_data_buf *pieces = post->pieces;

    tri_assert(pieces[0].length + pieces[1].length <= sizeof(joined->bytes));
    memcpy(joined->bytes, pieces[0].addr, pieces[0].length);
    memcpy(joined->bytes + pieces[0].length, pieces[1].addr, pieces[1].length);
    joined->piece = (struct ibv_sge){(uintptr_t) joined->bytes,
                                     (uint32_t) (pieces[0].length + pieces[1].length), 0};
    joined->request = (struct ibv_send_wr){.wr_id = post->id,
                                           .sg_list = &joined->piece,
                                           .num_sge = 1,
                                           .opcode = post->opcode,
                                           .send_flags = post->flags | IBV_SEND_INLINE,
                                           .wr.rdma = {post->remote, post->key}};
}

#endif
