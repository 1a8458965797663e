/* SPDX-License-Identifier: BSD-3-Clause */
/* IP addresses as cards carry them, and the interfaces that hold them. */
#ifndef TRI_IP_H
#define TRI_IP_H

#include <sys/socket.h>

#include "../wire.h"

typedef struct tri_interface {
    tri_ip_t ip;
    uint32_t bandwidth; /* Mbit/s; 0 if unknown */
    bool is_loopback;
    bool is_link_local; /* IPv6 that means nothing without a zone, which peers do not share */
    bool has_carrier;
} tri_interface_t;

/* Describes the interface that holds a local address. False if it is not an IP address. */
TRI_API bool tri_interface_of(const struct sockaddr *address, tri_interface_t *interface);

socklen_t tri_ip_to_socket(const tri_ip_t *ip, uint16_t port, struct sockaddr_storage *address);
bool tri_ip_equal(const tri_ip_t *a, const tri_ip_t *b);

/* Symmetric: each must lie in the other's subnet. */
bool tri_ip_same_subnet(const tri_ip_t *a, const tri_ip_t *b);

/* A number shared by the processes that loopback and shared memory join. */
TRI_API uint64_t tri_host_id(const char *hostname);

#endif
