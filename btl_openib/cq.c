/* SPDX-License-Identifier: BSD-3-Clause */
/* CQ groups: completion and shared receive queues, created on first use and grown as QPs are
 * added. */
#include <errno.h>

#include "btl_openib.h"

enum {
    CHAIN_MAX = 32,
    COMPLETION_BYTES = 64, /* that a typical card pins for each entry */
    /* A queue that cannot be resized is created with entries, but not buffers, for this many
     * peers. */
    FIXED_QUEUE_PEERS = 64,
};

/* Posts a list of buffers to `srq`, or to `handle` if `srq` is NULL. After an error, the list holds
 * the buffers that were not posted. */
int tri_ib_post_receives(struct ibv_srq *srq, struct ibv_qp *handle, tri_ib_buffer_t **buffers,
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
                                      : ibv_post_recv(handle, requests, &refused);
        *buffers = 0 == error ? buffer : (tri_ib_buffer_t *) (uintptr_t) refused->wr_id;
        if (0 != error) {
            return abs(error);
        }
    }
    return 0;
}

/* The queue has room for these receives, so a refused post is temporary and is repeated. */
int tri_ib_post_first_receives(struct ibv_srq *srq, struct ibv_qp *handle,
                               tri_ib_buffer_t **buffers, size_t size)
{
    int error = ENOMEM;

    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = tri_ib_post_receives(srq, handle, buffers, size);
    }
    return error;
}

static void create_srq(tri_ib_context_t *context, tri_ib_cq_group_t *group, size_t peers)
{
    tri_ib_class_t *settings = &context->lanes[group->lane].settings;
    const bool resizable = context->module->port.device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE;
    const size_t room_for = resizable ? 1 : tri_max(FIXED_QUEUE_PEERS, peers);
    const size_t size = tri_ib_shared_depth(settings, &context->module->limits, peers * room_for)
                        + room_for * tri_ib_peer_receives(settings, &context->module->limits);
    struct ibv_srq_init_attr attributes = {
        .attr = {(uint32_t) tri_min(size, context->module->limits.max_srq_wr), 1, 0}};

    group->srq_size = attributes.attr.max_wr;
    group->srq = ibv_create_srq(context->module->pd, &attributes);
    settings->shared = NULL != group->srq;
}

static tri_ib_cq_group_t *cq_group_create(tri_ib_context_t *context, tri_lane_t lane, size_t peers)
{
    const tri_ib_class_t *settings = &context->lanes[lane].settings;
    tri_ib_cq_group_t *group = calloc(1, sizeof(*group));
    int error;

    if (NULL == group) {
        return NULL;
    }
    group->lane = lane;
    group->ordinal = NULL != context->lanes[lane].newest ? context->lanes[lane].newest->ordinal + 1
                                                         : 1;
    if (settings->shared) {
        create_srq(context, group, peers);
    }
    const size_t qps = context->module->can_resize_cq ? 1 : tri_max(FIXED_QUEUE_PEERS, peers);
    const size_t entries =
        tri_ib_shared_depth(settings, &context->module->limits, peers * qps)
        + qps * (tri_ib_peer_receives(settings, &context->module->limits) + TRI_IB_RTR_POSTS);
    group->cq_size = tri_ib_cq_wanted(settings, &context->module->limits, entries, qps);
    group->cq = ibv_create_cq(context->module->port.verbs, (int) group->cq_size, group,
                              context->completions, 0);
    if (NULL == group->cq) {
        error = tri_ib_pinning_error(errno, group->cq_size * COMPLETION_BYTES);
        goto destroy_srq;
    }
    group->next = atomic_load(&context->cq_groups);
    atomic_store(&context->cq_groups, group);
    context->lanes[lane].newest = group;
    return group;

destroy_srq:
    if (NULL != group->srq) {
        ibv_destroy_srq(group->srq);
    }
    free(group);
    errno = error;
    return NULL;
}

/* At least doubles the CQ, because each resize copies the whole queue. */
static void grow_cq(const tri_ib_context_t *context, tri_ib_cq_group_t *group, size_t wanted)
{
    const size_t size = tri_min(tri_max(wanted, 2 * group->cq_size),
                                context->module->limits.max_cqe);

    if (wanted > group->cq_size && 0 == ibv_resize_cq(group->cq, (int) size)) {
        group->cq_size = size;
    }
}

static tri_status_t grow_srq(const tri_ib_context_t *context, tri_ib_cq_group_t *group,
                             size_t wanted)
{
    struct ibv_srq_attr attributes = {.max_wr = (uint32_t) wanted};

    if (wanted > group->srq_size && wanted <= context->module->limits.max_srq_wr
        && (context->module->port.device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE)
        && 0 == ibv_modify_srq(group->srq, &attributes, IBV_SRQ_MAX_WR)) {
        group->srq_size = wanted;
    }
    return group->srq_size >= wanted ? TRI_OK : TRI_FAILED;
}

/* Grows the CQ group for this many more receives and this many QPs in all. Returns the limit on
 * sends that would then hold, or 0 if they do not fit. */
static size_t cq_group_grow(const tri_ib_context_t *context, tri_ib_cq_group_t *group, size_t more,
                            size_t qps)
{
    const tri_ib_class_t *settings = &context->lanes[group->lane].settings;
    const size_t receives = group->receives + more;

    if (NULL != group->srq && TRI_OK != grow_srq(context, group, receives)) {
        return 0;
    }
    /* RTR requests complete only if they fail, but then they need CQ entries too. */
    const size_t entries = receives + qps * TRI_IB_RTR_POSTS;
    grow_cq(context, group, tri_ib_cq_wanted(settings, &context->module->limits, entries, qps));
    /* The send limit can never be lowered. Cap it at half of the largest CQ, to leave room for
     * later peers. */
    const size_t senders = tri_max(1, context->module->limits.max_cqe / 2 / TRI_IB_SEND_DEPTH);
    return tri_ib_send_limit(group->cq_size, entries, tri_min(qps, senders), group->send_limit);
}

/* Registers receive buffers and posts them to the SRQ. Without an SRQ, they stay with the QP until
 * it is connected. */
static tri_status_t add_receives(tri_ib_qp_t *qp, size_t count)
{
    tri_ib_cq_group_t *group = qp->group;
    const size_t size = tri_ib_buffer_size(qp->context, qp->lane);
    tri_ib_buffer_t *buffers = tri_ib_buffers_add(qp->context, size, count);

    if (NULL == buffers) {
        return TRI_FAILED;
    }
    group->receives += count;
    if (NULL == group->srq) {
        qp->receives = buffers;
        qp->unposted = buffers;
        return TRI_OK;
    }
    errno = tri_ib_post_first_receives(group->srq, NULL, &buffers, size);
    return 0 == errno ? TRI_OK : TRI_FAILED;
}

/* Deepens the SRQ for this many peers. If the device or the memory limit prevents that, the SRQ
 * keeps its depth. Fails only if the SRQ has no shared receives at all. */
static tri_status_t srq_deepen(tri_ib_qp_t *qp, size_t peers)
{
    const tri_ib_context_t *context = qp->context;
    tri_ib_cq_group_t *group = qp->group;
    const size_t depth = tri_ib_shared_depth(&context->lanes[qp->lane].settings,
                                             &context->module->limits, peers);
    /* Divide by the ordinal, so that the lane's groups together grow with the logarithm of the
     * peers. */
    const size_t wanted = (depth + group->ordinal - 1) / group->ordinal;
    const size_t more = wanted > group->shared_depth ? wanted - group->shared_depth : 0;

    if (more > 0 && 0 != cq_group_grow(context, group, more + qp->dedicated, group->qps + 1)) {
        if (TRI_OK == add_receives(qp, more)) {
            group->shared_depth += more;
        }
    }
    return group->shared_depth > 0 ? TRI_OK : TRI_FAILED;
}

static bool cq_group_has_room(const tri_ib_context_t *context, tri_ib_cq_group_t *group)
{
    const tri_ib_class_t *settings = &context->lanes[group->lane].settings;
    return 0
           != cq_group_grow(context, group,
                            tri_ib_peer_receives(settings, &context->module->limits),
                            group->qps + 1);
}

static void join_group(tri_ib_qp_t *qp, tri_ib_cq_group_t *group, uint32_t dedicated)
{
    qp->group = group;
    qp->issues_credits = NULL == group->srq || !qp->module->limits.retries_unready;
    qp->dedicated = dedicated;
    qp->credit_limit = dedicated;
    qp->advertised = dedicated;
}

/* Queues cannot shrink, and receives cannot be taken back from an SRQ. So a QP's share of both
 * stays, for the next QP. */
void tri_ib_cq_group_remove_qp(tri_ib_qp_t *qp)
{
    if (!qp->is_in_group) {
        return;
    }
    /* No completion comes for requests that were not signalled, or not flushed. */
    qp->group->sends -= (size_t) (int32_t) qp->queued;
    qp->group->vacancies++;
    if (NULL != qp->receives) {
        qp->group->receives -= qp->dedicated;
    }
}

static tri_ib_cq_group_t *find_vacancy(const tri_ib_qp_t *qp)
{
    tri_ib_cq_group_t *group = atomic_load(&qp->context->cq_groups);

    while (NULL != group && (group->lane != qp->lane || 0 == group->vacancies)) {
        group = group->next;
    }
    return group;
}

static tri_status_t fill_vacancy(tri_ib_qp_t *qp, tri_ib_cq_group_t *group, tri_ib_error_t *error)
{
    join_group(qp, group, group->dedicated);
    if (NULL == group->srq && qp->dedicated > 0 && TRI_OK != add_receives(qp, qp->dedicated)) {
        return tri_ib_error_set(error, "registering receive buffers", errno);
    }
    group->vacancies--;
    qp->is_in_group = true;
    return TRI_OK;
}

tri_status_t tri_ib_cq_group_add_qp(tri_ib_qp_t *qp, tri_ib_error_t *error)
{
    tri_ib_context_t *context = qp->context;
    tri_ib_lane_t *lane = &context->lanes[qp->lane];
    tri_ib_cq_group_t *group = find_vacancy(qp);

    if (NULL != group) {
        return fill_vacancy(qp, group, error);
    }
    group = lane->newest;
    if (NULL == group || !cq_group_has_room(context, group)) {
        group = cq_group_create(context, qp->lane, lane->qps.count);
    }
    if (NULL == group) {
        return tri_ib_error_set(error, "making a completion queue", errno);
    }
    join_group(qp, group,
               (uint32_t) tri_ib_peer_receives(&lane->settings, &context->module->limits));

    errno = ENOSPC;
    if (NULL != group->srq && TRI_OK != srq_deepen(qp, lane->qps.count)) {
        return tri_ib_error_set(error, "registering receive buffers", errno);
    }
    const size_t send_limit = cq_group_grow(context, group, qp->dedicated, group->qps + 1);
    if (0 == send_limit) {
        return tri_ib_error_set(error, "fitting a connection into the device's queues", ENOSPC);
    }
    if (qp->dedicated > 0 && TRI_OK != add_receives(qp, qp->dedicated)) {
        return tri_ib_error_set(error, "registering receive buffers", errno);
    }
    tri_assert(send_limit >= group->send_limit);
    tri_assert(group->receives + send_limit <= group->cq_size);
    group->send_limit = send_limit;
    group->dedicated = qp->dedicated;
    group->qps++;
    qp->is_in_group = true;
    return TRI_OK;
}

void tri_ib_cq_groups_destroy(tri_ib_context_t *context)
{
    for (tri_ib_cq_group_t *group = atomic_exchange(&context->cq_groups, NULL), *next;
         NULL != group; group = next) {
        next = group->next;
        if (NULL != group->srq) {
            ibv_destroy_srq(group->srq);
        }
        ibv_destroy_cq(group->cq);
        free(group);
    }
}
