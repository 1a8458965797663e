/* SPDX-License-Identifier: BSD-3-Clause */
/* A module, which drives one port: its contexts, opening and closing. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "eager_rdma.h"
#include "extended.h"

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
    address.shares_prefix = port->shares_prefix;
    memcpy(address.gid, port->source.gid.raw, sizeof(address.gid));
    memcpy(address.pkeys, port->source.pkeys, sizeof(address.pkeys));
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
    tri_ib_domain_close(context);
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
    context->source = module->port.source;
    context->lid = module->port.attributes.lid;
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

/* ---- The module ---- */

#define EAGER_LIMIT (12 * TRI_KIB)
#define EAGER_LIMIT_IWARP (33 * TRI_KIB)

/* That a QP has under way at once, in each direction. Later ones wait in its send queue. */
enum { READS_MAX = 16 };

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
    tri_ib_known_ports_destroy(module->known_ports);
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
    .reg_accelerator = tri_ib_register_accelerator,
    .dereg = tri_ib_deregister,
    .stop = module_stop,
    .close = module_close,
    .reach = tri_ib_reach,
    .atomic = tri_ib_atomic,
    .open_worker = context_open,
    .arm = tri_ib_arm,
    .abandon = tri_ib_abandon,
    .queue_sizes = tri_ib_queue_sizes,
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
uint32_t tri_ib_link_bandwidth(const struct ibv_port_attr *port)
{
    static const uint32_t lane_speeds[] = {2000,  4000,  8000,   10000, 13640,
                                           25000, 50000, 100000, 200000};
    static const uint32_t widths[] = {1, 4, 8, 12, 2};
    uint32_t speed = 0;
    uint32_t width = 0;
    uint32_t active_speed = port->active_speed;

#ifdef TRI_IB_HAS_SPEED_EX
    if (0 != port->active_speed_ex) {
        active_speed = port->active_speed_ex;
    }
#endif

    for (size_t bit = 0; bit < tri_count_of(lane_speeds); bit++) {
        if (active_speed == 1U << bit) {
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
    caps->bandwidth = tri_ib_link_bandwidth(&port->attributes);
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
    caps->needs_credits = true;
    caps->batch_size = caps->lane_packet;
    caps->eager_limit = tri_max(caps->lane_packet - TRI_PACKET_OVERHEAD,
                                module->port.is_iwarp ? EAGER_LIMIT_IWARP : EAGER_LIMIT);
    caps->max_rma = module->port.attributes.max_msg_sz;
    caps->can_get = module->max_reads > 0;
    caps->can_put = caps->can_get; /* a put ends in a read */
    caps->rma_needs_local_mr = true;
    caps->can_resume = true;
    /* A tenth is left for other users of the device, and for QPs that are still being flushed. */
    caps->max_peers = (size_t) module->port.device.max_qp / TRI_IB_LANES * 9 / 10;
    /* On iWARP they are an extension that the peer's card may lack. */
    if (IBV_ATOMIC_NONE != module->port.device.atomic_cap && caps->can_get
        && !module->port.is_iwarp) {
        caps->atomics64 = 1U << TRI_ATOMIC_ADD | 1U << TRI_ATOMIC_CSWAP;
    }
}

/* After a failure, module_close releases what this function has created. */
static tri_status_t module_open_port(tri_ib_module_t *module, size_t port_count,
                                     tri_ib_error_t *error)
{
    module->known_ports = tri_ib_known_ports_create();
    if (NULL == module->known_ports) {
        return tri_ib_error_set(error, "making a module", errno);
    }
    tri_ib_siw_occupy_bad_offset(module);
    module->pd = ibv_alloc_pd(module->port.verbs);
    if (NULL == module->pd) {
        return tri_ib_error_set(error, "ibv_alloc_pd", errno);
    }
    if (TRI_OK != tri_ib_probe(module, error)) {
        return TRI_FAILED;
    }
    tri_ib_budget_plan(module, port_count);
    tri_verbose(module->core.component, TRI_VERBOSE_DEVICES,
                "%s: %u bytes inline, %s verbs, %s receive queues", module->core.caps.name,
                module->max_inline, module->is_extended ? "extended" : "plain",
                module->classes[TRI_LANE_MESSAGES].shared ? "shared" : "per-peer");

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

    /* An event thread fails with one of these. */
    if ((EAGAIN == error->code || EMFILE == error->code)
        && tri_skip_for_shortage(component, TRI_NEEDS_THREAD)) {
        return;
    }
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

static void module_fit_classes(tri_ib_module_t *module)
{
    const struct ibv_device_attr *device = &module->port.device;
    const size_t deepest = tri_min((size_t) device->max_qp_wr, module->limits.max_cqe / 2);
    const bool has_srq = device->max_srq > 0 && device->max_srq_wr > 0
                         && !tri_ib_cxgb4_defers_shared_receives(&module->port);

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_ib_class_t *settings = &module->classes[lane];

        settings->shared = settings->shared && has_srq;
        settings->peer_depth = tri_min(settings->peer_depth, deepest);
        settings->dedicated = tri_min(settings->dedicated, deepest);
    }
}

static void module_init(tri_ib_module_t *module, tri_component_t *component)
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
    module->limits = (tri_ib_limits_t){
        .max_srq_wr = (size_t) device->max_srq_wr,
        .max_cqe = (size_t) device->max_cqe,
        .expected_peers = component->runtime->job_size,
        .reserved_peers = module->port.is_iwarp ? SIZE_MAX : TRI_IB_PLANNED_PEERS};
    module->max_reads = (uint8_t) tri_min(
        tri_max(READS_MAX, tri_ib_siw_reads_needed(&module->port)),
        tri_min((size_t) device->max_qp_rd_atom, (size_t) device->max_qp_init_rd_atom));
    module_fit_classes(module);
    module->core.transport = &transport;
    module->core.caps.contexts = tri_max_contexts(component,
                                                  (size_t) device->max_cq / TRI_IB_LANES);
    describe_network(&module->core.caps, module);
    describe_limits(&module->core.caps, module);
}

tri_status_t tri_ib_module_open(tri_component_t *component, const tri_ib_params_t *params,
                                const tri_ib_port_t *port, size_t port_count)
{
    tri_ib_module_t *module = calloc(1, sizeof(*module));
    tri_ib_error_t error;

    if (NULL == module) {
        tri_skip_for_no_memory(component);
        return TRI_FAILED;
    }
    module->params = *params;
    module->port = *port;
    if (TRI_OK != tri_ib_classes_make(component, params, port->is_iwarp, module->classes)) {
        free(module);
        return TRI_FAILED;
    }
    module_init(module, component);

    /* The devices before this one may have taken the last descriptors. */
    tri_shortage_t shortage;
    if (tri_lacks_descriptors(TRI_DESCRIPTORS_TO_OPEN, &shortage)) {
        tri_skip_device(component, TRI_SKIP_ERROR, module->core.caps.name, shortage.remedy, "%s",
                        shortage.cause);
        goto destroy_module;
    }
    if (!tri_ib_budget_admits(module)) {
        goto destroy_module;
    }
    if (TRI_OK != module_open_port(module, port_count, &error)) {
        module_report_error(component, module, &error);
        goto destroy_module;
    }
    tri_ib_describe_accelerator(module);
    return tri_component_add_device(component, &module->core);

destroy_module:
    module_close(&module->core);
    return TRI_FAILED;
}
