/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing UCT's domains, workers and interfaces. */
#include <ucs/async/async_fwd.h>

#include "btl_uct.h"

const char *tri_uct_md_open(const tri_uct_resource_t *resource, uct_md_h *md, ucs_status_t *status)
{
    uct_md_config_t *config;

    *status = uct_md_config_read(resource->component, NULL, NULL, &config);
    if (UCS_OK != *status) {
        return "reading UCX's settings";
    }
    tri_uct_tune_domain(config);
    *status = uct_md_open(resource->component, resource->domain, config, md);
    uct_config_release(config);
    return UCS_OK != *status ? "uct_md_open" : NULL;
}

static const char *open_handle(tri_uct_iface_t *iface, uct_worker_h worker,
                               tri_uct_context_t *context, ucs_status_t *status)
{
    const tri_uct_resource_t *resource = &iface->resource;
    const uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE
                      | UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG
                      | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = resource->transport, .dev_name = resource->device},
        .err_handler = NULL != context ? tri_uct_endpoint_failed : NULL,
        .err_handler_arg = context};
    uct_iface_config_t *config;

    *status = uct_md_iface_config_read(iface->md, resource->transport, NULL, NULL, &config);
    if (UCS_OK != *status) {
        return "reading UCX's settings";
    }
    tri_uct_tune_iface(config, resource);
    *status = uct_iface_open(iface->md, worker, &params, config, &iface->handle);
    uct_config_release(config);
    return UCS_OK != *status ? "uct_iface_open" : NULL;
}

const char *tri_uct_iface_open(tri_uct_iface_t *iface, uct_worker_h worker,
                               tri_uct_context_t *context, ucs_status_t *status)
{
    const char *failed = iface->borrows_md ? NULL
                                           : tri_uct_md_open(&iface->resource, &iface->md, status);

    failed = NULL != failed ? failed : open_handle(iface, worker, context, status);
    if (NULL != failed) {
        return failed;
    }
    *status = uct_iface_query(iface->handle, &iface->resource.attributes);
    return UCS_OK != *status ? "uct_iface_query" : NULL;
}

/* This is when a verbs interface takes its receive buffers. */
void tri_uct_iface_poll(tri_uct_iface_t *iface)
{
    if (!iface->is_polled) {
        iface->is_polled = true;
        uct_iface_progress_enable(iface->handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }
}

void tri_uct_iface_stop(tri_uct_iface_t *iface)
{
    if (iface->is_polled) {
        uct_iface_progress_disable(iface->handle, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    }
    if (NULL != iface->handle) {
        uct_iface_close(iface->handle);
    }
    iface->is_polled = false;
    iface->handle = NULL;
}

void tri_uct_iface_close(tri_uct_iface_t *iface)
{
    tri_uct_iface_stop(iface);
    if (NULL != iface->md && !iface->borrows_md) {
        uct_md_close(iface->md);
    }
}

const char *tri_uct_worker_open(ucs_async_context_t **async, uct_worker_h *worker,
                                ucs_status_t *status)
{
    *status = ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, async);
    if (UCS_OK != *status) {
        return "ucs_async_context_create";
    }
    /* The context's lock covers every call on the worker. */
    *status = uct_worker_create(*async, UCS_THREAD_MODE_SERIALIZED, worker);
    return UCS_OK != *status ? "uct_worker_create" : NULL;
}

void tri_uct_worker_close(ucs_async_context_t *async, uct_worker_h worker)
{
    if (NULL != worker) {
        uct_worker_destroy(worker);
    }
    if (NULL != async) {
        ucs_async_context_destroy(async);
    }
}
