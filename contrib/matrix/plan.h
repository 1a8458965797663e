/* SPDX-License-Identifier: BSD-3-Clause */
/* The cases that the selection and the two hosts' offers lead to, in the order that they run. */
#ifndef MATRIX_PLAN_H
#define MATRIX_PLAN_H

#include "inventory.h"
#include "options.h"

enum { CASE_NAME_MAX = 256 };

/* A component's own entry has no transport, and stands for its failure to list any. */
typedef struct entry {
    match_t match;
    order_t order;
    const char *server_device; /* its name, "any", or "" if the server has none for the match */
    size_t dependents;         /* the entries that follow it, and run only if it passes */
} entry_t;

typedef struct plan {
    size_t count;
    size_t capacity;
    entry_t *entries; /* for the caller to free */
    bool lacks_memory;
} plan_t;

bool plan_make(plan_t *plan, const options_t *options, const inventory_t inventories[SIDE_COUNT],
               problem_t *problem);

static inline bool is_component_entry(const entry_t *entry)
{
    return '\0' == entry->match.transport[0];
}

/* Like "ofi/tcp/eth0" and "scalable:4/put/4096". */
void entry_names(const entry_t *entry, char match[CASE_NAME_MAX], char trial[CASE_NAME_MAX]);

#endif
