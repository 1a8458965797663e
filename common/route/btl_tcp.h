/* SPDX-License-Identifier: BSD-3-Clause */
/* When a peer's messages are left to Open MPI's own btl/tcp. */
#ifndef TRI_BTL_TCP_H
#define TRI_BTL_TCP_H

#include "paths.h"

/* Whether the module's card should offer to leave messages to btl/tcp. */
bool tri_btl_tcp_is_preferred(const tri_module_t *module);

/* btl/tcp uses every pair of interfaces that it can form, and hangs if one does not connect. This
 * says whether the paths that were chosen between two cards leave no such pair. */
bool tri_btl_tcp_would_connect(const tri_paths_t *paths, const tri_card_t *a, const tri_card_t *b);

/* The exclusivity of btl/tcp, or 0 unless it runs both here and in the peer. Call it once every BTL
 * has started. */
uint32_t tri_btl_tcp_exclusivity(tri_name_t peer);

#endif
