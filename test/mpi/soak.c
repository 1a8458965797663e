/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Rounds of mixed traffic for TEST_SECONDS, and a check that what a rank holds stays flat.
 *
 * A pool takes a step whenever more is in flight than ever before, but a leak grows all the time.
 * So the run is cut into periods, and it is the median period that must show no growth.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "footprint.h"
#include "window.h"

enum { WARM_UP_PERIODS = 3, PERIODS = 9, BURST = 48, EAGER_MAX = 4000, SLOT = 32 * 1024 };

#define LONGEST_PAUSE_S 2.0

/* ob1's buffers for unexpected messages grow in small steps, pages are touched late, and the
 * deferred registrations vary in size. */
static const double slack_of_a_period[GAUGES] = {
    [RESIDENT] = 256 * KIB, [HEAP] = 32 * KIB, [PINNED] = MIB};

/* The steps together. A keepalive probe may be under way, and a second module may join late. */
static const double slack_of_the_run[GAUGES] = {
    [RESIDENT] = 8 * MIB, [HEAP] = 8 * MIB,  [PINNED] = 8 * MIB, [TRIDENT] = 2 * MIB,
    [MAPPINGS] = 16,      [DESCRIPTORS] = 8, [CONNECTIONS] = 4};

/* The same on all ranks. */
static uint64_t dice;
static uint64_t rounds;
static int to;
static int from;

/* One for the whole run, because osc/rdma loses 32 KiB with each window that it frees. */
static window_t window;

static void eager_burst(void)
{
    static char outgoing[BURST][EAGER_MAX];
    static char incoming[BURST][EAGER_MAX];
    MPI_Request requests[2 * BURST];
    int sizes[BURST];

    for (int i = 0; i < BURST; i++) {
        sizes[i] = (int) random_below(&dice, 0 == i % 4 ? EAGER_MAX : 64);
        pattern_fill(outgoing[i], sizes[i], rounds + i + rank);
        MPI_Isend(outgoing[i], sizes[i], MPI_BYTE, to, i, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < BURST; i++) {
        MPI_Irecv(incoming[i], sizes[i], MPI_BYTE, from, i, MPI_COMM_WORLD, &requests[BURST + i]);
    }
    MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < BURST; i++) {
        CHECK(pattern_matches(incoming[i], sizes[i], rounds + i + from));
    }
}

/* The buffer has room for two. */
static void rendezvous(char *buffer, size_t size)
{
    pattern_fill(buffer, size, rounds + rank);
    MPI_Sendrecv(buffer, (int) size, MPI_BYTE, to, 0, buffer + size, (int) size, MPI_BYTE, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(pattern_matches(buffer + size, size, rounds + from));
}

static void rendezvous_in_an_old_buffer(void)
{
    static char old[2 * 256 * KIB];

    rendezvous(old, sizeof(old) / 2);
}

static void rendezvous_in_fresh_buffers(void)
{
    const size_t size = 70 * KIB + random_below(&dice, 100 * KIB);
    char *allocated = test_alloc(2 * size);
    char *mapped = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(MAP_FAILED != mapped);
    rendezvous(allocated, size);
    rendezvous(mapped, size);
    munmap(mapped, 2 * size);
    free(allocated);
}

static void put_get_and_add(void)
{
    static char written[SLOT];
    static char read_back[SLOT];
    const int size = 1 + (int) random_below(&dice, 0 == rounds % 2 ? SLOT : 64);
    const uint64_t one = 1;
    uint64_t before;

    pattern_fill(written, size, rounds + rank);
    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, window.win);
    MPI_Put(written, size, MPI_BYTE, to, 0, size, MPI_BYTE, window.win);
    MPI_Win_flush(to, window.win);
    MPI_Get(read_back, size, MPI_BYTE, to, 0, size, MPI_BYTE, window.win);
    MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, to, SLOT, MPI_SUM, window.win);
    MPI_Win_unlock(to, window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(pattern_matches(read_back, size, rounds + rank));
    CHECK(pattern_matches(window.memory, size, rounds + from));
    CHECK(before + 1 == rounds && 0 == memcmp(window.memory + SLOT, &rounds, sizeof(rounds)));
}

static void collectives(void)
{
    const size_t size = 1 + random_below(&dice, 16 * KIB);
    char *all = test_alloc(size * ranks);
    uint64_t sum = rounds + rank;

    pattern_fill(all + size * rank, size, rounds + rank);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int) size, MPI_BYTE, MPI_COMM_WORLD);
    for (int other = 0; other < ranks; other++) {
        CHECK(pattern_matches(all + size * other, size, rounds + other));
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, rounds * ranks + ranks * (ranks - 1) / 2);
    free(all);
}

/* For the tests of the check itself. */
static void leak_if_asked(void)
{
    static void *volatile lost;

    if (0 != test_setting("TEST_LEAK_BYTES", 0)) {
        lost = test_alloc(test_setting("TEST_LEAK_BYTES", 0));
        CHECK(NULL != lost);
    }
    if (0 != test_setting("TEST_LEAK_DESCRIPTOR", 0)) {
        CHECK(open("/dev/null", O_RDONLY) >= 0);
    }
}

static void run_round(void)
{
    const int distance = 1 + (int) (rounds++ % (ranks - 1));

    to = (rank + distance) % ranks;
    from = (rank + ranks - distance) % ranks;
    eager_burst();
    rendezvous_in_an_old_buffer();
    rendezvous_in_fresh_buffers();
    put_get_and_add();
    collectives();
    leak_if_asked();
}

/* Goes by rank 0's clock. After each round, all rest for `rest` times as long as it took. */
static footprint_t run_period(double end, uint64_t rest)
{
    struct {
        double pause;
        bool is_time_left;
    } order = {0, true};

    for (uint64_t done = 0; order.is_time_left || done < test_setting("TEST_ROUNDS", 6); done++) {
        const double start = MPI_Wtime();

        run_round();
        order.pause = (MPI_Wtime() - start) * (double) rest;
        order.is_time_left = MPI_Wtime() < end;
        MPI_Bcast(&order, sizeof(order), MPI_BYTE, 0, MPI_COMM_WORLD);
        usleep(
            (useconds_t) (1e6 * (order.pause < LONGEST_PAUSE_S ? order.pause : LONGEST_PAUSE_S)));
    }
    return footprint_now();
}

static void check_flat(const footprint_t *after_period, gauge_t gauge)
{
    const double growth = after_period[PERIODS].of[gauge] - after_period[0].of[gauge];
    int growing = 0;

    for (int i = 0; i < PERIODS; i++) {
        growing += after_period[i + 1].of[gauge] - after_period[i].of[gauge]
                   > slack_of_a_period[gauge];
    }
    if (growing > PERIODS / 2 || growth > slack_of_the_run[gauge]) {
        test_fail(__FILE__, __LINE__, "%s not flat: rank %d gained %.0f, in %d of %d periods",
                  gauge_names[gauge], rank, growth, growing, PERIODS);
    }
}

static void report_traffic(void)
{
    static const char *const names[] = {"messages_sent", "bytes_sent", "puts",   "put_bytes",
                                        "gets",          "get_bytes",  "atomics"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t total = counter_read(names[i]);

        MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        if (0 == rank) {
            printf("%s: %llu\n", names[i], (unsigned long long) total);
            fflush(stdout);
        }
        CHECK(total >= rounds);
    }
}

/* On Soft-RoCE the latest registrations outlive their use, and a slow guest would take the whole
 * run to collect them. */
static void fill_deferred_registrations(void)
{
    to = from = partner;
    for (uint64_t i = 0; i < test_setting("TEST_DEFERRED", 0); i++) {
        rendezvous_in_fresh_buffers();
    }
}

MPI_TEST(soak)
{
    fill_deferred_registrations();

    const double period = (double) test_setting("TEST_SECONDS", 0) / (WARM_UP_PERIODS + PERIODS);
    const double start = MPI_Wtime();
    footprint_t after_period[WARM_UP_PERIODS + PERIODS];
    const footprint_t *warm = &after_period[WARM_UP_PERIODS - 1];

    window = window_open(CREATED, SLOT + sizeof(uint64_t), true);
    footprint_print_heading();
    for (int i = 0; i < WARM_UP_PERIODS + PERIODS; i++) {
        /* The pools take many thousand rounds to settle, so the warm-up does not rest. */
        const uint64_t rest = i < WARM_UP_PERIODS ? 0 : test_setting("TEST_REST", 0);
        char label[64];

        after_period[i] = run_period(start + (i + 1) * period, rest);
        snprintf(label, sizeof(label), "%.0f s, %llu rounds", MPI_Wtime() - start,
                 (unsigned long long) rounds);
        footprint_print_mean(label, after_period[i]);
    }
    footprint_print_mean("growth after warm-up", footprint_growth(warm, warm + PERIODS, 1));
    report_traffic();
    for (gauge_t gauge = 0; gauge < GAUGES; gauge++) {
        check_flat(warm, gauge);
    }
    window_close(&window);
}
