/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Peers that ULFM has given up. ob1 ends their requests without waiting for us, and uses them
 * again. A callback would then end or fail a healthy request, and take our module away from its
 * peer.
 */
#ifndef TRI_LOST_H
#define TRI_LOST_H

#include <stdatomic.h>

#include "../core/op.h"

/* An instance's. It only grows, so it needs no lock. NULL is empty. */
typedef _Atomic(struct tri_lost_peer *) tri_lost_peers_t;

/* False without memory. */
TRI_COLD bool tri_lost_add(tri_lost_peers_t *lost, tri_name_t peer);

/* Removes ob1's callbacks from those of the operations that are for lost peers, by any path. */
TRI_COLD void tri_lost_mute(tri_lost_peers_t *lost, const tri_queue_t *finished);

void tri_lost_clear(tri_lost_peers_t *lost);

#endif
