/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking over what the event thread has made or learnt. */
#include "post.h"

static void adopt(tri_ib_context_t *context, tri_ib_link_t *link)
{
    link->conn = tri_conn_accept(&context->core, link->by_name.key, link->lane);
    if (NULL == link->conn) {
        tri_context_lacks_memory(&context->core, "a new peer");
    } else if (link->is_connected) {
        ((tri_ib_conn_t *) link->conn)->link = link;
        tri_map_insert(&context->links_by_qp, &link->by_qp, link->qp->qp_num);
        if (link->awaits_echo) {
            tri_ib_touch(link);
        }
    }
}

static void lose(tri_ib_link_t *link)
{
    const char *cause = tri_ib_failure_of(link);

    link->is_dead = true;
    if (!link->is_connected) {
        tri_conn_fail(link->conn, "%s", cause);
        return;
    }
    tri_conn_closed(link->conn, cause);
    /* Its loan goes back, its peer is told, and what is posted is flushed. */
    tri_ib_touch(link);
    if (NULL != link->id) {
        (void) rdma_disconnect(link->id);
    }
    (void) ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void tri_ib_link_broke(tri_ib_link_t *link, const char *what, const char *cause)
{
    pthread_mutex_lock(&link->context->setup_lock);
    tri_ib_link_down(link, "%s failed: %s", what, cause);
    pthread_mutex_unlock(&link->context->setup_lock);
    link->is_dead = true;
}

void tri_ib_abandon(tri_conn_t *conn)
{
    if (NULL != tri_ib_link_of(conn)) {
        tri_ib_link_broke(tri_ib_link_of(conn), "the peer", "it does not answer");
    }
}

/* Returns whether the link's news has been dealt with. */
static bool take_news(tri_ib_context_t *context, tri_ib_link_t *link, bool with_losses)
{
    if (NULL == link->conn) {
        adopt(context, link);
    }
    if (NULL != link->conn && link->is_connected) {
        tri_conn_ready(link->conn);
    }
    if (NULL != link->conn && TRI_IB_LINK_DOWN == link->state) {
        /* A goodbye may be among the completions that came before the loss. */
        if (!with_losses || !link->loss_is_known) {
            link->loss_is_known = true;
            return false;
        }
        lose(link);
    }
    return true;
}

int tri_ib_collect_news(tri_ib_context_t *context, bool with_losses)
{
    tri_counters_t *counters = &context->core.counters;
    int count = 0;

    pthread_mutex_lock(&context->setup_lock);
    for (tri_ib_link_t **at = &context->news, *link; NULL != (link = *at); count++) {
        link->has_news = !take_news(context, link, with_losses);
        if (link->has_news) {
            at = &link->next_news;
        } else {
            *at = link->next_news;
        }
    }
    if (NULL != context->device_failure) {
        tri_context_fail(&context->core, "the device reported: %s", context->device_failure);
    }
    counters->memory += context->uncounted_memory;
    counters->packets_dropped += context->uncounted_strangers;
    context->uncounted_memory = 0;
    context->uncounted_strangers = 0;
    atomic_store(&context->has_news, NULL != context->news);
    pthread_mutex_unlock(&context->setup_lock);
    return count;
}
