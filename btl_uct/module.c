/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening, describing and closing one device. */
#include "btl_uct.h"

#include "log.h"
#include "opal/mca/common/trident/rma/memlock.h"
#include <unistd.h>

#define PREFERRED_MESSAGE (64 * TRI_KIB + TRI_OB1_HEADER_ROOM)
/* Above this, packing the user's data straight into UCT's buffer beats a copy on the stack. */
#define INJECT_MAX (2 * TRI_KIB)
#define ZCOPY_MIN (2 * TRI_KIB)
/* Below this, two cores that copy a stream of fragments beat one that has the kernel copy. */
#define MEMORY_RDMA_MIN (16 * TRI_MIB)
/* The receiver copies one while the sender copies the next. */
#define MEMORY_FRAGMENT (16 * TRI_KIB + TRI_OB1_HEADER_ROOM)
#define BYTES_PER_MEGABIT 125000

static void stop_module(tri_module_t *core)
{
    TRI_FOR_EACH_CONTEXT (context, core) {
        tri_uct_context_stop((tri_uct_context_t *) context);
    }
}

static void close_module(tri_module_t *core)
{
    tri_uct_module_t *module = (tri_uct_module_t *) core;

    TRI_FOR_EACH_CONTEXT (context, core) {
        if (core->context != context) {
            tri_uct_context_close((tri_uct_context_t *) context);
            free(context);
        }
    }
    tri_uct_context_close(&module->first);
    if (module->uses_hooks) {
        tri_uct_hooks_release();
    }
    tri_uct_log_release();
    free(module);
}

static void disconnect(tri_conn_t *core)
{
    free(tri_uct_conn_of(core)->handshake);
    free(tri_uct_conn_of(core)->trouble);
}

/* UCT keeps its queues' lengths to itself. */
static void forecast(const tri_module_t *core, size_t peers, tri_forecast_t *queues)
{
    if (core->caps.can_share) {
        tri_forecast_add(queues, "inboxes", tri_min(peers, core->instance->settings.max_inboxes),
                         sizeof(tri_inbox_memory_t));
    }
    if (TRI_MEDIUM_RDMA == core->caps.medium) {
        tri_forecast_add(queues, "UCX's locked pools", 1, tri_uct_locked_memory());
    }
}

static const tri_transport_t transport = {
    .forecast = forecast,
    .conn_size = sizeof(tri_uct_conn_t),
    .connect = tri_uct_connect,
    .disconnect = disconnect,
    .inject = tri_uct_inject,
    .send = tri_uct_send,
    .put = tri_uct_put,
    .get = tri_uct_get,
    .poll = tri_uct_poll,
    .reg = tri_uct_register,
    .dereg = tri_uct_deregister,
    .stop = stop_module,
    .close = close_module,
    .reach = tri_uct_reach,
    .share = tri_uct_share,
    .unshare = tri_uct_unshare,
    .attach = tri_uct_attach,
    .detach = tri_uct_detach,
    .inject_gathered = tri_uct_inject_gathered,
    .atomic = tri_uct_atomic,
    .open_context = tri_uct_context_open,
    .arm = tri_uct_arm,
    .abandon = tri_uct_abandon,
    .precedence = TRI_PRECEDENCE_UCT,
};

static void describe_network(tri_caps_t *caps, const tri_uct_resource_t *messages,
                             const tri_uct_resource_t *rdma)
{
    const uct_ppn_bandwidth_t bandwidth = messages->attributes.bandwidth;

    if (NULL != rdma && rdma != messages) {
        snprintf(caps->device, sizeof(caps->device), "%s (transports %s and %s)", messages->device,
                 messages->transport, rdma->transport);
    } else {
        tri_uct_resource_name(messages, caps->device, sizeof(caps->device));
    }
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", messages->transport);
    caps->medium = messages->medium;
    caps->host_only = TRI_MEDIUM_MEMORY == messages->medium || messages->interface.is_loopback;
    caps->must_share = tri_uct_must_share(messages);
    caps->rma_must_share = NULL != rdma ? tri_uct_must_share(rdma) : 0;
    caps->ip = messages->interface.ip;
    /* For a link of unknown speed, UCT's TCP claims 100 Mbit/s. */
    caps->bandwidth = TRI_MEDIUM_TCP == messages->medium
                          ? messages->interface.bandwidth
                          : (uint32_t) ((bandwidth.dedicated + bandwidth.shared)
                                        / BYTES_PER_MEGABIT);
}

static size_t core_cache_size(void)
{
    const long size = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return size > 0 ? (size_t) size : 0;
}

static void describe_messages(tri_uct_module_t *module, const tri_instance_t *instance)
{
    const tri_uct_resource_t *resource = &module->first.lanes[TRI_LANE_MESSAGES]->resource;
    const uct_iface_attr_t *attributes = &resource->attributes;
    const size_t max_bcopy = attributes->cap.am.max_bcopy;
    /* Where it needs registered memory, it saves nothing on a packet that a buffer holds. */
    const bool has_zcopy = (attributes->cap.flags & UCT_IFACE_FLAG_AM_ZCOPY)
                           && !(resource->domain_flags & UCT_MD_FLAG_NEED_MEMH)
                           && attributes->cap.am.max_iov >= tri_count_of(((tri_op_t *) NULL)->iov)
                           && attributes->cap.am.min_zcopy <= max_bcopy
                           && attributes->cap.am.max_zcopy >= max_bcopy;
    tri_caps_t *caps = &module->core.caps;

    module->first.max_short = attributes->cap.flags & UCT_IFACE_FLAG_AM_SHORT
                                  ? attributes->cap.am.max_short
                                  : 0;
    module->first.zcopy_from =
        has_zcopy ? tri_max(tri_min(ZCOPY_MIN, max_bcopy), attributes->cap.am.min_zcopy) : SIZE_MAX;
    caps->max_packet = tri_instance_packet_size(
        instance, PREFERRED_MESSAGE, has_zcopy ? attributes->cap.am.max_zcopy : max_bcopy);
    caps->inject_size = tri_min(INJECT_MAX, max_bcopy);
    caps->eager_limit = caps->max_packet;
    caps->batch_size = caps->max_packet;
    caps->can_gather = true;
    caps->buffers_sends = TRI_MEDIUM_TCP == caps->medium;
    if (TRI_MEDIUM_MEMORY == caps->medium) {
        caps->packets_are_cheap = true;
        caps->can_share = tri_uct_can_share(resource);
        caps->gathered_inject_size = tri_min(max_bcopy, caps->max_packet);
        caps->fragment_size = MEMORY_FRAGMENT;
        caps->min_rdma_size = MEMORY_RDMA_MIN;
        caps->max_cached_get = core_cache_size();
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
    caps->rma_needs_contact = TRI_MEDIUM_TCP == resource->medium;
    caps->rma_needs_target = TRI_MEDIUM_TCP == resource->medium;
    tri_uct_describe_atomics(caps, resource);
    caps->limits_registration = TRI_MEDIUM_RDMA == resource->medium;
    if (caps->limits_registration) {
        caps->registration_budget = tri_memlock_budget(device_count,
                                                       caps->contexts * tri_uct_locked_memory());
    }
    if (module->first.lanes[TRI_LANE_BULK] != module->first.lanes[TRI_LANE_MESSAGES]) {
        caps->lane_packet = caps->max_packet;
    }
}

bool tri_uct_module_open(tri_instance_t *instance, const tri_uct_params_t *params,
                         const tri_uct_resource_t *messages, const tri_uct_resource_t *rdma,
                         size_t device_count)
{
    tri_uct_module_t *module = calloc(1, sizeof(*module));
    char cause[sizeof(tri_uct_log_t)];

    if (NULL == module) {
        tri_mishap_no_memory(instance);
        return false;
    }
    tri_uct_log_retain();
    module->core.transport = &transport;
    module->core.context = &module->first.core;
    module->first.core.module = &module->core;
    module->connect_timeout = params->connect_timeout;
    module->first.lanes[TRI_LANE_MESSAGES] = &module->first.ifaces[TRI_LANE_MESSAGES];
    module->first.lanes[TRI_LANE_MESSAGES]->resource = *messages;
    if (NULL != rdma) {
        module->first.lanes[TRI_LANE_BULK] =
            &module->first.ifaces[rdma == messages ? TRI_LANE_MESSAGES : TRI_LANE_BULK];
        module->first.lanes[TRI_LANE_BULK]->resource = *rdma;
    }
    const char *failed = tri_uct_context_start(&module->first, instance, cause, sizeof(cause));
    if (NULL != failed) {
        tri_uct_note_failure(instance, messages, failed, cause);
        tri_uct_context_stop(&module->first);
        close_module(&module->core);
        return false;
    }
    describe_network(&module->core.caps, messages, rdma);
    describe_messages(module, instance);
    module->core.caps.contexts = tri_instance_contexts(instance, SIZE_MAX);
    if (TRI_MEDIUM_RDMA == messages->medium) {
        module->core.caps.contexts = tri_memlock_contexts(device_count, tri_uct_locked_memory(),
                                                          module->core.caps.contexts);
    }
    if (NULL != rdma) {
        describe_rdma(module, device_count);
    }
    module->uses_hooks = tri_module_registers_regions(&module->core);
    if (module->uses_hooks) {
        tri_uct_hooks_retain(params->disable_ucx_memory_hooks);
    }
    return tri_instance_add_module(instance, &module->core);
}
