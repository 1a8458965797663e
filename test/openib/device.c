/* SPDX-License-Identifier: BSD-3-Clause */
/* The real btl_openib and the real core in one process, on this machine's RDMA device. */
#include "device.h"

#include <unistd.h>

#include "../sim/links.h"

tri_ib_params_t params;

void prepare(unsigned size)
{
    tri_params_set_defaults(tri_ib_param_table, &params);
    params.max_btls = 1;
    params.use_srq = test_setting("TEST_USE_SRQ", 1);
    params.cpc_include = getenv("TEST_CPC");
    world_prepare(size);
    world.settings.coalesce_gap_us = 1000000;
    traffic_begin();
}

static void start(unsigned size)
{
    prepare(size);
    world_start_all(tri_ib_open_modules, &params);
}

static tri_ib_module_t *module_of(unsigned rank)
{
    return tri_ib_module_of(tri_module_of(btl_of(rank))->device);
}

tri_ib_context_t *context_of(unsigned rank)
{
    return tri_ib_context_of(module_of(rank)->core.workers[0]);
}

TEST(random_traffic)
{
    start(4);
    run_random_traffic(500);
}

TEST(random_traffic_on_tiny_queues_without_inline_sends)
{
    prepare(4);
    params.receive_queues = (char *) "S,256,2:S,16384,2";
    params.srq_rd_per_peer = 0;
    params.max_inline_data = 0;
    params.cq_size = 0;
    world_start_all(tri_ib_open_modules, &params);
    run_random_traffic(300);
}

static void cross_connects(void)
{
    start(6);
    for (unsigned i = 0; i < world.size * world.size; i++) {
        if (i / world.size < i % world.size) {
            isend(i / world.size, i % world.size, 8);
            isend(i % world.size, i / world.size, 8);
        }
    }
    settle();
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(context_of(rank)->qps_by_number.count, world.size - 1);
        CHECK(NULL == context_of(rank)->lanes[TRI_LANE_BULK].newest);
    }
    traffic_end();
}

TEST(crossed_connects_settle_on_one_link)
{
    for (uint64_t round = 0; round < test_setting("TEST_ROUNDS", 10); round++) {
        cross_connects();
        world_destroy();
    }
}

/* Each lane must have room for no more than two QPs. The second is for the request that lost a
 * crossed connect, which may come after the first QP was released. */
static bool has_no_qp(unsigned rank)
{
    tri_ib_context_t *context = context_of(rank);
    size_t held = context->qps_by_number.count + context->rings.count;

    pthread_mutex_lock(&context->setup_lock);
    for (size_t i = 0; i < TRI_IB_LANES; i++) {
        const tri_ib_lane_t *lane = &context->lanes[i];
        const tri_ib_cq_group_t *group = lane->newest;

        CHECK(NULL != group && 1 == group->size.ordinal && group->reserves <= 2);
        held += lane->qps.count + lane->old_qps.count + group->qps + group->sends
                + group->borrowers.count + group->shared_depth - group->unlent;
    }
    pthread_mutex_unlock(&context->setup_lock);
    return 0 == held;
}

TEST(links_are_replaced_in_random_traffic)
{
    start(3);
    check_links_are_replaced(40);
    traffic_end();
}

TEST(ranks_part_and_meet_again)
{
    start(2);
    part_and_meet_again(8, has_no_qp);
    traffic_end();
}

TEST(peers_that_finalize_are_released)
{
    start(3);
    outlive_peers(has_no_qp);
    traffic_end();
}

#define PROGRESS_ALONE_UNTIL(rank, condition)                       \
    for (const uint64_t limit_ = world_deadline(); !(condition);) { \
        CHECK(tri_now_ns() < limit_);                               \
        progress(rank);                                             \
    }

TEST(a_peer_outside_mpi_accepts_and_serves_rdma)
{
    start(2);
    CHECK(NULL == context_of(1)->cq_groups);
    isend(0, 1, 8);
    transfer(0, 1, false, 300000);
    /* Its callback checks that the bytes are in place at that moment. */
    transfer(0, 1, true, 3000000);
    PROGRESS_ALONE_UNTIL(0, all_completed());
    CHECK_EQUAL(counters_of(0).software_puts + counters_of(0).software_gets, 0);
    settle();
    traffic_end();
}

enum { PAGE = 4096, SMALL_MAX = 32, SMALL_TRANSFERS = SMALL_MAX * (SMALL_MAX - 1) / 2 };

static void count_completion(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED tri_peer_t *peer,
                             TRI_UNUSED void *local,
                             TRI_UNUSED mca_btl_base_registration_handle_t *local_handle,
                             void *completed, TRI_UNUSED void *data, int status)
{
    CHECK_EQUAL(status, OPAL_SUCCESS);
    ++*(size_t *) completed;
}

/* Transfers 2 to SMALL_MAX bytes from every place that crosses a page boundary. Returns the number
 * of transfers that left wrong bytes. */
static size_t count_wrong_small_transfers(bool is_put)
{
    const size_t area = 2 * PAGE + SMALL_TRANSFERS * SMALL_MAX;
    const transfer_t *buffers = prepare_transfer(0, 1, is_put, area);
    const char *source = is_put ? buffers->local : buffers->remote;
    const char *destination = is_put ? buffers->remote : buffers->local;
    const size_t boundary = PAGE + (PAGE - (uintptr_t) source % PAGE) % PAGE;
    char *expected = test_alloc(area);
    mca_btl_base_module_t *btl = btl_of(0);
    size_t started = 0;
    size_t completed = 0;
    size_t wrong = 0;

    /* siw copies a write correctly if it can send it at once, so a large one goes first. */
    transfer(0, 1, true, 3000000);
    for (size_t size = 2; size <= SMALL_MAX; size++) {
        for (size_t head = 1; head < size; head++) {
            const size_t from = boundary - head;
            const size_t to = SMALL_MAX * started++;

            memcpy(expected + to, source + from, size);
            CHECK_EQUAL((is_put ? btl->btl_put : btl->btl_get)(
                            btl, endpoint_of(0, 1), buffers->local + (is_put ? from : to),
                            (uintptr_t) buffers->remote + (is_put ? to : from),
                            buffers->local_handle, buffers->remote_handle, size, 0,
                            MCA_BTL_NO_ORDER, count_completion, &completed, NULL),
                        OPAL_SUCCESS);
        }
    }
    PROGRESS_UNTIL(SMALL_TRANSFERS == completed);
    settle();
    for (size_t to = 0; to < started * SMALL_MAX; to += SMALL_MAX) {
        if (0 != memcmp(destination + to, expected + to, SMALL_MAX)) {
            wrong++;
        }
    }
    free(expected);
    return wrong;
}

TEST(small_transfers_across_a_page_boundary)
{
    prepare(2);
    params.max_inline_data = 0;
    world_start_all(tri_ib_open_modules, &params);
    isend(0, 1, 8);
    settle();

    const size_t wrong_gets = count_wrong_small_transfers(false);
    const size_t wrong_puts = count_wrong_small_transfers(true);
    if (0 != wrong_gets + wrong_puts) {
        test_fail(__FILE__, __LINE__, "%zu gets and %zu puts left wrong bytes", wrong_gets,
                  wrong_puts);
    }
    CHECK_EQUAL(counters_of(0).software_puts + counters_of(0).software_gets, 0);
    traffic_end();
}

/* An overrun would end the connection on iWARP. */
TEST(many_senders_do_not_overrun_a_peer_outside_mpi)
{
    prepare(10);
    params.rd_num = 8;
    world.settings.coalesce_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
    for (int round = 0; round < 2; round++) {
        for (unsigned i = 0; i < 360; i++) {
            send_message(1 + i % 9, 0, i % 7 ? 100 : 20000, BY_PREPARE, TRI_TAG_MATCH);
        }
        for (unsigned i = 0; i < 900; i++) {
            progress(1 + i % 9);
            usleep(500);
        }
        settle();
    }
    const tri_ib_lane_t *lane = &context_of(0)->lanes[TRI_LANE_MESSAGES];
    CHECK(lane->newest->shared_depth
          <= tri_ib_shared_depth(&lane->settings, &module_of(0)->limits, 9));
    traffic_end();
}

TEST(an_answer_brings_the_credit_for_the_next_large_packet)
{
    start(2);
    for (unsigned from = 0; from < 2; from++) {
        isend(from, 1 - from, 20000);
        settle();
    }
    const tri_ib_qp_t *bulk = tri_ib_qp_of(&endpoint_of(0, 1)->messages->other_lane->link);
    CHECK(1 == bulk->tx.sent && bulk->tx.limit - bulk->tx.sent >= bulk->rx.dedicated);
    traffic_end();
}

TEST(queues_grow_with_the_peers)
{
    prepare(11);
    params.cq_size = 0;
    world_start_all(tri_ib_open_modules, &params);
    /* As in a job that spawns the others. */
    module_of(0)->limits.expected_peers = 1;
    const tri_ib_lane_t *lane = &context_of(0)->lanes[TRI_LANE_MESSAGES];
    for (unsigned peers = 1; peers < world.size; peers++) {
        size_t depth = 0;

        isend(peers, 0, 8);
        settle();
        for (const tri_ib_cq_group_t *group = context_of(0)->cq_groups; NULL != group;
             group = group->next) {
            depth += group->shared_depth;
            CHECK(group->size.receives + group->size.sends <= (size_t) group->cq.handle->cqe);
        }
        CHECK_EQUAL(
            depth, tri_ib_lane_size(&lane->settings, &module_of(0)->limits, peers).shared_receives);
    }
    CHECK_EQUAL(lane->newest->size.ordinal, 2);
    traffic_end();
}

TEST(a_stranger_is_refused)
{
    prepare(3);
    params.connect_timeout = 1500;
    world_start_all(tri_ib_open_modules, &params);
    ((tri_address_header_t *) world.ranks[1].addresses)->token++;
    const message_t *refused = isend(0, 1, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK(OPAL_ERR_UNREACH == refused->status && 1 == world.ranks[0].errors);
    PROGRESS_UNTIL(counters_of(1).packets_dropped > 0);
    CHECK(NULL == context_of(1)->cq_groups && 0 == world.ranks[1].shown);

    ((tri_address_header_t *) world.ranks[1].addresses)->token--;
    const message_t *welcome = isend(2, 1, 8);
    PROGRESS_UNTIL(1 == welcome->arrivals);
    traffic_end();
}

TEST(different_counts_work_and_different_sizes_show_both)
{
    static const char *const queues[] = {"S,2048,64:S,65536,8", "P,2048,3:P,65536,2",
                                         "S,1024,64:S,65536,8"};

    prepare(3);
    for (unsigned rank = 0; rank < tri_count_of(queues); rank++) {
        params.receive_queues = (char *) queues[rank];
        CHECK(world_start(rank, tri_ib_open_modules, &params));
    }
    for (unsigned i = 0; i < 60; i++) {
        isend(i % 2, 1 - i % 2, (size_t) i * 60);
    }
    settle();
    isend(0, 2, 8);
    PROGRESS_UNTIL(all_completed());
    CHECK(NULL != strstr(world.ranks[0].last_shown, "hold 1024 bytes and ours 2048"));
    traffic_end();
}

TEST(work_for_a_peer_that_vanished_fails)
{
    prepare(2);
    params.ib_timeout = 14;
    world_start_all(tri_ib_open_modules, &params);
    isend(0, 1, 8);
    settle();
    tri_component_close(&world.ranks[1].component);
    for (int i = 0; i < 300; i++) {
        isend(0, 1, 3000);
    }
    PROGRESS_UNTIL(all_completed() && world.ranks[0].errors > 0);
    CHECK(1 == world.ranks[0].errors
          && NULL != strstr(world.ranks[0].last_shown, "lost its connection to rank 1"));
    traffic_end();
}
