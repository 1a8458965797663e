/* SPDX-License-Identifier: BSD-3-Clause */
/* Asks a component's library what it has. That opens devices, so it too may crash or hang. */
#include "worker.h"

static message_t message = {.kind = MESSAGE_OFFER};
static size_t offers;

static void offer(const char *transport, const char *device, bool transport_is_allowed,
                  bool device_is_allowed)
{
    match_t *match = &message.offer.match;

    snprintf(match->transport, sizeof(match->transport), "%s", transport);
    snprintf(match->device, sizeof(match->device), "%s", device);
    message.offer.transport_is_allowed = transport_is_allowed;
    message.offer.device_is_allowed = device_is_allowed;
    worker_tell(&message);
    offers++;
}

void run_listing(const library_t *library, component_t component)
{
    message.offer.match.component = component;
    const char *failure = library->adapter->list(library->component->param_values, offer);
    if (NULL != failure) {
        worker_conclude(FAILED, "%s", failure);
    }
    if (0 == offers) {
        worker_conclude(UNSUPPORTED, "its library lists no device");
    }
    worker_conclude(PASSED, "%s", "");
}
