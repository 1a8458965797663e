/* SPDX-License-Identifier: BSD-3-Clause */
/* Jobs that meet the limits of real cards. */
#include <dlfcn.h>
#include <glob.h>

#include "../../mpi/job.h"

/* The receiver-not-ready NAKs that this host's Soft-RoCE devices have sent. */
static uint64_t count_rnr_naks(void)
{
    uint64_t total = 0;
    glob_t files;

    CHECK(0 == glob("/sys/class/infiniband/*/ports/1/hw_counters/send_rnr_err", 0, NULL, &files));
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        char text[32];

        CHECK(NULL != file && NULL != fgets(text, sizeof(text), file));
        total += strtoull(text, NULL, 10);
        fclose(file);
    }
    globfree(&files);
    return total;
}

/* Each other rank sends a window of messages to the first. If that is busy, it stays outside MPI
 * until all their sends have completed. */
static void send_windows(size_t size, int window, bool is_busy, int round)
{
    char *buffers = test_alloc(size * (size_t) window);
    MPI_Request *requests = test_alloc(sizeof(MPI_Request) * (size_t) window);

    MPI_Barrier(MPI_COMM_WORLD);
    if (0 != rank) {
        for (int i = 0; i < window; i++) {
            pattern_fill(buffers + size * (size_t) i, size, (uint64_t) rank * 1000 + (uint64_t) i);
            MPI_Isend(buffers + size * (size_t) i, (int) size, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        signal_raise("sent", round * ranks + rank);
    }
    for (int from = 1; 0 == rank && is_busy && from < ranks; from++) {
        signal_await("sent", round * ranks + from);
    }
    for (int from = 1; 0 == rank && from < ranks; from++) {
        for (int i = 0; i < window; i++) {
            receive_pattern(size, (uint64_t) from * 1000 + (uint64_t) i, from, MPI_COMM_WORLD);
        }
    }
    free(requests);
    free(buffers);
}

MPI_TEST(no_send_finds_the_receiver_not_ready)
{
    const uint64_t before = count_rnr_naks();

    send_windows(8 * KIB, 64, false, 0);
    send_windows(8 * KIB, 64, true, 1);
    send_windows(3 * KIB, 300, true, 2);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQUAL(count_rnr_naks() - before, 0);
}

/* The program that credits could hurt: blocking sends to a rank that computes. The first of them
 * also has to connect. */
MPI_TEST(blocking_sends_to_a_busy_rank_complete)
{
    static const size_t sizes[] = {8 * KIB, 8, 2 * KIB};
    enum { MESSAGES = 240 };

    for (size_t i = 0; 0 != rank && i < MESSAGES; i++) {
        send_pattern(sizes[i % COUNT_OF(sizes)], i, 0, MPI_COMM_WORLD);
    }
    signal_raise("sent", rank);
    for (int from = 1; 0 == rank && from < ranks; from++) {
        signal_await("sent", from);
    }
    /* What has completed must arrive while its sender stays outside MPI. */
    for (size_t i = 0; 0 == rank && i < MESSAGES * (size_t) (ranks - 1); i++) {
        receive_pattern(sizes[i % COUNT_OF(sizes)], i % MESSAGES, 1 + (int) (i / MESSAGES),
                        MPI_COMM_WORLD);
    }
    if (0 == rank) {
        signal_raise("received", 0);
    }
    signal_await("received", 0);
}

/* The target stays outside MPI, so the sends before the lock run out of credits. */
MPI_TEST(a_window_is_reached_behind_waiting_sends)
{
    enum { MESSAGES = 60 };
    const int64_t value = 42;
    int64_t *memory = test_alloc(sizeof(*memory));
    MPI_Win window;

    MPI_Win_create(memory, sizeof(*memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (leads) {
        signal_await("left", 0);
        for (uint64_t i = 0; i < MESSAGES; i++) {
            send_pattern(8 * KIB, i, partner, MPI_COMM_WORLD);
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
        MPI_Put(&value, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, window);
        MPI_Win_unlock(partner, window);
        signal_raise("unlocked", 0);
    } else {
        signal_raise("left", 0);
        signal_await("unlocked", 0);
        CHECK_EQUAL(*memory, value);
        for (uint64_t i = 0; i < MESSAGES; i++) {
            receive_pattern(8 * KIB, i, partner, MPI_COMM_WORLD);
        }
    }
    MPI_Win_free(&window);
    free(memory);
}

/* The first rank fills its registration cache, and only then meets the others. */
MPI_TEST(peers_connect_after_the_cache_is_full)
{
    const size_t size = 32 * KIB;
    const size_t count = 256;
    char *buffers = test_alloc(2 * size * count);

    for (size_t i = 0; rank < 2 && i < count; i++) {
        char *buffer = buffers + 2 * size * i;

        pattern_fill(buffer, size, 1 == rank ? i : count);
        if (1 == rank) {
            MPI_Send(buffer, (int) size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, (int) size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(pattern_matches(buffer, size, i));
    }
    if (0 == rank) {
        CHECK_EQUAL(counter_read("software_gets"), 0);
        signal_raise("full", 0);
    }
    signal_await("full", 0);
    for (int from = 1; from < ranks; from++) {
        if (0 == rank) {
            receive_pattern(8 * KIB, (uint64_t) from, from, MPI_COMM_WORLD);
        } else if (from == rank) {
            send_pattern(8 * KIB, (uint64_t) from, 0, MPI_COMM_WORLD);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    free(buffers);
}

static void *card_function(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);

    CHECK(NULL != function);
    return function;
}

MPI_TEST(small_messages_take_the_extended_verbs)
{
    unsigned long (*posts)(void) = card_function("card_extended_posts");
    unsigned long (*domains)(void) = card_function("card_thread_domains");
    const unsigned long before = posts();

    for (uint64_t i = 0; i < 20; i++) {
        exchange(8, 2 * i);
    }
    CHECK(posts() - before >= 20 && 1 == domains());
}

/* The same memory is first a message's buffer, and then a window, which a rank may poll. */
MPI_TEST(only_large_messages_have_relaxed_ordering)
{
    int (*watch)(const void *) = card_function("card_watch_ordering");
    const size_t size = 96 * KIB;
    char *buffer = test_alloc(size);
    MPI_Win window;

    (void) watch(buffer + size / 2);
    pattern_fill(buffer, size, leads ? 1 : 2);
    if (leads) {
        MPI_Send(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(pattern_matches(buffer, size, 1));
    CHECK_EQUAL(watch(buffer + size / 2), 1);
    MPI_Win_create(buffer, (MPI_Aint) size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    CHECK_EQUAL(watch(NULL), 0);
    MPI_Win_free(&window);
    free(buffer);
}

MPI_TEST(a_port_changes_its_lid)
{
    void (*change_lid)(void) = card_function("card_change_lid");
    int is_done = false;

    exchange(8, 0);
    exchange(96 * KIB, 2);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!leads) {
        change_lid();
    }
    for (uint64_t i = 0; !is_done; i++) {
        is_done = counter_read("reconnections") > 0;
        exchange(96 * KIB, 2 * i);
        MPI_Allreduce(MPI_IN_PLACE, &is_done, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    }
}
