/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What follows from Open MPI's choice of a PML. It makes that after the BTLs have opened their
 * devices, and does not tell them. But it then closes the PMLs that lost, whose parameters go with
 * them, and calls progress while it waits for the modex. If ob1 has won, add_procs comes instead.
 */
#include "../util/text.h"
#include "btl.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal_progress.h"

/* Progress takes no argument. NULL once the choice is known. */
static _Atomic(tri_process_t *) watched;

static bool is_loaded(const char *its_parameter)
{
    int index;

    return OPAL_SUCCESS == mca_base_var_find_by_name(its_parameter, &index);
}

/* Open MPI 4.1 starts the BTLs before that. */
static bool has_loaded_pmls(void)
{
    return is_loaded("pml_base_verbose");
}

static bool is_allowed(const char *framework, const char *component)
{
    char *selection = tri_user_value(framework);
    const bool result = tri_selection_allows(selection, component);

    free(selection);
    return result;
}

/* Open MPI 5 has loaded its one-sided components by now. osc/rdma is no alternative there, although
 * it can use any BTL: there may be no other that reaches the peers. */
static bool has_other_osc(const char *selection)
{
    return TRI_OSC_CAN_SEND
               ? tri_selection_allows(selection, "ucx") && is_loaded("osc_ucx_priority")
               : tri_selection_allows(selection, "pt2pt");
}

/* No BTL can know whether the program will make a window, and peers cannot learn of a device that
 * opens later. So the user must have asked for us or for osc/rdma, unless nothing else could serve.
 */
bool tri_windows_need(const tri_component_t *component)
{
    char *osc = tri_user_value("osc");
    const bool allows_rdma = tri_selection_allows(osc, "rdma");
    const bool names_rdma = tri_list_has(osc, ',', tri_word_of("rdma"));
    const bool has_alternative = has_other_osc(osc);

    free(osc);
    if (!allows_rdma || component->is_requested) {
        return allows_rdma;
    }
    return NULL == component->reason_against_windows && (names_rdma || !has_alternative);
}

/* MPI_T loads every component, whatever the user has allowed. */
static bool mtl_may_run(const char *mtl, const char *its_parameter)
{
    return is_allowed("mtl", mtl) && (!has_loaded_pmls() || is_loaded(its_parameter));
}

bool tri_pml_may_be_cm(void)
{
    return is_allowed("pml", "cm")
           && (mtl_may_run("psm2", "mtl_psm2_priority") || mtl_may_run("ofi", "mtl_ofi_priority"));
}

static bool is_btl_of(const tri_component_t *component, const mca_btl_base_module_t *btl)
{
    return btl->btl_component == component->btl || btl == &component->osc->btl;
}

/* r2 copies this list at its first add_procs, which has yet to come. */
static void withdraw_component(tri_component_t *component)
{
    mca_btl_base_selected_module_t *each;
    mca_btl_base_selected_module_t *next;

    OPAL_LIST_FOREACH_SAFE(each, next, &mca_btl_base_modules_initialized,
                           mca_btl_base_selected_module_t)
    {
        if (is_btl_of(component, each->btl_module)) {
            (void) opal_list_remove_item(&mca_btl_base_modules_initialized, &each->super);
            OBJ_RELEASE(each);
        }
    }
    tri_skip_device(component, TRI_SKIP_BY_CHOICE, NULL, NULL,
                    "another PML carries the job, and no window needs us");
    tri_component_remove_modules(component);
}

static void settle(bool may_withdraw)
{
    tri_process_t *process = tri_pml_stop_watching();

    if (NULL == process) {
        return;
    }
    const bool has_ob1 = is_loaded("pml_ob1_priority");
    for (tri_component_t *component = process->components, *next; NULL != component;
         component = next) {
        next = component->next;
        component->has_another_pml = !has_ob1;
        if (!has_ob1 && component->needs_ob1 && may_withdraw) {
            withdraw_component(component);
        }
    }
    bool has_progress_thread = false;
    TRI_FOR_EACH_COMPONENT (component, process) {
        if (has_ob1 || !component->needs_ob1) {
            tri_osc_outrank_stock_btls(component);
        }
        has_progress_thread |= component->settings.progress_thread;
    }
    if (has_ob1 && has_progress_thread) {
        tri_finalize_watch(process);
    }
}

static int check_for_another_pml(void)
{
    if (has_loaded_pmls() && !is_loaded("pml_ob1_priority")) {
        settle(true);
    }
    return 0;
}

void tri_pml_watch(tri_process_t *process)
{
    if (NULL == atomic_exchange(&watched, process)) {
        (void) opal_progress_register(check_for_another_pml);
    }
}

tri_process_t *tri_pml_stop_watching(void)
{
    tri_process_t *process = atomic_exchange(&watched, NULL);

    if (NULL != process) {
        (void) opal_progress_unregister(check_for_another_pml);
        tri_osc_restore_environment();
    }
    return process;
}

void tri_pml_note_add_procs(void)
{
    settle(false);
}
