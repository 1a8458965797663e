/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a module carries a peer's traffic, and to which address. */
#ifndef TRI_ROUTE_H
#define TRI_ROUTE_H

#include "../core/types.h"

typedef struct tri_route {
    uint64_t token;
    tri_reach_t reach;
    bool same_host;
    bool is_spare;    /* within a host, for windows alone: shared memory carries the messages */
    uint8_t partner;  /* the index of the peer's module */
    uint8_t contexts; /* that both may open */
    bool partner_has_atomics;
    bool partner_offers_windows;
    bool peer_prefers_tcp; /* it sends its messages by btl/tcp, so we must too */
    bool beacon_is_trusted;
    tri_beacon_address_t beacon;
    size_t address_length;
    _Alignas(TRI_WIRE_ALIGN) uint8_t address[TRI_ADDRESS_MAX];
} tri_route_t;

/* Gives the same answer each time, and the mirror of the one that the peer gets. */
bool tri_route_find(const tri_module_t *module, tri_name_t peer, tri_route_t *route);

/* The one among the instance and its rivals that carries the peer, whose choice is the same. If
 * none can, returns NULL, and an instance that the user asked for says why. */
tri_instance_t *tri_route_carrier(tri_instance_t *instance, tri_name_t peer);

#endif
