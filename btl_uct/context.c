/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing one worker with its interfaces. */
#include <errno.h>

#include "btl_uct.h"
#include "log.h"

static const char *open_lane(tri_uct_context_t *context, tri_lane_t lane,
                             tri_uct_address_t *address, ucs_status_t *status)
{
    tri_uct_iface_t *iface = &context->ifaces[lane];
    tri_uct_iface_address_t *published = &address->lanes[lane];
    const char *failed = tri_uct_iface_open(iface, context->worker, context, status);

    if (NULL != failed) {
        return failed;
    }
    snprintf(published->transport, sizeof(published->transport), "%s", iface->resource.transport);
    *status = uct_iface_get_device_address(iface->handle, (uct_device_addr_t *) published->device);
    if (UCS_OK == *status && iface->resource.attributes.iface_addr_len > 0) {
        *status = uct_iface_get_address(iface->handle, (uct_iface_addr_t *) published->iface);
    }
    if (UCS_OK != *status) {
        return "reading the interface's address";
    }
    if (TRI_LANE_MESSAGES == lane) {
        *status = tri_uct_listen(context, iface);
    }
    return UCS_OK != *status ? "uct_iface_set_am_handler" : NULL;
}

static const char *open_lanes(tri_uct_context_t *context, tri_uct_address_t *address,
                              ucs_status_t *status)
{
    const char *failed = tri_uct_worker_open(&context->async, &context->worker, status);

    for (tri_lane_t lane = TRI_LANE_MESSAGES; NULL == failed && lane <= TRI_LANE_BULK; lane++) {
        if (context->lanes[lane] == &context->ifaces[lane]) {
            failed = open_lane(context, lane, address, status);
        }
    }
    /* Otherwise nothing can arrive before a handshake, which starts the polling. */
    if (NULL == failed && !tri_uct_connects_endpoints(context->lanes[TRI_LANE_MESSAGES])) {
        tri_uct_iface_poll(context->lanes[TRI_LANE_MESSAGES]);
    }
    return failed;
}

const char *tri_uct_context_start(tri_uct_context_t *context, const tri_instance_t *instance,
                                  char *cause, size_t size)
{
    const tri_uct_module_t *module = (tri_uct_module_t *) context->core.module;
    tri_uct_address_t address = {.side.port = 0};
    ucs_status_t status;
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    const char *failed = open_lanes(context, &address, &status);
    tri_uct_log_catch(NULL);
    if (NULL != failed) {
        snprintf(cause, size, "%s", tri_uct_log_cause(&log, status));
        return failed;
    }
    if ((tri_uct_connects_endpoints(context->lanes[TRI_LANE_MESSAGES])
         || tri_uct_connects_endpoints(context->lanes[TRI_LANE_BULK]))
        && !tri_uct_courier_start(&context->courier, &context->core, instance,
                                  module->connect_timeout, &address.side)) {
        snprintf(cause, size, "%s", strerror(errno));
        return "listening for handshakes";
    }
    context->core.address_length = sizeof(address);
    memcpy(context->core.address, &address, sizeof(address));
    return NULL;
}

tri_context_t *tri_uct_context_open(tri_module_t *core, TRI_UNUSED unsigned index)
{
    const tri_uct_context_t *first = &((tri_uct_module_t *) core)->first;
    tri_uct_context_t *context = calloc(1, sizeof(*context));
    char cause[sizeof(tri_uct_log_t)];

    if (NULL == context) {
        return NULL;
    }
    context->core.module = core;
    context->max_short = first->max_short;
    context->zcopy_from = first->zcopy_from;
    for (size_t lane = 0; lane < TRI_UCT_LANES; lane++) {
        context->ifaces[lane] = (tri_uct_iface_t){.resource = first->ifaces[lane].resource,
                                                  .md = first->ifaces[lane].md,
                                                  .borrows_md = true};
        if (NULL != first->lanes[lane]) {
            context->lanes[lane] = &context->ifaces[first->lanes[lane] - first->ifaces];
        }
    }

    const char *failed = tri_uct_context_start(context, core->instance, cause, sizeof(cause));
    if (NULL == failed) {
        return &context->core;
    }
    tri_verbose(core->instance, TRI_VERBOSE_DEVICES, "%s failed: %s", failed, cause);
    tri_uct_context_stop(context);
    tri_uct_context_close(context);
    free(context);
    return NULL;
}

/* Closing with work in flight draws warnings, which the core has already put better. */
static void stop_ifaces(tri_uct_context_t *context)
{
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    tri_uct_endpoints_destroy(context);
    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_stop(&context->ifaces[i]);
    }
    tri_uct_log_catch(NULL);
}

void tri_uct_context_stop(tri_uct_context_t *context)
{
    tri_uct_courier_stop(&context->courier);
    if (TRI_MEDIUM_RDMA == context->core.module->caps.medium && context->conns_by_ep.count > 0) {
        tri_uct_while_paused(stop_ifaces, context);
    } else {
        stop_ifaces(context);
    }
}

void tri_uct_context_close(tri_uct_context_t *context)
{
    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_close(&context->ifaces[i]);
    }
    tri_uct_arrivals_discard(context);
    tri_uct_worker_close(context->async, context->worker);
}
