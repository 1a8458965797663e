/* SPDX-License-Identifier: BSD-3-Clause */
/* Jobs on hosts with several cards. */
#include "../mpi/job.h"

/* ob1 answers such a receive with an ack on the rail that the rendezvous took. */
static void receive_with_gaps(size_t size, uint64_t seed)
{
    char *spread = test_alloc(2 * size);
    MPI_Datatype every_other;

    MPI_Type_vector((int) (size / KIB), KIB, 2 * KIB, MPI_BYTE, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Recv(spread, 1, every_other, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t block = 1; block < size / KIB; block++) {
        memcpy(spread + block * KIB, spread + 2 * block * KIB, KIB);
    }
    CHECK(pattern_matches(spread, size, seed));
    MPI_Type_free(&every_other);
    free(spread);
}

static bool maps_a_sysv_segment(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    bool is_found = false;

    CHECK(NULL != maps);
    for (char line[4096]; NULL != fgets(line, sizeof(line), maps);) {
        is_found |= NULL != strstr(line, "/SYSV");
    }
    fclose(maps);
    return is_found;
}

/* As a profiler does. */
TEST(starts_mpi_t_first)
{
    CHECK(MPI_SUCCESS == MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0}));
    job_start(MPI_THREAD_SINGLE);
    exchange(MIB, 0);
    job_check_carrier();
    job_end();
}

/* The cards of test/uct/profile.c hold such a segment while they are open. MPI_Init calls progress
 * unless the launcher answers before it first looks, so the receive makes sure of one call. */
TEST(holds_no_device_under_another_pml)
{
    MPI_Request request;

    job_start(MPI_THREAD_SINGLE);
    MPI_Irecv(NULL, 0, MPI_BYTE, rank, 1, MPI_COMM_WORLD, &request);
    MPI_Test(&request, &(int){0}, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, rank, 1, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(0 == counter_read("contexts") && !maps_a_sysv_segment());
    exchange(MIB, 0);
    CHECK(NULL == counters_carrier());
    job_end();
}

/* A window that another component or BTL serves. */
TEST(a_window_does_without_us)
{
    uint64_t *base;
    MPI_Win win;

    job_start(MPI_THREAD_SINGLE);
    const uint64_t value = 100 + (uint64_t) rank;
    MPI_Win_allocate(sizeof(value), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&value, 1, MPI_UINT64_T, partner, 0, 1, MPI_UINT64_T, win);
    MPI_Win_fence(0, win);
    CHECK_EQUAL(*base, 100 + partner);
    CHECK_EQUAL(counter_read("puts"), 0);
    MPI_Win_free(&win);
    job_end();
}

/* Large messages must reach TEST_RAILS connections. */
MPI_TEST(small_messages_keep_to_one_rail)
{
    for (uint64_t round = 0; round < 40; round++) {
        exchange(1 + round * round, round);
    }
    CHECK_EQUAL(counter_read("connections"), 1);
    signal_raise("counted", rank);
    signal_await("counted", partner);
    for (uint64_t round = 0; round < 6; round++) {
        exchange(MIB, round);
    }
    CHECK_EQUAL(counter_read("connections"), test_setting("TEST_RAILS", 0));
    for (uint64_t round = 0; round < 6; round++) {
        if (leads) {
            send_pattern(MIB, round, partner, MPI_COMM_WORLD);
        } else {
            receive_with_gaps(MIB, round);
        }
    }
}
