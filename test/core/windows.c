/* SPDX-License-Identifier: BSD-3-Clause */
/* The one-sided BTL. */
#include "../sim/access.h"
#include "fixture.h"

#define BIT(op) (1U << TRI_ATOMIC_##op)
#define EVERY_ATOMIC (BIT(OPS) - 1)

static void start_windows(unsigned size, const memory_config_t *config)
{
    start(size, config);
    windows_open();
}

static void finish_windows(void)
{
    windows_close();
    finish();
}

TEST(atomics_are_exact_whatever_the_device_has)
{
    static const uint32_t devices[][2] = {{0, 0},
                                          {0, BIT(CSWAP)},
                                          {0, BIT(CSWAP) | BIT(ADD)},
                                          {BIT(CSWAP), EVERY_ATOMIC},
                                          {EVERY_ATOMIC, EVERY_ATOMIC}};

    for (size_t i = 0; i < 2 * tri_count_of(devices); i++) {
        const memory_config_t config = {.seed = i,
                                        .connect_polls = 3,
                                        .refuse_percent = 30,
                                        .reorder = true,
                                        .rdma = true,
                                        .lane_packet = 512 * (i % 2),
                                        .registered_buffers = i % 2,
                                        .atomics32 = devices[i / 2][0],
                                        .atomics64 = devices[i / 2][1]};
        const bool in_software = 0 == config.atomics64;

        start_windows(3, &config);
        check_each_atomic(0, 1);
        check_each_atomic(1, 1);
        check_contended_atomics(1);
        for (unsigned rank = 0; rank < world.size; rank++) {
            const tri_counters_t counters = counters_of(rank);

            CHECK(counters.atomics > 0);
            CHECK_EQUAL(counters.software_atomics == counters.atomics, in_software);
            CHECK_EQUAL(0 == counters.software_atomics, 0 != config.atomics32);
        }
        CHECK_EQUAL(0 == memory_device_atomics, in_software);
        /* osc/rdma goes by these, so ranks whose devices differ must have the same. */
        CHECK(osc_of(0)->btl_atomic_flags & MCA_BTL_ATOMIC_SUPPORTS_32BIT);
        CHECK(!(osc_of(0)->btl_flags & MCA_BTL_ATOMIC_SUPPORTS_GLOB));
        finish_windows();
    }
}

TEST(ranks_whose_devices_differ_leave_it_to_the_owner)
{
    const memory_config_t rich = {.rdma = true, .reorder = true, .atomics64 = EVERY_ATOMIC};
    const memory_config_t poor = {.rdma = true, .reorder = true};

    prepare(3);
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK(world_start(rank, memory_open_modules, 2 == rank ? &poor : &rich));
    }
    windows_open();
    check_contended_atomics(2);
    CHECK_EQUAL(memory_device_atomics, 0);
    check_each_atomic(2, 0);
    CHECK(memory_device_atomics > 0 && counters_of(2).software_atomics == counters_of(2).atomics);
    check_contended_atomics(0);
    finish_windows();
}

TEST(atomics_that_cannot_be_exact_are_declined)
{
    const memory_config_t config = {0};

    start_windows(2, &config);
    CHECK_EQUAL(access_fetch(&(access_t){0, 1, 0, 0, 8}, MCA_BTL_ATOMIC_MAX, 1, 0),
                OPAL_ERR_NOT_SUPPORTED);
    CHECK_EQUAL(access_fetch(&(access_t){0, 1, 0, 4, 8}, MCA_BTL_ATOMIC_ADD, 1, 0),
                OPAL_ERR_NOT_SUPPORTED);
    finish_windows();
}

static void check_refused(unsigned from, size_t remote)
{
    static const char zeroes[WINDOW_SIZE];
    access_t put = {from, 1, 0, remote, 40000};
    access_t get = {from, 1, 0, remote, 40000};
    access_t add = {from, 1, 0, remote + 40000, 8};
    const unsigned errors = world.ranks[from].errors;

    memset(windows[0].bytes, 7, WINDOW_SIZE);
    access_put(&put);
    access_get(&get);
    CHECK_EQUAL(access_fetch(&add, MCA_BTL_ATOMIC_ADD, 1, 0), 0);
    access_flush(from);
    CHECK(OPAL_ERR_BAD_PARAM == put.status && OPAL_ERR_BAD_PARAM == get.status);
    CHECK(OPAL_ERR_BAD_PARAM == add.status && errors + 3 == world.ranks[from].errors);
    CHECK(NULL != strstr(world.ranks[from].last_shown, "in none of its windows"));
    CHECK(7 == windows[0].bytes[0] && 0 == memcmp(windows[1].bytes, zeroes, WINDOW_SIZE));
}

TEST(a_bad_access_to_a_window_fails_at_the_origin_and_touches_nothing)
{
    const memory_config_t config = {SOCKET_LIKE};

    start_windows(2, &config);
    for (unsigned from = 0; from < world.size; from++) {
        check_refused(from, WINDOW_SIZE - 40000 + 8);
        check_refused(from, (size_t) -40008);
        windows[1].handle->region++;
        check_refused(from, 0);
        windows[1].handle->region--;
    }
    finish_windows();
}

TEST(a_window_that_cannot_be_registered_is_served_in_software)
{
    const memory_config_t config = {.rdma = true,
                                    .registered_buffers = true,
                                    .refuse_registration = true,
                                    .atomics64 = EVERY_ATOMIC};
    access_t put = {0, 1, 0, 0, WINDOW_SIZE / 2};
    access_t get = {0, 1, WINDOW_SIZE / 2, 0, WINDOW_SIZE / 2};

    start_windows(2, &config);
    pattern_fill(windows[0].bytes, put.size, 1);
    access_put(&put);
    access_flush(0);
    access_get(&get);
    access_flush(0);
    CHECK(pattern_matches(windows[0].bytes + get.local, get.size, 1));
    check_contended_atomics(1);
    CHECK(1 == counters_of(0).software_puts && 1 == counters_of(0).software_gets);
    CHECK_EQUAL(memory_device_atomics, 0);
    finish_windows();
}

TEST(small_accesses_share_packets_and_a_flush_adds_none)
{
    enum { COUNT = 100 };
    const memory_config_t config = {SOCKET_LIKE};
    access_t accesses[COUNT];

    start_windows(2, &config);
    connect_pair();
    const uint64_t before = counters_of(0).packets_sent + counters_of(1).packets_sent;
    for (size_t i = 0; i < COUNT; i++) {
        accesses[i] = (access_t){0, 1, 8 * i, 8 * i, 8};
        windows[0].words[i] = i + 1;
        if (0 == i % 2) {
            access_put(&accesses[i]);
        } else {
            CHECK_EQUAL(access_fetch(&accesses[i], MCA_BTL_ATOMIC_ADD, i + 1, 0), 0);
        }
    }
    access_flush(0);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(1 == accesses[i].completions && i + 1 == windows[1].words[i]);
    }
    CHECK_EQUAL(counters_of(0).packets_sent + counters_of(1).packets_sent - before, 2);
    finish_windows();
}

/* osc/rdma releases locks so, and may not call us again. The service thread sleeps here, so the
 * case does its work. */
TEST(an_atomic_that_fetches_nothing_needs_no_further_progress)
{
    const memory_config_t config = {SOCKET_LIKE, .connect_polls = 5, .refuse_percent = 60};
    access_t accesses[20];

    start_windows(2, &config);
    tri_context_t *origin = tri_module_of(btl_of(0))->context;
    for (size_t i = 0; i < tri_count_of(accesses); i++) {
        accesses[i] = (access_t){0, 1, 0, 0, 8};
        CHECK_EQUAL(access_update(&accesses[i], MCA_BTL_ATOMIC_ADD, 1), 0);
        progress(1);
        for (int runs = 0; windows[1].words[0] == i && runs < 100; runs++) {
            CHECK(!tri_context_service_is(origin, TRI_SERVICE_IDLE));
            tri_service_run(origin);
            progress(1);
        }
        CHECK_EQUAL(windows[1].words[0], i + 1);
    }
    finish_windows();
}

TEST(a_flush_ends_when_its_peer_is_lost)
{
    const memory_config_t config = {.rdma = true, .atomics64 = EVERY_ATOMIC};
    access_t put = {0, 1, 0, 0, 8};
    access_t add = {0, 1, 8, 8, 8};

    start_windows(2, &config);
    connect_pair();
    access_put(&put);
    CHECK_EQUAL(access_fetch(&add, MCA_BTL_ATOMIC_ADD, 1, 0), 0);
    memory_cut(0, 1);
    access_flush(0);
    CHECK(OPAL_ERR_UNREACH == put.status && OPAL_ERR_UNREACH == add.status);
    CHECK(world.ranks[0].errors > 0);
    finish_windows();
}

TEST(a_failed_access_ends_the_job_under_any_pml)
{
    const memory_config_t config = {SOCKET_LIKE};
    access_t get = {0, 1, 0, 0, 8};

    start_windows(2, &config);
    connect_pair();
    tri_module_of(btl_of(0))->error_callback = NULL;
    WITHIN(0, tri_stream_close(endpoint_of(0, 1)->messages));
    access_get(&get);
    access_flush(0);
    CHECK(world.ranks[0].has_ended_job && NULL != strstr(world.ranks[0].last_shown, "finalizes"));
    finish_windows();
}

/* Or the others would choose a component for their windows that this rank does not. */
TEST(a_rank_that_offers_no_windows_is_reached_by_none)
{
    const memory_config_t config = {0};

    prepare(3);
    for (unsigned rank = 0; rank < world.size; rank++) {
        world.settings.flags = MCA_BTL_FLAGS_SEND | (2 == rank ? 0 : MCA_BTL_FLAGS_RDMA);
        CHECK(world_start(rank, memory_open_modules, &config));
    }
    CHECK(NULL != add_peer(osc_of(0), 1));
    CHECK(NULL == add_peer(osc_of(0), 2) && NULL == add_peer(osc_of(2), 0));
    CHECK(0 != strcmp(osc_of(0)->btl_component->btl_version.mca_component_name, "test"));
    finish();
}

/* The steps of osc/relock.h, but for the one that a user cannot take. */
TEST(user_data_is_not_mistaken_for_a_region_lock)
{
    const memory_config_t config = {0};
    const uint64_t top = UINT64_C(1) << 63;
    const uint64_t operands[] = {1, UINT64_MAX, 1};
    access_t swap = {0, 1, 0, 0, 8};
    access_t get = {0, 1, 8, 16, 8};

    start_windows(2, &config);
    CHECK_EQUAL(access_fetch(&swap, COMPARE_AND_SWAP, top, 0), 0);
    access_get(&get);
    for (size_t i = 0; i < tri_count_of(operands); i++) {
        access_t add = {0, 1, 16, 0, 8};

        CHECK_EQUAL(access_fetch(&add, MCA_BTL_ATOMIC_ADD, operands[i], 0), 0);
        access_flush(0);
        CHECK_EQUAL(windows[0].words[2], top + i % 2);
    }
    finish_windows();
}
