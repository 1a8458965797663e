/* SPDX-License-Identifier: BSD-3-Clause */
#include "adapter.h"
#include "opal/mca/btl/uct/btl_uct.h"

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
    .resources = {{"interfaces", claim_nothing, open_interface, close_interface, NULL},
                  {"workers", claim_nothing, open_worker, close_worker, NULL},
                  {"endpoints", claim_endpoints, open_endpoint, close_endpoint, NULL}},
};
