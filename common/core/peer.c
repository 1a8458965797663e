/* SPDX-License-Identifier: BSD-3-Clause */
#include "peer.h"

#include "../transport.h"

static const tri_conn_t no_conn_yet = {.room = 0};

static void set_aside(tri_module_t *module, tri_peer_t *peer)
{
    peer->node.next = module->unused_peers;
    module->unused_peers = &peer->node;
}

static tri_peer_t *take_unused(tri_module_t *module)
{
    tri_map_node_t *node = module->unused_peers;

    if (NULL == node) {
        return tri_arena_take(&module->peer_memory, sizeof(tri_peer_t));
    }
    module->unused_peers = node->next;
    return tri_container_of(node, tri_peer_t, node);
}

static tri_peer_t *find(tri_module_t *module, tri_name_t name)
{
    tri_map_node_t *node = tri_map_find(&module->peers, name);
    return NULL != node ? tri_container_of(node, tri_peer_t, node) : NULL;
}

static tri_peer_t *find_or_make(tri_module_t *module, tri_name_t name)
{
    tri_peer_t *peer = find(module, name);

    if (NULL == peer && NULL != (peer = take_unused(module))) {
        *peer = (tri_peer_t){.messages = (tri_conn_t *) &no_conn_yet, .module = module};
        tri_map_insert(&module->peers, &peer->node, name);
        module->counters.memory += sizeof(*peer);
    }
    return peer;
}

tri_peer_t *tri_peer_contact(tri_module_t *module, tri_name_t name)
{
    tri_module_guard_within(module);
    tri_peer_t *peer = find_or_make(module, name);
    if (NULL != peer) {
        peer->is_contacted = true;
    }
    tri_module_unguard_within(module);
    return peer;
}

tri_peer_t *tri_peer_add(tri_module_t *module, tri_name_t name, const tri_route_t *route)
{
    tri_module_guard(module);
    tri_peer_t *peer = find_or_make(module, name);
    if (NULL != peer && 0 == peer->references++) {
        atomic_store(&peer->reach, route->reach);
        atomic_store(&peer->contexts, route->contexts);
        peer->partner = route->partner;
        peer->partner_has_atomics = route->partner_has_atomics;
        peer->partner_offers_windows = route->partner_offers_windows;
    }
    tri_module_unguard(module);
    /* The peer will still use this path, and ob1 crashes on RDMA over one that it does not know. */
    if (NULL == peer) {
        tri_end_for_memory(module->instance, "a new peer");
    }
    return peer;
}

tri_peer_t *tri_peer_retain(tri_module_t *module, tri_name_t name)
{
    tri_module_guard(module);
    tri_peer_t *peer = find(module, name);
    peer = NULL != peer && peer->references > 0 ? peer : NULL;
    if (NULL != peer) {
        peer->references++;
    }
    tri_module_unguard(module);
    return peer;
}

/* A peer with connections stays: the other side may go on using them. */
void tri_peer_release(tri_peer_t *peer)
{
    tri_module_t *module = peer->module;

    tri_module_guard(module);
    if (0 == --peer->references && !peer->is_contacted) {
        tri_map_remove(&module->peers, &peer->node);
        module->counters.memory -= sizeof(*peer);
        set_aside(module, peer);
    }
    tri_module_unguard(module);
}

void tri_peers_destroy(tri_module_t *module)
{
    tri_map_clear(&module->peers, NULL, NULL);
    tri_arena_clear(&module->peer_memory);
    module->unused_peers = NULL;
}

static tri_peer_t *add_for_messages(tri_module_t *module, const opal_proc_t *proc)
{
    tri_instance_t *instance = module->instance;
    const tri_name_t name = tri_name_of(proc);
    tri_route_t route;

    if (name == instance->directory->self) {
        return NULL;
    }
    const tri_instance_t *carrier = tri_route_carrier(instance, name);
    if (NULL == carrier && !OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags)) {
        atomic_store(&instance->misses_a_host, true);
        if (instance->settings.require_rdma) {
            tri_end_for_rdma(instance, name);
        }
    }
    if (instance != carrier || !tri_route_find(module, name, &route) || route.is_spare
        || route.peer_prefers_tcp) {
        return NULL;
    }
    tri_peer_t *peer = tri_peer_add(module, name, &route);
    atomic_fetch_add(&module->users, NULL != peer);
    return peer;
}

int tri_btl_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                      tri_peer_t **peers, opal_bitmap_t *reachable)
{
    tri_service_start(tri_module_of(btl)->instance);
    for (size_t i = 0; i < count; i++) {
        peers[i] = add_for_messages(tri_module_of(btl), procs[i]);
        if (NULL != peers[i] && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    /* Even if nobody is reachable: after an error r2 would never call our progress. */
    return OPAL_SUCCESS;
}

int tri_btl_del_procs(mca_btl_base_module_t *btl, size_t count, TRI_UNUSED opal_proc_t **procs,
                      tri_peer_t **peers)
{
    for (size_t i = 0; i < count; i++) {
        if (NULL != peers[i]) {
            atomic_fetch_sub(&tri_module_of(btl)->users, 1);
            tri_peer_release(peers[i]);
        }
    }
    return OPAL_SUCCESS;
}
