/* SPDX-License-Identifier: BSD-3-Clause */
#include "component.h"

#include "../summary/exchange.h"
#include "../transport.h"
#include "../util/text.h"
#include "lookup.h"
#include "opal/mca/base/mca_base_pvar.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"
#include "process.h"
#include "require.h"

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

/* The components share this library, and so know of each other. */
static tri_instance_t *running;
static tri_component_t *loadable;

static int read_counter(const mca_base_pvar_t *pvar, void *value, TRI_UNUSED void *object)
{
    tri_component_t *component = pvar->ctx;
    const tri_counters_t totals = tri_instance_counters(&component->instance);
    const char *name = pvar->name + strlen("btl__")
                       + strlen(component->btl.btl_version.mca_component_name);

    for (size_t i = 0; i < tri_count_of(counters); i++) {
        if (0 == strcmp(name, counters[i].name)) {
            *(unsigned long long *) value = *(const uint64_t *) ((const char *) &totals
                                                                 + counters[i].offset);
            return OPAL_SUCCESS;
        }
    }
    return OPAL_ERR_NOT_FOUND;
}

static void note_loadable(tri_component_t *component)
{
    tri_component_t **at = &loadable;

    while (NULL != *at && component != *at) {
        at = &(*at)->next_loadable;
    }
    *at = component;
}

int tri_component_register(tri_component_t *component)
{
    const mca_base_component_t *version = &component->btl.btl_version;
    const tri_registrar_t registrar = {version, component->plain_name, tri_user_values_read(),
                                       &component->param_error};

    component->param_error = (tri_param_error_t){0};
    tri_params_register(&registrar, component->params, component->param_values);
    tri_params_register(&registrar, tri_settings_params, &component->settings);
    component->wishes = tri_wishes_of(registrar.user_values);
    component->settings.report = component->wishes.report;
    component->settings.require_rdma = component->wishes.require_rdma;
    opal_argv_free(registrar.user_values);
    tri_require_enrol(version->mca_component_name);
    if (NULL != component->load_library) {
        note_loadable(component);
    }

    for (size_t i = 0; i < tri_count_of(counters); i++) {
        (void) mca_base_component_pvar_register(
            version, counters[i].name, counters[i].help, OPAL_INFO_LVL_4, counters[i].pvar_class,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL, MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_counter, NULL, NULL,
            component);
    }
    return OPAL_SUCCESS;
}

static bool is_named_by_user(const char *name)
{
    const char *selection = opal_btl_base_framework.framework_selection;
    return NULL != selection && NULL == strchr(selection, '^')
           && tri_list_has(selection, ',', tri_word_of(name));
}

/* On one host Open MPI's shared-memory BTL takes every peer, and we offer no windows unless we are
 * named. btl/tcp must be there for a job elsewhere that this one connects to. */
static bool others_carry_one_host(const tri_wishes_t *wishes)
{
    static const char *const others[] = {"self", "tcp", "vader", TRI_SHARED_MEMORY_BTL};

    for (size_t i = 0; i < tri_count_of(others); i++) {
        if (!tri_selection_allows(opal_btl_base_framework.framework_selection, others[i])) {
            return false;
        }
    }
    return !wishes->reorders_btls;
}

/* Why the component would carry nothing in this job, or NULL if it might. */
static const char *reason_to_stay_idle(const tri_component_t *component)
{
    const tri_wishes_t *wishes = &component->wishes;
    const bool serves_windows = wishes->allows_osc_rdma
                                && NULL == component->instance.osc.objection;

    if (component->instance.requested || wishes->require_rdma) {
        return NULL;
    }
    /* Open MPI 4.1 starts the BTLs under any PML. */
    if (!wishes->allows_ob1 && !serves_windows) {
        return "pml leaves out ob1, and no window needs us";
    }
    if (others_carry_one_host(wishes) && tri_modex_allocation_is_one_host(&component->modex)) {
        return "the allocation is one host, and btl does not name us";
    }
    return NULL;
}

/* UCX patches munmap as it loads, and the core must find it loaded to follow its hooks. So the
 * libraries of all components in the job load before the first opens a device. */
static void load_libraries(void)
{
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        for (const tri_component_t *each = loadable; NULL != each; each = each->next_loadable) {
            if (0
                == strcmp(item->cli_component->mca_component_name,
                          each->btl.btl_version.mca_component_name)) {
                each->load_library();
            }
        }
    }
}

static void open_devices(tri_component_t *component)
{
    tri_process_settings_t programs;

    tri_process_save(&programs);
    load_libraries();
    component->open_modules(&component->instance, component->param_values);
    tri_process_restore(&programs);
}

mca_btl_base_module_t **tri_component_init(tri_component_t *component, int *module_count)
{
    tri_instance_t *instance = &component->instance;
    mca_btl_base_module_t **modules = calloc(TRI_MAX_MODULES + 1, sizeof(mca_btl_base_module_t *));

    *module_count = 0;
    tri_modex_init(&component->modex, component->plain_name);
    tri_instance_init(instance, &component->btl, &component->modex.directory, &component->settings);
    instance->requested = is_named_by_user(tri_instance_name(instance));
    instance->osc.objection = tri_wishes_objection(&component->wishes, instance->requested);
    if (instance->settings.report) {
        tri_exchange_join(instance, &running);
    }

    const char *idle_reason = reason_to_stay_idle(component);
    if ('\0' != component->param_error.cause[0]) {
        tri_bad_setting(instance, component->param_error.remedy, "%s",
                        component->param_error.cause);
    } else if (NULL == modules) {
        tri_mishap_no_memory(instance);
    } else if (NULL != idle_reason) {
        tri_pass_over(instance, NULL, "%s", idle_reason);
        tri_modex_publish_absence(&component->modex);
    } else {
        open_devices(component);
    }
    const bool has_started = tri_instance_start(instance);
    if (instance->settings.require_rdma) {
        tri_require_judge(instance);
    }
    if (!has_started && (instance->settings.report || NULL != idle_reason)) {
        /* With an empty list we stay open. MPI_T then keeps our parameters, and the report can say
         * why we had no module. */
        return modules;
    }
    if (!has_started || NULL == modules) {
        free(modules);
        return NULL;
    }
    if (component->wishes.needs_rdma && instance->requested && NULL != instance->osc.objection) {
        tri_report(instance, NULL, "undo that setting, or unset osc",
                   "osc/rdma needs put, get and atomics, but %s", instance->osc.objection);
    }
    tri_instance_join(instance, &running);
    for (size_t i = 0; i < instance->module_count; i++) {
        modules[i] = &instance->modules[i]->btl;
    }
    modules[instance->module_count] = &instance->osc.btl;
    *module_count = (int) instance->module_count + 1;
    return modules;
}

void tri_component_close(tri_component_t *component)
{
    tri_directory_t *directory = &component->modex.directory;

    if (NULL != directory->leave) {
        directory->leave(directory);
    }
    tri_instance_close(&component->instance);
}
