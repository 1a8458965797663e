/* SPDX-License-Identifier: BSD-3-Clause */
/* What MCA calls: registering a component, starting it and closing it. */
#include "../util/text.h"
#include "btl.h"
#include "names.h"
#include "opal/mca/base/mca_base_pvar.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"

typedef struct counter {
    const char *name;
    int pvar_class;
    size_t offset;
    const char *help;
} counter_t;

static const counter_t counters[] = {
#define TRI_COUNTER_ENTRY(name, kind, help) \
    {#name, MCA_BASE_PVAR_CLASS_##kind, offsetof(tri_counters_t, name), help},
    TRI_COUNTERS(TRI_COUNTER_ENTRY)
#undef TRI_COUNTER_ENTRY
};

/* What the components share. Open MPI may unload one that does not start, so only those that stay
 * in memory are kept by pointer. */
static struct {
    tri_runtime_t runtime;
    tri_process_t process;
    tri_job_options_t options;
    tri_mca_component_t *loadable;
    char names[TRI_PRIORITIES * MCA_BASE_MAX_COMPONENT_NAME_LEN]; /* of all that have registered */

    size_t port_min; /* as set for any of them */
    size_t port_range;

    /* For require_rdma, from the components that have had their turn to start. */
    bool has_rdma;
    char **skip_messages;
} shared;

static int read_counter(const mca_base_pvar_t *pvar, void *value, TRI_UNUSED void *object)
{
    tri_mca_component_t *mca = pvar->ctx;
    const tri_counters_t totals = tri_component_counters(&mca->component);
    const char *name = pvar->name + strlen("btl__")
                       + strlen(mca->btl.btl_version.mca_component_name);

    for (size_t i = 0; i < tri_count_of(counters); i++) {
        if (0 == strcmp(name, counters[i].name)) {
            *(unsigned long long *) value = *(const uint64_t *) ((const char *) &totals
                                                                 + counters[i].offset);
            return OPAL_SUCCESS;
        }
    }
    return OPAL_ERR_NOT_FOUND;
}

static void add_loadable(tri_mca_component_t *mca)
{
    tri_mca_component_t **at = &shared.loadable;

    while (NULL != *at && mca != *at) {
        at = &(*at)->next_loadable;
    }
    *at = mca;
}

/* Whether Open MPI's list has the component under this name. */
static bool is_listed_as(const tri_mca_component_t *mca, const char *name)
{
    return 0 == strcmp(name, mca->btl.btl_version.mca_component_name)
           || tri_is_second_name(name, mca->plain_name);
}

static void add_names(const tri_mca_component_t *mca)
{
    char second[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];

    snprintf(second, sizeof(second), TRI_SECOND_PREFIX "%s", mca->plain_name);
    tri_list_add(shared.names, sizeof(shared.names), mca->btl.btl_version.mca_component_name);
    tri_list_add(shared.names, sizeof(shared.names), second);
}

const char *tri_version(void)
{
    return TRI_VERSION;
}

int tri_mca_register(tri_mca_component_t *mca)
{
    const mca_base_component_t *version = &mca->btl.btl_version;
    const tri_registrar_t registrar = {version, mca->plain_name, &mca->param_error};

    mca->param_error = (tri_param_error_t){0};
    tri_params_register(&registrar, mca->params, mca->param_values);
    tri_params_register(&registrar, tri_settings_params, &mca->settings);
    shared.options = tri_job_options_read(&registrar);
    mca->settings.report = shared.options.report;
    mca->settings.require_rdma = shared.options.require_rdma;
    if (0 != mca->settings.port_min || 0 != mca->settings.port_range) {
        shared.port_min = mca->settings.port_min;
        shared.port_range = mca->settings.port_range;
    }
    add_names(mca);
    if (NULL != mca->load_library) {
        add_loadable(mca);
    }

    for (size_t i = 0; i < tri_count_of(counters); i++) {
        (void) mca_base_component_pvar_register(
            version, counters[i].name, counters[i].help, OPAL_INFO_LVL_4, counters[i].pvar_class,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_counter, NULL, NULL,
            mca);
    }
    return OPAL_SUCCESS;
}

int tri_mca_register_if_wanted(tri_mca_component_t *mca)
{
    if (!mca->registers_under_second_name
        && tri_only_second_name_is_listed(opal_btl_base_framework.framework_selection,
                                          mca->plain_name,
                                          mca->btl.btl_version.mca_component_name)) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    return tri_mca_register(mca);
}

static bool is_named_by_user(const tri_mca_component_t *mca)
{
    return tri_btl_list_requests(opal_btl_base_framework.framework_selection, mca->plain_name,
                                 mca->component.name);
}

/* On one host Open MPI's shared-memory BTL takes every peer, and we offer no windows unless we are
 * named. btl/tcp must be there for a job elsewhere that this one connects to. */
static bool others_carry_one_host(const tri_job_options_t *options)
{
    static const char *const others[] = {"self", "tcp", "vader", TRI_SHARED_MEMORY_BTL};

    for (size_t i = 0; i < tri_count_of(others); i++) {
        if (!tri_selection_allows(opal_btl_base_framework.framework_selection, others[i])) {
            return false;
        }
    }
    return !options->reorders_btls;
}

/* Returns why the component would carry nothing in this job, or NULL if it might. */
static const char *reason_to_stay_idle(const tri_mca_component_t *mca)
{
    const tri_component_t *component = &mca->component;
    const tri_job_options_t *options = &shared.options;

    if (tri_second_name_is_excluded(opal_btl_base_framework.framework_selection, mca->plain_name)) {
        return "btl excludes us";
    }
    if (options->require_rdma) {
        return NULL;
    }
    /* Open MPI 4.1 starts the BTLs under any PML. */
    if (!options->allows_ob1 && component->needs_ob1) {
        return "pml leaves out ob1, and no window needs us";
    }
    if (!component->is_requested && others_carry_one_host(options)
        && tri_modex_allocation_is_one_host(component->runtime)) {
        return "the allocation is one host, and btl does not name us";
    }
    return NULL;
}

/* UCX patches munmap as it loads, and the core must find it loaded to follow its hooks. So the
 * libraries of all components in the job load before the first opens a device. */
static void load_libraries(void)
{
    const char *list = opal_btl_base_framework.framework_selection;
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        const char *name = item->cli_component->mca_component_name;

        for (const tri_mca_component_t *mca = shared.loadable; NULL != mca;
             mca = mca->next_loadable) {
            if (is_listed_as(mca, name) && !tri_second_name_is_excluded(list, mca->plain_name)) {
                mca->load_library();
            }
        }
    }
}

static void open_devices(tri_mca_component_t *mca)
{
    tri_program_state_t state;

    /* This may load OPAL's topology, which needs the launcher and would slow an idle job. */
    if (0 == mca->settings.contexts) {
        mca->component.settings.contexts = tri_affinity_default_contexts();
    }
    tri_program_state_save(&state);
    load_libraries();
    mca->open_modules(&mca->component, mca->param_values);
    tri_program_state_restore(&state);
}

/* Open MPI starts the components in the order of this list. */
static bool is_last_to_start(const tri_mca_component_t *mca)
{
    const char *last = mca->component.name;
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        const char *name = item->cli_component->mca_component_name;

        if (NULL != ((const mca_btl_base_component_t *) item->cli_component)->btl_init
            && tri_list_has(shared.names, ',', tri_word_of(name))) {
            last = name;
        }
    }
    return is_listed_as(mca, last);
}

static void end_job_without_rdma(const tri_component_t *component)
{
    tri_runtime_t *runtime = component->runtime;

    for (char **message = shared.skip_messages; NULL != message && NULL != *message; message++) {
        runtime->show(runtime, *message);
    }
    tri_warn(component, NULL, "run trident-info on this host, or unset require_rdma",
             "require_rdma is set, and none of the components that btl allows has an RDMA device "
             "for messages");
    runtime->end_job(runtime, "no RDMA device");
}

/* Once all our components have had their turn to start, one must have an RDMA device. */
static void check_require_rdma(const tri_mca_component_t *mca)
{
    const tri_component_t *component = &mca->component;

    for (size_t i = 0; i < component->module_count; i++) {
        const tri_device_t *device = component->devices[i];

        if (TRI_DEVICE_RDMA == device->caps.device_type && !device->is_for_windows_alone) {
            shared.has_rdma = true;
        }
    }
    if ('\0' != component->skip_message[0]) {
        (void) opal_argv_append_nosize(&shared.skip_messages, component->skip_message);
    }
    if (!is_last_to_start(mca)) {
        return;
    }
    if (!shared.has_rdma) {
        end_job_without_rdma(component);
    }
    opal_argv_free(shared.skip_messages);
    shared.skip_messages = NULL;
    shared.has_rdma = false;
}

static size_t btl_tcp_setting(const char *name)
{
    char *text = tri_user_value(name);
    uint64_t number = 0;

    if (NULL == text || !tri_parse_number(tri_word_of(text), &number)) {
        number = 0;
    }
    free(text);
    return tri_min(number, UINT16_MAX);
}

static bool has_port_range(const tri_settings_t *settings)
{
    return 0 != settings->port_min || 0 != settings->port_range;
}

static void inherit_port_range(tri_component_t *component)
{
    tri_settings_t *settings = &component->settings;

    if (!has_port_range(settings)) {
        settings->port_min = shared.port_min;
        settings->port_range = shared.port_range;
    }
    if (has_port_range(settings)) {
        return;
    }
    settings->port_min = btl_tcp_setting("btl_tcp_port_min_v4");
    settings->port_range = btl_tcp_setting("btl_tcp_port_range_v4");
    component->has_btl_tcps_ports = has_port_range(settings);
    /* btl/tcp needs a port for each rank of the host, and fails without. */
    if (component->has_btl_tcps_ports
        && tri_selection_allows(opal_btl_base_framework.framework_selection, "tcp")) {
        component->ports_for_btl_tcp = component->runtime->local_peers + 1;
    }
}

static void init_component(tri_mca_component_t *mca)
{
    tri_component_t *component = &mca->component;

    if (0 == shared.process.users) {
        tri_modex_init(&shared.runtime);
    }
    tri_component_init(component, &shared.process, &shared.runtime, &mca->btl, &mca->settings);
    component->address_key = (tri_address_key_t){mca->plain_name, ++mca->runs};
    component->is_requested = is_named_by_user(mca);
    component->reason_against_windows = tri_reason_against_windows(&shared.options,
                                                                   component->is_requested);
    component->needs_ob1 = !tri_windows_need(component);
    component->yields_to_mtl = !component->is_requested && tri_pml_may_be_cm();
    if (component->settings.report) {
        tri_report_enable(component);
    }
}

mca_btl_base_module_t **tri_mca_init(tri_mca_component_t *mca, int *module_count)
{
    tri_component_t *component = &mca->component;
    mca_btl_base_module_t **modules = calloc(TRI_MAX_MODULES + 1, sizeof(mca_btl_base_module_t *));

    *module_count = 0;
    init_component(mca);

    const char *idle_reason = reason_to_stay_idle(mca);
    if ('\0' != mca->param_error.cause[0]) {
        tri_skip_device(component, TRI_SKIP_BAD_SETTING, NULL, mca->param_error.remedy, "%s",
                        mca->param_error.cause);
    } else if (NULL == modules) {
        tri_skip_for_no_memory(component);
    } else if (NULL != idle_reason) {
        tri_skip_device(component, TRI_SKIP_BY_CHOICE, NULL, NULL, "%s", idle_reason);
    } else {
        inherit_port_range(component);
        open_devices(mca);
    }
    const tri_status_t status = tri_component_start(component);
    if (TRI_OK != status) {
        /* A peer that asks for a key that was never published waits for seconds. */
        tri_modex_publish_absence(component);
    }
    if (component->settings.require_rdma) {
        check_require_rdma(mca);
    }
    if (is_last_to_start(mca)) {
        tri_osc_suggest_settings(&shared.process);
    }
    if (TRI_OK != status && (component->settings.report || NULL != idle_reason)) {
        /* With an empty list we stay open. MPI_T then keeps our parameters, and the report can say
         * why we had no module. */
        return modules;
    }
    if (TRI_OK != status || NULL == modules) {
        free(modules);
        return NULL;
    }
    if (shared.options.needs_rdma && component->is_requested
        && NULL != component->reason_against_windows) {
        tri_warn(component, NULL, "undo that setting, or unset osc",
                 "osc/rdma needs put, get and atomics, but %s", component->reason_against_windows);
    }
    for (size_t i = 0; i < component->module_count; i++) {
        modules[i] = &component->modules[i]->btl;
    }
    modules[component->module_count] = &component->osc->btl;
    *module_count = (int) component->module_count + 1;
    tri_pml_watch(component->process);
    return modules;
}

void tri_mca_close(tri_mca_component_t *mca)
{
    tri_component_t *component = &mca->component;

    if (NULL != component->process && NULL != component->runtime->before_close) {
        component->runtime->before_close(component->runtime);
    }
    tri_component_close(component);
    /* Open MPI closes a component that does not start while the others go on. */
    if (NULL == shared.process.components) {
        (void) tri_pml_stop_watching();
        tri_finalize_stop_watching();
    }
}
