/* SPDX-License-Identifier: BSD-3-Clause */
/* The queue policy, and the parameters that feed it. These need no device. */
#include "../../btl_openib/params.h"
#include "../sim/world.h"

static const tri_ib_limits_t roomy = {32768, 1 << 20, true};

static void open_nothing(TRI_UNUSED tri_component_t *component, TRI_UNUSED const void *config)
{
}

static bool make_classes(const char *receive_queues, tri_ib_class_t *classes)
{
    tri_ib_params_t params;

    world_destroy();
    world_prepare(1);
    CHECK(!world_start(0, open_nothing, NULL));
    tri_params_set_defaults(tri_ib_param_table, &params);
    params.receive_queues = (char *) receive_queues;
    return TRI_OK == tri_ib_classes_make(&world.ranks[0].component, &params, classes);
}

TEST(policy_depth_follows_the_logarithm_of_the_peers)
{
    const tri_ib_class_t lane = {.shared = true, .rd_num = 64, .rd_per_peer = 16, .rd_max = 200};

    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 1), 64);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 3), 80);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 256), 192);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 65536), 200);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &(tri_ib_limits_t){70, 1 << 20, true}, 256), 70);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &(tri_ib_limits_t){32768, 100, true}, 256), 50);
}

TEST(policy_never_lets_a_completion_queue_overrun)
{
    const tri_ib_class_t lane = {.cq_size = 100};

    for (size_t max_cqe = 32; max_cqe < 100000; max_cqe = max_cqe * 3 / 2) {
        const tri_ib_limits_t limits = {32768, max_cqe, true};
        size_t limit = 0;

        for (size_t peers = 1, receives = 8; peers < 2000; peers++, receives += 7) {
            const size_t size = tri_ib_cq_wanted(&lane, &limits, receives, peers);
            const size_t before = limit;

            CHECK(size <= max_cqe && size >= tri_min(lane.cq_size, max_cqe));
            limit = tri_ib_send_limit(size, receives, peers, before);
            if (0 == limit) {
                CHECK(peers > 1 && size == max_cqe);
                break;
            }
            CHECK(limit >= before && receives + limit <= size);
            CHECK(size == max_cqe || limit == peers * TRI_IB_SEND_DEPTH);
        }
    }
}

TEST(policy_takes_the_smallest_and_largest_receive_queues)
{
    static const char *const bad[] = {"S",        "S,4096",         "Q,4096,8",  "S,64,8",
                                      "S,4096,1", "S,4096,8:P,x,8", "S,4096,8,x"};
    const size_t headers = sizeof(tri_ib_credit_header_t) + TRI_PACKET_OVERHEAD;
    tri_ib_class_t lanes[TRI_IB_LANES];

    CHECK(
        make_classes("S,2048,1024,1008,64: p, 128,256,192,128 :S,64k,32,16:X,12288,1024:", lanes));
    CHECK(128 + headers == lanes[0].buffer_size && !lanes[0].shared && 256 == lanes[0].peer_depth);
    CHECK(65536 + headers == lanes[1].buffer_size && lanes[1].shared && 32 == lanes[1].rd_num);
    for (size_t i = 0; i < tri_count_of(bad); i++) {
        CHECK(!make_classes(bad[i], lanes));
        CHECK(NULL != strstr(world.ranks[0].component.skip_message, "btl_test_receive_queues is"));
    }
}

/* Prints the rows of the manual's table, which the runner looks for there. */
TEST(policy_memory_table)
{
    static const size_t peer_counts[] = {1, 8, 64, 1024, 65536};
    const tri_ib_limits_t iwarp = {32768, 1 << 20, false};
    tri_ib_class_t lanes[TRI_IB_LANES];

    for (size_t i = 0; i < tri_count_of(peer_counts); i++) {
        size_t bytes[3] = {0};

        CHECK(make_classes(NULL, lanes));
        for (tri_ib_class_t *lane = lanes; lane < lanes + TRI_IB_LANES; lane++) {
            bytes[0] += tri_ib_lane_memory(lane, &roomy, peer_counts[i]);
            bytes[1] += tri_ib_lane_memory(lane, &iwarp, peer_counts[i]);
            lane->shared = false;
            bytes[2] += tri_ib_lane_memory(lane, &roomy, peer_counts[i]);
        }
        CHECK(bytes[0] <= 16 * TRI_MIB);
        printf("| %zu | %.1f | %.1f | %.1f |\n", peer_counts[i], (double) bytes[0] / TRI_MIB,
               (double) bytes[1] / TRI_MIB, (double) bytes[2] / TRI_MIB);
    }
}
