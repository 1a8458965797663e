/* SPDX-License-Identifier: BSD-3-Clause */
/* Replacing links and removing procs, on any transport. */
#ifndef TEST_LINKS_H
#define TEST_LINKS_H

#include "traffic.h"

/* The rank's streams to the peer in its first context, or NULL. */
tri_stream_set_t *set_of(unsigned rank, unsigned peer);

/* Asks for the end of the epoch in each context that has streams to the peer. */
void request_new_epoch(unsigned rank, unsigned peer);

/* Whether the rank has no link to the peer in any context, and is not about to make one. */
bool is_unlinked(unsigned rank, unsigned peer);

/* Sends enough between two ranks, both ways, to use both lanes and to be offered rings. */
void exchange_on_all_lanes(unsigned a, unsigned b);

/* Random traffic among all ranks, during which links are replaced at random. It is settled. */
void replace_links_in_traffic(uint64_t *seed, unsigned rounds);

/* The same from TEST_SEED, among three ranks. Rank 0 must have connected again. */
void check_links_are_replaced(unsigned rounds);

/* Ranks 0 and 1 talk and part, by replacement and by removal from either side and from both. After
 * each round, check_unlinked must come to hold for both. */
void part_and_meet_again(unsigned rounds, bool (*check_unlinked)(unsigned rank));

/* Rank 0 talks to each other rank, which then finalizes. The same must hold for rank 0. */
void outlive_peers(bool (*check_unlinked)(unsigned rank));

#endif
