/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * CQ groups: completion and shared receive queues, created on first use. They are never resized,
 * because few drivers can do that, and Broadcom's frees the live queue if its kernel refuses. An
 * SRQ gets its buffers as QPs are added.
 */
#include <errno.h>

#include "extended.h"

enum {
    CHAIN_MAX = 32,
    COMPLETION_BYTES = 64, /* that a typical card pins for each entry */
    RESERVES_PER_BLOCK = 16,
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

bool tri_ib_srq_refill(tri_ib_context_t *context, tri_ib_cq_group_t *group)
{
    struct ibv_srq *srq = group->srq;

    if (NULL == srq || NULL == group->unposted) {
        return true;
    }
    tri_ib_driver_enter(context->module);
    const int error = tri_ib_post_receives(srq, NULL, &group->unposted,
                                           tri_ib_buffer_size(context, group->lane));
    tri_ib_driver_leave(context->module);
    if (0 == error) {
        group->unposted_count = 0;
    } else if (tri_ib_is_temporary(error)) {
        context->core.counters.retries++;
    } else {
        tri_worker_fail(&context->core, "posting a receive failed: %s", strerror(error));
    }
    return 0 == error;
}

static tri_ib_group_size_t next_group_size(const tri_ib_context_t *context,
                                           const tri_ib_lane_t *lane)
{
    static const tri_ib_group_size_t none = {.ordinal = 0};

    return tri_ib_group_after(&lane->settings, &context->module->limits,
                              NULL != lane->newest ? &lane->newest->size : &none);
}

/* If the device refuses, the lane's later peers get receive queues of their own. */
static struct ibv_srq *create_srq(tri_ib_context_t *context, tri_ib_lane_t *lane)
{
    struct ibv_srq_init_attr attributes = {
        .attr = {.max_wr = (uint32_t) next_group_size(context, lane).receives, .max_sge = 1}};
    struct ibv_srq *srq = ibv_create_srq(context->module->pd, &attributes);

    lane->settings.shared = NULL != srq;
    return srq;
}

static tri_ib_cq_group_t *cq_group_create(tri_ib_context_t *context, tri_lane_t index)
{
    tri_ib_lane_t *lane = &context->lanes[index];
    tri_ib_cq_group_t *group = calloc(1, sizeof(*group));
    int error = ENOSPC;

    if (NULL == group) {
        return NULL;
    }
    tri_ib_domain_open(context);
    group->lane = index;
    group->srq = lane->settings.shared ? create_srq(context, lane) : NULL;
    group->size = next_group_size(context, lane);
    if (0 == group->size.qps) {
        goto destroy_srq;
    }
    group->cq = tri_ib_cq_create(context->module, group->size.entries, group, context->completions,
                                 NULL != context->domain.td);
    if (NULL == group->cq.handle) {
        error = tri_ib_pinning_error(errno, group->size.entries * COMPLETION_BYTES);
        goto destroy_srq;
    }
    group->next = atomic_load(&context->cq_groups);
    atomic_store(&context->cq_groups, group);
    lane->newest = group;
    return group;

destroy_srq:
    if (NULL != group->srq) {
        ibv_destroy_srq(group->srq);
    }
    free(group);
    errno = error;
    return NULL;
}

/* Registers receive buffers and posts them. Fails with errno set. */
static tri_status_t srq_add_receives(tri_ib_context_t *context, tri_ib_cq_group_t *group,
                                     size_t count)
{
    const size_t size = tri_ib_buffer_size(context, group->lane);
    tri_ib_buffer_t *buffers = tri_ib_buffers_add(context, size, count);

    if (NULL == buffers) {
        return TRI_FAILED;
    }
    errno = tri_ib_post_first_receives(group->srq, NULL, &buffers, size);
    return 0 == errno ? TRI_OK : TRI_FAILED;
}

/* Deepens the SRQ for the lane's peers. If the memory limit prevents that, the SRQ keeps its depth.
 * Fails only if it has no shared receives at all. */
static tri_status_t srq_deepen(tri_ib_context_t *context, tri_ib_cq_group_t *group)
{
    const tri_ib_lane_t *lane = &context->lanes[group->lane];
    const size_t depth = group->shared_depth;
    const size_t wanted = tri_ib_group_depth(&lane->settings, &context->module->limits,
                                             &group->size, lane->qps.count);

    if (wanted > depth && TRI_OK == srq_add_receives(context, group, wanted - depth)) {
        group->shared_depth = wanted;
        group->unlent += wanted - depth;
    }
    return group->shared_depth > 0 ? TRI_OK : TRI_FAILED;
}

/* Posts receives for one more QP's dedicated credits. Receives cannot be taken back from an SRQ, so
 * those of a QP that has gone serve the next. Only iWARP cannot do without them. */
static tri_status_t srq_reserve(tri_ib_context_t *context, tri_ib_cq_group_t *group)
{
    if (group->qps < group->reserves || group->reserves == group->size.reserves) {
        return TRI_OK;
    }
    const size_t count = tri_min(tri_min(1 + group->reserves / 4, RESERVES_PER_BLOCK),
                                 group->size.reserves - group->reserves);
    const size_t receives = count * context->lanes[group->lane].settings.dedicated;

    if (TRI_OK == srq_add_receives(context, group, receives)) {
        group->reserves += count;
        return TRI_OK;
    }
    return context->module->port.is_iwarp ? TRI_FAILED : TRI_OK;
}

static tri_status_t qp_add_receives(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;
    const tri_ib_lane_t *lane = &context->lanes[qp->lane];

    if (NULL != qp->group->srq) {
        qp->rx.dedicated = (uint32_t) lane->settings.dedicated;
        return TRI_OK == srq_deepen(context, qp->group) ? srq_reserve(context, qp->group)
                                                        : TRI_FAILED;
    }
    /* They stay with the QP until it is connected. */
    qp->rx.dedicated = (uint32_t) tri_ib_dedicated(&lane->settings, lane->qps.count);
    qp->receives = tri_ib_buffers_add(context, lane->settings.buffer_size, qp->rx.dedicated);
    qp->unposted = qp->receives;
    return NULL != qp->receives ? TRI_OK : TRI_FAILED;
}

/* The earliest is the best, because it has the reserve. */
static tri_ib_cq_group_t *find_group_with_room(const tri_ib_qp_t *qp)
{
    tri_ib_cq_group_t *found = NULL;

    for (tri_ib_cq_group_t *group = atomic_load(&qp->context->cq_groups); NULL != group;
         group = group->next) {
        if (group->lane == qp->lane && group->qps < group->size.qps) {
            found = group;
        }
    }
    return found;
}

tri_status_t tri_ib_cq_group_add_qp(tri_ib_qp_t *qp, tri_ib_error_t *error)
{
    qp->group = find_group_with_room(qp);
    if (NULL == qp->group) {
        qp->group = cq_group_create(qp->context, qp->lane);
    }
    if (NULL == qp->group) {
        return tri_ib_error_set(error, "making a completion queue", errno);
    }
    errno = ENOSPC;
    if (TRI_OK != qp_add_receives(qp)) {
        return tri_ib_error_set(error, "registering receive buffers", errno);
    }
    qp->group->qps++;
    qp->is_in_group = true;
    return TRI_OK;
}

void tri_ib_cq_group_remove_qp(tri_ib_qp_t *qp)
{
    if (!qp->is_in_group) {
        return;
    }
    /* No completion comes for requests that were not signalled, or not flushed. */
    qp->group->sends -= (size_t) (int32_t) qp->queued;
    qp->group->qps--;
}

void tri_ib_cq_groups_destroy(tri_ib_context_t *context)
{
    for (tri_ib_cq_group_t *group = atomic_exchange(&context->cq_groups, NULL), *next;
         NULL != group; group = next) {
        next = group->next;
        if (NULL != group->srq) {
            ibv_destroy_srq(group->srq);
        }
        ibv_destroy_cq(group->cq.handle);
        free(group);
    }
}
