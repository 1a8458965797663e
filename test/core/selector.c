/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules of device selection, on candidates that no library needs to list. */
#include "fixture.h"

static tri_selector_t selector;
static const tri_interface_t plain = {.ip.version = 4, .has_carrier = true};

static tri_component_t *start_component(void)
{
    static const memory_config_t config;
    static tri_component_t component;

    world_create(1, memory_open_modules, &config);
    component = (tri_component_t){.name = "test", .runtime = &world.ranks[0].runtime};
    selector = (tri_selector_t){.component = &component,
                                .filters[TRI_FILTER_TRANSPORT] = {.include_name = "transports",
                                                                  .separators = "_",
                                                                  .wildcard = "any",
                                                                  .nothing_left = "no transport",
                                                                  .remedy = "transports (%s)"},
                                .filters[TRI_FILTER_DEVICE] = {.include_name = "in",
                                                               .exclude_name = "out",
                                                               .separators = ":",
                                                               .nothing_left = "no device",
                                                               .remedy = "devices (%s)"}};
    return &component;
}

static tri_candidate_t *add(const char *transport, const char *device, tri_interface_t interface)
{
    tri_candidate_t candidate = {.device_type = TRI_DEVICE_RDMA, .interface = interface};
    tri_candidate_t *last;

    snprintf(candidate.names[TRI_FILTER_TRANSPORT], TRI_CANDIDATE_NAME_MAX, "%s", transport);
    snprintf(candidate.names[TRI_FILTER_DEVICE], TRI_CANDIDATE_NAME_MAX, "%s", device);
    tri_selector_add(&selector, &candidate, sizeof(candidate));
    last = selector.first;
    while (NULL != last->next) {
        last = last->next;
    }
    return last;
}

static void select_candidates(void)
{
    CHECK(tri_selector_start(&selector) && tri_selector_apply(&selector));
    tri_selector_explain(&selector);
}

static void finish_selection(void)
{
    tri_selector_release(&selector);
    world_destroy();
}

TEST(selector_ranks_transports_by_prefix_layer_and_wildcard)
{
    (void) start_component();
    const tri_candidate_t *other = add("ud_verbs", "a:1", plain);
    const tri_candidate_t *layered = add("verbs;ofi_rxm", "a:1", plain);
    const tri_candidate_t *prefixed = add("rc_verbs", "a:1", plain);
    const tri_candidate_t *excluded = add("rc_verbs", "b:1", plain);

    selector.filters[TRI_FILTER_TRANSPORT].include = " RC, any,ofi_rxm";
    selector.filters[TRI_FILTER_DEVICE].exclude = "b";
    select_candidates();
    CHECK(0 == prefixed->rank && 1 == other->rank && 2 == layered->rank);
    CHECK(prefixed->is_usable && other->is_usable && layered->is_usable && !excluded->is_usable);
    finish_selection();
}

TEST(selector_keeps_loopback_unless_its_transport_has_another_usable_interface)
{
    const tri_interface_t loopback = {.ip.version = 4, .has_carrier = true, .is_loopback = true};

    (void) start_component();
    const tri_candidate_t *needed = add("one", "lo", loopback);
    const tri_candidate_t *down = add("one", "eth0", (tri_interface_t){.ip.version = 4});
    const tri_candidate_t *spare = add("two", "lo", loopback);
    const tri_candidate_t *up = add("two", "eth1", plain);

    select_candidates();
    CHECK(needed->is_usable && !down->is_usable && !spare->is_usable && up->is_usable);
    finish_selection();
}

TEST(selector_says_that_no_device_has_a_usable_address)
{
    const tri_component_t *component = start_component();

    (void) add("one", "eth0",
               (tri_interface_t){.ip.version = 6, .has_carrier = true, .is_link_local = true});
    select_candidates();
    CHECK(NULL != strstr(component->skip_message, "no network device has a link"));
    finish_selection();
}

TEST(selector_lets_a_tool_overrule_the_lists_and_keeps_allowed_auxiliary_transports)
{
    tri_component_t *component = start_component();
    const tri_candidate_t *named = add("one", "a", plain);
    const tri_candidate_t *elsewhere = add("one", "b", plain);
    const tri_candidate_t *other = add("two", "a", plain);
    tri_candidate_t *allowed = add("copy", "a", plain);
    tri_candidate_t *forbidden = add("map", "a", plain);

    allowed->is_auxiliary = true;
    forbidden->is_auxiliary = true;
    selector.filters[TRI_FILTER_TRANSPORT].include = "two,copy";
    selector.filters[TRI_FILTER_DEVICE].exclude = "a";
    component->only_transport = "one";
    component->only_device = "a";
    select_candidates();
    CHECK(named->is_usable && allowed->is_usable);
    CHECK(!elsewhere->is_usable && !other->is_usable && !forbidden->is_usable);
    finish_selection();
}
