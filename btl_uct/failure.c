/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Failed endpoints. A peer that has finalized breaks ours too, and its goodbye may still be among
 * the packets that we have not read. So the core hears of a failure only after those.
 */
#include "btl_uct.h"

/* For a context whose other peers never leave it idle. */
enum { POLLS_BEFORE_REPORT = 4096 };

static void note_trouble(tri_uct_conn_t *conn, const char *what, const char *cause)
{
    if (!conn->is_broken && asprintf(&conn->trouble, "%s failed: %s", what, cause) < 0) {
        conn->trouble = NULL;
    }
    conn->is_broken = true;
}

static void list_as_broken(tri_uct_conn_t *conn, bool fails_work)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);

    conn->has_failed_work |= fails_work;
    if (!conn->is_listed) {
        conn->is_listed = true;
        conn->next_broken = context->broken;
        context->broken = conn;
    }
}

void tri_uct_break(tri_uct_conn_t *conn, const char *what, const char *cause)
{
    note_trouble(conn, what, cause);
    list_as_broken(conn, true);
}

/* The work waits in the backlog, and fails with the connection. */
tri_status_t tri_uct_refuse(tri_uct_conn_t *conn)
{
    list_as_broken(conn, true);
    return TRI_AGAIN;
}

tri_status_t tri_uct_post_failed(tri_uct_conn_t *conn, const char *call, ucs_status_t status)
{
    note_trouble(conn, call, ucs_status_string(status));
    return tri_uct_refuse(conn);
}

/* What the peer has not confirmed may be lost. But a TCP peer cannot send, not even its goodbye,
 * until our progress has accepted it, so one that we never heard from may simply have finalized. */
ucs_status_t tri_uct_endpoint_failed(void *argument, uct_ep_h ep, ucs_status_t status)
{
    tri_uct_context_t *context = argument;
    tri_map_node_t *node = tri_map_find(&context->conns_by_ep, (uintptr_t) ep);

    if (NULL != node) {
        tri_uct_conn_t *conn = tri_container_of(node, tri_uct_conn_t, by_ep);

        note_trouble(conn, "the endpoint", ucs_status_string(status));
        list_as_broken(conn, conn->core.sent != conn->core.confirmed
                                 && (conn->core.has_heard
                                     || TRI_MEDIUM_TCP != context->core.module->caps.medium));
    }
    return UCS_OK;
}

void tri_uct_abandon(tri_conn_t *core)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(core);
    const bool was_working = !conn->is_broken;

    note_trouble(conn, "the peer", "it does not answer");
    if (was_working && core->posted > 0) {
        (void) uct_ep_flush(conn->ep, UCT_FLUSH_FLAG_CANCEL, NULL);
    }
}

int tri_uct_report_broken(tri_uct_context_t *context, int events)
{
    int count = 0;

    if (events > 0 && ++context->polls_since_break < POLLS_BEFORE_REPORT) {
        return 0;
    }
    context->polls_since_break = 0;
    for (tri_uct_conn_t *conn; NULL != (conn = context->broken); count++) {
        context->broken = conn->next_broken;
        conn->is_listed = false;
        if (conn->has_failed_work) {
            tri_conn_fail(&conn->core, "%s", tri_uct_trouble_of(conn));
        } else {
            tri_conn_closed(&conn->core, tri_uct_trouble_of(conn));
        }
    }
    return count;
}
