/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Calls: requests to a peer's control service that wait for its reply.
 *
 * A call tries the peer's addresses in turn, round after round, and gives each attempt more time in
 * each round. Only so many calls connect at once. Once a peer's kernel has taken the request, the
 * call has no deadline and no longer counts among them, so a stopped peer holds up nobody else.
 *
 * Its caller can do without a ping, so a ping is repeated only for a timeout. If one times out
 * before any call has reached another host, a firewall is likely, and for a while further pings
 * fail at once.
 */
#include <errno.h>
#include <sys/epoll.h>

#include "oob.h"

#define FIRST_ATTEMPT_NS (200 * TRI_NS_PER_MS)
#define LONGEST_ATTEMPT_NS (3200 * TRI_NS_PER_MS)
#define ROUND_PAUSE_NS (100 * TRI_NS_PER_MS)
#define PING_PAUSE_NS (60000 * TRI_NS_PER_MS)

enum { NOTIFY_TIMEOUT_MS = 1000 };

typedef enum call_state { CALL_PAUSED, CALL_CONNECTING, CALL_SENT } call_state_t;

typedef struct tri_oob_call {
    tri_oob_socket_t socket;
    struct tri_oob_call *next;
    tri_oob_endpoint_t *endpoint;
    tri_name_t peer;
    tri_oob_address_t to;
    uint64_t token;
    size_t timeout_ms;

    call_state_t state;
    size_t next_host;
    uint64_t attempt_ns;
    uint64_t started_ns; /* of this attempt or pause */
    uint64_t spent_ns;   /* on the attempts and pauses that have ended */
    int error;           /* the most telling so far */
    bool has_timed_out;  /* in this round */
    tri_oob_body_t request;
    tri_oob_message_t reply;
} call_t;

static bool is_ping(const call_t *call)
{
    return TRI_OOB_PING == call->to.endpoint;
}

static size_t count_hosts(const tri_oob_address_t *address)
{
    size_t count = 0;

    while (count < TRI_OOB_HOSTS && 0 != address->hosts[count].version) {
        count++;
    }
    return count;
}

/* The network that worked last comes first. An address that this host holds too, as a container
 * bridge's, comes last: it is the peer's only if the peer is on this host. */
static unsigned rank_host(const tri_oob_t *oob, const tri_ip_t *ip)
{
    if (tri_oob_is_local(oob, ip)) {
        return 2;
    }
    return tri_ip_same_subnet(ip, &oob->service->last_reached) ? 0 : 1;
}

static void order_hosts(const tri_oob_t *oob, tri_oob_address_t *address)
{
    const tri_oob_address_t given = *address;
    size_t count = 0;

    for (unsigned rank = 0; rank <= 2; rank++) {
        for (size_t i = 0; i < count_hosts(&given); i++) {
            if (rank == rank_host(oob, &given.hosts[i])) {
                address->hosts[count++] = given.hosts[i];
            }
        }
    }
}

static void set_state(tri_oob_service_t *service, call_t *call, call_state_t state)
{
    if (CALL_SENT == call->state) {
        service->connecting++;
    }
    if (CALL_SENT == state) {
        service->connecting--;
    }
    call->state = state;
    call->started_ns = tri_now_ns();
}

static void unlink_call(tri_oob_service_t *service, call_t *call)
{
    call_t **at = &service->calls;

    while (call != *at) {
        at = &(*at)->next;
    }
    *at = call->next;
    set_state(service, call, CALL_SENT);
    tri_oob_close_socket(service, &call->socket);
}

static void end_call(tri_oob_service_t *service, call_t *call, const char *failure)
{
    unlink_call(service, call);
    if (NULL != call->endpoint->on_reply) {
        call->endpoint->on_reply(call->endpoint, call->peer, &call->request,
                                 NULL == failure ? &call->reply.body : NULL, failure);
    }
    free(call);
}

static void fail_call(tri_oob_service_t *service, call_t *call)
{
    char failure[TRI_MESSAGE_TEXT_MAX / 2];
    tri_shortage_t shortage;

    if (tri_socket_error_is_shortage(call->error) && tri_lacks_descriptors(1, &shortage)) {
        snprintf(failure, sizeof(failure), "%s" TRI_REMEDY "%s", shortage.cause, shortage.remedy);
    } else if (ENOMEM == call->error || ENOBUFS == call->error) {
        snprintf(failure, sizeof(failure),
                 "out of memory for a call to its control port (%s)" TRI_REMEDY TRI_FREE_MEMORY,
                 strerror(call->error));
    } else if (ECONNREFUSED == call->error || ECONNRESET == call->error) {
        snprintf(failure, sizeof(failure),
                 "its control port, TCP port %u, refused the connection; the peer may have ended",
                 call->to.port);
    } else {
        snprintf(failure, sizeof(failure),
                 "its control port, TCP port %u, did not answer within %zu ms "
                 "(btl_*_connect_timeout): %s" TRI_REMEDY
                 "check the network between the hosts; behind a firewall, " TRI_OPEN_PORTS,
                 call->to.port, call->timeout_ms, strerror(call->error));
    }
    end_call(service, call, failure);
}

/* The time for which this whole process was stopped does not count against the peer. */
static void end_attempt(tri_oob_service_t *service, call_t *call, int error)
{
    const bool is_own_host = 0 != call->next_host && 0 != call->error
                             && tri_oob_is_local(call->endpoint->oob,
                                                 &call->to.hosts[call->next_host - 1]);

    call->spent_ns += tri_min(tri_now_ns() - call->started_ns, 2 * call->attempt_ns);
    if (0 != error && !is_own_host && (ETIMEDOUT != error || 0 == call->error)) {
        call->error = error;
    }
    call->has_timed_out = call->has_timed_out || ETIMEDOUT == error;
    tri_oob_close_socket(service, &call->socket);
}

static tri_status_t start_attempt(tri_oob_service_t *service, call_t *call)
{
    const tri_socket_address_t to = {call->to.port, call->to.hosts[call->next_host++]};

    set_state(service, call, CALL_CONNECTING);
    call->reply.received = 0;
    call->socket.descriptor = tri_socket_connect(NULL, &to);
    if (call->socket.descriptor < 0 || TRI_OK != tri_oob_watch(service, &call->socket, EPOLLOUT)) {
        end_attempt(service, call, errno);
        return TRI_FAILED;
    }
    return TRI_OK;
}

/* Tries the next address. After the last, it pauses or gives up. */
static void try_next_host(tri_oob_service_t *service, call_t *call)
{
    while (call->next_host < count_hosts(&call->to)) {
        if (TRI_OK == start_attempt(service, call)) {
            return;
        }
    }
    if (is_ping(call) && !call->has_timed_out) {
        fail_call(service, call);
        return;
    }
    if (call->spent_ns >= call->timeout_ms * TRI_NS_PER_MS) {
        if (is_ping(call)) {
            service->ping_timed_out_ns = tri_now_ns();
        }
        fail_call(service, call);
        return;
    }
    call->has_timed_out = false;
    call->next_host = 0;
    call->attempt_ns = tri_min(2 * call->attempt_ns, LONGEST_ATTEMPT_NS);
    set_state(service, call, CALL_PAUSED);
}

static int send_request(tri_oob_service_t *service, call_t *call)
{
    const tri_oob_header_t header = tri_oob_header(call->token, call->to.endpoint,
                                                   call->request.length);
    const int error = tri_socket_connect_result(call->socket.descriptor);

    if (0 != error) {
        return error;
    }
    if (TRI_OK
            != tri_socket_send(call->socket.descriptor, &header, call->request.bytes, header.length)
        || TRI_OK != tri_oob_watch(service, &call->socket, EPOLLIN)) {
        return errno;
    }
    tri_socket_keep_alive(call->socket.descriptor);
    set_state(service, call, CALL_SENT);
    return EINPROGRESS;
}

static int receive_reply(call_t *call)
{
    const tri_status_t status = tri_socket_receive(call->socket.descriptor, call->token,
                                                   &call->reply);

    if (TRI_AGAIN == status) {
        return EINPROGRESS;
    }
    return TRI_OK == status ? 0 : errno;
}

static void serve_call(tri_oob_t *oob, tri_oob_socket_t *socket)
{
    tri_oob_service_t *service = oob->service;
    call_t *call = tri_container_of(socket, call_t, socket);
    const int error = CALL_SENT == call->state ? receive_reply(call) : send_request(service, call);

    if (0 == error) {
        const tri_ip_t *reached = &call->to.hosts[call->next_host - 1];

        if (!tri_oob_is_local(oob, reached)) {
            service->last_reached = *reached;
        }
        end_call(service, call, NULL);
    } else if (EINPROGRESS != error) {
        end_attempt(service, call, error);
        try_next_host(service, call);
    }
}

static call_t *take_queued_call(tri_oob_service_t *service)
{
    pthread_mutex_lock(&service->queue_lock);
    call_t *call = service->first_queued;
    if (NULL != call) {
        service->first_queued = call->next;
    }
    pthread_mutex_unlock(&service->queue_lock);
    return call;
}

static bool is_overdue(const call_t *call, uint64_t now)
{
    const uint64_t limit = CALL_PAUSED == call->state ? ROUND_PAUSE_NS : call->attempt_ns;

    return CALL_SENT != call->state && now > call->started_ns + limit;
}

static bool pings_are_paused(const tri_oob_service_t *service, uint64_t now)
{
    return 0 == service->last_reached.version && 0 != service->ping_timed_out_ns
           && now < service->ping_timed_out_ns + PING_PAUSE_NS;
}

void tri_oob_calls_advance(tri_oob_t *oob)
{
    tri_oob_service_t *service = oob->service;
    const uint64_t now = tri_now_ns();

    for (call_t *call = service->calls, *next; NULL != call; call = next) {
        next = call->next;
        if (is_overdue(call, now)) {
            end_attempt(service, call, CALL_PAUSED == call->state ? 0 : ETIMEDOUT);
            try_next_host(service, call);
        }
    }
    while (service->connecting < TRI_OOB_CONNECTING_MAX) {
        call_t *call = take_queued_call(service);

        if (NULL == call) {
            return;
        }
        call->next = service->calls;
        service->calls = call;
        service->connecting++;
        if (is_ping(call) && pings_are_paused(service, now)) {
            end_call(service, call, "an earlier ping has timed out");
        } else {
            order_hosts(oob, &call->to);
            try_next_host(service, call);
        }
    }
}

tri_status_t tri_oob_call(tri_oob_endpoint_t *endpoint, tri_name_t peer,
                          const tri_oob_address_t *to, uint64_t token, const void *request,
                          size_t length, size_t timeout_ms)
{
    tri_oob_service_t *service = endpoint->oob->service;
    call_t *call = malloc(sizeof(*call));

    tri_assert(length <= TRI_OOB_BODY_MAX);
    if (NULL == call) {
        return TRI_FAILED;
    }
    *call = (call_t){.socket = {-1, serve_call},
                     .endpoint = endpoint,
                     .peer = peer,
                     .to = *to,
                     .token = token,
                     .timeout_ms = timeout_ms,
                     .attempt_ns = FIRST_ATTEMPT_NS,
                     .request.length = length};
    memcpy(call->request.bytes, request, length);

    pthread_mutex_lock(&service->queue_lock);
    if (NULL == service->first_queued) {
        service->first_queued = call;
        tri_oob_set_timer(service, 1);
    } else {
        service->last_queued->next = call;
    }
    service->last_queued = call;
    pthread_mutex_unlock(&service->queue_lock);
    return TRI_OK;
}

void tri_oob_notify(tri_oob_t *oob, const tri_oob_address_t *to, uint64_t token,
                    const void *request, size_t length)
{
    (void) tri_oob_call(&oob->service->notifier, 0, to, token, request, length, NOTIFY_TIMEOUT_MS);
}

void tri_oob_calls_cancel(tri_oob_service_t *service, const tri_oob_endpoint_t *endpoint)
{
    for (call_t *call = service->calls, *next; NULL != call; call = next) {
        next = call->next;
        if (endpoint == call->endpoint) {
            unlink_call(service, call);
            free(call);
        }
    }
    pthread_mutex_lock(&service->queue_lock);
    for (call_t **at = &service->first_queued; NULL != *at;) {
        call_t *call = *at;

        if (endpoint == call->endpoint) {
            *at = call->next;
            free(call);
        } else {
            service->last_queued = call;
            at = &call->next;
        }
    }
    pthread_mutex_unlock(&service->queue_lock);
}
