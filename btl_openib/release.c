/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Destroying a queue pair while its context goes on.
 *
 * Completions name a QP, its buffers and its control block by their addresses, and some drivers
 * discard those of a QP that is destroyed. So a released QP stays in the event queue while it is
 * flushed, destroyed and freed, and the CQ must have been empty before each of the last two steps.
 */
#include "credits.h"
#include "eager_rdma.h"

void tri_ib_qp_release(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;

    if (NULL != qp->link && qp->is_connected) {
        tri_map_remove(&context->qps_by_number, &qp->by_number);
    }
    if (qp == context->last_source) {
        context->last_source = NULL;
    }
    qp->link = NULL;
    qp->is_dead = true;
    qp->release = TRI_IB_RELEASED;
    tri_ib_qp_fence(qp);
    tri_ib_ring_destroy(qp);
    tri_ib_qp_make_old(qp);
    tri_ib_qp_queue_event(qp);
}

void tri_ib_disconnect(tri_link_t *link)
{
    tri_ib_context_t *context = tri_ib_context_of(link->worker);
    tri_ib_lane_t *lane = &context->lanes[tri_link_lane(link)];
    const tri_name_t name = tri_link_peer(link);

    ((tri_ib_link_t *) link)->qp = NULL;
    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_qp_t *newest = tri_ib_qp_named(tri_map_find(&lane->qps, name));
    if (NULL != newest
        && (tri_link_has_ended(link) || tri_epoch_after(tri_link_epoch(link), newest->epoch))) {
        tri_ib_qp_make_old(newest);
    } else if (NULL != newest) {
        (void) tri_link_accept(&context->core, name, newest->lane, newest->epoch);
    }
    for (tri_map_node_t *node = tri_map_find(&lane->old_qps, name); NULL != node;
         node = node->next) {
        if (name == node->key && TRI_IB_IN_USE == tri_ib_qp_named(node)->release) {
            tri_ib_qp_release(tri_ib_qp_named(node));
        }
    }
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);
}

/* On iWARP, destroying an unanswered request blocks until the peer answers it. */
static bool qp_awaits_rdmacm(const tri_ib_qp_t *qp)
{
    return (TRI_IB_QP_CONNECTING == qp->state && NULL != qp->id) || NULL != qp->abandoned
           || qp == atomic_load(&qp->context->qp_in_connect);
}

static void qp_destroy_if_flushed(tri_ib_qp_t *qp)
{
    if (tri_ib_siw_flushes_wrongly(qp->module)) {
        tri_ib_qp_fail_leftovers(qp);
    }
    if (0 == qp->buffers.count && !qp->is_pending) {
        tri_ib_qp_destroy_handle(qp);
        qp->release = TRI_IB_DESTROYED;
    }
}

bool tri_ib_qp_advance_release(tri_ib_qp_t *qp, bool cq_was_empty)
{
    if (TRI_IB_DESTROYED == qp->release) {
        /* The next QP gets credits for the receives that this one has used. */
        return cq_was_empty && !qp->is_pending
               && (NULL == qp->group || tri_ib_srq_refill(qp->context, qp->group));
    }
    if (TRI_IB_RELEASED == qp->release && !qp_awaits_rdmacm(qp)) {
        /* Its connect may have ended only since it was released. */
        tri_ib_qp_down(qp, "it was released");
        tri_ib_qp_fence(qp);
        qp->release = TRI_IB_FLUSHING;
    } else if (TRI_IB_FLUSHING == qp->release && cq_was_empty) {
        qp_destroy_if_flushed(qp);
    }
    return false;
}

void tri_ib_qp_free(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;

    tri_map_remove(&context->lanes[qp->lane].old_qps, &qp->by_name);
    tri_ib_credits_close(qp);
    tri_ib_cq_group_remove_qp(qp);
    if (NULL != qp->receives) {
        tri_ib_buffers_free(context, qp->receives);
    }
    if (NULL != qp->ring_mr) {
        tri_ib_writable_free(context, qp->ring_mr);
    }
    free(qp->failure);
    if (NULL == qp->ctrl) {
        context->uncounted_memory -= sizeof(*qp);
        free(qp);
        return;
    }
    qp->next_event = context->spare_qps;
    context->spare_qps = qp;
}
