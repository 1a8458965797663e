/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reorder window and the packets' sequence numbers. The simulation's upper layer checks each
 * arrival against ob1's 16-bit numbers (sim/matching.h); these cases stall a path until they wrap.
 */
#include "../sim/matching.h"
#include "fixture.h"
#include "opal/mca/common/trident/btl/btl.h"
#include "opal/mca/common/trident/proto/reorder.h"

enum { WRAPS = 70000 };

static void start_with_rails(const memory_config_t *config, bool progress_thread)
{
    static const tri_ip_t rails[2][3] = {{{4, 24, {127, 0, 1, 1}}, {4, 24, {127, 0, 2, 1}}, {0}},
                                         {{4, 24, {127, 0, 1, 2}}, {4, 24, {127, 0, 2, 2}}, {0}}};
    static memory_config_t configs[2];

    prepare(2);
    world.host_for_each = true;
    world.settings.probe_timeout_ms = 0;
    world.settings.progress_thread = progress_thread;
    for (unsigned rank = 0; rank < 2; rank++) {
        configs[rank] = *config;
        configs[rank].ips = rails[rank];
        CHECK(world_start(rank, memory_open_modules, &configs[rank]));
    }
}

static bool is_at_rank_1(const tri_context_t *context)
{
    return context->module->component == &world.ranks[1].component;
}

static bool stall_bulk_lane(const tri_context_t *receiver, tri_lane_t lane)
{
    return is_at_rank_1(receiver) && TRI_LANE_BULK == lane;
}

static bool stall_second_rail(const tri_context_t *receiver, TRI_UNUSED tri_lane_t lane)
{
    return is_at_rank_1(receiver) && 1 == receiver->module->device->index;
}

static bool stall_second_context(const tri_context_t *receiver, TRI_UNUSED tri_lane_t lane)
{
    return is_at_rank_1(receiver) && 1 == receiver->index;
}

/* Every kind of numbered message, by every way. */
static void send_many(size_t count)
{
    static const uint8_t tags[] = {TRI_TAG_MATCH, TRI_TAG_RNDV, TRI_TAG_RGET, TRI_TAG_CID};

    for (size_t i = 0; i < count; i++) {
        const bool is_plain = 0 != i % 64;

        send_message(0, 1, 40, is_plain ? BY_SENDI : (send_way_t) (i / 256 % WAY_COUNT),
                     is_plain ? TRI_TAG_MATCH : tags[i / 64 % tri_count_of(tags)]);
        if (0 == i % 100) {
            progress_all(1);
        }
    }
    progress_all(100);
}

/* An earlier message is stalled. Later ones overtake it up to the bound and no further. */
static void check_overtaking_is_bounded(void)
{
    const size_t before = traffic.arrived;

    send_many(WRAPS);
    CHECK(traffic.arrived - before > TRI_REORDER_WINDOW / 2);
    CHECK(traffic.arrived - before < TRI_REORDER_WINDOW);
    CHECK(traffic.completed - before <= TRI_REORDER_WINDOW);

    const message_t *control = send_message(0, 1, 24, BY_SENDI, TRI_TAG_FIN);
    const message_t *reply = isend(1, 0, 8);
    PROGRESS_UNTIL(1 == control->arrivals && 1 == control->completions && 1 == reply->arrivals);

    memory_stall_hook = NULL;
    settle();
    CHECK(matching_farthest() < TRI_REORDER_WINDOW && counters_of(0).reorder_waits > 0);
    finish();
}

TEST(order_holds_while_the_bulk_lane_stalls)
{
    const memory_config_t config = {.inject_size = 128, .lane_packet = 4096};

    start(2, &config);
    connect_pair();
    memory_stall_hook = stall_bulk_lane;
    isend(0, 1, 8192);
    check_overtaking_is_bounded();
}

TEST(order_holds_while_a_rail_stalls)
{
    const memory_config_t configs[] = {{SOCKET_LIKE, .reorder = true},
                                       {.inject_size = 512, .shares_memory = true}};

    for (size_t i = 0; i < tri_count_of(configs); i++) {
        start_with_rails(&configs[i], false);
        connect_pair();
        memory_stall_hook = stall_second_rail;
        traffic.rail = 1;
        isend(0, 1, 8);
        traffic.rail = 0;
        check_overtaking_is_bounded();
    }
}

static void *send_one(TRI_UNUSED void *argument)
{
    isend(0, 1, 8);
    return NULL;
}

TEST(threads_keep_order_while_a_context_stalls)
{
    const memory_config_t config = {SOCKET_LIKE, .refuse_percent = 10};

    opal_set_using_threads(true);
    prepare(2);
    world.settings.contexts = 2;
    world_start_all(memory_open_modules, &config);
    connect_pair();
    run_threads(2, send_one);
    PROGRESS_UNTIL(0 != endpoint_of(0, 1)->wired_up);
    settle();
    memory_stall_hook = stall_second_context;
    run_threads(1, send_one);
    check_overtaking_is_bounded();
}

static void *send_and_progress(TRI_UNUSED void *argument)
{
    for (int i = 0; i < 4000; i++) {
        isend(0, 1, 8);
        progress_all(1);
    }
    return NULL;
}

/* A refused inject has taken a position, which another thread may have passed by then. */
TEST(threads_lose_no_position_to_a_refused_inject)
{
    const memory_config_t config = {
        .inject_size = 128, .refuse_percent = 50, .no_coalescing = true};

    opal_set_using_threads(true);
    prepare(2);
    world.settings.contexts = 2;
    world_start_all(memory_open_modules, &config);
    connect_pair();

    tri_stream_t *stream = endpoint_of(0, 1)->messages;
    const uint32_t position = tri_reorder_take(tri_stream_proc(stream), 3, true);
    isend(0, 1, 8);
    tri_context_lock(stream->context);
    tri_reorder_skip(stream, position, 3);
    tri_context_unlock(stream->context);
    run_threads(6, send_and_progress);
    settle();
    finish();
}

static void *send_bursts(void *index)
{
    uint64_t seed = (uintptr_t) index;

    for (int round = 0; round < 300; round++) {
        for (size_t i = random_below(&seed, 100); i > 0; i--) {
            isend(0, 1 + (0 == i % 30), 8);
        }
        progress_all(1);
    }
    return NULL;
}

TEST(threads_lose_no_position_that_a_burst_reserved)
{
    const memory_config_t config = {SOCKET_LIKE, .refuse_percent = 10};

    opal_set_using_threads(true);
    prepare(3);
    world.settings.contexts = 2;
    world_start_all(memory_open_modules, &config);
    run_threads(2, send_bursts);
    settle();
    CHECK(tri_stream_proc(endpoint_of(0, 1)->messages)->next_position > traffic.sent);
    finish();
}

/* Beyond its limit the thread acks what it keeps, rail by rail, so only the window holds the sender
 * back. */
TEST(threads_for_progress_keep_order_and_bounded_memory)
{
    const memory_config_t config = {SOCKET_LIKE, .can_sleep = true};
    static const size_t sizes[] = {8, 2000};

    for (size_t i = 0; i < tri_count_of(sizes); i++) {
        const size_t weight = TRI_HANDED_UP_OVERHEAD + MESSAGE_HEADER + sizes[i];
        const size_t for_each_rail = 1 + TRI_HANDED_UP_LIMIT / weight;

        start_with_rails(&config, true);
        tri_progress_thread_start(&world.ranks[1].process);
        for (unsigned sent = 0; sent < 2 * for_each_rail + WRAPS / (1 + 4 * i); sent++) {
            traffic.rail = sent % 2;
            isend(0, 1, sizes[i]);
        }
        for (const uint64_t limit = world_deadline();
             traffic.arrived < for_each_rail
             || counters_of(1).bytes_received < counters_of(0).bytes_sent;
             progress(0)) {
            CHECK(tri_now_ns() < limit);
        }
        for (const uint64_t end = tri_now_ns() + 200 * TRI_NS_PER_MS; tri_now_ns() < end;) {
            progress(0);
        }
        CHECK(traffic.arrived <= 2 * for_each_rail && !all_completed());
        CHECK(traffic.completed <= traffic.arrived + TRI_REORDER_WINDOW);
        CHECK(counters_of(1).memory < 10 * TRI_MIB);
        settle();
        finish();
    }
}

static uint64_t stalled_paths;

static bool stall_chosen_paths(const tri_context_t *receiver, tri_lane_t lane)
{
    return stalled_paths
               >> (4 * is_at_rank_1(receiver) + 2 * receiver->module->device->index + lane)
           & 1;
}

/* Both ranks send over two rails of two lanes, and any of the eight paths may stall. */
TEST(order_holds_under_random_stalls)
{
    const uint64_t first = test_setting("TEST_SEED", 1);

    for (uint64_t n = first; n <= first + test_setting("TEST_SEEDS", 300) / 150; n++) {
        const memory_config_t config = {.seed = n,
                                        .inject_size = 128,
                                        .lane_packet = 1024,
                                        .path_capacity = SOCKET_CAPACITY * (n % 2),
                                        .refuse_percent = 10,
                                        .reorder = true,
                                        .connect_polls = 3};
        uint64_t seed = n;

        fprintf(stderr, "seed %llu\n", (unsigned long long) n);
        start_with_rails(&config, false);
        memory_stall_hook = stall_chosen_paths;
        for (int stall = 0; stall < 3; stall++) {
            const unsigned from = (unsigned) random_below(&seed, 2);

            stalled_paths = random_next(&seed);
            stalled_paths &= random_next(&seed);
            for (unsigned i = 0; i < WRAPS; i++) {
                traffic.rail = (unsigned) random_below(&seed, 2);
                isend(i % 16 ? from : 1 - from, i % 16 ? 1 - from : from,
                      random_below(&seed, 200) ? 8 : 3000);
                progress_all(0 == i % 500);
            }
        }
        stalled_paths = 0;
        settle();
        finish();
    }
}

TEST(blocked_messages_end_when_the_stalled_lane_fails)
{
    const memory_config_t config = {.inject_size = 128, .lane_packet = 4096};

    start(2, &config);
    connect_pair();
    memory_stall_hook = stall_bulk_lane;
    isend(0, 1, 8192);
    send_many(TRI_REORDER_WINDOW);
    const message_t *blocked = isend(0, 1, 8);
    memory_cut_lane(0, 1, TRI_LANE_BULK);
    PROGRESS_UNTIL(all_completed());
    CHECK(OPAL_ERR_UNREACH == blocked->status && 0 == blocked->arrivals
          && world.ranks[0].errors > 0);
    finish();
}

static void answer_from_rank_1(tri_context_t *context)
{
    if (!is_at_rank_1(context)) {
        progress(1);
    }
}

TEST(finalize_delivers_blocked_messages)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    for (int i = 0; i < 2 * TRI_REORDER_WINDOW; i++) {
        isend(0, 1, 8);
    }
    memory_poll_hook = answer_from_rank_1;
    btl_of(0)->btl_finalize(btl_of(0));
    CHECK(traffic.arrived == traffic.sent && 0 == world.ranks[0].shown);
    finish();
}

/* ob1 would set a refused message aside, and go on sending later ones. */
TEST(a_numbered_message_gets_a_descriptor_when_no_more_can_be_registered)
{
    memory_config_t config = {.inject_size = 128, .registered_buffers = true, .connect_polls = 2};

    start(2, &config);
    connect_pair();
    config.locks_no_more = true;
    for (size_t i = 0; i < 3000; i++) {
        isend(0, 1, i % 3 ? 8 : 5 * i);
    }
    settle();
    finish();
}

TEST(a_repeated_packet_is_delivered_once)
{
    const memory_config_t config = {SOCKET_LIKE, .reorder = true, .repeat_percent = 30};
    uint64_t seed = 1;

    start(3, &config);
    random_traffic(&seed, 3000);
    settle();
    progress_all(20);
    CHECK(0 == counters_of(0).packets_dropped && 0 == world.ranks[0].errors);
    CHECK_EQUAL(tri_module_of(btl_of(0))->context->early_packets.count, 0);
    finish();
}

static unsigned stalls_left;

static bool stall_first_packet(const tri_context_t *receiver, TRI_UNUSED tri_lane_t lane)
{
    return is_at_rank_1(receiver) && stalls_left > 0 && stalls_left--;
}

TEST(an_ack_stops_at_a_missing_packet)
{
    const memory_config_t config = {.inject_size = 128, .no_coalescing = true};

    start(2, &config);
    connect_pair();
    const tri_stream_t *stream = endpoint_of(0, 1)->messages;
    const uint32_t start_at = stream->sent;
    const message_t *first = isend(0, 1, 8);
    const message_t *second = isend(0, 1, 8);
    memory_stall_hook = stall_first_packet;
    stalls_left = 1;
    progress(1);
    isend(1, 0, 8);
    progress(0);
    CHECK(0 == first->arrivals && 1 == second->arrivals && start_at == stream->acked);

    progress(1);
    isend(1, 0, 8);
    progress(0);
    CHECK_EQUAL(stream->acked, stream->sent);
    finish();
}

TEST(positions_wrap_around)
{
    const memory_config_t config = {SOCKET_LIKE, .reorder = true};
    const uint32_t shift = 5 * TRI_REORDER_WINDOW;

    start(2, &config);
    connect_pair();
    tri_proc_t *sender = tri_stream_proc(endpoint_of(0, 1)->messages);
    sender->next_position -= 65536;
    sender->position_limit -= 65536;
    tri_stream_proc(endpoint_of(1, 0)->messages)->credit -= 65536;
    send_many(shift);
    settle();
    CHECK(sender->next_position < shift);
    finish();
}
