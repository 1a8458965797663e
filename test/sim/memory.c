/* SPDX-License-Identifier: BSD-3-Clause */
#include "memory.h"

#include <pthread.h>

#include "../support/check.h"
#include "opal/mca/common/trident/core/peer.h"

/* One direction of a connection. It outlives both ends. */
typedef struct path {
    struct path *next;
    struct port *to;
    unsigned from_rank;
    unsigned to_rank;
    tri_lane_t lane;
    size_t in_transit;
    size_t staged;
} path_t;

typedef enum event_kind { PACKET, STAGED_PACKET, SEND_DONE, RMA, CONNECTED } event_kind_t;

typedef struct occurrence {
    struct occurrence *next;
    event_kind_t kind;
    unsigned delay;
    path_t *path;
    tri_conn_t *conn;
    tri_op_t *op;
    tri_rma_t *puts[8];
    size_t length; /* of a packet; or the number of puts */
    uint64_t bytes[];
} event_t;

/* A module's address. It outlives the module. */
typedef struct port {
    struct port *next;
    unsigned rank;
    event_t *events;
    event_t **last;
} port_t;

typedef struct module {
    tri_module_t core;
    tri_context_t context;
    const memory_config_t *config;
    port_t *port;
    uint64_t random;
    bool stopped;
} module_t;

typedef struct conn {
    tri_conn_t core;
    path_t *path;
} conn_t;

typedef struct range {
    uintptr_t base;
    uintptr_t end;
} range_t;

void (*memory_poll_hook)(tri_context_t *context);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static port_t *ports;
static path_t *paths;
static unsigned cut_ranks[2];

static module_t *module_of(const tri_conn_t *conn)
{
    return (module_t *) conn->context->module;
}

static bool is_cut(const path_t *path)
{
    return cut_ranks[0] != cut_ranks[1]
           && ((path->from_rank == cut_ranks[0] && path->to_rank == cut_ranks[1])
               || (path->from_rank == cut_ranks[1] && path->to_rank == cut_ranks[0]));
}

static void append(port_t *port, event_t *event)
{
    event->next = NULL;
    *port->last = event;
    port->last = &event->next;
}

static event_t *new_event(event_kind_t kind, tri_conn_t *conn, tri_op_t *op, size_t length)
{
    event_t *event = test_alloc(sizeof(*event) + length);
    module_t *module = module_of(conn);

    *event = (event_t){.kind = kind, .conn = conn, .op = op, .length = length};
    event->path = ((conn_t *) conn)->path;
    event->delay = module->config->reorder ? (unsigned) random_below(&module->random, 4) : 0;
    event->delay += SEND_DONE == kind ? module->config->completion_polls : 0;
    return event;
}

static void queue_own(tri_conn_t *conn, event_t *event)
{
    pthread_mutex_lock(&lock);
    append(module_of(conn)->port, event);
    pthread_mutex_unlock(&lock);
}

static void connect_to(tri_conn_t *conn, const void *address, size_t length)
{
    module_t *module = module_of(conn);
    path_t *path = test_alloc(sizeof(*path));

    CHECK_EQUAL(length, sizeof(port_t *));
    CHECK(NULL == ((conn_t *) conn)->path);
    memcpy(&path->to, address, length);
    path->from_rank = module->port->rank;
    path->to_rank = path->to->rank;
    path->lane = conn->lane;
    ((conn_t *) conn)->path = path;
    pthread_mutex_lock(&lock);
    path->next = paths;
    paths = path;
    pthread_mutex_unlock(&lock);

    if (0 == module->config->connect_polls) {
        tri_conn_ready(conn);
        return;
    }
    event_t *event = new_event(CONNECTED, conn, NULL, 0);
    event->delay = (unsigned) random_below(&module->random, module->config->connect_polls);
    queue_own(conn, event);
}

static tri_status_t admit(tri_conn_t *conn)
{
    module_t *module = module_of(conn);

    CHECK(TRI_CONN_READY == conn->state || TRI_CONN_LEFT == conn->state);
    CHECK(!module->stopped);
    if (is_cut(((conn_t *) conn)->path)) {
        tri_conn_fail(conn, "the link was cut");
        return TRI_FAILED;
    }
    return random_below(&module->random, 100) < module->config->refuse_percent ? TRI_AGAIN : TRI_OK;
}

static bool path_has_room(const module_t *module, const event_t *packet)
{
    const size_t capacity = module->config->path_capacity;
    return 0 == capacity || 0 == packet->path->in_transit
           || packet->path->in_transit + packet->length <= capacity;
}

static void launch(event_t *packet)
{
    packet->kind = PACKET;
    packet->path->in_transit += packet->length;
    append(packet->path->to, packet);
}

static void transmit(tri_conn_t *conn, const struct iovec *iov, size_t count)
{
    module_t *module = module_of(conn);
    const tri_caps_t *caps = &module->core.caps;
    size_t length = 0;

    for (size_t i = 0; i < count; i++) {
        length += iov[i].iov_len;
    }
    CHECK(length <= caps->max_packet && conn->lane >= tri_module_lane(&module->core, length));

    event_t *packet = new_event(STAGED_PACKET, conn, NULL, length);
    for (size_t i = 0, at = 0; i < count; at += iov[i++].iov_len) {
        memcpy((char *) packet->bytes + at, iov[i].iov_base, iov[i].iov_len);
    }
    pthread_mutex_lock(&lock);
    if (0 == packet->path->staged && path_has_room(module, packet)) {
        launch(packet);
    } else {
        packet->path->staged++;
        append(module->port, packet);
    }
    pthread_mutex_unlock(&lock);
}

static tri_status_t inject(tri_conn_t *conn, const void *packet, size_t length)
{
    const tri_status_t status = admit(conn);

    CHECK(length <= module_of(conn)->config->inject_size);
    if (TRI_OK == status) {
        transmit(conn, &(struct iovec){(void *) packet, length}, 1);
    }
    return status;
}

static bool covers(const void *rkey, uintptr_t base, size_t size)
{
    range_t range;
    memcpy(&range, rkey, sizeof(range));
    return base >= range.base && base + size <= range.end;
}

static void check_local(const tri_conn_t *conn, const tri_op_t *op, const void *base, size_t size)
{
    if (module_of(conn)->config->registered_buffers) {
        CHECK(NULL != op->mr && covers(op->mr->rkey, (uintptr_t) base, size));
    }
}

static tri_status_t send_packet(tri_conn_t *conn, tri_op_t *op)
{
    const tri_status_t status = admit(conn);

    CHECK(1 == op->iov_count || module_of(conn)->config->gather);
    check_local(conn, op, op->iov[0].iov_base, op->iov[0].iov_len);
    if (TRI_OK == status) {
        transmit(conn, op->iov, op->iov_count);
        queue_own(conn, new_event(SEND_DONE, conn, op, 0));
    }
    return status;
}

static tri_status_t post_rma(tri_conn_t *conn, tri_rma_t *first, size_t *count)
{
    const tri_status_t status = admit(conn);

    if (TRI_OK == status) {
        event_t *event = new_event(RMA, conn, NULL, 0);

        *count =
            1 + random_below(&module_of(conn)->random, tri_min(*count, tri_count_of(event->puts)));
        for (tri_op_t *op = &first->op; event->length < *count; op = op->next) {
            check_local(conn, op, tri_rma_of(op)->local, tri_rma_of(op)->size);
            event->puts[event->length++] = tri_rma_of(op);
            event->op = op;
        }
        queue_own(conn, event);
    }
    return status;
}

static tri_status_t get(tri_conn_t *conn, tri_rma_t *rma)
{
    return post_rma(conn, rma, &(size_t){1});
}

static void perform_rma(const event_t *event)
{
    for (size_t i = 0; i < event->length; i++) {
        const tri_rma_t *rma = event->puts[i];
        void *remote = (void *) (uintptr_t) rma->remote;

        CHECK(module_of(event->conn)->config->put_only
                  ? TRI_OP_PUT == rma->op.kind
                  : covers(rma->target.rkey, rma->remote, rma->size));
        memcpy(TRI_OP_PUT == rma->op.kind ? remote : rma->local,
               TRI_OP_PUT == rma->op.kind ? rma->local : remote, rma->size);
    }
}

static void handle(module_t *module, event_t *event)
{
    const bool cut = is_cut(event->path);

    if (PACKET == event->kind) {
        /* The receiver of a cut link learns of it as a reset connection would tell it. */
        if (cut) {
            const tri_name_t source = ((tri_packet_header_t *) event->bytes)->source;
            tri_conn_fail(tri_conn_accept(&module->context, source, event->path->lane), "reset");
        } else {
            tri_packet_arrived(&module->context, event->path->lane, event->bytes, event->length);
        }
        return;
    }
    if (cut) {
        tri_conn_fail(event->conn, "the link was cut");
    } else if (RMA == event->kind) {
        perform_rma(event);
    }
    if (CONNECTED == event->kind) {
        tri_conn_ready(event->conn);
    } else {
        tri_op_complete(event->op, cut ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
    }
}

/* Takes the events that are due, and moves staged packets on where there is room. */
static event_t *collect(module_t *module)
{
    port_t *port = module->port;
    port_t due = {.last = &due.events};
    bool blocked = false;

    pthread_mutex_lock(&lock);
    event_t *event = port->events;
    port->events = NULL;
    port->last = &port->events;
    for (event_t *next; NULL != event; event = next) {
        next = event->next;
        if (STAGED_PACKET == event->kind) {
            blocked = blocked || !path_has_room(module, event);
            event->path->staged -= !blocked;
            blocked ? append(port, event) : launch(event);
        } else if (event->delay > 0) {
            event->delay--;
            append(port, event);
        } else {
            event->path->in_transit -= PACKET == event->kind ? event->length : 0;
            append(&due, event);
        }
    }
    pthread_mutex_unlock(&lock);
    return due.events;
}

static void fail_if_cut(tri_conn_t *conn, void *count)
{
    const path_t *path = ((conn_t *) conn)->path;

    if (NULL != path && is_cut(path) && conn->state < TRI_CONN_LEFT) {
        tri_conn_fail(conn, "the link was cut");
        ++*(int *) count;
    }
}

static int poll_events(tri_context_t *context)
{
    module_t *module = (module_t *) context->module;
    int count = 0;

    if (NULL != memory_poll_hook) {
        memory_poll_hook(context);
    }
    for (event_t *event = collect(module), *next; NULL != event; event = next, count++) {
        next = event->next;
        handle(module, event);
        free(event);
    }
    if (cut_ranks[0] != cut_ranks[1]) {
        tri_peers_visit_conns(&module->core, fail_if_cut, &count);
    }
    return count;
}

static tri_status_t reg(tri_module_t *module, void *base, size_t size, uint32_t access,
                        tri_mr_t *mr)
{
    const range_t range = {(uintptr_t) base, (uintptr_t) base + size};

    if (((module_t *) module)->config->refuse_registration
        && MCA_BTL_REG_FLAG_LOCAL_WRITE != access) {
        return TRI_AGAIN;
    }
    /* A leak checker sees a registration that is never undone. */
    mr->handle = test_alloc(1);
    memcpy(mr->rkey, &range, sizeof(range));
    return TRI_OK;
}

static void dereg(TRI_UNUSED tri_module_t *module, tri_mr_t *mr)
{
    free(mr->handle);
}

static void stop(tri_module_t *module)
{
    ((module_t *) module)->stopped = true;
}

static void close_module(tri_module_t *module)
{
    free(module);
}

static tri_reach_t reach(const tri_module_t *module, TRI_UNUSED const void *address,
                         TRI_UNUSED size_t length)
{
    const memory_config_t *config = ((const module_t *) module)->config;

    if (config->reaches_nobody) {
        return TRI_REACH_NONE;
    }
    return config->rdma_reaches_nobody ? TRI_REACH_MESSAGES : TRI_REACH_ALL;
}

static const tri_transport_t transport = {
    sizeof(conn_t), connect_to, NULL,  inject, send_packet,  post_rma, get,
    poll_events,    reg,        dereg, stop,   close_module, reach,
};

static void open_module(tri_instance_t *instance, const memory_config_t *config, tri_ip_t ip)
{
    module_t *module = test_alloc(sizeof(*module));
    port_t *port = test_alloc(sizeof(*port));
    const size_t message_size = 0 != config->message_size ? config->message_size : 16 * TRI_KIB;
    const size_t max_packet = tri_instance_packet_size(instance, message_size, SIZE_MAX);

    *port = (port_t){ports, tri_name_rank(instance->directory->self), NULL, &port->events};
    ports = port;
    module->port = port;
    module->config = config;
    module->random = config->seed * 65537 + port->rank;
    module->core.transport = &transport;
    module->core.context = &module->context;
    module->core.address_length = sizeof(port_t *);
    memcpy(module->core.address, &port, sizeof(port_t *));
    module->core.caps = (tri_caps_t){.device = "memory0",
                                     .protocol = "memory",
                                     .medium = TRI_MEDIUM_RDMA,
                                     .ip = ip,
                                     .max_packet = max_packet,
                                     .lane_packet = config->lane_packet,
                                     .inject_size = config->inject_size,
                                     .eager_limit = message_size,
                                     .batch_size = config->no_coalescing ? 0 : max_packet,
                                     .can_put = config->rdma || config->put_only,
                                     .can_get = config->rdma && !config->put_only,
                                     .rma_needs_no_keys = config->put_only,
                                     .can_gather = config->gather && !config->registered_buffers,
                                     .needs_registered_buffers = config->registered_buffers,
                                     .rma_needs_local_mr = config->registered_buffers
                                                           && !config->put_only,
                                     .buffers_sends = 0 != config->path_capacity};
    CHECK(tri_instance_add_module(instance, &module->core));
}

void memory_open_modules(tri_instance_t *instance, const void *argument)
{
    const memory_config_t *config = argument;

    if (NULL == config->ips) {
        open_module(instance, config, (tri_ip_t){0});
    }
    for (const tri_ip_t *ip = config->ips; NULL != ip && 0 != ip->version; ip++) {
        open_module(instance, config, *ip);
    }
}

void memory_cut(unsigned a, unsigned b)
{
    cut_ranks[0] = a;
    cut_ranks[1] = b;
}

void memory_reset(void)
{
    for (port_t *next; NULL != ports; ports = next) {
        for (event_t *event = ports->events, *after; NULL != event; event = after) {
            after = event->next;
            free(event);
        }
        next = ports->next;
        free(ports);
    }
    for (path_t *next; NULL != paths; paths = next) {
        next = paths->next;
        free(paths);
    }
    memory_cut(0, 0);
    memory_poll_hook = NULL;
}
