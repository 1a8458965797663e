/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting the job, and what its hosts tell each other through the launcher. */
#include "fabric.h"

#include <mpi.h>

#include "../toolkit/installed.h"
#include "opal/mca/common/trident/btl/launcher.h"
#include "opal/mca/common/trident/btl/names.h"
#include "opal/mca/common/trident/util/text.h"
#include "opal/runtime/opal.h"
#include "trident_transports.h"

typedef enum fence_state { FENCE_WAITING, FENCE_PASSED, FENCE_FAILED } fence_state_t;

static _Atomic fence_state_t fence;

/* A component's own name comes first in its search for a value. */
static void set_parameter(const char *component, const char *name, double value)
{
    char variable[128];
    char text[32];

    snprintf(variable, sizeof(variable), "OMPI_MCA_btl_%s_%s", component, name);
    snprintf(text, sizeof(text), "%.0f", value);
    (void) setenv(variable, text, 1);
}

/* The caller frees the list. The variable is read again when Open MPI registers it. */
static char *btl_list_of_the_site(void)
{
    static char *value;
    int argc = 0;
    char **argv = NULL;

    if (OPAL_SUCCESS != opal_init_util(&argc, &argv)) {
        return NULL;
    }
    (void) mca_base_var_register("opal", "btl", NULL, NULL, "", MCA_BASE_VAR_TYPE_STRING, NULL, 0,
                                 0, OPAL_INFO_LVL_2, MCA_BASE_VAR_SCOPE_ALL_EQ, &value);
    char *list = NULL != value ? strdup(value) : NULL;
    (void) opal_finalize_util();
    return list;
}

void job_prepare(const options_t *options)
{
    static const char *const plain_names[] = {TRI_TRANSPORT_NAMES};
    char others[256] = "^tcp,usnic,portals4,ugni";
    char *list = btl_list_of_the_site();
    bool lists_us = false;

    for (size_t i = 0; i < tri_count_of(plain_names); i++) {
        char name[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];
        const size_t used = strlen(others);

        installed_component_name(plain_names[i], name, sizeof(name));
        if (0 != strcmp(name, plain_names[i])) {
            snprintf(others + used, sizeof(others) - used, ",%s", plain_names[i]);
        }
        if ('\0' == name[0]) {
            continue;
        }
        lists_us |= tri_btl_list_requests(list, plain_names[i], name);
        /* Failover would move a bad rail's traffic to a good one. */
        set_parameter(name, "failover", 0);
        set_parameter(name, "max_rails", TRI_MAX_MODULES);
        set_parameter(name, "progress_thread", 0);
        set_parameter(name, "require_rdma", 0);
        set_parameter(name, "peer_timeout", options->timeout * 1000);
        set_parameter(name, "probe_timeout", options->timeout * 1000);
        set_parameter(name, "drain_timeout", 1000);
    }
    if (!lists_us) {
        (void) setenv("OMPI_MCA_btl", others, 0);
    }
    free(list);
    (void) setenv("OMPI_MCA_pml", "ob1", 1);
}

unsigned job_rank(void)
{
    return OPAL_PROC_MY_NAME.vpid;
}

static opal_process_name_t name_of(unsigned rank)
{
    return (opal_process_name_t){OPAL_PROC_MY_NAME.jobid, rank};
}

opal_proc_t *job_proc(unsigned rank)
{
    opal_proc_t *proc = opal_proc_for_name(name_of(rank));

    if (NULL == proc) {
        job_abort("Open MPI does not know rank %u; check the launcher", rank);
    }
    return proc;
}

void job_abort(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "trident-fabric: %s\n", text);
    MPI_Abort(MPI_COMM_WORLD, STATUS_CANNOT_RUN);
    exit(STATUS_CANNOT_RUN);
}

void *job_allocate(size_t count, size_t size)
{
    void *memory = calloc(tri_max(count, 1), size);

    if (NULL == memory) {
        job_abort("out of memory; free some on this host");
    }
    return memory;
}

static void fence_ended(int status, TRI_UNUSED void *argument)
{
    atomic_store(&fence, 0 == status ? FENCE_PASSED : FENCE_FAILED);
}

static void pass_fence(bool collects, void (*poll)(void))
{
    atomic_store(&fence, FENCE_WAITING);
    if (!tri_modex_start_fence(collects, fence_ended)) {
        job_abort("the launcher offers no PMIx; use mpirun, or srun --mpi=pmix");
    }
    while (FENCE_WAITING == atomic_load(&fence)) {
        poll();
    }
    if (FENCE_FAILED == atomic_load(&fence)) {
        job_abort("the launcher's barrier failed; look for a host that has left the job");
    }
}

void job_barrier(void (*poll)(void))
{
    pass_fence(false, poll);
}

static size_t size_of(const host_results_t *results)
{
    return sizeof(*results) + results->link_count * sizeof(link_t);
}

static uint8_t rail_named(fabric_t *fabric, const char *name)
{
    size_t rail = 0;

    while (rail < fabric->rail_count && 0 != strcmp(fabric->rails[rail].name, name)) {
        rail++;
    }
    if (RAILS_MAX == rail) {
        job_abort("the hosts' devices have over %d names; check fewer hosts at a time", RAILS_MAX);
    }
    if (rail == fabric->rail_count) {
        memcpy(fabric->rails[fabric->rail_count++].name, name, NAME_SIZE);
    }
    return (uint8_t) rail;
}

static void add_results(fabric_t *fabric, unsigned rank, const host_results_t *results)
{
    link_t *links = realloc(fabric->links,
                            (fabric->link_count + results->link_count + 1) * sizeof(link_t));

    if (NULL == links) {
        job_abort("out of memory; free some on this host");
    }
    fabric->links = links;
    for (size_t i = 0; i < results->link_count; i++) {
        link_t link = results->links[i];

        link.rail = rail_named(fabric, results->devices[link.rail]);
        links[fabric->link_count++] = link;
    }
    for (size_t i = 0; i < DEVICES_MAX; i++) {
        if (results->unused_devices >> i & 1) {
            rail_t *rail = &fabric->rails[rail_named(fabric, results->devices[i])];

            rail->first_unused = 0 == rail->unused_count ? rank : rail->first_unused;
            rail->unused_count++;
        }
    }
}

void job_gather(const host_results_t *own, fabric_t *fabric, void (*poll)(void))
{
    char key[] = "btl.trident.fabric";

    if (!tri_modex_publish(key, own, size_of(own))) {
        job_abort("the launcher did not take this host's results; check its memory");
    }
    pass_fence(true, poll);
    if (0 == job_rank()) {
        add_results(fabric, 0, own);
    }
    for (unsigned rank = 1; 0 == job_rank() && rank < fabric->host_count; rank++) {
        size_t size = 0;
        host_results_t *results = tri_modex_fetch(key, name_of(rank), &size);

        if (NULL == results || size < sizeof(*results) || size != size_of(results)) {
            job_abort("the results of rank %u did not arrive; check that all hosts run one build",
                      rank);
        }
        add_results(fabric, rank, results);
        free(results);
    }
    /* A host that has left can no longer be asked. */
    pass_fence(false, poll);
}
