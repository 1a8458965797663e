/* SPDX-License-Identifier: BSD-3-Clause */
/* Seeded runs on random transports. TEST_SEED=N TEST_SEEDS=1 replays one. */
#include "fixture.h"

static memory_config_t random_config(uint64_t *seed)
{
    static const size_t inject_sizes[] = {0, 16, 64, 128, 4096};
    memory_config_t config = {.seed = *seed};

    config.message_size = (size_t) 1024 << random_below(seed, 7);
    config.inject_size = inject_sizes[random_below(seed, tri_count_of(inject_sizes))];
    config.lane_packet = 512 * random_below(seed, 2);
    config.path_capacity = SOCKET_CAPACITY * random_below(seed, 2);
    config.connect_polls = (unsigned) random_below(seed, 5);
    config.refuse_percent = 30 * (unsigned) random_below(seed, 3);
    config.reorder = random_below(seed, 2);
    config.rdma = random_below(seed, 2);
    config.gather = random_below(seed, 2);
    config.registered_buffers = random_below(seed, 2);
    config.refuse_registration = 0 == random_below(seed, 5);
    config.no_coalescing = 0 == random_below(seed, 5);
    config.put_only = !config.registered_buffers && 0 == random_below(seed, 3);
    return config;
}

static void for_each_seed(void (*run)(uint64_t *seed))
{
    const uint64_t first = test_setting("TEST_SEED", 1);

    for (uint64_t n = first; n < first + test_setting("TEST_SEEDS", 300); n++) {
        uint64_t seed = n;
        const memory_config_t config = random_config(&seed);

        fprintf(stderr, "seed %llu\n", (unsigned long long) n);
        prepare(2 + (unsigned) random_below(&seed, 4));
        world.settings.handover_window = 40 * TRI_KIB * random_below(&seed, 3);
        world_start_all(memory_open_modules, &config);
        run(&seed);
        finish();
    }
}

static void deliver_everything(uint64_t *seed)
{
    random_traffic(seed, 400);
    settle();
    progress_all(50);
    for (unsigned rank = 0; rank < world.size; rank++) {
        CHECK_EQUAL(counters_of(rank).packets_dropped, 0);
        CHECK(NULL == tri_module_of(btl_of(rank))->context->active);
    }
}

TEST(everything_arrives_once_and_completes_once)
{
    for_each_seed(deliver_everything);
}

static void survive_a_cut(uint64_t *seed)
{
    random_traffic(seed, (unsigned) random_below(seed, 200));
    memory_cut(0, 1);
    random_traffic(seed, 200);
    PROGRESS_UNTIL(all_completed());
    check_only_failures_between(0, 1);
}

TEST(after_a_cut_everything_completes_or_fails)
{
    for_each_seed(survive_a_cut);
}
