/* SPDX-License-Identifier: BSD-3-Clause */
/* Large messages within a host, which the sender may copy through a bounce buffer. */
#include "job.h"

/* Only a peer with a fast box gets a bounce buffer. */
static void earn_a_fastbox(void)
{
    for (int i = 0; i < 20; i++) {
        exchange(8, i);
    }
}

static void pass_to_leader(size_t size, size_t offset, uint64_t seed)
{
    char *buffer = test_alloc(offset + size + 1);

    buffer[offset + size] = 'x';
    if (leads) {
        MPI_Recv(buffer + offset, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        CHECK(pattern_matches(buffer + offset, size, seed));
    } else {
        pattern_fill(buffer + offset, size, seed);
        MPI_Send(buffer + offset, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    }
    CHECK_EQUAL(buffer[offset + size], 'x');
    free(buffer);
}

static void pass_many_sizes(void)
{
    static const size_t edges[] = {64 * KIB, 128 * KIB, 192 * KIB, 256 * KIB, MIB};
    uint64_t seed = 1;

    earn_a_fastbox();
    for (uint64_t round = 0; round < 400; round++) {
        const size_t size = round % 2 ? 33 * KIB + random_below(&seed, 600 * KIB)
                                      : edges[round / 2 % COUNT_OF(edges)] + round % 3 - 1;

        pass_to_leader(size, random_below(&seed, 64) * (size_t) (rank + 1), round);
    }
}

/* For a long bounce_wait. Whichever method is faster here, the other has its trials. */
MPI_TEST(a_waiting_sender_copies_some_messages)
{
    pass_many_sizes();
    if (leads) {
        CHECK(counter_read("bounced_bytes") > 0);
        CHECK(counter_read("bounced_bytes") < counter_read("get_bytes"));
    }
}

MPI_TEST(no_message_is_bounced)
{
    pass_many_sizes();
    CHECK_EQUAL(counter_read("bounced_bytes"), 0);
}

/* The sender polls until a packet comes, if it polls at all, and then stays outside MPI. */
static void pass_from_a_sender_that_leaves(size_t size, bool polls, int round)
{
    if (leads) {
        receive_pattern(size, (uint64_t) round, partner, MPI_COMM_WORLD);
        signal_raise("received", round);
        return;
    }
    char *buffer = test_alloc(size);
    const uint64_t packets = counter_read("packets_received");
    MPI_Request request;
    int is_done = 0;

    pattern_fill(buffer, size, (uint64_t) round);
    MPI_Isend(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
    while (polls && packets == counter_read("packets_received")) {
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    }
    signal_await("received", round);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(buffer);
}

/* For a bounce_wait in which the sender is sure to answer the first request. */
MPI_TEST(the_receiver_fetches_what_the_sender_has_left)
{
    const size_t size = 16 * MIB + 5;
    bool was_split = false;

    earn_a_fastbox();
    for (int round = 0; round < 6; round++) {
        const uint64_t before = counter_read("bounced_bytes");

        pass_from_a_sender_that_leaves(size, true, round);
        const uint64_t bounced = counter_read("bounced_bytes") - before;
        was_split |= bounced > 0 && bounced < size;
    }
    CHECK(was_split == leads);
}

/* Each request in vain costs the receiver its bounce_wait. The sender then meets them too late,
 * between messages that it does copy. */
MPI_TEST(a_sender_that_computes_is_seldom_asked)
{
    enum { MESSAGES = 300, REQUESTS_MAX = 12 };

    earn_a_fastbox();
    const uint64_t packets = counter_read("packets_sent");
    for (int round = 0; round < MESSAGES; round++) {
        pass_from_a_sender_that_leaves(100 * KIB, false, round);
    }
    CHECK(counter_read("packets_sent") - packets <= MESSAGES + REQUESTS_MAX);
    CHECK_EQUAL(counter_read("bounced_bytes"), 0);
    pass_many_sizes();
}

/* A rank that copied within MPI_Irecv would start its own send, or its computing, that much later.
 */
MPI_TEST(posting_a_receive_copies_nothing)
{
    earn_a_fastbox();
    for (uint64_t round = 0; round < 40; round++) {
        if (leads) {
            MPI_Probe(partner, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        pass_to_leader(MIB, 0, round);
    }
    CHECK_EQUAL(counter_read("bounced_bytes"), 0);
}

/* Both cores are busy, so a second copy would only add work. */
MPI_TEST(an_exchange_is_not_bounced)
{
    const size_t size = 300 * KIB;
    char *buffer = test_alloc(size);
    MPI_Request request;

    earn_a_fastbox();
    for (uint64_t round = 0; round < 100; round++) {
        pattern_fill(buffer, size, round);
        MPI_Isend(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
        receive_pattern(size, round, partner, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK_EQUAL(counter_read("bounced_bytes"), 0);
    free(buffer);
}
