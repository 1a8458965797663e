/* SPDX-License-Identifier: BSD-3-Clause */
/* Lending credits, and taking them back. */
#include "../../btl_openib/credits.h"
#include "device.h"

enum { DEPTH = 32, SMALL = 100, LARGE = 8192 };

static void start_with_few_receives(unsigned size)
{
    prepare(size);
    params.use_srq = true;
    params.use_eager_rdma = 0;
    params.rd_num = DEPTH;
    params.srq_rd_per_peer = 0;
    world.settings.coalesce_limit = 0;
    world.settings.buffer_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
}

static tri_ib_qp_t *qp_between(unsigned from, unsigned to)
{
    return tri_ib_qp_of(&endpoint_of(from, to)->messages->link);
}

/* No receive is lent twice or lost, and no peer believes in more credits than it has. */
static void check_loans(void)
{
    const tri_ib_cq_group_t *group = context_of(0)->lanes[TRI_LANE_MESSAGES].newest;
    size_t lent = 0;

    for (unsigned peer = 1; peer < world.size; peer++) {
        const tri_ib_receive_credits_t *credits = &qp_between(0, peer)->rx;

        CHECK(tri_ib_credits_left(qp_between(peer, 0))
              <= (int32_t) (credits->dedicated + credits->loan));
        lent += credits->loan;
    }
    CHECK_EQUAL(lent + group->unlent, DEPTH);
}

static void send_burst(unsigned from, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        isend(from, 0, SMALL);
    }
}

static void meet_all(void)
{
    for (unsigned peer = 1; peer < world.size; peer++) {
        isend(peer, 0, 8);
        isend(0, peer, 8);
        settle();
    }
}

/* With nothing left to lend, each peer still has a credit on each lane. */
TEST(credits_let_every_first_send_arrive_while_the_receiver_is_outside_mpi)
{
    prepare(10);
    params.rd_num = 4;
    params.srq_rd_per_peer = 0;
    world.settings.buffer_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
    for (unsigned peer = 1; peer < world.size; peer++) {
        isend(peer, 0, LARGE);
        isend(peer, 0, 8);
    }
    for (const uint64_t limit = world_deadline(); !all_completed();) {
        CHECK(tri_now_ns() < limit);
        for (unsigned peer = 1; peer < world.size; peer++) {
            progress(peer);
        }
    }
    settle();
    traffic_end();
}

TEST(credits_do_not_hold_up_puts_and_gets)
{
    start_with_few_receives(2);
    for (unsigned i = 0; i < DEPTH; i++) {
        isend(1, 0, LARGE);
    }
    transfer(1, 0, true, LARGE);
    transfer(1, 0, false, LARGE);
    for (const uint64_t limit = world_deadline(); traffic.transfers_completed < 2;) {
        CHECK(tri_now_ns() < limit);
        progress(1);
    }
    CHECK(traffic.completed < traffic.sent);
    settle();
    traffic_end();
}

/* The receiver's QP fails with nothing under way, so it has no reason to connect again. */
TEST(credits_that_a_failed_peer_cannot_give_are_not_awaited_for_ever)
{
    prepare(2);
    params.ib_timeout = 14;
    params.rd_num = DEPTH;
    params.use_eager_rdma = 0;
    world.settings.coalesce_limit = 0;
    world.settings.buffer_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
    isend(1, 0, 8);
    settle();
    send_burst(1, 4 * DEPTH);
    /* It has sent all that it may, and its device has reported on that. */
    for (const uint64_t limit = world_deadline();
         tri_ib_credits_left(qp_between(1, 0)) > 0 || qp_between(1, 0)->buffers.count > 0;) {
        CHECK(tri_now_ns() < limit);
        progress(1);
    }
    tri_ib_qp_t *qp = qp_between(1, 0);
    const uint32_t sent = qp->tx.sent;
    tri_ib_qp_fence(qp_between(0, 1));
    for (const uint64_t limit = world_deadline();
         !all_completed() && sent == qp->tx.sent && !qp->is_dead;) {
        CHECK(tri_now_ns() < limit);
        progress(1);
    }
    CHECK(qp->is_dead);
    traffic_end();
}

TEST(credits_are_recalled_from_peers_outside_mpi)
{
    const unsigned busy = 7;

    start_with_few_receives(busy + 1);
    meet_all();
    CHECK(qp_between(0, 1)->rx.loan >= DEPTH / 4 && qp_between(0, busy)->rx.loan <= 2);
    for (const uint64_t limit = world_deadline(); qp_between(0, busy)->rx.loan < DEPTH / 2;) {
        send_burst(busy, DEPTH);
        while (traffic.arrived < traffic.sent) {
            CHECK(tri_now_ns() < limit);
            progress(busy);
            progress(0);
        }
    }
    CHECK_EQUAL(qp_between(0, 1)->rx.loan, 0);
    settle();
    check_loans();

    /* The first peer gets a loan again when it needs one. */
    for (const uint64_t limit = world_deadline(); qp_between(0, 1)->rx.loan < DEPTH / 4;) {
        CHECK(tri_now_ns() < limit);
        send_burst(1, DEPTH);
        settle();
    }
    check_loans();
    traffic_end();
}

/* The first peer has used its loan, and its packets wait behind those that cause the recall. On
 * iWARP, a receive that was lent twice would end a connection. */
TEST(credits_survive_recalls_that_cross_sends)
{
    uint64_t seed = test_setting("TEST_SEED", 1);
    uint32_t recalled = 0;

    start_with_few_receives(6);
    meet_all();
    for (unsigned round = 0; round < 12; round++) {
        send_burst(1 + round % 5, 4 * DEPTH);
        while (traffic.arrived < traffic.sent) {
            const unsigned rank = (unsigned) random_below(&seed, world.size);

            progress(rank);
            if (0 != rank && 0 == random_below(&seed, 200)) {
                send_burst(rank, 1 + (unsigned) random_below(&seed, 8));
            }
        }
        settle();
        check_loans();
    }
    for (unsigned peer = 1; peer < world.size; peer++) {
        recalled += qp_between(0, peer)->rx.recalled;
    }
    CHECK(recalled > 0 && 0 == counters_of(0).reconnections);
    traffic_end();
}
