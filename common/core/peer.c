/* SPDX-License-Identifier: BSD-3-Clause */
#include "peer.h"

#include "../route/route.h"
#include "../transport.h"

static const tri_conn_t no_conn_yet = {.room = 0};

static tri_peer_t *peer_of(tri_map_node_t *node)
{
    return tri_container_of(node, tri_peer_t, node);
}

tri_peer_t *tri_peer_get(tri_module_t *module, tri_name_t name)
{
    tri_map_node_t *node = tri_map_find(&module->peers, name);
    if (NULL != node) {
        return peer_of(node);
    }

    tri_peer_t *peer = calloc(1, sizeof(*peer));
    if (NULL != peer) {
        peer->messages = (tri_conn_t *) &no_conn_yet;
        tri_map_insert(&module->peers, &peer->node, name);
        module->context->counters.memory += sizeof(*peer);
    }
    return peer;
}

static tri_conn_t *create_conn(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane)
{
    tri_module_t *module = context->module;
    tri_conn_t *conn = calloc(1, module->transport->conn_size);

    if (NULL == conn) {
        return NULL;
    }
    conn->context = context;
    conn->peer = peer;
    conn->lane = (uint8_t) lane;
    conn->next_of_peer = peer->conns;
    peer->conns = conn;
    if (TRI_LANE_MESSAGES == lane && context == module->context) {
        peer->messages = conn;
    }
    module->users++;
    context->counters.memory += module->transport->conn_size;
    return conn;
}

tri_conn_t *tri_peer_conn(tri_peer_t *peer, tri_context_t *context, tri_lane_t lane)
{
    for (tri_conn_t *conn = peer->conns; NULL != conn; conn = conn->next_of_peer) {
        if (conn->context == context && conn->lane == lane) {
            return conn;
        }
    }
    return create_conn(peer, context, lane);
}

typedef struct conn_visitor {
    tri_conn_visit_fn_t visit;
    void *argument;
} conn_visitor_t;

static void visit_conns_of(tri_map_node_t *node, void *argument)
{
    const conn_visitor_t *visitor = argument;
    for (tri_conn_t *conn = peer_of(node)->conns, *next; NULL != conn; conn = next) {
        next = conn->next_of_peer;
        visitor->visit(conn, visitor->argument);
    }
}

void tri_peers_visit_conns(tri_module_t *module, tri_conn_visit_fn_t visit, void *argument)
{
    tri_map_visit(&module->peers, visit_conns_of, &(conn_visitor_t){visit, argument});
}

static void destroy_conn(tri_conn_t *conn, TRI_UNUSED void *argument)
{
    const tri_transport_t *transport = conn->context->module->transport;
    if (NULL != transport->disconnect) {
        transport->disconnect(conn);
    }
    free(conn->failure);
    free(conn);
}

static void destroy_peer(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(peer_of(node));
}

void tri_peers_destroy(tri_module_t *module)
{
    tri_peers_visit_conns(module, destroy_conn, NULL);
    tri_map_clear(&module->peers, destroy_peer, NULL);
}

static tri_peer_t *add_peer(tri_module_t *module, tri_name_t name)
{
    tri_route_t route;

    if (name == module->instance->directory->self || !tri_route_is_ours(module->instance, name)
        || !tri_route_find(module, name, &route)) {
        return NULL;
    }
    tri_context_lock(module->context);
    tri_peer_t *peer = tri_peer_get(module, name);
    if (NULL != peer) {
        peer->references++;
        peer->reach = route.reach;
        module->users++;
    }
    tri_context_unlock(module->context);
    return peer;
}

int tri_btl_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers, opal_bitmap_t *reachable)
{
    for (size_t i = 0; i < count; i++) {
        peers[i] = add_peer(tri_module_of(btl), tri_name_of(procs[i]));
        if (NULL != peers[i] && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    /* Even if nobody is reachable: after an error r2 would never call our progress. */
    return OPAL_SUCCESS;
}

/* A peer with connections stays: the other side may go on using them. */
static void drop_reference(tri_module_t *module, tri_peer_t *peer)
{
    module->users--;
    if (0 == --peer->references && NULL == peer->conns) {
        tri_map_remove(&module->peers, &peer->node);
        module->context->counters.memory -= sizeof(*peer);
        free(peer);
    }
}

int tri_btl_del_procs(mca_btl_base_module_t *btl, size_t count, TRI_UNUSED opal_proc_t **procs,
                      tri_peer_t **peers)
{
    tri_module_t *module = tri_module_of(btl);

    tri_context_lock(module->context);
    for (size_t i = 0; i < count; i++) {
        if (NULL != peers[i]) {
            drop_reference(module, peers[i]);
        }
    }
    tri_context_unlock(module->context);
    return OPAL_SUCCESS;
}
