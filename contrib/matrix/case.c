/* SPDX-License-Identifier: BSD-3-Clause */
#include "case.h"

#include <stdarg.h>
#include <stdio.h>

const char *const component_names[] = {"openib", "uct", "ofi", NULL};
const char *const operation_names[] = {
    "send", "inject", "put", "get", "atomic", "open-queues", "open-contexts", "open-endpoints", NULL};
const char *const form_names[] = {"plain", "scalable", "shared-tx", "shared-rx", "shared", "endpoints", NULL};
const char *const outcome_names[] = {"passed", "stopped", "unsupported", "timed out", "failed", NULL};
const char *const side_names[] = {"client", "server", NULL};
const char *const stage_names[] = {"opening the device", "exchanging addresses", "preparing buffers", "connecting",
    "running the operation", "waiting for the other side", "checking the data", "closing", NULL};

bool trial_is_coherent(const trial_t *trial)
{
    if (is_resource(trial->operation)) {
        return PLAIN == trial->form && 1 == trial->contexts && 0 == trial->size;
    }
    return (PLAIN == trial->form) == (1 == trial->contexts)
           && (ATOMIC != trial->operation || sizeof(uint32_t) == trial->size
               || sizeof(uint64_t) == trial->size);
}

void match_name(const match_t *match, char name[CASE_NAME_MAX])
{
    snprintf(name, CASE_NAME_MAX, "%s/%s/%s", component_names[match->component], match->transport,
             match->device);
}

void trial_name(const trial_t *trial, char name[CASE_NAME_MAX])
{
    const char *operation = operation_names[trial->operation];

    if (is_resource(trial->operation)) {
        snprintf(name, CASE_NAME_MAX, "%s", operation);
    } else if (PLAIN == trial->form) {
        snprintf(name, CASE_NAME_MAX, "plain/%s/%zu", operation, trial->size);
    } else {
        snprintf(name, CASE_NAME_MAX, "%s:%zu/%s/%zu", form_names[trial->form], trial->contexts,
                 operation, trial->size);
    }
}

void verdict_set(verdict_t *verdict, outcome_t outcome, const char *format, ...)
{
    va_list arguments;

    verdict->outcome = outcome;
    va_start(arguments, format);
    vsnprintf(verdict->detail, sizeof(verdict->detail), format, arguments);
    va_end(arguments);
}
