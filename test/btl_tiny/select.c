/* SPDX-License-Identifier: BSD-3-Clause */
/* A test adds this transport to a copy of the tree. It lists two devices, which are unplugged. */
#include "params.h"

static void add_device(tri_selector_t *selector, const char *name)
{
    tri_candidate_t candidate = {.names[TRI_FILTER_TRANSPORT] = "wire",
                                 .device_type = TRI_DEVICE_RDMA};

    snprintf(candidate.label, sizeof(candidate.label), "%s", name);
    snprintf(candidate.names[TRI_FILTER_DEVICE], TRI_CANDIDATE_NAME_MAX, "%s", name);
    tri_selector_add(selector, &candidate, sizeof(candidate));
}

void tiny_open_modules(tri_component_t *component, const void *param_values)
{
    const tiny_params_t *params = param_values;
    tri_selector_t selector = {.component = component,
                               .filters[TRI_FILTER_DEVICE] = {TRI_FILTER_LISTS(params, device),
                                                              .nothing_left = "no device",
                                                              .remedy = "choose among %s"}};

    if (!tri_selector_start(&selector)) {
        return;
    }
    add_device(&selector, "tiny0");
    add_device(&selector, "tiny1");
    if (tri_selector_apply(&selector)) {
        TRI_FOR_EACH_CANDIDATE (const tri_candidate_t, candidate, &selector) {
            if (candidate->is_usable) {
                tri_skip_device(component, TRI_SKIP_UNAVAILABLE, candidate->label, "plug it in",
                                "it is unplugged");
            }
        }
        tri_selector_explain(&selector);
    }
    tri_selector_release(&selector);
}
