/* SPDX-License-Identifier: BSD-3-Clause */
/* Epochs, and the release of procs that are removed or have finalized. */
#include "../sim/links.h"

#include "fixture.h"

static const memory_config_t two_lanes = {
    .inject_size = 64, .lane_packet = 1024, .rdma = true, .connect_polls = 3};

static bool has_no_links(TRI_UNUSED unsigned rank)
{
    return 0 == memory_links;
}

static bool has_no_fastbox(unsigned rank)
{
    const tri_module_t *module = tri_module_of(btl_of(rank));

    return 0 == module->fastboxes && 0 == module->context->fastboxes.count;
}

static memory_config_t random_config(uint64_t *seed)
{
    memory_config_t config = {.seed = *seed, .inject_size = 128};

    config.connect_polls = (unsigned) random_below(seed, 6);
    config.completion_polls = (unsigned) random_below(seed, 3);
    config.refuse_percent = (unsigned) random_below(seed, 2) * 20;
    config.resets_links = random_below(seed, 2);
    config.rdma = random_below(seed, 2);
    config.shares_memory = 0 == random_below(seed, 4);
    if (!config.shares_memory) {
        config.lane_packet = random_below(seed, 2) * 1024;
        config.path_capacity = random_below(seed, 2) * SOCKET_CAPACITY;
        config.repeat_percent = (unsigned) random_below(seed, 2) * 10;
        config.reorder = random_below(seed, 2);
    }
    return config;
}

static bool all_are_released(void)
{
    for (unsigned rank = 0; rank < world.size; rank++) {
        const tri_module_t *module = tri_module_of(btl_of(rank));

        if (0 != module->context->stream_sets.count + module->peers.count + module->users
            || NULL != module->context->active) {
            return false;
        }
    }
    return 0 == memory_links;
}

static void remove_all_endpoints(uint64_t *seed)
{
    for (unsigned i = 0; i < world.size * world.size; i++) {
        const unsigned rank = i / world.size;
        const unsigned peer = i % world.size;

        if (rank != peer) {
            (void) endpoint_of(rank, peer);
            remove_endpoint(rank, peer);
            progress_all((unsigned) random_below(seed, 3));
        }
    }
}

static void replace_and_remove(uint64_t seed)
{
    const memory_config_t config = random_config(&seed);

    start(3, &config);
    for (int meeting = 0; meeting < 2; meeting++) {
        replace_links_in_traffic(&seed, 12);
        random_traffic(&seed, 4);
        PROGRESS_UNTIL(all_completed());
        remove_all_endpoints(&seed);
        settle();
    }
    /* A packet that arrived after the removal has kept its streams. */
    remove_all_endpoints(&seed);
    PROGRESS_UNTIL(all_are_released());
    finish();
}

TEST(seeded_replacement_and_removal_lose_nothing_and_leave_nothing)
{
    const uint64_t first = test_setting("TEST_SEED", 1);

    for (uint64_t seed = first; seed < first + test_setting("TEST_SEEDS", 300); seed++) {
        if (test_setting("TEST_SHOW", 0)) {
            printf("seed %llu\n", (unsigned long long) seed);
        }
        replace_and_remove(seed);
    }
}

/* With this seed, work is queued when the peer's stop arrives, and has left before ours is sent. */
TEST(work_that_leaves_before_the_stop_brings_no_link_back)
{
    replace_and_remove(2572);
}

TEST(ranks_may_part_and_meet_more_often_than_epochs_are_numbered)
{
    start(2, &two_lanes);
    part_and_meet_again(8, has_no_links);
    const uint64_t memory = counters_of(0).memory;
    finish();

    start(2, &two_lanes);
    part_and_meet_again(300, has_no_links);
    CHECK_EQUAL(counters_of(0).memory, memory);
    CHECK_EQUAL(counters_of(0).packets_dropped + counters_of(1).packets_dropped, 0);
    finish();
}

TEST(fast_boxes_go_with_their_epoch)
{
    const memory_config_t config = {.inject_size = 512, .shares_memory = true};

    prepare(2);
    world.settings.max_inboxes = 1;
    world_start_all(memory_open_modules, &config);
    part_and_meet_again(4, has_no_fastbox);

    const uint64_t before = counters_of(1).ring_packets;
    exchange_on_all_lanes(0, 1);
    CHECK(counters_of(1).ring_packets > before);
    finish();
}

static bool has_no_streams(unsigned rank)
{
    return 0 == tri_module_of(btl_of(rank))->context->stream_sets.count
           && 0 == world.ranks[rank].process.procs.by_name.count;
}

TEST(a_peer_that_has_finalized_is_released_and_stays_closed)
{
    start(4, &two_lanes);
    outlive_peers(has_no_streams);

    const uint64_t connections = counters_of(0).connections;
    const message_t *answer = isend(0, 1, 2000);
    PROGRESS_UNTIL(1 == answer->completions && has_no_streams(0));
    CHECK(OPAL_SUCCESS == answer->status && 0 == world.ranks[0].errors);
    CHECK_EQUAL(counters_of(0).connections, connections);
    finish();
}

TEST(removal_waits_for_nobody_and_loses_no_buffered_send)
{
    const memory_config_t config = {SOCKET_LIKE, .resets_links = true};

    start(2, &config);
    connect_pair();
    for (int i = 0; i < 30; i++) {
        isend(0, 1, 10000);
    }
    for (const uint64_t limit = world_deadline(); !all_completed(); progress(0)) {
        CHECK(tri_now_ns() < limit);
    }
    remove_endpoint(0, 1);
    for (int i = 0; i < 100; i++) {
        progress(0);
    }
    CHECK(traffic.arrived < traffic.sent && NULL != set_of(0, 1));
    settle();
    PROGRESS_UNTIL(NULL == set_of(0, 1) && 0 == memory_links);
    finish();
}

TEST(what_comes_from_an_old_epoch_is_dropped)
{
    struct {
        tri_packet_header_t header;
        tri_record_header_t record;
    } packet = {.record.kind = TRI_RECORD_DISCONNECT};
    tri_link_t *link;

    start(2, &two_lanes);
    connect_pair();
    remove_endpoint(0, 1);
    PROGRESS_UNTIL(NULL == set_of(0, 1) && 0 == memory_links);

    const uint64_t received = counters_of(0).packets_received;
    tri_worker_t *worker = tri_module_of(btl_of(0))->context->worker;
    packet.header = (tri_packet_header_t){.token = world.ranks[0].component.token,
                                          .source = world.ranks[1].runtime.self};
    WITHIN(0, tri_packet_arrived(worker, TRI_LANE_MESSAGES, &packet, sizeof(packet)));
    WITHIN(0, tri_packet_arrived(worker, TRI_LANE_BULK, &packet, sizeof(packet.header)));
    WITHIN(0, link = tri_link_accept(worker, packet.header.source, TRI_LANE_MESSAGES, 0));
    progress_all(10);
    CHECK(NULL == link && NULL == set_of(0, 1) && 0 == memory_links);
    CHECK_EQUAL(counters_of(0).packets_received, received + 1); /* the ack alone */
    connect_pair();
    finish();
}

TEST(the_death_of_a_removed_peer_is_reported_only_if_it_is_used_again)
{
    start(2, &two_lanes);
    exchange_on_all_lanes(0, 1);
    remove_endpoint(0, 1);
    progress(0);
    memory_cut(0, 1);
    PROGRESS_UNTIL(NULL == set_of(0, 1));
    CHECK_EQUAL(world.ranks[0].errors + world.ranks[0].shown, 0);

    const message_t *message = isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK(OPAL_ERR_UNREACH == message->status && 1 == world.ranks[0].errors);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "the link was cut"));
    finish();
}

static void progress_rank_1(tri_context_t *context)
{
    if (context->module->component == &world.ranks[0].component) {
        progress(1);
    }
}

TEST(a_rank_may_finalize_at_any_step_of_a_replacement)
{
    for (unsigned each = 0; each < 64; each++) {
        start(2, &two_lanes);
        exchange_on_all_lanes(0, 1);
        request_new_epoch(each & 1, 1 - (each & 1));
        for (unsigned step = 0; step < each / 4; step++) {
            progress(step & 1);
        }
        isend(0, 1, each & 2 ? 2000 : 8);
        progress(0);
        memory_poll_hook = progress_rank_1;

        const uint64_t start_ns = tri_now_ns();
        btl_of(0)->btl_finalize(btl_of(0));
        CHECK(tri_now_ns() - start_ns < 900 * TRI_NS_PER_MS);
        PROGRESS_UNTIL(traffic.arrived == traffic.sent);
        CHECK_EQUAL(world.ranks[0].shown + world.ranks[1].shown, 0);
        finish();
    }
}

static void *replace_or_send(void *index)
{
    uint64_t seed = 1 + (uintptr_t) index;

    for (int round = 0; round < 150; round++) {
        random_traffic(&seed, 3);
        request_new_epoch(round & 1, 1 - (round & 1));
        progress_all(8);
    }
    return NULL;
}

TEST(threads_replace_and_release_the_links_of_every_context)
{
    uint64_t seed = 1;

    opal_set_using_threads(true);
    prepare(2);
    world.settings.contexts = 3;
    world_start_all(memory_open_modules, &two_lanes);
    for (int meeting = 0; meeting < 2; meeting++) {
        run_threads(3, replace_or_send);
        settle();
        progress_all(100);
        remove_all_endpoints(&seed);
        PROGRESS_UNTIL(all_are_released());
    }
    finish();
}
