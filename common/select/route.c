/* SPDX-License-Identifier: BSD-3-Clause */
/* Choosing the component and the rails that carry a peer. */
#include "select.h"

/* The paths from one component to one peer. */
typedef struct path_choice {
    tri_component_t *component;
    tri_name_t peer;
    bool we_are_lower;
    bool was_probed;
    tri_address_list_t addresses; /* the peer's */
    tri_paths_t paths;
} path_choice_t;

static bool may_explain(tri_component_t *component, bool even_unrequested)
{
    return (component->is_requested || even_unrequested)
           && !atomic_flag_test_and_set(&component->has_explained_unreachable);
}

static void list_protocols(const tri_address_list_t *addresses, char *list, size_t size)
{
    list[0] = '\0';
    for (size_t i = 0; i < addresses->header.module_count; i++) {
        char item[TRI_PROTOCOL_NAME_MAX + 32];
        snprintf(item, sizeof(item), "%s%s", addresses->entries[i]->protocol,
                 addresses->entries[i]->host_only ? " (within its host)" : "");
        tri_list_add(list, size, item);
    }
}

static const char *device_of(const tri_component_t *component)
{
    return component->devices[0]->caps.name;
}

static TRI_COLD void explain_clash(const path_choice_t *choice)
{
    const uint32_t *packets = choice->paths.clashing_packets;

    if (may_explain(choice->component, true)) {
        tri_warn(choice->component, device_of(choice->component),
                 "give all ranks the same btl_*_eager_limit and btl_*_max_send_size",
                 "rank %u has receive buffers for messages of %zu bytes, and we have %zu",
                 tri_name_rank(choice->peer), packets[choice->we_are_lower] - TRI_PACKET_OVERHEAD,
                 packets[!choice->we_are_lower] - TRI_PACKET_OVERHEAD);
    }
}

static TRI_COLD void explain_silence(const path_choice_t *choice)
{
    const tri_component_t *component = choice->component;
    char devices[256] = "";
    char host[OPAL_MAXHOSTNAMELEN];
    tri_shortage_t shortage;

    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        tri_warn(component, device_of(component), shortage.remedy,
                 "rank %u cannot connect to a peer: %s", tri_name_rank(component->runtime->self),
                 shortage.cause);
        return;
    }
    for (size_t i = 0; i < component->module_count; i++) {
        if (!component->devices[i]->caps.host_only) {
            tri_list_add(devices, sizeof(devices), component->devices[i]->caps.name);
        }
    }
    tri_warn(component, devices,
             "check that the peer is still running, and the network between the hosts; behind a "
             "firewall, " TRI_OPEN_PORTS
             ", or set btl_*_probe_timeout to 0 to choose by subnet alone",
             "rank %u cannot reach rank %u on host %s: it has answered on none of the %zu pairs "
             "of interfaces that could reach it, so it has ended or the links are down",
             tri_name_rank(component->runtime->self), tri_name_rank(choice->peer),
             tri_peer_host(component, choice->peer, host, sizeof(host)), choice->paths.count);
}

static TRI_COLD void explain_isolation(const path_choice_t *choice)
{
    tri_warn(choice->component, device_of(choice->component),
             "start the ranks of a host so that they share that, or allow a network transport too",
             "shared memory cannot join two ranks of this host, which %s",
             tri_isolation_describe(choice->paths.barriers));
}

static TRI_COLD void explain_no_path(const path_choice_t *choice)
{
    tri_component_t *component = choice->component;
    char ours[128];
    char theirs[128];

    if (!may_explain(component, false)) {
        return;
    }
    if (choice->paths.count > 0) {
        explain_silence(choice);
        return;
    }
    if (0 != choice->paths.barriers) {
        explain_isolation(choice);
        return;
    }
    list_protocols(component->addresses, ours, sizeof(ours));
    list_protocols(&choice->addresses, theirs, sizeof(theirs));
    tri_warn(component, device_of(component),
             "select a transport and a network that both hosts have; trident-info shows whether a "
             "setting such as btl_tcp_if_include leaves it out",
             "no path leads to rank %u, which offers %s; we offer %s", tri_name_rank(choice->peer),
             theirs, ours);
}

static unsigned our_end(const path_choice_t *choice, const tri_path_t *path)
{
    return choice->we_are_lower ? path->lower : path->higher;
}

static const tri_address_entry_t *their_end(const path_choice_t *choice, const tri_path_t *path)
{
    return choice->addresses.entries[choice->we_are_lower ? path->higher : path->lower];
}

static tri_reach_t ask_transport(const path_choice_t *choice, const tri_path_t *path)
{
    const tri_address_entry_t *entry = their_end(choice, path);

    for (size_t i = 0; i < choice->component->module_count; i++) {
        const tri_device_t *device = choice->component->devices[i];

        if (device->index == our_end(choice, path)) {
            return NULL != device->transport->reach
                       ? device->transport->reach(device, entry + 1, entry->address_length)
                       : TRI_REACH_ALL;
        }
    }
    return TRI_REACH_NONE;
}

/* A library may judge an IP path by its own host's routes. The peer cannot know that verdict, and
 * both must list the same paths, so there the probes decide. */
static tri_reach_t reach_of(const path_choice_t *choice, const tri_path_t *path)
{
    const tri_reach_t reach = ask_transport(choice, path);

    return TRI_REACH_NONE == reach && path->over_ip ? TRI_REACH_ALL : reach;
}

static void list_paths(path_choice_t *choice)
{
    const tri_address_list_t *own = choice->component->addresses;
    tri_paths_t *paths = &choice->paths;
    size_t kept = 0;

    tri_paths_list(paths, choice->we_are_lower ? own : &choice->addresses,
                   choice->we_are_lower ? &choice->addresses : own);
    if (0 == paths->count && 0 != paths->clashing_packets[0]) {
        explain_clash(choice);
    }
    for (size_t i = 0; i < paths->count; i++) {
        if (TRI_REACH_NONE != reach_of(choice, &paths->all[i])) {
            paths->all[kept++] = paths->all[i];
        }
    }
    paths->count = kept;
}

/* Addresses are published before Open MPI has chosen a PML. */
static bool one_side_has_closed(const path_choice_t *choice)
{
    const tri_address_list_t *theirs = &choice->addresses;

    return choice->component->has_another_pml
           && (choice->component->needs_ob1
               || (theirs->header.module_count > 0 && theirs->entries[0]->needs_ob1));
}

/* Lists the paths that the addresses allow. If this succeeds, release the addresses. */
static tri_status_t find_paths(path_choice_t *choice, tri_component_t *component, tri_name_t peer)
{
    size_t length = 0;

    choice->component = component;
    choice->peer = peer;
    choice->we_are_lower = component->runtime->self < peer;
    /* A peer that published nothing has given its own reason. */
    void *bytes = component->runtime->lookup(component->runtime, component->address_key, peer,
                                             &length);
    if (NULL == bytes) {
        return TRI_FAILED;
    }
    const bool is_valid = TRI_OK == tri_address_list_parse(&choice->addresses, bytes, length);
    if (is_valid && !one_side_has_closed(choice)) {
        list_paths(choice);
        return TRI_OK;
    }
    if (!is_valid && may_explain(component, true)) {
        tri_warn(component, device_of(component), "install the same Trident release on all hosts",
                 "the address of rank %u cannot be read: it has wire version %u, and we have %u",
                 tri_name_rank(peer), choice->addresses.header.version, TRI_WIRE_VERSION);
    }
    tri_address_list_release(&choice->addresses);
    return TRI_FAILED;
}

/* Leaves `works` set on the paths that both sides will use, and on no others. */
static void choose_paths(path_choice_t *choice)
{
    tri_paths_t *paths = &choice->paths;
    tri_rail_map_t rail_map;

    choice->was_probed = tri_paths_need_probes(paths) && NULL != choice->component->rail_maps
                         && 0 != choice->addresses.header.rail_maps.port;
    if (choice->was_probed) {
        rail_map = tri_rail_map_find(choice->component, choice->peer, &choice->addresses, paths);
    } else {
        rail_map = tri_paths_choose(paths);
    }
    /* The rail map may have come over the wire, so only listed paths count. */
    for (size_t i = 0; i < paths->count; i++) {
        paths->all[i].works = rail_map.remote_module[paths->all[i].lower] == paths->all[i].higher;
    }
    tri_paths_choose_standby(paths);
}

/* btl/tcp uses every pair of interfaces that it can form, and hangs if one does not connect. This
 * says whether the chosen paths leave no such pair. */
static bool btl_tcp_would_connect(const path_choice_t *choice)
{
    size_t working = 0;

    for (size_t i = 0; i < choice->paths.count; i++) {
        if (choice->paths.all[i].works) {
            working++;
        }
    }
    return choice->paths.same_host
           || working
                  == tri_max(choice->component->addresses->header.module_count,
                             choice->addresses.header.module_count);
}

static uint32_t btl_tcp_exclusivity(const path_choice_t *choice)
{
    tri_runtime_t *runtime = choice->component->runtime;

    return NULL != runtime->tcp_exclusivity ? runtime->tcp_exclusivity(runtime, choice->peer) : 0;
}

/* Both ranks must agree, because ob1 aborts on RDMA by a BTL that it does not use for that peer. */
static bool prefers_tcp(const path_choice_t *choice, const tri_path_t *path)
{
    const tri_address_entry_t *ours = choice->component->addresses->entries[our_end(choice, path)];
    const tri_address_entry_t *theirs = their_end(choice, path);

    if (ours->yields_to_tcp && theirs->yields_to_tcp) {
        return btl_tcp_would_connect(choice) && 0 != btl_tcp_exclusivity(choice);
    }
    /* Where the peer ranks us below btl/tcp, its r2 decides for both. */
    return theirs->exclusivity < ours->exclusivity
           && theirs->exclusivity < btl_tcp_exclusivity(choice);
}

/* The first rail is the one that the process with the lower name prefers. */
static bool follows_a_rail(const tri_paths_t *paths, const tri_path_t *path)
{
    const tri_path_t *first = paths->all;

    while (first < path && !first->works) {
        first++;
    }
    return path->works && first != path;
}

static tri_rail_t rail_of(const path_choice_t *choice, const tri_device_t *device,
                          const tri_path_t *path)
{
    const tri_address_entry_t *remote = their_end(choice, path);
    tri_rail_t rail = {.reach = (uint8_t) reach_of(choice, path),
                       .remote_module = choice->we_are_lower ? path->higher : path->lower,
                       .contexts = 1,
                       .is_further = follows_a_rail(&choice->paths, path),
                       .same_host = choice->paths.same_host,
                       .is_for_atomics_only = !path->works && !path->is_standby,
                       .is_standby = path->is_standby,
                       .was_probed = choice->was_probed && path->over_ip,
                       .remote_resumes = remote->resumes,
                       .remote_has_atomics = remote->has_atomics,
                       .remote_offers_windows = remote->offers_windows,
                       .peer_prefers_tcp = prefers_tcp(choice, path)};

    if (choice->paths.isolation & device->caps.rma_must_share) {
        rail.reach = TRI_REACH_MESSAGES;
    }
    if (remote->context_mode == device->caps.context_mode) {
        rail.contexts = (uint8_t) tri_min(remote->contexts, device->caps.contexts);
    }
    return rail;
}

/* Where shared memory carries a peer, the best RDMA path is kept for device atomics. */
static const tri_path_t *find_atomics_path(const path_choice_t *choice)
{
    const tri_paths_t *paths = &choice->paths;
    const tri_path_t *best = NULL;

    for (const tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
        const tri_device_type_t type = their_end(choice, path)->device_type;

        if (path->works && TRI_DEVICE_MEMORY != type) {
            return NULL;
        }
        if (TRI_DEVICE_RDMA == type && (NULL == best || path->score > best->score)) {
            best = path;
        }
    }
    return paths->same_host ? best : NULL;
}

/* Call after choose_paths. */
static tri_rail_t rail_for_device(const path_choice_t *choice, const tri_device_t *device)
{
    const tri_paths_t *paths = &choice->paths;

    for (const tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
        if ((path->works || path->is_standby) && device->index == our_end(choice, path)) {
            return rail_of(choice, device, path);
        }
    }
    const tri_path_t *for_atomics = find_atomics_path(choice);
    if (NULL != for_atomics && device->index == our_end(choice, for_atomics)) {
        return rail_of(choice, device, for_atomics);
    }
    return (tri_rail_t){.reach = TRI_REACH_NONE};
}

tri_rail_t tri_rail_find(const tri_device_t *device, tri_name_t peer)
{
    path_choice_t choice;

    if (peer == device->component->runtime->self) {
        return (tri_rail_t){.reach = TRI_REACH_ALL,
                            .remote_module = (uint8_t) device->index,
                            .contexts = 1,
                            .remote_has_atomics = tri_device_has_atomics(device)};
    }
    if (TRI_OK != find_paths(&choice, device->component, peer)) {
        return (tri_rail_t){.reach = TRI_REACH_NONE};
    }
    choose_paths(&choice);
    const tri_rail_t rail = rail_for_device(&choice, device);
    tri_address_list_release(&choice.addresses);
    return rail;
}

static void copy_rail_address(tri_rail_address_t *address, const tri_device_t *device,
                              const tri_address_list_t *addresses, tri_rail_t rail)
{
    const tri_address_entry_t *entry = addresses->entries[rail.remote_module];

    address->token = addresses->header.token;
    address->keepalive = entry->keepalive;
    address->keepalive_is_reachable = rail.same_host || rail.was_probed
                                      || TRI_DEVICE_TCP == device->caps.device_type;
    address->keepalive_is_on_data_path = rail.same_host || 0 != entry->ip.version;
    address->keepalive_may_ping = !rail.same_host && 0 != entry->ip.version
                                  && !entry->is_closed_to_tcp;
    address->length = entry->address_length;
    memcpy(address->bytes, entry + 1, entry->address_length);
    /* An address that both hosts hold leads back to us. */
    if (!rail.same_host && 0 != device->keepalive_address.port
        && tri_oob_is_local(device->component->oob, &address->keepalive.ip)) {
        address->keepalive.port = 0;
    }
}

tri_status_t tri_rail_look_up(const tri_device_t *device, tri_name_t peer, tri_rail_t rail,
                              tri_rail_address_t *address)
{
    const tri_component_t *component = device->component;
    tri_address_list_t addresses;
    size_t length = 0;

    if (peer == component->runtime->self) {
        copy_rail_address(address, device, component->addresses, rail);
        address->keepalive.port = 0;
        return TRI_OK;
    }
    void *bytes = component->runtime->lookup(component->runtime, component->address_key, peer,
                                             &length);
    if (NULL == bytes) {
        return TRI_FAILED;
    }
    if (TRI_OK != tri_address_list_parse(&addresses, bytes, length)
        || rail.remote_module >= addresses.header.module_count) {
        tri_address_list_release(&addresses);
        return TRI_FAILED;
    }
    copy_rail_address(address, device, &addresses, rail);
    tri_address_list_release(&addresses);
    return TRI_OK;
}

static void list_rails(const path_choice_t *choice, tri_rail_t rails[TRI_MAX_MODULES])
{
    for (size_t i = 0; i < choice->component->module_count; i++) {
        const tri_device_t *device = choice->component->devices[i];

        rails[device->index] = rail_for_device(choice, device);
    }
}

/* ---- Kept routes ---- */

static tri_kept_route_t *look_up_route(tri_component_t *component, tri_name_t peer)
{
    tri_kept_route_t *route = calloc(1, sizeof(*route));
    path_choice_t choice;

    if (NULL == route || TRI_OK != find_paths(&choice, component, peer)) {
        free(route);
        return NULL;
    }
    choose_paths(&choice);
    list_rails(&choice, route->rails);
    route->addresses = choice.addresses;
    return route;
}

static void free_route(tri_kept_route_t *route)
{
    tri_address_list_release(&route->addresses);
    free(route);
}

/* If there is none, it keeps and retains `fresh`, which may be NULL. */
static tri_kept_route_t *retain_route(tri_component_t *component, tri_name_t peer,
                                      tri_kept_route_t *fresh)
{
    pthread_mutex_lock(&component->rails_lock);
    tri_kept_route_t *route = (tri_kept_route_t *) tri_map_find(&component->kept_routes, peer);
    if (NULL == route && NULL != fresh) {
        tri_map_insert(&component->kept_routes, &fresh->node, peer);
        route = fresh;
    }
    if (NULL != route) {
        route->users++;
    }
    pthread_mutex_unlock(&component->rails_lock);
    return route;
}

tri_kept_route_t *tri_kept_route_retain(tri_component_t *component, tri_name_t peer,
                                        bool may_look_up)
{
    tri_kept_route_t *route = retain_route(component, peer, NULL);

    if (NULL != route || !may_look_up) {
        return route;
    }
    tri_kept_route_t *fresh = look_up_route(component, peer);
    route = retain_route(component, peer, fresh);
    /* Another thread may have been faster. */
    if (NULL != fresh && route != fresh) {
        free_route(fresh);
    }
    return route;
}

void tri_kept_route_release(tri_component_t *component, tri_kept_route_t *route)
{
    pthread_mutex_lock(&component->rails_lock);
    if (0 == --route->users) {
        tri_map_remove(&component->kept_routes, &route->node);
        free_route(route);
    }
    pthread_mutex_unlock(&component->rails_lock);
}

void tri_kept_route_address(const tri_kept_route_t *route, const tri_device_t *device,
                            tri_rail_address_t *address)
{
    copy_rail_address(address, device, &route->addresses, route->rails[device->index]);
}

/* ---- Choosing the component ---- */

/* Returns one more than the highest exclusivity among the paths that work, or 0 if none does. A
 * component that serves only windows ranks below any that takes messages. */
static uint64_t component_score(const path_choice_t *choice)
{
    uint64_t score = 0;

    for (size_t i = 0; i < choice->paths.count; i++) {
        if (choice->paths.all[i].works) {
            score = tri_max(score, (uint64_t) choice->paths.all[i].exclusivity + 1);
        }
    }
    if (0 != score && !choice->component->devices[0]->is_for_windows_alone) {
        score += UINT64_C(1) << 33;
    }
    return score;
}

/* Replaces the route, and raises *best_score, if this component beats it. One that cannot sends no
 * probes. */
static void consider_component(tri_component_t *component, tri_name_t peer, uint64_t *best_score,
                               tri_route_t *route)
{
    path_choice_t choice;

    if (0 == component->module_count || TRI_OK != find_paths(&choice, component, peer)) {
        return;
    }
    if (component_score(&choice) > *best_score) {
        choose_paths(&choice);
    }
    if (component_score(&choice) > *best_score) {
        *best_score = component_score(&choice);
        *route = (tri_route_t){.component = component};
        list_rails(&choice, route->rails);
    }
    tri_address_list_release(&choice.addresses);
}

tri_status_t tri_route_select(tri_component_t *first, tri_component_t *asking, tri_name_t peer,
                              tri_route_t *route)
{
    uint64_t best_score = 0;
    path_choice_t choice;

    for (tri_component_t *component = first; NULL != component; component = component->next) {
        consider_component(component, peer, &best_score, route);
    }
    if (0 != best_score) {
        return TRI_OK;
    }
    if (TRI_OK == find_paths(&choice, asking, peer)) {
        explain_no_path(&choice);
        tri_address_list_release(&choice.addresses);
    }
    return TRI_FAILED;
}
