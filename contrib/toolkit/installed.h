/* SPDX-License-Identifier: BSD-3-Clause */
/* What the tools need to run the installed components without mpirun. */
#ifndef TOOLKIT_INSTALLED_H
#define TOOLKIT_INSTALLED_H

#include "opal/mca/common/trident/util/compat.h"

/* Whether the components are part of Open MPI, and no plug-ins. */
#ifndef IS_IN_TREE
#define IS_IN_TREE false
#endif

#define OPAL_DID_NOT_START \
    "Open MPI's OPAL layer did not start; check that ompi_info runs on this host"

/* For a tool that forks, before anything else. It may start the program afresh. */
void installed_shed_threads(char **argv);

/* This also reads the site's parameter files. */
bool installed_start_opal(const char *program);

/* The path of PREFIXNAME.so in the directory of Trident's libraries. */
void installed_locate(const char *prefix, const char *name, char path[OPAL_PATH_MAX]);

/* If this is NULL, dlerror says why. The library is never closed. */
void *installed_symbol(const char *path, const char *symbol);

/* Writes the name under which a transport was built, or "" if it was not built. */
void installed_component_name(const char *plain_name, char *name, size_t size);

/* Loads a transport, and returns its tri_mca_component_t. After NULL, dlerror says why. */
void *installed_component(const char *plain_name, const char *name);

#endif
