/* SPDX-License-Identifier: BSD-3-Clause */
/* MPI's order while one path or queue stalls for longer than ob1's 16-bit numbers last. */
#include "../support/usage.h"
#include "job.h"

enum { LARGE_WORDS = 1024 };

static void run_hook(const char *variable)
{
    const char *command = getenv(variable);

    /* NOLINTNEXTLINE(cert-env33-c): the runner's own command, which changes a link. */
    CHECK(NULL == command || 0 == system(command));
}

static void receive_in_order(size_t large, size_t total)
{
    uint64_t words[LARGE_WORDS];
    MPI_Status status;
    int count;

    for (size_t i = 0; i < total; i++) {
        MPI_Recv(words, LARGE_WORDS, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_UINT64_T, &count);
        CHECK_EQUAL(words[0], i);
        CHECK_EQUAL(count, i < large ? LARGE_WORDS : 1);
    }
}

/* ob1 turns to the next rail twice for a small send that has to wait, and once for a synchronous
 * one. So both of two rails get early messages, and then each gets half of the rest. */
static bool changes_rail(size_t index, size_t total)
{
    return (index < 1000 && 0 == index % 100) || total / 2 == index;
}

/* Large eager messages, then small ones, all with one tag and all under way at once. TEST_STALL and
 * TEST_RESUME are commands that stop a rail and restore it. */
MPI_TEST(small_messages_behind_stalled_ones)
{
    const size_t large = test_setting("TEST_LARGE", 3000);
    const size_t total = large + test_setting("TEST_SMALL", 140000);

    for (int i = 0; i < 20; i++) {
        exchange(8, 0);
    }
    if (!leads) {
        receive_in_order(large, total);
        return;
    }
    uint64_t *words = test_alloc((large * LARGE_WORDS + total) * sizeof(*words));
    MPI_Request *requests = test_alloc(total * sizeof(MPI_Request));
    uint64_t *next = words;
    int is_done;

    run_hook("TEST_STALL");
    for (size_t i = 0; i < total; i++) {
        const int count = i < large ? LARGE_WORDS : 1;

        *next = i;
        (changes_rail(i, total) ? MPI_Issend : MPI_Isend)(next, count, MPI_UINT64_T, partner, 0,
                                                          MPI_COMM_WORLD, &requests[i]);
        next += count;
    }
    /* The other rail gets time to carry all that it may. */
    for (const double end = MPI_Wtime() + 0.5; NULL != getenv("TEST_STALL") && MPI_Wtime() < end;) {
        MPI_Request_get_status(requests[total - 1], &is_done, MPI_STATUS_IGNORE);
    }
    run_hook("TEST_RESUME");
    MPI_Waitall((int) total, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(words);
}

/* Sends until one has not completed for a while, which is when the receiver is told to come back.
 */
static void send_until_held_back(uint64_t *words, int count, size_t total)
{
    bool has_told = false;

    for (size_t i = 0; i < total; i++) {
        const double start = MPI_Wtime();
        MPI_Request request;
        int is_done = 0;

        words[0] = i;
        MPI_Isend(words, count, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD, &request);
        while (!is_done) {
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
            if (!has_told && (MPI_Wtime() - start > 0.5 || i + 1 == total)) {
                signal_raise("held_back", count);
                has_told = true;
            }
        }
    }
}

/* The progress thread takes what arrives while the receiver is away. ob1 may round the size of each
 * message that it keeps up to twice as much. */
MPI_TEST(a_flood_for_the_progress_thread)
{
    /* The size that costs ob1 most for each byte, then enough to wrap the numbers on each of two
     * rails, and then enough to take much memory. */
    static const size_t totals[] = {80000, 140000, 40000};
    static const int counts[] = {64, 1, 512};
    uint64_t words[LARGE_WORDS] = {0};

    for (size_t round = 0; round < COUNT_OF(counts); round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (leads) {
            send_until_held_back(words, counts[round], totals[round]);
            continue;
        }
        const size_t before = (size_t) usage_resident();
        signal_await("held_back", counts[round]);
        CHECK((size_t) usage_resident() < before + 80 * MIB);
        for (size_t i = 0; i < totals[round]; i++) {
            MPI_Recv(words, LARGE_WORDS, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            CHECK_EQUAL(words[0], i);
        }
    }
}

/* The program that a bound on unreceived messages could deadlock. */
MPI_TEST(both_send_past_the_window_before_receiving)
{
    const size_t total = test_setting("TEST_SMALL", 40000);

    for (uint64_t i = 0; i < total; i++) {
        MPI_Send(&i, 1, MPI_UINT64_T, partner, 0, MPI_COMM_WORLD);
    }
    receive_in_order(0, total);
}
