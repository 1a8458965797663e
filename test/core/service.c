/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The service thread, buffered sends, and learning when to hold. ThreadSanitizer runs the cases
 * whose names start "service". Where the thread is asleep (fixture.h), a case does its work by
 * hand.
 */
#include <unistd.h>

#include "../support/rlimits.h"
#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"

static const memory_config_t socket_like = {SOCKET_LIKE};

static tri_context_t *context_of(unsigned rank)
{
    return tri_module_of(btl_of(rank))->context;
}

static void start_awake(unsigned size, const memory_config_t *config, size_t gap_us)
{
    prepare(size);
    world.settings.coalesce_gap_us = gap_us;
    world_start_all(memory_open_modules, config);
    connect_pair();
}

/* Rank 0 stays outside MPI. */
static void receive_everything(void)
{
    for (const uint64_t limit = world_deadline(); traffic.arrived < traffic.sent; progress(1)) {
        CHECK(tri_now_ns() < limit);
    }
}

static void send_burst(size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        isend(0, 1, size);
    }
}

static void check_held_messages_leave(void)
{
    start_awake(2, &socket_like, TRI_HOLD_LIMIT_US);
    for (size_t count = 2; count < 40; count += 3) {
        send_burst(count, 8 * count);
        const size_t completed = traffic.completed;
        receive_everything();
        CHECK_EQUAL(traffic.completed, completed);
        settle();
    }
    finish();
}

TEST(service_posts_held_messages_and_calls_nobody_back)
{
    check_held_messages_leave();
    opal_set_using_threads(true);
    check_held_messages_leave();
}

TEST(service_posts_a_backlog_when_there_is_room)
{
    const memory_config_t config = {SOCKET_LIKE, .refuse_percent = 60, .lane_packet = 4096,
                                    .connect_polls = 4};

    start_awake(2, &config, 50);
    send_burst(300, 8);
    send_burst(300, 6000);
    receive_everything();
    settle();
    finish();
}

/* The ranks pause at random, so the thread cuts in at every kind of moment. */
TEST(service_takes_turns_with_a_rank_that_has_no_locks)
{
    const memory_config_t configs[] = {
        {SOCKET_LIKE, .refuse_percent = 30, .reorder = true, .connect_polls = 3},
        {.inject_size = 128,
         .lane_packet = 512,
         .refuse_percent = 30,
         .rdma = true,
         .registered_buffers = true},
        {.inject_size = 512, .refuse_percent = 30, .shares_memory = true}};
    uint64_t seed = test_setting("TEST_SEED", 1);

    for (size_t i = 0; i < 2 * tri_count_of(configs); i++) {
        prepare(4);
        world.settings.coalesce_gap_us = i % 2 ? TRI_HOLD_LIMIT_US : 50;
        world.settings.contexts = 1 + i % 2;
        world_start_all(memory_open_modules, &configs[i / 2]);
        for (int round = 0; round < 200; round++) {
            random_traffic(&seed, 15);
            usleep((useconds_t) random_below(&seed, 1500));
        }
        settle();
        finish();
    }
}

TEST(nothing_is_held_or_buffered_without_membarrier)
{
    deny_membarrier();
    start(2, &socket_like);
    connect_pair();
    send_burst(20, 8);
    progress(1);
    CHECK_EQUAL(traffic.arrived, traffic.sent);
    send_burst(100, 3000);
    settle();
    CHECK_EQUAL(counters_of(0).buffered_sends, 0);
    finish();
}

TEST(an_exchange_of_single_messages_never_sets_the_timer)
{
    start(2, &socket_like);
    for (unsigned i = 0; i < 100; i++) {
        isend(i % 2, 1 - i % 2, 8);
        settle();
    }
    CHECK(NULL == context_of(0)->service.event && NULL == context_of(1)->service.event);
    finish();
}

TEST(bursts_share_one_setting_of_the_timer)
{
    uint64_t deadline = 0;

    start(2, &socket_like);
    connect_pair();
    for (int i = 0; i < 100; i++) {
        send_burst(8, 8);
        CHECK(tri_context_service_is(context_of(0), TRI_SERVICE_DUE));
        CHECK(0 == i || deadline == context_of(0)->service.deadline_ns);
        deadline = context_of(0)->service.deadline_ns;
        settle();
        CHECK(tri_context_service_is(context_of(0), TRI_SERVICE_IDLE));
    }
    finish();
}

/* Blocking sends, until one has to wait. Returns the bytes of those that did not. */
static size_t send_until_one_waits(unsigned to, size_t size)
{
    for (size_t bytes = 0;; bytes += size) {
        const message_t *message = isend(0, to, size);

        for (int i = 0; i < 5 && 0 == message->completions; i++) {
            progress(0);
        }
        if (0 == message->completions) {
            return bytes;
        }
    }
}

TEST(buffered_sends_complete_without_the_receiver_and_leave_without_the_sender)
{
    const memory_config_t configs[] = {
        {SOCKET_LIKE},
        {SOCKET_LIKE, .registered_buffers = true, .no_coalescing = true},
        {SOCKET_LIKE, .refuse_percent = 50}};
    static const size_t sizes[] = {100, 1024, 3000, 16000};

    for (size_t i = 0; i < tri_count_of(configs) * tri_count_of(sizes); i++) {
        memory_config_t config = configs[i / tri_count_of(sizes)];

        start(2, &config);
        connect_pair();
        config.refuse_percent *= 2;
        const size_t bytes = send_until_one_waits(1, sizes[i % tri_count_of(sizes)]);
        CHECK(bytes >= TRI_MIB && bytes <= world.settings.buffer_limit);

        const uint64_t memory = counters_of(0).memory;
        const size_t completed = traffic.completed;
        config.refuse_percent /= 2;
        for (int round = 0; traffic.arrived < completed; round++) {
            CHECK(round < 100000);
            progress(1);
            tri_service_run(context_of(0));
        }
        CHECK(counters_of(0).memory <= memory && completed == traffic.completed);
        settle();
        PROGRESS_UNTIL(0 == context_of(0)->service.buffered_bytes);
        finish();
    }
}

TEST(a_long_stream_of_large_messages_is_not_copied_until_it_is_broken)
{
    const memory_config_t config = {SOCKET_LIKE, .message_size = 64 * TRI_KIB};
    uint64_t buffered = 0;

    start(2, &config);
    connect_pair();
    for (int window = 0; window < 10; window++) {
        buffered = counters_of(0).buffered_sends;
        send_burst(40, 40000);
        settle();
    }
    CHECK(buffered > 0 && buffered == counters_of(0).buffered_sends);
    connect_pair();
    CHECK(send_until_one_waits(1, 40000) >= TRI_MIB);
    settle();
    finish();
}

static bool large_send_extends_the_timer(void)
{
    context_of(0)->service.deadline_ns = 1;
    isend(0, 1, 40000);
    return 1 != context_of(0)->service.deadline_ns;
}

/* A producer may post for a long time without a poll, while earlier data lies in the library. */
TEST(large_packets_push_the_timer_back_once_between_polls)
{
    const memory_config_t config = {SOCKET_LIKE, .message_size = 64 * TRI_KIB};

    start(2, &config);
    connect_pair();
    send_burst(4, 40000);
    for (int round = 0; round < 2; round++) {
        progress(0);
        CHECK(large_send_extends_the_timer());
        CHECK(!large_send_extends_the_timer());
    }
    settle();
    finish();
}

TEST(buffered_sends_to_many_slow_peers_take_bounded_memory)
{
    enum { PEERS = 15 };

    start(1 + PEERS, &socket_like);
    for (unsigned peer = 1; peer <= PEERS; peer++) {
        (void) send_until_one_waits(peer, 1200);
    }
    CHECK(context_of(0)->service.buffered_bytes >= TRI_BUFFERED_BYTES_MAX);
    CHECK(counters_of(0).memory < TRI_BUFFERED_BYTES_MAX + TRI_BUFFERED_BYTES_MAX / 8);
    settle();
    finish();
}

static void answer_after_the_drain_timeout(tri_context_t *context)
{
    static uint64_t start_ns;

    start_ns = 0 != start_ns ? start_ns : tri_now_ns();
    if (context == context_of(0) && tri_now_ns() - start_ns > 20 * TRI_NS_PER_MS) {
        progress(1);
    }
}

TEST(finalize_never_gives_up_on_buffered_sends)
{
    start(2, &socket_like);
    connect_pair();
    send_burst(300, 3000);
    progress(0);
    progress(0);
    CHECK(all_completed());
    world.ranks[0].component.settings.drain_timeout_ms = 1;
    memory_poll_hook = answer_after_the_drain_timeout;
    btl_of(0)->btl_finalize(btl_of(0));
    memory_poll_hook = NULL;
    receive_everything();
    finish();
}

/* Rank 0 has left MPI. Its service thread runs only when it has asked to. */
static void run_service_until_arrival(const message_t *message)
{
    for (int round = 0; 0 == message->arrivals; round++) {
        CHECK(round < 100000);
        progress(1);
        tri_service_run(context_of(0));
    }
}

TEST(arrivals_are_kept_within_a_bound_and_strand_no_send)
{
    enum { SENDERS = 7, SIZE = 16000 };
    memory_config_t config = {SOCKET_LIKE};

    start(2 + SENDERS, &config);
    connect_pair();
    for (unsigned from = 2; from < world.size; from++) {
        isend(0, from, 8);
    }
    settle();
    /* Rank 1 does not take these yet, so the thread goes on polling. */
    send_burst(100, SIZE);
    const message_t *last = isend(0, 1, SIZE);
    const size_t arrived = traffic.arrived;
    for (int round = 0; round < 600; round++) {
        for (unsigned from = 2; from < world.size; from++) {
            isend(from, 0, SIZE);
            progress(from);
        }
        tri_service_run(context_of(0));
    }
    CHECK(tri_deferred_is_full(&context_of(0)->deferred) && arrived == traffic.arrived);
    CHECK(context_of(0)->deferred.bytes
          < TRI_DEFERRED_LIMIT
                + (size_t) SENDERS * (TRI_FLOW_WINDOW + (size_t) 2 * SOCKET_CAPACITY));
    /* Those sends are complete, so they must leave however much is kept. */
    run_service_until_arrival(last);
    settle();
    finish();
}

TEST(sends_beyond_the_buffer_limit_leave_without_the_sender)
{
    start(2, &socket_like);
    connect_pair();
    send_burst(300, 16000);
    run_service_until_arrival(isend(0, 1, 16000));
    settle();
    finish();
}

TEST(a_blocked_message_for_the_bulk_lane_leaves_without_the_sender)
{
    const memory_config_t config = {.inject_size = 128, .lane_packet = 4096, .connect_polls = 2};

    start(2, &config);
    connect_pair();
    for (int round = 0; round < 2; round++) {
        send_burst(TRI_REORDER_WINDOW, 8);
        run_service_until_arrival(isend(0, 1, 8192));
        settle();
    }
    finish();
}

TEST(a_peer_that_finalizes_while_we_are_away_has_not_failed)
{
    start(3, &socket_like);
    connect_pair();
    for (int i = 0; i < 100; i++) {
        isend(0, 2, 3000);
    }
    const message_t *last = isend(1, 0, 8);
    world.ranks[1].component.settings.drain_timeout_ms = 1;
    btl_of(1)->btl_finalize(btl_of(1));
    tri_service_run(context_of(0));
    memory_cut(0, 1);
    tri_service_run(context_of(0));
    CHECK_EQUAL(last->arrivals, 0);
    settle();
    CHECK_EQUAL(world.ranks[0].errors, 0);
    finish();
}

static uint64_t packets_for_a_burst(size_t count, useconds_t pause_us)
{
    const uint64_t before = counters_of(0).packets_sent;

    send_burst(count, 8);
    const uint64_t at_once = counters_of(0).packets_sent - before;
    if (pause_us > 0) {
        usleep(pause_us);
    }
    progress(0);
    settle();
    return at_once;
}

/* A busy machine can only make a burst late, so each phase goes on until it has had its effect. */
TEST(holding_stops_when_bursts_are_late_and_resumes_when_they_are_not)
{
    /* Holding pays only where a packet costs as much as on a socket. */
    static const memory_config_t config = {SOCKET_LIKE, .packet_cost_ns = 4000};

    start_awake(2, &config, 500);
    for (int phase = 0; phase < 3; phase++) {
        for (const uint64_t limit = world_deadline(); packets_for_a_burst(64, 0) > 1;) {
            CHECK(tri_now_ns() < limit);
        }
        for (int i = 0; i < 4; i++) {
            (void) packets_for_a_burst(4, 2000);
        }
        const uint64_t late = counters_of(0).late_bursts;
        for (int i = 0; i < 10; i++) {
            CHECK_EQUAL(packets_for_a_burst(4, 2000), 4);
        }
        CHECK(late > 0 && late == counters_of(0).late_bursts);
    }
    finish();
}
