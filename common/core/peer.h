/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers. One costs these few words until it is contacted. */
#ifndef TRI_PEER_H
#define TRI_PEER_H

#include "../route/route.h"
#include "conn.h"
#include "instance.h"

struct mca_btl_base_endpoint_t {
    /* The message lane's connection in the first context. Until there is one it is a placeholder
     * with no room, so the fast path needs no test for NULL. */
    tri_conn_t *messages;
    tri_module_t *module;
    tri_map_node_t node;

    /* Under the module's guard. */
    uint32_t references; /* add_procs less del_procs */
    bool is_contacted;

    /* From its card, once it is added. */
    _Atomic uint8_t reach;    /* tri_reach_t; also known once it is connected */
    _Atomic uint8_t contexts; /* that both of us may open */
    uint8_t partner;          /* the index of its module */
    bool partner_has_atomics : 1;
    bool partner_offers_windows : 1;

    /* The service thread has received its goodbye, so a broken connection is no failure. */
    atomic_bool goodbye_is_kept;

    /* For threads; see thread/spread.h. */
    _Atomic uint16_t invited; /* a bit for each context */
    _Atomic uint16_t open;
};

_Static_assert(TRI_MAX_CONTEXTS <= 16, "a peer has a bit for each context");

/* Each finds or makes the peer, and returns NULL without memory. A peer that has been contacted
 * stays until the module closes; hold a context for that. */
tri_peer_t *tri_peer_contact(tri_module_t *module, tri_name_t name);
tri_peer_t *tri_peer_add(tri_module_t *module, tri_name_t name, const tri_route_t *route);

/* Another reference to a peer that has been added, or NULL. */
tri_peer_t *tri_peer_retain(tri_module_t *module, tri_name_t name);
void tri_peer_release(tri_peer_t *peer);

void tri_peers_destroy(tri_module_t *module);

int tri_btl_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers, opal_bitmap_t *reachable);
int tri_btl_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers);

TRI_INLINE tri_name_t tri_peer_name(const tri_peer_t *peer)
{
    return peer->node.key;
}

TRI_INLINE bool tri_peer_is_self(const tri_peer_t *peer)
{
    return tri_peer_name(peer) == peer->module->instance->directory->self;
}

/* The message lane's connection in a context that the peer may use, or the placeholder. */
TRI_INLINE tri_conn_t *tri_peer_messages(const tri_peer_t *peer, tri_context_t *context)
{
    return 0 == context->index ? peer->messages : tri_conn_find(context, tri_peer_name(peer));
}

#endif
