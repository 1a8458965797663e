/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers. One costs these few words until it is contacted. */
#ifndef TRI_PEER_H
#define TRI_PEER_H

#include "conn.h"

struct mca_btl_base_endpoint_t {
    /* The message lane's connection. Until there is one it is a placeholder with no room, so the
     * fast path needs no test for NULL. */
    tri_conn_t *messages;
    tri_conn_t *conns;
    tri_map_node_t node;
    uint32_t references; /* add_procs less del_procs */
    tri_reach_t reach;   /* known once it is added or connected */
};

typedef void (*tri_conn_visit_fn_t)(tri_conn_t *conn, void *argument);

/* Each finds or makes its object, and returns NULL without memory. */
tri_peer_t *tri_peer_get(tri_module_t *module, tri_name_t name);
tri_conn_t *tri_peer_conn(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane);

void tri_peers_visit_conns(tri_module_t *module, tri_conn_visit_fn_t visit, void *argument);
void tri_peers_destroy(tri_module_t *module);

int tri_btl_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers, opal_bitmap_t *reachable);
int tri_btl_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers);

TRI_INLINE tri_name_t tri_peer_name(const tri_peer_t *peer)
{
    return peer->node.key;
}

#endif
