/* SPDX-License-Identifier: BSD-3-Clause */
#include "btl_tcp.h"

#include "../compat/launcher.h"
#include "../core/instance.h"
#include "../core/module.h"
#include "ip.h"
#include "opal/mca/btl/base/base.h"
#include "tcp_filter.h"

enum { INTERFACES_MAX = 64 };

/* We pass over an interface without a link, such as an idle container bridge. btl/tcp does not. */
static bool would_use_a_dead_link(void)
{
    tri_interface_t interfaces[INTERFACES_MAX];
    const size_t count = tri_interfaces_list(interfaces, INTERFACES_MAX);

    for (const tri_interface_t *each = interfaces; each < interfaces + count; each++) {
        if (!each->has_carrier && !each->is_link_local
            && NULL == tri_tcp_filter_objection(each->name)) {
            return true;
        }
    }
    return false;
}

bool tri_btl_tcp_is_preferred(const tri_module_t *module)
{
    const tri_instance_t *instance = module->instance;

    return module->caps.yields_to_tcp && !instance->requested && 0 == instance->settings.exclusivity
           && !would_use_a_dead_link();
}

bool tri_btl_tcp_would_connect(const tri_paths_t *paths, const tri_card_t *a, const tri_card_t *b)
{
    size_t working = 0;

    for (size_t i = 0; i < paths->count; i++) {
        working += paths->all[i].works;
    }
    return paths->same_host || working == tri_min(a->header.module_count, b->header.module_count);
}

static const mca_btl_base_module_t *find_module(void)
{
    mca_btl_base_selected_module_t *each;

    /* Outside MPI the list is never constructed. */
    if (0 == opal_list_get_size(&mca_btl_base_modules_initialized)) {
        return NULL;
    }
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (0 == strcmp(each->btl_component->btl_version.mca_component_name, "tcp")) {
            return each->btl_module;
        }
    }
    return NULL;
}

uint32_t tri_btl_tcp_exclusivity(tri_name_t peer)
{
    const mca_btl_base_module_t *tcp = find_module();
    size_t length = 0;

    if (NULL == tcp) {
        return 0;
    }
    char *key = mca_base_component_to_string(&tcp->btl_component->btl_version);
    void *addresses = NULL != key ? tri_modex_fetch(key, tri_name_to_opal(peer), &length) : NULL;
    free(addresses);
    free(key);
    return length > 0 ? tcp->btl_exclusivity : 0;
}
