/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends, RDMA and atomics. A packet is copied into its work request if it fits, and otherwise into
 * a registered buffer, so the locked memory in use does not depend on how much the user has queued.
 */
#include "eager_rdma.h"
#include "qp.h"

enum { BUFFERS_PER_BLOCK = 4, QP_SHARE = 2 };

/* Returns TRI_AGAIN only if a completion will bring a buffer back. */
static TRI_COLD tri_status_t send_buffers_grow(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;
    tri_ib_lane_t *lane = &context->lanes[qp->lane];
    const bool within_limit = lane->send_buffers < lane->settings.send_buffers;
    const size_t count = tri_ib_buffers_filling_pages(lane->settings.buffer_size,
                                                      within_limit ? BUFFERS_PER_BLOCK : 1);
    char text[TRI_IB_FAILURE_MAX];

    tri_assert(NULL == lane->free_buffers);
    tri_ib_assert_send_slots(qp);

    /* Peers that are outside MPI may hold every buffer. A QP that holds none may exceed the limit,
     * so that they cannot stall it. */
    if (!within_limit && qp->buffers.count > 0) {
        return TRI_AGAIN;
    }
    pthread_mutex_lock(&context->setup_lock);
    lane->free_buffers = tri_ib_buffers_add(context, lane->settings.buffer_size, count);
    const int error = errno;
    atomic_store(&context->has_events, true);
    pthread_mutex_unlock(&context->setup_lock);

    if (NULL != lane->free_buffers) {
        lane->send_buffers += count;
        return TRI_OK;
    }
    if (lane->send_buffers > 0) {
        return TRI_AGAIN;
    }
    (void) tri_ib_describe_failure("registering send buffers", error, text, sizeof(text));
    tri_link_failed(qp->link, "%s", text);
    return TRI_FAILED;
}

static tri_status_t send_buffered(tri_ib_qp_t *qp, tri_ib_credit_header_t header,
                                  const struct iovec *iov, size_t iov_count, tri_request_t *op)
{
    tri_ib_lane_t *lane = &qp->context->lanes[qp->lane];
    tri_status_t status;

    if (qp->buffers.count >= lane->settings.send_buffers / QP_SHARE) {
        return TRI_AGAIN;
    }
    if (tri_unlikely(NULL == lane->free_buffers)) {
        status = send_buffers_grow(qp);
        if (TRI_OK != status) {
            return status;
        }
    }

    tri_ib_buffer_t *buffer = lane->free_buffers;
    struct ibv_sge piece = {(uintptr_t) buffer->data, sizeof(header), buffer->lkey};
    struct ibv_send_wr send = {.wr_id = (uintptr_t) buffer + TRI_IB_SEND,
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED};

    memcpy(buffer->data, &header, sizeof(header));
    for (size_t i = 0; i < iov_count; i++) {
        memcpy(buffer->data + piece.length, iov[i].iov_base, iov[i].iov_len);
        piece.length += (uint32_t) iov[i].iov_len;
    }
    buffer->qp = qp;
    buffer->op = op;
    buffer->retires = qp->unsignalled + 1;
    status = tri_ib_post(qp, &send, buffer->retires);
    if (tri_likely(TRI_OK == status)) {
        lane->free_buffers = buffer->next;
        tri_linked_list_append(&qp->buffers, &buffer->in_posted);
    }
    return status;
}

TRI_INLINE tri_status_t send_inline(tri_ib_qp_t *qp, tri_ib_credit_header_t header,
                                    const struct iovec *packet)
{
    struct ibv_sge pieces[] = {{(uintptr_t) &header, sizeof(header), 0},
                               {(uintptr_t) packet->iov_base, (uint32_t) packet->iov_len, 0}};
    struct ibv_send_wr send = {
        .sg_list = pieces, .num_sge = tri_count_of(pieces), .opcode = IBV_WR_SEND};

    return tri_ib_post_inline(qp, &send);
}

TRI_INLINE tri_status_t send_packet(tri_ib_qp_t *qp, const struct iovec *iov, size_t iov_count,
                                    tri_request_t *op)
{
    tri_status_t status = tri_ib_can_post(qp, 1, TRI_IB_CONTROL_SLOTS);

    if (tri_unlikely(TRI_OK != status)) {
        return status;
    }
    if (NULL == op && tri_ib_was_offered_ring(qp) && tri_ib_fits_frag(qp->module, iov->iov_len)
        && tri_ib_ring_has_room(qp)) {
        return tri_ib_ring_write(qp, iov->iov_base, iov->iov_len);
    }
    if (qp->needs_credits && qp->sent == qp->allowed && !tri_ib_find_credit(qp)) {
        return TRI_AGAIN;
    }

    const tri_ib_credit_header_t header = {qp->credit_limit,
                                           qp->needs_credits ? tri_ib_credits_wanted(qp) : 0};
    if (NULL == op && sizeof(header) + iov->iov_len <= qp->module->max_inline) {
        status = send_inline(qp, header, iov);
    } else {
        status = send_buffered(qp, header, iov, iov_count, op);
    }
    if (tri_likely(TRI_OK == status)) {
        qp->sent++;
        qp->asked = header.wanted;
        qp->advertised = header.credit_limit;
    }
    return status;
}

tri_status_t tri_ib_inject(tri_link_t *link, const void *packet, size_t length)
{
    return send_packet(tri_ib_qp_of(link), &(struct iovec){(void *) packet, length}, 1, NULL);
}

tri_status_t tri_ib_send(tri_link_t *link, tri_request_t *op)
{
    return send_packet(tri_ib_qp_of(link), op->iov, op->iov_count, op);
}

/* ---- RDMA writes and reads between the users' buffers, and atomics ---- */

enum { WRITES_MAX = 8 };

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

/* Posts the chain with one doorbell. Only its last request is signalled. */
static tri_status_t chain_post(tri_ib_qp_t *qp, chain_t *chain, tri_request_t *op)
{
    struct ibv_send_wr *last = &chain->requests[chain->count - 1];

    last->next = NULL;
    last->wr_id = (uintptr_t) op + TRI_IB_RDMA;
    last->send_flags |= IBV_SEND_SIGNALED;
    op->scratch[0] = qp->unsignalled + chain->count;

    /* If the driver takes only part of the chain, the retry repeats those writes, which is
     * harmless. */
    const tri_status_t status = tri_ib_post_chain(qp, chain->requests, chain->count,
                                                  (uint32_t) op->scratch[0]);
    if (TRI_OK == status) {
        tri_linked_list_append(&qp->transfers, tri_ib_transfer_node(op));
    }
    return status;
}

tri_status_t tri_ib_put(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(link);
    const size_t fences = qp->module->port.is_iwarp ? 1 : 0;
    const size_t reserved = fences + split_slots(qp) + TRI_IB_CONTROL_SLOTS;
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
    /* An iWARP write completes when it is sent. Add a read, which is answered only after the write
     * has landed. */
    if (0 != fences) {
        chain_add(&chain, qp, IBV_WR_RDMA_READ,
                  (struct ibv_sge){(uintptr_t) &qp->ctrl->sink, 1, qp->ctrl_mr->lkey},
                  qp->peer_ctrl, qp->peer_ctrl_key);
    }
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
