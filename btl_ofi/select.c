/* SPDX-License-Identifier: BSD-3-Clause */
/* Selects the best provider that reaches other hosts, and one for shared memory. */
#include <unistd.h>

#include "btl_ofi.h"
#include "opal/mca/common/trident/util/text.h"

enum { LIST_MAX = 400, PROVIDERS_MAX = 32 };

typedef struct candidate {
    const char *name;
    tri_device_type_t device_type;
    size_t rank; /* lowest first */
} candidate_t;

/* The position of the first item that matches the provider, or SIZE_MAX. */
static size_t position_in(const char *list, const char *provider)
{
    size_t position = 0;

    for (tri_word_t item; tri_list_next(&list, ',', &item); position++) {
        if (tri_ofi_name_matches(provider, item)) {
            return position;
        }
    }
    return SIZE_MAX;
}

static bool has_own_exclude(const tri_ofi_params_t *params)
{
    return !tri_list_is_empty(params->provider_exclude)
           && 0 != strcmp(params->provider_exclude, tri_ofi_default_exclude);
}

static void list_providers(const struct fi_info *info, char *list)
{
    for (list[0] = '\0'; NULL != info; info = info->next) {
        tri_list_add(list, LIST_MAX, info->fabric_attr->prov_name);
    }
    if ('\0' == list[0]) {
        tri_list_add(list, LIST_MAX, "none");
    }
}

/* A site's settings may name providers that only other hosts' builds of libfabric have. */
static bool is_known_layer(const struct fi_info *built, tri_word_t layer)
{
    static const char elsewhere[] = "bgq,cxi,efa,gni,lpp,mlx,mxm,opx,psm,psm2,psm3,ucx,verbs";

    for (; NULL != built; built = built->next) {
        if (tri_word_is(layer, built->fabric_attr->prov_name)) {
            return true;
        }
    }
    return tri_list_has(elsewhere, ',', layer) || tri_list_has(tri_ofi_default_exclude, ',', layer);
}

static bool find_unknown_name(const char *list, tri_word_t *item)
{
    struct fi_info *built = tri_ofi_query_names();
    bool found = false;

    while (NULL != built && !found && tri_list_next(&list, ',', item)) {
        char name[LIST_MAX];
        const char *layers = name;

        snprintf(name, sizeof(name), "%.*s", (int) item->length, item->start);
        for (tri_word_t layer; !found && tri_list_next(&layers, ';', &layer);) {
            found = !is_known_layer(built, layer);
        }
    }
    fi_freeinfo(built);
    return found;
}

static bool names_are_known(tri_component_t *component, const char *parameter, const char *list,
                            const struct fi_info *usable)
{
    char remedy[LIST_MAX + 64];
    char choices[LIST_MAX];
    tri_word_t item;

    if (tri_list_is_empty(list) || !find_unknown_name(list, &item)) {
        return true;
    }
    list_providers(usable, choices);
    snprintf(remedy, sizeof(remedy), "choose among the providers usable on this host: %s", choices);
    tri_skip_device(component, TRI_SKIP_BAD_SETTING, NULL, remedy,
                    "btl_*_%s is \"%s\", but libfabric has no provider \"%.*s\"", parameter, list,
                    (int) item.length, item.start);
    return false;
}

static bool provider_is_allowed(tri_component_t *component, const tri_ofi_params_t *params,
                                const struct fi_info *info)
{
    const char *name = info->fabric_attr->prov_name;
    const bool has_include = !tri_list_is_empty(params->provider_include);

    if (has_include ? SIZE_MAX == position_in(params->provider_include, name)
                    : SIZE_MAX != position_in(params->provider_exclude, name)) {
        tri_skip_device(component, TRI_SKIP_BY_CHOICE, name, NULL,
                        "btl_*_provider_%s leaves it out", has_include ? "include" : "exclude");
        return false;
    }
    /* Unless the user names us, the host's own shared-memory BTL serves a node. */
    if (!has_include && !component->is_requested && TRI_DEVICE_MEMORY == tri_ofi_medium(info)) {
        tri_skip_device(component, TRI_SKIP_BY_CHOICE, name, NULL,
                        "it opens only if btl or btl_*_provider_include names it");
        return false;
    }
    return tri_device_type_is_allowed(component, tri_ofi_medium(info), name);
}

static bool is_first_of_its_provider(const struct fi_info *list, const struct fi_info *info)
{
    while (0 != strcmp(list->fabric_attr->prov_name, info->fabric_attr->prov_name)) {
        list = list->next;
    }
    return list == info;
}

/* Sorts providers in the user's order, or else hardware first. libfabric's order breaks ties. */
static size_t rank_providers(tri_component_t *component, const tri_ofi_params_t *params,
                             const struct fi_info *usable, candidate_t *ranked)
{
    size_t count = 0;

    for (const struct fi_info *info = usable; NULL != info && count < PROVIDERS_MAX;
         info = info->next) {
        candidate_t next = {info->fabric_attr->prov_name, tri_ofi_medium(info), 0};

        if (!is_first_of_its_provider(usable, info)
            || !provider_is_allowed(component, params, info)) {
            continue;
        }
        next.rank = tri_list_is_empty(params->provider_include)
                        ? (size_t) (TRI_DEVICE_MEMORY - next.device_type)
                        : position_in(params->provider_include, next.name);
        size_t at = count++;
        for (; at > 0 && ranked[at - 1].rank > next.rank; at--) {
            ranked[at] = ranked[at - 1];
        }
        ranked[at] = next;
    }
    return count;
}

static void explain_no_provider(tri_component_t *component, const tri_ofi_params_t *params,
                                const struct fi_info *usable)
{
    const bool included = !tri_list_is_empty(params->provider_include);
    char remedy[LIST_MAX + 128];
    char choices[LIST_MAX];

    if (NULL == usable) {
        tri_skip_device(
            component, TRI_SKIP_UNAVAILABLE, NULL,
            "bring up a network interface, and check FI_PROVIDER, btl_*_progress_mode and "
            "the output of fi_info",
            "libfabric offers no provider with reliable datagram endpoints");
        return;
    }
    list_providers(usable, choices);
    snprintf(remedy, sizeof(remedy),
             "check that the device is up and has an address, or allow one of the providers usable "
             "on this host: %s",
             choices);
    tri_skip_device(component, TRI_SKIP_UNAVAILABLE, NULL, remedy,
                    "btl_*_provider_%s is \"%s\", which leaves no usable provider",
                    included ? "include" : "exclude",
                    included ? params->provider_include : params->provider_exclude);
}

/* libfabric lists shm only if /dev/shm has room for an endpoint on every processor. */
static void explain_absent_shm(tri_component_t *component, const tri_ofi_params_t *params,
                               const struct fi_info *usable)
{
    const bool is_wanted = tri_list_is_empty(params->provider_include)
                               ? component->is_requested
                               : SIZE_MAX != position_in(params->provider_include, "shm");

    while (NULL != usable && TRI_DEVICE_MEMORY != tri_ofi_medium(usable)) {
        usable = usable->next;
    }
    if (is_wanted && NULL == usable) {
        (void) tri_ofi_shm_has_room(component, (size_t) sysconf(_SC_NPROCESSORS_ONLN));
    }
}

static void open_best(tri_component_t *component, const tri_ofi_params_t *params,
                      const struct fi_info *usable)
{
    candidate_t ranked[PROVIDERS_MAX];
    const size_t count = rank_providers(component, params, usable, ranked);
    const char *memory = NULL;
    const char *network = NULL;

    explain_absent_shm(component, params, usable);
    if (0 == count) {
        explain_no_provider(component, params, usable);
    }
    for (size_t i = 0; i < count; i++) {
        const char **chosen = TRI_DEVICE_MEMORY == ranked[i].device_type ? &memory : &network;

        if (NULL != *chosen) {
            tri_skip_device(component, TRI_SKIP_BY_CHOICE, ranked[i].name, NULL, "%s is preferred",
                            *chosen);
        } else if (TRI_OK == tri_ofi_open_domains(component, params, ranked[i].name)) {
            *chosen = ranked[i].name;
        }
    }
}

void tri_ofi_open_modules(tri_component_t *component, const void *param_values)
{
    const tri_ofi_params_t *params = param_values;
    const char *exclude = has_own_exclude(params) ? params->provider_exclude : NULL;
    tri_shortage_t shortage;

    if (!tri_only_one_list(component, "provider", params->provider_include, exclude)
        || !tri_only_one_list(component, "domain", params->domain_include,
                              params->domain_exclude)) {
        return;
    }
    /* Without free descriptors a provider finds no device and gives no reason. */
    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL, shortage.remedy, "%s", shortage.cause);
        return;
    }
    if (0 != params->ep_count) {
        component->settings.contexts = params->ep_count;
    }
    if (TRI_OFI_ONE_SIDED == params->mode) {
        component->settings.flags &= ~(size_t) MCA_BTL_FLAGS_SEND;
    } else if (TRI_OFI_TWO_SIDED == params->mode) {
        component->settings.flags &= ~(size_t) MCA_BTL_FLAGS_RDMA;
    }

    int rc;
    struct fi_info *usable = tri_ofi_query_all(params, &rc);
    if (0 != rc && -FI_ENODATA != rc) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL,
                        "run with FI_LOG_LEVEL=warn for libfabric's reason",
                        "fi_getinfo failed: %s", fi_strerror(-rc));
        return;
    }
    if (names_are_known(component, "provider_include", params->provider_include, usable)
        && names_are_known(component, "provider_exclude", exclude, usable)) {
        open_best(component, params, usable);
    }
    fi_freeinfo(usable);
}
