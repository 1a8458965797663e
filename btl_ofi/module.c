/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, describing and closing one domain. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/live/diagnosis.h"
#include "opal/mca/common/trident/rma/memlock.h"
#include "opal/mca/common/trident/util/text.h"

#define PREFERRED_MESSAGE (64 * TRI_KIB + TRI_OB1_HEADER_ROOM)
#define RDMA_EAGER_LIMIT (12 * TRI_KIB)
/* A provider does not say what it pins for an endpoint. This covers the pools of ofi_rxm. */
#define LOCKED_PER_CONTEXT (64 * TRI_MIB)
#define BITS_PER_MEGABIT 1000000

static void stop_module(tri_module_t *core)
{
    TRI_FOR_EACH_CONTEXT (context, core) {
        tri_ofi_context_stop(tri_ofi_context_of(context));
    }
    tri_ofi_form_stop(tri_ofi_module_of(core));
}

static void close_module(tri_module_t *core)
{
    tri_ofi_module_t *module = tri_ofi_module_of(core);

    TRI_FOR_EACH_CONTEXT (context, core) {
        tri_ofi_context_destroy(tri_ofi_context_of(context));
    }
    tri_ofi_form_close(module);
    tri_ofi_close(module->domain);
    tri_ofi_close(module->fabric);
    if (module->uses_monitor) {
        tri_ofi_monitor_release();
    }
    fi_freeinfo(module->info);
    free(module);
}

static void forecast(const tri_module_t *core, TRI_UNUSED size_t peers, tri_forecast_t *queues)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(core->context);
    const tri_ofi_buffer_set_t *set = context->multi.count > 0 ? &context->multi : &context->single;

    if (set->count > 0) {
        tri_forecast_add(queues, "receive buffers", set->count, set->buffers[0].iov.iov_len);
    }
    tri_forecast_add(queues, "send slots", context->send_slots, 0);
}

static const tri_transport_t transport = {
    .conn_size = sizeof(tri_ofi_conn_t),
    .connect = tri_ofi_connect,
    .inject = tri_ofi_inject,
    .send = tri_ofi_send,
    .put = tri_ofi_put,
    .get = tri_ofi_get,
    .poll = tri_ofi_poll,
    .reg = tri_ofi_register,
    .dereg = tri_ofi_deregister,
    .stop = stop_module,
    .close = close_module,
    .atomic = tri_ofi_atomic,
    .open_context = tri_ofi_context_open,
    .arm = tri_ofi_arm,
    .forecast = forecast,
    .precedence = TRI_PRECEDENCE_OFI,
};

static void describe_network(tri_caps_t *caps, const struct fi_info *info)
{
    const struct fi_link_attr *link = NULL != info->nic ? info->nic->link_attr : NULL;
    tri_interface_t interface;
    const bool has_ip = tri_ofi_interface_of(info, &interface);

    tri_ofi_device_name(info, caps->device, sizeof(caps->device));
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", info->fabric_attr->prov_name);
    caps->network = tri_hash(TRI_HASH_SEED, &info->ep_attr->protocol,
                             sizeof(info->ep_attr->protocol));
    /* An IP fabric is named after the local address, and routers join such fabrics. */
    if (!has_ip) {
        caps->network = tri_hash(caps->network, info->fabric_attr->name,
                                 strlen(info->fabric_attr->name));
    }
    caps->medium = tri_ofi_medium(info);
    caps->host_only = TRI_MEDIUM_MEMORY == caps->medium || interface.is_loopback;
    caps->ip = interface.ip;
    caps->bandwidth = NULL != link && link->speed > 0 ? (uint32_t) (link->speed / BITS_PER_MEGABIT)
                                                      : interface.bandwidth;
}

/* ofi_rxm adds a copy, a second queue and a rendezvous of its own to what btl/tcp does. */
static bool is_slower_than_btl_tcp(const struct fi_info *info)
{
    return TRI_MEDIUM_TCP == tri_ofi_medium(info) && FI_PROTO_RXM == info->ep_attr->protocol;
}

/* btl/tcp would not follow these. */
static bool chooses_paths(const tri_ofi_params_t *params)
{
    return !tri_list_is_empty(params->provider_include)
           || !tri_list_is_empty(params->domain_include)
           || !tri_list_is_empty(params->domain_exclude);
}

static void describe_limits(tri_caps_t *caps, const struct fi_info *info,
                            const tri_instance_t *instance, const tri_ofi_params_t *params)
{
    const bool has_rma = (info->caps & FI_RMA)
                         && info->domain_attr->mr_key_size <= sizeof(uint64_t);

    caps->max_packet = tri_instance_packet_size(instance, PREFERRED_MESSAGE,
                                                info->ep_attr->max_msg_size);
    caps->inject_size = params->disable_inject ? 0 : info->tx_attr->inject_size;
    caps->max_rma = info->ep_attr->max_msg_size;
    caps->can_get = has_rma;
    caps->can_put = has_rma && (info->tx_attr->op_flags & FI_DELIVERY_COMPLETE);
    caps->needs_registered_buffers = info->domain_attr->mr_mode & FI_MR_LOCAL;
    caps->rma_needs_local_mr = caps->needs_registered_buffers;
    caps->rma_needs_target = TRI_MEDIUM_RDMA != caps->medium;
    caps->can_gather = !caps->needs_registered_buffers && info->tx_attr->iov_limit >= 3;
    /* Even some providers that report automatic progress move data only when polled. */
    caps->buffers_sends = true;
    caps->completes_in_order = TRI_MEDIUM_MEMORY == caps->medium;

    /* Past these sizes a copy costs more than a rendezvous, or than a packet of its own. */
    if (TRI_MEDIUM_MEMORY == caps->medium) {
        caps->batch_size = tri_max(tri_min(info->tx_attr->inject_size, TRI_INJECT_MAX), TRI_KIB);
        caps->eager_limit = caps->batch_size - TRI_PACKET_OVERHEAD;
    } else {
        caps->eager_limit = TRI_MEDIUM_TCP == caps->medium ? PREFERRED_MESSAGE : RDMA_EAGER_LIMIT;
        caps->batch_size = caps->eager_limit;
    }
    caps->batch_size = tri_min(caps->batch_size, caps->max_packet);
}

/* Returns NULL, or the name of the call that failed with its error in *rc. */
static const char *open_domain(tri_ofi_module_t *module, int *rc)
{
    struct fi_info *info = module->info;

    /* Such providers keep a cache of their own, and must hear of freed memory. */
    if (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ALLOCATED)) {
        module->core.caps.library_caches = tri_ofi_monitor_retain();
        module->uses_monitor = true;
    }
    *rc = fi_fabric(info->fabric_attr, &module->fabric, NULL);
    if (0 != *rc) {
        return "fi_fabric";
    }
    *rc = fi_domain(module->fabric, info, &module->domain, NULL);
    return 0 != *rc ? "fi_domain" : NULL;
}

static size_t contexts_in(const tri_instance_t *instance, const struct fi_info *info, unsigned form)
{
    const struct fi_domain_attr *domain = info->domain_attr;
    size_t contexts = tri_instance_contexts(instance, tri_ofi_context_room(info, form));

    if (TRI_MEDIUM_RDMA == tri_ofi_medium(info)) {
        contexts = tri_memlock_contexts(1, LOCKED_PER_CONTEXT, contexts);
    }
    if (TRI_OFI_SCALABLE == form) {
        contexts = tri_min(contexts, tri_min(domain->max_ep_tx_ctx, domain->max_ep_rx_ctx));
    }
    contexts = form & TRI_OFI_SHARED_TX ? tri_min(contexts, domain->max_ep_stx_ctx) : contexts;
    return form & TRI_OFI_SHARED_RX ? tri_min(contexts, domain->max_ep_srx_ctx) : contexts;
}

/* From libfabric 2.0, a stranger's packet that exceeds what is left of a multi-receive buffer makes
 * ofi_rxm place all later packets beyond that buffer's end. */
static bool overruns_multi_recv(const struct fi_info *info)
{
    return FI_MAJOR(fi_version()) >= 2
           && tri_list_has(info->fabric_attr->prov_name, ';', tri_word_of("ofi_rxm"));
}

/* NULL without memory, or if the provider does not offer the form after all. */
static tri_ofi_module_t *create(const tri_instance_t *instance, const tri_ofi_params_t *params,
                                const struct fi_info *plain, unsigned form)
{
    const size_t contexts = contexts_in(instance, plain, form);
    struct fi_info *info = 0 == form || contexts > 1 ? tri_ofi_query_form(plain, form, contexts)
                                                     : NULL;
    tri_ofi_module_t *module = NULL != info ? calloc(1, sizeof(*module)) : NULL;

    if (NULL == module) {
        fi_freeinfo(info);
        return NULL;
    }
    module->core.transport = &transport;
    module->info = info;
    module->form = form;
    module->rd_num = params->rd_num;
    module->cq_read_count = params->num_cq_read;
    module->allows_multi_recv = !params->disable_multi_recv && !overruns_multi_recv(info);
    module->has_progress_thread = instance->settings.progress_thread;
    /* Where we choose the keys, a stranger should not guess them. */
    module->next_key = instance->token;
    module->directory = instance->directory;
    describe_network(&module->core.caps, info);
    describe_limits(&module->core.caps, info, instance, params);
    if (TRI_MEDIUM_MEMORY == module->core.caps.medium) {
        tri_ofi_shm_describe(&module->core.caps);
    }
    module->core.caps.yields_to_tcp = is_slower_than_btl_tcp(info) && !chooses_paths(params);
    module->core.caps.contexts = contexts;
    module->core.caps.context_form = TRI_OFI_SCALABLE == form;
    return module;
}

static void note_failure(tri_instance_t *instance, const tri_ofi_module_t *module, const char *call,
                         int rc)
{
    tri_shortage_t shortage;

    if (0 != module->form) {
        tri_verbose(instance, TRI_VERBOSE_DEVICES, "passing over %s on %s: %s failed: %s",
                    tri_ofi_form_name(module->form), module->core.caps.device, call,
                    fi_strerror(-rc));
        return;
    }
    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)
        || (-FI_ENOMEM == rc && TRI_MEDIUM_RDMA == module->core.caps.medium
            && tri_lacks_locked_memory(&shortage))) {
        tri_mishap(instance, module->core.caps.device, shortage.remedy, "%s (%s failed: %s)",
                   shortage.cause, call, fi_strerror(-rc));
        return;
    }
    tri_mishap(instance, module->core.caps.device,
               -FI_ENOMEM == rc ? "free some memory on this host, or lower btl_*_rd_num"
                                : "run with FI_LOG_LEVEL=warn for the provider's reason, or "
                                  "choose another provider or domain",
               "%s failed: %s", call, fi_strerror(-rc));
}

/* Closes the module if it cannot. */
static bool open_module(tri_instance_t *instance, tri_ofi_module_t *module)
{
    int rc = 0;
    const char *failed = open_domain(module, &rc);

    failed = NULL != failed ? failed : tri_ofi_form_open(module, &rc);
    failed = NULL != failed ? failed
                            : tri_ofi_context_create(module, 0, &module->core.context, &rc);
    if (NULL != failed) {
        note_failure(instance, module, failed, rc);
        atomic_store(&module->core.contexts[0], module->core.context);
        stop_module(&module->core);
        close_module(&module->core);
        return false;
    }
    tri_ofi_describe_atomics(module);
    if (module->core.caps.contexts > 1) {
        tri_verbose(instance, TRI_VERBOSE_DEVICES, "contexts on %s are made of %s",
                    module->core.caps.device, tri_ofi_form_name(module->form));
    }
    return true;
}

bool tri_ofi_module_open(tri_instance_t *instance, const tri_ofi_params_t *params,
                         const struct fi_info *info)
{
    unsigned forms[TRI_OFI_FORMS_MAX];
    const size_t count = tri_ofi_forms(info, params, instance->settings.contexts, forms);

    /* One provider's domains may differ in this. */
    if (!tri_medium_is_allowed(instance, tri_ofi_medium(info), info->domain_attr->name)) {
        return false;
    }
    if (TRI_MEDIUM_MEMORY == tri_ofi_medium(info)
        && !tri_ofi_shm_has_room(instance, instance->directory->local_peers + 1)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        tri_ofi_module_t *module = create(instance, params, info, forms[i]);

        if (NULL != module && open_module(instance, module)) {
            return tri_instance_add_module(instance, &module->core);
        }
        if (NULL == module && 0 == forms[i]) {
            tri_mishap_no_memory(instance);
        }
    }
    return false;
}
