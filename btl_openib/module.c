/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing one port. */
#include <endian.h>
#include <errno.h>

#include "btl_openib.h"

#define EAGER_LIMIT (12 * TRI_KIB)
#define EAGER_LIMIT_IWARP (33 * TRI_KIB)

enum {
    INLINE_WISH = 256,
    INLINE_STEP = 16,
    READS_MAX = 16,
    SOFT_IWARP_VENDOR = 0x626d74,
    SOFT_ROCE_VENDOR = 0xffffff,
    PLACEHOLDER_ENTRIES = 32768
};

static void stop_module(tri_module_t *core)
{
    TRI_FOR_EACH_CONTEXT (context, core) {
        tri_ib_context_stop(tri_ib_context_of(context));
    }
}

static void close_module(tri_module_t *core)
{
    tri_ib_module_t *module = tri_ib_module_of(core);

    TRI_FOR_EACH_CONTEXT (context, core) {
        tri_ib_context_destroy(tri_ib_context_of(context));
    }
    if (NULL != module->placeholder) {
        ibv_destroy_cq(module->placeholder);
    }
    if (NULL != module->pd) {
        ibv_dealloc_pd(module->pd);
    }
    tri_ib_devices_release(module->port.devices);
    free(module);
}

static const tri_transport_t transport = {
    .conn_size = sizeof(tri_ib_conn_t),
    .connect = tri_ib_connect,
    .inject = tri_ib_inject,
    .send = tri_ib_send,
    .put = tri_ib_put,
    .get = tri_ib_get,
    .poll = tri_ib_poll,
    .reg = tri_ib_register,
    .dereg = tri_ib_deregister,
    .stop = stop_module,
    .close = close_module,
    .atomic = tri_ib_atomic,
    .open_context = tri_ib_context_open,
    .arm = tri_ib_arm,
    .abandon = tri_ib_abandon,
    .forecast = tri_ib_forecast,
    .precedence = TRI_PRECEDENCE_OPENIB,
};

static const char *kind_of(const tri_ib_port_t *port)
{
    if (port->is_iwarp) {
        return "iWARP";
    }
    return IBV_LINK_LAYER_ETHERNET == port->attributes.link_layer ? "RoCE" : "InfiniBand";
}

void tri_ib_port_name(const tri_ib_port_t *port, char *name, size_t size)
{
    char address[64];

    tri_ip_format(&port->ip, address, sizeof(address));
    snprintf(name, size, "%s:%u (%s, %s)", ibv_get_device_name(port->verbs->device), port->number,
             kind_of(port), address);
}

/* Mbit/s, or 0 for a speed or a width that is newer than these tables. */
static uint32_t link_bandwidth(const struct ibv_port_attr *port)
{
    static const uint32_t lane_speeds[] = {2000, 4000, 8000, 10000, 13640, 25000, 50000, 100000};
    static const uint32_t widths[] = {1, 4, 8, 12, 2};
    uint32_t speed = 0;
    uint32_t width = 0;

    for (size_t bit = 0; bit < tri_count_of(lane_speeds); bit++) {
        speed = port->active_speed == 1U << bit ? lane_speeds[bit] : speed;
        width = bit < tri_count_of(widths) && port->active_width == 1U << bit ? widths[bit] : width;
    }
    return speed * width;
}

static void describe_network(tri_caps_t *caps, const tri_ib_module_t *module)
{
    const tri_ib_port_t *port = &module->port;

    tri_ib_port_name(port, caps->device, sizeof(caps->device));
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", kind_of(port));
    caps->medium = TRI_MEDIUM_RDMA;
    caps->bandwidth = link_bandwidth(&port->attributes);
    /* An InfiniBand subnet joins its ports whatever addresses they have. */
    if (!tri_ib_is_infiniband(port)) {
        caps->ip = port->ip;
    } else {
        union ibv_gid gid = {.raw = {0}};
        (void) ibv_query_gid(port->verbs, port->number, 0, &gid);
        caps->network = be64toh(gid.global.subnet_prefix);
    }
}

static void describe_limits(tri_caps_t *caps, const tri_ib_module_t *module)
{
    caps->max_packet = module->classes[TRI_LANE_BULK].buffer_size - sizeof(tri_credit_header_t);
    caps->lane_packet = module->classes[TRI_LANE_MESSAGES].buffer_size
                        - sizeof(tri_credit_header_t);
    /* Every packet is copied, into its work request or into a registered buffer. */
    caps->inject_size = caps->lane_packet;
    caps->can_gather = true;
    caps->batch_size = caps->lane_packet;
    caps->eager_limit = tri_max(caps->lane_packet - TRI_PACKET_OVERHEAD,
                                module->port.is_iwarp ? EAGER_LIMIT_IWARP : EAGER_LIMIT);
    caps->max_rma = module->port.attributes.max_msg_sz;
    caps->can_get = module->max_reads > 0;
    caps->can_put = caps->can_get || !module->port.is_iwarp;
    caps->rma_needs_local_mr = true;
    /* On iWARP they are an extension that the peer's card may lack. */
    if (IBV_ATOMIC_NONE != module->port.device.atomic_cap && caps->can_get
        && !module->port.is_iwarp) {
        caps->atomics64 = 1U << TRI_ATOMIC_ADD | 1U << TRI_ATOMIC_CSWAP;
        caps->atomics_mix_with_cpu = IBV_ATOMIC_GLOB == module->port.device.atomic_cap;
    }
}

/* No attribute gives the inline size. A queue pair is refused if it asks for too much. */
static const char *probe_inline(tri_ib_module_t *module)
{
    const int wish = module->params.max_inline_data < 0 ? INLINE_WISH
                                                        : module->params.max_inline_data;
    struct ibv_cq *cq = ibv_create_cq(module->port.verbs, 2, NULL, NULL, 0);
    struct ibv_qp *qp = NULL;

    if (NULL == cq) {
        return "ibv_create_cq";
    }
    module->can_resize_cq = 0 == ibv_resize_cq(cq, 2 * cq->cqe);
    for (int size = wish; NULL == qp && size > -INLINE_STEP; size -= INLINE_STEP) {
        module->max_inline = size > 0 ? (uint32_t) size : 0;
        struct ibv_qp_init_attr attributes = {.send_cq = cq,
                                              .recv_cq = cq,
                                              .cap = {1, 1, 2, 1, module->max_inline},
                                              .qp_type = IBV_QPT_RC};
        qp = ibv_create_qp(module->pd, &attributes);
    }
    const int error = errno;
    if (NULL != qp) {
        ibv_destroy_qp(qp);
    }
    ibv_destroy_cq(cq);
    errno = error;
    return NULL == qp ? "ibv_create_qp" : NULL;
}

/* rdma-core's Soft-iWARP driver takes the mapping offset 0x90000 for an error, and so fails
 * whichever queue the kernel happens to put there. A first queue that spans it keeps others off. */
static void occupy_bad_offset(tri_ib_module_t *module)
{
    if (SOFT_IWARP_VENDOR == module->port.device.vendor_id) {
        module->placeholder = ibv_create_cq(module->port.verbs, PLACEHOLDER_ENTRIES, NULL, NULL, 0);
    }
}

/* Returns NULL, or what failed with errno set. */
static const char *open_port(tri_ib_module_t *module)
{
    occupy_bad_offset(module);
    module->pd = ibv_alloc_pd(module->port.verbs);
    const char *failed = NULL != module->pd ? probe_inline(module) : "ibv_alloc_pd";
    tri_ib_context_t *first = NULL == failed ? tri_ib_context_create(module, &failed) : NULL;
    module->core.context = NULL != first ? &first->core : NULL;
    return failed;
}

/* A ring's frames raise no event for a progress thread to wake at. */
static size_t rings_allowed(const tri_ib_module_t *module)
{
    const int wish = module->params.use_eager_rdma;
    const bool is_wanted = wish < 0 ? SOFT_IWARP_VENDOR == module->port.device.vendor_id : wish > 0;

    return is_wanted && !module->has_progress_thread ? module->params.max_eager_rdma : 0;
}

static void init_module(tri_ib_module_t *module, const tri_instance_t *instance,
                        const tri_ib_class_t *classes)
{
    const struct ibv_device_attr *device = &module->port.device;

    module->port.devices->users++;
    if (module->port.devices->driver_is_unlocked) {
        module->driver_lock = &module->port.devices->driver_lock;
    }
    module->has_progress_thread = instance->settings.progress_thread;
    module->is_software = SOFT_IWARP_VENDOR == device->vendor_id
                          || SOFT_ROCE_VENDOR == device->vendor_id;
    module->max_rings = rings_allowed(module);
    /* The slot that was last read is not yet free. */
    module->ring_slots = (uint32_t) tri_max(2, module->params.eager_rdma_num);
    module->token = instance->token;
    module->self = instance->directory->self;
    module->limits = (tri_ib_limits_t){(size_t) device->max_srq_wr, (size_t) device->max_cqe,
                                       !module->port.is_iwarp};
    module->max_reads = (uint8_t) tri_min(
        READS_MAX, tri_min((size_t) device->max_qp_rd_atom, (size_t) device->max_qp_init_rd_atom));
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_ib_class_t *settings = &module->classes[lane];

        *settings = classes[lane];
        settings->shared = settings->shared && device->max_srq > 0 && device->max_srq_wr > 0;
        settings->peer_depth = tri_min(
            settings->peer_depth, tri_min((size_t) device->max_qp_wr, module->limits.max_cqe / 2));
    }
    module->core.transport = &transport;
    module->core.caps.contexts = tri_instance_contexts(instance,
                                                       (size_t) device->max_cq / TRI_IB_LANES);
    describe_network(&module->core.caps, module);
    describe_limits(&module->core.caps, module);
}

bool tri_ib_module_open(tri_instance_t *instance, const tri_ib_params_t *params,
                        const tri_ib_class_t *classes, const tri_ib_port_t *port, size_t port_count)
{
    tri_ib_module_t *module = calloc(1, sizeof(*module));

    if (NULL == module) {
        tri_mishap_no_memory(instance);
        return false;
    }
    module->params = *params;
    module->port = *port;
    init_module(module, instance, classes);

    /* libevent ends the process if it has no descriptors for the event thread. */
    if (!tri_ib_note_descriptor_shortage(instance, module->core.caps.device)
        && tri_ib_plan_memory(instance, module, port_count)) {
        const char *failed = open_port(module);
        if (NULL == failed) {
            return tri_instance_add_module(instance, &module->core);
        }
        const tri_ib_diagnosis_t diagnosis = tri_ib_diagnose(errno);
        tri_mishap(instance, module->core.caps.device,
                   NULL != diagnosis.remedy
                       ? diagnosis.remedy
                       : "check the kernel's log, or exclude the port with btl_*_if_exclude",
                   "%s failed: %s", failed, diagnosis.cause);
    }
    close_module(&module->core);
    return false;
}
