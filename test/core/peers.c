/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers and connections: made lazily, failed once, drained at the end. */
#include "fixture.h"

TEST(peers_connect_on_first_use_and_cost_little_before)
{
    const memory_config_t config = {SOCKET_LIKE, .connect_polls = 3};
    enum { RANKS = 2000 };

    start(RANKS, &config);
    for (unsigned peer = 1; peer < RANKS; peer++) {
        CHECK(NULL != add_peer(btl_of(0), peer));
    }
    CHECK(counters_of(0).memory <= (uint64_t) RANKS * 48);
    CHECK_EQUAL(counters_of(0).connections, 0);

    for (unsigned peer = 1; peer < RANKS; peer += 2) {
        isend(0, peer, 8);
    }
    settle();
    progress_all(5);
    CHECK_EQUAL(counters_of(0).connections, RANKS / 2);
    CHECK_EQUAL(counters_of(2).connections, 0);
    CHECK(NULL == tri_module_of(btl_of(0))->context->active);
    finish();
}

TEST(the_bulk_lane_connects_only_when_needed)
{
    const memory_config_t config = {.inject_size = 64, .lane_packet = 1024, .rdma = true};

    start(3, &config);
    for (int i = 0; i < 200; i++) {
        isend(0, 1, 100);
    }
    settle();
    CHECK_EQUAL(counters_of(0).connections, 1);
    isend(0, 1, 2000);
    settle();
    CHECK_EQUAL(counters_of(0).connections, 2);
    transfer(0, 1, true, 8);
    settle();
    CHECK_EQUAL(counters_of(0).connections, 2);
    finish();
}

TEST(both_sides_may_connect_at_once)
{
    const memory_config_t config = {SOCKET_LIKE, .connect_polls = 5};

    start(2, &config);
    CHECK_EQUAL(isend(0, 1, 8)->completions, 0);
    CHECK_EQUAL(isend(1, 0, 8)->completions, 0);
    settle();
    CHECK_EQUAL(counters_of(0).connections, 1);
    CHECK_EQUAL(counters_of(1).connections, 1);
    finish();
}

TEST(a_peer_that_was_never_added_is_heard_and_answered)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(2, &config);
    for (int i = 0; i < 300; i++) {
        isend(0, 1, 10000);
    }
    transfer(0, 1, false, 100000);
    settle();
    finish();
}

TEST(a_packet_may_outrun_its_senders_address)
{
    const memory_config_t config = {SOCKET_LIKE};

    prepare(2);
    world.settings.buffer_limit = 0;
    world_start_all(memory_open_modules, &config);
    world.ranks[0].hidden = true;
    for (int i = 0; i < 20; i++) {
        isend(0, 1, 10000);
    }
    PROGRESS_UNTIL(traffic.arrived == traffic.sent);
    CHECK(!all_completed());
    world.ranks[0].hidden = false;
    settle();
    finish();
}

TEST(deleting_a_peer_leaves_its_connection_working)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(3, &config);
    mca_btl_base_module_t *btl = btl_of(1);
    tri_peer_t *unused = add_peer(btl, 2);
    btl->btl_del_procs(btl, 1, NULL, &unused);
    CHECK_EQUAL(counters_of(1).memory, 0);
    CHECK(NULL == add_peer(btl, 1));

    connect_pair();
    tri_peer_t *used = endpoint_of(1, 0);
    btl->btl_del_procs(btl, 1, NULL, &used);
    for (int i = 0; i < 50; i++) {
        isend(0, 1, 10000);
    }
    settle();
    finish();
}

TEST(a_failure_ends_all_work_and_is_told_once)
{
    const memory_config_t config = {SOCKET_LIKE, .rdma = false};

    start(3, &config);
    connect_pair();
    for (int i = 0; i < 200; i++) {
        isend(0, 1, 10000);
        isend(0, 2, 100);
    }
    const transfer_t *get = transfer(0, 1, false, 100000);
    progress(0);
    memory_cut(0, 1);
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(get->status, OPAL_ERR_UNREACH);

    const message_t *late = isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(late->status, OPAL_ERR_UNREACH);
    check_only_failures_between(0, 1);

    const rank_t *rank = &world.ranks[0];
    CHECK(1 == rank->shown && 1 == rank->errors && rank->blamed == &world.ranks[1].proc);
    CHECK(NULL != strstr(rank->last_shown, "Host:   testhost\n  Device: memory0"));
    CHECK(NULL
          != strstr(rank->last_shown,
                    "rank 0 lost its connection to rank 1 on host peerhost: the link was cut"));
    CHECK_EQUAL(counters_of(0).connection_failures, 1);
    finish();
}

TEST(a_failed_context_ends_the_work_that_its_transport_holds)
{
    const memory_config_t config = {.rdma = true, .completion_polls = 3};

    start(2, &config);
    connect_pair();
    isend(0, 1, 10000);
    transfer(0, 1, false, 100000);
    CHECK_EQUAL(endpoint_of(0, 1)->messages->posted, 2);
    WITHIN(0, tri_context_fail(tri_module_of(btl_of(0))->context, "the device broke"));
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(world.ranks[0].errors, 1);
    finish();
}

TEST(a_close_fails_only_a_connection_with_work_under_way)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(3, &config);
    connect_pair();
    tri_stream_t *stream = endpoint_of(0, 1)->messages;
    transfer(0, 2, false, 100);
    WITHIN(0, tri_link_closed(&stream->link, "it closed"));
    CHECK_EQUAL(stream->state, TRI_STREAM_READY);

    while (NULL == stream->last_unacked) {
        isend(0, 1, 10000);
        progress(0);
    }
    CHECK(0 == stream->posted && tri_queue_is_empty(&stream->backlog));
    WITHIN(0, tri_link_closed(&stream->link, "it closed"));
    PROGRESS_UNTIL(all_completed());
    CHECK_EQUAL(world.ranks[0].errors, 1);
    finish();
}

TEST(a_failed_device_fails_every_peer)
{
    const memory_config_t config = {SOCKET_LIKE};

    start(3, &config);
    connect_pair();
    WITHIN(0, tri_context_fail(tri_module_of(btl_of(0))->context, "it caught %s", "fire"));
    const message_t *connected = isend(0, 1, 8);
    const message_t *fresh = isend(0, 2, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK(OPAL_ERR_UNREACH == connected->status && OPAL_ERR_UNREACH == fresh->status);
    CHECK(NULL != strstr(world.ranks[0].last_shown, "it caught fire"));
    finish();
}

static void progress_rank_1(tri_context_t *context)
{
    if (context->module->component == &world.ranks[0].component) {
        progress(1);
    }
}

TEST(finalize_drains_the_backlog)
{
    const memory_config_t config = {SOCKET_LIKE, .connect_polls = 4, .refuse_percent = 30};

    start(2, &config);
    for (int i = 0; i < 400; i++) {
        isend(0, 1, 10000);
    }
    memory_poll_hook = progress_rank_1;
    btl_of(0)->btl_finalize(btl_of(0));
    CHECK_EQUAL(traffic.arrived, traffic.sent);
    CHECK_EQUAL(world.ranks[0].shown, 0);

    /* ob1 may still answer a peer that has left. */
    const message_t *answer = isend(1, 0, 8);
    PROGRESS_UNTIL(1 == answer->completions);
    CHECK(OPAL_SUCCESS == answer->status && 0 == world.ranks[1].errors);
    finish();
}

TEST(finalize_waits_for_injects_that_the_device_still_holds)
{
    const memory_config_t config = {.inject_size = 128, .completion_polls = UINT32_MAX};

    prepare(2);
    world.settings.drain_timeout_ms = 20;
    world_start_all(memory_open_modules, &config);
    isend(0, 1, 8);
    progress(0);
    CHECK(all_completed());
    btl_of(0)->btl_finalize(btl_of(0));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "data that rank 1 had not taken"));
    finish();
}

TEST(finalize_gives_up_on_a_peer_that_takes_nothing)
{
    const memory_config_t config = {SOCKET_LIKE};

    prepare(2);
    world.settings.drain_timeout_ms = 20;
    world.settings.buffer_limit = 0;
    world_start_all(memory_open_modules, &config);
    for (int i = 0; i < 400; i++) {
        isend(0, 1, 10000);
    }
    btl_of(0)->btl_finalize(btl_of(0));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "data that rank 1 had not taken"));
    CHECK(NULL != strstr(world.ranks[0].last_shown, "btl_test_drain_timeout"));
    finish();
}
