/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends. A packet is copied into its work request if it fits, and otherwise into a registered
 * buffer, so the locked memory in use does not depend on how much the user has queued.
 */
#include "credits.h"
#include "eager_rdma.h"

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
    return tri_ib_post_inline(qp,
                              &(tri_ib_inline_t){.opcode = IBV_WR_SEND,
                                                 .pieces = {{&header, sizeof(header)},
                                                            {packet->iov_base, packet->iov_len}}});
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
    const int32_t credits = tri_ib_credits_left(qp);
    if (tri_unlikely(credits <= 0)) {
        tri_ib_credits_wait(qp);
        return TRI_AGAIN;
    }

    const tri_ib_credit_header_t header = {qp->rx.limit, 1 == credits};
    tri_ib_credits_announce_send(qp);
    if (NULL == op && sizeof(header) + iov->iov_len <= qp->module->max_inline) {
        status = send_inline(qp, header, iov);
    } else {
        status = send_buffered(qp, header, iov, iov_count, op);
    }
    if (tri_likely(TRI_OK == status)) {
        qp->tx.sent++;
        qp->rx.advertised = header.credit_limit;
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
