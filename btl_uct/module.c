/* SPDX-License-Identifier: BSD-3-Clause */
/* Opens, describes and closes a module and its contexts. Each context has one UCT worker. */
#include "btl_uct.h"

#include <errno.h>
#include <unistd.h>

/* ---- Contexts ---- */

static tri_status_t context_open_lane(tri_uct_context_t *context, tri_lane_t lane,
                                      tri_uct_address_t *address, tri_uct_error_t *error)
{
    tri_uct_iface_t *iface = &context->ifaces[lane];
    tri_uct_iface_address_t *published = &address->lanes[lane];

    if (TRI_OK != tri_uct_iface_open(iface, context->worker, context, error)) {
        return TRI_FAILED;
    }
    snprintf(published->transport, sizeof(published->transport), "%s", iface->resource.transport);
    ucs_status_t status = uct_iface_get_device_address(iface->handle,
                                                       (uct_device_addr_t *) published->device);
    if (UCS_OK == status && iface->resource.attributes.iface_addr_len > 0) {
        status = uct_iface_get_address(iface->handle, (uct_iface_addr_t *) published->iface);
    }
    if (UCS_OK != status) {
        return tri_uct_check(error, "reading the interface's address", status);
    }
    if (TRI_LANE_MESSAGES != lane) {
        return TRI_OK;
    }
    return tri_uct_check(error, "uct_iface_set_am_handler", tri_uct_set_am_handler(context, iface));
}

static tri_status_t context_open_lanes(tri_uct_context_t *context, tri_uct_address_t *address,
                                       tri_uct_error_t *error)
{
    tri_assert(NULL == context->worker && NULL != context->lanes[TRI_LANE_MESSAGES]);
    if (TRI_OK != tri_uct_worker_open(&context->async, &context->worker, error)) {
        return TRI_FAILED;
    }
    for (tri_lane_t lane = TRI_LANE_MESSAGES; lane <= TRI_LANE_BULK; lane++) {
        if (context->lanes[lane] != &context->ifaces[lane]) {
            continue;
        }
        if (TRI_OK != context_open_lane(context, lane, address, error)) {
            return TRI_FAILED;
        }
    }
    /* An interface that needs wireup receives nothing before it, so wireup enables its progress. */
    if (!tri_uct_connects_endpoints(context->lanes[TRI_LANE_MESSAGES])) {
        tri_uct_iface_enable_progress(context->lanes[TRI_LANE_MESSAGES]);
    }
    return TRI_OK;
}

/* Opens the interfaces in context->lanes. The caller stops and closes the context either way. */
static tri_status_t context_start(tri_uct_context_t *context, tri_component_t *component,
                                  tri_uct_error_t *error)
{
    tri_uct_address_t address = {.wireup.port = 0};

    tri_uct_log_catch(&error->log);
    tri_status_t status = context_open_lanes(context, &address, error);
    tri_uct_log_catch(NULL);
    if (TRI_OK != status) {
        return status;
    }
    if (tri_uct_connects_endpoints(context->lanes[TRI_LANE_MESSAGES])
        || tri_uct_connects_endpoints(context->lanes[TRI_LANE_BULK])) {
        status = tri_uct_wireup_start(&context->wireup, &context->core, component, &address.wireup);
    }
    if (TRI_OK != status) {
        snprintf(error->log.first_error, sizeof(error->log.first_error), "%s", strerror(errno));
        return tri_uct_check(error, "listening for handshakes", UCS_ERR_IO_ERROR);
    }
    context->core.address_length = sizeof(address);
    memcpy(context->core.address, &address, sizeof(address));
    return TRI_OK;
}

/* UCX warns when an interface closes with work in flight. The core has already reported that, so
 * the warnings are caught. */
static void context_stop_ifaces(tri_uct_context_t *context)
{
    tri_uct_log_t log;

    tri_uct_idle_eps_destroy(context, UINT64_MAX);
    tri_uct_log_catch(&log);
    tri_uct_ep_destroy_all(context);
    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_stop(&context->ifaces[i]);
    }
    tri_uct_log_catch(NULL);
}

static void context_stop(tri_uct_context_t *context)
{
    tri_uct_wireup_stop(&context->wireup);
    if (TRI_DEVICE_RDMA == context->core.device->caps.device_type
        && (context->links_by_ep.count > 0 || NULL != context->idle_eps)) {
        tri_uct_while_paused(context_stop_ifaces, context);
    } else {
        context_stop_ifaces(context);
    }
}

static void context_close(tri_uct_context_t *context)
{
    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_close(&context->ifaces[i]);
    }
    tri_uct_arrivals_discard(context);
    tri_uct_worker_close(context->async, context->worker);
}

static tri_worker_t *context_open(tri_device_t *core, TRI_UNUSED unsigned index)
{
    const tri_uct_context_t *first = &((tri_uct_module_t *) core)->first;
    tri_uct_context_t *context = calloc(1, sizeof(*context));
    tri_uct_error_t error;

    if (NULL == context) {
        return NULL;
    }
    context->core.device = core;
    context->is_tcp = first->is_tcp;
    context->padding = first->padding;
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

    if (TRI_OK != context_start(context, core->component, &error)) {
        goto close_context;
    }
    return &context->core;

close_context:
    tri_verbose(core->component, TRI_VERBOSE_DEVICES, "%s failed: %s", error.call,
                tri_uct_error_cause(&error));
    context_stop(context);
    context_close(context);
    free(context);
    return NULL;
}

/* ---- Modules ---- */

#define PREFERRED_MESSAGE (64 * TRI_KIB + TRI_OB1_HEADER_ROOM)
/* With failover, tcp has no put. Fragments of this size come near its speed. */
#define TCP_FRAGMENT (256 * TRI_KIB + TRI_OB1_HEADER_ROOM)
/* Above this size, packing straight into UCT's buffer is faster than a copy on the stack. */
#define INJECT_MAX (2 * TRI_KIB)
#define ZCOPY_MIN (2 * TRI_KIB)
/* The receiver copies one fragment while the sender copies the next. */
#define MEMORY_FRAGMENT (16 * TRI_KIB + TRI_OB1_HEADER_ROOM)
#define BYTES_PER_MEGABIT 125000

static void module_stop(tri_device_t *core)
{
    TRI_FOR_EACH_WORKER (context, core) {
        context_stop((tri_uct_context_t *) context);
    }
}

static void module_close(tri_device_t *core)
{
    tri_uct_module_t *module = (tri_uct_module_t *) core;

    TRI_FOR_EACH_WORKER (context, core) {
        if (core->workers[0] != context) {
            context_close((tri_uct_context_t *) context);
            free(context);
        }
    }
    context_close(&module->first);
    if (module->uses_hooks) {
        tri_uct_hooks_release();
    }
    tri_uct_log_release();
    free(module);
}

/* UCT does not report the lengths of its queues, so the estimate leaves them out. */
static void module_queue_sizes(const tri_device_t *core, size_t peers, tri_queue_sizes_t *queues)
{
    if (core->caps.can_share) {
        tri_queue_sizes_add(queues, "inboxes",
                            tri_min(peers, core->component->settings.max_inboxes),
                            sizeof(tri_fastbox_memory_t));
    }
    if (core->caps.can_share && core->caps.can_get
        && 0 != core->component->settings.bounce_wait_us) {
        tri_queue_sizes_add(queues, "bounce buffers",
                            tri_min(peers, core->component->settings.max_inboxes),
                            sizeof(tri_bounce_memory_t));
    }
    if (TRI_DEVICE_RDMA == core->caps.device_type) {
        tri_queue_sizes_add(queues, "UCX's locked pools", 1, tri_uct_locked_memory());
    }
}

static const tri_transport_t transport = {
    .queue_sizes = module_queue_sizes,
    .link_size = sizeof(tri_uct_link_t),
    .connect = tri_uct_connect,
    .disconnect = tri_uct_disconnect,
    .inject = tri_uct_inject,
    .send = tri_uct_send,
    .put = tri_uct_put,
    .get = tri_uct_get,
    .poll = tri_uct_poll,
    .reg = tri_uct_register,
    .dereg = tri_uct_deregister,
    .reg_accelerator = tri_uct_register_accelerator,
    .stop = module_stop,
    .close = module_close,
    .reach = tri_uct_reach,
    .share = tri_uct_share,
    .unshare = tri_uct_unshare,
    .attach = tri_uct_attach,
    .detach = tri_uct_detach,
    .inject_gathered = tri_uct_inject_gathered,
    .atomic = tri_uct_atomic,
    .open_worker = context_open,
    .arm = tri_uct_arm,
    .abandon = tri_uct_abandon,
    .tcp_port = tri_uct_tcp_port,
    .priority = 1,
};

uint32_t tri_uct_bandwidth(const tri_uct_resource_t *resource)
{
    const uct_ppn_bandwidth_t bandwidth = resource->attributes.bandwidth;

    /* For a link of unknown speed, UCT's TCP claims 100 Mbit/s. */
    if (TRI_DEVICE_TCP == resource->device_type) {
        return resource->interface.bandwidth;
    }
    return (uint32_t) ((bandwidth.dedicated + bandwidth.shared) / BYTES_PER_MEGABIT);
}

/* DC does not survive a broken link, and btl_openib does. That is worth more than a few tenths of a
 * microsecond, up to the number of peers for which btl_openib keeps receives. */
static bool outranks_verbs(const tri_component_t *component, const tri_uct_resource_t *messages)
{
    enum { RANKS_FOR_VERBS = 512 };

    return messages->wins_by_scale
           && (component->runtime->job_size > RANKS_FOR_VERBS
               || !tri_settings_allow_failover(&component->settings));
}

static void describe_network(tri_caps_t *caps, const tri_uct_resource_t *messages,
                             const tri_uct_resource_t *rdma)
{
    if (NULL != rdma && rdma != messages) {
        snprintf(caps->name, sizeof(caps->name), "%s (transports %s and %s)", messages->device,
                 messages->transport, rdma->transport);
    } else {
        tri_uct_resource_name(messages, caps->name, sizeof(caps->name));
    }
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", messages->transport);
    caps->needs_request = tri_uct_needs_request(messages);
    caps->device_type = messages->device_type;
    caps->host_only = TRI_DEVICE_MEMORY == messages->device_type || messages->interface.is_loopback;
    caps->must_share = tri_uct_must_share(messages);
    caps->rma_must_share = NULL != rdma ? tri_uct_must_share(rdma) : 0;
    caps->ip = messages->interface.ip;
    caps->bandwidth = tri_uct_bandwidth(messages);
}

static void describe_messages(tri_uct_module_t *module, const tri_component_t *component)
{
    const tri_uct_resource_t *resource = &module->first.lanes[TRI_LANE_MESSAGES]->resource;
    const uct_iface_attr_t *attributes = &resource->attributes;
    const size_t padding = tri_uct_packet_padding(resource);
    const size_t max_bcopy = tri_uct_max_bcopy(resource) - padding;
    /* If zcopy needs registered memory, it saves nothing on a packet that fits a bcopy buffer.
     */
    const bool has_zcopy = (attributes->cap.flags & UCT_IFACE_FLAG_AM_ZCOPY)
                           && !(resource->domain_flags & UCT_MD_FLAG_NEED_MEMH)
                           && attributes->cap.am.max_iov
                                  >= tri_count_of(((tri_request_t *) NULL)->iov)
                           && attributes->cap.am.max_hdr >= padding
                           && attributes->cap.am.min_zcopy <= max_bcopy
                           && attributes->cap.am.max_zcopy >= max_bcopy + padding;
    tri_caps_t *caps = &module->core.caps;

    module->first.is_tcp = TRI_DEVICE_TCP == resource->device_type;
    module->first.padding = padding;
    module->first.max_short = attributes->cap.flags & UCT_IFACE_FLAG_AM_SHORT
                                  ? attributes->cap.am.max_short - padding
                                  : 0;
    module->first.zcopy_from =
        has_zcopy ? tri_max(tri_min(ZCOPY_MIN, max_bcopy), attributes->cap.am.min_zcopy) : SIZE_MAX;
    const size_t largest = has_zcopy ? attributes->cap.am.max_zcopy - padding : max_bcopy;

    caps->batch_size = tri_packet_size(component, PREFERRED_MESSAGE, largest);
    caps->eager_limit = caps->batch_size - TRI_PACKET_OVERHEAD;
    caps->max_packet = TRI_DEVICE_TCP == caps->device_type
                           ? tri_packet_size(component, TCP_FRAGMENT, largest)
                           : caps->batch_size;
    caps->inject_size = tri_min(INJECT_MAX, max_bcopy);
    caps->can_gather = true;
    caps->buffers_sends = TRI_DEVICE_TCP == caps->device_type;
    caps->can_resume = tri_uct_can_resume(resource);
    caps->hides_connections = caps->can_resume;
    if (TRI_DEVICE_MEMORY == caps->device_type) {
        caps->packets_are_cheap = true;
        caps->can_share = tri_uct_can_share(resource);
        caps->gathered_inject_size = tri_min(max_bcopy, caps->max_packet);
        caps->fragment_size = MEMORY_FRAGMENT;
    }
}

static void describe_rdma(tri_uct_module_t *module, size_t device_count)
{
    const tri_uct_resource_t *resource = &module->first.lanes[TRI_LANE_BULK]->resource;
    const size_t put_limit = tri_uct_put_limit(resource);
    const size_t get_limit = tri_uct_get_limit(resource);
    tri_caps_t *caps = &module->core.caps;

    caps->can_put = put_limit > 0;
    caps->can_get = get_limit > 0;
    caps->max_rma = tri_min(caps->can_put ? put_limit : SIZE_MAX,
                            caps->can_get ? get_limit : SIZE_MAX);
    caps->rma_needs_local_mr = resource->domain_flags & UCT_MD_FLAG_NEED_MEMH;
    caps->rma_needs_no_keys = !caps->rma_needs_local_mr && 0 == resource->key_size;
    /* UCT's TCP crashes if it makes its endpoint while a put from that peer is half read. */
    caps->rma_needs_contact = TRI_DEVICE_TCP == resource->device_type;
    caps->rma_needs_target = TRI_DEVICE_TCP == resource->device_type;
    caps->registers_accelerator = tri_uct_registers_accelerator(&module->core);
    caps->atomics_reach_accelerator = true;
    caps->max_inline_rma = tri_uct_copy_limit(resource);
    tri_uct_describe_atomics(caps, resource);
    caps->limits_registration = TRI_DEVICE_RDMA == resource->device_type;
    if (caps->limits_registration) {
        caps->registration_budget = tri_memlock_budget(device_count,
                                                       caps->contexts * tri_uct_locked_memory());
    }
    if (module->first.lanes[TRI_LANE_BULK] != module->first.lanes[TRI_LANE_MESSAGES]) {
        caps->lane_packet = caps->max_packet;
    }
}

tri_status_t tri_uct_module_open(tri_component_t *component, const tri_uct_params_t *params,
                                 const tri_uct_resource_t *messages, const tri_uct_resource_t *rdma,
                                 size_t device_count)
{
    tri_uct_module_t *module = calloc(1, sizeof(*module));
    tri_uct_error_t error;

    if (NULL == module) {
        tri_skip_for_no_memory(component);
        return TRI_FAILED;
    }
    tri_uct_log_retain();
    module->core.transport = &transport;
    module->core.component = component;
    module->core.workers[0] = &module->first.core;
    module->first.core.device = &module->core;
    module->connect_timeout = params->connect_timeout;
    module->first.lanes[TRI_LANE_MESSAGES] = &module->first.ifaces[TRI_LANE_MESSAGES];
    module->first.lanes[TRI_LANE_MESSAGES]->resource = *messages;
    if (NULL != rdma) {
        module->first.lanes[TRI_LANE_BULK] =
            &module->first.ifaces[rdma == messages ? TRI_LANE_MESSAGES : TRI_LANE_BULK];
        module->first.lanes[TRI_LANE_BULK]->resource = *rdma;
    }
    describe_network(&module->core.caps, messages, rdma);
    module->core.caps.suits_fabric_best = outranks_verbs(component, messages);
    if (TRI_OK != context_start(&module->first, component, &error)) {
        goto close_module;
    }
    describe_messages(module, component);
    module->core.caps.contexts = tri_max_contexts(component, SIZE_MAX);
    if (TRI_DEVICE_RDMA == messages->device_type) {
        module->core.caps.contexts = tri_memlock_contexts(device_count, tri_uct_locked_memory(),
                                                          module->core.caps.contexts);
    }
    if (NULL != rdma) {
        describe_rdma(module, device_count);
    }
    module->uses_hooks = tri_device_registers_regions(&module->core);
    if (module->uses_hooks) {
        tri_uct_hooks_retain(params->disable_ucx_memory_hooks);
    }
    if (module->core.caps.can_resume && tri_settings_allow_failover(&component->settings)) {
        atomic_store(&tri_uct_tcp_resumes, true);
    }
    return tri_component_add_device(component, &module->core);

close_module:
    tri_uct_note_failure(component, messages, &error);
    context_stop(&module->first);
    module_close(&module->core);
    return TRI_FAILED;
}
