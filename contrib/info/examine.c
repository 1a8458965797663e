/* SPDX-License-Identifier: BSD-3-Clause */
/* Has a component open its devices as it would in a job, and records what it says. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../toolkit/installed.h"
#include "info.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/util/ip.h"

/* Their headers need more of Open MPI's than an installation has. */
extern mca_base_framework_t opal_pmix_base_framework;
extern mca_base_framework_t ompi_pml_base_framework;
extern mca_base_framework_t ompi_mtl_base_framework;

typedef struct examination {
    tri_runtime_t runtime;
    component_t *component;
    size_t ranks;
} examination_t;

static void TRI_PRINTF(4, 5) add_finding(component_t *component, const char *device,
                                         const char *remedy, const char *cause, ...)
{
    finding_t finding = {.is_bad_setting = false};
    va_list arguments;

    snprintf(finding.device, sizeof(finding.device), "%s", NULL != device ? device : "");
    snprintf(finding.remedy, sizeof(finding.remedy), "%s", NULL != remedy ? remedy : "");
    va_start(arguments, cause);
    vsnprintf(finding.cause, sizeof(finding.cause), cause, arguments);
    va_end(arguments);
    /* When the list is full, the last place goes to the latest, which may tell of a crash. */
    component->finding_count = tri_min(component->finding_count + 1, FINDINGS_MAX);
    component->findings[component->finding_count - 1] = finding;
}

static void note(tri_runtime_t *runtime, const tri_skip_reason_t *reason)
{
    component_t *component = ((examination_t *) runtime)->component;

    add_finding(component, reason->device, reason->remedy, "%s", reason->cause);
    component->findings[component->finding_count - 1].is_bad_setting = reason->is_bad_setting;
}

/* The devices open as for the first of these ranks. */
static char **list_bindings(tri_runtime_t *runtime, size_t *self)
{
    *self = 0;
    return bind_ranks_in_order(((examination_t *) runtime)->ranks);
}

static void note_card(tri_runtime_t *runtime, unsigned local_rank, const char *card)
{
    add_assignment(((examination_t *) runtime)->component, local_rank, card);
}

/* A warning that a job would print too. */
static void show(TRI_UNUSED tri_runtime_t *runtime, const char *message)
{
    fputs(message, stderr);
}

static void describe(path_t *path, const tri_module_t *module, size_t peers)
{
    const size_t lanes = 0 != module->caps.lane_packet ? 2 : 1;

    *path = (path_t){.caps = module->caps,
                     .sends = !module->device->is_for_windows_alone,
                     .exclusivity = module->device->exclusivity,
                     .eager_limit = module->btl.btl_eager_limit};
    path->memory = peers
                   * (sizeof(tri_peer_t) + sizeof(tri_stream_set_t)
                      + (lanes - 1) * sizeof(tri_stream_t)
                      + lanes * (module->transport->link_size - sizeof(tri_link_t)));
    if (0 != peers && NULL != module->transport->queue_sizes) {
        module->transport->queue_sizes(module->device, peers, &path->queue_sizes);
    }
    for (size_t i = 0; i < path->queue_sizes.count; i++) {
        path->memory += path->queue_sizes.queues[i].entries
                        * path->queue_sizes.queues[i].entry_size;
    }
}

static void open_devices(const info_t *info, component_t *component, tri_mca_component_t *loaded)
{
    examination_t examination = {{.host_id = tri_host_id(info->host),
                                  .hostname = info->host,
                                  .job_size = (unsigned) info->peers + 1,
                                  .spans_hosts = true,
                                  .show = show,
                                  .device_skipped = note,
                                  .list_bindings = list_bindings,
                                  .card_assigned = note_card},
                                 component,
                                 info->ranks};
    tri_component_t *opened = &loaded->component;
    tri_process_t process = {0};

    tri_component_init(opened, &process, &examination.runtime, &loaded->btl, &loaded->settings);
    opened->is_requested = true;
    loaded->open_modules(opened, loaded->param_values);
    for (size_t i = 0; i < opened->module_count; i++) {
        describe(&component->paths[component->path_count++], opened->modules[i], info->peers);
    }
    tri_component_close(opened);
}

/* A process has one library of each name. In a job these frameworks' components load theirs before
 * we do, and may bring another libfabric, UCX or PMIx than we were linked to. */
void load_what_a_job_loads_first(void)
{
    mca_base_framework_t *const frameworks[] = {&opal_pmix_base_framework, &ompi_pml_base_framework,
                                                &ompi_mtl_base_framework};

    for (size_t i = 0; i < tri_count_of(frameworks); i++) {
        (void) mca_base_framework_register(frameworks[i], MCA_BASE_REGISTER_DEFAULT);
    }
}

static void load_and_open(const info_t *info, component_t *component)
{
    tri_mca_component_t *loaded = installed_component(component->plain_name, component->name);

    if (NULL == loaded) {
        add_finding(component, NULL,
                    "install the missing library on this host, or reinstall Trident", "%s",
                    dlerror());
        return;
    }
    (void) tri_mca_register(loaded);
    component->requires_rdma = loaded->settings.require_rdma;
    if ('\0' != loaded->param_error.cause[0]) {
        add_finding(component, NULL, loaded->param_error.remedy, "%s", loaded->param_error.cause);
    } else {
        open_devices(info, component, loaded);
    }
}

static void judge(component_t *component, int status, unsigned seconds)
{
    static const char remedy[] = "run trident-matrix to find the device at fault, and exclude it";

    if (WIFEXITED(status) && EXIT_SUCCESS == WEXITSTATUS(status)) {
        return;
    }
    component->path_count = 0;
    component->assignment_count = 0;
    if (WIFEXITED(status)) {
        add_finding(component, NULL, remedy, "its library ended the process with status %d",
                    WEXITSTATUS(status));
    } else if (SIGALRM == WTERMSIG(status)) {
        add_finding(component, NULL, remedy, "opening its devices took more than %u s", seconds);
    } else {
        add_finding(component, NULL, remedy, "opening its devices ended in a signal: %s",
                    strsignal(WTERMSIG(status)));
    }
}

void examine(info_t *info, component_t *component, unsigned seconds)
{
    int status = 0;

    if ('\0' == component->name[0]) {
        add_finding(component, NULL, NULL, "Trident was built without it");
        return;
    }
    const pid_t child = fork();
    if (0 == child) {
        /* What a library prints must not get into the JSON. */
        (void) dup2(STDERR_FILENO, STDOUT_FILENO);
        signal(SIGALRM, SIG_DFL);
        (void) alarm(seconds);
        load_what_a_job_loads_first();
        load_and_open(info, component);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0 || child != waitpid(child, &status, 0)) {
        add_finding(component, NULL, "check ulimit -u and this host's memory",
                    "no process could be started: %s", strerror(errno));
        return;
    }
    judge(component, status, seconds);
}
