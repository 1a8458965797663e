/* SPDX-License-Identifier: BSD-3-Clause */
#include "lost.h"

#include "../core/peer.h"

typedef struct tri_lost_peer {
    struct tri_lost_peer *next;
    tri_name_t name;
} lost_peer_t;

static bool is_lost(tri_lost_peers_t *lost, tri_name_t name)
{
    const lost_peer_t *peer = atomic_load(lost);

    while (NULL != peer && name != peer->name) {
        peer = peer->next;
    }
    return NULL != peer;
}

bool tri_lost_add(tri_lost_peers_t *lost, tri_name_t peer)
{
    if (is_lost(lost, peer)) {
        return true;
    }
    lost_peer_t *added = malloc(sizeof(*added));
    if (NULL == added) {
        return false;
    }
    *added = (lost_peer_t){atomic_load(lost), peer};
    while (!atomic_compare_exchange_weak(lost, &added->next, added)) {
    }
    return true;
}

void tri_lost_mute(tri_lost_peers_t *lost, const tri_queue_t *finished)
{
    for (tri_op_t *op = finished->head; NULL != op; op = op->next) {
        if (!is_lost(lost, tri_peer_name(op->conn->peer))) {
            continue;
        }
        if (!tri_op_is_rma(op)) {
            op->des.des_cbfunc = NULL;
        } else if (TRI_RMA_FOR_MESSAGE == tri_rma_of(op)->owner) {
            tri_rma_of(op)->callback.function = NULL;
        }
    }
}

void tri_lost_clear(tri_lost_peers_t *lost)
{
    for (lost_peer_t *peer = atomic_exchange(lost, NULL), *next; NULL != peer; peer = next) {
        next = peer->next;
        free(peer);
    }
}
