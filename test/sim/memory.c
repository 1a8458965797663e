/* SPDX-License-Identifier: BSD-3-Clause */
#include "memory.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../support/check.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "segments.h"

/* One direction of a connection. It outlives both ends. */
typedef struct path {
    struct path *next;
    struct port *to;
    unsigned from_rank;
    unsigned to_rank;
    tri_lane_t lane;
    tri_epoch_t epoch;
    atomic_bool is_closed;
    atomic_size_t in_transit;
    size_t staged;
} path_t;

typedef enum event_kind {
    PACKET,
    STAGED_PACKET,
    SEND_DONE,
    RMA,
    ATOMIC,
    CONNECTED,
    RESET
} event_kind_t;

typedef struct occurrence {
    struct occurrence *next;
    event_kind_t kind;
    unsigned delay;
    path_t *path;
    tri_link_t *link;
    tri_request_t *request;
    tri_transfer_t *puts[8];
    tri_atomic_step_t *step;
    size_t length; /* of a packet; or the number of puts */
    uint64_t bytes[];
} event_t;

typedef struct events {
    event_t *first;
    event_t *last;
} events_t;

/* A context's address. It outlives the module. */
typedef struct port {
    struct port *next;
    unsigned rank;
    int bell; /* negative unless the transport can sleep */
    pthread_mutex_t lock;
    events_t events;
    char apart[TRI_CACHE_LINE_MAX];
} port_t;

typedef struct context {
    tri_worker_t core;
    port_t *port;
    uint64_t random;
    uint64_t history;
    char apart[TRI_CACHE_LINE_MAX];
} context_t;

typedef struct module {
    tri_device_t core;
    const memory_config_t *config;
    unsigned contexts;
    bool stopped;
} module_t;

typedef struct memory_link {
    tri_link_t core;
    path_t *path;
} link_t;

typedef struct range {
    uintptr_t base;
    uintptr_t end;
} range_t;

void (*memory_poll_hook)(tri_context_t *context);
bool (*memory_stall_hook)(const tri_context_t *receiver, tri_lane_t lane);

atomic_size_t memory_device_atomics;
atomic_size_t memory_links;

/* Of the two lists, and of the devices' atomics. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static port_t *ports;
static path_t *paths;

/* From one rank to another, a bit for each lane. */
static uint8_t cut_lanes[MEMORY_CUT_RANKS][MEMORY_CUT_RANKS];
static bool is_any_cut;

static module_t *module_of(const tri_link_t *link)
{
    return (module_t *) link->worker->device;
}

static context_t *context_of(const tri_link_t *link)
{
    return (context_t *) link->worker;
}

static bool is_cut(const path_t *path)
{
    return path->from_rank < MEMORY_CUT_RANKS && path->to_rank < MEMORY_CUT_RANKS
           && (cut_lanes[path->from_rank][path->to_rank] >> path->lane & 1);
}

static void append(events_t *events, event_t *event)
{
    event->next = NULL;
    *(NULL != events->first ? &events->last->next : &events->first) = event;
    events->last = event;
}

static void queue(port_t *port, event_t *event)
{
    pthread_mutex_lock(&port->lock);
    append(&port->events, event);
    pthread_mutex_unlock(&port->lock);
    if (port->bell >= 0) {
        CHECK_EQUAL(eventfd_write(port->bell, 1), 0);
    }
}

static event_t *new_event(event_kind_t kind, tri_link_t *link, tri_request_t *request,
                          size_t length)
{
    event_t *event = test_alloc(sizeof(*event) + length);
    module_t *module = module_of(link);

    *event = (event_t){.kind = kind, .link = link, .request = request, .length = length};
    event->path = ((link_t *) link)->path;
    event->delay = module->config->reorder ? (unsigned) random_below(&context_of(link)->random, 4)
                                           : 0;
    event->delay += SEND_DONE == kind ? module->config->completion_polls : 0;
    return event;
}

static void queue_own(tri_link_t *link, event_t *event)
{
    queue(context_of(link)->port, event);
}

static void connect_to(tri_link_t *link, const tri_remote_t *remote)
{
    module_t *module = module_of(link);
    path_t *path = test_alloc(sizeof(*path));

    CHECK_EQUAL(remote->address_length, sizeof(port_t *));
    CHECK(NULL == ((link_t *) link)->path);
    memcpy(&path->to, remote->address, remote->address_length);
    path->from_rank = context_of(link)->port->rank;
    path->to_rank = path->to->rank;
    path->lane = tri_link_lane(link);
    path->epoch = tri_link_epoch(link);
    ((link_t *) link)->path = path;
    memory_links++;
    pthread_mutex_lock(&lock);
    path->next = paths;
    paths = path;
    pthread_mutex_unlock(&lock);

    if (0 == module->config->connect_polls) {
        tri_link_up(link);
        return;
    }
    event_t *event = new_event(CONNECTED, link, NULL, 0);
    event->delay = (unsigned) random_below(&context_of(link)->random,
                                           module->config->connect_polls);
    queue_own(link, event);
}

static void disconnect(tri_link_t *link)
{
    const module_t *module = module_of(link);
    path_t *path = ((link_t *) link)->path;

    if (NULL == path) {
        return;
    }
    if (!module->stopped) {
        CHECK(0 == tri_link_posted_requests(link) && !link->worker->context->polling);
        path->is_closed = true;
    }
    if (!module->stopped && module->config->resets_links) {
        queue(path->to, new_event(RESET, link, NULL, 0));
    }
    ((link_t *) link)->path = NULL;
    memory_links--;
}

static tri_status_t admit(tri_link_t *link)
{
    module_t *module = module_of(link);

    CHECK(tri_stream_carries_acks(tri_stream_of(link))
          || TRI_STREAM_CLOSED == tri_stream_of(link)->state);
    CHECK(!module->stopped);
    if (is_cut(((link_t *) link)->path)) {
        tri_link_failed(link, "the link was cut");
        return TRI_FAILED;
    }
    return random_below(&context_of(link)->random, 100) < module->config->refuse_percent ? TRI_AGAIN
                                                                                         : TRI_OK;
}

static bool path_has_room(const module_t *module, const event_t *packet)
{
    const size_t capacity = module->config->path_capacity;
    return 0 == capacity || 0 == packet->path->in_transit || is_cut(packet->path)
           || packet->path->in_transit + packet->length <= capacity;
}

static void launch(event_t *packet)
{
    packet->kind = PACKET;
    packet->path->in_transit += packet->length;
    queue(packet->path->to, packet);
}

static void transmit_once(tri_link_t *link, const struct iovec *iov, size_t count)
{
    module_t *module = module_of(link);
    const tri_caps_t *caps = &module->core.caps;
    size_t length = 0;

    for (size_t i = 0; i < count; i++) {
        length += iov[i].iov_len;
    }
    CHECK(length <= caps->max_packet
          && tri_link_lane(link) >= tri_module_lane(module->core.module, length));

    event_t *packet = new_event(STAGED_PACKET, link, NULL, length);
    for (size_t i = 0, at = 0; i < count; at += iov[i++].iov_len) {
        memcpy((char *) packet->bytes + at, iov[i].iov_base, iov[i].iov_len);
    }
    if (0 == packet->path->staged && path_has_room(module, packet)) {
        launch(packet);
    } else {
        packet->path->staged++;
        queue_own(link, packet);
    }
}

static void transmit(tri_link_t *link, const struct iovec *iov, size_t count)
{
    const unsigned percent = module_of(link)->config->repeat_percent;
    const unsigned cost_ns = module_of(link)->config->packet_cost_ns;

    if (0 != cost_ns) {
        for (const uint64_t end = tri_now_ns() + cost_ns; tri_now_ns() < end;) {
        }
    }
    transmit_once(link, iov, count);
    if (0 != percent && random_below(&context_of(link)->random, 100) < percent) {
        transmit_once(link, iov, count);
    }
}

static tri_status_t inject(tri_link_t *link, const void *packet, size_t length)
{
    const tri_status_t status = admit(link);

    CHECK(length <= module_of(link)->config->inject_size);
    if (TRI_OK == status) {
        transmit(link, &(struct iovec){(void *) packet, length}, 1);
    }
    return status;
}

static bool covers(const void *rkey, uintptr_t base, size_t size)
{
    range_t range;
    memcpy(&range, rkey, sizeof(range));
    return base >= range.base && base + size <= range.end;
}

static void check_local(const tri_link_t *link, const tri_request_t *request, const void *base,
                        size_t size)
{
    if (module_of(link)->config->registered_buffers) {
        CHECK(NULL != request->mr && covers(request->mr->rkey, (uintptr_t) base, size));
    }
}

static tri_status_t send_packet(tri_link_t *link, tri_request_t *request)
{
    const tri_status_t status = admit(link);

    CHECK(1 == request->iov_count || module_of(link)->config->gather);
    check_local(link, request, request->iov[0].iov_base, request->iov[0].iov_len);
    if (TRI_OK == status) {
        transmit(link, request->iov, request->iov_count);
        queue_own(link, new_event(SEND_DONE, link, request, 0));
    }
    return status;
}

static tri_status_t post_rma(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    const tri_status_t status = admit(link);

    if (TRI_OK == status) {
        event_t *event = new_event(RMA, link, NULL, 0);

        *count =
            1 + random_below(&context_of(link)->random, tri_min(*count, tri_count_of(event->puts)));
        for (tri_transfer_t *each = first; event->length < *count; each = each->next) {
            check_local(link, each->request, each->local, each->size);
            event->puts[event->length++] = each;
            event->request = each->request;
        }
        queue_own(link, event);
    }
    return status;
}

static tri_status_t get(tri_link_t *link, tri_transfer_t *transfer)
{
    return post_rma(link, transfer, &(size_t){1});
}

static tri_status_t post_atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    const memory_config_t *config = module_of(link)->config;
    const tri_status_t status = admit(link);

    CHECK((sizeof(uint32_t) == step->size ? config->atomics32 : config->atomics64) >> step->op & 1);
    check_local(link, transfer->request, step, sizeof(*step));
    if (TRI_OK == status) {
        event_t *event = new_event(ATOMIC, link, transfer->request, 0);

        event->puts[0] = transfer;
        event->step = step;
        queue_own(link, event);
    }
    return status;
}

static void perform_atomic(const tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    const tri_atomic_t atomic = {tri_atomic_load(&step->operand, step->size),
                                 tri_atomic_load(&step->compare, step->size), step->op, step->size};
    void *remote = (void *) (uintptr_t) step->address;
    tri_atomic_value_t value;

    CHECK(0 == step->address % step->size && covers(transfer->rkey, step->address, step->size));
    pthread_mutex_lock(&lock);
    memcpy(&value, remote, step->size);
    tri_atomic_store(&step->result, step->size, tri_atomic_perform(&atomic, &value));
    memcpy(remote, &value, step->size);
    pthread_mutex_unlock(&lock);
    memory_device_atomics++;
}

static void perform_rma(const event_t *event)
{
    for (size_t i = 0; i < event->length; i++) {
        const tri_transfer_t *transfer = event->puts[i];
        void *remote = (void *) (uintptr_t) transfer->remote;

        CHECK(module_of(event->link)->config->put_only
                  ? TRI_REQUEST_PUT == transfer->request->kind
                  : covers(transfer->rkey, transfer->remote, transfer->size));
        memcpy(TRI_REQUEST_PUT == transfer->request->kind ? remote : transfer->local,
               TRI_REQUEST_PUT == transfer->request->kind ? transfer->local : remote,
               transfer->size);
    }
}

static void note_in_history(context_t *context, const event_t *event)
{
    context->history ^= event->length << 24 | event->path->from_rank << 8 | event->kind;
    context->history = random_next(&context->history);
}

/* An operation that fails may have taken effect: it was the answer that got lost. */
static bool lands_despite_the_cut(const event_t *event)
{
    return module_of(event->link)->config->loses_answers
           && random_below(&context_of(event->link)->random, 2);
}

static void handle_reset(tri_worker_t *context, const path_t *from)
{
    const tri_name_t self = context->device->component->runtime->self;
    tri_stream_t *stream = tri_stream_find(context->context,
                                           self - tri_name_rank(self) + from->from_rank);

    if (NULL != stream && TRI_LANE_BULK == from->lane) {
        stream = stream->other_lane;
    }
    if (NULL != stream && NULL != ((link_t *) &stream->link)->path
        && from->epoch == tri_link_epoch(&stream->link)) {
        tri_link_closed(&stream->link, "reset");
    }
}

static void handle(tri_worker_t *context, event_t *event)
{
    const bool cut = is_cut(event->path);

    note_in_history((context_t *) context, event);
    if (RESET == event->kind) {
        handle_reset(context, event->path);
        return;
    }
    if (event->path->is_closed
        && (CONNECTED == event->kind || ((module_t *) context->device)->config->resets_links)) {
        return;
    }
    if (PACKET == event->kind) {
        /* The receiver of a cut link learns of it as a reset connection would tell it. */
        if (cut) {
            const tri_name_t source = ((tri_packet_header_t *) event->bytes)->source;
            tri_link_t *link = tri_link_accept(context, source, event->path->lane,
                                               event->path->epoch);

            if (NULL != link) {
                tri_link_failed(link, "reset");
            }
        } else {
            tri_packet_arrived(context, event->path->lane, event->bytes, event->length);
        }
        return;
    }
    const bool lands = !cut || lands_despite_the_cut(event);
    if (cut) {
        tri_link_failed(event->link, "the link was cut");
    }
    if (lands && RMA == event->kind) {
        perform_rma(event);
    } else if (lands && ATOMIC == event->kind) {
        perform_atomic(event->puts[0], event->step);
    }
    if (CONNECTED == event->kind) {
        tri_link_up(event->link);
    } else {
        tri_request_complete(event->request, cut ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
    }
}

/* Takes the events that are due, and moves staged packets on where there is room. */
static event_t *collect(const context_t *context)
{
    port_t *port = context->port;
    events_t due = {NULL, NULL};
    events_t kept = {NULL, NULL};
    bool blocked = false;

    pthread_mutex_lock(&port->lock);
    event_t *event = port->events.first;
    port->events.first = NULL;
    pthread_mutex_unlock(&port->lock);
    for (event_t *next; NULL != event; event = next) {
        next = event->next;
        if (STAGED_PACKET == event->kind) {
            blocked = blocked || !path_has_room((module_t *) context->core.device, event);
            event->path->staged -= !blocked;
            blocked ? append(&kept, event) : launch(event);
        } else if (PACKET == event->kind && NULL != memory_stall_hook
                   && memory_stall_hook(context->core.context, event->path->lane)) {
            append(&kept, event);
        } else if (event->delay > 0) {
            event->delay--;
            append(&kept, event);
        } else {
            event->path->in_transit -= PACKET == event->kind ? event->length : 0;
            append(&due, event);
        }
    }
    if (NULL != kept.first) {
        pthread_mutex_lock(&port->lock);
        kept.last->next = port->events.first;
        port->events = (events_t){kept.first,
                                  NULL != port->events.first ? port->events.last : kept.last};
        pthread_mutex_unlock(&port->lock);
    }
    return due.first;
}

static void fail_if_cut(tri_stream_t *stream, void *count)
{
    tri_link_t *link = &stream->link;
    const path_t *path = ((link_t *) link)->path;

    if (NULL != path && is_cut(path) && !tri_stream_has_ended(stream)) {
        tri_link_failed(link, "the link was cut");
        ++*(int *) count;
    }
}

static int poll_events(tri_worker_t *context)
{
    int count = 0;

    if (NULL != memory_poll_hook) {
        memory_poll_hook(context->context);
    }
    for (event_t *event = collect((context_t *) context), *next; NULL != event;
         event = next, count++) {
        next = event->next;
        handle(context, event);
        free(event);
    }
    if (is_any_cut) {
        tri_streams_visit(context->context, fail_if_cut, &count);
    }
    return count;
}

static int arm(tri_worker_t *context)
{
    port_t *port = ((context_t *) context)->port;
    eventfd_t rings;

    if (port->bell < 0) {
        return TRI_ARM_UNABLE;
    }
    (void) eventfd_read(port->bell, &rings);
    pthread_mutex_lock(&port->lock);
    const bool is_busy = NULL != port->events.first;
    pthread_mutex_unlock(&port->lock);
    return is_busy ? TRI_ARM_BUSY : port->bell;
}

static tri_worker_t *make_context(module_t *module, unsigned rank, unsigned index)
{
    context_t *context = test_alloc(sizeof(*context));
    port_t *port = test_alloc(sizeof(*port));

    *port = (port_t){.rank = rank,
                     .bell = module->config->can_sleep ? eventfd(0, EFD_NONBLOCK) : -1,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&lock);
    port->next = ports;
    ports = port;
    pthread_mutex_unlock(&lock);
    context->core.device = &module->core;
    context->port = port;
    context->random = module->config->seed * 65537 + rank + ((uint64_t) index << 32);
    context->core.address_length = sizeof(port_t *);
    memcpy(context->core.address, &port, sizeof(port_t *));
    module->contexts++;
    return &context->core;
}

static tri_worker_t *open_worker(tri_device_t *core, unsigned index)
{
    module_t *module = (module_t *) core;

    return module->contexts != module->config->contexts_that_open
               ? make_context(module, tri_name_rank(core->component->runtime->self), index)
               : NULL;
}

static tri_status_t reg(tri_device_t *module, void *base, size_t size, uint32_t access,
                        tri_mr_t *mr)
{
    const range_t range = {(uintptr_t) base, (uintptr_t) base + size};

    if (((module_t *) module)->config->locks_no_more) {
        return TRI_FAILED;
    }
    if (((module_t *) module)->config->refuse_registration
        && MCA_BTL_REG_FLAG_LOCAL_WRITE != access) {
        return TRI_AGAIN;
    }
    /* A leak checker sees a registration that is never undone. */
    mr->handle = test_alloc(1);
    memcpy(mr->rkey, &range, sizeof(range));
    return TRI_OK;
}

static void dereg(TRI_UNUSED tri_device_t *module, tri_mr_t *mr)
{
    free(mr->handle);
}

static void stop(tri_device_t *module)
{
    ((module_t *) module)->stopped = true;
}

static void close_module(tri_device_t *module)
{
    TRI_FOR_EACH_WORKER (context, module) {
        free(context);
    }
    free(module);
}

static tri_reach_t reach(const tri_device_t *module, TRI_UNUSED const void *address,
                         TRI_UNUSED size_t length)
{
    const memory_config_t *config = ((const module_t *) module)->config;

    if (config->reaches_nobody) {
        return TRI_REACH_NONE;
    }
    return config->rdma_reaches_nobody ? TRI_REACH_MESSAGES : TRI_REACH_ALL;
}

static bool share(tri_worker_t *context, size_t size, tri_shared_t *shared,
                  uint8_t key[TRI_SHARED_KEY_MAX])
{
    return !((module_t *) context->device)->config->refuses_to_share
           && segment_create(size, shared, key);
}

static bool attach(tri_worker_t *context, const tri_shared_offer_t *offer, tri_shared_t *shared)
{
    return !((module_t *) context->device)->config->refuses_to_attach
           && segment_map(offer->key, shared);
}

static void detach(TRI_UNUSED tri_worker_t *context, tri_shared_t *shared)
{
    segment_release(shared);
}

static const tri_transport_t transport = {
    .link_size = sizeof(link_t),
    .connect = connect_to,
    .disconnect = disconnect,
    .inject = inject,
    .send = send_packet,
    .put = post_rma,
    .get = get,
    .poll = poll_events,
    .reg = reg,
    .dereg = dereg,
    .stop = stop,
    .close = close_module,
    .reach = reach,
    .share = share,
    .unshare = segment_release,
    .attach = attach,
    .detach = detach,
    .atomic = post_atomic,
    .open_worker = open_worker,
    .arm = arm,
};

static void open_module(tri_component_t *component, const memory_config_t *config, tri_ip_t ip)
{
    module_t *module = test_alloc(sizeof(*module));
    const size_t message_size = 0 != config->message_size ? config->message_size : 16 * TRI_KIB;
    const size_t max_packet = tri_packet_size(component, message_size, SIZE_MAX);

    module->config = config;
    module->core.transport = &transport;
    module->core.workers[0] = make_context(module, tri_name_rank(component->runtime->self), 0);
    module->core.caps = (tri_caps_t){.name = "memory0",
                                     .protocol = "memory",
                                     .device_type = TRI_DEVICE_RDMA,
                                     .ip = ip,
                                     .max_packet = max_packet,
                                     .lane_packet = config->lane_packet,
                                     .inject_size = config->inject_size,
                                     .eager_limit = message_size,
                                     .batch_size = config->no_coalescing ? 0 : max_packet,
                                     .contexts = tri_max_contexts(component, SIZE_MAX),
                                     .atomics32 = config->atomics32,
                                     .atomics64 = config->atomics64,
                                     .packets_are_cheap = config->shares_memory,
                                     .can_share = config->shares_memory,
                                     .can_put = config->rdma || config->put_only,
                                     .can_get = config->rdma && !config->put_only,
                                     .rma_needs_no_keys = config->put_only,
                                     .can_gather = config->gather && !config->registered_buffers,
                                     .needs_registered_buffers = config->registered_buffers,
                                     .rma_needs_local_mr = config->registered_buffers
                                                           && !config->put_only,
                                     .buffers_sends = 0 != config->path_capacity};
    CHECK_EQUAL(tri_component_add_device(component, &module->core), TRI_OK);
}

void memory_open_modules(tri_component_t *component, const void *argument)
{
    const memory_config_t *config = argument;

    if (NULL == config->ips) {
        open_module(component, config, (tri_ip_t){0});
    }
    for (const tri_ip_t *ip = config->ips; NULL != ip && 0 != ip->version; ip++) {
        open_module(component, config, *ip);
    }
}

void memory_cut_lane(unsigned from, unsigned to, tri_lane_t lane)
{
    CHECK(from < MEMORY_CUT_RANKS && to < MEMORY_CUT_RANKS);
    cut_lanes[from][to] |= 1U << lane;
    is_any_cut = true;
}

void memory_cut(unsigned a, unsigned b)
{
    for (tri_lane_t lane = TRI_LANE_MESSAGES; lane <= TRI_LANE_BULK; lane++) {
        memory_cut_lane(a, b, lane);
        memory_cut_lane(b, a, lane);
    }
}

uint64_t memory_history(const tri_context_t *context)
{
    return ((const context_t *) context->worker)->history;
}

void memory_reset(void)
{
    for (port_t *next; NULL != ports; ports = next) {
        for (event_t *event = ports->events.first, *after; NULL != event; event = after) {
            after = event->next;
            free(event);
        }
        if (ports->bell >= 0) {
            close(ports->bell);
        }
        next = ports->next;
        free(ports);
    }
    for (path_t *next; NULL != paths; paths = next) {
        next = paths->next;
        free(paths);
    }
    memset(cut_lanes, 0, sizeof(cut_lanes));
    is_any_cut = false;
    memory_poll_hook = NULL;
    memory_stall_hook = NULL;
    memory_device_atomics = 0;
}
