/* SPDX-License-Identifier: BSD-3-Clause */
/* Jobs whose ranks are confined, run short of something, or end early. */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>

#include "../mpi/window.h"
#include "../support/rlimits.h"

static void exchange_with_all(size_t size)
{
    char *sent = test_alloc(size);
    char *received = test_alloc(size);

    pattern_fill(sent, size, size + rank);
    for (int step = 1; step < ranks; step++) {
        const int from = (rank + ranks - step) % ranks;

        MPI_Sendrecv(sent, (int) size, MPI_BYTE, (rank + step) % ranks, 0, received, (int) size,
                     MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(pattern_matches(received, size, size + from));
    }
    free(sent);
    free(received);
}

static void exchange_each_size(void)
{
    for (size_t size = 8; size <= 2 * MIB; size *= 8) {
        exchange_with_all(size);
    }
}

TEST(every_pair_exchanges)
{
    if (test_setting("TEST_UNDUMPABLE", 0)) {
        CHECK_EQUAL(prctl(PR_SET_DUMPABLE, 0), 0);
    }
    job_start(MPI_THREAD_SINGLE);
    exchange_each_size();
    job_check_carrier();
    job_end();
}

TEST(two_ranks_use_us_and_the_others_decline)
{
    job_start(MPI_THREAD_SINGLE);
    exchange_each_size();
    CHECK(rank >= 2 || counter_read("messages_sent") > 0);
    job_end();
}

TEST(only_the_window_is_ours)
{
    enum { SIZE = 4096 };
    char sent[SIZE];

    job_start(MPI_THREAD_SINGLE);
    exchange_each_size();
    CHECK(0 == counter_read("messages_sent") && 0 == counter_read("connections"));

    window_t window = window_open(CREATED, SIZE, false);
    pattern_fill(sent, SIZE, rank);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
    MPI_Put(sent, SIZE, MPI_BYTE, partner, window.starts[partner], SIZE, MPI_BYTE, window.win);
    MPI_Win_unlock(partner, window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(pattern_matches(window.memory, SIZE, partner) && counter_read("puts") > 0);
    window_close(&window);
    exchange_each_size();
    CHECK_EQUAL(counter_read("messages_sent"), 0);
    job_end();
}

TEST(prints_its_peak_memory)
{
    const bool was_set = NULL != getenv("FI_OFI_RXM_MSG_RX_SIZE");
    struct rusage usage;

    job_start(MPI_THREAD_SINGLE);
    CHECK_EQUAL(NULL != getenv("FI_OFI_RXM_MSG_RX_SIZE"), was_set);
    exchange_each_size();
    job_check_carrier();
    CHECK_EQUAL(getrusage(RUSAGE_SELF, &usage), 0);
    printf("peak %ld KiB\n", usage.ru_maxrss);
    job_end();
}

/* Rank 0 sends first, so it connects and rank 1 accepts. */
MPI_TEST(descriptors_run_out)
{
    enum { LIMIT = 200 };

    if (rank == (int) test_setting("TEST_SHORT_RANK", 0)) {
        (void) leave_no_descriptors(LIMIT);
        signal_raise("used_up", 0);
    }
    signal_await("used_up", 0);
    exchange(8, 0);
    exchange_each_size();
}

/* Too little is left for the buffers that a library allocates at the first message. One that
 * reached the short rank within MPI_Init would get it those buffers in time. */
MPI_TEST(address_space_runs_out)
{
    if (rank == (int) test_setting("TEST_SHORT_RANK", 0)) {
        leave_address_space(MIB);
        signal_raise("limited", 0);
    }
    signal_await("limited", 0);
    exchange_with_all(30000);
}

/* Rank 0 waits for one send, while its acks for rank 2's messages still leave. */
MPI_TEST(address_space_runs_out_while_receiving)
{
    static char unsent[30000];

    if (0 == rank) {
        MPI_Request request;

        leave_address_space(MIB);
        signal_raise("limited", 0);
        MPI_Issend(unsent, sizeof(unsent), MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        for (int is_sent = 0; !is_sent; MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE)) {
            receive_pattern(4000, 0, 2, MPI_COMM_WORLD);
        }
        test_fail(__FILE__, __LINE__, "the library had room for its send buffers");
    }
    signal_await("limited", 0);
    if (1 == rank) {
        MPI_Recv(unsent, sizeof(unsent), MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    while (2 == rank) {
        send_pattern(4000, 0, 0, MPI_COMM_WORLD);
        usleep(5000);
    }
}

/* The library refuses the sends while the peer is outside MPI. Without membarrier the service
 * thread cannot retry them, so each refusal comes right after the program has set errno. */
TEST(a_handled_malloc_failure_precedes_each_send)
{
    enum { SENDS = 300, SIZE = 8 };
    static char sent[SENDS][SIZE];
    MPI_Request requests[SENDS];

    deny_membarrier();
    job_start(MPI_THREAD_SINGLE);
    if (0 != rank) {
        signal_await("sent", 0);
        for (int i = 0; i < SENDS; i++) {
            receive_pattern(SIZE, i, 0, MPI_COMM_WORLD);
        }
    } else {
        for (int i = 0; i < SENDS; i++) {
            void *volatile too_much = malloc(SIZE_MAX / 4);

            CHECK(NULL == too_much && ENOMEM == errno);
            pattern_fill(sent[i], SIZE, i);
            MPI_Isend(sent[i], SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
            usleep(10000);
        }
        signal_raise("sent", 0);
        MPI_Waitall(SENDS, requests, MPI_STATUSES_IGNORE);
    }
    job_check_carrier();
    job_end();
}

static int announce_finalize(__attribute__((unused)) MPI_Comm comm, __attribute__((unused)) int key,
                             __attribute__((unused)) void *value,
                             __attribute__((unused)) void *state)
{
    printf("in MPI_Finalize\n");
    fflush(stdout);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
MPI_TEST(a_rank_aborts_after_its_peer_is_done)
{
    int key;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, announce_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    exchange(8, 0);
    if (1 == rank) {
        job_check_carrier();
        /* Time for the peer to enter MPI_Finalize, if nothing holds it back. */
        usleep(300000);
        MPI_Abort(MPI_COMM_WORLD, 42);
    }
}

/* The others outlive the launcher's SIGTERM and keep sending, so that their libraries notice. */
TEST(a_peer_aborts)
{
    const size_t spare = test_setting("TEST_SPARE_MIB", 0) * MIB;

    job_start(MPI_THREAD_SINGLE);
    if (1 != rank) {
        signal(SIGTERM, SIG_IGN);
    }
    exchange_each_size();
    job_check_carrier();
    if (1 == rank) {
        MPI_Abort(MPI_COMM_WORLD, 42);
    }
    if (spare > 0) {
        leave_address_space(spare);
    }
    for (;;) {
        send_pattern(8, 0, 1, MPI_COMM_WORLD);
        usleep(1000);
    }
}
