/* SPDX-License-Identifier: BSD-3-Clause */
/* Datagrams between two processes, over whichever network joins them, and the listeners that serve
 * sockets. */
#include <unistd.h>

#include "../util/threads.h"
#include "oob.h"

enum { INTERFACES_MAX = 64 };

/* Lists the IPv4 addresses at which other hosts may reach this one, or else loopback. */
static void list_hosts(tri_ip_t hosts[TRI_UDP_HOSTS])
{
    tri_interface_t interfaces[INTERFACES_MAX];
    const size_t count = tri_interfaces_list(interfaces, INTERFACES_MAX);

    hosts[0] = TRI_LOOPBACK;
    for (size_t i = 0, listed = 0; i < count && listed < TRI_UDP_HOSTS; i++) {
        if (4 == interfaces[i].ip.version && interfaces[i].has_carrier
            && !interfaces[i].is_loopback) {
            hosts[listed++] = interfaces[i].ip;
        }
    }
}

int tri_udp_open(tri_udp_address_t *address)
{
    const int socket = tri_udp_socket(&(tri_ip_t){.version = 4});

    if (socket >= 0) {
        address->port = tri_socket_port(socket);
        list_hosts(address->hosts);
    }
    return socket;
}

void tri_udp_send(int socket, const tri_udp_address_t *to, const void *datagram, size_t size)
{
    for (size_t i = 0; i < TRI_UDP_HOSTS && 4 == to->hosts[i].version; i++) {
        tri_udp_sender_t host;

        host.length = tri_ip_to_socket(&to->hosts[i], to->port, &host.address);
        tri_udp_reply(socket, &host, datagram, size);
    }
}

ssize_t tri_udp_receive(int socket, void *datagram, size_t size, tri_udp_sender_t *from)
{
    from->length = sizeof(from->address);
    return recvfrom(socket, datagram, size, MSG_TRUNC, (struct sockaddr *) &from->address,
                    &from->length);
}

void tri_udp_reply(int socket, const tri_udp_sender_t *to, const void *datagram, size_t size)
{
    (void) sendto(socket, datagram, size, 0, (const struct sockaddr *) &to->address, to->length);
}

void tri_listener_start(tri_listener_t *listener, int socket, tri_listener_fn_t serve,
                        void *argument)
{
    if (socket < 0) {
        return;
    }
    listener->events = tri_event_thread_retain(NULL);
    if (NULL == listener->events) {
        close(socket);
        return;
    }
    listener->socket = socket;
    listener->event = opal_event_new(listener->events, socket, OPAL_EV_READ | OPAL_EV_PERSIST,
                                     serve, argument);
    if (NULL != listener->event && 0 == opal_event_add(listener->event, NULL)) {
        listener->port = tri_socket_port(socket);
    } else {
        tri_listener_stop(listener);
    }
}

void tri_listener_stop(tri_listener_t *listener)
{
    if (NULL != listener->event) {
        opal_event_free(listener->event);
    }
    if (NULL != listener->events) {
        tri_event_thread_release(NULL, listener->events);
        close(listener->socket);
    }
    *listener = (tri_listener_t){0};
}
