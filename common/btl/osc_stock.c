/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Open MPI's own BTLs for hardware, beside a plug-in. osc/rdma takes one that osc_rdma_btls names
 * without a look at any other, and else the one of the lowest latency that reaches the whole
 * window. So where we have RDMA too, those lose their place on that list, and claim a higher
 * latency than ours. They still get a window with a rank that we do not reach by RDMA, as that rank
 * may take them by name.
 */
#include "../util/text.h"
#include "btl.h"
#include "opal/mca/btl/base/base.h"

static bool offers_rdma_windows(const tri_component_t *component)
{
    for (size_t i = 0; i < component->module_count; i++) {
        if (TRI_DEVICE_RDMA == component->devices[i]->caps.device_type) {
            return 0 != component->osc->btl.btl_flags;
        }
    }
    return false;
}

/* Our own modules have no atomics, and the BTL for windows has a name of its own. */
static bool is_taken_by_name(const mca_btl_base_module_t *btl, const char *names)
{
    const tri_word_t name = tri_word_of(btl->btl_component->btl_version.mca_component_name);

    return (btl->btl_flags & MCA_BTL_FLAGS_RDMA)
           && (btl->btl_flags & (MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_BTL_FLAGS_ATOMIC_OPS))
           && tri_list_has(names, ',', name);
}

void tri_osc_outrank_stock_btls(tri_component_t *component)
{
    tri_osc_t *osc = component->osc;
    mca_base_var_source_t source;
    mca_btl_base_selected_module_t *each;
    const char *const *names = NULL;
    int index;

    /* A list that the user has set stands. */
    if (!offers_rdma_windows(component)
        || OPAL_SUCCESS != mca_base_var_find_by_name("osc_rdma_btls", &index)
        || OPAL_SUCCESS != mca_base_var_get_value(index, &names, &source, NULL) || NULL == names
        || MCA_BASE_VAR_SOURCE_DEFAULT != source) {
        return;
    }
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (is_taken_by_name(each->btl_module, *names)) {
            each->btl_module->btl_latency += osc->btl.btl_latency + 1;
            osc->has_stock_rival = true;
        }
    }
    /* osc/rdma reads the list at each window. */
    if (osc->has_stock_rival && tri_osc_set_default("osc_rdma_btls", "none", sizeof("none"))) {
        tri_verbose(
            component, TRI_VERBOSE_DEVICES,
            "taking windows ahead of Open MPI's own BTLs; setting osc_rdma_btls undoes that");
    }
}
