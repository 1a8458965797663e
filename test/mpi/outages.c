/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Programs that must not notice a failing network. The last rank runs the runner's commands. Rank 0
 * prints the job's counters of recovery, which the runner checks.
 */
#include <dirent.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "window.h"

enum { POISON = 0xa5, SLOT = 256 * 1024, ROUNDS_AFTER = 6 };

static const size_t sizes[] = {8,     8, 8,      8, 200,    200, 4096,   8,
                               30000, 8, 100000, 8, 300000, 16,  1 << 20};

static bool is_last(void)
{
    return ranks - 1 == rank;
}

static pid_t start_command(const char *variable)
{
    char *arguments[] = {"sh", "-ec", getenv(variable), NULL};
    pid_t child = 0;

    if (is_last() && NULL != arguments[2]) {
        CHECK_EQUAL(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ), 0);
    }
    return child;
}

static bool has_ended(pid_t *child, int options)
{
    int status = 0;

    if (0 != *child && *child == waitpid(*child, &status, options)) {
        CHECK_EQUAL(status, 0);
        *child = 0;
    }
    return 0 == *child;
}

/* No rank goes on until it is done, and none enters MPI meanwhile. */
static void run_command(const char *variable)
{
    static int calls;
    pid_t child = start_command(variable);

    CHECK(has_ended(&child, 0));
    if (is_last()) {
        signal_raise(variable, calls);
    }
    signal_await(variable, calls++);
}

static uint64_t job_total(const char *counter)
{
    uint64_t total = counter_read(counter);

    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

static void print_counters(void)
{
    static const char *const names[] = {"failovers", "reconnections", "evictions",
                                        "retransmissions"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const uint64_t total = job_total(names[i]);

        if (0 == rank) {
            printf("%s: %llu\n", names[i], (unsigned long long) total);
        }
    }
}

static bool is_poison(const char *bytes, size_t size)
{
    return (char) POISON == bytes[0] && 0 == memcmp(bytes, bytes + 1, size - 1);
}

/* All have one tag, so each must arrive once and in order. A buffer that is not in use must keep
 * what we put there. */
static void exchange_messages(uint64_t round)
{
    static char *out[COUNT_OF(sizes)];
    static char *in[COUNT_OF(sizes)];
    MPI_Request requests[2 * COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (NULL == out[i]) {
            out[i] = test_alloc(sizes[i]);
            in[i] = memset(test_alloc(sizes[i]), POISON, sizes[i]);
        }
        CHECK(is_poison(in[i], sizes[i]));
        pattern_fill(out[i], sizes[i], round << 16 | i << 8 | (size_t) rank);
        MPI_Irecv(in[i], (int) sizes[i], MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(out[i], (int) sizes[i], MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                  &requests[2 * i + 1]);
    }
    MPI_Waitall(COUNT_OF(requests), requests, MPI_STATUSES_IGNORE);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CHECK(pattern_matches(in[i], sizes[i], round << 16 | i << 8 | (size_t) partner));
        memset(in[i], POISON, sizes[i]);
    }
}

/* The window holds a counter, and then a slot. Only the partner uses them. */
static void access_window(MPI_Win win, uint64_t round)
{
    static char out[SLOT];
    static char in[SLOT];
    const int size = 0 == round % 2 ? SLOT : 64;
    const uint64_t one = 1;
    uint64_t count = 0;

    pattern_fill(out, (size_t) size, round);
    MPI_Put(out, size, MPI_BYTE, partner, sizeof(count), size, MPI_BYTE, win);
    MPI_Win_flush(partner, win);
    MPI_Get(in, size, MPI_BYTE, partner, sizeof(count), size, MPI_BYTE, win);
    MPI_Fetch_and_op(&one, &count, MPI_UINT64_T, partner, 0, MPI_SUM, win);
    MPI_Win_flush(partner, win);
    CHECK(pattern_matches(in, (size_t) size, round));
    CHECK_EQUAL(count, round);
}

/* Runs until TEST_FAULTS has ended. A reset may meet an idle link and cost nothing, so the faults
 * are repeated until the counter that TEST_AWAITED names has moved. */
MPI_TEST(checked_traffic_survives)
{
    const char *awaited = getenv("TEST_AWAITED");
    window_t window = window_open(CREATED, sizeof(uint64_t) + SLOT, true);
    double longest = 0;
    pid_t faults = 0;

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    for (uint64_t round = 0, rounds_after = 0; rounds_after < ROUNDS_AFTER; round++) {
        const double start = MPI_Wtime();

        faults = 2 == round ? start_command("TEST_FAULTS") : faults;
        exchange_messages(round);
        access_window(window.win, round);

        int is_over = round >= 2 && has_ended(&faults, WNOHANG);
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        if (is_over && NULL != awaited && 0 == job_total(awaited)) {
            faults = start_command("TEST_FAULTS");
        } else {
            rounds_after += is_over;
        }
        if (round >= 2 && MPI_Wtime() - start > longest) {
            longest = MPI_Wtime() - start;
        }
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
    if (0 == rank) {
        printf("longest round: %.2f s\n", longest);
    }
    print_counters();
}

MPI_TEST(atomics_meet_an_outage)
{
    window_t window = window_open(CREATED, sizeof(uint64_t), true);
    const uint64_t one = 1;
    pid_t faults = 0;

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    for (uint64_t round = 0; round < 4; round++) {
        uint64_t count = 0;

        if (2 == round) {
            MPI_Barrier(MPI_COMM_WORLD);
            run_command("TEST_CUT");
            faults = start_command("TEST_MEND");
        }
        MPI_Fetch_and_op(&one, &count, MPI_UINT64_T, partner, 0, MPI_SUM, window.win);
        MPI_Win_flush(partner, window.win);
        CHECK_EQUAL(count, round);
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
    CHECK(has_ended(&faults, 0));
    print_counters();
}

static void progress_for(double seconds)
{
    for (const double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
}

/* The old links hold data for these buffers when the rail returns, and would send it then. */
MPI_TEST(late_data_does_not_land)
{
    window_t window = window_open(CREATED, sizeof(uint64_t) + SLOT, true);

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    for (uint64_t round = 0; round < 3; round++) {
        if (2 == round) {
            MPI_Barrier(MPI_COMM_WORLD);
            run_command("TEST_CUT");
        }
        access_window(window.win, round);
        exchange_messages(round);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    memset(window.memory + sizeof(uint64_t), POISON, SLOT);
    MPI_Win_sync(window.win);
    run_command("TEST_MEND");
    while (0 == job_total("reconnections")) {
        progress_for(0.1);
    }
    /* TCP would have tried again by now. */
    progress_for(3);
    MPI_Win_sync(window.win);
    CHECK(is_poison(window.memory + sizeof(uint64_t), SLOT));
    exchange_messages(3);
    MPI_Win_unlock_all(window.win);
    window_close(&window);
    print_counters();
}

static void send_small_messages(void)
{
    for (uint64_t i = 0; i < 4; i++) {
        if (leads) {
            send_pattern(8, i, partner, MPI_COMM_WORLD);
        } else {
            receive_pattern(8, i, partner, MPI_COMM_WORLD);
        }
    }
}

/* Small messages alone would never take a rail that is not connected yet. */
static void meet_on_every_rail(void)
{
    exchange_messages(0);
    MPI_Barrier(MPI_COMM_WORLD);
}

MPI_TEST(completed_sends_outlive_their_link)
{
    meet_on_every_rail();
    run_command("TEST_CUT");
    pid_t mend = start_command("TEST_MEND");

    send_small_messages();
    if (leads) {
        signal_await("received", partner);
    } else {
        signal_raise("received", rank);
    }
    CHECK(has_ended(&mend, 0));
    print_counters();
}

MPI_TEST(first_contact_waits_for_the_path)
{
    CHECK_EQUAL(counter_read("connections"), 0);
    run_command("TEST_CUT");
    pid_t mend = start_command("TEST_MEND");

    exchange_messages(0);
    CHECK(has_ended(&mend, 0));
}

/* With async_mpi_finalize, the sender is closing before its messages can arrive. */
TEST(finalize_waits_for_the_path)
{
    job_start(MPI_THREAD_SINGLE);
    meet_on_every_rail();
    job_check_carrier();
    run_command("TEST_CUT");
    pid_t mend = start_command("TEST_MEND");

    send_small_messages();
    job_end();
    CHECK(has_ended(&mend, 0));
}

/* The last rank computes, and is then stopped, while messages wait for its acks. */
MPI_TEST(an_absent_peer_causes_no_failover)
{
    const unsigned absence_ms = (unsigned) test_setting("TEST_ABSENCE_MS", 3000);
    char command[128];

    meet_on_every_rail();
    for (int is_stopped = 0; is_stopped < 2; is_stopped++) {
        snprintf(command, sizeof(command), "kill -STOP %d; sleep %g; kill -CONT %d", getpid(),
                 absence_ms / 1e3, getpid());
        if (is_last() && is_stopped) {
            CHECK_EQUAL(setenv("TEST_STOP", command, 1), 0);
            pid_t child = start_command("TEST_STOP");
            CHECK(has_ended(&child, 0));
        } else if (is_last()) {
            usleep(1000 * absence_ms);
        }
        exchange_messages((uint64_t) is_stopped);
    }
    print_counters();
}

/* ---- Eviction ---- */

static size_t count_sockets(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    size_t count = 0;

    CHECK(NULL != descriptors);
    for (const struct dirent *entry; NULL != (entry = readdir(descriptors));) {
        char target[64] = "";

        count += readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target) - 1) > 0
                 && 0 == strncmp(target, "socket:", strlen("socket:"));
    }
    closedir(descriptors);
    return count;
}

/* The kernel lists every queue pair with the process that made it. */
static size_t count_queue_pairs(void)
{
    char command[128];
    size_t count = 0;

    snprintf(command, sizeof(command), "rdma resource show qp pid %d", getpid());
    /* NOLINTNEXTLINE(cert-env33-c): the command is our own */
    FILE *listing = popen(command, "r");
    CHECK(NULL != listing);
    for (char line[512]; NULL != fgets(line, sizeof(line), listing);) {
        count += NULL != strstr(line, "type RC");
    }
    CHECK_EQUAL(pclose(listing), 0);
    return count;
}

static size_t count_connections(void)
{
    return test_setting("TEST_QUEUE_PAIRS", 0) ? count_queue_pairs() : count_sockets();
}

static void check_all_to_all(size_t size, uint64_t seed)
{
    char *out = test_alloc(size * (size_t) ranks);
    char *in = test_alloc(size * (size_t) ranks);

    for (size_t to = 0; to < (size_t) ranks; to++) {
        pattern_fill(out + to * size, size, seed << 16 | (size_t) rank << 8 | to);
    }
    MPI_Alltoall(out, (int) size, MPI_BYTE, in, (int) size, MPI_BYTE, MPI_COMM_WORLD);
    for (size_t from = 0; from < (size_t) ranks; from++) {
        CHECK(pattern_matches(in + from * size, size, seed << 16 | from << 8 | (size_t) rank));
    }
    free(out);
    free(in);
}

/* The ranks wait through files, since a barrier would make connections. */
static void await_connections(size_t most, int phase)
{
    const double deadline = MPI_Wtime() + 25;
    size_t count;

    signal_raise("finished", phase * ranks + rank);
    for (int other = 0; other < ranks; other++) {
        while (!signal_is_raised("finished", phase * ranks + other)) {
            progress_for(0.01);
        }
    }
    while ((count = count_connections()) > most) {
        if (MPI_Wtime() > deadline) {
            test_fail(__FILE__, __LINE__, "rank %d keeps %zu connections, not %zu", rank, count,
                      most);
        }
        progress_for(0.2);
    }
    signal_raise("counted", phase * ranks + rank);
    for (int other = 0; other < ranks; other++) {
        while (!signal_is_raised("counted", phase * ranks + other)) {
            progress_for(0.01);
        }
    }
}

/* TEST_CONNECTIONS is how many sockets or queue pairs a rank may keep for its peers. */
MPI_TEST(all_to_all_within_the_bound)
{
    const size_t most = count_connections() + test_setting("TEST_CONNECTIONS", 0);

    for (int from = 1; from < ranks; from++) {
        if (from == rank) {
            send_pattern(8, (uint64_t) from, 0, MPI_COMM_WORLD);
        } else if (0 == rank) {
            receive_pattern(8, (uint64_t) from, from, MPI_COMM_WORLD);
        }
    }
    await_connections(most, 0);
    check_all_to_all(4096, 1);
    check_all_to_all(100000, 2);
    check_all_to_all(8, 3);
    await_connections(most, 1);
    print_counters();
}

/* No rank needs a link to more than one peer at a time. */
MPI_TEST(a_master_calls_its_workers_in_turn)
{
    for (int turn = 0; turn < 10 * (ranks - 1); turn++) {
        const int worker = 1 + turn % (ranks - 1);

        if (0 == rank) {
            send_pattern(100000, (uint64_t) turn, worker, MPI_COMM_WORLD);
            receive_pattern(100000, (uint64_t) turn, worker, MPI_COMM_WORLD);
        } else if (worker == rank) {
            receive_pattern(100000, (uint64_t) turn, 0, MPI_COMM_WORLD);
            send_pattern(100000, (uint64_t) turn, 0, MPI_COMM_WORLD);
        }
    }
    print_counters();
}
