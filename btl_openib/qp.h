/* SPDX-License-Identifier: BSD-3-Clause */
/* The fast path of a queue pair: posting within the limits of its send queue and CQ. */
#ifndef TRI_IB_QP_H
#define TRI_IB_QP_H

#include <errno.h>

#include "extended.h"

enum {
    TRI_IB_SIGNAL_INTERVAL = 12, /* inline sends for each completion; the count must fit an id */
    TRI_IB_RECALL,               /* in place of such a count */
    TRI_IB_CONTROL_SLOTS = 2,    /* slots that data leaves free for credit messages */
};

_Static_assert((TRI_IB_RECALL + 1) * TRI_IB_WR_KINDS <= TRI_IB_QP_ALIGN,
               "a QP's address has room for a kind and a count");

/* These three need the context, not the setup lock. */
bool tri_ib_qp_poll_rtr(tri_ib_qp_t *qp);
TRI_COLD tri_status_t tri_ib_qp_check(tri_ib_qp_t *qp);
TRI_COLD tri_status_t tri_ib_post_failed(tri_ib_qp_t *qp, int error);

/* A dead QP is exempt, because its flush can complete requests that were never counted. */
static inline void tri_ib_assert_send_slots(TRI_UNUSED const tri_ib_qp_t *qp)
{
    tri_assert(qp->is_dead || qp->queued <= TRI_IB_SEND_DEPTH);
    tri_assert(qp->is_dead || qp->unsignalled <= qp->queued);
    tri_assert(qp->is_dead || qp->buffers.count <= qp->queued);
}

TRI_INLINE void tri_ib_qp_set_pending(tri_ib_qp_t *qp)
{
    if (!qp->is_pending) {
        qp->is_pending = true;
        qp->next_pending = qp->context->pending;
        qp->context->pending = qp;
    }
}

/* Returns 0 or an errno, although some drivers give a negative one. */
typedef int (*tri_ib_post_fn_t)(const tri_ib_qp_t *qp, struct ibv_send_wr *requests,
                                struct ibv_send_wr **refused);

/* For a QP that has not been handed over yet. It needs the setup lock. */
int tri_ib_post_rtr(const tri_ib_qp_t *qp, struct ibv_send_wr *requests,
                    struct ibv_send_wr **refused);

static inline int tri_ib_post_send(const tri_ib_qp_t *qp, struct ibv_send_wr *requests,
                                   struct ibv_send_wr **refused)
{
    tri_ib_queues_enter(qp->context);
    const int error = ibv_post_send(qp->handle, requests, refused);
    tri_ib_queues_leave(qp->context);
    return abs(error);
}

TRI_INLINE size_t tri_ib_free_slots(const tri_ib_qp_t *qp)
{
    return tri_min(TRI_IB_SEND_DEPTH - qp->queued, qp->group->size.sends - qp->group->sends);
}

/* Returns TRI_OK if there are send slots for `count` work requests and `spare` more. */
TRI_INLINE tri_status_t tri_ib_can_post(tri_ib_qp_t *qp, size_t count, size_t spare)
{
    if (tri_unlikely(qp->is_dead || !qp->rtr_is_done)) {
        const tri_status_t status = tri_ib_qp_check(qp);
        if (TRI_OK != status) {
            return status;
        }
    }
    return tri_likely(tri_ib_free_slots(qp) >= count + spare) ? TRI_OK : TRI_AGAIN;
}

/* Only the completion of a later request frees the slot of an unsignalled one. So when the CQ is
 * getting full, signal every request, or an idle QP would hold slots that others need. */
TRI_INLINE bool tri_ib_must_signal(const tri_ib_qp_t *qp)
{
    return qp->unsignalled + 1 >= TRI_IB_SIGNAL_INTERVAL
           || qp->group->sends >= qp->group->size.sends / 4;
}

/* Returns the slots that a signalled inline request frees. The number is capped, because a refused
 * chain or a run of puts can leave more unsignalled requests than an id can count. */
TRI_INLINE uint32_t tri_ib_inline_retires(const tri_ib_qp_t *qp)
{
    return (uint32_t) tri_min(qp->unsignalled + 1, TRI_IB_SIGNAL_INTERVAL);
}

TRI_INLINE uint64_t tri_ib_id_with_count(const tri_ib_qp_t *qp, uint64_t count)
{
    return (uintptr_t) qp + count * TRI_IB_WR_KINDS + TRI_IB_INLINE;
}

/* The id of a request that has no buffer or operation behind it. */
TRI_INLINE uint64_t tri_ib_inline_id(const tri_ib_qp_t *qp, bool signalled)
{
    return tri_ib_id_with_count(qp, signalled ? tri_ib_inline_retires(qp) : 0);
}

/* `retires` is the number of slots that the last request's completion will free. */
TRI_INLINE void tri_ib_count_posted(tri_ib_qp_t *qp, uint32_t count, uint32_t retires)
{
    qp->queued += count;
    qp->group->sends += count;
    qp->unsignalled += count - retires;
}

TRI_INLINE uint32_t tri_ib_retires_of(uint64_t inline_id)
{
    return inline_id % TRI_IB_QP_ALIGN / TRI_IB_WR_KINDS;
}

/* A software device can queue a request and then fail to ring its doorbell. Such a request may yet
 * be flushed, so it counts as posted, and its connection as failed. */
TRI_INLINE tri_status_t tri_ib_post_chain(tri_ib_qp_t *qp, struct ibv_send_wr *requests,
                                          uint32_t count, uint32_t retires)
{
    struct ibv_send_wr *refused = NULL;
    const int error = tri_ib_post_send(qp, requests, &refused);

    if (tri_unlikely(0 != error)) {
        if (NULL != refused) {
            tri_ib_count_posted(qp, (uint32_t) (refused - requests), 0);
            return tri_ib_post_failed(qp, error);
        }
        tri_link_broken(qp->link, "the queue pair is not connected: %s", strerror(error));
    }
    tri_ib_count_posted(qp, count, retires);
    return TRI_OK;
}

TRI_INLINE tri_status_t tri_ib_post(tri_ib_qp_t *qp, struct ibv_send_wr *request, uint32_t retires)
{
    return tri_ib_post_chain(qp, request, 1, retires);
}

/* Gives the request its id and its flags, and posts it. */
TRI_INLINE tri_status_t tri_ib_post_inline(tri_ib_qp_t *qp, tri_ib_inline_t *post)
{
    const bool signalled = tri_ib_must_signal(qp);
    const uint32_t retires = signalled ? tri_ib_inline_retires(qp) : 0;

    post->id = tri_ib_id_with_count(qp, retires);
    post->flags = signalled ? IBV_SEND_SIGNALED : 0;
    if (NULL == qp->extended) {
        tri_ib_joined_t joined;

        tri_ib_inline_join(post, &joined);
        return tri_ib_post(qp, &joined.request, retires);
    }
    tri_ib_queues_enter(qp->context);
    const int error = tri_ib_inline_post_extended(qp->extended, post);
    tri_ib_queues_leave(qp->context);
    if (tri_unlikely(0 != error)) {
        return tri_ib_post_failed(qp, error);
    }
    tri_ib_count_posted(qp, 1, retires);
    return TRI_OK;
}

#endif
