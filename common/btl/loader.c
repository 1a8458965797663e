/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The file that Open MPI loads as mca_btl_NAME.so. An in-tree build does not use it.
 *
 * Open MPI checks no BTL version, and a component built for another release series either fails
 * to link or corrupts memory. So this links to nothing of Open MPI's, checks the series, and only
 * then loads the core from the directory above, out of the global namespace. It registers the
 * parameters from its own copy of their table, and loads the transport's library only for a job
 * that may need it.
 *
 * The build defines TRI_NAME, TRI_PLAIN_NAME, TRI_CORE_LIBRARY, TRI_VERSION and TRI_IN_LOADER. With
 * TRI_SECOND_NAME too, this is the file for that name; see names.h.
 */
#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

#include "../transport.h"
#include "in_tree.h"
#include "names.h"

#ifdef TRI_SECOND_NAME
#define LISTED_NAME TRI_SECOND_NAME
#define IS_SECOND true
#else
#define LISTED_NAME TRI_NAME
#define IS_SECOND false
#endif
#define COMPONENT TRI_PASTE(mca_btl_, LISTED_NAME, _component)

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

/* An interpreter may have loaded OPAL privately, so look in the library that called us too. */
static const void *find_host_symbol(const void *caller, const char *symbol)
{
    const void *found = dlsym(RTLD_DEFAULT, symbol);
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

static tri_mca_component_t mca;
static char own_path[OPAL_PATH_MAX];
static void *core;
static __typeof__(&tri_component_progress) core_progress;

/* The transport's own definition of the component, from which we take only open_modules. */
static const tri_mca_component_t *transport;
static char load_error[OPAL_PATH_MAX];

#define CORE(function) ((__typeof__(&(function))) dlsym(core, #function))

/* Never closed: the transports' libraries leave threads and hooks behind. */
static void *open_library(const char *name)
{
    const char *slash = strrchr(own_path, '/');
    char path[OPAL_PATH_MAX];

    snprintf(path, sizeof(path), "%.*s../%s", NULL != slash ? (int) (slash + 1 - own_path) : 0,
             own_path, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static void load_library(void)
{
    if (NULL != transport || '\0' != load_error[0]) {
        return;
    }
    /* The core restores the handlers and these variables afterwards. But another thread may fault
     * on purpose meanwhile, as a JVM's do, so UCX must not take the signals even briefly. */
    (void) setenv("UCX_ERROR_SIGNALS", "", 1);
    (void) setenv("UCX_DEBUG_SIGNO", "0", 1);

    void *library = open_library("libtrident_" TRI_PLAIN_NAME ".so");
    transport = NULL != library ? dlsym(library, "mca_btl_" TRI_QUOTE(TRI_NAME) "_component")
                                : NULL;
    if (NULL == transport) {
        const char *error = dlerror();

        snprintf(load_error, sizeof(load_error), "%s",
                 NULL != error ? error : "the component could not be loaded");
    }
}

/* A host without the transport's library is like one without its device. */
static void open_modules(tri_component_t *component, const void *param_values)
{
    if (NULL != transport) {
        transport->open_modules(component, param_values);
    } else {
        CORE(tri_skip_device)
        (component, TRI_SKIP_UNAVAILABLE, NULL,
         "install the missing library on this host, or reinstall Trident", "%s", load_error);
    }
}

static mca_btl_base_module_t **init_component(int *count, TRI_UNUSED bool progress_threads,
                                              TRI_UNUSED bool mpi_threads)
{
    return CORE(tri_mca_init)(&mca, count);
}

static int progress_component(void)
{
    return core_progress(&mca.component);
}

static int close_component(void)
{
    CORE(tri_mca_close)(&mca);
    return OPAL_SUCCESS;
}

static int register_with_core(void)
{
    /* The core keeps pointers to the component, and an MPI Session counts the ones before it. So
     * this file stays loaded when Open MPI closes it. */
    (void) dlopen(own_path, RTLD_NOW | RTLD_NOLOAD);
    core_progress = CORE(tri_component_progress);
    COMPONENT.btl_version.mca_close_component = close_component;
    COMPONENT.btl_init = init_component;
    COMPONENT.btl_progress = progress_component;
    mca.btl = COMPONENT;
    strcpy(mca.btl.btl_version.mca_component_name, TRI_QUOTE(TRI_NAME));
    mca.plain_name = TRI_PLAIN_NAME;
    mca.params = tri_loader_params;
    mca.param_values = tri_loader_param_values;
    mca.load_library = load_library;
    mca.open_modules = open_modules;
    return CORE(tri_mca_register)(&mca);
}

static bool is_wanted(const char *list)
{
    return IS_SECOND ? tri_second_name_is_listed(list, TRI_PLAIN_NAME)
                     : !tri_only_second_name_is_listed(list, TRI_PLAIN_NAME, TRI_QUOTE(TRI_NAME));
}

static int decline_series(const mca_base_component_t *host)
{
    char series[64] = "this Open MPI does not show which series it is";

    /* In another series, only the environment is safe to ask for the list. */
    if (!is_wanted(getenv("OMPI_MCA_btl"))) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    if (NULL != host) {
        snprintf(series, sizeof(series), "this is Open MPI %d.%d",
                 host->mca_component_major_version, host->mca_component_minor_version);
    }
    return decline("rebuild Trident against this Open MPI, or stop sourcing its env.sh",
                   "%s was built for Open MPI %d.%d, and %s", own_path, OPAL_MAJOR_VERSION,
                   OPAL_MINOR_VERSION, series);
}

static int check_and_register(void)
{
    const void *caller = __builtin_return_address(0);
    /* Every series builds this component in, and it carries the release's numbers. */
    const mca_base_component_t *host = find_host_symbol(caller, "mca_installdirs_config_component");
    const mca_base_framework_t *btls = find_host_symbol(caller, "opal_btl_base_framework");
    Dl_info self = {.dli_fname = ""};

    (void) dladdr(&mca, &self);
    snprintf(own_path, sizeof(own_path), "%s", self.dli_fname);
    if (NULL == host || NULL == btls || OPAL_MAJOR_VERSION != host->mca_component_major_version
        || OPAL_MINOR_VERSION != host->mca_component_minor_version) {
        return decline_series(host);
    }
    if (!is_wanted(btls->framework_selection)) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    if (IS_SECOND && tri_btl_list_mentions(btls->framework_selection, "", TRI_QUOTE(TRI_NAME))) {
        return OPAL_SUCCESS;
    }
    if (tri_has_another_release(RTLD_DEFAULT, TRI_VERSION)) {
        return decline(TRI_ANOTHER_RELEASE_REMEDY, "%s is Trident %s, and " TRI_ANOTHER_RELEASE,
                       own_path, TRI_VERSION);
    }
    core = open_library(TRI_CORE_LIBRARY);
    if (NULL == core) {
        return decline("reinstall Trident", "%s", dlerror());
    }
    return register_with_core();
}

mca_btl_base_component_t COMPONENT = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION(TRI_QUOTE(LISTED_NAME)),
                    .mca_register_component_params = check_and_register},
};
