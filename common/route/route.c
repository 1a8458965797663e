/* SPDX-License-Identifier: BSD-3-Clause */
#include "route.h"

#include "../transport.h"
#include "../util/text.h"
#include "btl_tcp.h"
#include "ip.h"
#include "isolation.h"
#include "probe.h"

/* The paths from one instance to one peer. */
typedef struct plan {
    tri_instance_t *instance;
    tri_name_t peer;
    bool we_are_lower;
    tri_card_t card; /* the peer's */
    tri_paths_t paths;
} plan_t;

static bool may_explain(tri_instance_t *instance, bool even_unrequested)
{
    return (instance->requested || even_unrequested)
           && !atomic_flag_test_and_set(&instance->told_unreachable);
}

static void list_protocols(const tri_card_t *card, char *list, size_t size)
{
    list[0] = '\0';
    for (size_t i = 0; i < card->header.module_count; i++) {
        char item[TRI_PROTOCOL_NAME_MAX + 32];
        snprintf(item, sizeof(item), "%s%s", card->entries[i]->protocol,
                 card->entries[i]->host_only ? " (within its host)" : "");
        tri_list_add(list, size, item);
    }
}

static const char *device_of(const tri_instance_t *instance)
{
    return instance->modules[0]->caps.device;
}

static TRI_COLD void explain_clash(const plan_t *plan)
{
    const uint32_t *packets = plan->paths.clashing_packets;

    if (may_explain(plan->instance, true)) {
        tri_report(plan->instance, device_of(plan->instance),
                   "give all ranks the same btl_*_eager_limit and btl_*_max_send_size",
                   "rank %u has receive buffers for messages of %zu bytes, and we have %zu",
                   tri_name_rank(plan->peer), packets[plan->we_are_lower] - TRI_PACKET_OVERHEAD,
                   packets[!plan->we_are_lower] - TRI_PACKET_OVERHEAD);
    }
}

static TRI_COLD void explain_silence(const plan_t *plan)
{
    const tri_instance_t *instance = plan->instance;
    char devices[256] = "";
    char host[OPAL_MAXHOSTNAMELEN];

    for (size_t i = 0; i < instance->module_count; i++) {
        if (!instance->modules[i]->caps.host_only) {
            tri_list_add(devices, sizeof(devices), instance->modules[i]->caps.device);
        }
    }
    tri_report(instance, devices,
               "check that the peer is still running, and the network between the hosts; if a "
               "firewall blocks UDP, set btl_*_probe_timeout to 0 to choose by subnet alone",
               "rank %u cannot reach rank %u on host %s: it has answered on none of the %zu pairs "
               "of interfaces that could reach it, so it has ended or the links are down",
               tri_name_rank(instance->directory->self), tri_name_rank(plan->peer),
               tri_peer_host(instance, plan->peer, host, sizeof(host)), plan->paths.count);
}

static TRI_COLD void explain_isolation(const plan_t *plan)
{
    tri_report(
        plan->instance, device_of(plan->instance),
        "start the ranks of a host so that they share that, or allow a network transport too",
        "shared memory cannot join two ranks of this host, which %s",
        tri_isolation_describe(plan->paths.barriers));
}

static TRI_COLD void explain_no_path(const plan_t *plan)
{
    tri_instance_t *instance = plan->instance;
    char ours[128];
    char theirs[128];

    if (!may_explain(instance, false)) {
        return;
    }
    if (plan->paths.count > 0) {
        explain_silence(plan);
        return;
    }
    if (0 != plan->paths.barriers) {
        explain_isolation(plan);
        return;
    }
    list_protocols(&instance->card, ours, sizeof(ours));
    list_protocols(&plan->card, theirs, sizeof(theirs));
    tri_report(instance, device_of(instance),
               "select a transport and a network that both hosts have",
               "no path leads to rank %u, which offers %s; we offer %s", tri_name_rank(plan->peer),
               theirs, ours);
}

static bool answers_probes(const tri_card_t *card)
{
    for (size_t i = 0; i < card->header.module_count; i++) {
        if (0 != card->entries[i]->probe_port) {
            return true;
        }
    }
    return false;
}

static unsigned our_end(const plan_t *plan, const tri_path_t *path)
{
    return plan->we_are_lower ? path->lower : path->higher;
}

static const tri_card_entry_t *their_end(const plan_t *plan, const tri_path_t *path)
{
    return plan->card.entries[plan->we_are_lower ? path->higher : path->lower];
}

static tri_reach_t ask_transport(const plan_t *plan, const tri_path_t *path)
{
    const tri_card_entry_t *entry = their_end(plan, path);

    for (size_t i = 0; i < plan->instance->module_count; i++) {
        const tri_module_t *module = plan->instance->modules[i];

        if (module->index == our_end(plan, path)) {
            return NULL != module->transport->reach
                       ? module->transport->reach(module, entry + 1, entry->address_length)
                       : TRI_REACH_ALL;
        }
    }
    return TRI_REACH_NONE;
}

/* A library may judge an IP path by its own host's routes. The peer cannot know that verdict, and
 * both must list the same paths, so there the probes decide. */
static tri_reach_t reach_of(const plan_t *plan, const tri_path_t *path)
{
    const tri_reach_t reach = ask_transport(plan, path);

    return TRI_REACH_NONE == reach && path->over_ip ? TRI_REACH_ALL : reach;
}

static void list_paths(plan_t *plan)
{
    const tri_card_t *own = &plan->instance->card;
    tri_paths_t *paths = &plan->paths;
    size_t kept = 0;

    tri_paths_list(paths, plan->we_are_lower ? own : &plan->card,
                   plan->we_are_lower ? &plan->card : own);
    if (0 == paths->count && 0 != paths->clashing_packets[0]) {
        explain_clash(plan);
    }
    for (size_t i = 0; i < paths->count; i++) {
        if (TRI_REACH_NONE != reach_of(plan, &paths->all[i])) {
            paths->all[kept++] = paths->all[i];
        }
    }
    paths->count = kept;
}

/* Lists the paths that the cards allow. If this succeeds, release the card. */
static bool draft(plan_t *plan, tri_instance_t *instance, tri_name_t peer)
{
    size_t length = 0;

    plan->instance = instance;
    plan->peer = peer;
    plan->we_are_lower = instance->directory->self < peer;
    /* A peer that published nothing has given its own reason. */
    void *bytes = instance->directory->lookup(instance->directory, peer, &length);
    if (NULL == bytes) {
        return false;
    }
    if (tri_card_parse(&plan->card, bytes, length)) {
        list_paths(plan);
        return true;
    }
    if (may_explain(instance, true)) {
        tri_report(instance, device_of(instance), "install the same Trident release on all hosts",
                   "the address of rank %u cannot be read: it has wire version %u, and we have %u",
                   tri_name_rank(peer), plan->card.header.version, TRI_WIRE_VERSION);
    }
    tri_card_release(&plan->card);
    return false;
}

/* Leaves `works` set on the paths that both sides will use, and on no others. */
static void settle(plan_t *plan)
{
    tri_paths_t *paths = &plan->paths;
    const tri_pairing_t pairing = tri_paths_need_probes(paths)
                                          && answers_probes(&plan->instance->card)
                                          && answers_probes(&plan->card)
                                      ? tri_probe(plan->instance, plan->peer, &plan->card, paths)
                                      : tri_paths_choose(paths);

    /* The pairing may have come over the wire, so only listed paths count. */
    for (size_t i = 0; i < paths->count; i++) {
        paths->all[i].works = pairing.partner[paths->all[i].lower] == paths->all[i].higher;
    }
}

/* Both ranks must agree, because ob1 aborts on RDMA by a BTL that it does not use for that peer. */
static bool prefers_tcp(const plan_t *plan, const tri_path_t *path)
{
    const tri_card_t *own = &plan->instance->card;
    const tri_card_entry_t *ours = own->entries[our_end(plan, path)];
    const tri_card_entry_t *theirs = their_end(plan, path);

    if (ours->yields_to_tcp && theirs->yields_to_tcp) {
        return tri_btl_tcp_would_connect(&plan->paths, own, &plan->card)
               && 0 != tri_btl_tcp_exclusivity(plan->peer);
    }
    /* Where the peer ranks us below btl/tcp, its r2 decides for both. */
    return theirs->exclusivity < ours->exclusivity
           && theirs->exclusivity < tri_btl_tcp_exclusivity(plan->peer);
}

static void describe(tri_route_t *route, const tri_module_t *module, const plan_t *plan,
                     const tri_path_t *path)
{
    const tri_card_entry_t *partner = their_end(plan, path);

    route->token = plan->card.header.token;
    route->reach = reach_of(plan, path);
    if (plan->paths.isolation & module->caps.rma_must_share) {
        route->reach = TRI_REACH_MESSAGES;
    }
    route->same_host = plan->paths.same_host;
    route->is_spare = !path->works;
    route->partner = plan->we_are_lower ? path->higher : path->lower;
    route->contexts = partner->context_form == module->caps.context_form
                          ? (uint8_t) tri_min(partner->contexts, module->caps.contexts)
                          : 1;
    route->partner_has_atomics = partner->has_atomics;
    route->partner_offers_windows = partner->offers_windows;
    route->peer_prefers_tcp = prefers_tcp(plan, path);
    /* What stops a knock would stop the transport too. */
    route->beacon_is_trusted = plan->paths.same_host || TRI_MEDIUM_TCP == module->caps.medium;
    route->beacon = partner->beacon;
    /* An address that both hosts hold leads back to us. */
    if (!plan->paths.same_host && tri_ip_equal(&partner->beacon.ip, &module->beacon.address.ip)) {
        route->beacon.port = 0;
    }
    route->address_length = partner->address_length;
    memcpy(route->address, partner + 1, partner->address_length);
}

static void describe_loopback(tri_route_t *route, const tri_module_t *module)
{
    *route = (tri_route_t){.token = module->instance->token,
                           .reach = TRI_REACH_ALL,
                           .partner = (uint8_t) module->index,
                           .contexts = 1,
                           .partner_has_atomics = tri_module_has_atomics(module),
                           .address_length = module->context->address_length};
    memcpy(route->address, module->context->address, route->address_length);
}

/* Where shared memory carries a peer, the best RDMA path is kept for device atomics. */
static const tri_path_t *find_spare(const plan_t *plan)
{
    const tri_paths_t *paths = &plan->paths;
    const tri_path_t *best = NULL;

    for (const tri_path_t *path = paths->all; path < paths->all + paths->count; path++) {
        const tri_medium_t medium = their_end(plan, path)->medium;

        if (path->works && TRI_MEDIUM_MEMORY != medium) {
            return NULL;
        }
        if (TRI_MEDIUM_RDMA == medium && (NULL == best || path->merit > best->merit)) {
            best = path;
        }
    }
    return paths->same_host ? best : NULL;
}

bool tri_route_find(const tri_module_t *module, tri_name_t peer, tri_route_t *route)
{
    plan_t plan;

    if (peer == module->instance->directory->self) {
        describe_loopback(route, module);
        return true;
    }
    route->reach = TRI_REACH_NONE;
    if (!draft(&plan, module->instance, peer)) {
        return false;
    }
    settle(&plan);

    const tri_path_t *spare = find_spare(&plan);
    for (const tri_path_t *path = plan.paths.all; path < plan.paths.all + plan.paths.count;
         path++) {
        /* A spare path must not replace one that works on the same module. */
        const bool is_wanted = path->works || (path == spare && TRI_REACH_NONE == route->reach);

        if (is_wanted && module->index == our_end(&plan, path)) {
            describe(route, module, &plan, path);
        }
    }
    tri_card_release(&plan.card);
    return TRI_REACH_NONE != route->reach;
}

/* One more than the highest exclusivity among the paths that work; 0 if none does. A component
 * that serves only windows yields to any that takes messages. */
static uint64_t bid_of(const plan_t *plan)
{
    uint64_t bid = 0;

    for (size_t i = 0; i < plan->paths.count; i++) {
        const tri_path_t *path = &plan->paths.all[i];
        bid = path->works ? tri_max(bid, (uint64_t) path->exclusivity + 1) : bid;
    }
    return 0 != bid && tri_module_sends(plan->instance->modules[0]) ? bid + (UINT64_C(1) << 33)
                                                                    : bid;
}

/* One that cannot beat the best so far sends no probes. */
static uint64_t take_bid(tri_instance_t *instance, tri_name_t peer, uint64_t best)
{
    plan_t plan;

    if (0 == instance->module_count || !draft(&plan, instance, peer)) {
        return 0;
    }
    if (bid_of(&plan) > best) {
        settle(&plan);
    }
    tri_card_release(&plan.card);
    return bid_of(&plan);
}

tri_instance_t *tri_route_carrier(tri_instance_t *instance, tri_name_t peer)
{
    tri_instance_t *carrier = NULL;
    uint64_t best = 0;
    plan_t plan;

    TRI_FOR_EACH_RIVAL (rival, instance) {
        const uint64_t bid = take_bid(rival, peer, best);

        if (bid > best) {
            best = bid;
            carrier = rival;
        }
    }
    if (NULL == carrier && draft(&plan, instance, peer)) {
        explain_no_path(&plan);
        tri_card_release(&plan.card);
    }
    return carrier;
}
