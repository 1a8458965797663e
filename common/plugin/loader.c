/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The file that Open MPI loads as mca_btl_NAME.so. An in-tree build does not use it.
 *
 * Open MPI checks no BTL version, and a component built for another release series either fails
 * to link or corrupts memory. So this links to nothing of Open MPI's, checks the series, and only
 * then loads the real component from the directory above, out of the global namespace.
 *
 * The build defines TRI_NAME, TRI_LIBRARY and TRI_CORE_LIBRARY.
 */
#include "../mca/component.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

#define COMPONENT TRI_PASTE(mca_btl_, TRI_NAME, _component)

TRI_API extern mca_btl_base_component_t COMPONENT;

static int TRI_PRINTF(2, 3) decline(const char *remedy, const char *format, ...)
{
    const char *local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    char host[256] = "unknown";
    char cause[2 * OPAL_PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    if (NULL == local_rank || 0 == strcmp(local_rank, "0")) {
        (void) gethostname(host, sizeof(host) - 1);
        fprintf(stderr,
                "Trident's %s BTL has a problem.\n  Host:   %s\n  Device: none opened\n"
                "  Cause:  %s\n  Remedy: %s\n",
                TRI_QUOTE(TRI_NAME), host, cause, remedy);
    }
    return OPAL_ERR_NOT_AVAILABLE;
}

/* Every series builds this component in, and it carries the release's numbers. An interpreter may
 * have loaded OPAL privately, so look in the library that called us too. */
static const mca_base_component_t *find_host_component(const void *caller)
{
    static const char symbol[] = "mca_installdirs_config_component";
    const mca_base_component_t *found = dlsym(RTLD_DEFAULT, symbol);
    Dl_info library;

    if (NULL == found && 0 != dladdr(caller, &library)) {
        void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        if (NULL != handle) {
            found = dlsym(handle, symbol);
            dlclose(handle);
        }
    }
    return found;
}

/* Never closed: the transports' libraries leave threads and handlers behind. */
static void *open_library(const char *own_path, const char *name)
{
    const char *slash = strrchr(own_path, '/');
    char path[OPAL_PATH_MAX];

    snprintf(path, sizeof(path), "%.*s../%s", NULL != slash ? (int) (slash + 1 - own_path) : 0,
             own_path, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static const mca_btl_base_component_t *load_component(const char *own_path)
{
    void *library = NULL != open_library(own_path, TRI_CORE_LIBRARY)
                        ? open_library(own_path, TRI_LIBRARY)
                        : NULL;
    return NULL != library ? dlsym(library, TRI_QUOTE(COMPONENT)) : NULL;
}

static int check_and_load(void)
{
    const mca_base_component_t *host = find_host_component(__builtin_return_address(0));
    Dl_info self = {.dli_fname = ""};

    (void) dladdr(&COMPONENT, &self);
    if (NULL != host
        && (OPAL_MAJOR_VERSION != host->mca_component_major_version
            || OPAL_MINOR_VERSION != host->mca_component_minor_version)) {
        return decline("rebuild Trident against this Open MPI, or stop sourcing its env.sh",
                       "%s was built for Open MPI %d.%d, and this is Open MPI %d.%d",
                       self.dli_fname, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                       host->mca_component_major_version, host->mca_component_minor_version);
    }

    const mca_btl_base_component_t *real = load_component(self.dli_fname);
    if (NULL == real) {
        /* A host without the transport's library is like one without its device. */
        const char *selection = getenv("OMPI_MCA_btl");
        const char *error = dlerror();
        if (NULL == selection || '^' == selection[0]) {
            return OPAL_ERR_NOT_AVAILABLE;
        }
        return decline("install the missing library on this host, or reinstall Trident", "%s",
                       NULL != error ? error : "the component could not be loaded");
    }
    COMPONENT.btl_version.mca_close_component = real->btl_version.mca_close_component;
    COMPONENT.btl_init = real->btl_init;
    COMPONENT.btl_progress = real->btl_progress;
    return real->btl_version.mca_register_component_params();
}

mca_btl_base_component_t COMPONENT = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION(TRI_QUOTE(TRI_NAME)),
                    .mca_register_component_params = check_and_load},
};
