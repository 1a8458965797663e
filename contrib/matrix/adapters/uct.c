/* SPDX-License-Identifier: BSD-3-Clause */
#include "../../../btl_uct/btl_uct.h"
#include "adapter.h"

/* These carry no messages. They are tested beside each transport for shared memory. */
#define COPIERS "cma,knem"

static char listing_failure[DETAIL_MAX];

static bool allows_transport(const tri_uct_params_t *params, const char *transport)
{
    return tri_list_is_empty(params->transports)
           || tri_list_has(params->transports, ',', tri_word_of("any"))
           || tri_list_names(params->transports, transport, "_");
}

static ucs_status_t list_transports(const tri_uct_params_t *params, uct_md_h md, offer_fn_t offer)
{
    uct_tl_resource_desc_t *found;
    uct_md_attr_t attributes;
    unsigned count;
    /* In UCX 1.13 a broken domain may open, and fail only here. */
    ucs_status_t status = uct_md_query(md, &attributes);

    status = UCS_OK == status ? uct_md_query_tl_resources(md, &found, &count) : status;
    if (UCS_OK != status) {
        return status;
    }
    for (const uct_tl_resource_desc_t *one = found; one < found + count; one++) {
        const bool is_memory = UCT_DEVICE_TYPE_SHM == one->dev_type;

        if ((is_memory || UCT_DEVICE_TYPE_NET == one->dev_type)
            && !tri_list_has(COPIERS, ',', tri_word_of(one->tl_name))) {
            offer(one->tl_name, one->dev_name, allows_transport(params, one->tl_name),
                  is_memory
                      || lists_allow_port(params->device_include, params->device_exclude,
                                          one->dev_name));
        }
    }
    uct_release_tl_resource_list(found);
    return count > 0 ? UCS_OK : UCS_ERR_NO_ELEM;
}

/* The others, for accelerators and for copying, are often installed without their devices. */
static bool is_a_failure(uct_component_h component, ucs_status_t status)
{
    uct_component_attr_t attributes = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    /* A network's domain has no transport while its links are down. */
    bool is_empty = UCS_ERR_NO_ELEM == status || UCS_ERR_NO_DEVICE == status;
    const char *expected = is_empty ? "posix,sysv" : "ib,tcp,posix,sysv";

    return UCS_ERR_UNSUPPORTED != status && UCS_OK == uct_component_query(component, &attributes)
           && tri_list_has(expected, ',', tri_word_of(attributes.name));
}

static void list_domain(const tri_uct_params_t *params, uct_component_h component, const char *name,
                        offer_fn_t offer)
{
    uct_md_config_t *config;
    uct_md_h md;
    ucs_status_t status = uct_md_config_read(component, NULL, NULL, &config);

    if (UCS_OK == status) {
        status = uct_md_open(component, name, config, &md);
        uct_config_release(config);
    }
    if (UCS_OK == status) {
        status = list_transports(params, md, offer);
        uct_md_close(md);
    }
    if (UCS_OK != status && is_a_failure(component, status)
        && !tri_list_names(params->device_exclude, name, ":")) {
        snprintf(listing_failure, sizeof(listing_failure),
                 "UCX's domain %s cannot be used: %s; see what ucx_info -d says of it", name,
                 ucs_status_string(status));
    }
}

static void list_domains(const tri_uct_params_t *params, uct_component_h component,
                         offer_fn_t offer)
{
    uct_component_attr_t attributes = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

    if (UCS_OK != uct_component_query(component, &attributes)
        || 0 == attributes.md_resource_count) {
        return;
    }
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attributes.md_resources = calloc(attributes.md_resource_count, sizeof(uct_md_resource_desc_t));
    if (NULL != attributes.md_resources && UCS_OK == uct_component_query(component, &attributes)) {
        for (unsigned i = 0; i < attributes.md_resource_count; i++) {
            list_domain(params, component, attributes.md_resources[i].md_name, offer);
        }
    }
    free(attributes.md_resources);
}

static const char *list(const void *params, offer_fn_t offer)
{
    uct_component_h *components;
    unsigned count;

    if (UCS_OK == uct_query_components(&components, &count)) {
        for (unsigned i = 0; i < count; i++) {
            list_domains(params, components[i], offer);
        }
        uct_release_component_list(components);
    }
    return '\0' != listing_failure[0] ? listing_failure : NULL;
}

static const void *aim(const void *values, const match_t *match, TRI_UNUSED form_t form)
{
    static char transports[2 * LABEL_MAX];
    static tri_uct_params_t params;
    const char *copiers = COPIERS;

    params = *(const tri_uct_params_t *) values;
    snprintf(transports, sizeof(transports), "%s", match->transport);
    for (tri_word_t item; tri_list_next(&copiers, ',', &item);) {
        char copier[LABEL_MAX];

        snprintf(copier, sizeof(copier), "%.*s", (int) item.length, item.start);
        if (0 == strcmp(match->device, "memory") && allows_transport(&params, copier)) {
            tri_list_add(transports, sizeof(transports), copier);
        }
    }
    params.transports = transports;
    params.warn_nonexistent = false;
    aim_lists(&params.device_include, &params.device_exclude, match->device);
    return &params;
}

static bool succeeded(stock_t *stock, ucs_status_t status)
{
    stock->refusal = UCS_OK != status ? ucs_status_string(status) : stock->refusal;
    return UCS_OK == status;
}

static tri_uct_context_t *context_of(tri_device_t *module)
{
    return &((tri_uct_module_t *) module)->first;
}

static const tri_uct_iface_t *iface_of(tri_device_t *module)
{
    return context_of(module)->lanes[TRI_LANE_MESSAGES];
}

static bool claim_nothing(TRI_UNUSED tri_device_t *module, size_t *claimed)
{
    *claimed = 0;
    return true;
}

/* UCT shows no completion queue, but each interface has its own. */
static void *open_interface(stock_t *stock, TRI_UNUSED size_t index)
{
    const tri_uct_iface_t *model = iface_of(stock->module);
    const uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = model->resource.transport, .dev_name = model->resource.device}};
    uct_iface_config_t *config;
    uct_iface_h iface = NULL;

    if (!succeeded(stock, uct_md_iface_config_read(model->md, model->resource.transport, NULL, NULL,
                                                   &config))) {
        return NULL;
    }
    const ucs_status_t status = uct_iface_open(model->md, context_of(stock->module)->worker,
                                               &params, config, &iface);
    uct_config_release(config);
    return succeeded(stock, status) ? iface : NULL;
}

static bool close_interface(TRI_UNUSED stock_t *stock, void *iface)
{
    uct_iface_close(iface);
    return true;
}

static void *open_worker(stock_t *stock, TRI_UNUSED size_t index)
{
    ucs_async_context_t *async = context_of(stock->module)->async;
    uct_worker_h worker = NULL;

    return succeeded(stock, uct_worker_create(async, UCS_THREAD_MODE_SERIALIZED, &worker)) ? worker
                                                                                           : NULL;
}

static bool close_worker(TRI_UNUSED stock_t *stock, void *worker)
{
    uct_worker_destroy(worker);
    return true;
}

static bool claim_endpoints(tri_device_t *module, size_t *claimed)
{
    const size_t limit = iface_of(module)->resource.attributes.max_num_eps;

    *claimed = limit < UINT32_MAX ? limit : 0;
    return true;
}

/* One that can wait for its partner is left unconnected. Any other leads to our own interface. */
static void *open_endpoint(stock_t *stock, TRI_UNUSED size_t index)
{
    const tri_uct_iface_t *iface = iface_of(stock->module);
    uint8_t device[TRI_UCT_PART_MAX];
    uint8_t address[TRI_UCT_PART_MAX];
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE,
                              .iface = iface->handle,
                              .dev_addr = (uct_device_addr_t *) device,
                              .iface_addr = (uct_iface_addr_t *) address};
    uct_ep_h endpoint = NULL;

    if (!(iface->resource.attributes.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP)) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        if (!succeeded(stock,
                       uct_iface_get_device_address(iface->handle, (uct_device_addr_t *) device))
            || !succeeded(stock,
                          uct_iface_get_address(iface->handle, (uct_iface_addr_t *) address))) {
            return NULL;
        }
    }
    return succeeded(stock, uct_ep_create(&params, &endpoint)) ? endpoint : NULL;
}

static bool close_endpoint(TRI_UNUSED stock_t *stock, void *endpoint)
{
    uct_ep_destroy(endpoint);
    return true;
}

const adapter_t tri_matrix_adapter = {
    .component_symbol = COMPONENT_SYMBOL,
    .list = list,
    .aim = aim,
    .resources = {{"interfaces", claim_nothing, open_interface, close_interface, NULL},
                  {"workers", claim_nothing, open_worker, close_worker, NULL},
                  {"endpoints", claim_endpoints, open_endpoint, close_endpoint, NULL}},
};
