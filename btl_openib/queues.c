/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion and receive queues: made on first use, and grown as links are added. */
#include <errno.h>

#include "btl_openib.h"

enum {
    CHAIN_MAX = 32,
    COMPLETION_BYTES = 64, /* that a typical card pins for each entry */
    /* A queue that cannot be resized is made with slots, not buffers, for this many. */
    FIXED_QUEUE_PEERS = 64,
};

/* Posts a list to one of the two queues. On an error the list keeps what was not posted. */
int tri_ib_post_receives(struct ibv_srq *srq, struct ibv_qp *qp, tri_ib_buffer_t **buffers,
                         size_t size)
{
    struct ibv_recv_wr requests[CHAIN_MAX];
    struct ibv_sge pieces[CHAIN_MAX];

    while (NULL != *buffers) {
        struct ibv_recv_wr *refused = requests;
        tri_ib_buffer_t *buffer = *buffers;
        size_t count = 0;

        for (; NULL != buffer && count < CHAIN_MAX; buffer = buffer->next, count++) {
            pieces[count] = (struct ibv_sge){(uintptr_t) buffer->data, (uint32_t) size,
                                             buffer->lkey};
            requests[count] = (struct ibv_recv_wr){(uintptr_t) buffer + TRI_IB_RECEIVE,
                                                   &requests[count + 1], &pieces[count], 1};
        }
        requests[count - 1].next = NULL;

        const int error = NULL != srq ? ibv_post_srq_recv(srq, requests, &refused)
                                      : ibv_post_recv(qp, requests, &refused);
        *buffers = 0 == error ? buffer : (tri_ib_buffer_t *) (uintptr_t) refused->wr_id;
        if (0 != error) {
            return abs(error);
        }
    }
    return 0;
}

/* The queue has room for them, so a refusal can only be a passing one. */
int tri_ib_post_first_receives(struct ibv_srq *srq, struct ibv_qp *qp, tri_ib_buffer_t **buffers,
                               size_t size)
{
    int error = ENOMEM;

    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = tri_ib_post_receives(srq, qp, buffers, size);
    }
    return error;
}

static void create_srq(tri_ib_context_t *context, tri_ib_shard_t *shard, size_t peers)
{
    tri_ib_class_t *settings = &context->lanes[shard->lane].settings;
    const bool resizable = context->module->port.device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE;
    const size_t room_for = resizable ? 1 : tri_max(FIXED_QUEUE_PEERS, peers);
    const size_t size = tri_ib_shared_depth(settings, &context->module->limits, peers * room_for)
                        + room_for * tri_ib_peer_receives(settings, &context->module->limits);
    struct ibv_srq_init_attr attributes = {
        .attr = {(uint32_t) tri_min(size, context->module->limits.max_srq_wr), 1, 0}};

    shard->srq_size = attributes.attr.max_wr;
    shard->srq = ibv_create_srq(context->module->pd, &attributes);
    settings->shared = NULL != shard->srq;
}

static tri_ib_shard_t *create_shard(tri_ib_context_t *context, tri_lane_t lane, size_t peers)
{
    const tri_ib_class_t *settings = &context->lanes[lane].settings;
    tri_ib_shard_t *shard = calloc(1, sizeof(*shard));

    if (NULL == shard) {
        return NULL;
    }
    shard->lane = lane;
    shard->ordinal = NULL != context->lanes[lane].newest ? context->lanes[lane].newest->ordinal + 1
                                                         : 1;
    if (settings->shared) {
        create_srq(context, shard, peers);
    }
    const size_t links = context->module->can_resize_cq ? 1 : tri_max(FIXED_QUEUE_PEERS, peers);
    const size_t entries =
        tri_ib_shared_depth(settings, &context->module->limits, peers * links)
        + links * (tri_ib_peer_receives(settings, &context->module->limits) + TRI_IB_OPENING_POSTS);
    shard->cq_size = tri_ib_cq_wanted(settings, &context->module->limits, entries, links);
    shard->cq = ibv_create_cq(context->module->port.verbs, (int) shard->cq_size, shard,
                              context->completions, 0);
    if (NULL == shard->cq) {
        const int error = tri_ib_pinning_error(errno, shard->cq_size * COMPLETION_BYTES);
        if (NULL != shard->srq) {
            ibv_destroy_srq(shard->srq);
        }
        free(shard);
        errno = error;
        return NULL;
    }
    shard->next = atomic_load(&context->shards);
    atomic_store(&context->shards, shard);
    context->lanes[lane].newest = shard;
    return shard;
}

/* Doubles, since a resize moves the whole queue. */
static void grow_cq(const tri_ib_context_t *context, tri_ib_shard_t *shard, size_t wanted)
{
    const size_t size = tri_min(tri_max(wanted, 2 * shard->cq_size),
                                context->module->limits.max_cqe);

    if (wanted > shard->cq_size && 0 == ibv_resize_cq(shard->cq, (int) size)) {
        shard->cq_size = size;
    }
}

static bool grow_srq(const tri_ib_context_t *context, tri_ib_shard_t *shard, size_t wanted)
{
    struct ibv_srq_attr attributes = {.max_wr = (uint32_t) wanted};

    if (wanted > shard->srq_size && wanted <= context->module->limits.max_srq_wr
        && (context->module->port.device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE)
        && 0 == ibv_modify_srq(shard->srq, &attributes, IBV_SRQ_MAX_WR)) {
        shard->srq_size = wanted;
    }
    return shard->srq_size >= wanted;
}

/* Grows the shard for this many more receives and this many links in all. Returns the limit on
 * sends that would then hold, or 0 if they do not fit. */
static size_t make_room(const tri_ib_context_t *context, tri_ib_shard_t *shard, size_t more,
                        size_t links)
{
    const tri_ib_class_t *settings = &context->lanes[shard->lane].settings;
    const size_t receives = shard->receives + more;

    if (NULL != shard->srq && !grow_srq(context, shard, receives)) {
        return 0;
    }
    /* The posts that open a link complete only if they fail, but then need entries too. */
    const size_t entries = receives + links * TRI_IB_OPENING_POSTS;
    grow_cq(context, shard, tri_ib_cq_wanted(settings, &context->module->limits, entries, links));
    /* The limit can never fall, so sends that took most of the largest queue would shut out peers.
     */
    const size_t senders = tri_max(1, context->module->limits.max_cqe / 2 / TRI_IB_SEND_DEPTH);
    return tri_ib_send_limit(shard->cq_size, entries, tri_min(links, senders), shard->send_limit);
}

/* Posts them to the shared queue, or leaves them with the link until its queue pair is ready. */
static bool add_receives(tri_ib_link_t *link, size_t count)
{
    tri_ib_shard_t *shard = link->shard;
    const size_t size = tri_ib_buffer_size(link->context, link->lane);
    tri_ib_buffer_t *buffers = tri_ib_buffers_add(link->context, size, count);

    if (NULL == buffers) {
        return false;
    }
    shard->receives += count;
    if (NULL == shard->srq) {
        link->unposted = buffers;
        return true;
    }
    errno = tri_ib_post_first_receives(shard->srq, NULL, &buffers, size);
    return 0 == errno;
}

/* Where the device or the memory limit says no, the queue goes on at its old depth. */
static bool deepen(tri_ib_link_t *link, size_t peers)
{
    const tri_ib_context_t *context = link->context;
    tri_ib_shard_t *shard = link->shard;
    const size_t depth = tri_ib_shared_depth(&context->lanes[link->lane].settings,
                                             &context->module->limits, peers);
    /* So that all the lane's shards together still grow with the logarithm of the peers. */
    const size_t wanted = (depth + shard->ordinal - 1) / shard->ordinal;
    const size_t more = wanted > shard->shared_depth ? wanted - shard->shared_depth : 0;

    if (more > 0 && 0 != make_room(context, shard, more + link->reserve, shard->links + 1)
        && add_receives(link, more)) {
        shard->shared_depth += more;
    }
    return shard->shared_depth > 0;
}

static bool can_join(const tri_ib_context_t *context, tri_ib_shard_t *shard)
{
    const tri_ib_class_t *settings = &context->lanes[shard->lane].settings;
    return 0
           != make_room(context, shard, tri_ib_peer_receives(settings, &context->module->limits),
                        shard->links + 1);
}

const char *tri_ib_queues_admit(tri_ib_link_t *link)
{
    tri_ib_context_t *context = link->context;
    tri_ib_lane_t *lane = &context->lanes[link->lane];
    tri_ib_shard_t *shard = lane->newest;

    if (NULL == shard || !can_join(context, shard)) {
        shard = create_shard(context, link->lane, lane->links.count);
    }
    if (NULL == shard) {
        return "making a completion queue";
    }
    link->shard = shard;
    link->grants = NULL == shard->srq || !context->module->limits.retries_unready;
    link->reserve = (uint32_t) tri_ib_peer_receives(&lane->settings, &context->module->limits);
    link->granted = link->told = link->reserve;

    errno = ENOSPC;
    if (NULL != shard->srq && !deepen(link, lane->links.count)) {
        return "registering receive buffers";
    }
    const size_t send_limit = make_room(context, shard, link->reserve, shard->links + 1);
    if (0 == send_limit) {
        errno = ENOSPC;
        return "fitting a connection into the device's queues";
    }
    if (link->reserve > 0 && !add_receives(link, link->reserve)) {
        return "registering receive buffers";
    }
    shard->send_limit = send_limit;
    shard->links++;
    return NULL;
}

void tri_ib_queues_destroy(tri_ib_context_t *context)
{
    for (tri_ib_shard_t *shard = atomic_exchange(&context->shards, NULL), *next; NULL != shard;
         shard = next) {
        next = shard->next;
        if (NULL != shard->srq) {
            ibv_destroy_srq(shard->srq);
        }
        ibv_destroy_cq(shard->cq);
        free(shard);
    }
}
