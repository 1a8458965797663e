/* SPDX-License-Identifier: BSD-3-Clause */
/* IP addresses as processes publish them, and the interfaces that hold them. */
#ifndef TRI_IP_H
#define TRI_IP_H

#include <net/if.h>
#include <sys/socket.h>

#include "../wire.h"
#include "text.h"

#define TRI_LOOPBACK ((tri_ip_t){4, 8, {127, 0, 0, 1}})

typedef struct tri_interface {
    char name[IF_NAMESIZE];
    tri_ip_t ip;
    uint32_t bandwidth; /* Mbit/s; 0 if unknown */
    bool is_loopback;
    bool is_link_local; /* IPv6 that means nothing without a zone, which peers do not share */
    bool has_carrier;
} tri_interface_t;

/* Describes the interface that holds a local address. False if it is not an IP address. */
TRI_API bool tri_interface_of(const struct sockaddr *address, tri_interface_t *interface);

TRI_API socklen_t tri_ip_to_socket(const tri_ip_t *ip, uint16_t port,
                                   struct sockaddr_storage *address);
TRI_API bool tri_ip_equal(const tri_ip_t *a, const tri_ip_t *b);

/* Symmetric: each must lie in the other's subnet. */
TRI_API bool tri_ip_same_subnet(const tri_ip_t *a, const tri_ip_t *b);

/* Fills in up to `limit` of this host's addresses that are up, IPv4 first. Returns how many. */
TRI_API size_t tri_interfaces_list(tri_interface_t *interfaces, size_t limit);

/* Whether any route leads to a gateway over the interface that holds this local address. */
bool tri_ip_has_gateway(const tri_ip_t *ip);

/* An address with an optional /prefix. */
TRI_API bool tri_ip_parse(tri_word_t word, tri_ip_t *ip);
TRI_API void tri_ip_format(const tri_ip_t *ip, char *text, size_t size);

/* Returns 0 on failure, with errno set. */
TRI_API uint16_t tri_socket_port(int socket);

/* A number shared by the processes that loopback and shared memory join. */
TRI_API uint64_t tri_host_id(const char *hostname);

#endif
