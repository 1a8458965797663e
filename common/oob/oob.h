/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control service: one TCP port for each process, beside the transports. docs/dev/protocol.md
 * describes it.
 *
 * The kernel accepts a connection and its request for a process that computes, is starved or is
 * stopped, and refuses them for one that has ended. Probes rely on that alone. Calls wait for a
 * reply.
 */
#ifndef TRI_OOB_H
#define TRI_OOB_H

#include <pthread.h>

#include "../diag/diag.h"
#include "../util/ip.h"

/* ---- service.c; transport.h has the rest ---- */

enum {
    TRI_OOB_INBOUND_MAX = 64,    /* connections whose request is not whole yet */
    TRI_OOB_CONNECTING_MAX = 32, /* calls that no peer's kernel has taken yet */
    TRI_OOB_LOCAL_IPS_MAX = 64,
};

/* A request or a reply, as it arrives. */
typedef struct tri_oob_message {
    size_t received;
    tri_oob_header_t header;
    tri_oob_body_t body;
} tri_oob_message_t;

/* What each event of the service's epoll set points to. */
typedef struct tri_oob_socket {
    int descriptor; /* -1 if closed */
    void (*on_ready)(struct tri_oob *oob, struct tri_oob_socket *socket);
} tri_oob_socket_t;

typedef struct tri_oob_inbound {
    tri_oob_socket_t socket;
    uint64_t deadline_ns;
    tri_oob_message_t request;
} tri_oob_inbound_t;

/* Starts zeroed but for the token, and listens from the first tri_oob_start. */
typedef struct tri_oob {
    uint64_t token;
    uint16_t port;            /* 0 until it listens */
    _Atomic uint64_t dropped; /* requests that lacked the token or were malformed */
    struct tri_oob_service *service;
} tri_oob_t;

typedef struct tri_oob_service {
    opal_event_base_t *events;
    opal_event_t *event;
    int epoll;
    tri_oob_socket_t listener;
    tri_oob_socket_t timer;
    tri_oob_endpoint_t notifier; /* makes the calls of tri_oob_notify, and takes no requests */
    size_t local_ip_count;
    tri_ip_t local_ips[TRI_OOB_LOCAL_IPS_MAX];
    bool is_closed_to_tcp[TRI_OOB_LOCAL_IPS_MAX];
    tri_ip_t hosts[TRI_OOB_HOSTS]; /* the local addresses that we publish */

    /* This is held across the endpoints' callbacks, and guards all down to the next lock. */
    pthread_mutex_t lock;
    tri_oob_endpoint_t *endpoints;
    uint16_t last_id;
    bool accepts_later; /* accept has failed for a shortage */
    tri_oob_inbound_t *inbound[TRI_OOB_INBOUND_MAX];
    struct tri_oob_call *calls;
    size_t connecting;
    tri_ip_t last_reached;      /* on another host */
    uint64_t ping_timed_out_ns; /* 0 if none has */

    /* This guards the rest and the timer. No other lock is taken under it. */
    pthread_mutex_t queue_lock;
    struct tri_oob_call *first_queued;
    struct tri_oob_call *last_queued;
} tri_oob_service_t;

/* Listens, unless the process does already. Sets errno if it fails. Call it during init. */
tri_status_t tri_oob_start(const tri_component_t *component, bool is_for_rdma);
void tri_oob_explain_failure(tri_component_t *component, int error);

/* Close the endpoints first. */
void tri_oob_stop(tri_oob_t *oob);

/* Serves every request that the kernel has acknowledged so far, in the calling thread. */
void tri_oob_serve(tri_oob_t *oob);

/* Refuses all further connections, so that peers take us for dead. */
void tri_oob_refuse(const tri_oob_t *oob);

/* Whether this host holds the address, so that a connection to it would not leave the host. */
bool tri_oob_is_local(const tri_oob_t *oob, const tri_ip_t *ip);

/* Whether btl_tcp_if_include or btl_tcp_if_exclude forbids the interface of this local address. */
bool tri_oob_is_closed_to_tcp(const tri_oob_t *oob, const tri_ip_t *ip);

/* For call.c. Adds the socket to the epoll set, or changes its events. */
tri_status_t tri_oob_watch(tri_oob_service_t *service, tri_oob_socket_t *socket, uint32_t events);
void tri_oob_close_socket(tri_oob_service_t *service, tri_oob_socket_t *socket);

/* Needs the queue's lock. The delay is under a second. */
void tri_oob_set_timer(const tri_oob_service_t *service, uint64_t delay_ns);

/* As tri_oob_call, for a request whose outcome does not matter. It is in call.c, and needs no lock.
 */
void tri_oob_notify(tri_oob_t *oob, const tri_oob_address_t *to, uint64_t token,
                    const void *request, size_t length);

/* ---- call.c: all need the service's lock ---- */

/* Starts queued calls, and goes on with those whose attempt has run out of time. */
void tri_oob_calls_advance(tri_oob_t *oob);
void tri_oob_calls_cancel(tri_oob_service_t *service, const tri_oob_endpoint_t *endpoint);

/* ---- socket.c; transport.h has the rest ---- */

/* Each returns a non-blocking socket, or -1 with errno set. `from` may be NULL. */
int tri_socket_listen(const tri_component_t *component, bool is_for_rdma);
int tri_socket_connect(const tri_ip_t *from, const tri_socket_address_t *to);

/* For a wait without a limit: has the kernel notice if the peer's host goes. */
void tri_socket_keep_alive(int socket);

/* Returns 0 once connected, EINPROGRESS if it still may be, or else why it is not. */
int tri_socket_connect_result(int socket);

/* Writes a whole message to a new connection, whose buffer has room for it. Sets errno if it fails.
 */
tri_status_t tri_socket_send(int socket, const tri_oob_header_t *header, const void *body,
                             size_t length);

/* Reads what has come of a message. Fails with EPROTO if the header is wrong. */
tri_status_t tri_socket_receive(int socket, uint64_t token, tri_oob_message_t *message);

/* These errors say nothing about the peer. */
bool tri_socket_error_is_shortage(int error);

/*
 * ---- sever.c ----
 *
 * Neither libfabric nor UCT has a call that ends a TCP connection. These find the process's sockets
 * by their addresses, and end them under the library, which takes it for the peer's doing.
 */

/* Shuts down the connections that this process has made to a listener. What they hold still
 * leaves. */
void tri_sever_outgoing(const tri_socket_address_t *listener);

/* Resets those, and all that our own listener has accepted from the same host. */
void tri_sever_host(const tri_socket_address_t *listener, uint16_t own_port);

/* A connection is silent if the other host's kernel has ignored several retransmissions. The first
 * looks at all of the process's, and the second only at those that tri_sever_host would reset. */
bool tri_sever_has_any_silent(void);
bool tri_sever_has_silent(const tri_socket_address_t *listener, uint16_t own_port);

/* Serves a tri_socket_test_t: turns TCP's keepalive on for the same connections, so that those
 * which the other host has forgotten are reset. */
tri_status_t tri_sever_dead(const tri_oob_body_t *request);

/* ---- probe.c: a connection that its owner advances, and that needs only the peer's kernel ---- */

typedef enum tri_probe_state {
    TRI_PROBE_FAILED,
    TRI_PROBE_CONNECTING,
    TRI_PROBE_CONNECTED,    /* final if it has no request */
    TRI_PROBE_ACKNOWLEDGED, /* the peer's kernel has the whole request */
    TRI_PROBE_ANSWERED,     /* so the process is the one whose token we gave */
} tri_probe_state_t;

typedef struct tri_probe {
    /* The owner sets these. With no version in the header it sends nothing. A ping fills one frame
     * of the largest size. */
    tri_oob_header_t header;
    const void *body;

    tri_probe_state_t state;
    int error; /* if it has failed */
    int socket;
} tri_probe_t;

void tri_probe_start(tri_probe_t *probe, const tri_ip_t *from, const tri_socket_address_t *to);

/* Never waits. Returns the state. */
tri_probe_state_t tri_probe_advance(tri_probe_t *probe);
void tri_probe_close(tri_probe_t *probe);

TRI_INLINE bool tri_probe_has_request(const tri_probe_t *probe)
{
    return 0 != probe->header.version;
}

TRI_INLINE tri_oob_header_t tri_oob_header(uint64_t token, uint16_t endpoint, size_t length)
{
    return (tri_oob_header_t){token, TRI_WIRE_VERSION, endpoint, (uint16_t) length};
}

/* What a firewall must admit, for the remedy of a control port that gives no answer. */
#define TRI_OPEN_PORTS "set btl_*_port_min and btl_*_port_range to TCP ports that it admits"

#endif
