/* SPDX-License-Identifier: BSD-3-Clause */
#include "case.h"

#include <stdarg.h>
#include <stdio.h>

const char *const component_names[] = {TRI_TRANSPORT_NAMES, NULL};
const char *const operation_names[] = {
    "connect",     "send",          "inject",         "put", "get", "atomic",
    "open-queues", "open-contexts", "open-endpoints", NULL};
const char *const form_names[] = {"plain",  "scalable",  "shared-tx", "shared-rx",
                                  "shared", "endpoints", NULL};
const char *const outcome_names[] = {"passed",    "stopped", "unsupported",
                                     "timed out", "failed",  NULL};
const char *const side_names[] = {"client", "server", NULL};
const char *const stage_names[] = {"listing devices",
                                   "opening the device",
                                   "exchanging addresses",
                                   "preparing buffers",
                                   "connecting",
                                   "running the operation",
                                   "waiting for the other side",
                                   "checking the data",
                                   "closing",
                                   NULL};

bool trial_is_coherent(const trial_t *trial)
{
    if (is_resource(trial->operation)) {
        return PLAIN == trial->form && 1 == trial->contexts && 0 == trial->size;
    }
    return (PLAIN == trial->form) == (1 == trial->contexts)
           && (CONNECT != trial->operation || 0 == trial->size)
           && (ATOMIC != trial->operation || sizeof(uint32_t) == trial->size
               || sizeof(uint64_t) == trial->size);
}

void verdict_set(verdict_t *verdict, outcome_t outcome, const char *format, ...)
{
    va_list arguments;

    verdict->outcome = outcome;
    va_start(arguments, format);
    vsnprintf(verdict->detail, sizeof(verdict->detail), format, arguments);
    va_end(arguments);
}
