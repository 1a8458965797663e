/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ways in which two cards could talk, and the choice among them. Both processes run this on
 * the same two cards in the same order, so they agree without a word.
 */
#ifndef TRI_PATHS_H
#define TRI_PATHS_H

#include "card.h"

typedef struct tri_path {
    uint8_t lower; /* module of the process with the lower name */
    uint8_t higher;
    bool over_ip; /* between two hosts, so a probe can try it */
    bool in_subnet;
    bool works;           /* true until probes say otherwise */
    uint32_t exclusivity; /* the lower of the two modules' */
    uint64_t merit;
} tri_path_t;

typedef struct tri_paths {
    size_t count;
    bool same_host;
    unsigned isolation;           /* a bit for each tri_isolation_t that separates the two */
    unsigned barriers;            /* those of them that ruled out a path */
    uint32_t clashing_packets[2]; /* lower's and higher's, of a pair that differed only in that */
    tri_path_t all[TRI_MAX_MODULES * TRI_MAX_MODULES];
} tri_paths_t;

TRI_API void tri_paths_list(tri_paths_t *paths, const tri_card_t *lower, const tri_card_t *higher);

/* The highest merit among the paths, or among those that work. 0 if there is none. */
uint64_t tri_paths_best(const tri_paths_t *paths, bool working_only);

/* Whether the cards alone leave doubt about the best path. */
TRI_API bool tri_paths_need_probes(const tri_paths_t *paths);

/* The best working paths that share no module. ob1 stripes over them. */
TRI_API tri_pairing_t tri_paths_choose(const tri_paths_t *paths);

#endif
