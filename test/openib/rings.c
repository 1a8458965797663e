/* SPDX-License-Identifier: BSD-3-Clause */
/* Eager RDMA. */
#include <errno.h>

#include "../../btl_openib/eager_rdma.h"
#include "device.h"

enum { THRESHOLD = 4 };

static void start_with_rings(unsigned size, size_t slots, size_t most)
{
    prepare(size);
    params.use_eager_rdma = 1;
    params.eager_rdma_threshold = THRESHOLD;
    params.eager_rdma_num = slots;
    params.max_eager_rdma = most;
    world.settings.coalesce_limit = 0;
    world_start_all(tri_ib_open_modules, &params);
}

/* Returns whether a message went through the ring. */
static bool send_one(unsigned from, unsigned to)
{
    const uint64_t before = counters_of(to).ring_packets;

    isend(from, to, 8);
    settle();
    return counters_of(to).ring_packets > before;
}

static void send_until_ringed(unsigned from, unsigned to)
{
    for (const uint64_t limit = world_deadline(); !send_one(from, to);) {
        CHECK(tri_now_ns() < limit);
    }
}

/* The bytes are sparse and alike, which is what defeats a flag or a plain checksum. */
TEST(policy_a_frame_is_whole_only_when_its_last_byte_has_landed_in_any_order)
{
    uint64_t seed = test_setting("TEST_SEED", 1);

    for (int round = 0; round < 20000; round++) {
        struct {
            tri_ib_frag_header_t header;
            uint8_t packet[TRI_IB_RING_SLOT - sizeof(tri_ib_frag_header_t)];
        } sent = {0}, slot = {0};
        const size_t length = TRI_WIRE_ALIGN
                              * random_below(&seed, sizeof(sent.packet) / TRI_WIRE_ALIGN + 1);
        size_t order[sizeof(sent)] = {0};
        tri_ib_frag_header_t header;

        for (size_t i = 0; i < length; i++) {
            sent.packet[i] = 0 == random_below(&seed, 1 + round % 16) ? 0x80 | round : 0;
        }
        sent.header = (tri_ib_frag_header_t){0, length, random_next(&seed), round, UINT32_MAX};
        sent.header.checksum = tri_ib_frag_checksum(&sent.header, sent.packet);
        for (size_t i = 0; i < sizeof(header) + length; i++) {
            const size_t other = random_below(&seed, i + 1);

            order[i] = order[other];
            order[other] = i;
        }
        for (size_t i = 0; i < sizeof(header) + length; i++) {
            ((uint8_t *) &slot)[order[i]] = ((const uint8_t *) &sent)[order[i]];
            CHECK(tri_ib_frag_is_whole(&slot, &header)
                  == (0 == memcmp(&slot, &sent, sizeof(sent))));
        }
    }
}

static const message_t *expected[600];
static size_t arrivals;

static void check_turn(const message_t *message)
{
    CHECK(message == expected[arrivals++]);
}

TEST(rings_and_sends_keep_their_order)
{
    uint64_t seed = test_setting("TEST_SEED", 1);

    start_with_rings(2, 4, 1);
    send_until_ringed(0, 1);
    traffic.on_arrival = check_turn;
    for (size_t i = 0; i < tri_count_of(expected); i++) {
        expected[i] = isend(0, 1, 0 == random_below(&seed, 4) ? 1000 : random_below(&seed, 100));
        if (0 == random_below(&seed, 8)) {
            settle();
        }
    }
    settle();
    /* The ring wraps many times, and some small messages find it full. */
    CHECK(counters_of(1).ring_packets > 40 && counters_of(1).ring_packets < 400);
    traffic_end();
}

TEST(rings_go_to_the_first_busy_peers_and_are_heard_after_idling)
{
    start_with_rings(5, 2, 3);
    for (unsigned i = 1; i < THRESHOLD; i++) {
        send_one(4, 0);
    }
    CHECK_EQUAL(context_of(0)->rings.count, 0);
    for (unsigned peer = 1; peer < 4; peer++) {
        send_until_ringed(peer, 0);
    }
    for (unsigned i = 0; i < 4 * THRESHOLD; i++) {
        CHECK(!send_one(4, 0));
    }
    for (unsigned peer = 1; peer < 4; peer++) {
        PROGRESS_UNTIL(NULL == context_of(0)->rings.busy);
        send_until_ringed(peer, 0);
    }
    traffic_end();
}

TEST(rings_carry_random_traffic)
{
    start_with_rings(4, 3, 2);
    send_until_ringed(0, 1);
    send_until_ringed(1, 0);
    run_random_traffic(500);
}

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static unsigned refused_offers;

static int refuse_offers(struct ibv_qp *qp, struct ibv_send_wr *request,
                         struct ibv_send_wr **refused)
{
    if (IBV_WR_RDMA_WRITE == request->opcode
        && sizeof(tri_ib_ring_offer_t) == request->sg_list->length) {
        refused_offers++;
        *refused = request;
        return EINVAL;
    }
    return real_post_send(qp, request, refused);
}

/* As when the sender has finalized, and its last messages are still to be read. */
TEST(a_ring_that_cannot_be_offered_is_no_failure)
{
    start_with_rings(2, 4, 1);
    struct ibv_context_ops *calls = &context_of(1)->module->pd->context->ops;

    real_post_send = calls->post_send;
    calls->post_send = refuse_offers;
    while (0 == refused_offers) {
        const message_t *message = isend(0, 1, 8);
        PROGRESS_UNTIL(1 == message->arrivals);
    }
    calls->post_send = real_post_send;
    CHECK_EQUAL(world.ranks[1].errors + world.ranks[1].shown, 0);
    traffic_end();
}
