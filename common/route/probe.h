/* SPDX-License-Identifier: BSD-3-Clause */
/* The asking side of probes: which of several IP paths to a peer really connect. */
#ifndef TRI_PROBE_H
#define TRI_PROBE_H

#include "paths.h"

/*
 * Returns the pairing that both processes will use; it is empty if nothing answered.
 *
 * This waits, because r2 takes add_procs's answer as final. The wait is a round trip or two, needs
 * no MPI call from the peer, and happens once for a peer whose best path the cards leave in doubt.
 */
tri_pairing_t tri_probe(tri_instance_t *instance, tri_name_t peer, const tri_card_t *peer_card,
                        tri_paths_t *paths);

#endif
