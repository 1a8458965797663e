/* SPDX-License-Identifier: BSD-3-Clause */
/* Has a component list its candidates. That opens devices, so it too may crash or hang. */
#include "worker.h"

static message_t message = {.kind = MESSAGE_OFFER};
static size_t offers;
static char failure[DETAIL_MAX];

static void offer_candidate(const tri_selector_t *selector, const tri_candidate_t *candidate)
{
    const char *transport = candidate->names[TRI_FILTER_TRANSPORT];
    const char *device = candidate->names[TRI_FILTER_DEVICE];
    offer_t *offer = &message.offer;

    /* It is tested beside each transport on its device. */
    if (candidate->is_auxiliary) {
        return;
    }
    snprintf(offer->match.transport, LABEL_MAX, "%.*s", LABEL_MAX - 1, transport);
    snprintf(offer->match.device, LABEL_MAX, "%.*s", LABEL_MAX - 1, device);
    offer->transport_is_allowed = tri_filter_allows(&selector->filters[TRI_FILTER_TRANSPORT],
                                                    transport);
    offer->device_is_allowed = TRI_DEVICE_MEMORY == candidate->device_type
                               || tri_filter_allows(&selector->filters[TRI_FILTER_DEVICE], device);
    worker_tell(&message);
    offers++;
}

static void note_failure(TRI_UNUSED tri_runtime_t *runtime, const tri_skip_reason_t *reason)
{
    if (NULL == reason->remedy) {
        return;
    }
    if (NULL != reason->device) {
        snprintf(failure, sizeof(failure), "%s: %s; %s", reason->device, reason->cause,
                 reason->remedy);
    } else {
        snprintf(failure, sizeof(failure), "%s; %s", reason->cause, reason->remedy);
    }
}

static void show_warning(TRI_UNUSED tri_runtime_t *runtime, const char *text)
{
    fputs(text, stderr);
}

void run_listing(const installation_t *installation, component_t component)
{
    static tri_process_t process;
    static tri_runtime_t runtime = {.show = show_warning, .device_skipped = note_failure};
    tri_mca_component_t *mca = installation->libraries[component].component;

    runtime.hostname = installation->host.name;
    message.offer.match.component = component;
    tri_component_init(&mca->component, &process, &runtime, &mca->btl, &mca->settings);
    mca->component.list_candidate = offer_candidate;
    mca->open_modules(&mca->component, mca->param_values);
    if (mca->component.has_device_error || mca->component.has_bad_setting) {
        worker_conclude(FAILED, "%s", failure);
    }
    if (0 == offers) {
        worker_conclude(UNSUPPORTED, "its library lists no device");
    }
    worker_conclude(PASSED, "%s", "");
}
