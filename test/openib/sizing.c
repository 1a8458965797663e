/* SPDX-License-Identifier: BSD-3-Clause */
/* The queue policy, and the parameters that feed it. These need no device. */
#include "../../btl_openib/params.h"
#include "../sim/world.h"

static const tri_ib_limits_t roomy = {32768, 1 << 20, 65536, TRI_IB_PLANNED_PEERS};

static void open_nothing(TRI_UNUSED tri_component_t *component, TRI_UNUSED const void *config)
{
}

static bool make_classes(const char *receive_queues, bool is_iwarp, tri_ib_class_t *classes)
{
    tri_ib_params_t params;

    world_destroy();
    world_prepare(1);
    CHECK(!world_start(0, open_nothing, NULL));
    tri_params_set_defaults(tri_ib_param_table, &params);
    params.receive_queues = (char *) receive_queues;
    return TRI_OK == tri_ib_classes_make(&world.ranks[0].component, &params, is_iwarp, classes);
}

TEST(policy_depth_follows_the_logarithm_of_the_peers)
{
    const tri_ib_class_t lane = {.shared = true, .rd_num = 64, .rd_per_peer = 16, .rd_max = 200};

    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 1), 64);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 3), 80);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 256), 192);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &roomy, 65536), 200);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &(tri_ib_limits_t){70, 1 << 20}, 256), 35);
    CHECK_EQUAL(tri_ib_shared_depth(&lane, &(tri_ib_limits_t){32768, 100}, 256), 50);
}

static void check_groups(const tri_ib_class_t *lane, const tri_ib_limits_t *limits)
{
    tri_ib_group_size_t group = {.ordinal = 0};

    while (group.earlier + group.qps < 5000) {
        group = tri_ib_group_after(lane, limits, &group);
        CHECK(group.qps > 0 && group.sends >= group.qps && group.entries <= limits->max_cqe);
        CHECK(group.receives + group.qps * TRI_IB_RTR_POSTS + group.sends <= group.entries);
        CHECK(group.receives >= tri_ib_group_depth(lane, limits, &group, 100000)
                                    + group.reserves * tri_ib_dedicated(lane, 1));
        CHECK(!lane->shared || group.receives <= limits->max_srq_wr);
        CHECK(group.reserves == group.qps || group.earlier + group.qps > limits->reserved_peers);
    }
}

TEST(policy_never_lets_a_queue_overrun)
{
    tri_ib_class_t lanes[TRI_IB_LANES];

    CHECK(make_classes(NULL, false, lanes));
    for (size_t most = 32; most < 5000000; most = most * 3 / 2) {
        for (unsigned form = 0; form < 16; form++) {
            const tri_ib_limits_t limits = {form & 1 ? most : 32767, form & 1 ? 65536 : most,
                                            form & 2 ? 2 : 65536,
                                            form & 4 ? SIZE_MAX : TRI_IB_PLANNED_PEERS};

            lanes[0].shared = form & 8;
            check_groups(&lanes[0], &limits);
        }
    }
}

/* Each group is one more call in every poll. */
TEST(policy_has_few_completion_queues)
{
    tri_ib_class_t lanes[TRI_IB_LANES];
    tri_ib_group_size_t group = {.ordinal = 0};

    CHECK(make_classes(NULL, false, lanes));
    group = tri_ib_group_after(lanes, &roomy, &group);
    CHECK(512 == group.qps && group.entries <= 8192);
    while (group.earlier + group.qps < 65536) {
        group = tri_ib_group_after(lanes, &roomy, &group);
    }
    CHECK(group.ordinal <= 5);
}

TEST(policy_takes_the_smallest_and_largest_receive_queues)
{
    static const char *const bad[] = {"S",        "S,4096",         "Q,4096,8",  "S,64,8",
                                      "S,4096,1", "S,4096,8:P,x,8", "S,4096,8,x"};
    const size_t headers = sizeof(tri_ib_credit_header_t) + TRI_PACKET_OVERHEAD;
    tri_ib_class_t lanes[TRI_IB_LANES];

    CHECK(make_classes("S,2048,1024,1008,64: p, 128,256,192,128 :S,64k,32,16:X,12288,1024:", false,
                       lanes));
    CHECK(128 + headers == lanes[0].buffer_size && !lanes[0].shared && 256 == lanes[0].peer_depth);
    CHECK(65536 + headers == lanes[1].buffer_size && lanes[1].shared && 32 == lanes[1].rd_num);
    for (size_t i = 0; i < tri_count_of(bad); i++) {
        CHECK(!make_classes(bad[i], false, lanes));
        CHECK(NULL != strstr(world.ranks[0].component.skip_message, "btl_test_receive_queues is"));
    }
}

static double mib_for(size_t peers, bool is_iwarp, bool shared)
{
    const tri_ib_limits_t limits = {32768, 1 << 20, peers,
                                    is_iwarp ? SIZE_MAX : TRI_IB_PLANNED_PEERS};
    tri_ib_class_t lanes[TRI_IB_LANES];
    size_t bytes = 0;

    CHECK(make_classes(NULL, is_iwarp, lanes));
    for (tri_ib_class_t *lane = lanes; lane < lanes + TRI_IB_LANES; lane++) {
        lane->shared = shared;
        bytes += tri_ib_lane_memory(lane, &limits, peers);
    }
    return (double) bytes / TRI_MIB;
}

/* Prints the rows of the manual's table, which the runner looks for there. */
TEST(policy_memory_table)
{
    static const size_t peer_counts[] = {1, 8, 64, 512, 65536};

    for (size_t i = 0; i < tri_count_of(peer_counts); i++) {
        const size_t peers = peer_counts[i];

        printf("| %zu | %.1f | %.1f | %.1f |\n", peers, mib_for(peers, false, true),
               mib_for(peers, true, true), mib_for(peers, false, false));
    }
}
