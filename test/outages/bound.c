/* SPDX-License-Identifier: BSD-3-Clause */
/* The bound on connections, counted in the simulated device's queue pairs. */
#include "../sim/figures.h"
#include "../support/usage.h"
#include "ranks.h"

enum { BOUND = 512, EVICTED_TARGET = 256, ROUNDS_MAX = 100 };

static const network_config_t config = {.kind = QUEUE_PAIRS,
                                        .rails = 1,
                                        .message_size = 1024,
                                        .inject_size = 128,
                                        .retry_ns = 8 * SECOND};

static void send_to_all(void)
{
    for (unsigned from = 0; from < world.size; from++) {
        for (unsigned step = 1; step < world.size; step++) {
            isend(from, (from + step) % world.size, 8);
        }
    }
    RUN_UNTIL(all_completed() && traffic.arrived == traffic.sent, 20 * SECOND);
    ranks_run_for(5 * SECOND);
    CHECK(0 == ranks_errors() && ranks_counters().evictions > 0);
}

TEST(an_all_to_all_completes_with_a_bound_of_two)
{
    ranks_prepare(12, &config);
    world.settings.max_connections = 2;
    ranks_start();
    send_to_all();
    send_to_all();
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK(network_connections(rank) <= 2 && 0 == world.ranks[rank].shown);
    }
    ranks_finalize_and_finish();
}

TEST(a_refused_queue_pair_evicts_another)
{
    network_config_t small = config;

    small.queue_pairs_max = 3;
    ranks_prepare(8, &small);
    ranks_start();
    send_to_all();
    ranks_finalize_and_finish();
}

TEST(a_refused_queue_pair_is_not_blamed_on_the_cables)
{
    network_config_t small = config;

    small.queue_pairs_max = 2;
    ranks_prepare(3, &small);
    ranks_start();
    isend(0, 1, 8);
    isend(0, 2, 8);
    ranks_run_for(SECOND);
    /* It needs the bulk lane, for which there is no room. */
    isend(0, 1, 900);
    RUN_UNTIL(3 == traffic.arrived && 0 != world.ranks[0].shown, 10 * SECOND);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "no more queue pairs. It has been made again"));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "Remedy: the job goes on; run fewer ranks\n"));
    ranks_finalize_and_finish();
}

TEST(the_bound_is_exceeded_for_a_peer_that_computes)
{
    ranks_prepare(3, &config);
    world.settings.max_connections = 1;
    ranks_start();
    isend(0, 1, 8);
    ranks_run_for(SECOND);
    rank_leave_mpi(1, network_now() + 10 * SECOND);
    isend(0, 2, 8);
    RUN_UNTIL(2 == traffic.arrived, SECOND);
    CHECK_EQUAL(network_connections(0), 2);
    RUN_UNTIL(1 == network_connections(0), 11 * SECOND);
    ranks_finalize_and_finish();
}

/* ---- One rank with very many peers ---- */

/* Only the new peer and the oldest one run, and the oldest ends once it has been evicted. */
static void exchange_with(unsigned peer, size_t bound)
{
    const unsigned oldest = peer > bound ? peer - (unsigned) bound : 0;

    CHECK(world_start(peer, network_open_modules, NULL));
    traffic_begin();
    isend(0, peer, 8);
    for (unsigned round = 0; traffic.arrived < 2 || round < 2; round++) {
        CHECK(round < ROUNDS_MAX && network_connections(0) <= bound);
        if (1 == traffic.arrived && 1 == traffic.sent) {
            isend(peer, 0, 8);
        }
        progress(0);
        progress(oldest);
        progress(peer);
        network_advance(TRI_NS_PER_US);
    }
    traffic_end();
    if (0 != oldest) {
        CHECK_EQUAL(network_connections(oldest), 0);
        tri_component_close(&world.ranks[oldest].component);
    }
}

/* Returns what closing the rank gives back. */
static int64_t held_with(unsigned peers, size_t bound)
{
    ranks_prepare(1 + peers, &config);
    world.settings.max_connections = bound;
    world.settings.drain_timeout_ms = 0;
    /* OPAL keeps the name of every registration cache in a list, and searches it for each new one.
     */
    world.settings.software_rma = true;
    CHECK(world_start(0, network_open_modules, NULL));
    for (unsigned peer = 1; peer <= peers; peer++) {
        exchange_with(peer, bound);
    }
    CHECK_EQUAL(counters_of(0).evictions, peers - tri_min(peers, bound));
    CHECK(0 == world.ranks[0].errors && 0 == world.ranks[0].shown);

    const int64_t before = usage_heap();
    tri_component_close(&world.ranks[0].component);
    const int64_t held = before - usage_heap();
    traffic_begin();
    ranks_finish();
    return held;
}

TEST(one_rank_meets_very_many_peers_within_its_bound)
{
    const unsigned peers = (unsigned) tri_max(2 * (size_t) BOUND,
                                              test_setting("TEST_PEERS", 100000));
    const int64_t with_one = held_with(1, BOUND);
    const int64_t at_bound = held_with(BOUND, BOUND);
    const int64_t with_all = held_with(peers, BOUND);

    printf("one rank with %u peers, and queue pairs for at most %d\n", peers, BOUND);
    if (0 == with_one) {
        test_skip("this malloc keeps no statistics");
    }
    printf("%.0f bytes for a connected peer with a packet under way\n",
           (double) (at_bound - with_one) / (BOUND - 1));
    CHECK(figures_report("bytes for an evicted peer",
                         (double) (with_all - at_bound) / (peers - BOUND), EVICTED_TARGET));
}
