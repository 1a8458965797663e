/* SPDX-License-Identifier: BSD-3-Clause */
/* Which rank of a job would get which card. */
#include "../toolkit/escape.h"
#include "info.h"
#include "opal/mca/hwloc/base/base.h"
#include "opal/util/argv.h"

/* Each rank gets an equal run of cores, or shares one with its neighbours. */
char **bind_ranks_in_order(size_t ranks)
{
    const int depth = hwloc_get_type_or_below_depth(opal_hwloc_topology, HWLOC_OBJ_CORE);
    const size_t cores = hwloc_get_nbobjs_by_depth(opal_hwloc_topology, depth);
    const size_t threads = (size_t) hwloc_get_nbobjs_by_type(opal_hwloc_topology, HWLOC_OBJ_PU);
    const size_t count = 0 != ranks ? ranks : tri_min(cores, RANKS_MAX);
    char **bindings = NULL;

    for (size_t rank = 0; cores > 0 && rank < count; rank++) {
        const size_t first = rank * cores / count;
        const size_t end = tri_max(first + 1, (rank + 1) * cores / count);
        char list[48];

        snprintf(list, sizeof(list), "%zu-%zu", first * threads / cores, end * threads / cores - 1);
        if (OPAL_SUCCESS != opal_argv_append_nosize(&bindings, list)) {
            opal_argv_free(bindings);
            return NULL;
        }
    }
    return bindings;
}

void add_assignment(component_t *component, unsigned rank, const char *card)
{
    const size_t count = component->assignment_count;

    if (count < tri_count_of(component->assignments)) {
        assignment_t *assignment = &component->assignments[component->assignment_count++];

        assignment->rank = rank;
        assignment->is_first = 0 == count || rank != component->assignments[count - 1].rank;
        snprintf(assignment->card, sizeof(assignment->card), "%s", card);
    }
}

/* Returns the card whose name comes next, or NULL. */
static const char *next_card(const component_t *component, const char *previous)
{
    const char *next = NULL;

    for (size_t i = 0; i < component->assignment_count; i++) {
        const char *card = component->assignments[i].card;

        if (strverscmp(card, previous) > 0 && (NULL == next || strverscmp(card, next) < 0)) {
            next = card;
        }
    }
    return next;
}

static void write_ranks_of(const component_t *component, const char *card, FILE *out)
{
    const char *separator = ": ";

    fputs("            ", out);
    write_escaped(out, FOR_TERMINAL, card);
    for (size_t i = 0; i < component->assignment_count; i++) {
        const assignment_t *assignment = &component->assignments[i];

        if (0 == strcmp(card, assignment->card)) {
            fprintf(out, "%s%u%s", separator, assignment->rank,
                    assignment->is_first ? "" : " (large messages)");
            separator = ", ";
        }
    }
    fputc('\n', out);
}

void write_ranks_as_text(const component_t *component, FILE *out)
{
    if (0 == component->assignment_count) {
        return;
    }
    const unsigned ranks = component->assignments[component->assignment_count - 1].rank + 1;
    fprintf(out, "  ranks   on each card, with %u on this host, bound to its cores in order:\n",
            ranks);
    for (const char *card = ""; NULL != (card = next_card(component, card));) {
        write_ranks_of(component, card, out);
    }
}

void write_ranks_as_json(const component_t *component, FILE *out)
{
    fputc('[', out);
    for (size_t i = 0; i < component->assignment_count; i++) {
        const assignment_t *assignment = &component->assignments[i];

        fprintf(out, "%s\n      {\"rank\": %u", 0 == i ? "" : ",", assignment->rank);
        write_member(out, ", ", "card", assignment->card);
        fprintf(out, ", \"small_messages\": %s}", assignment->is_first ? "true" : "false");
    }
    fputc(']', out);
}
