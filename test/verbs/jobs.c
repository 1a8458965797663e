/* SPDX-License-Identifier: BSD-3-Clause */
/* Short jobs for the cases that vary a site's settings and devices. */
#include <signal.h>

#include "../mpi/job.h"

enum { ABORT_CODE = 42 };

/* On openib these are inline, buffered, on the bulk lane, and by RDMA. */
static const size_t sizes[] = {8, 3 * KIB, 8 * KIB, 96 * KIB};

/* The first rank of a pair connects both lanes. */
MPI_TEST(one_message_of_each_protocol)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        exchange(sizes[i], 2 * i);
    }
}

/* Every pair connects from both ends at once. Device atomics use a rank's link to itself too. */
MPI_TEST(a_window_and_messages_among_all)
{
    const size_t size = 8 * KIB;
    const int64_t one = 1;
    char *sent = test_alloc(size * (size_t) ranks);
    char *received = test_alloc(size * (size_t) ranks);
    int64_t *total = test_alloc(sizeof(*total));
    int64_t before;
    MPI_Win window;

    for (int to = 0; to < ranks; to++) {
        pattern_fill(sent + size * (size_t) to, size, (uint64_t) rank);
    }
    MPI_Alltoall(sent, (int) size, MPI_BYTE, received, (int) size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++) {
        CHECK(pattern_matches(received + size * (size_t) from, size, (uint64_t) from));
    }
    *total = 0;
    MPI_Win_create(total, sizeof(*total), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int target = 0; target < ranks; target++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, target, 0, MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Win_free(&window);
    CHECK_EQUAL(*total, ranks);
    free(total);
    free(received);
    free(sent);
}

/* Each rank connects to the first while that one polls the queues which it has made so far. */
MPI_TEST(peers_connect_to_a_polling_rank)
{
    for (int from = 1; from < ranks; from++) {
        if (0 == rank) {
            signal_raise("turn", from);
        } else if (from == rank) {
            signal_await("turn", from);
        }
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            if (0 == rank) {
                receive_pattern(sizes[i], i, from, MPI_COMM_WORLD);
            } else if (from == rank) {
                send_pattern(sizes[i], i, 0, MPI_COMM_WORLD);
            }
        }
    }
}

/* The sender outlives the launcher's first signal, as one on a distant host does for a moment. */
TEST(a_peer_calls_abort)
{
    job_start(MPI_THREAD_SINGLE);
    exchange(8, 1);
    job_check_carrier();
    if (leads) {
        CHECK(SIG_ERR != signal(SIGTERM, SIG_IGN));
    }
    exchange(8, 3);
    if (!leads) {
        MPI_Abort(MPI_COMM_WORLD, ABORT_CODE);
    }
    for (;;) {
        send_pattern(8, 5, partner, MPI_COMM_WORLD);
        usleep(1000);
    }
}
