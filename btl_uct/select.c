/* SPDX-License-Identifier: BSD-3-Clause */
/* Selects the best pair of transports for shared memory and for each network device. */
#include "btl_uct.h"

enum { LIST_MAX = 300, PACKET_MIN = 768 };

typedef struct choice {
    const tri_uct_resource_t *messages;
    const tri_uct_resource_t *rdma;
} choice_t;

typedef struct selection {
    tri_component_t *component;
    const tri_uct_params_t *params;
    tri_uct_resources_t resources;
    size_t choice_count;
    size_t device_count; /* choices that lock memory */
    choice_t choices[TRI_MAX_MODULES];
} selection_t;

#define FOR_EACH_RESOURCE(resource, selection)                           \
    for (tri_uct_resource_t * (resource) = (selection)->resources.items; \
         (resource) != (selection)->resources.items + (selection)->resources.count; (resource)++)

static size_t preference(const tri_uct_params_t *params, const tri_uct_resource_t *resource)
{
    const size_t named = tri_list_position(params->transports, resource->transport, "_");

    if (tri_list_is_empty(params->transports)) {
        return 0;
    }
    return SIZE_MAX != named ? named : tri_list_position(params->transports, "any", "");
}

static bool domain_is_named(const tri_uct_params_t *params, const tri_uct_resource_t *resource)
{
    return tri_list_names(params->memory_domains, resource->domain, "");
}

/* Each skip_reason function returns why a resource must not be used, or NULL. */
static const char *device_skip_reason(const tri_uct_params_t *params,
                                      const tri_uct_resource_t *resource)
{
    if (TRI_DEVICE_MEMORY == resource->device_type) {
        return NULL;
    }
    if (!resource->interface.has_carrier) {
        return "its link is down";
    }
    if (tri_list_is_empty(params->device_include)) {
        if (tri_list_names(params->device_exclude, resource->device, ":")) {
            return "btl_*_device_exclude leaves it out";
        }
    } else if (!tri_list_names(params->device_include, resource->device, ":")) {
        return "btl_*_device_include leaves it out";
    }
    return NULL;
}

static const char *tcp_skip_reason(const tri_uct_params_t *params,
                                   const tri_uct_resource_t *resource)
{
    if (TRI_DEVICE_TCP != resource->device_type || !tri_list_is_empty(params->device_include)) {
        return NULL;
    }
    return tri_tcp_filter_reason(resource->device);
}

static const char *params_skip_reason(const selection_t *selection,
                                      const tri_uct_resource_t *resource)
{
    const tri_uct_params_t *params = selection->params;

    if (!tri_list_is_empty(params->memory_domains)
        && !tri_list_names(params->memory_domains, "all", "")
        && !domain_is_named(params, resource)) {
        return "btl_*_memory_domains leaves it out";
    }
    if (SIZE_MAX == preference(params, resource)) {
        return "btl_*_transports leaves it out";
    }
    /* Other components also serve shared memory and TCP, and UCT's TCP lets anyone who reaches
     * its port write to the process. So those transports open only on request. */
    if (TRI_DEVICE_RDMA != resource->device_type && !selection->component->is_requested
        && !tri_list_names(params->transports, resource->transport, "_")) {
        return "it opens only if btl or btl_*_transports names it";
    }
    return device_skip_reason(params, resource);
}

static const char *skip_reason(const selection_t *selection, const tri_uct_resource_t *resource)
{
    const char *cause = params_skip_reason(selection, resource);

    return NULL != cause ? cause : tcp_skip_reason(selection->params, resource);
}

/* Each interface adds a poll to progress, and any other interface also reaches this host's
 * ranks. */
static bool is_spare_loopback(const selection_t *selection, const tri_uct_resource_t *resource)
{
    FOR_EACH_RESOURCE (other, selection) {
        if (resource->interface.is_loopback && other->device_type == resource->device_type
            && !other->interface.is_loopback && NULL == skip_reason(selection, other)) {
            return true;
        }
    }
    return false;
}

static bool can_connect(const uct_iface_attr_t *attributes)
{
    return attributes->cap.flags & (UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CONNECT_TO_EP)
           && tri_max(attributes->device_addr_len,
                      tri_max(attributes->iface_addr_len, attributes->ep_addr_len))
                  <= TRI_UCT_PART_MAX;
}

static bool carries_messages(const tri_uct_resource_t *resource)
{
    const uint64_t needed = UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_CB_SYNC;
    const uct_iface_attr_t *attributes = &resource->attributes;

    return needed == (attributes->cap.flags & (needed | UCT_IFACE_FLAG_AM_DUP))
           && attributes->cap.am.max_bcopy >= PACKET_MIN;
}

static int rdma_operations(const tri_uct_resource_t *resource)
{
    int count = 0;

    if (tri_uct_put_limit(resource) > 0) {
        count++;
    }
    if (tri_uct_get_limit(resource) > 0) {
        count++;
    }
    return count;
}

/* Returns the seconds that a message of this size takes. */
static double transfer_time(const tri_uct_resource_t *resource, size_t size)
{
    const uct_iface_attr_t *attributes = &resource->attributes;

    return attributes->latency.c + attributes->overhead
           + (double) size / (attributes->bandwidth.dedicated + attributes->bandwidth.shared + 1);
}

/* Ranks by the user's order, then by support for put and get, then by speed. UCT lists
 * transports in no fixed order, so the name breaks a tie. */
static bool is_better(const selection_t *selection, const tri_uct_resource_t *a,
                      const tri_uct_resource_t *b, size_t size)
{
    if (NULL == b) {
        return true;
    }
    if (preference(selection->params, a) != preference(selection->params, b)) {
        return preference(selection->params, a) < preference(selection->params, b);
    }
    if (rdma_operations(a) != rdma_operations(b)) {
        return rdma_operations(a) > rdma_operations(b);
    }
    if (transfer_time(a, size) < transfer_time(b, size)
        || transfer_time(b, size) < transfer_time(a, size)) {
        return transfer_time(a, size) < transfer_time(b, size);
    }
    return strcmp(a->transport, b->transport) < 0;
}

static bool same_device(const tri_uct_resource_t *a, const tri_uct_resource_t *b)
{
    return a->device_type == b->device_type
           && (TRI_DEVICE_MEMORY == a->device_type || 0 == strcmp(a->device, b->device));
}

static choice_t choose_transports(const selection_t *selection, const tri_uct_resource_t *device)
{
    choice_t choice = {NULL, NULL};

    FOR_EACH_RESOURCE (resource, selection) {
        if (!resource->is_queried || !same_device(resource, device)
            || !can_connect(&resource->attributes)) {
            continue;
        }
        if (carries_messages(resource) && is_better(selection, resource, choice.messages, 0)) {
            choice.messages = resource;
        }
        if (rdma_operations(resource) > 0 && is_better(selection, resource, choice.rdma, TRI_MIB)) {
            choice.rdma = resource;
        }
    }
    /* On a network a second interface costs a second connection to each peer. */
    if (NULL != choice.messages && TRI_DEVICE_MEMORY != device->device_type
        && rdma_operations(choice.messages) > 0) {
        choice.rdma = choice.messages;
    }
    return choice;
}

static bool fits_memlock(const selection_t *selection, const tri_uct_resource_t *resource)
{
    char name[128];

    tri_uct_resource_name(resource, name, sizeof(name));
    return TRI_DEVICE_RDMA != resource->device_type
           || tri_memlock_admits(selection->component, name, tri_uct_locked_memory());
}

static void query_allowed(selection_t *selection)
{
    FOR_EACH_RESOURCE (resource, selection) {
        const char *cause = skip_reason(selection, resource);
        char name[128];

        tri_uct_resource_name(resource, name, sizeof(name));
        if (NULL != cause) {
            tri_skip_device(selection->component, TRI_SKIP_BY_CHOICE, name, NULL, "%s", cause);
        } else if (is_spare_loopback(selection, resource)) {
            tri_skip_device(selection->component, TRI_SKIP_BY_CHOICE, name, NULL,
                            "another interface serves this host too");
        } else if (tri_device_type_is_allowed(selection->component, resource->device_type, name)
                   && fits_memlock(selection, resource)) {
            tri_uct_resource_query(selection->component, resource);
        }
    }
}

static void choose_all(selection_t *selection)
{
    FOR_EACH_RESOURCE (resource, selection) {
        const choice_t choice = choose_transports(selection, resource);
        char name[128];

        tri_uct_resource_name(resource, name, sizeof(name));
        if (resource == choice.messages && selection->choice_count < TRI_MAX_MODULES) {
            selection->choices[selection->choice_count++] = choice;
            if (TRI_DEVICE_RDMA == resource->device_type) {
                selection->device_count++;
            }
        } else if (resource->is_queried && NULL == choice.messages) {
            tri_skip_device(selection->component, TRI_SKIP_BY_CHOICE, name, NULL,
                            "it carries no messages");
        } else if (resource->is_queried && resource != choice.rdma) {
            tri_skip_device(selection->component, TRI_SKIP_BY_CHOICE, name, NULL, "%s is preferred",
                            choice.messages->transport);
        }
    }
}

static void list_available(const selection_t *selection, char *remedy, size_t size)
{
    char domains[LIST_MAX] = "";
    char transports[LIST_MAX] = "";
    char devices[LIST_MAX] = "";

    FOR_EACH_RESOURCE (resource, selection) {
        tri_list_add(domains, sizeof(domains), resource->domain);
        tri_list_add(transports, sizeof(transports), resource->transport);
        if (TRI_DEVICE_MEMORY != resource->device_type) {
            tri_list_add(devices, sizeof(devices), resource->device);
        }
    }
    snprintf(remedy, size,
             "choose among this host's transports (%s), domains (%s) and network devices (%s)",
             transports, domains, devices);
}

static bool name_exists(const selection_t *selection, tri_word_t item, bool is_transport)
{
    FOR_EACH_RESOURCE (resource, selection) {
        if (is_transport ? tri_word_names(item, resource->transport, "_")
                         : tri_word_is(item, resource->domain)) {
            return true;
        }
    }
    return tri_list_has(is_transport ? "any" : "all,none", ',', item);
}

/* A list that contains "any" only states preferences, so its names need not exist. */
static bool find_absent(const selection_t *selection, bool in_transports, tri_word_t *item)
{
    const char *list = in_transports ? selection->params->transports
                                     : selection->params->memory_domains;

    if (in_transports && tri_list_names(list, "any", "")) {
        return false;
    }
    while (tri_list_next(&list, ',', item)) {
        if (!name_exists(selection, *item, in_transports)) {
            return true;
        }
    }
    return false;
}

static const char *or_empty(const char *text)
{
    return NULL != text ? text : "";
}

static bool is_narrowed_by_tcp(const selection_t *selection)
{
    FOR_EACH_RESOURCE (resource, selection) {
        if (NULL == params_skip_reason(selection, resource)
            && NULL != tcp_skip_reason(selection->params, resource)) {
            return true;
        }
    }
    return false;
}

static void explain_selection(const selection_t *selection)
{
    tri_component_t *component = selection->component;
    const tri_uct_params_t *params = selection->params;
    const bool included = !tri_list_is_empty(params->device_include);
    char remedy[3 * LIST_MAX + 128];
    tri_shortage_t shortage;
    tri_word_t item;
    const bool transport_is_absent = find_absent(selection, true, &item);
    const bool any_is_absent = transport_is_absent || find_absent(selection, false, &item);
    const char *parameter = transport_is_absent ? "transports" : "memory_domains";

    list_available(selection, remedy, sizeof(remedy));
    if (component->module_count > 0) {
        if (any_is_absent && component->is_requested && params->warn_nonexistent) {
            tri_warn(component, NULL, remedy,
                     "btl_*_%s names \"%.*s\", which this host lacks (btl_*_warn_nonexistent=0 "
                     "hides this)",
                     parameter, (int) item.length, item.start);
        }
    } else if (tri_list_names(params->transports, "posix", "")
               && tri_lacks_dev_shm(TRI_UCT_DEV_SHM_MIN, &shortage)) {
        tri_skip_device(component, TRI_SKIP_UNAVAILABLE, NULL, shortage.remedy, "%s",
                        shortage.cause);
    } else if (is_narrowed_by_tcp(selection)) {
        tri_skip_device(
            component, TRI_SKIP_UNAVAILABLE, NULL,
            "change that setting, or name an interface in btl_*_device_include",
            "btl_tcp_if_include or btl_tcp_if_exclude leaves no transport for messages");
    } else if (any_is_absent) {
        tri_skip_device(component, TRI_SKIP_UNAVAILABLE, NULL, remedy,
                        "btl_*_%s names \"%.*s\", which this host lacks", parameter,
                        (int) item.length, item.start);
    } else {
        tri_skip_device(
            component, TRI_SKIP_UNAVAILABLE, NULL, remedy,
            "btl_*_transports is \"%s\", btl_*_memory_domains is \"%s\" and btl_*_device_%s "
            "is \"%s\", which leaves no transport for messages",
            or_empty(params->transports), or_empty(params->memory_domains),
            included ? "include" : "exclude",
            or_empty(included ? params->device_include : params->device_exclude));
    }
}

void tri_uct_open_modules(tri_component_t *component, const void *param_values)
{
    selection_t selection = {.component = component, .params = param_values};
    tri_shortage_t shortage;

    if (!tri_uct_library_fits(component)
        || !tri_only_one_list(component, "device", selection.params->device_include,
                              selection.params->device_exclude)) {
        return;
    }
    /* Without free descriptors UCT finds no device and gives no reason. */
    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL, shortage.remedy, "%s", shortage.cause);
        return;
    }
    tri_uct_log_retain();
    tri_uct_discover(component, &selection.resources);
    query_allowed(&selection);
    choose_all(&selection);
    for (const choice_t *choice = selection.choices;
         choice < selection.choices + selection.choice_count; choice++) {
        if (fits_memlock(&selection, choice->messages)) {
            tri_uct_module_open(component, selection.params, choice->messages, choice->rdma,
                                selection.device_count);
        }
    }
    explain_selection(&selection);
    tri_uct_log_release();
    free(selection.resources.items);
}
