/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, describing and closing one domain. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/util/text.h"

#define PREFERRED_MESSAGE (64 * TRI_KIB + TRI_OB1_HEADER_ROOM)
#define RDMA_EAGER_LIMIT (12 * TRI_KIB)
/* A provider does not say what it pins for an endpoint. This covers the pools of ofi_rxm. */
#define LOCKED_PER_CONTEXT (64 * TRI_MIB)
#define BITS_PER_MEGABIT 1000000

static void module_stop(tri_device_t *core)
{
    TRI_FOR_EACH_WORKER (context, core) {
        tri_ofi_context_stop(tri_ofi_context_of(context));
    }
    tri_ofi_shared_stop(tri_ofi_module_of(core));
}

static void module_close(tri_device_t *core)
{
    tri_ofi_module_t *module = tri_ofi_module_of(core);

    TRI_FOR_EACH_WORKER (context, core) {
        tri_ofi_context_destroy(tri_ofi_context_of(context));
    }
    tri_ofi_shared_close(module);
    tri_ofi_close(module->domain);
    tri_ofi_close(module->fabric);
    if (module->uses_monitor) {
        tri_ofi_monitor_release();
    }
    fi_freeinfo(module->info);
    free(module);
}

static void module_queue_sizes(const tri_device_t *core, TRI_UNUSED size_t peers,
                               tri_queue_sizes_t *queues)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(core->workers[0]);
    const tri_ofi_buffer_set_t *set = context->multi.count > 0 ? &context->multi : &context->single;

    if (set->count > 0) {
        tri_queue_sizes_add(queues, "receive buffers", set->count, set->buffers[0].iov.iov_len);
    }
    tri_queue_sizes_add(queues, "send slots", context->send_slots, 0);
}

static const tri_transport_t transport = {
    .link_size = sizeof(tri_ofi_link_t),
    .connect = tri_ofi_connect,
    .disconnect = tri_ofi_disconnect,
    .inject = tri_ofi_inject,
    .send = tri_ofi_send,
    .put = tri_ofi_put,
    .get = tri_ofi_get,
    .poll = tri_ofi_poll,
    .reg = tri_ofi_register,
    .dereg = tri_ofi_deregister,
    .reg_accelerator = tri_ofi_register_accelerator,
    .stop = module_stop,
    .close = module_close,
    .atomic = tri_ofi_atomic,
    .open_worker = tri_ofi_context_open,
    .arm = tri_ofi_arm,
    .tcp_port = tri_ofi_tcp_port,
    .queue_sizes = module_queue_sizes,
    .priority = 0,
};

uint32_t tri_ofi_bandwidth(const struct fi_info *info, const tri_interface_t *interface)
{
    const struct fi_link_attr *link = NULL != info->nic ? info->nic->link_attr : NULL;

    return NULL != link && link->speed > 0 ? (uint32_t) (link->speed / BITS_PER_MEGABIT)
                                           : interface->bandwidth;
}

static void describe_network(tri_caps_t *caps, const struct fi_info *info)
{
    tri_interface_t interface;
    const bool has_ip = tri_ofi_interface_of(info, &interface);

    tri_ofi_device_name(info, caps->name, sizeof(caps->name));
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", info->fabric_attr->prov_name);
    caps->needs_request = TRI_DEVICE_MEMORY == tri_ofi_device_type(info);
    caps->network = tri_hash(TRI_HASH_SEED, &info->ep_attr->protocol,
                             sizeof(info->ep_attr->protocol));
    /* An IP fabric is named after the local address, and routers link such fabrics. */
    if (!has_ip) {
        caps->network = tri_hash(caps->network, info->fabric_attr->name,
                                 strlen(info->fabric_attr->name));
    }
    caps->device_type = tri_ofi_device_type(info);
    caps->suits_fabric_best = tri_ofi_provider_of(info)->is_native;
    caps->host_only = TRI_DEVICE_MEMORY == caps->device_type || interface.is_loopback;
    caps->ip = interface.ip;
    caps->bandwidth = tri_ofi_bandwidth(info, &interface);
}

/* ofi_rxm adds a copy, a second queue and a rendezvous of its own to what btl/tcp does. */
static bool is_slower_than_btl_tcp(const struct fi_info *info)
{
    return TRI_DEVICE_TCP == tri_ofi_device_type(info) && FI_PROTO_RXM == info->ep_attr->protocol;
}

/* Whether the user has set a parameter that selects paths. btl/tcp would ignore it. */
static bool chooses_paths(const tri_ofi_params_t *params)
{
    return !tri_list_is_empty(params->provider_include)
           || !tri_list_is_empty(params->domain_include)
           || !tri_list_is_empty(params->domain_exclude);
}

/* With FI_HMEM, shm would stop using cross-memory attach for the host's memory. */
static bool wants_hmem(const tri_component_t *component, const struct fi_info *info)
{
    return TRI_MEMORY_HOST != tri_accelerator_for_rdma(component) && (info->caps & FI_RMA)
           && TRI_DEVICE_MEMORY != tri_ofi_device_type(info);
}

static void describe_limits(tri_caps_t *caps, const struct fi_info *info,
                            const tri_component_t *component, const tri_ofi_params_t *params)
{
    /* In libfabric 2.1, psm3 over sockets can stop answering a large read once its socket has been
     * full. RMA gains little there anyway. */
    const bool has_rma = (info->caps & FI_RMA) && info->domain_attr->mr_key_size <= sizeof(uint64_t)
                         && !tri_ofi_is_psm3_on_sockets(info);

    caps->max_packet = tri_packet_size(component, PREFERRED_MESSAGE, info->ep_attr->max_msg_size);
    caps->inject_size = params->disable_inject ? 0 : info->tx_attr->inject_size;
    caps->max_rma = info->ep_attr->max_msg_size;
    caps->can_get = has_rma;
    caps->can_put = has_rma && (info->tx_attr->op_flags & FI_DELIVERY_COMPLETE);
    caps->needs_registered_buffers = info->domain_attr->mr_mode & FI_MR_LOCAL;
    caps->rma_needs_local_mr = caps->needs_registered_buffers;
    caps->registers_accelerator = (info->caps & FI_HMEM) && wants_hmem(component, info);
    caps->max_inline_rma = tri_min(caps->inject_size, TRI_INJECT_MAX);
    caps->keys_are_costly = (info->domain_attr->mr_mode & FI_MR_ENDPOINT)
                            && !caps->rma_needs_local_mr;
    caps->can_gather = !caps->needs_registered_buffers && info->tx_attr->iov_limit >= 3
                       && !tri_ofi_provider_of(info)->splits_vectors;
    /* Even some providers that report automatic progress move data only when polled. */
    caps->buffers_sends = true;
    caps->completes_in_order = TRI_DEVICE_MEMORY == caps->device_type;

    /* Past these sizes a copy costs more than a rendezvous, or than a packet of its own. */
    if (TRI_DEVICE_MEMORY == caps->device_type) {
        caps->batch_size = tri_max(tri_min(info->tx_attr->inject_size, TRI_INJECT_MAX), TRI_KIB);
        caps->eager_limit = caps->batch_size - TRI_PACKET_OVERHEAD;
    } else {
        caps->eager_limit = TRI_DEVICE_TCP == caps->device_type ? PREFERRED_MESSAGE
                                                                : RDMA_EAGER_LIMIT;
        caps->batch_size = caps->eager_limit;
    }
    caps->batch_size = tri_min(caps->batch_size, caps->max_packet);
}

static tri_status_t module_open_domain(tri_ofi_module_t *module, tri_ofi_error_t *error)
{
    struct fi_info *info = module->info;

    /* These providers have their own registration cache, which must be told of freed memory. */
    if (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ALLOCATED)) {
        module->core.caps.library_caches = tri_ofi_monitor_retain();
        module->uses_monitor = true;
    }
    int rc = fi_fabric(info->fabric_attr, &module->fabric, NULL);
    if (0 != rc) {
        return tri_ofi_check(error, "fi_fabric", rc);
    }
    rc = fi_domain(module->fabric, info, &module->domain, NULL);
    return tri_ofi_check(error, "fi_domain", rc);
}

static size_t count_contexts(const tri_component_t *component, const struct fi_info *info,
                             unsigned ep_mode)
{
    const struct fi_domain_attr *domain = info->domain_attr;
    size_t contexts = tri_max_contexts(component, tri_ofi_max_contexts(info, ep_mode));

    if (TRI_DEVICE_RDMA == tri_ofi_device_type(info)) {
        contexts = tri_memlock_contexts(1, LOCKED_PER_CONTEXT, contexts);
    }
    if (TRI_OFI_SCALABLE == ep_mode) {
        contexts = tri_min(contexts, tri_min(domain->max_ep_tx_ctx, domain->max_ep_rx_ctx));
    }
    if (ep_mode & TRI_OFI_SHARED_TX) {
        contexts = tri_min(contexts, domain->max_ep_stx_ctx);
    }
    if (ep_mode & TRI_OFI_SHARED_RX) {
        contexts = tri_min(contexts, domain->max_ep_srx_ctx);
    }
    return contexts;
}

/* Returns NULL if memory runs out, or if the provider refuses the endpoint mode. */
static tri_ofi_module_t *module_create(tri_component_t *component, const tri_ofi_params_t *params,
                                       const struct fi_info *plain, unsigned ep_mode)
{
    const size_t contexts = count_contexts(component, plain, ep_mode);

    if (0 != ep_mode && contexts <= 1) {
        return NULL;
    }
    struct fi_info *info = tri_ofi_query_ep_mode(plain, ep_mode, contexts);
    if (NULL == info) {
        return NULL;
    }
    tri_ofi_module_t *module = calloc(1, sizeof(*module));
    if (NULL == module) {
        fi_freeinfo(info);
        return NULL;
    }
    module->core.transport = &transport;
    module->info = info;
    module->provider = tri_ofi_provider_of(info);
    module->ep_mode = ep_mode;
    module->rd_num = params->rd_num;
    module->cq_read_count = params->num_cq_read;
    module->allows_multi_recv = !params->disable_multi_recv && !tri_ofi_overruns_multi_recv(info)
                                && !tri_ofi_refuses_multi_recv_in_flood(info)
                                && !module->provider->mishandles_multi_recv;
    module->has_progress_thread = component->settings.progress_thread;
    /* Where Trident chooses the memory keys, a process outside the job should not be able to
     * guess them. */
    module->next_key = component->token;
    module->core.component = component;
    describe_network(&module->core.caps, info);
    describe_limits(&module->core.caps, info, component, params);
    /* The query has shown that the provider has this flag. efa adds an endpoint's default flags to
     * every operation, so as a default it would make each send wait for its receiver. */
    info->tx_attr->op_flags &= ~FI_DELIVERY_COMPLETE;
    module->sends_eagerly = tri_ofi_rxm_can_send_eagerly(info);
    module->core.caps.rendezvous_size = tri_ofi_rendezvous_size(module);
    module->core.caps.can_resume = tri_ofi_can_resume(module);
    module->core.caps.hides_connections = module->core.caps.can_resume;
    /* Endpoints with different eager limits refuse each other. */
    module->core.caps.network += module->sends_eagerly;
    if (TRI_DEVICE_MEMORY == module->core.caps.device_type) {
        tri_ofi_shm_describe(&module->core.caps);
    }
    module->core.caps.yields_to_tcp = is_slower_than_btl_tcp(info) && !chooses_paths(params);
    module->core.caps.contexts = contexts;
    module->core.caps.context_mode = TRI_OFI_SCALABLE == ep_mode;
    return module;
}

static void module_note_failure(tri_component_t *component, const tri_ofi_module_t *module,
                                const tri_ofi_error_t *error)
{
    const char *call = error->call;
    const int rc = error->rc;
    const bool is_rdma = TRI_DEVICE_RDMA == module->core.caps.device_type;
    tri_shortage_t shortage;

    if (0 != module->ep_mode) {
        tri_verbose(component, TRI_VERBOSE_DEVICES, "passing over %s on %s: %s failed: %s",
                    tri_ofi_ep_mode_name(module->ep_mode), module->core.caps.name, call,
                    fi_strerror(-rc));
        return;
    }
    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)
        || tri_lacks_address_space(&shortage)
        || (is_rdma && -FI_ENOMEM == rc && tri_lacks_locked_memory(&shortage))
        || (-FI_EADDRINUSE != rc && tri_lacks_thread_stack(&shortage))) {
        tri_skip_device(component, TRI_SKIP_ERROR, module->core.caps.name, shortage.remedy,
                        "%s (%s failed: %s)", shortage.cause, call, fi_strerror(-rc));
        return;
    }
    if (-FI_EADDRINUSE == rc) {
        tri_skip_device(component, TRI_SKIP_ERROR, module->core.caps.name, TRI_WIDEN_PORT_RANGE,
                        "%s failed: %s", call, fi_strerror(-rc));
        return;
    }
    tri_skip_device(component, TRI_SKIP_ERROR, module->core.caps.name,
                    -FI_ENOMEM == rc ? TRI_FREE_MEMORY ", or lower btl_*_rd_num"
                                     : "run with FI_LOG_LEVEL=warn for the provider's reason, or "
                                       "choose another provider or domain",
                    "%s failed: %s", call, fi_strerror(-rc));
}

/* Closes and frees the module on failure. */
static tri_status_t module_start(tri_component_t *component, tri_ofi_module_t *module)
{
    tri_ofi_error_t error;

    tri_assert(NULL == module->domain && NULL == module->core.workers[0]);
    if (TRI_OK != module_open_domain(module, &error)) {
        goto close;
    }
    if (TRI_OK != tri_ofi_shared_open(module, &error)) {
        goto close;
    }
    tri_worker_t *first;
    if (TRI_OK != tri_ofi_context_create(module, 0, &first, &error)) {
        goto close;
    }
    module->core.caps.rma_needs_target = tri_ofi_rma_needs_target(module);
    tri_ofi_describe_atomics(module);
    if (module->core.caps.contexts > 1) {
        tri_verbose(component, TRI_VERBOSE_DEVICES, "contexts on %s are made of %s",
                    module->core.caps.name, tri_ofi_ep_mode_name(module->ep_mode));
    }
    return TRI_OK;

close:
    module_note_failure(component, module, &error);
    module_stop(&module->core);
    module_close(&module->core);
    return TRI_FAILED;
}

static tri_status_t module_open_as(tri_component_t *component, const tri_ofi_params_t *params,
                                   const struct fi_info *info)
{
    unsigned ep_modes[TRI_OFI_EP_MODES_MAX];
    const size_t count = tri_ofi_ep_modes(info, params, component->settings.contexts, ep_modes);

    if (TRI_DEVICE_MEMORY == tri_ofi_device_type(info)
        && !tri_ofi_shm_has_room(component, component->runtime->local_peers + 1)) {
        return TRI_FAILED;
    }
    for (size_t i = 0; i < count; i++) {
        tri_ofi_module_t *module = module_create(component, params, info, ep_modes[i]);

        if (NULL != module && TRI_OK == module_start(component, module)) {
            return tri_component_add_device(component, &module->core);
        }
        if (NULL == module && 0 == ep_modes[i]) {
            tri_skip_for_no_memory(component);
        }
    }
    return TRI_FAILED;
}

/* A domain that fails with FI_HMEM may still serve the host's memory. */
tri_status_t tri_ofi_module_open(tri_component_t *component, const tri_ofi_params_t *params,
                                 const struct fi_info *info)
{
    struct fi_info *with_hmem = wants_hmem(component, info) ? tri_ofi_query_hmem(params, info)
                                                            : NULL;
    const bool has_opened = NULL != with_hmem
                            && TRI_OK == module_open_as(component, params, with_hmem);

    fi_freeinfo(with_hmem);
    return has_opened ? TRI_OK : module_open_as(component, params, info);
}
