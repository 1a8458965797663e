/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opening a rank's network cards: its own first, and then the spares. A device's index is thus the
 * rank's preference for it, which is how peers learn of that.
 */
#include "cards.h"

typedef struct entry {
    const tri_card_t *card;
    size_t position; /* in the order of the names */
    size_t port;     /* its index in the assignment, or SIZE_MAX if it is not to be assigned */
    uint64_t fabric; /* cards with different values may not reach each other */
    unsigned nearness;
    size_t turn; /* how far it follows this rank's first card */
    bool is_own;
    bool is_alias; /* a further address of a port that is listed already */
    bool is_open;
} entry_t;

typedef struct plan {
    tri_component_t *component;
    entry_t *entries;
    size_t count;
    size_t limit;
    size_t own_count;
    uint64_t common_fabric; /* every rank opens a card on it */
} plan_t;

/* Subnets matter only if the limit leaves some of them out. Those with a gateway are joined. */
static uint64_t fabric_of(const plan_t *plan, const tri_card_t *card)
{
    if (0 == card->ip.version || plan->count <= plan->limit || tri_ip_has_gateway(&card->ip)) {
        return card->network;
    }
    const entry_t *first = plan->entries;
    while (first->card != card && !tri_ip_same_subnet(&first->card->ip, &card->ip)) {
        first++;
    }
    return tri_hash(card->network, &first->card->ip, sizeof(card->ip));
}

static const entry_t *first_of_port(const plan_t *plan, const entry_t *entry)
{
    const entry_t *first = plan->entries;

    while (0 != strcmp(first->card->name, entry->card->name)) {
        first++;
    }
    return first;
}

static int compare_names(const void *first, const void *second)
{
    const tri_card_t *a = ((const entry_t *) first)->card;
    const tri_card_t *b = ((const entry_t *) second)->card;
    const int order = strverscmp(a->name, b->name);

    return 0 != order ? order : (a > b) - (a < b);
}

/* Libraries list devices in an order that may differ between hosts, and even between ranks. */
static void list_entries(plan_t *plan, const tri_card_t *cards)
{
    for (size_t i = 0; i < plan->count; i++) {
        plan->entries[i] = (entry_t){.card = &cards[i], .port = SIZE_MAX};
    }
    qsort(plan->entries, plan->count, sizeof(entry_t), compare_names);
    for (size_t i = 0; i < plan->count; i++) {
        entry_t *entry = &plan->entries[i];

        entry->position = i;
        entry->fabric = fabric_of(plan, entry->card);
        entry->is_alias = entry != first_of_port(plan, entry);
    }
}

/* Lists the fastest ports, each once, and returns how many. Ranks that open only one card must all
 * be on one fabric. */
static size_t list_fastest(plan_t *plan, const tri_card_t **fastest)
{
    const entry_t *best = plan->entries;
    size_t count = 0;

    for (const entry_t *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        if (entry->card->bandwidth > best->card->bandwidth) {
            best = entry;
        }
    }
    plan->common_fabric = best->fabric;
    for (entry_t *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        if (!entry->is_alias && entry->card->bandwidth == best->card->bandwidth
            && (plan->limit > 1 || entry->fabric == plan->common_fabric)) {
            entry->port = count;
            fastest[count++] = entry->card;
        }
    }
    return count;
}

static void apply_share(plan_t *plan, const tri_share_t *share, const unsigned *nearness,
                        size_t port_count)
{
    plan->own_count = share->count;
    for (entry_t *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        if (entry->port >= port_count) {
            continue;
        }
        entry->nearness = nearness[entry->port];
        entry->turn = (entry->port + port_count - share->cards[0]) % port_count;
        for (size_t i = 0; i < share->count; i++) {
            entry->is_own |= share->cards[i] == entry->port;
        }
    }
}

static int compare_descending(size_t a, size_t b)
{
    return (a < b) - (a > b);
}

static int compare_entries(const void *first, const void *second)
{
    const entry_t *a = first;
    const entry_t *b = second;
    const int keys[] = {compare_descending(a->is_own, b->is_own),
                        compare_descending(SIZE_MAX != a->port, SIZE_MAX != b->port),
                        compare_descending(a->card->bandwidth, b->card->bandwidth),
                        compare_descending(a->nearness, b->nearness),
                        compare_descending(b->turn, a->turn),
                        compare_descending(b->position, a->position)};

    for (size_t i = 0; i < tri_count_of(keys); i++) {
        if (0 != keys[i]) {
            return keys[i];
        }
    }
    return 0;
}

/* Brings a card of the common fabric within the limit, so that any two ranks have a path. */
static void admit_common_fabric(plan_t *plan)
{
    entry_t *last = &plan->entries[plan->limit - 1];
    entry_t *common = plan->entries;

    while (common->fabric != plan->common_fabric) {
        common++;
    }
    if (common > last) {
        const entry_t moved = *common;

        memmove(last + 1, last, (size_t) (common - last) * sizeof(*last));
        *last = moved;
    }
}

static tri_status_t order_entries(plan_t *plan)
{
    const tri_card_t **fastest = calloc(plan->count, sizeof(const tri_card_t *));
    unsigned *nearness = calloc(plan->count, sizeof(*nearness));
    tri_status_t status = TRI_FAILED;
    tri_share_t share;

    if (NULL != fastest && NULL != nearness) {
        const size_t count = list_fastest(plan, fastest);
        const size_t most = tri_min(plan->component->settings.max_rails, plan->limit);

        status = tri_cards_assign(plan->component->runtime, fastest, count, most, &share, nearness);
        if (TRI_OK == status) {
            apply_share(plan, &share, nearness, count);
            qsort(plan->entries, plan->count, sizeof(entry_t), compare_entries);
        }
    }
    if (TRI_OK == status && plan->count > plan->limit) {
        admit_common_fabric(plan);
    }
    free(nearness);
    free(fastest);
    return status;
}

/* Only probes can tell which IP addresses reach a peer, so all of those open. Any other spare opens
 * if traffic could fail over to it, or if it is the only way to its fabric. */
static bool is_useful_spare(const plan_t *plan, const entry_t *spare)
{
    if (0 != spare->card->ip.version || spare->card->can_stand_by) {
        return true;
    }
    for (const entry_t *entry = plan->entries; entry < spare; entry++) {
        if (entry->is_open && entry->fabric == spare->fabric) {
            return false;
        }
    }
    return true;
}

/* How many cards will be open if none fails. */
static size_t count_planned(plan_t *plan)
{
    size_t count = 0;

    for (entry_t *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        entry->is_open = count < plan->limit
                         && (count < plan->own_count || is_useful_spare(plan, entry));
        count += entry->is_open;
    }
    return count;
}

/* A card that opens in place of an own card is the rank's own too. One TCP connection seldom fills
 * a link, so ranks do not divide those among them. */
static size_t open_in_order(plan_t *plan, const tri_card_opener_t *opener)
{
    tri_component_t *component = plan->component;
    const size_t planned = count_planned(plan);
    size_t opened = 0;

    for (entry_t *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        const tri_card_t *card = entry->card;
        const bool is_spare = opened >= plan->own_count;

        entry->is_open = false;
        if (opened == plan->limit) {
            tri_skip_device(
                component, TRI_SKIP_BY_CHOICE, card->label, NULL, "%s allows no more than %zu",
                plan->limit == opener->limit ? opener->limit_name : "Trident", plan->limit);
        } else if (is_spare && !is_useful_spare(plan, entry)) {
            tri_skip_device(component, TRI_SKIP_BY_CHOICE, card->label, NULL,
                            "this rank has a faster or nearer card, or leaves it to other ranks");
        } else if (TRI_OK == opener->open(card, planned, opener->argument)) {
            tri_device_t *device = component->devices[component->module_count - 1];

            device->is_spare = is_spare && TRI_DEVICE_RDMA == device->caps.device_type;
            entry->is_open = true;
            opened++;
        }
    }
    return opened;
}

size_t tri_cards_open(tri_component_t *component, const tri_card_t *cards, size_t count,
                      const tri_card_opener_t *opener)
{
    const size_t room = TRI_MAX_MODULES - component->module_count;
    plan_t plan = {.component = component,
                   .count = count,
                   .limit = 0 != opener->limit ? tri_min(opener->limit, room) : room};
    size_t opened = 0;

    if (0 == count || 0 == room) {
        return 0;
    }
    plan.entries = calloc(count, sizeof(entry_t));
    if (NULL != plan.entries) {
        list_entries(&plan, cards);
    }
    if (NULL != plan.entries && TRI_OK == order_entries(&plan)) {
        opened = open_in_order(&plan, opener);
    } else {
        tri_skip_for_no_memory(component);
    }
    free(plan.entries);
    return opened;
}
