/* SPDX-License-Identifier: BSD-3-Clause */
#include "links.h"

enum { PACKETS_FOR_A_RING = 24 };

static tri_module_t *module_of(unsigned rank)
{
    return tri_module_of(btl_of(rank));
}

static tri_stream_t *find_messages(tri_context_t *context, unsigned peer)
{
    return tri_stream_find(context, world.ranks[peer].runtime.self);
}

tri_stream_set_t *set_of(unsigned rank, unsigned peer)
{
    tri_stream_t *messages;

    WITHIN(rank, messages = find_messages(module_of(rank)->context, peer));
    return NULL != messages ? tri_set_of(messages) : NULL;
}

void request_new_epoch(unsigned rank, unsigned peer)
{
    TRI_FOR_EACH_CONTEXT (context, module_of(rank)) {
        tri_context_lock(context);
        const tri_stream_t *messages = find_messages(context, peer);
        if (NULL != messages) {
            tri_epoch_request_end(tri_set_of(messages));
        }
        tri_context_unlock(context);
    }
}

bool is_unlinked(unsigned rank, unsigned peer)
{
    bool result = true;

    TRI_FOR_EACH_CONTEXT (context, module_of(rank)) {
        tri_context_lock(context);
        const tri_stream_t *messages = find_messages(context, peer);
        result = result && (NULL == messages || tri_set_of(messages)->is_dormant);
        tri_context_unlock(context);
    }
    return result;
}

void exchange_on_all_lanes(unsigned a, unsigned b)
{
    const size_t largest = btl_of(a)->btl_eager_limit - MESSAGE_HEADER;

    for (int i = 0; i < PACKETS_FOR_A_RING; i++) {
        isend(a, b, 8);
        isend(b, a, 8);
        settle();
    }
    isend(a, b, largest);
    isend(b, a, largest);
    settle();
}

void replace_links_in_traffic(uint64_t *seed, unsigned rounds)
{
    for (unsigned round = 0; round < rounds; round++) {
        const unsigned rank = (unsigned) random_below(seed, world.size);
        const unsigned peer = (rank + 1 + (unsigned) random_below(seed, world.size - 1))
                              % world.size;

        random_traffic(seed, (unsigned) random_below(seed, 6));
        if (0 == random_below(seed, 3)) {
            settle();
        }
        request_new_epoch(rank, peer);
        if (0 == random_below(seed, 3)) {
            request_new_epoch(peer, rank);
        }
        for (size_t steps = random_below(seed, 24); steps > 0; steps--) {
            progress(0 == random_below(seed, 2) ? rank : peer);
        }
    }
    settle();
}

void check_links_are_replaced(unsigned rounds)
{
    uint64_t seed = test_setting("TEST_SEED", 1);

    replace_links_in_traffic(&seed, rounds);
    CHECK(counters_of(0).connections > 4);
}

void part_and_meet_again(unsigned rounds, bool (*check_unlinked)(unsigned rank))
{
    for (unsigned round = 0; round < rounds; round++) {
        const bool removes[] = {0 != (round & 1), 0 != (round & 2)};

        exchange_on_all_lanes(0, 1);
        CHECK_EQUAL(set_of(0, 1)->epoch, (tri_epoch_t) round);
        for (unsigned rank = 0; rank < 2; rank++) {
            if (removes[rank]) {
                remove_endpoint(rank, 1 - rank);
            }
        }
        if (!removes[0] && !removes[1]) {
            request_new_epoch(0, 1);
        }
        PROGRESS_UNTIL(is_unlinked(0, 1) && is_unlinked(1, 0));
        for (unsigned rank = 0; rank < 2; rank++) {
            PROGRESS_UNTIL(check_unlinked(rank)
                           && removes[rank] == (NULL == set_of(rank, 1 - rank)));
            CHECK_EQUAL(module_of(rank)->peers.count, removes[rank] ? 0 : 1);
        }
    }
    settle();
}

/* Rank 0 must answer while the peer is in btl_finalize. */
static const tri_transport_t *real_transport;

static int poll_with_rank_0(tri_worker_t *worker)
{
    progress(0);
    return real_transport->poll(worker);
}

void outlive_peers(bool (*check_unlinked)(unsigned rank))
{
    for (unsigned peer = 1; peer < world.size; peer++) {
        exchange_on_all_lanes(0, peer);
        real_transport = module_of(peer)->transport;

        tri_transport_t transport = *real_transport;
        transport.poll = poll_with_rank_0;
        module_of(peer)->transport = &transport;
        tri_component_drain(&world.ranks[peer].component);
        module_of(peer)->transport = real_transport;
        PROGRESS_UNTIL(NULL == set_of(0, peer) && check_unlinked(0));
    }
    settle();
}
