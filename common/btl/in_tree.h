/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding a component of ours inside an Open MPI that was built with it. */
#ifndef TRI_IN_TREE_H
#define TRI_IN_TREE_H

#include <dlfcn.h>

#include "../transport.h"
#include "opal/mca/installdirs/installdirs.h"

/* It is either built in or a DSO, which stays loaded. After NULL, dlerror says why. */
static inline tri_mca_component_t *tri_find_in_tree(const char *name)
{
    char symbol[MCA_BASE_MAX_COMPONENT_NAME_LEN + sizeof("mca_btl__component")];
    char path[OPAL_PATH_MAX];

    snprintf(symbol, sizeof(symbol), "mca_btl_%s_component", name);
    tri_mca_component_t *built_in = dlsym(RTLD_DEFAULT, symbol);
    if (NULL != built_in) {
        return built_in;
    }
    snprintf(path, sizeof(path), "%s/mca_btl_%s.so", opal_install_dirs.opallibdir, name);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return NULL != library ? dlsym(library, symbol) : NULL;
}

#define TRI_ANOTHER_RELEASE "this Open MPI has another release of Trident inside it"
#define TRI_ANOTHER_RELEASE_REMEDY \
    "stop sourcing this env.sh, or update Open MPI with contrib/in-tree"

/* Such an Open MPI has a core in libopen-pal, and the dynamic linker gives that one the calls of
 * the plug-ins' transports. Every release's core has tri_component_init. The scope is dlsym's. */
static inline bool tri_has_another_release(void *scope, const char *own_version)
{
    const char *(*version)(void) = (const char *(*) (void) ) dlsym(scope, "tri_version");

    return NULL != dlsym(scope, "tri_component_init")
           && (NULL == version || 0 != strcmp(version(), own_version));
}

#endif
