/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The settings of osc/rdma that suit us, where the user has made none. Each concerns only the rank
 * that has it, so the ranks need not agree.
 *
 * The locking mode stays. on_demand would save an exclusive lock one round trip, but after
 * MPI_Win_lock_all with MPI_MODE_NOCHECK it takes shared locks that it never releases.
 */
#include "../util/param.h"
#include "btl.h"

typedef struct setting {
    const char *name;
    const char *variable;
    bool is_exported;
} setting_t;

#define SETTING(name)                                      \
    {                                                      \
        "osc_rdma_" name, "OMPI_MCA_osc_rdma_" name, false \
    }

/* An accumulate waits for one get for each eighth of this buffer, which every window has. */
static setting_t buffer_size = SETTING("buffer_size");
static const unsigned BUFFER_SIZE = 2 * TRI_MIB;

/* Up to this many elements, an accumulate waits for one atomic for each. */
static setting_t max_amo = SETTING("network_max_amo");
static const unsigned long MAX_AMO = 1;

bool tri_osc_set_default(const char *name, const void *value, size_t size)
{
    const mca_base_var_t *variable;
    int index;

    if (OPAL_SUCCESS != mca_base_var_find_by_name(name, &index)
        || OPAL_SUCCESS != mca_base_var_get(index, &variable)) {
        return false;
    }
    const bool was_settable = variable->mbv_flags & MCA_BASE_VAR_FLAG_SETTABLE;

    (void) mca_base_var_set_flag(index, MCA_BASE_VAR_FLAG_SETTABLE, true);
    const int rc = mca_base_var_set_value(index, value, size, MCA_BASE_VAR_SOURCE_DEFAULT, NULL);
    (void) mca_base_var_set_flag(index, MCA_BASE_VAR_FLAG_SETTABLE, was_settable);
    return OPAL_SUCCESS == rc;
}

/* Open MPI 4.1 loads osc/rdma after the BTLs have started, and only the environment reaches it. */
static void suggest(setting_t *setting, const void *value, size_t size, unsigned long number)
{
    char *own = tri_user_value(setting->name);
    char text[24];

    if (NULL == own && !tri_osc_set_default(setting->name, value, size)) {
        snprintf(text, sizeof(text), "%lu", number);
        setting->is_exported = 0 == setenv(setting->variable, text, 0);
    }
    free(own);
}

static void remove_variable(setting_t *setting)
{
    if (setting->is_exported) {
        (void) unsetenv(setting->variable);
        setting->is_exported = false;
    }
}

/* osc/rdma registers the whole buffer, and copies puts and gets of up to half its size through it
 * if a device needs their memory registered. */
static bool buffer_is_free(const tri_process_t *process)
{
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            const tri_caps_t *caps = &component->modules[i]->caps;

            if (TRI_DEVICE_RDMA == caps->device_type || caps->rma_needs_local_mr) {
                return false;
            }
        }
    }
    return true;
}

static bool offers_windows(const tri_process_t *process)
{
    TRI_FOR_EACH_COMPONENT (component, process) {
        if (0 != component->osc->btl.btl_flags) {
            return true;
        }
    }
    return false;
}

void tri_osc_suggest_settings(const tri_process_t *process)
{
    /* A single rank under another PML may get no call in which to restore its environment. */
    if (!offers_windows(process) || process->runtime->job_size < 2) {
        return;
    }
    suggest(&max_amo, &MAX_AMO, sizeof(MAX_AMO), MAX_AMO);
    if (buffer_is_free(process)) {
        suggest(&buffer_size, &BUFFER_SIZE, sizeof(BUFFER_SIZE), BUFFER_SIZE);
    }
}

void tri_osc_restore_environment(void)
{
    remove_variable(&max_amo);
    remove_variable(&buffer_size);
}
