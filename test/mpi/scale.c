/* SPDX-License-Identifier: BSD-3-Clause */
/* Every rank talks to every other, in stages that tell the first peer's cost from the others'. */
#include "footprint.h"
#include "job.h"

enum { SMALL = 64, MEDIUM = 3000, LARGE = 80 * 1024, MEETING_POLL_US = 20000 };
enum { TRIDENT_BYTES_PER_PEER = 4096, DESCRIPTORS_PER_PEER = 2 };

static char *outgoing;
static char *incoming;

/* While no rank has anything in flight. MPI_Barrier would make connections of its own. */
static footprint_t footprint_at_rest(void)
{
    signal_barrier(MEETING_POLL_US);
    const footprint_t footprint = footprint_now();
    signal_barrier(MEETING_POLL_US);
    return footprint;
}

static uint64_t seed_of(int from, int to, int size)
{
    return ((uint64_t) size * ranks + from) * ranks + to;
}

static void pass_on(int to, int from, int size)
{
    pattern_fill(outgoing, size, seed_of(rank, to, size));
    MPI_Sendrecv(outgoing, size, MPI_BYTE, to, 0, incoming, size, MPI_BYTE, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(pattern_matches(incoming, size, seed_of(from, rank, size)));
}

static void with_each_in_turn(int size)
{
    for (int distance = 1; distance < ranks; distance++) {
        pass_on((rank + distance) % ranks, (rank + ranks - distance) % ranks, size);
    }
}

static void with_all_at_once(int size)
{
    for (int to = 0; to < ranks; to++) {
        pattern_fill(outgoing + to * size, size, seed_of(rank, to, size));
    }
    MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++) {
        CHECK(pattern_matches(incoming + from * size, size, seed_of(from, rank, size)));
    }
}

/* Resident from the start, so that it is no part of any growth. */
static char *touched_buffer(void)
{
    const size_t size = LARGE + (size_t) ranks * MEDIUM;
    return memset(test_alloc(size), 1, size);
}

MPI_TEST(all_to_all_by_stages)
{
    CHECK(ranks > 2 && 0 == ranks % 2);
    outgoing = touched_buffer();
    incoming = touched_buffer();

    const footprint_t alone = footprint_at_rest();
    pass_on(partner, partner, SMALL);
    pass_on(partner, partner, LARGE);
    const footprint_t paired = footprint_at_rest();
    with_each_in_turn(SMALL);
    const footprint_t small = footprint_at_rest();
    with_each_in_turn(LARGE);
    const footprint_t large = footprint_at_rest();
    with_all_at_once(MEDIUM);
    const footprint_t last = footprint_at_rest();
    const footprint_t further = footprint_growth(&paired, &small, ranks - 2);

    footprint_print_heading();
    footprint_print_mean("after MPI_Init", alone);
    footprint_print_mean("the first peer", footprint_growth(&alone, &paired, 1));
    footprint_print_mean("a further peer, small messages", further);
    footprint_print_mean("a further peer, large ones too",
                         footprint_growth(&paired, &large, ranks - 2));
    footprint_print_mean("after MPI_Alltoall", last);

    CHECK(0 == alone.of[CONNECTIONS] && paired.of[CONNECTIONS] <= 2);
    CHECK(further.of[CONNECTIONS] >= 1);
    CHECK(counter_read("messages_received") >= 2 * (uint64_t) ranks);
    CHECK(counter_read("bytes_sent") + counter_read("put_bytes") + counter_read("get_bytes")
          >= (uint64_t) ranks * LARGE);
    CHECK(further.of[TRIDENT]
          <= TRIDENT_BYTES_PER_PEER + test_setting("TEST_RECEIVE_BYTES_PER_PEER", 0));
    CHECK(last.of[DESCRIPTORS] - paired.of[DESCRIPTORS] <= DESCRIPTORS_PER_PEER * ranks);
    free(incoming);
    free(outgoing);
}
