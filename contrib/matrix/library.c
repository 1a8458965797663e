/* SPDX-License-Identifier: BSD-3-Clause */
#include "library.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "../toolkit/installed.h"
#include "opal/mca/common/trident/util/ip.h"
#include "selection.h"

static void load(library_t *library, const char *plain)
{
    static const adapter_t no_adapter;
    char name[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];
    char path[OPAL_PATH_MAX];

    installed_component_name(plain, name, sizeof(name));
    installed_locate("libtrident_", plain, path);
    if ('\0' == name[0] || (!IS_IN_TREE && 0 != access(path, F_OK))) {
        problem_set(&library->problem,
                    "Trident was built without it; see the summary of configure");
        return;
    }
    installed_locate("libtrident_matrix_", plain, path);
    library->adapter = 0 == access(path, F_OK) ? installed_symbol(path, ADAPTER_SYMBOL)
                                               : &no_adapter;
    if (NULL != library->adapter) {
        library->component = installed_component(plain, name);
    }
    if (NULL == library->adapter || NULL == library->component) {
        problem_set(&library->problem,
                    "%s; install the missing library on this host, or reinstall Trident",
                    dlerror());
        return;
    }
    if (NULL != library->adapter->form_of) {
        library->forms = (1U << FORM_COUNT) - 1;
    } else {
        library->forms = 1U << PLAIN | 1U << ENDPOINTS;
    }
}

static bool read_parameters(tri_mca_component_t *component, problem_t *problem)
{
    const tri_param_error_t *error = &component->param_error;

    (void) tri_mca_register(component);
    return '\0' == error->cause[0] || REFUSE(problem, "%s; %s", error->cause, error->remedy);
}

bool installation_load(installation_t *installation, unsigned components, problem_t *problem)
{
    host_t *host = &installation->host;

    (void) gethostname(host->name, sizeof(host->name) - 1);
    host->id = tri_host_id(host->name);
    if (!installed_start_opal("trident-matrix")) {
        return REFUSE(problem, OPAL_DID_NOT_START);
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
    /* Children must be ours to stop, whatever we inherited. */
    signal(SIGTERM, SIG_DFL);
    return true;
}
