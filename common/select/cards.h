/* SPDX-License-Identifier: BSD-3-Clause */
/* What cards.c, assign.c and locality.c share. transport.h has the calls for transports. */
#ifndef TRI_CARDS_H
#define TRI_CARDS_H

#include "../transport.h"

/* ---- locality.c: how near a host's ranks are to its cards ---- */

/* Sets opal_hwloc_topology unless it is set. Returns whether there is one. */
TRI_API bool tri_topology_load(bool has_launcher);

/* A higher value is nearer. Only the values of one rank can be compared. */
typedef struct tri_locality {
    size_t rank_count;
    size_t self;
    size_t card_count;
    bool knows_others;  /* if not, every rank has the values of this one */
    unsigned *nearness; /* a row for each rank, for the caller to free */
} tri_locality_t;

/* This loads OPAL's topology. Without one, all cards are equally near. Fails without memory. */
tri_status_t tri_locality_find(tri_runtime_t *runtime, const tri_card_t *const *cards, size_t count,
                               tri_locality_t *locality);

/* ---- assign.c: which of several equally fast cards are a rank's own ---- */

typedef struct tri_share {
    size_t count;
    size_t cards[TRI_MAX_MODULES]; /* the first is for small messages */
} tri_share_t;

/* Gives this rank from one to `most` cards, and its nearness to each of all. Fails without memory.
 */
tri_status_t tri_cards_assign(tri_runtime_t *runtime, const tri_card_t *const *cards, size_t count,
                              size_t most, tri_share_t *share, unsigned *nearness);

#endif
