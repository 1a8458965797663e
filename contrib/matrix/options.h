/* SPDX-License-Identifier: BSD-3-Clause */
/* The command line. */
#ifndef MATRIX_OPTIONS_H
#define MATRIX_OPTIONS_H

#include "net.h"
#include "selection.h"

typedef enum status { STATUS_PASSED, STATUS_FAILED, STATUS_BAD_INPUT, STATUS_CANNOT_RUN } status_t;

typedef enum role { AS_BOTH, AS_CLIENT, AS_SERVER } role_t;

typedef struct options {
    const char *program;
    role_t role;
    address_t address; /* of the server */
    selection_t selection;
    const char *file;
    const char *junit;
    bool json;
    bool list;
    bool exact;
    bool once;
    bool help;
} options_t;

extern const char usage[];

bool options_parse(options_t *options, int argc, char **argv, problem_t *problem);

#endif
