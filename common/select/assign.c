/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Assigning equally fast cards to a host's ranks. Each rank computes the whole host's assignment
 * from the same topology and bindings, so they spread evenly without a message.
 */
#include "cards.h"

typedef struct assignment {
    tri_locality_t locality;
    size_t most;         /* cards for one rank */
    tri_share_t *shares; /* by rank */
    size_t *users;       /* by card */
} assignment_t;

static const unsigned *row_of(const tri_locality_t *locality, size_t rank)
{
    return &locality->nearness[rank * locality->card_count];
}

static unsigned best_nearness(const tri_locality_t *locality, size_t rank)
{
    size_t best = 0;

    for (size_t card = 0; card < locality->card_count; card++) {
        best = tri_max(best, row_of(locality, rank)[card]);
    }
    return (unsigned) best;
}

static size_t count_nearest(const tri_locality_t *locality, size_t rank)
{
    const unsigned best = best_nearness(locality, rank);
    size_t count = 0;

    for (size_t card = 0; card < locality->card_count; card++) {
        count += best == row_of(locality, rank)[card];
    }
    return count;
}

/* ---- With every rank's binding ---- */

/* Returns the one with the fewest users among the rank's nearest cards. */
static size_t find_least_used(const assignment_t *assignment, size_t rank)
{
    const tri_locality_t *locality = &assignment->locality;
    const unsigned best = best_nearness(locality, rank);
    size_t found = SIZE_MAX;

    for (size_t card = 0; card < locality->card_count; card++) {
        if (best == row_of(locality, rank)[card]
            && (SIZE_MAX == found || assignment->users[card] < assignment->users[found])) {
            found = card;
        }
    }
    return found;
}

static void give_card(assignment_t *assignment, size_t rank, size_t card)
{
    tri_share_t *share = &assignment->shares[rank];

    share->cards[share->count++] = card;
    assignment->users[card]++;
}

/* The ranks with the fewest nearest cards choose first, and the others then even the load out.
 * Cards that are left over go round as further rails. */
static void assign_all(assignment_t *assignment)
{
    const tri_locality_t *locality = &assignment->locality;

    for (size_t choices = 1; choices <= locality->card_count; choices++) {
        for (size_t rank = 0; rank < locality->rank_count; rank++) {
            if (0 == assignment->shares[rank].count && choices == count_nearest(locality, rank)) {
                give_card(assignment, rank, find_least_used(assignment, rank));
            }
        }
    }
    for (size_t rail = 1; rail < assignment->most; rail++) {
        for (size_t rank = 0; rank < locality->rank_count; rank++) {
            const size_t card = find_least_used(assignment, rank);

            if (0 == assignment->users[card]) {
                give_card(assignment, rank, card);
            }
        }
    }
}

/* ---- With this rank's binding alone ---- */

static size_t nth_nearest(const tri_locality_t *locality, size_t n)
{
    const unsigned best = best_nearness(locality, locality->self);
    size_t card = 0;

    for (size_t seen = 0;; card++) {
        if (best == row_of(locality, locality->self)[card] && seen++ == n) {
            return card;
        }
    }
}

/* The ranks near these cards may be consecutive, or every second or fourth one. With an even number
 * of cards the latter would all meet on a few, so each round starts one card further on. */
static void assign_by_local_rank(assignment_t *assignment)
{
    const tri_locality_t *locality = &assignment->locality;
    const size_t self = locality->self;
    const size_t nearest = tri_max(1, count_nearest(locality, self));
    const size_t for_each = tri_max(1, locality->card_count / locality->rank_count);
    const size_t rails = tri_min(tri_min(for_each, nearest), assignment->most);

    tri_assert(rails > 0);
    const size_t first = 0 == nearest % 2 ? self + self / nearest : self;
    for (size_t rail = 0; rail < rails; rail++) {
        give_card(assignment, self,
                  nth_nearest(locality, (first + rail * (nearest / rails)) % nearest));
    }
}

static void tell_runtime(tri_runtime_t *runtime, const assignment_t *assignment,
                         const tri_card_t *const *cards)
{
    for (size_t rank = 0; rank < assignment->locality.rank_count; rank++) {
        const tri_share_t *share = &assignment->shares[rank];

        for (size_t i = 0; i < share->count; i++) {
            runtime->card_assigned(runtime, (unsigned) rank, cards[share->cards[i]]->name);
        }
    }
}

tri_status_t tri_cards_assign(tri_runtime_t *runtime, const tri_card_t *const *cards, size_t count,
                              size_t most, tri_share_t *share, unsigned *nearness)
{
    assignment_t assignment = {.most = tri_max(1, tri_min(most, TRI_MAX_MODULES))};
    const tri_locality_t *locality = &assignment.locality;
    tri_status_t status = TRI_FAILED;

    /* A host with one card does not wait for the topology. */
    if (count <= 1) {
        *share = (tri_share_t){.count = 1};
        return TRI_OK;
    }
    if (TRI_OK != tri_locality_find(runtime, cards, count, &assignment.locality)) {
        return TRI_FAILED;
    }
    assignment.shares = calloc(locality->rank_count, sizeof(tri_share_t));
    assignment.users = calloc(count, sizeof(size_t));
    if (NULL != assignment.shares && NULL != assignment.users) {
        (locality->knows_others ? assign_all : assign_by_local_rank)(&assignment);
        *share = assignment.shares[locality->self];
        memcpy(nearness, row_of(locality, locality->self), count * sizeof(*nearness));
        status = TRI_OK;
    }
    if (TRI_OK == status && NULL != runtime->card_assigned && !cards[0]->is_tcp) {
        tell_runtime(runtime, &assignment, cards);
    }
    free(assignment.users);
    free(assignment.shares);
    free(locality->nearness);
    return status;
}
