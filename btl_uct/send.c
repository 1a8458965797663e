/* SPDX-License-Identifier: BSD-3-Clause */
/* Active messages: short, packed into UCT's buffer, or sent from where they lie. */
#include "btl_uct.h"

typedef struct pieces {
    const struct iovec *iov;
    size_t count;
} pieces_t;

static size_t pack(void *buffer, void *argument)
{
    const pieces_t *pieces = argument;
    size_t length = 0;

    for (size_t i = 0; i < pieces->count; length += pieces->iov[i++].iov_len) {
        memcpy((char *) buffer + length, pieces->iov[i].iov_base, pieces->iov[i].iov_len);
    }
    return length;
}

TRI_INLINE tri_status_t send_copy(tri_uct_conn_t *conn, const struct iovec *iov, size_t count)
{
    if (tri_unlikely(conn->is_broken)) {
        return tri_uct_refuse(conn);
    }
    if (1 == count && iov->iov_len <= tri_uct_conn_context(&conn->core)->max_short) {
        const uint64_t *words = iov->iov_base;
        return tri_uct_posted(conn, "uct_ep_am_short",
                              uct_ep_am_short(conn->ep, TRI_UCT_PACKET_ID, words[0], words + 1,
                                              (unsigned) (iov->iov_len - sizeof(*words))));
    }
    return tri_uct_posted(conn, "uct_ep_am_bcopy",
                          tri_uct_status_of(uct_ep_am_bcopy(conn->ep, TRI_UCT_PACKET_ID, pack,
                                                            &(pieces_t){iov, count}, 0)));
}

tri_status_t tri_uct_inject(tri_conn_t *core, const void *packet, size_t length)
{
    return send_copy(tri_uct_conn_of(core), &(struct iovec){(void *) packet, length}, 1);
}

tri_status_t tri_uct_inject_gathered(tri_conn_t *core, const struct iovec *iov, size_t count)
{
    return send_copy(tri_uct_conn_of(core), iov, count);
}

static tri_status_t send_in_place(tri_uct_conn_t *conn, tri_op_t *op, uct_completion_t *completion)
{
    uct_iov_t iov[tri_count_of(op->iov)];

    if (tri_unlikely(conn->is_broken)) {
        return tri_uct_refuse(conn);
    }
    for (size_t i = 0; i < op->iov_count; i++) {
        iov[i] = (uct_iov_t){op->iov[i].iov_base, op->iov[i].iov_len, UCT_MEM_HANDLE_NULL, 0, 1};
    }
    const ucs_status_t status = uct_ep_am_zcopy(conn->ep, TRI_UCT_PACKET_ID, NULL, 0, iov,
                                                op->iov_count, 0, completion);
    if (UCS_OK == status) {
        tri_uct_completed(completion);
    }
    return tri_uct_posted(conn, "uct_ep_am_zcopy", status);
}

tri_status_t tri_uct_send(tri_conn_t *core, tri_op_t *op)
{
    const tri_uct_context_t *context = tri_uct_conn_context(core);
    uct_completion_t *completion = tri_uct_request_begin(op, NULL);
    size_t length = 0;

    for (size_t i = 0; i < op->iov_count; i++) {
        length += op->iov[i].iov_len;
    }
    if (length >= context->zcopy_from) {
        return send_in_place(tri_uct_conn_of(core), op, completion);
    }

    const tri_status_t status = send_copy(tri_uct_conn_of(core), op->iov, op->iov_count);
    /* Destroying an endpoint discards what its device has yet to send. */
    const bool is_parting = core->said_goodbye || TRI_CONN_LEFT == core->state;
    if (TRI_OK == status && tri_unlikely(is_parting)
        && TRI_MEDIUM_RDMA == context->core.module->caps.medium) {
        tri_uct_end_after_flush(op);
    } else if (TRI_OK == status) {
        tri_uct_completed(completion);
    }
    return status;
}
