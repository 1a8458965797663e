/* SPDX-License-Identifier: BSD-3-Clause */
/* Chooses the best provider that reaches other hosts and one for shared memory, and the domains of
 * each that this rank should open. */
#include <unistd.h>

#include "btl_ofi.h"

enum { ITEM_MAX = 400 };

/* A provider's domain on one fabric. */
typedef struct domain {
    tri_candidate_t core;
    const struct fi_info *info;
} domain_t;

/* ---- Names of providers ---- */

/* A site's settings may name providers that only other hosts' builds of libfabric have. */
static bool is_known_layer(const struct fi_info *built, tri_word_t layer)
{
    static const char elsewhere[] = "bgq,cxi,efa,gni,lpp,mlx,mxm,opx,psm,psm2,psm3,ucx,verbs";

    for (; NULL != built; built = built->next) {
        if (tri_word_is(layer, built->fabric_attr->prov_name)) {
            return true;
        }
    }
    return tri_list_has(elsewhere, ',', layer) || tri_list_has(tri_ofi_default_exclude, ',', layer);
}

static bool find_unknown_name(const char *list, tri_word_t *item)
{
    struct fi_info *built = tri_ofi_query_names();
    bool found = false;

    while (NULL != built && !found && tri_list_next(&list, ',', item)) {
        char name[ITEM_MAX];
        const char *layers = name;

        snprintf(name, sizeof(name), "%.*s", (int) item->length, item->start);
        for (tri_word_t layer; !found && tri_list_next(&layers, ';', &layer);) {
            found = !is_known_layer(built, layer);
        }
    }
    fi_freeinfo(built);
    return found;
}

static bool names_are_known(const tri_selector_t *selector)
{
    const tri_filter_t *filter = &selector->filters[TRI_FILTER_TRANSPORT];
    const bool has_include = !tri_list_is_empty(filter->include);
    const char *list = has_include ? filter->include : filter->exclude;
    char remedy[TRI_MESSAGE_TEXT_MAX];
    tri_word_t item;

    if (tri_list_is_empty(list) || 0 == strcmp(list, tri_ofi_default_exclude)
        || !find_unknown_name(list, &item)) {
        return true;
    }
    tri_selector_remedy(selector, TRI_FILTER_TRANSPORT, remedy);
    tri_skip_device(selector->component, TRI_SKIP_BAD_SETTING, NULL, remedy,
                    "btl_*_%s is \"%s\", but libfabric has no provider \"%.*s\"",
                    has_include ? filter->include_name : filter->exclude_name, list,
                    (int) item.length, item.start);
    return false;
}

/* ---- Domains ---- */

static bool same_fabric(const struct fi_info *a, const struct fi_info *b)
{
    return 0 == strcmp(a->fabric_attr->prov_name, b->fabric_attr->prov_name)
           && 0 == strcmp(a->fabric_attr->name, b->fabric_attr->name);
}

/* Providers list a domain once for each variant of their attributes, the best first. Returns that
 * variant, or NULL. */
static const struct fi_info *find_first_variant(const struct fi_info *list,
                                                const struct fi_info *info)
{
    for (; NULL != list; list = list->next) {
        if (same_fabric(list, info)
            && 0 == strcmp(list->domain_attr->name, info->domain_attr->name)) {
            break;
        }
    }
    return list;
}

static void add_domain(tri_selector_t *selector, const struct fi_info *info)
{
    domain_t domain = {.core.device_type = tri_ofi_device_type(info), .info = info};
    tri_candidate_t *core = &domain.core;

    tri_ofi_device_name(info, core->label, sizeof(core->label));
    snprintf(core->names[TRI_FILTER_TRANSPORT], TRI_CANDIDATE_NAME_MAX, "%s",
             info->fabric_attr->prov_name);
    snprintf(core->names[TRI_FILTER_DEVICE], TRI_CANDIDATE_NAME_MAX, "%s", info->domain_attr->name);
    (void) tri_ofi_interface_of(info, &core->interface);
    /* Unless the user names us, the host's own shared-memory BTL serves a node. */
    core->needs_request = TRI_DEVICE_MEMORY == core->device_type;
    tri_selector_add(selector, core, sizeof(domain));
}

static bool is_usable_on(const domain_t *domain, const domain_t *provider)
{
    return domain->core.is_usable
           && tri_candidates_share(&domain->core, &provider->core, TRI_FILTER_TRANSPORT);
}

/* Each endpoint adds a poll to progress, so an interface that has IPv4 does without IPv6. */
static bool is_spare_ipv6(const tri_selector_t *selector, const domain_t *domain)
{
    TRI_FOR_EACH_CANDIDATE (const domain_t, other, selector) {
        if (is_usable_on(other, domain)
            && tri_candidates_share(&other->core, &domain->core, TRI_FILTER_DEVICE)
            && other->core.interface.ip.version < domain->core.interface.ip.version) {
            return true;
        }
    }
    return false;
}

typedef struct opening {
    tri_component_t *component;
    const tri_ofi_params_t *params;
} opening_t;

static tri_status_t open_card(const tri_card_t *card, TRI_UNUSED size_t planned, void *argument)
{
    const opening_t *opening = argument;

    return tri_ofi_module_open(opening->component, opening->params, card->source);
}

/* libfabric can close no single connection on hardware, so such a card is of no use as a standby.
 */
static tri_card_t card_of(const domain_t *domain, const struct fi_info *info)
{
    const struct fi_bus_attr *bus = NULL != info->nic ? info->nic->bus_attr : NULL;
    const char *fabric = info->fabric_attr->name;
    tri_card_t card = {.label = domain->core.label,
                       .name = info->domain_attr->name,
                       .bandwidth = tri_ofi_bandwidth(info, &domain->core.interface),
                       .ip = domain->core.interface.ip,
                       .is_tcp = TRI_DEVICE_TCP == domain->core.device_type,
                       .source = info};

    /* An IP fabric is named after the local address. */
    if (0 == card.ip.version) {
        card.network = tri_hash(TRI_HASH_SEED, fabric, strlen(fabric));
    }
    if (NULL != bus && FI_BUS_PCI == bus->bus_type) {
        const struct fi_pci_attr *pci = &bus->attr.pci;

        card.pci = (tri_pci_address_t){true, pci->domain_id, pci->bus_id, pci->device_id,
                                       pci->function_id};
    }
    return card;
}

/* Omni-Path has a context for each endpoint, and about one for each core. The MTL opens its own
 * before we can know that it has won. */
static bool has_few_contexts(const struct fi_info *info)
{
    return tri_list_has("opx,psm2,psm", ',', tri_word_of(info->fabric_attr->prov_name));
}

/* Returns why a usable domain is not among the provider's cards, or NULL. */
static const char *reason_against(const tri_selector_t *selector, const domain_t *domain,
                                  const struct fi_info *best)
{
    if (NULL == best) {
        return "libfabric does not list it with the provider's best capabilities";
    }
    if (selector->component->yields_to_mtl && has_few_contexts(best)) {
        return "pml/cm may need the card's few contexts, and btl does not name us";
    }
    if (NULL != best->nic && NULL != best->nic->link_attr
        && FI_LINK_DOWN == best->nic->link_attr->state) {
        return "its link is down";
    }
    if (0 != domain->core.interface.ip.version && is_spare_ipv6(selector, domain)) {
        return "its IPv6 address is not needed beside IPv4";
    }
    return NULL;
}

/* Opens the domains that have the provider's best capabilities. Succeeds if any of them opened. */
static tri_status_t open_provider(const tri_selector_t *selector, const tri_ofi_params_t *params,
                                  const domain_t *provider)
{
    tri_component_t *component = selector->component;
    const tri_card_opener_t opener = {open_card, &(opening_t){component, params}};
    tri_card_t *cards = calloc(tri_max(1, tri_selector_count(selector)), sizeof(*cards));
    size_t count = 0;

    if (NULL == cards) {
        tri_skip_for_no_memory(component);
        return TRI_FAILED;
    }
    struct fi_info *best = tri_ofi_query_best(component, params,
                                              provider->info->fabric_attr->prov_name);
    TRI_FOR_EACH_CANDIDATE (domain_t, domain, selector) {
        if (!is_usable_on(domain, provider)) {
            continue;
        }
        const struct fi_info *info = find_first_variant(best, domain->info);
        const char *cause = reason_against(selector, domain, info);
        if (NULL != cause) {
            tri_candidate_pass_over(selector, &domain->core, cause);
        } else {
            cards[count++] = card_of(domain, info);
        }
    }
    const size_t opened = tri_cards_open(component, cards, count, &opener);
    fi_freeinfo(best);
    free(cards);
    return opened > 0 ? TRI_OK : TRI_FAILED;
}

/* ---- Providers ---- */

/* Returns a usable domain of the best provider, or NULL. Providers rank in the user's order, or
 * else by tier. libfabric's order breaks ties. */
static const domain_t *find_best_provider(const tri_selector_t *selector)
{
    const bool has_order = !tri_list_is_empty(selector->filters[TRI_FILTER_TRANSPORT].include);
    const domain_t *best = NULL;

    TRI_FOR_EACH_CANDIDATE (const domain_t, domain, selector) {
        if (!domain->core.is_usable) {
            continue;
        }
        if (NULL == best || domain->core.rank < best->core.rank
            || (!has_order && tri_ofi_tier_of(domain->info) > tri_ofi_tier_of(best->info))) {
            best = domain;
        }
    }
    return best;
}

static void open_best(const tri_selector_t *selector, const tri_ofi_params_t *params)
{
    const char *memory = NULL;
    const char *network = NULL;

    for (const domain_t *best; NULL != (best = find_best_provider(selector));) {
        const char *name = best->info->fabric_attr->prov_name;
        const char **chosen = TRI_DEVICE_MEMORY == best->core.device_type ? &memory : &network;

        if (NULL != *chosen) {
            tri_skip_device(selector->component, TRI_SKIP_BY_CHOICE, name, NULL, "%s is preferred",
                            *chosen);
        } else if (TRI_OK == open_provider(selector, params, best)) {
            *chosen = name;
        }
        TRI_FOR_EACH_CANDIDATE (domain_t, domain, selector) {
            if (is_usable_on(domain, best)) {
                domain->core.is_usable = false;
            }
        }
    }
}

/* libfabric lists shm only if /dev/shm has room for an endpoint on every processor. */
static void explain_absent_shm(const tri_selector_t *selector)
{
    const tri_filter_t *filter = &selector->filters[TRI_FILTER_TRANSPORT];
    const bool is_wanted = tri_list_is_empty(filter->include) ? selector->component->is_requested
                                                              : tri_filter_allows(filter, "shm");

    TRI_FOR_EACH_CANDIDATE (const tri_candidate_t, candidate, selector) {
        if (TRI_DEVICE_MEMORY == candidate->device_type) {
            return;
        }
    }
    if (is_wanted) {
        (void) tri_ofi_shm_has_room(selector->component, (size_t) sysconf(_SC_NPROCESSORS_ONLN));
    }
}

static void select_and_open(tri_selector_t *selector, const tri_ofi_params_t *params)
{
    if (!tri_selector_apply(selector) || !names_are_known(selector)) {
        return;
    }
    explain_absent_shm(selector);
    if (NULL == selector->first) {
        tri_skip_device(
            selector->component, TRI_SKIP_UNAVAILABLE, NULL,
            "bring up a network interface, and check FI_PROVIDER, btl_*_progress_mode and "
            "the output of fi_info",
            "libfabric offers no provider with reliable datagram endpoints");
    }
    open_best(selector, params);
    tri_selector_explain(selector);
}

static tri_selector_t make_selector(tri_component_t *component, const tri_ofi_params_t *params)
{
    tri_filter_t providers = {TRI_FILTER_LISTS(params, provider),
                              .nothing_left = "no usable provider",
                              .remedy = "check that the device is up and has an address, or choose "
                                        "among the providers usable on this host: %s"};
    const tri_filter_t domains = {
        TRI_FILTER_LISTS(params, domain), .nothing_left = "no usable domain",
        .remedy = "check that the port is up and has an address, or allow one of: %s"};

    /* The default of provider_exclude gives way to provider_include. */
    if (!tri_list_is_empty(providers.include) && NULL != providers.exclude
        && 0 == strcmp(providers.exclude, tri_ofi_default_exclude)) {
        providers.exclude = NULL;
    }
    return (tri_selector_t){
        .component = component,
        .filters = {[TRI_FILTER_TRANSPORT] = providers, [TRI_FILTER_DEVICE] = domains}};
}

void tri_ofi_open_modules(tri_component_t *component, const void *param_values)
{
    const tri_ofi_params_t *params = param_values;
    tri_selector_t selector = make_selector(component, params);

    if (!tri_selector_start(&selector) || tri_skip_for_shortage(component, TRI_NEEDS_NO_THREAD)) {
        return;
    }
    if (0 != params->ep_count) {
        component->settings.contexts = params->ep_count;
    }
    if (TRI_OFI_ONE_SIDED == params->mode) {
        component->settings.flags &= ~(size_t) MCA_BTL_FLAGS_SEND;
    } else if (TRI_OFI_TWO_SIDED == params->mode) {
        component->settings.flags &= ~(size_t) MCA_BTL_FLAGS_RDMA;
    }

    int rc;
    struct fi_info *usable = tri_ofi_query_all(params, &rc);
    if (0 != rc && -FI_ENODATA != rc) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL,
                        "run with FI_LOG_LEVEL=warn for libfabric's reason",
                        "fi_getinfo failed: %s", fi_strerror(-rc));
        return;
    }
    for (const struct fi_info *info = usable; NULL != info; info = info->next) {
        if (info == find_first_variant(usable, info) && !tri_ofi_is_alias(info)) {
            add_domain(&selector, info);
        }
    }
    select_and_open(&selector, params);
    tri_selector_release(&selector);
    fi_freeinfo(usable);
}
