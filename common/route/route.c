/* SPDX-License-Identifier: BSD-3-Clause */
#include "route.h"

#include "../transport.h"
#include "../util/text.h"
#include "probe.h"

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

static TRI_COLD void explain_no_path(const tri_module_t *module, tri_name_t peer,
                                     const tri_card_t *card, const tri_paths_t *paths)
{
    tri_instance_t *instance = module->instance;
    const bool clash = 0 == paths->count && 0 != paths->clashing_packets[0];
    const bool we_are_lower = instance->directory->self < peer;
    char ours[128];
    char theirs[128];

    if (!may_explain(instance, clash)) {
        return;
    }
    if (clash) {
        tri_report(instance, module->caps.device,
                   "give all ranks the same btl_*_eager_limit and btl_*_max_send_size",
                   "rank %u has receive buffers for messages of %zu bytes, and we have %zu",
                   tri_name_rank(peer), paths->clashing_packets[we_are_lower] - TRI_PACKET_OVERHEAD,
                   paths->clashing_packets[!we_are_lower] - TRI_PACKET_OVERHEAD);
    } else if (paths->count > 0) {
        tri_report(instance, module->caps.device,
                   "check the network between the hosts; if a firewall blocks UDP, set "
                   "btl_*_probe_timeout to 0 to choose by subnet alone",
                   "rank %u answered on none of the %zu pairs of interfaces that could reach it",
                   tri_name_rank(peer), paths->count);
    } else {
        list_protocols(&instance->card, ours, sizeof(ours));
        list_protocols(card, theirs, sizeof(theirs));
        tri_report(instance, module->caps.device,
                   "select a transport and a network that both hosts have",
                   "no path leads to rank %u, which offers %s; we offer %s", tri_name_rank(peer),
                   theirs, ours);
    }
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

/* The peer's entry that is paired with this module, or NULL. */
static const tri_card_entry_t *find_partner(const tri_module_t *module, tri_name_t peer,
                                            const tri_card_t *card)
{
    tri_instance_t *instance = module->instance;
    const tri_card_t *own = &instance->card;
    const bool we_are_lower = instance->directory->self < peer;
    const tri_card_entry_t *partner = NULL;
    bool any = false;
    tri_paths_t paths;

    tri_paths_list(&paths, we_are_lower ? own : card, we_are_lower ? card : own);
    const tri_pairing_t pairing = tri_paths_need_probes(&paths) && answers_probes(own)
                                          && answers_probes(card)
                                      ? tri_probe(instance, peer, card, &paths)
                                      : tri_paths_choose(&paths);

    /* The pairing may have come over the wire, so only listed paths count. */
    for (size_t i = 0; i < paths.count; i++) {
        const tri_path_t *path = &paths.all[i];
        if (pairing.partner[path->lower] == path->higher) {
            any = true;
            if (module->index == (we_are_lower ? path->lower : path->higher)) {
                partner = card->entries[we_are_lower ? path->higher : path->lower];
            }
        }
    }
    if (!any) {
        explain_no_path(module, peer, card, &paths);
    }
    return partner;
}

bool tri_route_find(const tri_module_t *module, tri_name_t peer, tri_route_t *route)
{
    tri_instance_t *instance = module->instance;
    const tri_card_entry_t *partner = NULL;
    size_t length = 0;
    tri_card_t card;

    /* A peer that published nothing has given its own reason. */
    void *bytes = instance->directory->lookup(instance->directory, peer, &length);
    if (NULL == bytes) {
        return false;
    }
    if (tri_card_parse(&card, bytes, length)) {
        partner = find_partner(module, peer, &card);
    } else if (may_explain(instance, true)) {
        tri_report(instance, module->caps.device, "install the same Trident release on all hosts",
                   "the address of rank %u cannot be read: it has wire version %u, and we have %u",
                   tri_name_rank(peer), card.header.version, TRI_WIRE_VERSION);
    }
    if (NULL != partner) {
        route->token = card.header.token;
        route->address_length = partner->address_length;
        memcpy(route->address, partner + 1, partner->address_length);
    }
    tri_card_release(&card);
    return NULL != partner;
}
