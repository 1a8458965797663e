/* SPDX-License-Identifier: BSD-3-Clause */
/* Seeded runs on random transports. TEST_SEED=N TEST_SEEDS=1 replays one. */
#include "../sim/epoch.h"
#include "../sim/faults.h"
#include "../sim/workload.h"
#include "fixture.h"

/* Longer than any pause that a busy machine can cause. */
#define HOUR_US (3600 * (size_t) 1000000)

static memory_config_t random_config(uint64_t *seed)
{
    static const size_t inject_sizes[] = {0, 16, 64, 128, 4096};
    static const uint32_t atomics[] = {0, 1 << TRI_ATOMIC_CSWAP,
                                       1 << TRI_ATOMIC_CSWAP | 1 << TRI_ATOMIC_ADD,
                                       (1 << TRI_ATOMIC_OPS) - 1};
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
    config.completion_polls = (unsigned) (random_below(seed, 2) * random_below(seed, 6));
    config.rdma_reaches_nobody = 0 == random_below(seed, 8);
    config.loses_answers = true;
    if (config.rdma && !config.put_only) {
        config.atomics64 = atomics[random_below(seed, tri_count_of(atomics))];
        config.atomics32 = config.atomics64 * (uint32_t) random_below(seed, 2);
    }
    return config;
}

/* Returns a digest of all that happened. */
static uint64_t run_seed(uint64_t seed, void (*run)(uint64_t *seed))
{
    const memory_config_t config = random_config(&seed);
    uint64_t history = 0;

    prepare(2 + (unsigned) random_below(&seed, 4));
    world.settings.coalesce_gap_us = HOUR_US;
    world.settings.handover_window = 40 * TRI_KIB * random_below(&seed, 3);
    world.settings.buffer_limit = 100 * TRI_KIB * random_below(&seed, 3);
    world_start_all(memory_open_modules, &config);
    run(&seed);
    for (unsigned rank = 0; rank < world.size; rank++) {
        history += memory_history(tri_module_of(btl_of(rank))->context);
    }
    finish();
    return history;
}

static void for_each_seed(void (*run)(uint64_t *seed))
{
    const uint64_t first = test_setting("TEST_SEED", 1);

    for (uint64_t n = first; n < first + test_setting("TEST_SEEDS", 300); n++) {
        fprintf(stderr, "seed %llu: ", (unsigned long long) n);
        fprintf(stderr, "history %016llx\n", (unsigned long long) run_seed(n, run));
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

static void step(uint64_t *seed, unsigned from, unsigned to)
{
    const size_t choice = random_below(seed, 10);

    for (size_t run = 1 + random_below(seed, 2) * random_below(seed, 8); run > 0; run--) {
        if (choice < 3 && from != to) {
            workload_send(from, to);
        } else if (choice < 4 && from != to) {
            workload_transfer(from, to);
        } else if (choice < 6) {
            epoch_access(from, to);
        } else if (choice < 7) {
            tri_service_run(tri_module_of(btl_of(from))->context);
        } else if (!faults_is_stalled(from)) {
            progress(from);
        }
    }
}

static void check_at_rest(tri_stream_t *stream, TRI_UNUSED void *argument)
{
    CHECK(0 == stream->posted && 0 == stream->rdma_in_flight && 0 == stream->window_ops
          && 0 == stream->backlog_bytes);
    CHECK(tri_queue_is_empty(&stream->backlog) && NULL == stream->last_unacked);
}

static void check_nothing_is_left(unsigned rank)
{
    tri_context_t *context = tri_module_of(btl_of(rank))->context;

    tri_streams_visit(context, check_at_rest, NULL);
    CHECK(NULL == context->active && 0 == context->transfers.count);
    CHECK(0 == context->service.waiting_streams && 0 == context->service.buffered_bytes);
    CHECK(0 == context->deferred.bytes
          && (0 == context->early_packets.count || 0 != world.ranks[rank].errors));
    CHECK(0 == context->unflushed[0] && 0 == context->unflushed[1]);
    CHECK_EQUAL(counters_of(rank).packets_dropped, 0);
}

/* No connection exists at the start, and a step is often answered by one in the other direction. */
static void simulate(uint64_t *seed)
{
    const unsigned steps = 20 + (unsigned) random_below(seed, 120);

    workload_begin(seed);
    epoch_begin(seed);
    faults_plan(seed, steps);
    for (unsigned now = 0; now < steps; now++) {
        const unsigned a = (unsigned) random_below(seed, world.size);
        const unsigned b = (unsigned) random_below(seed, world.size);

        faults_strike(now);
        step(seed, a, b);
        if (random_below(seed, 2)) {
            step(seed, b, a);
        }
    }
    faults_strike(steps);
    PROGRESS_UNTIL(workload_is_done() && epoch_is_done());
    progress_all(100);

    workload_check();
    epoch_check();
    for (unsigned rank = 0; rank < world.size; rank++) {
        check_nothing_is_left(rank);
        faults_check_reports(rank);
    }
    epoch_end();
}

TEST(simulation)
{
    for_each_seed(simulate);
    faults_print_outcomes();
}

TEST(a_seed_replays_its_simulation)
{
    uint64_t histories[40];

    for (size_t n = 0; n < tri_count_of(histories); n++) {
        histories[n] = run_seed(n, simulate);
        CHECK(0 == n || histories[n] != histories[n - 1]);
    }
    for (size_t n = tri_count_of(histories); n-- > 0;) {
        CHECK_EQUAL(run_seed(n, simulate), histories[n]);
    }
}
