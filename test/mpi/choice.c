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

MPI_TEST(a_message_of_64_kib_needs_no_rendezvous)
{
    exchange(64 * KIB, 0);
    CHECK_EQUAL(counter_read("messages_sent"), 1);
}
