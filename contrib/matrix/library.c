/* SPDX-License-Identifier: BSD-3-Clause */
#include "library.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "../../common/route/ip.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal.h"
#include "selection.h"

/* The name under which configure built a component. TRI_COMPONENTS is like "uct=triuct ofi=ofi". */
static bool find_symbol_name(const char *plain, char *symbol, size_t size)
{
    const size_t prefix = strlen(plain) + 1;
    const char *pairs = TRI_COMPONENTS;

    for (tri_word_t pair; tri_list_next(&pairs, ' ', &pair);) {
        if (tri_word_is((tri_word_t){pair.start, strcspn(pair.start, "=")}, plain)) {
            snprintf(symbol, size, "mca_btl_%.*s_component", (int) (pair.length - prefix), pair.start + prefix);
            return true;
        }
    }
    return false;
}

/* The libraries lie beside the core's, and are never closed. */
static void *load_symbol(const char *prefix, const char *plain, const char *symbol, problem_t *problem)
{
    Dl_info core = {.dli_fname = ""};
    char path[OPAL_PATH_MAX];

    (void) dladdr(dlsym(RTLD_DEFAULT, "tri_instance_init"), &core);
    const char *slash = strrchr(core.dli_fname, '/');
    snprintf(path, sizeof(path), "%.*s%s%s.so", NULL != slash ? (int) (slash + 1 - core.dli_fname) : 0,
             core.dli_fname, prefix, plain);

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *found = NULL != library ? dlsym(library, symbol) : NULL;
    if (NULL == found) {
        problem_set(problem, "%s; install the missing library on this host, or reinstall Trident", dlerror());
    }
    return found;
}

static void load(library_t *library, const char *plain)
{
    char symbol[2 * LABEL_MAX];

    if (!find_symbol_name(plain, symbol, sizeof(symbol))) {
        problem_set(&library->problem, "Trident was built without it; see the summary of configure");
        return;
    }
    tri_component_t *component = load_symbol("libtrident_", plain, symbol, &library->problem);
    if (NULL != component) {
        library->adapter = load_symbol("libtrident_matrix_", plain, ADAPTER_SYMBOL, &library->problem);
    }
    library->component = NULL != library->adapter ? component : NULL;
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
        return REFUSE(problem, "Open MPI's OPAL layer did not start; check that ompi_info runs on this host");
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
