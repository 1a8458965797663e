/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting to a send queue, within what it and its completion queue hold. */
#ifndef TRI_IB_POST_H
#define TRI_IB_POST_H

#include <errno.h>

#include "btl_openib.h"

enum {
    TRI_IB_SIGNAL_INTERVAL = 12, /* inline sends for each completion; the count must fit an id */
    TRI_IB_CONTROL_SLOTS = 2,    /* that data leaves free for grants and requests */
};

_Static_assert((TRI_IB_SIGNAL_INTERVAL + 1) * TRI_IB_REQUEST_KINDS <= TRI_IB_LINK_ALIGN,
               "a link's address has room for a kind and a count");

TRI_COLD tri_status_t tri_ib_link_check(tri_ib_link_t *link);
TRI_COLD tri_status_t tri_ib_post_failed(tri_ib_link_t *link, int error);

/* Returns 0 or an errno. Some drivers give a negative one. */
TRI_INLINE int tri_ib_post_send(const tri_ib_link_t *link, struct ibv_send_wr *requests,
                                struct ibv_send_wr **refused)
{
    tri_ib_driver_enter(link->module);
    const int error = ibv_post_send(link->qp, requests, refused);
    tri_ib_driver_leave(link->module);
    return abs(error);
}

TRI_INLINE size_t tri_ib_free_slots(const tri_ib_link_t *link)
{
    const size_t limit = atomic_load_explicit(&link->shard->send_limit, memory_order_relaxed);
    return tri_min(TRI_IB_SEND_DEPTH - link->queued, limit - link->shard->sends);
}

/* Whether this many work requests can be posted, and as many more as `spare`. */
TRI_INLINE tri_status_t tri_ib_can_post(tri_ib_link_t *link, size_t count, size_t spare)
{
    if (tri_unlikely(link->is_dead || !link->is_open)) {
        const tri_status_t status = tri_ib_link_check(link);
        if (TRI_OK != status) {
            return status;
        }
    }
    return tri_likely(tri_ib_free_slots(link) >= count + spare) ? TRI_OK : TRI_AGAIN;
}

/* Slots are freed only by a later request's completion. Where the completion queue is what limits
 * sends, an idle link must not sit on any. */
TRI_INLINE bool tri_ib_must_signal(const tri_ib_link_t *link)
{
    const size_t limit = atomic_load_explicit(&link->shard->send_limit, memory_order_relaxed);
    return link->unsignalled + 1 >= TRI_IB_SIGNAL_INTERVAL || link->shard->sends >= limit / 4;
}

/* A refused chain of writes can leave more unsignalled than an id can count. */
TRI_INLINE uint32_t tri_ib_inline_retires(const tri_ib_link_t *link)
{
    return (uint32_t) tri_min(link->unsignalled + 1, TRI_IB_SIGNAL_INTERVAL);
}

/* The id of a request that has no buffer or operation behind it. */
TRI_INLINE uint64_t tri_ib_inline_id(const tri_ib_link_t *link, bool signalled)
{
    const uint64_t retires = signalled ? tri_ib_inline_retires(link) : 0;
    return (uintptr_t) link + retires * TRI_IB_REQUEST_KINDS + TRI_IB_INLINE;
}

/* `retires` is the number of slots that the last request's completion will free. */
TRI_INLINE void tri_ib_count_posted(tri_ib_link_t *link, uint32_t count, uint32_t retires)
{
    link->queued += count;
    link->shard->sends += count;
    link->unsignalled += count - retires;
}

TRI_INLINE uint32_t tri_ib_retires_of(uint64_t inline_id)
{
    return inline_id % TRI_IB_LINK_ALIGN / TRI_IB_REQUEST_KINDS;
}

/* A software device can queue a request and then fail to ring its doorbell. Such a request may yet
 * be flushed, so it counts as posted, and its connection as failed. */
TRI_INLINE tri_status_t tri_ib_post_chain(tri_ib_link_t *link, struct ibv_send_wr *requests,
                                          uint32_t count, uint32_t retires)
{
    struct ibv_send_wr *refused = NULL;
    const int error = tri_ib_post_send(link, requests, &refused);

    if (tri_unlikely(0 != error)) {
        if (NULL != refused) {
            tri_ib_count_posted(link, (uint32_t) (refused - requests), 0);
            return tri_ib_post_failed(link, error);
        }
        tri_conn_fail(link->conn, "the queue pair is not connected: %s", strerror(error));
    }
    tri_ib_count_posted(link, count, retires);
    return TRI_OK;
}

TRI_INLINE tri_status_t tri_ib_post(tri_ib_link_t *link, struct ibv_send_wr *request,
                                    uint32_t retires)
{
    return tri_ib_post_chain(link, request, 1, retires);
}

/* Gives the request its id and its flags. */
TRI_INLINE void tri_ib_make_inline(const tri_ib_link_t *link, struct ibv_send_wr *request)
{
    const bool signalled = tri_ib_must_signal(link);

    request->wr_id = tri_ib_inline_id(link, signalled);
    request->send_flags = IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0);
}

TRI_INLINE tri_status_t tri_ib_post_inline(tri_ib_link_t *link, struct ibv_send_wr *request)
{
    tri_ib_make_inline(link, request);
    return tri_ib_post(link, request, tri_ib_retires_of(request->wr_id));
}

#endif
