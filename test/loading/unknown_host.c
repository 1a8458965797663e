/* SPDX-License-Identifier: BSD-3-Clause */
/* Registers a plug-in as Open MPI would, in a process that has no OPAL to ask for its series. */
#include "opal_config.h"

#include <dlfcn.h>
#include <stdio.h>

#include "opal/constants.h"
#include "opal/mca/mca.h"

int main(int argc, char **argv)
{
    void *plugin = 3 == argc ? dlopen(argv[1], RTLD_NOW) : NULL;
    const mca_base_component_t *component = NULL != plugin ? dlsym(plugin, argv[2]) : NULL;

    if (NULL == component) {
        fputs("give a plug-in and the name of its component's symbol\n", stderr);
        return 2;
    }
    return OPAL_ERR_NOT_AVAILABLE == component->mca_register_component_params() ? 0 : 1;
}
