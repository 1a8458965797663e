/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opens further contexts, and joins them to the peers' of the same index.
 *
 * A card holds only the first context's address. The side that wants another opens it and sends its
 * address in an invitation, and the other answers with its own. Then each says hello there, and
 * uses the context once that is answered. Nothing waits for any of this, so a side that cannot
 * open the context just keeps silent.
 */
#ifndef TRI_INVITE_H
#define TRI_INVITE_H

#include "../core/types.h"

/* Only the first call for a peer and index does anything. Hold no lock. */
void tri_invite(tri_peer_t *peer, unsigned index);

bool tri_invite_record_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_invite_receive(tri_conn_t *conn, const tri_record_header_t *record);

#endif
