/* SPDX-License-Identifier: BSD-3-Clause */
#include "side.h"

#include "ip.h"

enum { INTERFACES_MAX = 64 };

void tri_side_hosts(tri_ip_t hosts[TRI_SIDE_HOSTS])
{
    tri_interface_t interfaces[INTERFACES_MAX];
    const size_t count = tri_interfaces_list(interfaces, INTERFACES_MAX);

    hosts[0] = TRI_LOOPBACK;
    for (size_t i = 0, listed = 0; i < count && listed < TRI_SIDE_HOSTS; i++) {
        if (4 == interfaces[i].ip.version && interfaces[i].has_carrier
            && !interfaces[i].is_loopback) {
            hosts[listed++] = interfaces[i].ip;
        }
    }
}

int tri_side_open(tri_side_address_t *address)
{
    const int socket = tri_udp_socket(&(tri_ip_t){.version = 4});

    if (socket >= 0) {
        address->port = tri_socket_port(socket);
        tri_side_hosts(address->hosts);
    }
    return socket;
}

void tri_side_send(int socket, const tri_side_address_t *to, const void *datagram, size_t size)
{
    for (size_t i = 0; i < TRI_SIDE_HOSTS && 4 == to->hosts[i].version; i++) {
        tri_side_sender_t host;

        host.length = tri_ip_to_socket(&to->hosts[i], to->port, &host.address);
        tri_side_answer(socket, &host, datagram, size);
    }
}

ssize_t tri_side_receive(int socket, void *datagram, size_t size, tri_side_sender_t *from)
{
    from->length = sizeof(from->address);
    return recvfrom(socket, datagram, size, MSG_TRUNC, (struct sockaddr *) &from->address,
                    &from->length);
}

void tri_side_answer(int socket, const tri_side_sender_t *to, const void *datagram, size_t size)
{
    (void) sendto(socket, datagram, size, 0, (const struct sockaddr *) &to->address, to->length);
}
