/* SPDX-License-Identifier: BSD-3-Clause */
#include "inventory.h"

#include <errno.h>

#include "child.h"
#include "selection.h"
#include "worker/worker.h"

static bool has_offer(const inventory_t *inventory, const match_t *match)
{
    for (const offer_t *offer = inventory->offers; offer < inventory->offers + inventory->count;
         offer++) {
        if (offer->match.component == match->component
            && 0 == strcmp(offer->match.transport, match->transport)
            && 0 == strcmp(offer->match.device, match->device)) {
            return true;
        }
    }
    return false;
}

/* Reads a component's offers. False unless its verdict ends them. */
static bool collect(inventory_t *inventory, component_t component, channel_t *channel,
                    uint64_t deadline)
{
    message_t message;

    while (tri_now_ns() < deadline && channel_receive(channel, &message, deadline)) {
        if (MESSAGE_VERDICT == message.kind) {
            inventory->verdicts[component] = message.verdict;
            return true;
        }
        if (MESSAGE_OFFER != message.kind || component != message.offer.match.component) {
            channel_reject(channel);
        } else if (inventory->count < MATCHES_MAX && !has_offer(inventory, &message.offer.match)) {
            inventory->offers[inventory->count++] = message.offer;
        }
    }
    return false;
}

static void list(inventory_t *inventory, const installation_t *installation, component_t component,
                 size_t timeout)
{
    const library_t *library = &installation->libraries[component];
    const uint64_t deadline = seconds_from_now(timeout);
    verdict_t *verdict = &inventory->verdicts[component];
    child_t child;

    *verdict = (verdict_t){.outcome = STOPPED, .stage = LISTING};
    if (NULL == library->component) {
        verdict_set(verdict, UNSUPPORTED, "%s", library->problem.text);
    } else if (!child_start(&child)) {
        verdict_set(verdict, FAILED, "cannot start a process: %s", strerror(errno));
    } else if (0 == child.pid) {
        worker_begin(&child.channel);
        run_listing(installation, component);
    } else {
        (void) collect(inventory, component, &child.channel, deadline);
        child_finish(&child, deadline, verdict);
    }
}

void inventory_take(inventory_t *inventory, const installation_t *installation,
                    const hello_t *hello)
{
    inventory->count = 0;
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(hello->components, i)) {
            list(inventory, installation, i, hello->timeout);
            inventory->forms[i] = installation->libraries[i].forms;
        }
    }
}

void inventory_send(const inventory_t *inventory, channel_t *link, const hello_t *hello)
{
    const offer_t *offer = inventory->offers;

    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        for (; offer < inventory->offers + inventory->count && i == offer->match.component;
             offer++) {
            channel_send(link, &(message_t){.kind = MESSAGE_OFFER, .offer = *offer});
        }
        if (is_selected(hello->components, i)) {
            channel_send(link,
                         &(message_t){.kind = MESSAGE_VERDICT, .verdict = inventory->verdicts[i]});
        }
    }
}

bool inventory_receive(inventory_t *inventory, channel_t *link, const hello_t *hello)
{
    const uint64_t deadline = seconds_from_now(COMPONENT_COUNT * hello->timeout + GRACE_SECONDS);

    inventory->count = 0;
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(hello->components, i) && !collect(inventory, i, link, deadline)) {
            channel_give_up(link);
            return false;
        }
    }
    return true;
}
