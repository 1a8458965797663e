/* SPDX-License-Identifier: BSD-3-Clause */
/* Which component carries which peer, and over how many connections. */
#include "job.h"

/* The name "other" stands for one of Open MPI's own BTLs. */
static void check_carried_by(const char *component, int peer)
{
    const uint64_t all = counter_read("messages_sent");
    const uint64_t its = counter_read_of(component, "messages_sent");

    for (size_t size = 8; size <= MIB; size *= 32) {
        (rank < peer ? send_pattern : receive_pattern)(size, size, peer, MPI_COMM_WORLD);
        (rank < peer ? receive_pattern : send_pattern)(size, size + 1, peer, MPI_COMM_WORLD);
    }
    const uint64_t carried = counter_read_of(component, "messages_sent") - its;
    CHECK_EQUAL(counter_read("messages_sent") - all, carried);
    CHECK_EQUAL(carried > 0, 0 != strcmp(component, "other"));
}

static uint64_t of_the_losers(const char *near, const char *far, const char *counter)
{
    return counter_read(counter) - counter_read_of(near, counter)
           - (0 != strcmp(near, far) ? counter_read_of(far, counter) : 0);
}

/* Four ranks, two on each host. TEST_NEAR carries a host's own and TEST_FAR the others. */
TEST(one_component_carries_each_peer)
{
    const char *near = getenv("TEST_NEAR");
    const char *far = getenv("TEST_FAR");

    CHECK(NULL != near && NULL != far);
    job_start(MPI_THREAD_SINGLE);
    const uint64_t idle_memory = of_the_losers(near, far, "memory");
    check_carried_by(far, rank ^ 2);
    check_carried_by(near, rank ^ 1);
    CHECK_EQUAL(of_the_losers(near, far, "connections") + of_the_losers(near, far, "registrations"),
                0);
    CHECK_EQUAL(of_the_losers(near, far, "memory"), idle_memory);
    job_end();
}

MPI_TEST(messages_alone_make_no_rdma_connection)
{
    for (size_t size = 1; size <= 4000; size *= 2) {
        exchange(size, size);
    }
    CHECK_EQUAL(counter_read("connections"), 1);
    exchange(MIB, 0);
    CHECK(2 == counter_read("connections") && counter_read("gets") > counter_read("software_gets"));
}

/* On a device whose keys are costly, and which needs none for local memory. */
MPI_TEST(a_get_registers_only_its_source)
{
    exchange(8, 0);
    (leads ? send_pattern : receive_pattern)(MIB, 1, partner, MPI_COMM_WORLD);
    CHECK_EQUAL(counter_read("gets") - counter_read("software_gets"), !leads);
    CHECK_EQUAL(counter_read("registrations"), leads);
}

static size_t core_cache_size(void)
{
    const long size = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return size > 0 ? (size_t) size : 0;
}

MPI_TEST(a_lone_send_that_fits_the_cores_cache_is_read)
{
    const size_t size = 128 * KIB;

    exchange(size, 0);
    exchange(size, 1);
    CHECK_EQUAL(counter_read("gets"), size <= core_cache_size() ? 2 : 0);
}

/* The first round shows that traffic goes both ways. */
MPI_TEST(an_exchange_that_fits_the_cores_cache_is_read)
{
    enum { SIZE = 128 * KIB, STREAM = 4 };
    static char sent[SIZE];
    uint64_t gets_before = 0;

    pattern_fill(sent, SIZE, rank);
    for (int round = 0; round < 2; round++) {
        MPI_Request requests[STREAM];

        gets_before = counter_read("gets");
        for (int i = 0; i < STREAM; i++) {
            MPI_Isend(sent, SIZE, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
        }
        for (int i = 0; i < STREAM; i++) {
            receive_pattern(SIZE, partner, partner, MPI_COMM_WORLD);
        }
        MPI_Waitall(STREAM, requests, MPI_STATUSES_IGNORE);
    }
    CHECK(SIZE > core_cache_size() || STREAM == counter_read("gets") - gets_before);
}

MPI_TEST(a_sender_that_computes_between_large_sends_is_read_meanwhile)
{
    const size_t size = core_cache_size() + MIB;
    char *buffers[] = {malloc(size), malloc(size)};
    MPI_Request requests[2];

    CHECK(NULL != buffers[0] && NULL != buffers[1]);
    exchange(size, 0);
    exchange(size, 1);
    CHECK_EQUAL(counter_read("gets"), 0);
    for (int i = 0; i < 2; i++) {
        if (leads) {
            usleep(2000);
            pattern_fill(buffers[i], size, i);
            MPI_Isend(buffers[i], (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(buffers[i], (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    if (leads) {
        signal_await("received", 0);
    } else {
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        signal_raise("received", 0);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 2; i++) {
        CHECK(pattern_matches(buffers[i], size, i));
        free(buffers[i]);
    }
}

MPI_TEST(a_message_of_64_kib_needs_no_rendezvous)
{
    exchange(64 * KIB, 0);
    CHECK_EQUAL(counter_read("messages_sent"), 1);
}
