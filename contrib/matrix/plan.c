/* SPDX-License-Identifier: BSD-3-Clause */
#include "plan.h"

#include "pairing.h"

/* From nothing to the largest protocol, with two that fill no whole word. */
static const numbers_t default_sizes = {5, {0, 8, 1001, 64 * TRI_KIB + 1, TRI_MIB}};
static const numbers_t default_inject_sizes = {3, {0, 8, 1001}};
static const numbers_t atomic_sizes = {2, {sizeof(uint32_t), sizeof(uint64_t)}};
static const numbers_t no_size = {1, {0}};
static const numbers_t one_context = {1, {1}};

static void add(plan_t *plan, const entry_t *entry)
{
    if (plan->count == plan->capacity) {
        const size_t capacity = tri_max(64, 2 * plan->capacity);
        entry_t *entries = reallocarray(plan->entries, capacity, sizeof(*entries));

        if (NULL == entries) {
            plan->lacks_memory = true;
            return;
        }
        plan->entries = entries;
        plan->capacity = capacity;
    }
    plan->entries[plan->count++] = *entry;
}

static void make_rest_depend_on(plan_t *plan, size_t index)
{
    if (index < plan->count) {
        plan->entries[index].dependents = plan->count - index - 1;
    }
}

static numbers_t sizes_of(const selection_t *selection, operation_t operation)
{
    const numbers_t *named = &selection->sizes;
    numbers_t widths = {0};

    if (!has_size(operation)) {
        return no_size;
    }
    if (ATOMIC != operation) {
        return named->count > 0      ? *named
               : INJECT == operation ? default_inject_sizes
                                     : default_sizes;
    }
    for (size_t i = 0; i < named->count; i++) {
        if (sizeof(uint32_t) == named->all[i] || sizeof(uint64_t) == named->all[i]) {
            widths.all[widths.count++] = named->all[i];
        }
    }
    return widths.count > 0 ? widths : atomic_sizes;
}

static bool wants_operation(const selection_t *selection, form_t form, operation_t operation)
{
    return is_selected(selection->operations, operation)
           && (PLAIN == form || !is_resource(operation));
}

static bool wants_form(const selection_t *selection, unsigned default_forms, form_t form)
{
    bool has_work = false;

    for (operation_t operation = 0; operation < OPERATION_COUNT; operation++) {
        has_work |= wants_operation(selection, form, operation);
    }
    return has_work && is_selected(0 != selection->forms ? selection->forms : default_forms, form);
}

/* A path that does not connect would cost each of these its whole time limit. */
static void add_operations(plan_t *plan, const selection_t *selection, entry_t entry)
{
    trial_t *trial = &entry.order.trial;
    const size_t first = plan->count;

    add(plan, &entry);
    for (trial->operation = CONNECT + 1; trial->operation < OPERATION_COUNT; trial->operation++) {
        const numbers_t sizes = sizes_of(selection, trial->operation);

        for (size_t i = 0;
             wants_operation(selection, trial->form, trial->operation) && i < sizes.count; i++) {
            trial->size = sizes.all[i];
            add(plan, &entry);
        }
    }
    make_rest_depend_on(plan, first);
}

static void add_forms(plan_t *plan, const selection_t *selection, unsigned default_forms,
                      entry_t entry)
{
    trial_t *trial = &entry.order.trial;
    const size_t first = plan->count;

    for (trial->form = PLAIN; trial->form < FORM_COUNT; trial->form++) {
        const numbers_t *counts = PLAIN == trial->form ? &one_context : &selection->contexts;

        for (size_t i = 0; wants_form(selection, default_forms, trial->form) && i < counts->count;
             i++) {
            trial->contexts = counts->all[i];
            add_operations(plan, selection, entry);
        }
    }
    if (wants_form(selection, default_forms, PLAIN)) {
        make_rest_depend_on(plan, first);
    }
}

/* Returns false if the selection leaves it nothing. */
static bool add_component(plan_t *plan, const options_t *options, const inventory_t *inventories,
                          component_t component)
{
    const selection_t *selection = &options->selection;
    const inventory_t *own = &inventories[CLIENT];
    entry_t entry = {.match.component = component,
                     .server_device = "",
                     .order.trial = {CONNECT, PLAIN, 1, 0, selection->cap, selection->timeout}};
    const entry_t listing = entry;
    const size_t first = plan->count;

    if (PASSED != own->verdicts[component].outcome
        || PASSED != inventories[SERVER].verdicts[component].outcome) {
        add(plan, &listing);
    }
    if (UNSUPPORTED == inventories[SERVER].verdicts[component].outcome) {
        return true;
    }
    for (const offer_t *offer = own->offers; offer < own->offers + own->count; offer++) {
        if (component != offer->match.component || !pairing_wants(options, offer)) {
            continue;
        }
        entry.match = offer->match;
        entry.server_device = pairing_find(options, &offer->match, &inventories[SERVER],
                                           &entry.order);
        if ('\0' == entry.server_device[0]) {
            add(plan, &entry);
        } else {
            add_forms(plan, selection, own->forms[component], entry);
        }
    }
    if (first != plan->count) {
        return true;
    }
    /* One that was asked for by name must not pass unseen. */
    if (0 != selection->components) {
        add(plan, &listing);
    }
    return false;
}

bool plan_make(plan_t *plan, const options_t *options, const inventory_t inventories[SIDE_COUNT],
               problem_t *problem)
{
    bool has_case = false;

    *plan = (plan_t){0};
    if (!pairing_check_names(options, inventories, problem)) {
        return false;
    }
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        if (is_selected(options->selection.components, i)) {
            has_case |= add_component(plan, options, inventories, i);
        }
    }
    if (plan->lacks_memory) {
        return REFUSE(problem, "there is no memory for so many cases; narrow the matrix");
    }
    return has_case
           || REFUSE(problem, "no case is left: no device has such a transport, or no form such an "
                              "operation; narrow less, and see --list");
}

void entry_names(const entry_t *entry, char match[CASE_NAME_MAX], char trial[CASE_NAME_MAX])
{
    const char *component = component_names[entry->match.component];
    const trial_t *axes = &entry->order.trial;
    char contexts[24] = "";
    char size[24] = "";

    if (is_component_entry(entry)) {
        snprintf(match, CASE_NAME_MAX, "%s", component);
        snprintf(trial, CASE_NAME_MAX, "list");
        return;
    }
    if (PLAIN != axes->form) {
        snprintf(contexts, sizeof(contexts), ":%zu", axes->contexts);
    }
    if (has_size(axes->operation)) {
        snprintf(size, sizeof(size), "/%zu", axes->size);
    }
    snprintf(match, CASE_NAME_MAX, "%s/%s/%s", component, entry->match.transport,
             entry->match.device);
    snprintf(trial, CASE_NAME_MAX, "%s%s/%s%s", form_names[axes->form], contexts,
             operation_names[axes->operation], size);
}
