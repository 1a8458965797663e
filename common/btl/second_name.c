/* SPDX-License-Identifier: BSD-3-Clause */
/* The component that has a transport's second name in an Open MPI tree; see names.h. A plug-in
 * build has a second loader in its place. The build defines TRI_SECOND_NAME and TRI_PLAIN_NAME. */
#include "opal/mca/btl/base/base.h"
#include "opal/mca/common/trident/btl/in_tree.h"
#include "opal/mca/common/trident/btl/names.h"
#include "opal/util/output.h"

#define COMPONENT TRI_PASTE(mca_btl_, TRI_SECOND_NAME, _component)
#define ANNOUNCE(name) TRI_COMPONENT_INIT(name)

TRI_API extern mca_btl_base_component_t COMPONENT;

static int register_first(void)
{
    const char *list = opal_btl_base_framework.framework_selection;

    if (!tri_second_name_is_listed(list, TRI_PLAIN_NAME)) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    if (tri_btl_list_mentions(list, "", TRI_PLAIN_NAME)) {
        return OPAL_SUCCESS;
    }
    tri_mca_component_t *first = tri_find_in_tree(TRI_PLAIN_NAME);
    if (NULL == first) {
        opal_output(0, "Trident's %s BTL was not built, or its library is missing: %s",
                    TRI_PLAIN_NAME, dlerror());
        return OPAL_ERR_NOT_AVAILABLE;
    }
    COMPONENT.btl_version.mca_close_component = first->btl.btl_version.mca_close_component;
    COMPONENT.btl_init = first->btl.btl_init;
    COMPONENT.btl_progress = first->btl.btl_progress;
    first->registers_under_second_name = true;
    const int status = first->btl.btl_version.mca_register_component_params();
    first->registers_under_second_name = false;
    return status;
}

mca_btl_base_component_t COMPONENT = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION(TRI_QUOTE(TRI_SECOND_NAME)),
                    .mca_register_component_params = register_first},
};
ANNOUNCE(TRI_SECOND_NAME)
