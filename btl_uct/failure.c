/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Failed endpoints. A peer that has finalized breaks ours too, and its goodbye may still be among
 * the packets that we have not read. So the core hears of a failure only after those.
 */
#include "btl_uct.h"

/* For a module whose other peers never leave it idle. */
enum { POLLS_BEFORE_REPORT = 4096 };

void tri_uct_break(tri_uct_conn_t *conn, const char *what, const char *cause)
{
    tri_uct_module_t *module = tri_uct_module_of(&conn->core);

    if (conn->is_broken) {
        return;
    }
    conn->is_broken = true;
    if (asprintf(&conn->trouble, "%s failed: %s", what, cause) < 0) {
        conn->trouble = NULL;
    }
    conn->next_broken = module->broken;
    module->broken = conn;
}

/* The work waits in the backlog, and fails with the connection. */
tri_status_t tri_uct_post_failed(tri_uct_conn_t *conn, const char *call, ucs_status_t status)
{
    tri_uct_break(conn, call, ucs_status_string(status));
    return TRI_AGAIN;
}

ucs_status_t tri_uct_endpoint_failed(void *module, uct_ep_h ep, ucs_status_t status)
{
    tri_map_node_t *node = tri_map_find(&((tri_uct_module_t *) module)->conns_by_ep,
                                        (uintptr_t) ep);

    if (NULL != node) {
        tri_uct_break(tri_container_of(node, tri_uct_conn_t, by_ep), "the endpoint",
                      ucs_status_string(status));
    }
    return UCS_OK;
}

int tri_uct_report_broken(tri_uct_module_t *module, int events)
{
    int count = 0;

    if (events > 0 && ++module->polls_since_break < POLLS_BEFORE_REPORT) {
        return 0;
    }
    module->polls_since_break = 0;
    for (tri_uct_conn_t *conn; NULL != (conn = module->broken); count++) {
        module->broken = conn->next_broken;
        tri_conn_fail(&conn->core, "%s", tri_uct_trouble_of(conn));
    }
    return count;
}
