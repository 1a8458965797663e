/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The file that Open MPI loads as mca_btl_NAME.so. An in-tree build does not use it.
 *
 * Open MPI checks no BTL version, and a component built for another release series either fails
 * to link or corrupts memory. So this links to nothing of Open MPI's, checks the series, and only
 * then loads the real component from the directory above, out of the global namespace.
 *
 * The build defines TRI_NAME, TRI_PLAIN_NAME and TRI_CORE_LIBRARY.
 */
#include "../mca/component.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

#include "../core/report.h"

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

/* A host without the transport's library is like one without its device. So the core runs this in
 * the component's place, and require_rdma and the report learn why it has no module. */
static tri_component_t stand_in;
static char load_error[OPAL_PATH_MAX];
static void *core;

#define CORE(function) ((__typeof__(&(function))) dlsym(core, #function))

static void open_nothing(tri_instance_t *instance, TRI_UNUSED const void *param_values)
{
    __typeof__(&tri_obstacle) obstacle = CORE(tri_obstacle);

    obstacle(instance, NULL, "install the missing library on this host, or reinstall Trident", "%s",
             load_error);
}

static mca_btl_base_module_t **init_stand_in(int *count, TRI_UNUSED bool progress_threads,
                                             TRI_UNUSED bool mpi_threads)
{
    return CORE(tri_component_init)(&stand_in, count);
}

static int close_stand_in(void)
{
    CORE(tri_component_close)(&stand_in);
    return OPAL_SUCCESS;
}

static int register_stand_in(void)
{
    static const tri_param_t no_params[] = {{NULL}};
    const char *error = dlerror();

    snprintf(load_error, sizeof(load_error), "%s",
             NULL != error ? error : "the component could not be loaded");
    COMPONENT.btl_version.mca_close_component = close_stand_in;
    COMPONENT.btl_init = init_stand_in;
    stand_in.btl = COMPONENT;
    stand_in.plain_name = TRI_PLAIN_NAME;
    stand_in.params = no_params;
    stand_in.open_modules = open_nothing;
    return CORE(tri_component_register)(&stand_in);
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

    core = open_library(self.dli_fname, TRI_CORE_LIBRARY);
    if (NULL == core) {
        return decline("reinstall Trident", "%s", dlerror());
    }
    void *library = open_library(self.dli_fname, "libtrident_" TRI_PLAIN_NAME ".so");
    const mca_btl_base_component_t *real = NULL != library ? dlsym(library, TRI_QUOTE(COMPONENT))
                                                           : NULL;
    if (NULL == real) {
        return register_stand_in();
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
