/* SPDX-License-Identifier: BSD-3-Clause */
#include "job.h"

static void check_broadcast(size_t size, int root)
{
    char *buffer = test_alloc(size);

    if (rank == root) {
        pattern_fill(buffer, size, size);
    }
    MPI_Bcast(buffer, (int) size, MPI_BYTE, root, MPI_COMM_WORLD);
    CHECK(pattern_matches(buffer, size, size));
    free(buffer);
}

static void check_reductions(size_t count)
{
    uint64_t *values = test_alloc(count * sizeof(*values));
    uint64_t *sums = test_alloc(count * sizeof(*sums));
    MPI_Request request;

    for (size_t i = 0; i < count; i++) {
        values[i] = i + (size_t) rank;
    }
    MPI_Allreduce(values, sums, (int) count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++) {
        CHECK_EQUAL(sums[i], i * (size_t) ranks + (size_t) (ranks * (ranks - 1) / 2));
    }
    MPI_Iscan(values, sums, (int) count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < count; i++) {
        CHECK_EQUAL(sums[i], i * (size_t) (rank + 1) + (size_t) (rank * (rank + 1) / 2));
    }
    free(sums);
    free(values);
}

static void check_all_to_all(size_t size)
{
    const size_t n = (size_t) ranks;
    char *outgoing = test_alloc(size * n);
    char *incoming = test_alloc(size * n);

    for (size_t to = 0; to < n; to++) {
        pattern_fill(outgoing + to * size, size, (size_t) rank * n + to);
    }
    MPI_Alltoall(outgoing, (int) size, MPI_BYTE, incoming, (int) size, MPI_BYTE, MPI_COMM_WORLD);
    for (size_t from = 0; from < n; from++) {
        CHECK(pattern_matches(incoming + from * size, size, from * n + (size_t) rank));
    }
    MPI_Allgather(outgoing, (int) size, MPI_BYTE, incoming, (int) size, MPI_BYTE, MPI_COMM_WORLD);
    for (size_t from = 0; from < n; from++) {
        CHECK(pattern_matches(incoming + from * size, size, from * n));
    }
    free(incoming);
    free(outgoing);
}

MPI_TEST(collectives)
{
    static const size_t sizes[] = {8, 1000, 20000, 300000};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_broadcast(sizes[i], (int) i % ranks);
        check_reductions(sizes[i] / sizeof(uint64_t));
        check_all_to_all(sizes[i]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

MPI_TEST(all_to_all)
{
    for (size_t size = 8; size < 100000; size *= 20) {
        check_all_to_all(size);
    }
}

/* Buffers that fit the limit, more of them than fit together, and one that can never fit. */
MPI_TEST(large_messages_under_a_memlock_limit)
{
    char *buffers = test_alloc(16 * MIB);

    check_all_to_all(70000);
    for (size_t i = 0; i <= 12; i++) {
        char *buffer = buffers + i % 12 * MIB;
        const size_t size = 12 == i ? 16 * MIB : MIB / 2;

        pattern_fill(buffer, size, leads ? i : 99);
        if (leads) {
            MPI_Send(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(pattern_matches(buffer, size, i));
    }
    CHECK_EQUAL(counter_read("software_gets"), !leads);
    free(buffers);
}

MPI_TEST(a_ring_connects_only_neighbours)
{
    int token = rank;

    MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 1) % ranks, 0, (rank + ranks - 1) % ranks, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQUAL(token, (rank + ranks - 1) % ranks);
    CHECK(counter_read("connections") >= 1 && counter_read("connections") <= 2);
}
