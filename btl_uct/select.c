/* SPDX-License-Identifier: BSD-3-Clause */
/* Chooses the best pair of transports for shared memory and for each usable network device. */
#include "btl_uct.h"

enum { PACKET_MIN = 768 };

typedef enum role {
    ROLE_MESSAGES,
    ROLE_RDMA,
} role_t;

typedef struct choice {
    const tri_uct_candidate_t *messages;
    const tri_uct_candidate_t *rdma;
} choice_t;

static bool can_connect(const uct_iface_attr_t *attributes)
{
    return attributes->cap.flags & (UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CONNECT_TO_EP)
           && tri_max(attributes->device_addr_len,
                      tri_max(attributes->iface_addr_len, attributes->ep_addr_len))
                  <= TRI_UCT_PART_MAX;
}

static bool carries_messages(const tri_uct_resource_t *resource)
{
    const uint64_t needed = UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_CB_SYNC;
    const uct_iface_attr_t *attributes = &resource->attributes;

    return needed == (attributes->cap.flags & (needed | UCT_IFACE_FLAG_AM_DUP))
           && attributes->cap.am.max_bcopy >= PACKET_MIN;
}

static int rdma_operations(const tri_uct_resource_t *resource)
{
    int count = 0;

    if (tri_uct_put_limit(resource) > 0) {
        count++;
    }
    if (tri_uct_get_limit(resource) > 0) {
        count++;
    }
    return count;
}

/* Within a host, messages need the fast boxes, and a second transport for put and get costs little.
 * So xpmem, which cannot allocate them, takes only put and get. */
static int fitness(const tri_uct_resource_t *resource, role_t role)
{
    if (ROLE_MESSAGES == role && TRI_DEVICE_MEMORY == resource->device_type) {
        return tri_uct_can_share(resource);
    }
    return rdma_operations(resource);
}

/* Returns the seconds that a typical transfer takes. Each endpoint adds to RC's latency, and not to
 * DC's. The ranks must all choose alike, so they count the whole job. */
static double transfer_time(const tri_selector_t *selector, const tri_uct_resource_t *resource,
                            role_t role)
{
    const uct_iface_attr_t *attributes = &resource->attributes;
    const size_t size = ROLE_RDMA == role ? TRI_MIB : 0;

    return ucs_linear_func_apply(attributes->latency, selector->component->runtime->job_size)
           + attributes->overhead
           + (double) size / (attributes->bandwidth.dedicated + attributes->bandwidth.shared + 1);
}

/* Ranks by the user's order, then by fitness for the role, then by speed. UCT lists transports in
 * no fixed order, so the name breaks a tie. */
static bool is_better(const tri_selector_t *selector, const tri_uct_candidate_t *candidate,
                      const tri_uct_candidate_t *best, role_t role)
{
    if (NULL == best) {
        return true;
    }
    const tri_uct_resource_t *a = &candidate->resource;
    const tri_uct_resource_t *b = &best->resource;

    if (candidate->core.rank != best->core.rank) {
        return candidate->core.rank < best->core.rank;
    }
    if (fitness(a, role) != fitness(b, role)) {
        return fitness(a, role) > fitness(b, role);
    }
    const double gain = transfer_time(selector, b, role) - transfer_time(selector, a, role);
    if (gain > 0 || gain < 0) {
        return gain > 0;
    }
    return strcmp(a->transport, b->transport) < 0;
}

static bool same_device(const tri_uct_resource_t *a, const tri_uct_resource_t *b)
{
    return a->device_type == b->device_type
           && (TRI_DEVICE_MEMORY == a->device_type || 0 == strcmp(a->device, b->device));
}

static choice_t choose_transports(const tri_selector_t *selector, const tri_uct_resource_t *device)
{
    choice_t choice = {NULL, NULL};

    TRI_FOR_EACH_CANDIDATE (const tri_uct_candidate_t, candidate, selector) {
        const tri_uct_resource_t *resource = &candidate->resource;

        if (!resource->is_queried || !same_device(resource, device)
            || !can_connect(&resource->attributes)) {
            continue;
        }
        if (carries_messages(resource)
            && is_better(selector, candidate, choice.messages, ROLE_MESSAGES)) {
            choice.messages = candidate;
        }
        if (rdma_operations(resource) > 0
            && is_better(selector, candidate, choice.rdma, ROLE_RDMA)) {
            choice.rdma = candidate;
        }
    }
    /* On a network a second interface costs a second connection to each peer. */
    if (NULL != choice.messages && TRI_DEVICE_MEMORY != device->device_type
        && rdma_operations(&choice.messages->resource) > 0) {
        choice.rdma = choice.messages;
    }
    return choice;
}

static bool slows_with_peers(const tri_uct_resource_t *resource)
{
    return resource->attributes.latency.m > 0;
}

/* Whether the job is so large that the transport is faster than each RC transport of its device.
 * It is then faster than btl_openib too, which has only RC. */
static bool wins_by_scale(const tri_selector_t *selector, const tri_uct_resource_t *chosen)
{
    const double seconds = transfer_time(selector, chosen, ROLE_MESSAGES);
    bool has_rival = false;

    if (slows_with_peers(chosen)) {
        return false;
    }
    TRI_FOR_EACH_CANDIDATE (const tri_uct_candidate_t, candidate, selector) {
        const tri_uct_resource_t *rival = &candidate->resource;

        if (!rival->is_queried || !same_device(rival, chosen) || !slows_with_peers(rival)) {
            continue;
        }
        if (transfer_time(selector, rival, ROLE_MESSAGES) < seconds
            || rdma_operations(rival) > rdma_operations(chosen)) {
            return false;
        }
        has_rival = true;
    }
    return has_rival;
}

/* Returns the number of choices. */
static size_t choose_all(const tri_selector_t *selector, choice_t *choices)
{
    size_t count = 0;

    TRI_FOR_EACH_CANDIDATE (tri_uct_candidate_t, candidate, selector) {
        if (!candidate->resource.is_queried) {
            continue;
        }
        const choice_t choice = choose_transports(selector, &candidate->resource);
        if (candidate == choice.messages) {
            candidate->resource.wins_by_scale = wins_by_scale(selector, &candidate->resource);
            choices[count++] = choice;
        } else if (NULL == choice.messages) {
            tri_candidate_pass_over(selector, &candidate->core, "it carries no messages");
        } else if (candidate != choice.rdma) {
            tri_skip_device(selector->component, TRI_SKIP_BY_CHOICE, candidate->core.label, NULL,
                            "%s is preferred", choice.messages->resource.transport);
        }
    }
    return count;
}

static bool fits_memlock(tri_component_t *component, const tri_candidate_t *candidate)
{
    return TRI_DEVICE_RDMA != candidate->device_type
           || tri_memlock_admits(component, candidate->label, tri_uct_locked_memory());
}

typedef struct opening {
    tri_component_t *component;
    const tri_uct_params_t *params;
} opening_t;

static tri_status_t open_card(const tri_card_t *card, size_t planned, void *argument)
{
    const opening_t *opening = argument;
    const choice_t *choice = card->source;
    tri_component_t *component = opening->component;

    if (!fits_memlock(component, &choice->messages->core)) {
        return TRI_FAILED;
    }
    return tri_uct_module_open(component, opening->params, &choice->messages->resource,
                               NULL != choice->rdma ? &choice->rdma->resource : NULL, planned);
}

/* Only UCT's TCP can fail over, and its devices all open for their addresses. */
static tri_card_t card_of(const choice_t *choice)
{
    const tri_uct_resource_t *resource = &choice->messages->resource;

    return (tri_card_t){.label = choice->messages->core.label,
                        .name = resource->device,
                        .bandwidth = tri_uct_bandwidth(resource),
                        .network = tri_uct_fabric_of(resource),
                        .ip = resource->interface.ip,
                        .is_tcp = TRI_DEVICE_TCP == resource->device_type,
                        .source = choice};
}

static void open_choices(opening_t *opening, const choice_t *choices, size_t count,
                         tri_card_t *cards)
{
    static const tri_device_type_t types[] = {TRI_DEVICE_MEMORY, TRI_DEVICE_RDMA, TRI_DEVICE_TCP};
    const tri_card_opener_t opener = {open_card, opening};

    for (size_t i = 0; i < tri_count_of(types); i++) {
        size_t card_count = 0;

        for (const choice_t *choice = choices; choice < choices + count; choice++) {
            if (types[i] == choice->messages->core.device_type) {
                cards[card_count++] = card_of(choice);
            }
        }
        (void) tri_cards_open(opening->component, cards, card_count, &opener);
    }
}

/* To measure a transport is to open it, and a host may have 8 cards of a kind with 5 on each. */
static void measure(const tri_selector_t *selector, tri_uct_resource_t *resource)
{
    resource->kind = tri_uct_kind_of(resource);
    TRI_FOR_EACH_CANDIDATE (const tri_uct_candidate_t, other, selector) {
        if (0 != resource->kind && resource->kind == other->resource.kind
            && other->resource.is_queried) {
            resource->attributes = other->resource.attributes;
            resource->is_queried = true;
            return;
        }
    }
    tri_uct_resource_query(selector->component, resource);
}

static void open_best(const tri_selector_t *selector, const tri_uct_params_t *params)
{
    tri_component_t *component = selector->component;
    const size_t most = tri_max(1, tri_selector_count(selector));
    choice_t *choices = calloc(most, sizeof(*choices));
    tri_card_t *cards = calloc(most, sizeof(*cards));

    if (NULL == choices || NULL == cards) {
        tri_skip_for_no_memory(component);
        goto free_lists;
    }
    TRI_FOR_EACH_CANDIDATE (tri_uct_candidate_t, candidate, selector) {
        if (candidate->core.is_usable && fits_memlock(component, &candidate->core)) {
            measure(selector, &candidate->resource);
        }
    }
    open_choices(&(opening_t){component, params}, choices, choose_all(selector, choices), cards);

free_lists:
    free(cards);
    free(choices);
}

static void explain_absent_posix(const tri_selector_t *selector)
{
    tri_shortage_t shortage;

    if (0 == selector->component->module_count
        && tri_list_names(selector->filters[TRI_FILTER_TRANSPORT].include, "posix", "")
        && tri_lacks_dev_shm(TRI_UCT_DEV_SHM_MIN, &shortage)) {
        tri_skip_device(selector->component, TRI_SKIP_UNAVAILABLE, NULL, shortage.remedy, "%s",
                        shortage.cause);
    }
}

static tri_selector_t make_selector(tri_component_t *component, const tri_uct_params_t *params)
{
    const tri_filter_t transports = {
        .include_name = "transports",
        .include = params->transports,
        .separators = "_",
        .wildcard = "any",
        .nothing_left = "no transport for messages",
        .remedy = "choose among this host's transports (%s)",
        /* A list that contains "any" only states preferences, so its names need not exist. */
        .checks_names = !tri_list_names(params->transports, "any", "")};
    const tri_filter_t domains = {.include_name = "memory_domains",
                                  .include = params->memory_domains,
                                  .wildcard = "all",
                                  .remedy = "choose among this host's domains (%s)",
                                  .checks_names = true};
    const tri_filter_t devices = {TRI_FILTER_LISTS(params, device), .separators = ":",
                                  .nothing_left = "no transport between hosts",
                                  .remedy = "choose among this host's network devices (%s)"};

    return (tri_selector_t){.component = component,
                            .filters = {transports, domains, devices},
                            .warning_switch = "warn_nonexistent",
                            .warns_of_absent_names = component->is_requested
                                                     && params->warn_nonexistent};
}

void tri_uct_open_modules(tri_component_t *component, const void *param_values)
{
    tri_selector_t selector = make_selector(component, param_values);

    /* UCX aborts if it cannot start its thread. */
    if (!tri_uct_library_fits(component) || !tri_selector_start(&selector)
        || tri_skip_for_shortage(component, TRI_NEEDS_THREAD)) {
        return;
    }
    tri_uct_log_retain();
    tri_uct_discover(&selector);
    if (tri_selector_apply(&selector)) {
        open_best(&selector, param_values);
        explain_absent_posix(&selector);
        tri_selector_explain(&selector);
    }
    tri_uct_log_release();
    tri_selector_release(&selector);
}
