/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking over what the event thread has made or learnt. */
#include "post.h"

static void adopt(tri_ib_module_t *module, tri_ib_link_t *link)
{
    link->conn = tri_conn_accept(&module->context, link->by_name.key, link->lane);
    if (NULL == link->conn) {
        tri_context_fail(&module->context, "out of memory for a new peer");
    } else if (link->is_connected) {
        ((tri_ib_conn_t *) link->conn)->link = link;
        tri_map_insert(&module->links_by_qp, &link->by_qp, link->qp->qp_num);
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
    pthread_mutex_lock(&link->module->setup_lock);
    tri_ib_link_down(link, "%s failed: %s", what, cause);
    pthread_mutex_unlock(&link->module->setup_lock);
    link->is_dead = true;
}

/* Returns whether the link's news has been dealt with. */
static bool take_news(tri_ib_module_t *module, tri_ib_link_t *link, bool with_losses)
{
    if (NULL == link->conn) {
        adopt(module, link);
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

int tri_ib_collect_news(tri_ib_module_t *module, bool with_losses)
{
    tri_counters_t *counters = &module->context.counters;
    int count = 0;

    pthread_mutex_lock(&module->setup_lock);
    for (tri_ib_link_t **at = &module->news, *link; NULL != (link = *at); count++) {
        link->has_news = !take_news(module, link, with_losses);
        if (link->has_news) {
            at = &link->next_news;
        } else {
            *at = link->next_news;
        }
    }
    if (NULL != module->device_failure) {
        tri_context_fail(&module->context, "the device reported: %s", module->device_failure);
    }
    counters->memory += module->uncounted_memory;
    counters->packets_dropped += module->uncounted_strangers;
    module->uncounted_memory = 0;
    module->uncounted_strangers = 0;
    atomic_store(&module->has_news, NULL != module->news);
    pthread_mutex_unlock(&module->setup_lock);
    return count;
}
