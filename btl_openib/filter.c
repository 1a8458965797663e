/* SPDX-License-Identifier: BSD-3-Clause */
#include "filter.h"

#define OOB_NAMES "direct,udcm,oob"

static bool subnets_are_valid(tri_component_t *component, const char *parameter, const char *list)
{
    const char *cursor = list;
    tri_ip_t subnet;

    for (tri_word_t item; tri_list_next(&cursor, ',', &item);) {
        if (!tri_ip_parse(item, &subnet)) {
            tri_skip_device(component, TRI_SKIP_BAD_SETTING, NULL,
                            "give subnets such as 10.1.0.0/16",
                            "btl_*_%s is \"%s\", in which \"%.*s\" is no subnet", parameter, list,
                            (int) item.length, item.start);
            return false;
        }
    }
    return true;
}

static bool methods_are_valid(tri_component_t *component, const char *list)
{
    const char *cursor = list;

    for (tri_word_t item; tri_list_next(&cursor, ',', &item);) {
        if (!tri_list_has("rdmacm," OOB_NAMES, ',', item)) {
            tri_skip_device(component, TRI_SKIP_BAD_SETTING, NULL, "choose among rdmacm and direct",
                            "btl_*_cpc_include is \"%s\", in which \"%.*s\" is unknown", list,
                            (int) item.length, item.start);
            return false;
        }
    }
    return true;
}

bool tri_ib_filters_are_valid(tri_component_t *component, const tri_ib_params_t *params)
{
    const tri_filter_t addresses = {TRI_FILTER_LISTS(params, ipaddr)};

    return tri_filter_is_valid(component, &addresses)
           && subnets_are_valid(component, "ipaddr_include", params->ipaddr_include)
           && subnets_are_valid(component, "ipaddr_exclude", params->ipaddr_exclude)
           && methods_are_valid(component, params->cpc_include);
}

tri_selector_t tri_ib_selector(tri_component_t *component, const tri_ib_params_t *params)
{
    return (tri_selector_t){
        .component = component,
        .filters[TRI_FILTER_DEVICE] = {TRI_FILTER_LISTS(params, if), .separators = ":",
                                       .nothing_left = "no port",
                                       .remedy = "choose among this host's ports: %s",
                                       .checks_names = true},
        .warning_switch = "warn_nonexistent_if",
        .warns_of_absent_names = params->warn_nonexistent_if};
}

static bool lists_address(const char *list, tri_ip_t ip)
{
    tri_ip_t subnet;

    ip.prefix = 0;
    for (tri_word_t item; tri_list_next(&list, ',', &item);) {
        if (tri_ip_parse(item, &subnet) && tri_ip_same_subnet(&subnet, &ip)) {
            return true;
        }
    }
    return false;
}

bool tri_ib_address_is_allowed(const tri_ib_params_t *params, const tri_ip_t *ip)
{
    return tri_list_is_empty(params->ipaddr_include) ? !lists_address(params->ipaddr_exclude, *ip)
                                                     : lists_address(params->ipaddr_include, *ip);
}

bool tri_ib_rdmacm_is_allowed(const tri_ib_params_t *params)
{
    return tri_list_is_empty(params->cpc_include)
           || tri_list_has(params->cpc_include, ',', tri_word_of("rdmacm"));
}

bool tri_ib_oob_is_allowed(const tri_ib_params_t *params)
{
    const char *cursor = params->cpc_include;

    for (tri_word_t item; tri_list_next(&cursor, ',', &item);) {
        if (tri_list_has(OOB_NAMES, ',', item)) {
            return true;
        }
    }
    return tri_list_is_empty(params->cpc_include);
}

bool tri_ib_needs_oob(const tri_ib_params_t *params)
{
    const bool chooses_path = params->gid_index >= 0 || 0 != params->pkey
                              || 0 != params->ib_service_level || 0 != params->mtu;

    return chooses_path && tri_ib_oob_is_allowed(params);
}
