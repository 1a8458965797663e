/* SPDX-License-Identifier: BSD-3-Clause */
/* The control service's TCP sockets, and the range of ports on which anything of ours may listen.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include "oob.h"

enum {
    FIRST_UNPRIVILEGED_PORT = 1024,
    BACKLOG = 65535, /* the kernel lowers it to net.core.somaxconn */
    DEFER_SECONDS = 60,
    KEEPALIVE_SECONDS = 10,
};

static void set_option(int socket, int level, int option, int value)
{
    (void) setsockopt(socket, level, option, &value, sizeof(value));
}

static int close_and_fail(int socket)
{
    const int error = errno;

    close(socket);
    errno = error;
    return -1;
}

static int open_socket(const tri_ip_t *ip)
{
    const int family = 4 == ip->version ? AF_INET : AF_INET6;
    const int opened = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (opened >= 0 && AF_INET6 == family) {
        set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }
    return opened;
}

static int bind_socket(int socket, const tri_ip_t *ip, uint16_t port)
{
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(ip, port, &address);

    return bind(socket, (struct sockaddr *) &address, length);
}

/* ---- Ports ---- */

bool tri_port_range(const tri_component_t *component, int *first, int *last)
{
    const int min = (int) component->settings.port_min;
    const int range = (int) component->settings.port_range;

    *first = 0 != min ? min : FIRST_UNPRIVILEGED_PORT;
    *last = 0 != range && *first + range <= UINT16_MAX ? *first + range - 1 : UINT16_MAX;
    *first += (int) component->ports_for_btl_tcp;
    return 0 != min || 0 != range;
}

static int open_bound_socket(const tri_ip_t *ip, uint16_t port, bool reuses)
{
    const int socket = open_socket(ip);

    if (socket < 0) {
        return -1;
    }
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, reuses);
    return 0 == bind_socket(socket, ip, port) ? socket : close_and_fail(socket);
}

/* A name in the abstract namespace belongs to the network namespace, as a port does, and goes with
 * its process. */
static int lock_port(uint16_t port)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    const int lock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (lock < 0) {
        return -1;
    }
    snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "trident.port.%u", port);
    return 0 == bind(lock, (struct sockaddr *) &name, sizeof(name)) ? lock : close_and_fail(lock);
}

static int reserve_port(const tri_ip_t *ip, uint16_t port, bool reuses)
{
    const int lock = lock_port(port);

    if (lock < 0) {
        return -1;
    }
    const int trial = open_bound_socket(ip, port, reuses);
    if (trial < 0) {
        return close_and_fail(lock);
    }
    close(trial);
    return lock;
}

/* The search runs downwards, since btl/tcp's runs upwards and may share the range. */
static tri_status_t reserve_in_range(const tri_component_t *component, const tri_ip_t *ip,
                                     bool reuses, tri_port_t *port)
{
    int first;
    int last;

    *port = (tri_port_t){.number = 0, .lock = -1};
    if (!tri_port_range(component, &first, &last)) {
        return TRI_OK;
    }
    errno = EADDRINUSE;
    for (int candidate = last; candidate >= first && EADDRINUSE == errno; candidate--) {
        port->lock = reserve_port(ip, (uint16_t) candidate, reuses);
        if (port->lock >= 0) {
            port->number = (uint16_t) candidate;
            return TRI_OK;
        }
    }
    return TRI_FAILED;
}

bool tri_port_may_leave_range(const tri_component_t *component, bool is_for_rdma)
{
    return component->has_btl_tcps_ports && (is_for_rdma || component->is_requested);
}

static tri_status_t reserve_in_range_or_any(const tri_component_t *component, const tri_ip_t *ip,
                                            bool reuses, bool is_for_rdma, tri_port_t *port)
{
    if (TRI_OK == reserve_in_range(component, ip, reuses, port)) {
        return TRI_OK;
    }
    return EADDRINUSE == errno && tri_port_may_leave_range(component, is_for_rdma) ? TRI_OK
                                                                                   : TRI_FAILED;
}

tri_status_t tri_port_reserve(const tri_component_t *component, const tri_ip_t *ip, bool reuses,
                              tri_port_t *port)
{
    return reserve_in_range_or_any(component, ip, reuses, false, port);
}

void tri_port_release(tri_port_t *port)
{
    if (port->lock >= 0) {
        (void) close_and_fail(port->lock);
        port->lock = -1;
    }
}

static int listen_at(const tri_component_t *component, const tri_ip_t *any, bool is_for_rdma)
{
    tri_port_t port;

    if (TRI_OK != reserve_in_range_or_any(component, any, true, is_for_rdma, &port)) {
        return -1;
    }
    int socket = open_bound_socket(any, port.number, 0 != port.number);
    if (socket >= 0) {
        /* With this option, a probe that sends nothing neither wakes us nor enters the queue. */
        set_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_SECONDS);
        if (0 != listen(socket, BACKLOG)) {
            socket = close_and_fail(socket);
        }
    }
    tri_port_release(&port);
    return socket;
}

/* One IPv6 socket takes both versions of IP. A kernel may have no IPv6. */
int tri_socket_listen(const tri_component_t *component, bool is_for_rdma)
{
    const int socket = listen_at(component, &(tri_ip_t){.version = 6}, is_for_rdma);

    if (socket < 0 && EAFNOSUPPORT == errno) {
        return listen_at(component, &(tri_ip_t){.version = 4}, is_for_rdma);
    }
    return socket;
}

/* ---- Connections ---- */

int tri_socket_connect(const tri_ip_t *from, const tri_socket_address_t *to)
{
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(&to->ip, to->port, &address);
    const int socket = open_socket(&to->ip);

    if (socket < 0) {
        return -1;
    }
    if (NULL != from) {
        set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        if (0 != bind_socket(socket, from, 0)) {
            return close_and_fail(socket);
        }
    }
    if (0 != connect(socket, (struct sockaddr *) &address, length) && EINPROGRESS != errno) {
        return close_and_fail(socket);
    }
    return socket;
}

void tri_socket_keep_alive(int socket)
{
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS / 4);
}

int tri_socket_connect_result(int socket)
{
    int error = 0;

    if (poll(&(struct pollfd){socket, POLLOUT, 0}, 1, 0) <= 0) {
        return EINPROGRESS;
    }
    (void) getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    /* Only a connection that was made can be reset. */
    return ECONNRESET == error || EPIPE == error ? 0 : error;
}

tri_status_t tri_socket_send(int socket, const tri_oob_header_t *header, const void *body,
                             size_t length)
{
    struct iovec pieces[] = {{(void *) header, sizeof(*header)}, {(void *) body, length}};
    const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = tri_count_of(pieces)};
    const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);

    if (sent >= 0 && (size_t) sent != sizeof(*header) + length) {
        errno = ENOBUFS;
        return TRI_FAILED;
    }
    return sent >= 0 ? TRI_OK : TRI_FAILED;
}

/* Reads until `end` bytes of the message have come. The piece holds those from `start` on. */
static tri_status_t receive_piece(int socket, tri_oob_message_t *message, void *piece, size_t start,
                                  size_t end)
{
    while (message->received < end) {
        const ssize_t length = recv(socket, (char *) piece + (message->received - start),
                                    end - message->received, 0);

        if (0 == length) {
            errno = ECONNRESET;
            return TRI_FAILED;
        }
        if (length < 0) {
            return EAGAIN == errno || EINTR == errno ? TRI_AGAIN : TRI_FAILED;
        }
        message->received += (size_t) length;
    }
    return TRI_OK;
}

tri_status_t tri_socket_receive(int socket, uint64_t token, tri_oob_message_t *message)
{
    const tri_oob_header_t *header = &message->header;
    const tri_status_t status = receive_piece(socket, message, &message->header, 0,
                                              sizeof(*header));

    if (TRI_OK != status) {
        return status;
    }
    if (token != header->token || TRI_WIRE_VERSION != header->version
        || header->length > TRI_OOB_BODY_MAX) {
        errno = EPROTO;
        return TRI_FAILED;
    }
    message->body.length = header->length;
    return receive_piece(socket, message, message->body.bytes, sizeof(*header),
                         sizeof(*header) + header->length);
}

bool tri_socket_error_is_shortage(int error)
{
    return EMFILE == error || ENFILE == error || ENOMEM == error || ENOBUFS == error
           || EADDRINUSE == error || EAGAIN == error;
}
