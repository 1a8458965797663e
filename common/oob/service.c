/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control service's listener, its endpoints, and the requests that reach them.
 *
 * Its sockets are in an epoll set of their own, which OPAL's event thread watches. So a thread that
 * must know of every request so far can serve them itself.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "../util/threads.h"
#include "oob.h"

#define TICK_NS (25 * TRI_NS_PER_MS)

/* A peer's request comes in one segment, with the connection. This is for whoever sends less. */
#define REQUEST_TIMEOUT_NS (5000 * TRI_NS_PER_MS)

enum { ACCEPTS_PER_EVENT = 64, ACCEPTS_TO_EMPTY_THE_QUEUE = 65536, PING_MAX = 65536 };

/* ---- The epoll set ---- */

tri_status_t tri_oob_watch(tri_oob_service_t *service, tri_oob_socket_t *socket, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = socket};

    if (0 == epoll_ctl(service->epoll, EPOLL_CTL_ADD, socket->descriptor, &event)) {
        return TRI_OK;
    }
    if (EEXIST == errno
        && 0 == epoll_ctl(service->epoll, EPOLL_CTL_MOD, socket->descriptor, &event)) {
        return TRI_OK;
    }
    return TRI_FAILED;
}

static void unwatch_socket(tri_oob_service_t *service, const tri_oob_socket_t *socket)
{
    (void) epoll_ctl(service->epoll, EPOLL_CTL_DEL, socket->descriptor, NULL);
}

/* A forked child may hold the socket open, so closing alone would not take it out of the set. */
void tri_oob_close_socket(tri_oob_service_t *service, tri_oob_socket_t *socket)
{
    if (socket->descriptor >= 0) {
        unwatch_socket(service, socket);
        close(socket->descriptor);
        socket->descriptor = -1;
    }
}

void tri_oob_set_timer(const tri_oob_service_t *service, uint64_t delay_ns)
{
    const struct itimerspec setting = {.it_value.tv_nsec = (long) delay_ns};

    (void) timerfd_settime(service->timer.descriptor, 0, &setting, NULL);
}

/* ---- Requests ---- */

static tri_status_t dispatch_request(tri_oob_service_t *service, const tri_oob_message_t *request,
                                     tri_oob_body_t *reply)
{
    if (TRI_OOB_PING == request->header.endpoint) {
        return TRI_OK;
    }
    if (TRI_OOB_TEST_SOCKETS == request->header.endpoint) {
        return tri_sever_dead(&request->body);
    }
    for (tri_oob_endpoint_t *each = service->endpoints; NULL != each; each = each->next) {
        if (request->header.endpoint == each->id) {
            return each->on_request(each, &request->body, reply);
        }
    }
    /* It has closed. */
    return TRI_AGAIN;
}

/* Returns whether the connection is finished with. */
static bool serve_request(tri_oob_t *oob, int socket, tri_oob_message_t *request)
{
    tri_status_t status = tri_socket_receive(socket, oob->token, request);
    tri_oob_body_t reply = {.length = 0};

    if (TRI_AGAIN == status) {
        return false;
    }
    if (TRI_FAILED == status && EPROTO != errno) {
        return true;
    }
    if (TRI_OK == status) {
        status = dispatch_request(oob->service, request, &reply);
    }
    if (TRI_FAILED == status) {
        atomic_fetch_add_explicit(&oob->dropped, 1, memory_order_relaxed);
    } else if (TRI_OK == status) {
        const tri_oob_header_t header = tri_oob_header(oob->token, request->header.endpoint,
                                                       reply.length);

        /* Closing with a ping's padding unread would reset the connection, and might lose the
         * reply. */
        (void) recv(socket, NULL, PING_MAX, MSG_TRUNC);
        (void) tri_socket_send(socket, &header, reply.bytes, reply.length);
    }
    return true;
}

static void close_inbound(tri_oob_service_t *service, tri_oob_inbound_t **slot)
{
    if (NULL != *slot) {
        tri_oob_close_socket(service, &(*slot)->socket);
        free(*slot);
        *slot = NULL;
    }
}

static void serve_inbound(tri_oob_t *oob, tri_oob_socket_t *socket)
{
    tri_oob_inbound_t *inbound = tri_container_of(socket, tri_oob_inbound_t, socket);
    tri_oob_inbound_t **slot = oob->service->inbound;

    if (serve_request(oob, socket->descriptor, &inbound->request)) {
        while (inbound != *slot) {
            slot++;
        }
        close_inbound(oob->service, slot);
    }
}

/* Returns an empty slot, or else that of the oldest connection. */
static tri_oob_inbound_t **choose_slot(tri_oob_service_t *service)
{
    tri_oob_inbound_t **oldest = service->inbound;

    for (size_t i = 0; i < TRI_OOB_INBOUND_MAX; i++) {
        if (NULL == service->inbound[i]) {
            return &service->inbound[i];
        }
        if (service->inbound[i]->deadline_ns < (*oldest)->deadline_ns) {
            oldest = &service->inbound[i];
        }
    }
    return oldest;
}

static void hold_connection(tri_oob_service_t *service, int descriptor,
                            const tri_oob_message_t *request)
{
    tri_oob_inbound_t **slot = choose_slot(service);

    close_inbound(service, slot);
    *slot = malloc(sizeof(**slot));
    if (NULL == *slot) {
        close(descriptor);
        return;
    }
    **slot = (tri_oob_inbound_t){
        {descriptor, serve_inbound}, tri_now_ns() + REQUEST_TIMEOUT_NS, *request};
    if (TRI_OK != tri_oob_watch(service, &(*slot)->socket, EPOLLIN)) {
        close_inbound(service, slot);
    }
}

static void accept_connections(tri_oob_t *oob, unsigned limit)
{
    tri_oob_service_t *service = oob->service;

    for (unsigned i = 0; i < limit; i++) {
        const int descriptor = accept4(service->listener.descriptor, NULL, NULL,
                                       SOCK_NONBLOCK | SOCK_CLOEXEC);
        tri_oob_message_t request = {.received = 0};

        if (descriptor < 0 && EAGAIN == errno) {
            return;
        }
        /* The listener is shut down, or we lack descriptors. It would stay readable meanwhile. */
        if (descriptor < 0 && (EINVAL == errno || tri_socket_error_is_shortage(errno))) {
            service->accepts_later = EINVAL != errno;
            unwatch_socket(service, &service->listener);
            return;
        }
        if (descriptor < 0) {
            continue;
        }
        if (serve_request(oob, descriptor, &request)) {
            close(descriptor);
        } else {
            hold_connection(service, descriptor, &request);
        }
    }
}

static void serve_listener(tri_oob_t *oob, TRI_UNUSED tri_oob_socket_t *socket)
{
    accept_connections(oob, ACCEPTS_PER_EVENT);
}

static void serve_timer(tri_oob_t *oob, tri_oob_socket_t *timer)
{
    tri_oob_service_t *service = oob->service;
    const uint64_t now = tri_now_ns();
    uint64_t expirations;

    if (read(timer->descriptor, &expirations, sizeof(expirations)) < 0) {
        return;
    }
    if (service->accepts_later && TRI_OK == tri_oob_watch(service, &service->listener, EPOLLIN)) {
        service->accepts_later = false;
    }
    for (size_t i = 0; i < TRI_OOB_INBOUND_MAX; i++) {
        if (NULL != service->inbound[i] && now > service->inbound[i]->deadline_ns) {
            close_inbound(service, &service->inbound[i]);
        }
    }
    tri_oob_calls_advance(oob);
}

/* The timer runs only while something has a deadline. A tick that is due already stays as it is. */
static void schedule_tick(tri_oob_service_t *service)
{
    struct itimerspec setting;
    bool has_deadlines = service->accepts_later || service->connecting > 0;

    for (size_t i = 0; i < TRI_OOB_INBOUND_MAX; i++) {
        has_deadlines = has_deadlines || NULL != service->inbound[i];
    }
    pthread_mutex_lock(&service->queue_lock);
    if (NULL != service->first_queued && service->connecting < TRI_OOB_CONNECTING_MAX) {
        tri_oob_set_timer(service, 1);
    } else if (has_deadlines && 0 == timerfd_gettime(service->timer.descriptor, &setting)
               && 0 == setting.it_value.tv_nsec) {
        tri_oob_set_timer(service, TICK_NS);
    }
    pthread_mutex_unlock(&service->queue_lock);
}

/* One event at a time, since serving one may close the socket of another. */
static void serve_events(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_oob_t *oob = argument;
    tri_oob_service_t *service = oob->service;
    struct epoll_event event;

    pthread_mutex_lock(&service->lock);
    for (int i = 0; i < ACCEPTS_PER_EVENT && 1 == epoll_wait(service->epoll, &event, 1, 0); i++) {
        tri_oob_socket_t *socket = event.data.ptr;

        socket->on_ready(oob, socket);
    }
    schedule_tick(service);
    pthread_mutex_unlock(&service->lock);
}

void tri_oob_serve(tri_oob_t *oob)
{
    tri_oob_service_t *service = oob->service;

    pthread_mutex_lock(&service->lock);
    for (size_t i = 0; i < TRI_OOB_INBOUND_MAX; i++) {
        if (NULL != service->inbound[i]) {
            serve_inbound(oob, &service->inbound[i]->socket);
        }
    }
    accept_connections(oob, ACCEPTS_TO_EMPTY_THE_QUEUE);
    schedule_tick(service);
    pthread_mutex_unlock(&service->lock);
}

/* ---- Starting and stopping ---- */

/* A fork handler takes no argument. */
static _Atomic(tri_oob_service_t *) service_of_this_process;

/* A child that outlived us would keep the port open, and peers would wait for us for ever. */
static void close_listener_in_child(void)
{
    tri_oob_service_t *service = atomic_exchange(&service_of_this_process, NULL);

    if (NULL != service) {
        close(service->listener.descriptor);
        service->listener.descriptor = -1;
    }
}

static void register_fork_handler(void)
{
    (void) pthread_atfork(NULL, NULL, close_listener_in_child);
}

/* Publishes the addresses that lead off this host and that the site lets MPI use for TCP, or else
 * loopback. */
static void list_addresses(tri_oob_service_t *service)
{
    tri_interface_t interfaces[TRI_OOB_LOCAL_IPS_MAX];
    size_t published = 0;

    service->local_ip_count = tri_interfaces_list(interfaces, tri_count_of(interfaces));
    service->hosts[0] = TRI_LOOPBACK;
    for (size_t i = 0; i < service->local_ip_count; i++) {
        const tri_interface_t *each = &interfaces[i];

        service->local_ips[i] = each->ip;
        service->is_closed_to_tcp[i] = NULL != tri_tcp_filter_reason(each->name);
        if (published < TRI_OOB_HOSTS && each->has_carrier && !each->is_loopback
            && !each->is_link_local && !service->is_closed_to_tcp[i]) {
            service->hosts[published++] = each->ip;
        }
    }
}

/* Returns the number of local addresses if it is none of them. */
static size_t find_local_ip(const tri_oob_service_t *service, const tri_ip_t *ip)
{
    size_t i = 0;

    while (i < service->local_ip_count && !tri_ip_equal(ip, &service->local_ips[i])) {
        i++;
    }
    return i;
}

bool tri_oob_is_local(const tri_oob_t *oob, const tri_ip_t *ip)
{
    return find_local_ip(oob->service, ip) < oob->service->local_ip_count;
}

bool tri_oob_is_closed_to_tcp(const tri_oob_t *oob, const tri_ip_t *ip)
{
    return tri_oob_is_local(oob, ip)
           && oob->service->is_closed_to_tcp[find_local_ip(oob->service, ip)];
}

static tri_status_t open_descriptors(tri_oob_t *oob, const tri_component_t *component,
                                     bool is_for_rdma)
{
    tri_oob_service_t *service = oob->service;

    service->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (service->epoll < 0) {
        return TRI_FAILED;
    }
    service->timer.descriptor = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (service->timer.descriptor < 0
        || TRI_OK != tri_oob_watch(service, &service->timer, EPOLLIN)) {
        return TRI_FAILED;
    }
    service->listener.descriptor = tri_socket_listen(component, is_for_rdma);
    if (service->listener.descriptor < 0) {
        return TRI_FAILED;
    }
    oob->port = tri_socket_port(service->listener.descriptor);
    if (0 == oob->port) {
        return TRI_FAILED;
    }
    return tri_oob_watch(service, &service->listener, EPOLLIN);
}

static tri_status_t start_serving(tri_oob_t *oob)
{
    tri_oob_service_t *service = oob->service;

    service->events = tri_event_thread_retain(NULL);
    if (NULL != service->events) {
        service->event = opal_event_new(service->events, service->epoll,
                                        OPAL_EV_READ | OPAL_EV_PERSIST, serve_events, oob);
    }
    if (NULL == service->event || 0 != opal_event_add(service->event, NULL)) {
        errno = ENOMEM;
        return TRI_FAILED;
    }
    return TRI_OK;
}

tri_status_t tri_oob_start(const tri_component_t *component, bool is_for_rdma)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    tri_oob_t *oob = component->oob;

    if (NULL != oob->service) {
        return TRI_OK;
    }
    oob->service = malloc(sizeof(*oob->service));
    if (NULL == oob->service) {
        return TRI_FAILED;
    }
    *oob->service = (tri_oob_service_t){.epoll = -1,
                                        .listener = {-1, serve_listener},
                                        .timer = {-1, serve_timer},
                                        .notifier.oob = oob,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .queue_lock = PTHREAD_MUTEX_INITIALIZER};
    list_addresses(oob->service);
    if (TRI_OK != open_descriptors(oob, component, is_for_rdma) || TRI_OK != start_serving(oob)) {
        const int error = errno;

        tri_oob_stop(oob);
        errno = error;
        return TRI_FAILED;
    }
    pthread_once(&once, register_fork_handler);
    atomic_store(&service_of_this_process, oob->service);
    return TRI_OK;
}

void tri_oob_explain_failure(tri_component_t *component, int error)
{
    int first;
    int last;

    if (tri_port_range(component, &first, &last) && (EADDRINUSE == error || EACCES == error)) {
        tri_skip_device(component, TRI_SKIP_ERROR, NULL, TRI_WIDEN_PORT_RANGE,
                        "no TCP port from %d to %d is free: %s",
                        first - (int) component->ports_for_btl_tcp, last, strerror(error));
        return;
    }
    if (tri_skip_for_shortage(component, TRI_NEEDS_THREAD)) {
        return;
    }
    tri_skip_device(component, TRI_SKIP_ERROR, NULL,
                    "check this host's free memory, and that it allows TCP sockets",
                    "the control port could not be opened: %s", strerror(error));
}

void tri_oob_stop(tri_oob_t *oob)
{
    tri_oob_service_t *service = oob->service;

    if (NULL == service) {
        return;
    }
    pthread_mutex_lock(&service->lock);
    tri_oob_calls_cancel(service, &service->notifier);
    pthread_mutex_unlock(&service->lock);
    tri_assert(NULL == service->endpoints && NULL == service->calls
               && NULL == service->first_queued);
    atomic_store(&service_of_this_process, NULL);
    /* This waits for a callback that is running. */
    if (NULL != service->event) {
        opal_event_free(service->event);
    }
    if (NULL != service->events) {
        tri_event_thread_release(NULL, service->events);
    }
    for (size_t i = 0; i < TRI_OOB_INBOUND_MAX; i++) {
        close_inbound(service, &service->inbound[i]);
    }
    tri_oob_close_socket(service, &service->listener);
    tri_oob_close_socket(service, &service->timer);
    if (service->epoll >= 0) {
        close(service->epoll);
    }
    free(service);
    oob->service = NULL;
    oob->port = 0;
}

void tri_oob_refuse(const tri_oob_t *oob)
{
    if (NULL != oob->service) {
        (void) shutdown(oob->service->listener.descriptor, SHUT_RDWR);
    }
}

/* ---- Endpoints ---- */

static void list_hosts(const tri_oob_t *oob, const tri_ip_t *first, tri_ip_t hosts[TRI_OOB_HOSTS])
{
    const tri_oob_service_t *service = oob->service;
    size_t count = 0;

    if (NULL != first && 0 != first->version && !tri_oob_is_closed_to_tcp(oob, first)) {
        hosts[count++] = *first;
    }
    for (size_t i = 0; i < TRI_OOB_HOSTS && count < TRI_OOB_HOSTS; i++) {
        if (0 == count || !tri_ip_equal(&hosts[0], &service->hosts[i])) {
            hosts[count++] = service->hosts[i];
        }
    }
}

tri_status_t tri_oob_open(tri_oob_endpoint_t *endpoint, tri_component_t *component,
                          const tri_ip_t *first_host, tri_oob_address_t *address)
{
    if (TRI_OK != tri_oob_start(component, true)) {
        const int error = errno;

        tri_oob_explain_failure(component, error);
        errno = error;
        return TRI_FAILED;
    }
    tri_oob_service_t *service = component->oob->service;

    pthread_mutex_lock(&service->lock);
    endpoint->oob = component->oob;
    endpoint->id = ++service->last_id;
    endpoint->next = service->endpoints;
    service->endpoints = endpoint;
    pthread_mutex_unlock(&service->lock);

    *address = (tri_oob_address_t){.port = component->oob->port, .endpoint = endpoint->id};
    list_hosts(component->oob, first_host, address->hosts);
    return TRI_OK;
}

void tri_oob_close(tri_oob_endpoint_t *endpoint)
{
    if (NULL == endpoint->oob) {
        return;
    }
    tri_oob_service_t *service = endpoint->oob->service;
    tri_oob_endpoint_t **at = &service->endpoints;

    pthread_mutex_lock(&service->lock);
    while (endpoint != *at) {
        at = &(*at)->next;
    }
    *at = endpoint->next;
    tri_oob_calls_cancel(service, endpoint);
    schedule_tick(service);
    pthread_mutex_unlock(&service->lock);
    endpoint->oob = NULL;
}
