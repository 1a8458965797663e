/* SPDX-License-Identifier: BSD-3-Clause */
/* When traffic leaves a rail, returns to it, or gives up. All times are simulated. */
#include "opal/mca/common/trident/proto/recovery.h"
#include "ranks.h"

#define FOR_EACH_KIND(kind) for (network_kind_t(kind) = 0; (kind) < NETWORK_KINDS; (kind)++)

static void prepare(network_kind_t kind, unsigned rails, unsigned size)
{
    ranks_prepare(size, &(network_config_t){.kind = kind,
                                            .rails = rails,
                                            .message_size = 4096,
                                            .inject_size = 128,
                                            .refuses_second_socket = TCP_THAT_HIDES == kind,
                                            .retry_ns = 8 * SECOND});
}

static void send_from(unsigned from, unsigned to)
{
    network_caller = from;
    isend(from, to, 8);
}

static void exchange_within(uint64_t ns)
{
    send_from(0, 1);
    send_from(1, 0);
    RUN_UNTIL(traffic.arrived == traffic.sent, ns);
}

static void start(network_kind_t kind, unsigned rails)
{
    prepare(kind, rails, 2);
    ranks_start();
    exchange_within(SECOND);
    ranks_run_for(SECOND);
}

static void finish_without_errors(void)
{
    CHECK_EQUAL(ranks_errors(), 0);
    ranks_finalize_and_finish();
}

static void silence_first_rail(void)
{
    network_silence(0, 0, 1);
    network_silence(0, 1, 0);
}

static void mend_first_rail(void)
{
    network_mend(0, 0, 1);
    network_mend(0, 1, 0);
}

TEST(traffic_leaves_a_silent_rail_within_two_seconds)
{
    FOR_EACH_KIND (kind) {
        for (unsigned directions = 1; directions <= 3; directions++) {
            start(kind, 2);
            for (unsigned from = 0; from < 2; from++) {
                if (directions >> from & 1) {
                    network_silence(0, from, 1 - from);
                }
            }
            exchange_within(2 * SECOND);
            ranks_run_for(10 * SECOND);
            CHECK_EQUAL(ranks_counters().failovers, 2);
            CHECK(1 == world.ranks[0].shown && 1 == world.ranks[1].shown);
            finish_without_errors();
        }
    }
}

TEST(a_send_fails_over_while_its_sender_computes)
{
    FOR_EACH_KIND (kind) {
        start(kind, 2);
        silence_first_rail();
        send_from(0, 1);
        rank_leave_mpi(0, UINT64_MAX);
        RUN_UNTIL(traffic.arrived == traffic.sent, 2 * SECOND);
        finish_without_errors();
    }
}

TEST(a_peer_that_computes_causes_no_failover)
{
    FOR_EACH_KIND (kind) {
        start(kind, 2);
        rank_leave_mpi(1, network_now() + 60 * SECOND);
        send_from(0, 1);
        RUN_UNTIL(traffic.arrived == traffic.sent, 61 * SECOND);
        CHECK(0 == ranks_counters().failovers && 0 == ranks_counters().retransmissions);
        CHECK_EQUAL(world.ranks[0].shown, 0);
        finish_without_errors();
    }
}

/* A status request on the other lane would overtake the packets, and make them look lost. */
TEST(a_slow_carrier_causes_no_retransmission)
{
    ranks_prepare(2, &(network_config_t){.rails = 2,
                                         .message_size = 4096,
                                         .bulk_pause_ns = 3 * SECOND,
                                         .retry_ns = 8 * SECOND});
    ranks_start();
    silence_first_rail();
    exchange_within(5 * SECOND);
    ranks_run_for(SECOND);

    const uint64_t before = ranks_counters().retransmissions;
    for (unsigned i = 0; i < 3; i++) {
        isend(0, 1, 4000);
        RUN_UNTIL(traffic.arrived == traffic.sent, 4 * SECOND);
    }
    CHECK_EQUAL(ranks_counters().retransmissions, before);
    finish_without_errors();
}

/* Returns how long the rail had to work before traffic was back on it. */
static uint64_t flap(void)
{
    silence_first_rail();
    exchange_within(2 * SECOND);
    ranks_run_for(SECOND);
    mend_first_rail();

    const uint64_t mended_at = network_now();
    const uint64_t before = ranks_counters().reconnections;
    RUN_UNTIL(ranks_counters().reconnections == before + 2, 100 * SECOND);

    const uint64_t pause = network_now() - mended_at;
    exchange_within(SECOND);
    ranks_run_for(SECOND);
    return pause;
}

TEST(a_rail_that_flaps_is_left_alone_for_longer_each_time)
{
    FOR_EACH_KIND (kind) {
        start(kind, 2);
        for (uint64_t least = SECOND; least <= 16 * SECOND; least *= 2) {
            const uint64_t pause = flap();

            CHECK(pause >= least && pause < least + SECOND);
        }
        ranks_run_for(130 * SECOND);
        CHECK(flap() < 2 * SECOND);
        finish_without_errors();
    }
}

TEST(a_return_counts_although_the_rail_failed_before_its_first_link)
{
    FOR_EACH_KIND (kind) {
        prepare(kind, 2, 2);
        ranks_start();
        silence_first_rail();
        exchange_within(5 * SECOND);
        RUN_UNTIL(2 == ranks_counters().failovers, SECOND);
        mend_first_rail();
        RUN_UNTIL(2 == ranks_counters().reconnections, 10 * SECOND);
        exchange_within(SECOND);
        finish_without_errors();
    }
}

TEST(the_only_link_may_return_until_the_timeout)
{
    FOR_EACH_KIND (kind) {
        start(kind, 1);
        silence_first_rail();
        network_reset(0, 0, 1);
        send_from(0, 1);
        ranks_run_for(28 * SECOND);
        mend_first_rail();
        RUN_UNTIL(traffic.arrived == traffic.sent, 3 * SECOND);
        exchange_within(SECOND);
        finish_without_errors();
    }
}

TEST(a_path_that_stays_down_is_an_error_at_the_timeout)
{
    FOR_EACH_KIND (kind) {
        for (unsigned rails = 1; rails <= 2; rails++) {
            start(kind, rails);
            for (unsigned rail = 0; rail < rails; rail++) {
                network_silence(rail, 0, 1);
            }
            send_from(0, 1);
            ranks_run_for(29 * SECOND);
            CHECK_EQUAL(ranks_errors(), 0);
            RUN_UNTIL(world.ranks[0].errors > 0, 3 * SECOND);
            CHECK(NULL != strstr(world.ranks[0].first_error, "gave no answer within"));
            ranks_finalize_and_finish();
        }
    }
}

/* The links of a set that recovers carry nothing, so no packet shows that the socket is dead. */
TEST(a_get_on_a_socket_that_the_peer_has_forgotten_does_not_stall_a_recovery)
{
    for (unsigned rails = 1; rails <= 2; rails++) {
        start(TCP_THAT_HIDES, rails);
        network_caller = 0;
        transfer(0, 1, false, 64 * TRI_KIB);
        rank_take_turn(0);
        network_advance(MS);
        silence_first_rail();
        network_reset(0, 1, 0);
        mend_first_rail();

        tri_stream_set_t *set = tri_set_of(endpoint_of(0, 1)->messages);
        WITHIN(0, CHECK(tri_set_has_posted_requests(set)));
        WITHIN(0, CHECK(tri_recovery_begin(set, "a post has failed")));
        RUN_UNTIL(all_completed(), 5 * SECOND);
        finish_without_errors();
    }
}

TEST(a_dead_process_is_reported_long_before_the_timeout)
{
    FOR_EACH_KIND (kind) {
        start(kind, 2);
        rank_kill(1);
        send_from(0, 1);
        RUN_UNTIL(world.ranks[0].errors > 0, 15 * SECOND);
        CHECK(&world.ranks[1].proc == world.ranks[0].blamed);
        CHECK(0 == ranks_counters().failovers && 1 == world.ranks[0].shown);
        ranks_finalize_and_finish();
    }
}

TEST(a_close_does_not_wait_for_a_relayed_peer_that_has_ended)
{
    FOR_EACH_KIND (kind) {
        start(kind, 2);
        silence_first_rail();
        exchange_within(2 * SECOND);
        ranks_run_for(SECOND);
        send_from(0, 1);
        RUN_UNTIL(traffic.arrived == traffic.sent, SECOND);
        rank_kill(1);
        rank_finalize(0);
        RUN_UNTIL(rank_has_finalized(0), 2 * SECOND);
        CHECK_EQUAL(world.ranks[0].shown, 1);
        finish_without_errors();
    }
}

/* ---- Threads that run at once ---- */

enum { THREADS = 4, RANKS = 3, STEPS = 3000, STEPS_OF_OUTAGE = 750 };

static void *send_through_outages(void *index)
{
    const size_t thread = (size_t) (uintptr_t) index;
    uint64_t dice = thread + 1;

    for (unsigned step = 0; step < STEPS; step++) {
        const unsigned from = (unsigned) random_below(&dice, RANKS);

        if (0 == step % 8) {
            isend(from, (from + 1 + (unsigned) random_below(&dice, RANKS - 1)) % RANKS,
                  random_below(&dice, 3000));
        }
        if (0 == thread && STEPS_OF_OUTAGE == step % (2 * STEPS_OF_OUTAGE)) {
            silence_first_rail();
        } else if (0 == thread && 2 * STEPS_OF_OUTAGE - 1 == step % (2 * STEPS_OF_OUTAGE)) {
            mend_first_rail();
        } else if (1 == thread && 0 == step % 400) {
            network_reset(0, from, (from + 1) % RANKS);
        }
        progress(from);
        network_advance(2 * MS);
    }
    return NULL;
}

TEST(threads_send_at_once_through_outages)
{
    opal_set_using_threads(true);
    prepare(QUEUE_PAIRS, 2, RANKS);
    world.settings.contexts = 2;
    world.settings.max_connections = 1;
    /* A thread may lose its processor while the others run the clock. */
    world.settings.peer_timeout_ms = 600000;
    ranks_start();
    run_threads(THREADS, send_through_outages);
    RUN_UNTIL(all_completed() && traffic.arrived == traffic.sent, 100 * SECOND);
    CHECK(ranks_counters().retransmissions > 0);
    finish_without_errors();
}
