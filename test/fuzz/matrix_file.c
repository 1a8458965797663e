/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-matrix's file. A refusal gives a remedy, and what is accepted is within every bound. */
#include <stdlib.h>

#include "../../contrib/matrix/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool are_within(const numbers_t *numbers, size_t least, size_t most)
{
    bool within = numbers->count <= NUMBERS_MAX;

    for (size_t i = 0; within && i < numbers->count; i++) {
        within = numbers->all[i] >= least && numbers->all[i] <= most;
    }
    return within;
}

static bool is_sound(const selection_t *selection)
{
    return 0 == selection->components >> COMPONENT_COUNT
           && 0 == selection->operations >> OPERATION_COUNT && 0 == selection->forms >> FORM_COUNT
           && are_within(&selection->sizes, 0, CASE_SIZE_MAX)
           && are_within(&selection->contexts, 2, CONTEXTS_MAX) && selection->timeout <= TIMEOUT_MAX
           && selection->cap <= CAP_MAX
           && strnlen(selection->transports.list, NAMES_MAX) < NAMES_MAX
           && strnlen(selection->devices.list, NAMES_MAX) < NAMES_MAX
           && strnlen(selection->server_device.list, NAMES_MAX) < NAMES_MAX;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    selection_t selection;
    problem_t problem = {""};
    const bool is_accepted = file_parse((const char *) data, size, &selection, &problem);

    if (is_accepted ? !is_sound(&selection) : NULL == strstr(problem.text, "; ")) {
        abort();
    }
    return 0;
}
