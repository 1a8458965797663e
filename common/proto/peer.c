/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Peers. r2 asks each module about a rank in turn. The first to be asked computes the rank's route,
 * and makes a peer on each of its rails, so the others only look theirs up.
 */
#include "stream.h"

const tri_stream_t tri_placeholder_stream = {.max_inject = 0};

static tri_peer_t *find_peer(tri_module_t *module, tri_name_t name)
{
    tri_map_node_t *node = tri_map_find(&module->peers, name);

    return NULL != node ? tri_container_of(node, tri_peer_t, node) : NULL;
}

/* Returns NULL without memory. */
static tri_peer_t *find_or_create_peer(tri_module_t *module, tri_name_t name)
{
    tri_peer_t *peer = find_peer(module, name);

    if (NULL != peer) {
        return peer;
    }
    peer = tri_arena_take(&module->peer_memory, sizeof(*peer));
    if (NULL != peer) {
        peer->messages = (tri_stream_t *) &tri_placeholder_stream;
        peer->module = module;
        tri_map_insert(&module->peers, &peer->node, name);
    }
    return peer;
}

tri_peer_t *tri_peer_attach(tri_module_t *module, tri_name_t name)
{
    tri_module_lock_nested(module);
    tri_peer_t *peer = find_or_create_peer(module, name);
    if (NULL != peer) {
        peer->stream_sets++;
    }
    tri_module_unlock_nested(module);
    return peer;
}

static void free_peer_if_unused(tri_peer_t *peer)
{
    tri_module_t *module = peer->module;

    if (0 == peer->references && 0 == peer->stream_sets && !peer->is_selected) {
        tri_map_remove(&module->peers, &peer->node);
        tri_arena_give_back(&module->peer_memory, peer);
    }
}

void tri_peer_detach(tri_peer_t *peer)
{
    tri_module_t *module = peer->module;

    tri_module_lock_nested(module);
    tri_assert(peer->stream_sets > 0);
    peer->stream_sets--;
    free_peer_if_unused(peer);
    tri_module_unlock_nested(module);
}

bool tri_peer_is_added(tri_peer_t *peer)
{
    tri_module_lock_nested(peer->module);
    const bool is_added = peer->references > 0;
    tri_module_unlock_nested(peer->module);
    return is_added;
}

tri_rail_t tri_peer_find_rail(tri_peer_t *peer)
{
    if (TRI_REACH_NONE == tri_peer_rail(peer).reach) {
        const tri_rail_t rail = tri_rail_find(peer->module->device, tri_peer_name(peer));

        if (TRI_REACH_NONE != rail.reach) {
            atomic_store(&peer->rail, rail);
        }
    }
    return tri_peer_rail(peer);
}

/* Stores a rail in the module's peer, and takes a reference unless the rail is only part of a
 * route. */
static tri_peer_t *set_rail(tri_module_t *module, tri_name_t name, tri_rail_t rail,
                            bool is_of_route)
{
    tri_module_lock(module);
    tri_peer_t *peer = find_or_create_peer(module, name);
    if (NULL != peer) {
        atomic_store(&peer->rail, rail);
        if (is_of_route) {
            peer->is_selected = true;
        } else {
            peer->references++;
        }
    }
    tri_module_unlock(module);
    /* The peer will still use this rail, and ob1 crashes on RDMA over one that it does not know. */
    if (NULL == peer) {
        tri_fatal_no_memory(module->component, "a new peer");
    }
    return peer;
}

static bool is_selected(const tri_peer_t *peer)
{
    return peer->is_selected;
}

static bool is_referenced(const tri_peer_t *peer)
{
    return peer->references > 0;
}

/* Whether that holds for the rank's peer in any module of the process. */
static bool any_peer(tri_process_t *process, tri_name_t name, bool (*holds)(const tri_peer_t *))
{
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            tri_module_lock(component->modules[i]);
            const tri_peer_t *peer = find_peer(component->modules[i], name);
            const bool is_found = NULL != peer && holds(peer);
            tri_module_unlock(component->modules[i]);

            if (is_found) {
                return true;
            }
        }
    }
    return false;
}

/* Fails if no component reaches the rank. */
static tri_status_t ensure_route(tri_component_t *asking, tri_name_t name)
{
    tri_route_t route;

    if (any_peer(asking->process, name, is_selected)) {
        return TRI_OK;
    }
    if (TRI_OK != tri_route_select(asking->process->components, asking, name, &route)) {
        return TRI_FAILED;
    }
    for (size_t i = 0; i < route.component->module_count; i++) {
        tri_module_t *module = route.component->modules[i];
        const tri_rail_t rail = route.rails[module->device->index];

        if (TRI_REACH_NONE != rail.reach && !rail.is_standby) {
            (void) set_rail(module, name, rail, true);
        }
    }
    return TRI_OK;
}

static bool carries_traffic(const tri_peer_t *peer)
{
    return peer->is_selected && !tri_peer_rail(peer).is_for_atomics_only;
}

static bool is_first_rail(const tri_peer_t *peer)
{
    return carries_traffic(peer) && !tri_peer_rail(peer).is_further;
}

static bool carries_messages(const tri_peer_t *peer)
{
    return carries_traffic(peer) && !tri_peer_rail(peer).peer_prefers_tcp;
}

static bool has_rail(const tri_peer_t *peer)
{
    return TRI_REACH_NONE != tri_peer_rail(peer).reach;
}

static tri_peer_t *retain_peer_if(tri_module_t *module, tri_name_t name,
                                  bool (*is_wanted)(const tri_peer_t *))
{
    tri_module_lock(module);
    tri_peer_t *peer = find_peer(module, name);
    if (NULL != peer && is_wanted(peer)) {
        peer->references++;
    } else {
        peer = NULL;
    }
    tri_module_unlock(module);
    return peer;
}

tri_peer_t *tri_peer_add_for_messages(tri_module_t *module, const opal_proc_t *proc)
{
    tri_component_t *component = module->component;
    const tri_name_t name = tri_name_of(proc);

    if (name == component->runtime->self) {
        return NULL;
    }
    if (TRI_OK == ensure_route(component, name)) {
        return retain_peer_if(module, name, carries_messages);
    }
    if (!OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags)) {
        atomic_store(&component->process->misses_a_host, true);
        if (component->settings.require_rdma) {
            tri_fatal_no_rdma(component, name);
        }
    }
    return NULL;
}

static bool takes_same_messages(const tri_module_t *a, const tri_module_t *b)
{
    return a->caps.max_packet == b->caps.max_packet
           && a->btl.btl_eager_limit == b->btl.btl_eager_limit;
}

/* The first rail's peer stays for as long as any of the rank's is referenced. */
tri_peer_t *tri_peer_endpoint(tri_peer_t *peer)
{
    const tri_component_t *component = peer->module->component;

    for (size_t i = 0; tri_peer_rail(peer).is_further && i < component->module_count; i++) {
        tri_module_t *module = component->modules[i];

        tri_module_lock(module);
        tri_peer_t *other = find_peer(module, tri_peer_name(peer));
        const bool is_first = NULL != other && is_first_rail(other);
        tri_module_unlock(module);

        if (is_first && takes_same_messages(module, peer->module)) {
            return other;
        }
    }
    return peer;
}

tri_peer_t *tri_peer_look_up(tri_module_t *module, const tri_peer_t *endpoint)
{
    tri_module_lock(module);
    tri_peer_t *peer = find_peer(module, tri_peer_name(endpoint));
    tri_module_unlock(module);
    tri_assert(NULL != peer);
    return peer;
}

tri_peer_t *tri_peer_add_by_route(tri_component_t *asking, tri_name_t name)
{
    if (TRI_OK != ensure_route(asking, name)) {
        return NULL;
    }
    TRI_FOR_EACH_COMPONENT (component, asking->process) {
        for (size_t i = 0; i < component->module_count; i++) {
            tri_peer_t *peer = retain_peer_if(component->modules[i], name, is_first_rail);

            if (NULL != peer) {
                return peer;
            }
        }
    }
    return NULL;
}

tri_peer_t *tri_peer_add_by_module(tri_module_t *module, tri_name_t name)
{
    tri_peer_t *peer = retain_peer_if(module, name, has_rail);

    if (NULL != peer) {
        return peer;
    }
    const tri_rail_t rail = tri_rail_find(module->device, name);
    return TRI_REACH_NONE != rail.reach ? set_rail(module, name, rail, false) : NULL;
}

/* A peer with streams stays until the last of them is released. */
static void remove_peer(tri_module_t *module, tri_name_t name)
{
    bool has_streams = false;

    tri_module_lock(module);
    tri_peer_t *peer = find_peer(module, name);
    if (NULL != peer && 0 == peer->references) {
        has_streams = peer->stream_sets > 0;
        peer->is_selected = false;
        free_peer_if_unused(peer);
    }
    tri_module_unlock(module);
    if (has_streams) {
        tri_release_start(module, name);
    }
}

void tri_peer_release(tri_peer_t *peer)
{
    tri_module_t *module = peer->module;
    tri_process_t *process = module->component->process;
    const tri_name_t name = tri_peer_name(peer);

    tri_module_lock(module);
    tri_assert(peer->references > 0);
    peer->references--;
    tri_module_unlock(module);
    if (any_peer(process, name, is_referenced)) {
        return;
    }
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            remove_peer(component->modules[i], name);
        }
    }
}

void tri_peers_destroy(tri_module_t *module)
{
    tri_map_clear(&module->peers, NULL, NULL);
    tri_arena_clear(&module->peer_memory);
}
