/* SPDX-License-Identifier: BSD-3-Clause */
#include "library.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "../../common/route/ip.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal.h"
#include "selection.h"

/* The libraries lie beside the core's. */
static void locate(const char *prefix, const char *plain, char path[OPAL_PATH_MAX])
{
    Dl_info core = {.dli_fname = ""};

    (void) dladdr(dlsym(RTLD_DEFAULT, "tri_instance_init"), &core);
    const char *slash = strrchr(core.dli_fname, '/');
    snprintf(path, OPAL_PATH_MAX, "%.*s%s%s.so",
             NULL != slash ? (int) (slash + 1 - core.dli_fname) : 0, core.dli_fname, prefix, plain);
}

/* The library is never closed. */
static void *load_symbol(const char *path, const char *symbol, problem_t *problem)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *found = NULL != library ? dlsym(library, symbol) : NULL;

    if (NULL == found) {
        problem_set(problem, "%s; install the missing library on this host, or reinstall Trident",
                    dlerror());
    }
    return found;
}

static void load(library_t *library, const char *plain)
{
    char path[OPAL_PATH_MAX];

    locate("libtrident_matrix_", plain, path);
    if (0 != access(path, F_OK)) {
        problem_set(&library->problem,
                    "Trident was built without it; see the summary of configure");
        return;
    }
    library->adapter = load_symbol(path, ADAPTER_SYMBOL, &library->problem);
    if (NULL != library->adapter) {
        locate("libtrident_", plain, path);
        library->component = load_symbol(path, library->adapter->component_symbol,
                                         &library->problem);
    }
}

static bool read_parameters(tri_component_t *component, problem_t *problem)
{
    const tri_param_error_t *error = &component->param_error;

    (void) tri_component_register(component);
    return '\0' == error->cause[0] || REFUSE(problem, "%s; %s", error->cause, error->remedy);
}

static bool start_opal(void)
{
    char *arguments[] = {(char *) "trident-matrix", NULL};
    char **vector = arguments;
    int count = 1;

    return OPAL_SUCCESS == opal_init(&count, &vector)
           && OPAL_SUCCESS == mca_base_framework_open(&opal_rcache_base_framework, 0);
}

bool installation_load(installation_t *installation, unsigned components, problem_t *problem)
{
    host_t *host = &installation->host;

    (void) gethostname(host->name, sizeof(host->name) - 1);
    host->id = tri_host_id(host->name);
    /* Some of libfabric's libraries would turn a crash into an exit, and write a file. */
    setenv("IPATH_NO_BACKTRACE", "1", 0);
    setenv("HFI_NO_BACKTRACE", "1", 0);
    if (!start_opal()) {
        return REFUSE(
            problem, "Open MPI's OPAL layer did not start; check that ompi_info runs on this host");
    }
    for (component_t i = 0; i < COMPONENT_COUNT; i++) {
        library_t *library = &installation->libraries[i];

        if (is_selected(components, i)) {
            load(library, component_names[i]);
        }
        if (NULL != library->component && !read_parameters(library->component, problem)) {
            return false;
        }
    }
    /* Children must be ours to stop and to reap, whatever we inherited. */
    signal(SIGTERM, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    return true;
}
