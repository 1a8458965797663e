/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The last rank dies, or with TEST_CUT runs that command to cut its link. Rank 0 waits for it, and
 * the runner checks what it is told.
 */
#include <signal.h>

#include "window.h"

#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#define LARGE (4 * MIB)

static bool is_victim(void)
{
    return ranks - 1 == rank;
}

static bool cut_link(void)
{
    const char *cut = getenv("TEST_CUT");

    /* NOLINTNEXTLINE(cert-env33-c): the runner's own command */
    CHECK(NULL == cut || 0 == system(cut));
    return NULL != cut;
}

/* The signal for a death is raised by the rank's shell, once it is over. */
static void strike(void)
{
    if (!cut_link()) {
        raise(SIGKILL);
    }
    signal_raise("struck", 0);
    for (;;) {
        pause();
    }
}

static void meet(void)
{
    exchange(8, 1);
    exchange(LARGE, 2);
    job_check_carrier();
    MPI_Barrier(MPI_COMM_WORLD);
}

static _Noreturn void was_not_told(void)
{
    test_fail(__FILE__, __LINE__, "an operation with a lost peer has returned");
}

static void ask_the_lost(void)
{
    if (is_victim()) {
        strike();
    }
    signal_await("struck", 0);
    send_pattern(8, 3, ranks - 1, MPI_COMM_WORLD);
    receive_pattern(8, 4, ranks - 1, MPI_COMM_WORLD);
    was_not_told();
}

/* Every other word, so that the data moves only while its sender is in MPI. */
static MPI_Request start_strided(bool sends, int peer)
{
    MPI_Datatype strided;
    MPI_Request request;
    static char buffer[16 * LARGE];

    MPI_Type_vector(sizeof(buffer) / 2048, 1024, 2048, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    if (sends) {
        MPI_Isend(buffer, 1, strided, peer, 0, MPI_COMM_WORLD, &request);
    } else {
        MPI_Irecv(buffer, 1, strided, peer, 0, MPI_COMM_WORLD, &request);
    }
    MPI_Type_free(&strided);
    return request;
}

static void lose_in_mid_transfer(bool victim_sends)
{
    const char *counter = victim_sends ? "bytes_sent" : "bytes_received";
    const uint64_t before = counter_read(counter);
    MPI_Request request = start_strided(is_victim() == victim_sends, partner);

    for (int done = 0; is_victim() && counter_read(counter) < before + 128 * KIB;) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    if (is_victim()) {
        strike();
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    was_not_told();
}

MPI_TEST(lost_before_connecting)
{
    ask_the_lost();
}

/* The victim stays in MPI, so that it takes part in a handshake that comes over another network. */
MPI_TEST(lost_before_connecting_to_a_receiver)
{
    if (is_victim()) {
        CHECK(cut_link());
        signal_raise("struck", 0);
        /* The cut may be in one direction only, so wait for a message that is never sent. */
        MPI_Probe(0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        was_not_told();
    }
    ask_the_lost();
}

/* The victim's kernel has taken the request, and its library never will. */
MPI_TEST(lost_while_connecting)
{
    MPI_Request request;
    int done = 0;

    if (is_victim()) {
        signal_await("asked", 0);
        strike();
    }
    MPI_Issend(&rank, 1, MPI_INT, partner, 0, MPI_COMM_WORLD, &request);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    signal_raise("asked", 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    was_not_told();
}

MPI_TEST(lost_while_idle)
{
    meet();
    ask_the_lost();
}

MPI_TEST(lost_while_receiving)
{
    meet();
    lose_in_mid_transfer(false);
}

MPI_TEST(lost_while_sending)
{
    meet();
    lose_in_mid_transfer(true);
}

/* Rank 0 has posted everything, and only waits for the other half of a rendezvous. */
MPI_TEST(lost_before_answering)
{
    char *buffer = test_alloc(LARGE);

    meet();
    if (is_victim()) {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        strike();
    }
    MPI_Send(buffer, LARGE, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    was_not_told();
}

MPI_TEST(lost_with_sends_queued)
{
    static MPI_Request requests[2048];
    static char buffer[2 * KIB];

    meet();
    if (is_victim()) {
        strike();
    }
    signal_await("struck", 0);
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        MPI_Isend(buffer, sizeof(buffer), MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(COUNT_OF(requests), requests, MPI_STATUSES_IGNORE);
    was_not_told();
}

MPI_TEST(lost_in_an_epoch)
{
    const window_t window = window_open(CREATED, KIB, false);
    char data[KIB];

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    meet();
    if (is_victim()) {
        strike();
    }
    signal_await("struck", 0);
    MPI_Get(data, sizeof(data), MPI_BYTE, partner, 0, sizeof(data), MPI_BYTE, window.win);
    MPI_Win_flush(partner, window.win);
    was_not_told();
}

/* Both ranks go on checking numbered messages. The smallest take the immediate send. */
MPI_TEST(lost_on_one_rail)
{
    static const size_t sizes[] = {8, 8, 8, 2 * KIB, MIB};

    meet();
    for (uint64_t number = 0;; number++) {
        CHECK(20 != number || !is_victim() || cut_link());
        exchange(sizes[number % COUNT_OF(sizes)], number);
    }
}

static void stay_away(bool is_stopped)
{
    const uint64_t milliseconds = test_setting("TEST_ABSENCE_MS", 3000);
    const pid_t self = getpid();

    /* A stopped process has no thread left that could answer for it. */
    if (is_stopped && 0 == fork()) {
        usleep(1000 * milliseconds);
        _exit(kill(self, SIGCONT));
    }
    CHECK(0 == (is_stopped ? raise(SIGSTOP) : usleep(1000 * milliseconds)));
}

/* Before first contact, and then with a rendezvous waiting. */
MPI_TEST(an_absent_peer_is_not_lost)
{
    for (int round = 0; round < 2; round++) {
        if (is_victim()) {
            stay_away(1 == round);
        }
        exchange(LARGE, (uint64_t) round);
    }
}

#ifdef MPIX_ERR_PROC_FAILED
/* ob1 uses one request for every blocking send, so a late word of the lost one would strike these.
 */
static void send_for_a_while(MPI_Comm survivors)
{
    const int size = ranks - 1;
    const double end = MPI_Wtime() + (double) test_setting("TEST_ABSENCE_MS", 0) / 1000;

    for (int waits = 1; waits; usleep(1000)) {
        for (int turn = 0; turn < size; turn++) {
            if (turn == rank) {
                CHECK_EQUAL(MPI_Ssend(NULL, 0, MPI_BYTE, (turn + 1) % size, 0, survivors),
                            MPI_SUCCESS);
            } else if ((turn + 1) % size == rank) {
                MPI_Recv(NULL, 0, MPI_BYTE, turn, 0, survivors, MPI_STATUS_IGNORE);
            }
        }
        waits = MPI_Wtime() < end;
        MPI_Allreduce(MPI_IN_PLACE, &waits, 1, MPI_INT, MPI_LOR, survivors);
    }
}

/* With gaps, so that it goes in fragments. */
static int pass_strided(bool sends, int peer, MPI_Comm comm)
{
    enum { BLOCKS = 1024, STRIDE = 2048 };
    static unsigned char buffer[BLOCKS][STRIDE];
    MPI_Datatype strided;
    int class;

    for (int block = 0; block < BLOCKS; block++) {
        memset(buffer[block], sends ? 1 + block % 251 : 0, STRIDE);
    }
    MPI_Type_vector(BLOCKS, STRIDE / 2, STRIDE, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    MPI_Error_class(sends ? MPI_Send(buffer, 1, strided, peer, 0, comm)
                          : MPI_Recv(buffer, 1, strided, peer, 0, comm, MPI_STATUS_IGNORE),
                    &class);
    MPI_Type_free(&strided);
    for (int block = 0; MPI_SUCCESS == class && block < BLOCKS; block++) {
        CHECK(1 + block % 251 == buffer[block][0]
              && buffer[block][0] == buffer[block][STRIDE / 2 - 1]);
    }
    return class;
}

static void shrink_and_go_on(void)
{
    MPI_Comm survivors;
    int size;

    signal_raise("told", 0);
    CHECK_EQUAL(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors), MPI_SUCCESS);
    MPI_Comm_size(survivors, &size);
    CHECK_EQUAL(size, ranks - 1);
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) {
            CHECK_EQUAL(pass_strided(true, (turn + 1) % size, survivors), MPI_SUCCESS);
            send_pattern(LARGE, (uint64_t) turn, (turn + 1) % size, survivors);
        } else if ((turn + 1) % size == rank) {
            CHECK_EQUAL(pass_strided(false, turn, survivors), MPI_SUCCESS);
            receive_pattern(LARGE, (uint64_t) turn, turn, survivors);
        }
    }
    send_for_a_while(survivors);
    MPI_Comm_free(&survivors);
    job_end();
}

static void start_with_ulfm(void)
{
    job_start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    meet();
}

/* Each survivor learns of the loss from a send of its own. */
TEST(survivors_shrink_and_go_on)
{
    static char buffer[LARGE];
    int class;

    start_with_ulfm();
    if (is_victim()) {
        for (int other = 0; other < rank; other++) {
            signal_await("met", other);
        }
        strike();
    }
    signal_raise("met", rank);
    MPI_Error_class(MPI_Send(buffer, LARGE, MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD), &class);
    CHECK_EQUAL(class, MPIX_ERR_PROC_FAILED);
    shrink_and_go_on();
}

TEST(survivors_go_on_after_a_loss_in_mid_transfer)
{
    const bool victim_sends = 0 != test_setting("TEST_VICTIM_SENDS", 0);

    start_with_ulfm();
    if (is_victim()) {
        lose_in_mid_transfer(victim_sends);
    }
    if (0 == rank) {
        MPI_Request request = start_strided(!victim_sends, partner);
        int class;

        MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
        CHECK_EQUAL(class, MPIX_ERR_PROC_FAILED);
    } else {
        signal_await("told", 0);
    }
    shrink_and_go_on();
}
#endif
