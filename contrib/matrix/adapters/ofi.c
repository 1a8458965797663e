/* SPDX-License-Identifier: BSD-3-Clause */
#include "adapter.h"
#include "opal/mca/btl/ofi/btl_ofi.h"

static const void *params_for_form(const void *values, form_t form)
{
    static tri_ofi_params_t params;

    params = *(const tri_ofi_params_t *) values;
    params.ep_count = 0;
    params.disable_sep |= SCALABLE != form;
    params.disable_shared_tx |= SHARED_TX != form && SHARED != form;
    params.disable_shared_rx |= SHARED_RX != form && SHARED != form;
    return &params;
}

static form_t form_of(tri_device_t *module)
{
    switch (tri_ofi_module_of(module)->ep_mode) {
    case TRI_OFI_SCALABLE:
        return SCALABLE;
    case TRI_OFI_SHARED_TX:
        return SHARED_TX;
    case TRI_OFI_SHARED_RX:
        return SHARED_RX;
    case TRI_OFI_SHARED_TX | TRI_OFI_SHARED_RX:
        return SHARED;
    default:
        return ENDPOINTS;
    }
}

static bool succeeded(stock_t *stock, int rc)
{
    stock->refusal = 0 != rc ? fi_strerror(-rc) : stock->refusal;
    return 0 == rc;
}

static bool close_object(stock_t *stock, void *object)
{
    return NULL == object || succeeded(stock, fi_close(object));
}

static bool release(stock_t *stock)
{
    return close_object(stock, stock->shared[1]) && close_object(stock, stock->shared[0]);
}

static const struct fi_domain_attr *limits_of(tri_device_t *module)
{
    return tri_ofi_module_of(module)->info->domain_attr;
}

static bool claim_queues(tri_device_t *module, size_t *claimed)
{
    *claimed = limits_of(module)->cq_cnt;
    return true;
}

static void *open_queue(stock_t *stock, TRI_UNUSED size_t index)
{
    struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_DATA};
    struct fid_domain *domain = tri_ofi_module_of(stock->module)->domain;
    struct fid_cq *queue = NULL;

    return succeeded(stock, fi_cq_open(domain, &attributes, &queue, NULL)) ? queue : NULL;
}

static bool claim_contexts(tri_device_t *module, size_t *claimed)
{
    *claimed = limits_of(module)->max_ep_tx_ctx;
    return *claimed > 1;
}

static void *open_scalable(stock_t *stock)
{
    const tri_ofi_module_t *module = tri_ofi_module_of(stock->module);
    struct fi_info *info = fi_dupinfo(module->info);
    struct fid_ep *scalable = NULL;
    int rc = -FI_ENOMEM;

    if (NULL != info) {
        info->ep_attr->tx_ctx_cnt = stock->wanted;
        rc = fi_scalable_ep(module->domain, info, &scalable, NULL);
        fi_freeinfo(info);
    }
    return succeeded(stock, rc) ? scalable : NULL;
}

static void *open_context(stock_t *stock, size_t index)
{
    struct fid_ep *context = NULL;

    if (NULL == stock->shared[0] && NULL == (stock->shared[0] = open_scalable(stock))) {
        return NULL;
    }
    return succeeded(stock, fi_tx_context(stock->shared[0], (int) index, NULL, &context, NULL))
               ? context
               : NULL;
}

static bool claim_endpoints(tri_device_t *module, size_t *claimed)
{
    *claimed = limits_of(module)->ep_cnt;
    return true;
}

static bool share_queue_and_vector(stock_t *stock)
{
    struct fi_av_attr attributes = {.type = limits_of(stock->module)->av_type};
    struct fid_domain *domain = tri_ofi_module_of(stock->module)->domain;
    struct fid_av *vector = NULL;

    stock->shared[0] = open_queue(stock, 0);
    if (NULL != stock->shared[0]
        && succeeded(stock, fi_av_open(domain, &attributes, &vector, NULL))) {
        stock->shared[1] = vector;
    }
    return NULL != stock->shared[1];
}

/* Many providers take nothing from the device until an endpoint is enabled. */
static void *open_endpoint(stock_t *stock, TRI_UNUSED size_t index)
{
    const tri_ofi_module_t *module = tri_ofi_module_of(stock->module);
    struct fid_ep *endpoint = NULL;

    if ((NULL == stock->shared[1] && !share_queue_and_vector(stock))
        || !succeeded(stock, fi_endpoint(module->domain, module->info, &endpoint, NULL))) {
        return NULL;
    }
    if (succeeded(stock, fi_ep_bind(endpoint, stock->shared[1], 0))
        && succeeded(stock, fi_ep_bind(endpoint, stock->shared[0], FI_TRANSMIT | FI_RECV))
        && succeeded(stock, fi_enable(endpoint))) {
        return endpoint;
    }
    tri_ofi_close(endpoint);
    return NULL;
}

const adapter_t tri_matrix_adapter = {
    .params_for_form = params_for_form,
    .form_of = form_of,
    .resources = {{"completion queues", claim_queues, open_queue, close_object, NULL},
                  {"contexts of a scalable endpoint", claim_contexts, open_context, close_object,
                   release},
                  {"endpoints", claim_endpoints, open_endpoint, close_object, release}},
};
