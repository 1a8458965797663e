/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a module carries a peer's traffic, and to which address. */
#ifndef TRI_ROUTE_H
#define TRI_ROUTE_H

#include "../core/types.h"

typedef struct tri_route {
    uint64_t token;
    tri_reach_t reach;
    size_t address_length;
    _Alignas(TRI_WIRE_ALIGN) uint8_t address[TRI_ADDRESS_MAX];
} tri_route_t;

/* Gives the same answer each time, and the mirror of the one that the peer gets. */
bool tri_route_find(const tri_module_t *module, tri_name_t peer, tri_route_t *route);

/* Whether the instance is the one among its rivals that carries the peer. The peer's choice is the
 * same. If none can, one that the user asked for says why. */
bool tri_route_is_ours(tri_instance_t *instance, tri_name_t peer);

#endif
