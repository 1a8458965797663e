/* SPDX-License-Identifier: BSD-3-Clause */
/* The side channel's socket: datagrams between two processes, whichever network joins them. */
#ifndef TRI_SIDE_H
#define TRI_SIDE_H

#include <sys/socket.h>

#include "../wire.h"

typedef struct tri_side_sender {
    struct sockaddr_storage address;
    socklen_t length;
} tri_side_sender_t;

/* The IPv4 addresses at which other hosts may reach this one; if there are none, loopback. */
void tri_side_hosts(tri_ip_t hosts[TRI_SIDE_HOSTS]);

/* Returns a non-blocking socket, or -1 with errno set. */
TRI_API int tri_side_open(tri_side_address_t *address);

/* Sends to each of the peer's addresses. Any or all may be lost. */
TRI_API void tri_side_send(int socket, const tri_side_address_t *to, const void *datagram,
                           size_t size);

/* Returns the datagram's true length, or -1 if none waits. */
TRI_API ssize_t tri_side_receive(int socket, void *datagram, size_t size, tri_side_sender_t *from);
TRI_API void tri_side_answer(int socket, const tri_side_sender_t *to, const void *datagram,
                             size_t size);

#endif
