/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sending. A packet is copied into its work request if it fits, and otherwise into a registered
 * buffer, so the locked memory in use does not depend on how much the user has queued.
 */
#include "post.h"
#include "ring.h"

enum { BUFFERS_PER_BLOCK = 4, LINK_SHARE = 2 };

tri_status_t tri_ib_link_check(tri_ib_link_t *link)
{
    if (link->is_dead) {
        tri_conn_fail(link->conn, "%s", tri_ib_failure_of(link));
        return TRI_FAILED;
    }
    return tri_ib_link_has_opened(link) ? TRI_OK : TRI_AGAIN;
}

tri_status_t tri_ib_post_failed(tri_ib_link_t *link, int error)
{
    if (tri_ib_is_temporary(error)) {
        return TRI_AGAIN;
    }
    tri_conn_fail(link->conn, "posting to the queue pair failed: %s", strerror(error));
    return TRI_FAILED;
}

/* Returns TRI_AGAIN only if a completion will bring a buffer back. */
static TRI_COLD tri_status_t add_buffers(tri_ib_link_t *link)
{
    tri_ib_context_t *context = link->context;
    tri_ib_lane_t *lane = &context->lanes[link->lane];
    const bool within_plan = lane->send_buffers < lane->settings.send_buffers;
    const size_t count = tri_ib_buffers_filling_pages(lane->settings.buffer_size,
                                                      within_plan ? BUFFERS_PER_BLOCK : 1);
    char text[TRI_IB_FAILURE_MAX];

    /* Peers that are outside MPI may hold them all, and must not stall the others. */
    if (!within_plan && link->buffers > 0) {
        return TRI_AGAIN;
    }
    pthread_mutex_lock(&context->setup_lock);
    lane->free_buffers = tri_ib_buffers_add(context, lane->settings.buffer_size, count);
    const int error = errno;
    atomic_store(&context->has_news, true);
    pthread_mutex_unlock(&context->setup_lock);

    if (NULL != lane->free_buffers) {
        lane->send_buffers += count;
        return TRI_OK;
    }
    if (lane->send_buffers > 0) {
        return TRI_AGAIN;
    }
    (void) tri_ib_describe_failure("registering send buffers", error, text, sizeof(text));
    tri_conn_fail(link->conn, "%s", text);
    return TRI_FAILED;
}

static tri_status_t send_buffered(tri_ib_link_t *link, tri_credit_header_t header,
                                  const struct iovec *iov, size_t iov_count, tri_op_t *op)
{
    tri_ib_lane_t *lane = &link->context->lanes[link->lane];
    tri_status_t status = link->buffers < lane->settings.send_buffers / LINK_SHARE ? TRI_OK
                                                                                   : TRI_AGAIN;

    if (TRI_OK == status && tri_unlikely(NULL == lane->free_buffers)) {
        status = add_buffers(link);
    }
    if (TRI_OK != status) {
        return status;
    }

    tri_ib_buffer_t *buffer = lane->free_buffers;
    struct ibv_sge piece = {(uintptr_t) buffer->data, sizeof(header), buffer->lkey};
    struct ibv_send_wr send = {.wr_id = (uintptr_t) buffer + TRI_IB_SEND,
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED};

    memcpy(buffer->data, &header, sizeof(header));
    for (size_t i = 0; i < iov_count; piece.length += (uint32_t) iov[i++].iov_len) {
        memcpy(buffer->data + piece.length, iov[i].iov_base, iov[i].iov_len);
    }
    buffer->link = link;
    buffer->op = op;
    buffer->retires = link->unsignalled + 1;
    status = tri_ib_post(link, &send, buffer->retires);
    if (tri_likely(TRI_OK == status)) {
        lane->free_buffers = buffer->next;
        link->buffers++;
    }
    return status;
}

TRI_INLINE tri_status_t send_inline(tri_ib_link_t *link, tri_credit_header_t header,
                                    const struct iovec *packet)
{
    struct ibv_sge pieces[] = {{(uintptr_t) &header, sizeof(header), 0},
                               {(uintptr_t) packet->iov_base, (uint32_t) packet->iov_len, 0}};
    struct ibv_send_wr send = {
        .sg_list = pieces, .num_sge = tri_count_of(pieces), .opcode = IBV_WR_SEND};

    return tri_ib_post_inline(link, &send);
}

TRI_INLINE tri_status_t transmit(tri_ib_link_t *link, const struct iovec *iov, size_t iov_count,
                                 tri_op_t *op)
{
    tri_status_t status = tri_ib_can_post(link, 1, TRI_IB_CONTROL_SLOTS);

    if (tri_unlikely(TRI_OK != status)) {
        return status;
    }
    if (NULL == op && tri_ib_was_offered_ring(link) && tri_ib_fits_frame(link->module, iov->iov_len)
        && tri_ib_ring_has_room(link)) {
        return tri_ib_ring_write(link, iov->iov_base, iov->iov_len);
    }
    if (link->needs_credits && link->sent == link->allowed && !tri_ib_find_credit(link)) {
        return TRI_AGAIN;
    }

    const tri_credit_header_t header = {link->granted,
                                        link->needs_credits ? tri_ib_credits_wanted(link) : 0};
    status = NULL == op && sizeof(header) + iov->iov_len <= link->module->max_inline
                 ? send_inline(link, header, iov)
                 : send_buffered(link, header, iov, iov_count, op);
    if (tri_likely(TRI_OK == status)) {
        link->sent++;
        link->asked = header.wanted;
        link->told = header.granted;
    }
    return status;
}

tri_status_t tri_ib_inject(tri_conn_t *conn, const void *packet, size_t length)
{
    return transmit(tri_ib_link_of(conn), &(struct iovec){(void *) packet, length}, 1, NULL);
}

tri_status_t tri_ib_send(tri_conn_t *conn, tri_op_t *op)
{
    return transmit(tri_ib_link_of(conn), op->iov, op->iov_count, op);
}
