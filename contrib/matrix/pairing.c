/* SPDX-License-Identifier: BSD-3-Clause */
#include "pairing.h"

#include <inttypes.h>

#define FOR_EACH_OFFER(offer, inventory)               \
    for (const offer_t *(offer) = (inventory)->offers; \
         (offer) < (inventory)->offers + (inventory)->count; (offer)++)

typedef bool (*names_fn_t)(const options_t *options, tri_word_t item, const match_t *match);

/* As the components' own parameters do. */
static bool names_transport(const options_t *options, tri_word_t item, const match_t *match)
{
    const bool is_layered = NULL != strchr(match->transport, ';');
    const bool is_part = is_layered ? tri_list_has(match->transport, ';', item)
                                    : tri_word_names(item, match->transport, "_");

    return tri_word_is(item, match->transport) || tri_word_is(item, "all")
           || (is_part && !options->exact);
}

static bool names_device(const options_t *options, tri_word_t item, const match_t *match)
{
    return tri_word_is(item, match->device) || tri_word_is(item, "all")
           || (tri_word_names(item, match->device, ":") && !options->exact);
}

/* What the user names overrules what the site allows. */
static bool is_wanted(const options_t *options, const char *list, names_fn_t names,
                      const match_t *match, bool is_allowed)
{
    if (tri_list_is_empty(list)) {
        return is_allowed;
    }
    for (tri_word_t item; tri_list_next(&list, ',', &item);) {
        if (names(options, item, match)) {
            return true;
        }
    }
    return false;
}

static bool wants_transport(const options_t *options, const offer_t *offer)
{
    return is_wanted(options, options->selection.transports.list, names_transport, &offer->match,
                     offer->transport_is_allowed);
}

static bool wants_device(const options_t *options, const offer_t *offer)
{
    return is_wanted(options, options->selection.devices.list, names_device, &offer->match,
                     offer->device_is_allowed);
}

bool pairing_wants(const options_t *options, const offer_t *offer)
{
    return wants_transport(options, offer) && wants_device(options, offer);
}

static bool names_an_offer(const options_t *options, tri_word_t item, names_fn_t names,
                           const inventory_t *inventory)
{
    FOR_EACH_OFFER (offer, inventory) {
        if (names(options, item, &offer->match)) {
            return true;
        }
    }
    return false;
}

static bool is_whole(const options_t *options, const inventory_t *inventory)
{
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(options->selection.components, i)
            && inventory->verdicts[i].outcome > UNSUPPORTED) {
            return false;
        }
    }
    return inventory->count > 0;
}

static bool refuse_name(const options_t *options, selection_key_t key, tri_word_t item,
                        uint32_t line, const inventory_t *inventory, problem_t *problem)
{
    char choices[NAMES_MAX / 2] = "";

    FOR_EACH_OFFER (offer, inventory) {
        tri_list_add(choices, sizeof(choices),
                     KEY_TRANSPORT == key ? offer->match.transport : offer->match.device);
    }
    problem_set(problem, "unknown %s \"%.*s\"; choose among %s", key_names[key], (int) item.length,
                item.start, choices);
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(options->selection.components, i)
            && UNSUPPORTED == inventory->verdicts[i].outcome) {
            problem_set(problem, "%s; %s has none: %s", problem->text, component_names[i],
                        inventory->verdicts[i].detail);
        }
    }
    if (0 != line) {
        problem_set(problem, "%s: line %" PRIu32 ": %s", options->file, line, problem->text);
    }
    return false;
}

static bool check_list(const options_t *options, selection_key_t key, const names_t *names,
                       const inventory_t *inventory, problem_t *problem)
{
    const char *list = names->list;

    /* Where offers are missing, the components' own entries say why. */
    for (tri_word_t item; is_whole(options, inventory) && tri_list_next(&list, ',', &item);) {
        if (!names_an_offer(options, item, KEY_TRANSPORT == key ? names_transport : names_device,
                            inventory)) {
            return refuse_name(options, key, item, names->lines[item.start - names->list],
                               inventory, problem);
        }
    }
    return true;
}

static bool takes_any_device(const options_t *options)
{
    return tri_word_is(tri_word_of(options->selection.server_device.list), "any");
}

bool pairing_check_names(const options_t *options, const inventory_t inventories[SIDE_COUNT],
                         problem_t *problem)
{
    const selection_t *selection = &options->selection;

    return check_list(options, KEY_TRANSPORT, &selection->transports, &inventories[CLIENT], problem)
           && check_list(options, KEY_DEVICE, &selection->devices, &inventories[CLIENT], problem)
           && (takes_any_device(options)
               || check_list(options, KEY_SERVER_DEVICE, &selection->server_device,
                             &inventories[SERVER], problem));
}

static bool is_partner(const options_t *options, const match_t *match, const offer_t *offer)
{
    const tri_word_t named = tri_word_of(options->selection.server_device.list);

    if (named.length > 0) {
        return !takes_any_device(options) && names_device(options, named, &offer->match);
    }
    return 0 == strcmp(match->device, offer->match.device) && wants_device(options, offer);
}

const char *pairing_find(const options_t *options, const match_t *match, const inventory_t *server,
                         order_t *order)
{
    const bool may_take_any = '\0' == options->selection.server_device.list[0]
                              || takes_any_device(options);

    order->on_any_device = false;
    FOR_EACH_OFFER (offer, server) {
        if (match->component != offer->match.component
            || 0 != strcmp(match->transport, offer->match.transport)
            || !wants_transport(options, offer)) {
            continue;
        }
        order->offer = (size_t) (offer - server->offers);
        order->on_any_device = may_take_any;
        if (is_partner(options, match, offer)) {
            order->on_any_device = false;
            return offer->match.device;
        }
    }
    return order->on_any_device ? "any" : "";
}
