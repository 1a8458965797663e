/* SPDX-License-Identifier: BSD-3-Clause */
/* The simulated transports' side of the transport interface. */
#include "device.h"

#include "opal/mca/common/trident/proto/resend.h"

enum { LANE_PACKET = 512, FIRST_PORT = 2000, FAST_MBITS = 100000, SLOW_MBITS = 1000 };

void (*network_step_hook)(protocol_step_t step, unsigned rail, unsigned from, unsigned to);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static end_t *all_ends;
static end_t *busy_ends;
static port_t **ports_of_rank;

bool chance(unsigned percent)
{
    return 0 != percent && random_below(&network.seed, 100) < percent;
}

void note_step(protocol_step_t step, const end_t *end)
{
    if (NULL != network_step_hook && end->port != end->remote) {
        network_step_hook(step, end->port->rail, end->port->rank, end->remote->rank);
    }
}

/* ---- Frames and ends ---- */

void frames_append(frames_t *frames, frame_t *frame)
{
    frame->next = NULL;
    *(NULL != frames->first ? &frames->last->next : &frames->first) = frame;
    frames->last = frame;
}

frame_t *frames_take(frames_t *frames)
{
    frame_t *frame = frames->first;

    if (NULL != frame) {
        frames->first = frame->next;
    }
    return frame;
}

static void frames_free(frames_t *frames)
{
    while (NULL != frames->first) {
        free(frames_take(frames));
    }
}

frame_t *frame_copy(const frame_t *frame)
{
    const size_t size = sizeof(*frame) + frame->length;

    return memcpy(test_alloc(size), frame, size);
}

void notify(end_t *end, frame_t *frame, int state)
{
    frame = NULL != frame ? frame : test_alloc(sizeof(*frame));
    frame->end = end;
    frame->state = state;
    frames_append(&end->port->notices, frame);
}

end_t *end_make(port_t *port, port_t *remote)
{
    end_t *end = test_alloc(sizeof(*end));

    *end = (end_t){.next_made = all_ends, .port = port, .remote = remote};
    all_ends = end;
    tri_linked_list_append(&port->ends, &end->in_port);
    return end;
}

void end_release(end_t *end)
{
    if (!end->is_released) {
        end->is_released = true;
        end->is_old = true;
        tri_linked_list_remove(&end->port->ends, &end->in_port);
    }
}

void end_set_busy(end_t *end)
{
    if (!end->is_busy) {
        end->is_busy = true;
        end->next_busy = busy_ends;
        busy_ends = end;
    }
}

void visit_ends(unsigned rank, void (*visit)(end_t *end, const void *argument),
                const void *argument)
{
    pthread_mutex_lock(&lock);
    for (const port_t *port = ports_of_rank[rank]; NULL != port; port = port->next_made) {
        FOR_EACH_END (end, port) {
            visit(end, argument);
        }
    }
    pthread_mutex_unlock(&lock);
}

void devices_advance(void)
{
    pthread_mutex_lock(&lock);
    end_t *end = busy_ends;
    busy_ends = NULL;
    for (end_t *next; NULL != end; end = next) {
        next = end->next_busy;
        end->is_busy = false;
        if (kind()->advance(end)) {
            end_set_busy(end);
        }
    }
    pthread_mutex_unlock(&lock);
}

static size_t port_ranks;

void devices_free(void)
{
    for (end_t *next; NULL != all_ends; all_ends = next) {
        next = all_ends->next_made;
        frames_free(&all_ends->posted);
        frames_free(&all_ends->answers);
        free(all_ends);
    }
    for (size_t rank = 0; rank < port_ranks; rank++) {
        for (port_t *port = ports_of_rank[rank], *next; NULL != port; port = next) {
            next = port->next_made;
            frames_free(&port->notices);
            free(port);
        }
    }
    free((void *) ports_of_rank);
    ports_of_rank = NULL;
    busy_ends = NULL;
}

/* ---- Calls down ---- */

static void locked(void (*call)(link_t *link), tri_link_t *link)
{
    pthread_mutex_lock(&lock);
    call((link_t *) link);
    pthread_mutex_unlock(&lock);
}

static void connect_to(tri_link_t *link, const tri_remote_t *remote)
{
    memcpy((void *) &((link_t *) link)->remote, remote->address, sizeof(port_t *));
    locked(kind()->connect, link);
}

static void disconnect(tri_link_t *link)
{
    const tri_context_t *context = link->worker->context;

    CHECK(context->module->component->is_closing
          || (0 == tri_link_posted_requests(link) && !context->polling));
    locked(kind()->disconnect, link);
}

static void abandon(tri_link_t *link)
{
    locked(kind()->abandon, link);
}

static protocol_step_t step_of_packet(const link_t *link, const frame_t *frame)
{
    const tri_packet_header_t *header = (const tri_packet_header_t *) frame->bytes;
    const tri_stream_t *stream = tri_stream_of(&link->core);

    if (header->token != stream->token) {
        return STEP_RELAYED;
    }
    if (sizeof(*header) == frame->length) {
        return STEP_ACK;
    }
    const unsigned record = ((const tri_record_header_t *) (header + 1))->kind;
    if (!tri_record_is_unnumbered(record) && header->sequence != stream->sent) {
        return STEP_RETRANSMISSION;
    }
    switch (record) {
    case TRI_RECORD_MESSAGE:
    case TRI_RECORD_SKIP:
        return STEP_MESSAGE;
    case TRI_RECORD_WIREUP_REQUEST:
    case TRI_RECORD_WIREUP_REPLY:
    case TRI_RECORD_WIREUP_PING:
        return STEP_WIREUP;
    case TRI_RECORD_LINK_STATUS:
        return STEP_STATUS;
    case TRI_RECORD_LINK_STOP:
        return STEP_STOP;
    case TRI_RECORD_LINK_DONE:
        return STEP_DONE;
    case TRI_RECORD_DISCONNECT:
        return STEP_DISCONNECT;
    default:
        return STEP_SOFTWARE_RMA;
    }
}

/* The frame has the pieces' bytes behind it. */
static tri_status_t post(tri_link_t *core, frame_t head, const struct iovec *iov, size_t count)
{
    link_t *link = (link_t *) core;

    pthread_mutex_lock(&lock);
    tri_status_t status = kind()->admit(link);
    if (TRI_OK == status && chance(network.refuse_percent)) {
        status = TRI_AGAIN;
    }
    if (TRI_OK == status) {
        for (size_t i = 0; i < count; i++) {
            head.length += iov[i].iov_len;
        }
        frame_t *frame = test_alloc(sizeof(*frame) + head.length);
        *frame = head;
        for (size_t i = 0, at = 0; i < count; at += iov[i++].iov_len) {
            memcpy((char *) frame->bytes + at, iov[i].iov_base, iov[i].iov_len);
        }
        note_step(TRI_REQUEST_SEND == frame->kind ? step_of_packet(link, frame) : STEP_RDMA,
                  link->end);
        kind()->post(link->end, frame);
        end_set_busy(link->end);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

static tri_status_t inject(tri_link_t *link, const void *packet, size_t length)
{
    CHECK(length <= network.inject_size);
    return post(link, (frame_t){.kind = TRI_REQUEST_SEND}, &(struct iovec){(void *) packet, length},
                1);
}

static tri_status_t send_packet(tri_link_t *link, tri_request_t *request)
{
    return post(link, (frame_t){.request = request, .kind = TRI_REQUEST_SEND}, request->iov,
                request->iov_count);
}

static tri_status_t get(tri_link_t *link, tri_transfer_t *transfer)
{
    const frame_t head = {.request = transfer->request,
                          .kind = transfer->request->kind,
                          .local = transfer->local,
                          .remote = (void *) (uintptr_t) transfer->remote};

    return post(link, head, &(struct iovec){transfer->local, transfer->size}, 1);
}

static tri_status_t put(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    *count = 1;
    return get(link, first);
}

static tri_status_t atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    return post(link,
                (frame_t){.request = transfer->request, .kind = TRI_REQUEST_ATOMIC, .step = step},
                NULL, 0);
}

static int poll_notices(tri_worker_t *core)
{
    worker_t *worker = (worker_t *) core;
    int count = 0;

    pthread_mutex_lock(&lock);
    frames_t notices = worker->port->notices;
    worker->port->notices.first = NULL;
    for (frame_t *frame; NULL != (frame = frames_take(&notices)); count++) {
        if (kind()->notice(worker, frame)) {
            const tri_lane_t lane = frame->end->lane;

            pthread_mutex_unlock(&lock);
            tri_packet_arrived(core, lane, frame->bytes, frame->length);
            pthread_mutex_lock(&lock);
        }
        free(frame);
    }
    pthread_mutex_unlock(&lock);
    return count;
}

static tri_worker_t *make_worker(tri_device_t *device, unsigned rail, unsigned index)
{
    const unsigned rank = tri_name_rank(device->component->runtime->self);
    worker_t *worker = test_alloc(sizeof(*worker));
    port_t *port = test_alloc(sizeof(*port));

    pthread_mutex_lock(&lock);
    if (NULL == ports_of_rank) {
        port_ranks = world.size;
        ports_of_rank = (port_t **) test_alloc(port_ranks * sizeof(port_t *));
    }
    *port = (port_t){ports_of_rank[rank], rank, rail, (uint16_t) (FIRST_PORT + index)};
    ports_of_rank[rank] = port;
    pthread_mutex_unlock(&lock);
    worker->port = port;
    worker->core.device = device;
    worker->core.address_length = sizeof(port_t *);
    memcpy(worker->core.address, (const void *) &port, sizeof(port_t *));
    return &worker->core;
}

static tri_worker_t *open_worker(tri_device_t *device, unsigned index)
{
    return make_worker(device, device->index, index);
}

static uint16_t tcp_port(const void *address, TRI_UNUSED size_t length)
{
    const port_t *port;

    memcpy((void *) &port, address, sizeof(port_t *));
    return port->number;
}

static tri_status_t reg(TRI_UNUSED tri_device_t *device, TRI_UNUSED void *base,
                        TRI_UNUSED size_t size, TRI_UNUSED uint32_t access, TRI_UNUSED tri_mr_t *mr)
{
    return TRI_OK;
}

static void dereg(TRI_UNUSED tri_device_t *device, TRI_UNUSED tri_mr_t *mr)
{
}

static void stop(TRI_UNUSED tri_device_t *device)
{
}

static void close_device(tri_device_t *device)
{
    TRI_FOR_EACH_WORKER (worker, device) {
        free(worker);
    }
    free(device);
}

static const tri_transport_t transport = {
    .link_size = sizeof(link_t),
    .connect = connect_to,
    .disconnect = disconnect,
    .inject = inject,
    .send = send_packet,
    .put = put,
    .get = get,
    .poll = poll_notices,
    .reg = reg,
    .dereg = dereg,
    .stop = stop,
    .close = close_device,
    .atomic = atomic,
    .open_worker = open_worker,
    .abandon = abandon,
    .tcp_port = tcp_port,
};

static void open_module(tri_component_t *component, unsigned rail)
{
    const bool is_tcp = QUEUE_PAIRS != network.kind;
    const bool is_slow = network.last_rail_is_slow && rail > 0 && rail == network.rails - 1;
    const size_t max_packet = tri_packet_size(component, network.message_size, SIZE_MAX);
    tri_device_t *device = test_alloc(sizeof(*device));

    device->transport = &transport;
    device->component = component;
    device->workers[0] = make_worker(device, rail, 0);
    device->caps = (tri_caps_t){
        .protocol = "simulated",
        .device_type = is_tcp ? TRI_DEVICE_TCP : TRI_DEVICE_RDMA,
        .ip = network_address(rail, tri_name_rank(component->runtime->self)),
        .bandwidth = is_slow ? SLOW_MBITS : FAST_MBITS,
        .max_packet = max_packet,
        .lane_packet = is_tcp ? 0 : LANE_PACKET,
        .inject_size = network.inject_size,
        .eager_limit = network.message_size,
        .batch_size = max_packet,
        .contexts = tri_max_contexts(component, SIZE_MAX),
        .atomics64 = network.has_atomics ? 1 << TRI_ATOMIC_CSWAP | 1 << TRI_ATOMIC_ADD : 0,
        .max_peers = is_tcp ? 0 : SIZE_MAX / 4,
        .can_resume = true,
        .hides_connections = is_tcp,
        .can_put = !is_tcp,
        .can_get = TCP_THAT_TELLS != network.kind,
        .can_gather = true,
        .buffers_sends = is_tcp};
    snprintf(device->caps.name, sizeof(device->caps.name), "rail%u", rail);
    CHECK_EQUAL(tri_component_add_device(component, device), TRI_OK);
}

void network_open_modules(tri_component_t *component, TRI_UNUSED const void *unused)
{
    for (unsigned rail = 0; rail < network.rails; rail++) {
        open_module(component, rail);
    }
}
