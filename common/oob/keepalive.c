/* SPDX-License-Identifier: BSD-3-Clause */
/* Keepalive listeners and probes. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "oob.h"

enum { BACKLOG = 4096, ACCEPTS_PER_EVENT = 64, DEFER_SECONDS = 60 };

/* Accepts and closes connections that are no probes, which would otherwise fill the queue. */
static void close_connections(int socket, TRI_UNUSED short events, void *argument)
{
    const tri_listener_t *listener = argument;

    for (int i = 0; i < ACCEPTS_PER_EVENT; i++) {
        const int connection = accept4(socket, NULL, NULL, SOCK_CLOEXEC);

        if (connection < 0) {
            /* The socket is shut down, or we are out of descriptors. It would stay readable for
             * ever. */
            if (EINVAL == errno || EMFILE == errno || ENFILE == errno) {
                (void) opal_event_del(listener->event);
            }
            return;
        }
        close(connection);
    }
}

void tri_keepalive_listen(tri_listener_t *listener, const tri_ip_t *ip)
{
    const int socket = tri_tcp_socket(ip);

    if (socket < 0) {
        return;
    }
    /* A probe sends no data, so with this option it neither wakes us nor enters the queue. */
    (void) setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){DEFER_SECONDS}, sizeof(int));
    if (0 != listen(socket, BACKLOG)) {
        close(socket);
        return;
    }
    tri_listener_start(listener, socket, close_connections, listener);
}

void tri_keepalive_refuse(const tri_listener_t *listener)
{
    if (0 != listener->port) {
        (void) shutdown(listener->socket, SHUT_RDWR);
    }
}

int tri_keepalive_probe_start(const tri_ip_t *from, const tri_socket_address_t *to)
{
    struct sockaddr_storage address;
    const socklen_t length = tri_ip_to_socket(&to->ip, to->port, &address);
    const int socket = tri_tcp_socket(from);

    if (socket < 0) {
        return -1;
    }
    /* Closing then resets it, and leaves neither host any state. */
    (void) setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (0 != connect(socket, (struct sockaddr *) &address, length) && EINPROGRESS != errno) {
        const int error = errno;
        close(socket);
        errno = error;
        return -1;
    }
    return socket;
}

int tri_keepalive_probe_result(int socket)
{
    int error = 0;

    if (poll(&(struct pollfd){socket, POLLOUT, 0}, 1, 0) <= 0) {
        return EINPROGRESS;
    }
    (void) getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    /* Only a connection that was made can be reset. */
    return ECONNRESET == error || EPIPE == error ? 0 : error;
}
