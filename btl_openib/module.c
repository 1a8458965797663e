/* SPDX-License-Identifier: BSD-3-Clause */
/* A module, which drives one port: its contexts, its memory estimate, opening and closing. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "eager_rdma.h"
#include "opal/mca/common/trident/transport.h"

/* ---- Contexts ---- */

/* Returns NULL on failure. The progress thread then wakes on a timer instead. */
static struct ibv_comp_channel *context_open_channel(struct ibv_context *verbs)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(verbs);

    if (NULL != channel
        && 0 != fcntl(channel->fd, F_SETFL, fcntl(channel->fd, F_GETFL) | O_NONBLOCK)) {
        ibv_destroy_comp_channel(channel);
        return NULL;
    }
    return channel;
}

static tri_status_t context_listen(tri_ib_context_t *context, tri_ib_error_t *error)
{
    const tri_ib_port_t *port = &context->module->port;
    tri_ib_address_t address = {
        .ip = port->ip, .mtu = tri_ib_mtu(context->module), .connects_by_oob = port->by_oob};
    const bool uses_pings = 0 != context->module->core.component->settings.probe_timeout_ms;

    if (port->by_rdmacm && TRI_OK != tri_ib_rdmacm_listen(context, &address, error)) {
        return TRI_FAILED;
    }
    if (TRI_OK != tri_ib_events_start(context)) {
        return tri_ib_error_set(error, "starting the event thread", errno);
    }
    if ((port->by_oob || uses_pings) && TRI_OK != tri_ib_oob_listen(context, &address.oob)) {
        return tri_ib_error_set(error, "opening the control port", errno);
    }
    context->core.address_length = sizeof(address);
    memcpy(context->core.address, &address, sizeof(address));
    return TRI_OK;
}

static void context_stop(tri_ib_context_t *context)
{
    tri_oob_close(&context->oob);
    tri_ib_events_stop(context);
    tri_ib_driver_enter(context->module);
    tri_ib_qps_destroy(context);
    tri_ib_cq_groups_destroy(context);
    tri_ib_driver_leave(context->module);
    tri_ib_rings_free(context);
    tri_ib_blocks_free(context);
}

static void context_destroy(tri_ib_context_t *context)
{
    if (NULL != context->listener) {
        rdma_destroy_id(context->listener);
    }
    if (NULL != context->channel) {
        rdma_destroy_event_channel(context->channel);
    }
    if (NULL != context->completions) {
        ibv_destroy_comp_channel(context->completions);
    }
    pthread_mutex_destroy(&context->setup_lock);
    free(context);
}

/* The queues of a context are created later, with its first QP. */
static tri_status_t context_create(tri_ib_module_t *module, tri_worker_t **created,
                                   tri_ib_error_t *error)
{
    tri_ib_context_t *context = calloc(1, sizeof(*context));

    if (NULL == context) {
        return tri_ib_error_set(error, "making a context", errno);
    }
    context->core.device = &module->core;
    context->module = module;
    context->completions = module->has_progress_thread ? context_open_channel(module->port.verbs)
                                                       : NULL;
    pthread_mutex_init(&context->setup_lock, NULL);
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        context->lanes[lane].settings = module->classes[lane];
    }

    if (TRI_OK != context_listen(context, error)) {
        goto destroy_context;
    }
    *created = &context->core;
    return TRI_OK;

destroy_context:
    context_stop(context);
    context_destroy(context);
    return TRI_FAILED;
}

static tri_worker_t *context_open(tri_device_t *core, TRI_UNUSED unsigned index)
{
    tri_worker_t *context;
    tri_ib_error_t error;

    if (TRI_OK != context_create(tri_ib_module_of(core), &context, &error)) {
        tri_verbose(core->component, TRI_VERBOSE_DEVICES, "%s failed: %s", error.step,
                    strerror(error.code));
        return NULL;
    }
    return context;
}

/* ---- The memory that a port needs for a number of peers ---- */

enum { BUDGETED_PEERS = 32 }; /* user registrations leave room for this many peers */

static size_t module_locked_memory(const tri_ib_module_t *module, size_t peers)
{
    size_t need = tri_ib_block_size(sizeof(tri_ib_ctrl_t)) + tri_ib_rings_memory(module, peers);

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        const tri_ib_class_t *settings = &module->classes[lane];
        const size_t own = tri_ib_peer_receives(settings, &module->limits) * settings->buffer_size;

        need += tri_ib_block_size(tri_ib_lane_memory(settings, &module->limits, peers));
        /* Each peer's own receives are a block, which takes whole pages. */
        need += peers * (tri_ib_block_size(own) - own);
    }
    return need;
}

static void module_estimate_memory(const tri_device_t *core, size_t peers,
                                   tri_queue_sizes_t *queue_sizes)
{
    static const char *const names[TRI_IB_LANES][4] = {
        {"shared receives, small", "peers' own receives, small", "send buffers, small",
         "completion queue, small"},
        {"shared receives, large", "peers' own receives, large", "send buffers, large",
         "completion queue, large"}};
    const tri_ib_module_t *module = (const tri_ib_module_t *) core;

    for (size_t i = 0; i < TRI_IB_LANES; i++) {
        const tri_ib_class_t *lane = &module->classes[i];
        const size_t shared = tri_ib_shared_depth(lane, &module->limits, peers);
        const size_t own = peers * tri_ib_peer_receives(lane, &module->limits);

        tri_queue_sizes_add(queue_sizes, names[i][0], shared, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][1], own, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][2], lane->send_buffers, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][3],
                            tri_ib_cq_wanted(lane, &module->limits, shared + own, peers), 0);
    }
    tri_queue_sizes_add(queue_sizes, "queue pairs", TRI_IB_LANES * peers, 0);
    tri_queue_sizes_add(queue_sizes, "eager RDMA rings", tri_min(peers, module->max_rings),
                        tri_ib_rings_memory(module, 1));
}

/* Sets the registration cache's budget. The event thread cannot evict from the cache, so the budget
 * leaves out the locked memory that the thread will need. */
static tri_status_t module_budget_memory(tri_component_t *component, tri_ib_module_t *module,
                                         size_t port_count)
{
    const size_t kept = module_locked_memory(module, BUDGETED_PEERS);
    const size_t most = module_locked_memory(module,
                                             tri_max(BUDGETED_PEERS, component->runtime->job_size));
    tri_caps_t *caps = &module->core.caps;

    caps->contexts = tri_memlock_contexts(port_count, most, caps->contexts);
    caps->limits_registration = true;
    caps->registration_budget = tri_memlock_budget(port_count, caps->contexts * kept);
    return tri_memlock_admits(component, caps->name, module_locked_memory(module, 1)) ? TRI_OK
                                                                                      : TRI_FAILED;
}

/* ---- The module ---- */

#define EAGER_LIMIT (12 * TRI_KIB)
#define EAGER_LIMIT_IWARP (33 * TRI_KIB)

enum {
    INLINE_WANTED = 256,
    INLINE_STEP = 16,
    READS_MAX = 16,
};

static void module_stop(tri_device_t *core)
{
    TRI_FOR_EACH_WORKER (context, core) {
        context_stop(tri_ib_context_of(context));
    }
}

static void module_close(tri_device_t *core)
{
    tri_ib_module_t *module = tri_ib_module_of(core);

    TRI_FOR_EACH_WORKER (context, core) {
        context_destroy(tri_ib_context_of(context));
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
    .link_size = sizeof(tri_ib_link_t),
    .connect = tri_ib_connect,
    .disconnect = tri_ib_disconnect,
    .inject = tri_ib_inject,
    .send = tri_ib_send,
    .put = tri_ib_put,
    .get = tri_ib_get,
    .poll = tri_ib_poll,
    .reg = tri_ib_register,
    .dereg = tri_ib_deregister,
    .stop = module_stop,
    .close = module_close,
    .atomic = tri_ib_atomic,
    .open_worker = context_open,
    .arm = tri_ib_arm,
    .abandon = tri_ib_abandon,
    .queue_sizes = module_estimate_memory,
    .priority = 2,
};

static const char *port_protocol(const tri_ib_port_t *port)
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
             port_protocol(port), address);
}

/* Mbit/s, or 0 for a speed or a width that is newer than these tables. */
static uint32_t link_bandwidth(const struct ibv_port_attr *port)
{
    static const uint32_t lane_speeds[] = {2000, 4000, 8000, 10000, 13640, 25000, 50000, 100000};
    static const uint32_t widths[] = {1, 4, 8, 12, 2};
    uint32_t speed = 0;
    uint32_t width = 0;

    for (size_t bit = 0; bit < tri_count_of(lane_speeds); bit++) {
        if (port->active_speed == 1U << bit) {
            speed = lane_speeds[bit];
        }
        if (bit < tri_count_of(widths) && port->active_width == 1U << bit) {
            width = widths[bit];
        }
    }
    return speed * width;
}

static void describe_network(tri_caps_t *caps, const tri_ib_module_t *module)
{
    const tri_ib_port_t *port = &module->port;

    tri_ib_port_name(port, caps->name, sizeof(caps->name));
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", port_protocol(port));
    caps->device_type = TRI_DEVICE_RDMA;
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
    caps->max_packet = module->classes[TRI_LANE_BULK].buffer_size - sizeof(tri_ib_credit_header_t);
    caps->lane_packet = module->classes[TRI_LANE_MESSAGES].buffer_size
                        - sizeof(tri_ib_credit_header_t);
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
    caps->can_resume = true;
    /* A tenth is left for other users of the device, and for QPs that are still being flushed. */
    caps->max_peers = (size_t) module->port.device.max_qp / TRI_IB_LANES * 9 / 10;
    /* On iWARP they are an extension that the peer's card may lack. */
    if (IBV_ATOMIC_NONE != module->port.device.atomic_cap && caps->can_get
        && !module->port.is_iwarp) {
        caps->atomics64 = 1U << TRI_ATOMIC_ADD | 1U << TRI_ATOMIC_CSWAP;
        caps->atomics_mix_with_cpu = IBV_ATOMIC_GLOB == module->port.device.atomic_cap;
    }
}

/* No device attribute gives the inline size, so try smaller sizes until a QP can be created. */
static tri_status_t module_probe_inline(tri_ib_module_t *module, tri_ib_error_t *error)
{
    const int wanted = module->params.max_inline_data < 0 ? INLINE_WANTED
                                                          : module->params.max_inline_data;
    struct ibv_cq *cq = ibv_create_cq(module->port.verbs, 2, NULL, NULL, 0);
    struct ibv_qp *handle = NULL;
    tri_status_t status = TRI_OK;

    if (NULL == cq) {
        return tri_ib_error_set(error, "ibv_create_cq", errno);
    }
    module->can_resize_cq = 0 == ibv_resize_cq(cq, 2 * cq->cqe);
    for (int size = wanted; NULL == handle && size > -INLINE_STEP; size -= INLINE_STEP) {
        module->max_inline = size > 0 ? (uint32_t) size : 0;
        struct ibv_qp_init_attr attributes = {.send_cq = cq,
                                              .recv_cq = cq,
                                              .cap = {1, 1, 2, 1, module->max_inline},
                                              .qp_type = IBV_QPT_RC};
        handle = ibv_create_qp(module->pd, &attributes);
    }
    if (NULL == handle) {
        status = tri_ib_error_set(error, "ibv_create_qp", errno);
        goto destroy_cq;
    }
    ibv_destroy_qp(handle);

destroy_cq:
    ibv_destroy_cq(cq);
    return status;
}

/* After a failure, module_close releases what this function has created. */
static tri_status_t module_open_port(tri_ib_module_t *module, tri_ib_error_t *error)
{
    tri_ib_siw_occupy_bad_offset(module);
    module->pd = ibv_alloc_pd(module->port.verbs);
    if (NULL == module->pd) {
        return tri_ib_error_set(error, "ibv_alloc_pd", errno);
    }
    if (TRI_OK != module_probe_inline(module, error)) {
        return TRI_FAILED;
    }
    tri_worker_t *first = NULL;
    const tri_status_t status = context_create(module, &first, error);
    module->core.workers[0] = first;
    return status;
}

static void module_report_error(tri_component_t *component, const tri_ib_module_t *module,
                                const tri_ib_error_t *error)
{
    const tri_ib_diagnosis_t diagnosis = tri_ib_diagnose(error->code);
    const char *remedy = diagnosis.remedy;

    if (NULL == remedy) {
        remedy = "check the kernel's log, or exclude the port with btl_*_if_exclude";
    }
    tri_skip_device(component, TRI_SKIP_ERROR, module->core.caps.name, remedy, "%s failed: %s",
                    error->step, diagnosis.cause);
}

/* A write to a ring raises no event that could wake a progress thread, so that disables rings. */
static size_t rings_allowed(const tri_ib_module_t *module)
{
    const int wanted = module->params.use_eager_rdma;
    const bool is_wanted = wanted < 0 ? tri_ib_is_siw(&module->port) : wanted > 0;

    return is_wanted && !module->has_progress_thread ? module->params.max_eager_rdma : 0;
}

static void module_init(tri_ib_module_t *module, tri_component_t *component,
                        const tri_ib_class_t *classes)
{
    const struct ibv_device_attr *device = &module->port.device;

    module->port.devices->users++;
    if (module->port.devices->driver_is_unlocked) {
        module->driver_lock = &module->port.devices->driver_lock;
    }
    module->has_progress_thread = component->settings.progress_thread;
    module->is_software = tri_ib_is_siw(&module->port) || tri_ib_is_rxe(&module->port);
    module->max_rings = rings_allowed(module);
    /* A ring needs two slots, because the one that was last read is not yet free. */
    module->ring_slots = (uint32_t) tri_max(2, module->params.eager_rdma_num);
    module->core.component = component;
    module->token = component->token;
    module->self = component->runtime->self;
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
    module->core.caps.contexts = tri_max_contexts(component,
                                                  (size_t) device->max_cq / TRI_IB_LANES);
    describe_network(&module->core.caps, module);
    describe_limits(&module->core.caps, module);
}

tri_status_t tri_ib_module_open(tri_component_t *component, const tri_ib_params_t *params,
                                const tri_ib_class_t *classes, const tri_ib_port_t *port,
                                size_t port_count)
{
    tri_ib_module_t *module = calloc(1, sizeof(*module));
    tri_ib_error_t error;

    if (NULL == module) {
        tri_skip_for_no_memory(component);
        return TRI_FAILED;
    }
    module->params = *params;
    module->port = *port;
    module_init(module, component, classes);

    /* libevent ends the process if it has no descriptors for the event thread. */
    if (tri_ib_note_descriptor_shortage(component, module->core.caps.name)) {
        goto destroy_module;
    }
    if (TRI_OK != module_budget_memory(component, module, port_count)) {
        goto destroy_module;
    }
    if (TRI_OK != module_open_port(module, &error)) {
        module_report_error(component, module, &error);
        goto destroy_module;
    }
    return tri_component_add_device(component, &module->core);

destroy_module:
    module_close(&module->core);
    return TRI_FAILED;
}
