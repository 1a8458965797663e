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
