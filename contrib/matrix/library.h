/* SPDX-License-Identifier: BSD-3-Clause */
/* The installed components, loaded once so that each child starts with them. No device is opened.
 */
#ifndef MATRIX_LIBRARY_H
#define MATRIX_LIBRARY_H

#include "adapters/adapter.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "problem.h"

typedef struct library {
    tri_mca_component_t *component; /* NULL if it is not wanted, or has a problem */
    const adapter_t *adapter;       /* an empty one if the transport has none */
    unsigned forms;                 /* a bit for each that the transport has */
    problem_t problem;
} library_t;

typedef struct installation {
    host_t host;
    library_t libraries[COMPONENT_COUNT];
} installation_t;

/* Starts OPAL, and reads the site's parameters. A component that cannot be loaded is no failure. */
bool installation_load(installation_t *installation, unsigned components, problem_t *problem);

#endif
