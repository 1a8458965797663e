/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens and closes a module's contexts, in each endpoint mode. */
#include <errno.h>

#include "btl_ofi.h"

#include <rdma/fi_cm.h>

#include "opal/util/argv.h"

/* ---- Contexts ---- */

#define SEND_SLOTS_MAX 4096

static bool is_scalable(const tri_ofi_module_t *module)
{
    return TRI_OFI_SCALABLE == module->ep_mode;
}

static tri_status_t av_open(const tri_ofi_module_t *module, struct fid_av **av,
                            tri_ofi_error_t *error)
{
    const enum fi_av_type type = module->info->domain_attr->av_type;
    struct fi_av_attr attributes = {.type = FI_AV_UNSPEC != type ? type : FI_AV_TABLE,
                                    .rx_ctx_bits = is_scalable(module) ? TRI_OFI_CONTEXT_BITS : 0};

    int rc = fi_av_open(module->domain, &attributes, av, NULL);
    return tri_ofi_check(error, "fi_av_open", rc);
}

/* The provider chooses the size. On cxi that is a hardware queue, which takes an event for each
 * packet in a multi-receive buffer. A wait object can add a system call to every completion, so
 * only the progress thread gets one. */
static tri_status_t context_open_cq(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                    tri_ofi_error_t *error)
{
    struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_FD};

    if (module->has_progress_thread) {
        if (0 == fi_cq_open(module->domain, &attributes, &context->cq, NULL)) {
            (void) fi_control(&context->cq->fid, FI_GETWAIT, &context->wait_descriptor);
            return TRI_OK;
        }
    }
    attributes.wait_obj = FI_WAIT_NONE;
    const int rc = fi_cq_open(module->domain, &attributes, &context->cq, NULL);
    return tri_ofi_check(error, "fi_cq_open", rc);
}

static tri_status_t context_open_tx_rx(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                       int index, tri_ofi_error_t *error)
{
    tri_assert(NULL != module->scalable);
    context->av = module->scalable_av;
    int rc = fi_tx_context(module->scalable, index, NULL, &context->endpoint, NULL);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_tx_context", rc);
    }
    rc = fi_rx_context(module->scalable, index, NULL, &context->receiver, NULL);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_rx_context", rc);
    }
    rc = fi_ep_bind(context->endpoint, &context->cq->fid, FI_TRANSMIT);
    if (0 == rc) {
        rc = fi_ep_bind(context->receiver, &context->cq->fid, FI_RECV);
    }
    return tri_ofi_check(error, "fi_ep_bind", rc);
}

static void set_source_port(const tri_ofi_module_t *module, uint16_t port)
{
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(&module->core.caps.ip, port, &address);

    memcpy(module->info->src_addr, &address, tri_min(length, module->info->src_addrlen));
}

/* Has the next endpoint listen within port_range, unless the user has given the provider a range. A
 * provider reads its own variables only once, perhaps before we are loaded. */
static tri_status_t port_reserve(const tri_ofi_module_t *module, tri_port_t *port,
                                 tri_ofi_error_t *error)
{
    const tri_caps_t *caps = &module->core.caps;

    *port = (tri_port_t){.lock = -1};
    if (TRI_DEVICE_TCP != caps->device_type || 0 == caps->ip.version
        || NULL != getenv("FI_TCP_PORT_LOW_RANGE") || NULL != getenv("FI_NET_PORT_LOW_RANGE")) {
        return TRI_OK;
    }
    if (TRI_OK != tri_port_reserve(module->core.component, &caps->ip, true, port)) {
        return tri_ofi_check(error, "finding a free TCP port", -errno);
    }
    if (0 != port->number) {
        set_source_port(module, port->number);
    }
    return TRI_OK;
}

static void port_release(const tri_ofi_module_t *module, tri_port_t *port)
{
    if (0 != port->number) {
        set_source_port(module, 0);
    }
    tri_port_release(port);
}

static tri_status_t context_open_eq(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                    tri_ofi_error_t *error)
{
    struct fi_eq_attr attributes = {.wait_obj = FI_WAIT_NONE};

    if (!module->provider->needs_event_queue) {
        return TRI_OK;
    }
    const int rc = fi_eq_open(module->fabric, &attributes, &context->eq, NULL);
    return tri_ofi_check(error, "fi_eq_open", rc);
}

static tri_status_t context_open_ep(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                    tri_ofi_error_t *error)
{
    if (TRI_OK != av_open(module, &context->av, error)
        || TRI_OK != context_open_eq(module, context, error)) {
        return TRI_FAILED;
    }
    int rc = tri_ofi_endpoint_open(module, context);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_endpoint", rc);
    }
    tri_ofi_shm_set_name(module, context);
    context->receiver = NULL != module->shared_rx ? module->shared_rx : context->endpoint;
    rc = fi_ep_bind(context->endpoint, &context->av->fid, 0);
    if (0 == rc && NULL != context->eq) {
        rc = fi_ep_bind(context->endpoint, &context->eq->fid, 0);
    }
    if (0 == rc && NULL != module->shared_tx) {
        rc = fi_ep_bind(context->endpoint, &module->shared_tx->fid, 0);
    }
    if (0 == rc && NULL != module->shared_rx) {
        rc = fi_ep_bind(context->endpoint, &module->shared_rx->fid, 0);
    }
    if (0 == rc) {
        rc = fi_ep_bind(context->endpoint, &context->cq->fid, FI_TRANSMIT | FI_RECV);
    }
    if (0 != rc && !tri_ofi_can_close_failed_ep(module->info)) {
        context->endpoint = NULL;
    }
    return tri_ofi_check(error, "fi_ep_bind", rc);
}

static tri_status_t context_enable(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                   tri_ofi_error_t *error)
{
    struct fid_ep *named = is_scalable(module) ? module->scalable : context->endpoint;
    const bool sets_options_late = tri_ofi_needs_late_options(module);
    /* A shared receive context gets no multi-receive buffers: several contexts would fill each
     * one. */
    bool multi = module->allows_multi_recv && NULL == module->shared_rx;

    if (multi && !sets_options_late) {
        multi = TRI_OK == tri_ofi_multi_recv_enable(context);
    }

    int rc = fi_enable(context->endpoint);
    if (0 == rc && is_scalable(module)) {
        rc = fi_enable(context->receiver);
    }
    if (0 != rc) {
        if (!tri_ofi_can_close_failed_ep(module->info)) {
            context->endpoint = NULL;
        }
        return tri_ofi_check(error, "fi_enable", rc);
    }
    if (multi && sets_options_late) {
        multi = TRI_OK == tri_ofi_multi_recv_enable(context);
    }
    context->core.address_length = sizeof(context->core.address);
    rc = fi_getname(&named->fid, context->core.address, &context->core.address_length);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_getname", rc);
    }
    if (module->provider->completes_writes_early && module->core.caps.can_put) {
        rc = tri_ofi_read_backs_open(context);
    }
    if (0 != rc) {
        return tri_ofi_check(error, "setting up the reads that follow puts", rc);
    }
    rc = tri_ofi_receive_start(context, multi);
    return tri_ofi_check(error, "setting up the receive buffers", rc);
}

/* The caller destroys *created, unless it is NULL, even if this fails. */
tri_status_t tri_ofi_context_create(tri_ofi_module_t *module, unsigned index,
                                    tri_worker_t **created, tri_ofi_error_t *error)
{
    tri_ofi_context_t *context = calloc(
        1, sizeof(*context) + module->cq_read_count * sizeof(struct fi_cq_data_entry));

    tri_assert(index < TRI_MAX_CONTEXTS);
    *created = (tri_worker_t *) context;
    if (NULL == context) {
        return tri_ofi_check(error, "making a context", -FI_ENOMEM);
    }
    /* Receive buffers may have to be bound to the first endpoint as they are registered. */
    if (0 == index) {
        module->core.workers[0] = &context->core;
    }
    context->core.device = &module->core;
    context->wait_descriptor = -1;
    context->cq_read_count = module->cq_read_count;
    context->send_slots = tri_max(1, tri_min(module->info->tx_attr->size, SEND_SLOTS_MAX));
    context->spare_slots = context->send_slots / 2;

    if (TRI_OK != context_open_cq(module, context, error)) {
        return TRI_FAILED;
    }
    tri_port_t port = {.lock = -1};
    tri_status_t status;
    if (is_scalable(module)) {
        status = context_open_tx_rx(module, context, (int) index, error);
    } else {
        status = port_reserve(module, &port, error);
        if (TRI_OK == status) {
            status = context_open_ep(module, context, error);
        }
    }
    if (TRI_OK == status) {
        status = context_enable(module, context, error);
    }
    port_release(module, &port);
    return status;
}

tri_worker_t *tri_ofi_context_open(tri_device_t *core, unsigned index)
{
    tri_worker_t *context;
    tri_ofi_error_t error;

    /* Creating a context registers memory, which needs the module's lock. */
    tri_device_lock(core);
    const tri_status_t status = tri_ofi_context_create(tri_ofi_module_of(core), index, &context,
                                                       &error);
    tri_device_unlock(core);
    if (TRI_OK == status) {
        return context;
    }
    tri_verbose(core->component, TRI_VERBOSE_DEVICES, "%s failed: %s", error.call,
                fi_strerror(-error.rc));
    if (NULL != context) {
        tri_ofi_context_stop(tri_ofi_context_of(context));
        tri_ofi_context_destroy(tri_ofi_context_of(context));
    }
    return NULL;
}

/* A provider may refuse to close an endpoint that has memory bound to it.
 * tri_ofi_context_destroy then tries again. */
void tri_ofi_context_stop(tri_ofi_context_t *context)
{
    if (is_scalable(tri_ofi_module_of(context->core.device))) {
        tri_ofi_close(context->receiver);
    }
    context->receiver = NULL;
    if (NULL != context->endpoint && 0 == fi_close(&context->endpoint->fid)) {
        context->endpoint = NULL;
    }
}

void tri_ofi_context_destroy(tri_ofi_context_t *context)
{
    tri_ofi_buffers_deregister(context);
    tri_ofi_deregister(context->core.device, &context->read_backs.mr);
    tri_ofi_context_stop(context);
    tri_ofi_buffers_free(context);
    free(context->read_backs.all);
    tri_ofi_close(context->eq);
    tri_ofi_close(context->cq);
    if (!is_scalable(tri_ofi_module_of(context->core.device))) {
        tri_ofi_close(context->av);
    }
    opal_argv_free(context->environment);
    free(context);
}

/* ---- Endpoint modes, and the objects that contexts share ---- */

size_t tri_ofi_ep_modes(const struct fi_info *info, const tri_ofi_params_t *params, size_t contexts,
                        unsigned ep_modes[TRI_OFI_EP_MODES_MAX])
{
    static const unsigned best_first[] = {TRI_OFI_SCALABLE, TRI_OFI_SHARED_TX | TRI_OFI_SHARED_RX,
                                          TRI_OFI_SHARED_TX, TRI_OFI_SHARED_RX};
    const struct fi_domain_attr *domain = info->domain_attr;
    const bool scales = domain->max_ep_tx_ctx > 1 && domain->max_ep_rx_ctx > 1
                        && !params->disable_sep && 0 == params->ep_count;
    unsigned allowed = 0;
    size_t count = 0;

    if (scales) {
        allowed |= TRI_OFI_SCALABLE;
    }
    if (domain->max_ep_stx_ctx > 1 && !params->disable_shared_tx) {
        allowed |= TRI_OFI_SHARED_TX;
    }
    if (domain->max_ep_srx_ctx > 1 && !params->disable_shared_rx) {
        allowed |= TRI_OFI_SHARED_RX;
    }

    for (size_t i = 0; contexts > 1 && i < tri_count_of(best_first); i++) {
        if (best_first[i] == (best_first[i] & allowed)) {
            ep_modes[count++] = best_first[i];
        }
    }
    tri_assert(count < TRI_OFI_EP_MODES_MAX);
    ep_modes[count++] = 0;
    return count;
}

/* Counts below 2 are ignored: 0 means no limit, and ofi_rxm reports 1, which is for each
 * endpoint. */
static size_t apply_limit(size_t limit, size_t count)
{
    return count > 1 ? tri_min(limit, count) : limit;
}

/* Returns how many contexts the domain supports, for all the ranks of a host together. */
size_t tri_ofi_max_contexts(const struct fi_info *info, unsigned ep_mode)
{
    const struct fi_domain_attr *domain = info->domain_attr;
    size_t limit = apply_limit(SIZE_MAX, domain->cq_cnt);

    /* FI_THREAD_DOMAIN allows no concurrent calls. FI_MR_ENDPOINT ties a key to one endpoint. */
    if (FI_THREAD_DOMAIN == domain->threading || (domain->mr_mode & FI_MR_ENDPOINT)) {
        return 1;
    }
    if (TRI_OFI_SCALABLE != ep_mode) {
        limit = apply_limit(limit, domain->ep_cnt);
    }
    if (!(ep_mode & TRI_OFI_SHARED_TX)) {
        limit = apply_limit(limit, domain->tx_ctx_cnt);
    }
    if (!(ep_mode & TRI_OFI_SHARED_RX)) {
        limit = apply_limit(limit, domain->rx_ctx_cnt);
    }
    return limit;
}

const char *tri_ofi_ep_mode_name(unsigned ep_mode)
{
    switch (ep_mode) {
    case TRI_OFI_SCALABLE:
        return "a scalable endpoint";
    case TRI_OFI_SHARED_TX | TRI_OFI_SHARED_RX:
        return "endpoints that share a transmit and a receive context";
    case TRI_OFI_SHARED_TX:
        return "endpoints that share a transmit context";
    case TRI_OFI_SHARED_RX:
        return "endpoints that share a receive context";
    default:
        return "plain endpoints";
    }
}

static tri_status_t scalable_ep_open(tri_ofi_module_t *module, tri_ofi_error_t *error)
{
    if (TRI_OK != av_open(module, &module->scalable_av, error)) {
        return TRI_FAILED;
    }
    tri_port_t port;
    if (TRI_OK != port_reserve(module, &port, error)) {
        return TRI_FAILED;
    }
    int rc = fi_scalable_ep(module->domain, module->info, &module->scalable, NULL);
    port_release(module, &port);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_scalable_ep", rc);
    }
    rc = fi_scalable_ep_bind(module->scalable, &module->scalable_av->fid, 0);
    if (0 == rc) {
        rc = fi_enable(module->scalable);
    }
    return tri_ofi_check(error, "enabling the scalable endpoint", rc);
}

tri_status_t tri_ofi_shared_open(tri_ofi_module_t *module, tri_ofi_error_t *error)
{
    if (TRI_OFI_SCALABLE == module->ep_mode) {
        return scalable_ep_open(module, error);
    }
    if (module->ep_mode & TRI_OFI_SHARED_TX) {
        const int rc = fi_stx_context(module->domain, module->info->tx_attr, &module->shared_tx,
                                      NULL);
        if (0 != rc) {
            return tri_ofi_check(error, "fi_stx_context", rc);
        }
    }
    if (module->ep_mode & TRI_OFI_SHARED_RX) {
        const int rc = fi_srx_context(module->domain, module->info->rx_attr, &module->shared_rx,
                                      NULL);
        if (0 != rc) {
            return tri_ofi_check(error, "fi_srx_context", rc);
        }
    }
    return TRI_OK;
}

void tri_ofi_shared_stop(tri_ofi_module_t *module)
{
    tri_ofi_close(module->scalable);
    tri_ofi_close(module->shared_tx);
    tri_ofi_close(module->shared_rx);
}

void tri_ofi_shared_close(tri_ofi_module_t *module)
{
    tri_ofi_close(module->scalable_av);
}
