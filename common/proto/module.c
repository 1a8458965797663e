/* SPDX-License-Identifier: BSD-3-Clause */
/* Making a module for a device: its limits, its contexts and its lock. */
#include <errno.h>

#include "opal/mca/btl/base/base.h"
#include "send.h"

/* Each beats the host's btl/tcp (100) and yields to its btl/sm (65536). */
static const struct {
    uint32_t exclusivity;
    uint32_t latency_us;
    uint32_t bandwidth;
} by_type[] = {
    [TRI_DEVICE_TCP] = {256, 50, 1000},
    [TRI_DEVICE_RDMA] = {MCA_BTL_EXCLUSIVITY_DEFAULT + 256, 2, 25000},
    [TRI_DEVICE_MEMORY] = {2 * MCA_BTL_EXCLUSIVITY_DEFAULT, 1, 80000},
};

static size_t or_default(size_t setting, size_t fallback)
{
    return 0 != setting ? setting : fallback;
}

/* Open MPI once took "send" for granted, so old site files leave it out, as in 310. Only put with
 * get, and with no flag about sends, asks for a module that serves windows alone. */
static bool are_for_windows_alone(size_t flags)
{
    const size_t sends = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_NEED_ACK | MCA_BTL_FLAGS_NEED_CSUM;

    return MCA_BTL_FLAGS_RDMA == (flags & (sends | MCA_BTL_FLAGS_RDMA));
}

static void set_ranking(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    tri_device_t *device = module->device;
    const tri_device_type_t device_type = module->caps.device_type;
    const size_t bandwidth = or_default(module->caps.bandwidth, by_type[device_type].bandwidth);
    const size_t exclusivity = by_type[device_type].exclusivity
                               + (module->caps.suits_fabric_best ? TRI_PRIORITIES : 0);

    device->is_for_windows_alone = are_for_windows_alone(settings->flags);
    device->exclusivity = or_default(settings->exclusivity,
                                     exclusivity + module->transport->priority);
    /* ob1 crashes on a peer to which no BTL sends, so such a module is its last resort. */
    btl->btl_exclusivity = device->is_for_windows_alone ? MCA_BTL_EXCLUSIVITY_LOW
                                                        : device->exclusivity;
    btl->btl_latency = or_default(settings->latency, by_type[device_type].latency_us);
    btl->btl_bandwidth = or_default(settings->bandwidth, bandwidth);
    device->bandwidth = btl->btl_bandwidth;
}

static void set_message_limits(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    tri_caps_t *caps = &module->caps;
    const size_t body = tri_module_max_body(module);
    const size_t fragment = or_default(caps->fragment_size, body);

    btl->btl_eager_limit = tri_min(or_default(settings->eager_limit, caps->eager_limit), body);
    btl->btl_max_send_size = tri_min(or_default(settings->max_send_size, fragment), body);
    btl->btl_rndv_eager_limit = tri_min(
        or_default(settings->rndv_eager_limit, btl->btl_max_send_size), btl->btl_eager_limit);

    const size_t message_lane = or_default(caps->lane_packet, caps->max_packet);
    caps->inject_size = tri_min(tri_min(caps->inject_size, TRI_INJECT_MAX), message_lane);
    caps->inject_size = tri_wire_align_down(caps->inject_size);
    caps->batch_size = 0 != settings->coalesce_limit ? tri_min(caps->batch_size, message_lane) : 0;
    /* Holding a message pays only if another fits beside it. */
    module->batch_limit = tri_min(settings->coalesce_limit, caps->batch_size / 2);
    module->hold_limit = caps->packets_are_cheap ? 0 : module->batch_limit;
    module->handover_window = tri_wire_align_down(settings->handover_window);
}

/* A put in a library's hidden TCP connection cannot be fenced, and an atomic there is the target's
 * work anyway. So both go over messages. A get writes only where its origin has posted it. */
static void set_recovery(tri_module_t *module, const tri_settings_t *settings)
{
    tri_caps_t *caps = &module->caps;

    tri_assert(!caps->can_resume || !caps->needs_registered_buffers);
    module->resumes = caps->can_resume && tri_settings_allow_failover(settings);
    module->device->resumes = module->resumes;
    if (module->resumes && caps->hides_connections) {
        caps->can_put = false;
        caps->atomics64 = 0;
    }
    if (caps->buffers_sends) {
        module->flow_limit = module->handover_window + TRI_FLOW_WINDOW;
    } else {
        module->flow_limit = module->resumes ? TRI_RESEND_LIMIT : SIZE_MAX;
    }
}

/* Over messages, put and get cost one more copy than fragments do. On TCP a get's request waits
 * behind the answer to the peer's get, so an exchange whose sides start apart takes twice as long.
 * Those of the progress threads usually do. */
static bool prefers_fragments(const tri_caps_t *caps, const tri_settings_t *settings)
{
    return !(caps->can_put || caps->can_get)
           || (settings->progress_thread && TRI_DEVICE_TCP == caps->device_type);
}

static void set_rma_limits(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    tri_caps_t *caps = &module->caps;
    /* Several libraries count the bytes of one transfer in an int. */
    const size_t limit = tri_min(or_default(caps->max_rma, SIZE_MAX), 1024 * TRI_MIB);

    caps->min_rdma_size = or_default(settings->min_rdma_size,
                                     prefers_fragments(caps, settings) ? SIZE_MAX / 2 : 0);
    caps->can_put = caps->can_put && !settings->software_rma;
    caps->can_get = caps->can_get && !settings->software_rma;
    btl->btl_put_limit = tri_min(or_default(settings->put_limit, limit), limit);
    btl->btl_get_limit = tri_min(or_default(settings->get_limit, limit), limit);
    btl->btl_registration_handle_size = sizeof(mca_btl_base_registration_handle_t);

    /* ob1 sizes its puts by the fragment size alone. */
    btl->btl_rdma_pipeline_frag_size = tri_min(
        or_default(settings->rdma_pipeline_frag_size, 4 * TRI_MIB), btl->btl_put_limit);
    btl->btl_rdma_pipeline_send_length = or_default(settings->rdma_pipeline_send_length,
                                                    btl->btl_eager_limit);
    btl->btl_min_rdma_pipeline_size = tri_max(settings->min_rdma_pipeline_size,
                                              caps->min_rdma_size);
}

static void set_atomics(tri_module_t *module, const tri_settings_t *settings)
{
    const uint32_t needed = 1U << TRI_ATOMIC_CSWAP;
    tri_caps_t *caps = &module->caps;
    const bool has_atomics = (caps->atomics64 & needed) && (caps->can_put || caps->can_get)
                             && !caps->rma_needs_no_keys;

    if (!has_atomics || settings->software_atomics) {
        caps->atomics64 = 0;
    }
    if (0 == caps->atomics64 || !(caps->atomics32 & needed)) {
        caps->atomics32 = 0;
    }
}

static void set_context_limit(tri_module_t *module)
{
    /* A further context's address must fit one wireup record. */
    const bool can_wire_up = module->device->workers[0]->address_length
                             <= tri_module_max_body(module);

    module->caps.contexts = can_wire_up ? tri_max(1, module->caps.contexts) : 1;
}

size_t tri_max_contexts(const tri_component_t *component, size_t device_limit)
{
    const size_t share = device_limit / (component->runtime->local_peers + 1);

    return tri_max(1, tri_min(tri_min(component->settings.contexts, TRI_MAX_CONTEXTS), share));
}

size_t tri_packet_size(const tri_component_t *component, size_t preferred, size_t transport_limit)
{
    const tri_settings_t *settings = &component->settings;
    const size_t body = tri_max(settings->eager_limit,
                                or_default(settings->max_send_size, preferred));

    return tri_min(TRI_PACKET_OVERHEAD + tri_wire_align(body),
                   tri_wire_align_down(transport_limit));
}

/* The cache opens now, while no thread of ours is busy: it patches munmap, and cannot stop other
 * threads from running that meanwhile. Without a cache, put and get go over messages. So do
 * atomics, because the device would have no registered buffer for the result. */
static tri_status_t open_rcache(tri_module_t *module)
{
    if (module->caps.needs_registered_buffers) {
        return tri_rcache_open(&module->rcache, module->device);
    }
    if (tri_device_registers_regions(module->device)
        && TRI_OK != tri_rcache_open(&module->rcache, module->device)) {
        module->caps.atomics64 = 0;
        module->caps.atomics32 = 0;
        module->device->caps = module->caps;
    }
    return TRI_OK;
}

tri_module_t *tri_module_create(tri_component_t *component, tri_device_t *device)
{
    tri_module_t *module = calloc(1, sizeof(*module));

    tri_assert(device->transport->priority < TRI_PRIORITIES);
    device->component = component;
    if (NULL == module) {
        tri_skip_for_no_memory(component);
        device->transport->stop(device);
        device->transport->close(device);
        return NULL;
    }
    device->module = module;
    module->component = component;
    module->device = device;
    module->transport = device->transport;
    module->caps = device->caps;
    OBJ_CONSTRUCT(&module->lock, opal_mutex_t);
    set_ranking(module, &component->settings);
    set_message_limits(module, &component->settings);
    set_recovery(module, &component->settings);
    set_rma_limits(module, &component->settings);
    set_atomics(module, &component->settings);
    set_context_limit(module);
    device->caps = module->caps;

    if (TRI_OK != open_rcache(module)) {
        goto destroy_module;
    }
    module->context = tri_context_create(module, device->workers[0], 0);
    if (NULL == module->context) {
        tri_skip_for_no_memory(component);
        goto destroy_module;
    }
    atomic_store(&module->contexts[0], module->context);
    atomic_store(&module->context_span, 1);
    return module;

destroy_module:
    tri_module_destroy(module);
    return NULL;
}

void tri_module_destroy(tri_module_t *module)
{
    tri_device_t *device = module->device;

    module->transport->stop(device);
    tri_regions_forget_device(&module->component->process->regions, device);
    TRI_FOR_EACH_CONTEXT (context, module) {
        tri_context_destroy(context);
    }
    tri_peers_destroy(module);
    tri_rcache_close(&module->rcache);
    OBJ_DESTRUCT(&module->lock);
    module->transport->close(device);
    free(module);
}

/* Probes go over the device's own network if it has an address there, so that they notice a dead
 * link too. */
static tri_ip_t keepalive_ip(const tri_module_t *module)
{
    if (0 != module->caps.ip.version) {
        return module->caps.ip;
    }
    return module->caps.host_only ? TRI_LOOPBACK : module->component->oob->service->hosts[0];
}

tri_status_t tri_module_listen(tri_module_t *module)
{
    tri_component_t *component = module->component;
    tri_device_t *device = module->device;

    if (0 == component->settings.peer_timeout_ms && !tri_device_answers_probes(device)) {
        return TRI_OK;
    }
    const tri_status_t status = tri_oob_start(component,
                                              TRI_DEVICE_RDMA == module->caps.device_type);
    if (TRI_OK != status && module->caps.host_only) {
        tri_verbose(component, TRI_VERBOSE_DEVICES,
                    "%s has no keepalive port, so peers will not notice if we die: %s",
                    module->caps.name, strerror(errno));
        return TRI_OK;
    }
    if (TRI_OK != status) {
        tri_oob_explain_failure(component, errno);
        return TRI_FAILED;
    }
    /* A TCP device has passed the site's lists, or the user has overruled them. */
    device->is_closed_to_tcp = TRI_DEVICE_RDMA == module->caps.device_type
                               && tri_oob_is_closed_to_tcp(component->oob, &module->caps.ip);
    if (0 != component->settings.peer_timeout_ms) {
        device->keepalive_address = (tri_socket_address_t){component->oob->port,
                                                           keepalive_ip(module)};
    }
    return TRI_OK;
}

static tri_status_t open_further_context(tri_module_t *module, unsigned index)
{
    tri_worker_t *worker = module->transport->open_worker(module->device, index);

    if (NULL == worker) {
        return TRI_FAILED;
    }
    /* From here on the transport closes the worker with its device, even if it gets no context. */
    atomic_store(&module->device->workers[index], worker);
    tri_context_t *context = tri_context_create(module, worker, index);
    if (NULL == context) {
        return TRI_FAILED;
    }
    atomic_store(&module->contexts[index], context);
    atomic_store(&module->context_span, tri_max(atomic_load(&module->context_span), index + 1));
    tri_worker_wake(module->context->worker);
    return TRI_OK;
}

tri_context_t *tri_module_open_context(tri_module_t *module, unsigned index)
{
    tri_setup_lock();
    if (NULL == atomic_load(&module->contexts[index]) && !module->refuses_contexts) {
        module->refuses_contexts = TRI_OK != open_further_context(module, index);
        if (module->refuses_contexts) {
            tri_verbose(
                module->component, TRI_VERBOSE_DEVICES,
                "%s has no room for a further context; threads will share those that are open",
                module->caps.name);
        }
    }
    tri_setup_unlock();
    return atomic_load(&module->contexts[index]);
}

/* The module's lock is taken even without threads in MPI, since the service thread takes it too. */
void tri_module_lock(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        opal_mutex_lock(&module->lock);
    } else {
        tri_context_lock(module->context);
    }
}

void tri_module_unlock(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        opal_mutex_unlock(&module->lock);
    } else {
        tri_context_unlock(module->context);
    }
}

void tri_module_lock_nested(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        tri_module_lock(module);
    } else {
        tri_assert_locked(module->context);
    }
}

void tri_module_unlock_nested(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        tri_module_unlock(module);
    }
}

void tri_device_lock(tri_device_t *device)
{
    tri_module_lock(device->module);
}

void tri_device_unlock(tri_device_t *device)
{
    tri_module_unlock(device->module);
}

void tri_device_lock_nested(tri_device_t *device)
{
    tri_module_lock_nested(device->module);
}

void tri_device_unlock_nested(tri_device_t *device)
{
    tri_module_unlock_nested(device->module);
}
