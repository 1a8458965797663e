/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing one worker with its interfaces. */
#include <errno.h>

#include "btl_uct.h"
#include "log.h"
#include "opal/mca/common/trident/rma/memlock.h"

#define PREFERRED_MESSAGE (64 * TRI_KIB + 64)
/* Above this, packing the user's data straight into UCT's buffer beats a copy on the stack. */
#define INJECT_MAX (2 * TRI_KIB)
#define ZCOPY_MIN (2 * TRI_KIB)
/* While a message fits the caches, two cores that copy fragments beat one that has the kernel copy.
 */
#define MEMORY_RDMA_MIN (16 * TRI_MIB)
#define BYTES_PER_MEGABIT 125000

/* Closing with work in flight draws warnings, which the core has already put better. */
static void stop_ifaces(tri_uct_module_t *module)
{
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    tri_uct_endpoints_destroy(module);
    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_stop(&module->ifaces[i]);
    }
    tri_uct_log_catch(NULL);
}

static void stop_module(tri_module_t *core)
{
    tri_uct_module_t *module = (tri_uct_module_t *) core;

    tri_uct_courier_stop(&module->courier);
    if (TRI_MEDIUM_RDMA == core->caps.medium && module->conns_by_ep.count > 0) {
        tri_uct_while_paused(stop_ifaces, module);
    } else {
        stop_ifaces(module);
    }
}

static void close_module(tri_module_t *core)
{
    tri_uct_module_t *module = (tri_uct_module_t *) core;

    for (size_t i = 0; i < TRI_UCT_LANES; i++) {
        tri_uct_iface_close(&module->ifaces[i]);
    }
    tri_uct_arrivals_discard(module);
    tri_uct_worker_close(module->async, module->worker);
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

static const tri_transport_t transport = {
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
    .inject_brief = tri_uct_inject_brief,
    .inject_gathered = tri_uct_inject_gathered,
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
    caps->ip = messages->interface.ip;
    /* For a link of unknown speed, UCT's TCP claims 100 Mbit/s. */
    caps->bandwidth = TRI_MEDIUM_TCP == messages->medium
                          ? messages->interface.bandwidth
                          : (uint32_t) ((bandwidth.dedicated + bandwidth.shared)
                                        / BYTES_PER_MEGABIT);
}

static void describe_messages(tri_uct_module_t *module, const tri_instance_t *instance)
{
    const tri_uct_resource_t *resource = &module->lanes[TRI_LANE_MESSAGES]->resource;
    const uct_iface_attr_t *attributes = &resource->attributes;
    const size_t max_bcopy = attributes->cap.am.max_bcopy;
    /* Where it needs registered memory, it saves nothing on a packet that a buffer holds. */
    const bool has_zcopy = (attributes->cap.flags & UCT_IFACE_FLAG_AM_ZCOPY)
                           && !(resource->domain_flags & UCT_MD_FLAG_NEED_MEMH)
                           && attributes->cap.am.max_iov >= tri_count_of(((tri_op_t *) NULL)->iov)
                           && attributes->cap.am.min_zcopy <= max_bcopy
                           && attributes->cap.am.max_zcopy >= max_bcopy;
    tri_caps_t *caps = &module->core.caps;

    module->max_short = attributes->cap.flags & UCT_IFACE_FLAG_AM_SHORT
                            ? attributes->cap.am.max_short
                            : 0;
    module->zcopy_from = has_zcopy
                             ? tri_max(tri_min(ZCOPY_MIN, max_bcopy), attributes->cap.am.min_zcopy)
                             : SIZE_MAX;
    caps->max_packet = tri_instance_packet_size(
        instance, PREFERRED_MESSAGE, has_zcopy ? attributes->cap.am.max_zcopy : max_bcopy);
    caps->inject_size = tri_min(INJECT_MAX, max_bcopy);
    caps->eager_limit = caps->max_packet;
    caps->batch_size = caps->max_packet;
    caps->can_gather = true;
    caps->buffers_sends = TRI_MEDIUM_TCP == caps->medium;
    if (TRI_MEDIUM_MEMORY == caps->medium) {
        caps->packets_are_cheap = true;
        caps->brief_size = module->max_short;
        caps->gathered_inject_size = tri_min(max_bcopy, caps->max_packet);
        caps->min_rdma_size = MEMORY_RDMA_MIN;
    }
}

static void describe_rdma(tri_uct_module_t *module, size_t device_count)
{
    const tri_uct_resource_t *resource = &module->lanes[TRI_LANE_BULK]->resource;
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
    caps->limits_registration = TRI_MEDIUM_RDMA == resource->medium;
    if (caps->limits_registration) {
        caps->registration_budget = tri_memlock_budget(device_count, tri_uct_locked_memory());
    }
    if (module->lanes[TRI_LANE_BULK] != module->lanes[TRI_LANE_MESSAGES]) {
        caps->lane_packet = caps->max_packet;
    }
}

static const char *open_lane(tri_uct_module_t *module, tri_lane_t lane, tri_uct_address_t *address,
                             ucs_status_t *status)
{
    tri_uct_iface_t *iface = &module->ifaces[lane];
    tri_uct_iface_address_t *published = &address->lanes[lane];
    const char *failed = tri_uct_iface_open(iface, module->worker, module, status);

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
        *status = tri_uct_listen(module, iface);
    }
    return UCS_OK != *status ? "uct_iface_set_am_handler" : NULL;
}

static bool connects_endpoints(const tri_uct_iface_t *iface)
{
    return NULL != iface
           && !(iface->resource.attributes.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE);
}

static const char *open_lanes(tri_uct_module_t *module, tri_uct_address_t *address,
                              ucs_status_t *status)
{
    const char *failed = tri_uct_worker_open(&module->async, &module->worker, status);

    for (tri_lane_t lane = TRI_LANE_MESSAGES; NULL == failed && lane <= TRI_LANE_BULK; lane++) {
        if (module->lanes[lane] == &module->ifaces[lane]) {
            failed = open_lane(module, lane, address, status);
        }
    }
    /* Otherwise nothing can arrive before a handshake, which starts the polling. */
    if (NULL == failed && !connects_endpoints(module->lanes[TRI_LANE_MESSAGES])) {
        tri_uct_iface_poll(module->lanes[TRI_LANE_MESSAGES]);
    }
    return failed;
}

static bool open_module(tri_uct_module_t *module, tri_instance_t *instance,
                        const tri_uct_params_t *params)
{
    const tri_uct_resource_t *messages = &module->lanes[TRI_LANE_MESSAGES]->resource;
    tri_uct_address_t address = {.side.port = 0};
    ucs_status_t status;
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    const char *failed = open_lanes(module, &address, &status);
    tri_uct_log_catch(NULL);
    if (NULL != failed) {
        tri_uct_note_failure(instance, messages, failed, tri_uct_log_cause(&log, status));
        return false;
    }
    if ((connects_endpoints(module->lanes[TRI_LANE_MESSAGES])
         || connects_endpoints(module->lanes[TRI_LANE_BULK]))
        && !tri_uct_courier_start(&module->courier, instance, params->connect_timeout,
                                  &address.side)) {
        tri_uct_note_failure(instance, messages, "listening for handshakes", strerror(errno));
        return false;
    }
    module->core.address_length = sizeof(address);
    memcpy(module->core.address, &address, sizeof(address));
    return true;
}

bool tri_uct_module_open(tri_instance_t *instance, const tri_uct_params_t *params,
                         const tri_uct_resource_t *messages, const tri_uct_resource_t *rdma,
                         size_t device_count)
{
    tri_uct_module_t *module = calloc(1, sizeof(*module));

    if (NULL == module) {
        tri_obstacle(instance, NULL, "free some memory on this host", "out of memory");
        return false;
    }
    tri_uct_log_retain();
    module->core.transport = &transport;
    module->core.context = &module->context;
    module->lanes[TRI_LANE_MESSAGES] = &module->ifaces[TRI_LANE_MESSAGES];
    module->lanes[TRI_LANE_MESSAGES]->resource = *messages;
    if (NULL != rdma) {
        module->lanes[TRI_LANE_BULK] =
            &module->ifaces[rdma == messages ? TRI_LANE_MESSAGES : TRI_LANE_BULK];
        module->lanes[TRI_LANE_BULK]->resource = *rdma;
    }
    if (!open_module(module, instance, params)) {
        stop_module(&module->core);
        close_module(&module->core);
        return false;
    }
    describe_network(&module->core.caps, messages, rdma);
    describe_messages(module, instance);
    if (NULL != rdma) {
        describe_rdma(module, device_count);
    }
    module->uses_hooks = tri_module_registers_regions(&module->core);
    if (module->uses_hooks) {
        tri_uct_hooks_retain(params->disable_ucx_memory_hooks);
    }
    return tri_instance_add_module(instance, &module->core);
}
