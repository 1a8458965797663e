/* SPDX-License-Identifier: BSD-3-Clause */
/* Many messages: order, floods, coalescing, and delivery while the sender is outside MPI. */
#include "job.h"

static size_t mixed_size(size_t index)
{
    static const size_t sizes[] = {8, 0, 24, 8, 200, 8, 1000, 8, 8, 5000, 8};
    return 0 == index % 997 ? 100000 : sizes[index % COUNT_OF(sizes)];
}

/* Wildcard receives match in order, over every eager path and a rendezvous. order.c has the stalls.
 */
MPI_TEST(ordering)
{
    enum { WINDOW = 2000 };
    const size_t total = test_setting("TEST_MESSAGES", 140000);
    char *buffers[WINDOW];
    MPI_Request requests[WINDOW];

    for (size_t base = 0; base < total; base += WINDOW) {
        for (size_t i = 0; i < WINDOW; i++) {
            const size_t size = mixed_size(base + i);

            buffers[i] = test_alloc(size);
            if (leads) {
                pattern_fill(buffers[i], size, base + i);
                MPI_Isend(buffers[i], (int) size, MPI_BYTE, partner, (int) i, MPI_COMM_WORLD,
                          &requests[i]);
            } else {
                MPI_Irecv(buffers[i], (int) size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG,
                          MPI_COMM_WORLD, &requests[i]);
            }
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        for (size_t i = 0; i < WINDOW; i++) {
            CHECK(pattern_matches(buffers[i], mixed_size(base + i), base + i));
            free(buffers[i]);
        }
    }
}

/* Everyone floods rank 0 while it is outside MPI, and it posts no receive until all have arrived.
 */
MPI_TEST(unexpected_flood)
{
    enum { COUNT = 20000, SIZE = 200 };
    char *buffers = test_alloc((size_t) COUNT * SIZE);
    MPI_Request *requests = test_alloc(COUNT * sizeof(MPI_Request));

    MPI_Barrier(MPI_COMM_WORLD);
    if (0 != rank) {
        for (size_t i = 0; i < COUNT; i++) {
            pattern_fill(buffers + i * SIZE, i % SIZE, i + (size_t) rank);
            MPI_Isend(buffers + i * SIZE, (int) (i % SIZE), MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        signal_raise("flooded", rank);
        MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    }
    for (int from = 1; 0 == rank && from < ranks; from++) {
        signal_await("flooded", from);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int from = 1; 0 == rank && from < ranks; from++) {
        for (size_t i = 0; i < COUNT; i++) {
            receive_pattern(i % SIZE, i + (size_t) from, from, MPI_COMM_WORLD);
        }
    }
    free(requests);
    free(buffers);
}

/* Rank 0 pauses between its receives, so that the senders fill the provider's queue with more
 * packets than the posted buffers hold. */
MPI_TEST(flood_of_a_slow_receiver)
{
    enum { COUNT = 3000, SIZE = 1024, PAUSE_EVERY = 250, PAUSE_US = 30000 };
    char *buffers = test_alloc((size_t) COUNT * SIZE);
    MPI_Request *requests = test_alloc(COUNT * sizeof(MPI_Request));

    MPI_Barrier(MPI_COMM_WORLD);
    if (0 != rank) {
        for (size_t i = 0; i < COUNT; i++) {
            pattern_fill(buffers + i * SIZE, SIZE, i + (size_t) rank);
            MPI_Isend(buffers + i * SIZE, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    }
    for (size_t i = 0; 0 == rank && i < COUNT; i++) {
        if (0 == i % PAUSE_EVERY) {
            usleep(PAUSE_US);
        }
        for (int from = 1; from < ranks; from++) {
            receive_pattern(SIZE, i + (size_t) from, from, MPI_COMM_WORLD);
        }
    }
    free(requests);
    free(buffers);
}

static void post_both_ways(size_t count, size_t size)
{
    char *outgoing = test_alloc(count * size);
    char *incoming = test_alloc(count * size);
    MPI_Request *requests = test_alloc(2 * count * sizeof(MPI_Request));

    pattern_fill(outgoing, count * size, (uint64_t) rank);
    for (size_t i = 0; i < count; i++) {
        MPI_Isend(outgoing + i * size, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                  &requests[i]);
    }
    for (size_t i = 0; i < count; i++) {
        MPI_Irecv(incoming + i * size, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                  &requests[count + i]);
    }
    MPI_Waitall(2 * (int) count, requests, MPI_STATUSES_IGNORE);
    CHECK(pattern_matches(incoming, count * size, (uint64_t) partner));
    free(requests);
    free(incoming);
    free(outgoing);
}

/* Both sides post far more than any queue or window holds before either waits. */
MPI_TEST(both_post_before_waiting)
{
    static const size_t sizes[] = {8, 3000, 20000, 70000};
    const size_t most_bytes = 4 * test_setting("TEST_LARGEST", 80 * MIB);

    for (size_t count = 16; count <= 4096; count *= 4) {
        for (size_t i = 0; i < COUNT_OF(sizes) && count * sizes[i] <= most_bytes; i++) {
            post_both_ways(count, sizes[i]);
        }
    }
}

/* On a link with a delay, both ranks have all their gets under way before the first is answered. */
MPI_TEST(many_gets_cross)
{
    enum { ROUNDS = 4, COUNT = 100 };

    for (int round = 0; round < ROUNDS; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        post_both_ways(COUNT, 40000);
    }
    CHECK(counter_read("gets") - counter_read("software_gets") >= (uint64_t) ROUNDS * COUNT);
}

/* The runner sets a long coalescing gap, so that the count does not depend on the clock. */
MPI_TEST(bursts_share_packets)
{
    exchange(8, 0);
    const uint64_t messages = counter_read("messages_sent");
    const uint64_t packets = counter_read("packets_sent");
    for (int i = 0; i < 20; i++) {
        post_both_ways(64, 8);
    }
    CHECK_EQUAL(counter_read("messages_sent") - messages, 20 * 64);
    /* Where packets are cheap, only messages that find the path full share one. */
    if (test_setting("TEST_COALESCES", 1)) {
        CHECK(counter_read("packets_sent") - packets <= (uint64_t) 20 * 4);
    } else {
        CHECK(counter_read("packets_sent") - packets >= (uint64_t) 20 * 16);
    }
}

static void send_then_leave(int kind, size_t size, int count)
{
    static char buffer[MIB];
    MPI_Request requests[8];

    pattern_fill(buffer, size, size);
    for (int i = 0; i < count; i++) {
        if (0 == kind) {
            MPI_Send(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        } else if (1 == kind) {
            MPI_Bsend(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        } else {
            MPI_Isend(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(2 == kind ? count : 0, requests, MPI_STATUSES_IGNORE);
}

/* After its sends complete, the sender makes no MPI call until the receiver has everything. The
 * first round finds no connection. */
MPI_TEST(prompt_delivery)
{
    static const size_t sizes[] = {8, 200, 3000, 30000, MIB};
    int attached_size = MIB;
    void *attached = test_alloc(MIB);

    MPI_Buffer_attach(attached, attached_size);
    for (int round = 0; round < (int) COUNT_OF(sizes) * 6; round++) {
        const size_t size = sizes[round / 6];
        /* A buffered send that needs a rendezvous completes early by definition. */
        const int kind = 1 == round % 3 && size > 3000 ? 0 : round % 3;
        const int count = round % 6 < 3 ? 1 : 8;

        if (leads) {
            send_then_leave(kind, size, count);
            signal_await("received", round);
            continue;
        }
        for (int i = 0; i < count; i++) {
            receive_pattern(size, size, partner, MPI_COMM_WORLD);
        }
        signal_raise("received", round);
    }
    MPI_Buffer_detach(&attached, &attached_size);
    free(attached);
}

MPI_TEST(a_lone_isend_needs_no_wait_to_arrive)
{
    uint64_t value = 0;
    MPI_Request request;

    exchange(8, 0);
    if (!leads) {
        receive_pattern(sizeof(value), 5, partner, MPI_COMM_WORLD);
        signal_raise("received", 0);
        return;
    }
    pattern_fill(&value, sizeof(value), 5);
    MPI_Isend(&value, sizeof(value), MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
    signal_await("received", 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The receiver is slow, so the path is full when the sender's last send completes. */
MPI_TEST(prompt_delivery_on_a_full_path)
{
    static const size_t sizes[] = {64, 3000, 30000};

    for (int round = 0; round < (int) COUNT_OF(sizes); round++) {
        const size_t count = test_setting("TEST_MESSAGES", 140000) * 100 / (sizes[round] + 100);

        for (size_t i = 0; i < count; i++) {
            if (leads) {
                send_pattern(sizes[round], i, partner, MPI_COMM_WORLD);
                continue;
            }
            if (0 == i % (count / 4 + 1)) {
                usleep(100000);
            }
            receive_pattern(sizes[round], i, partner, MPI_COMM_WORLD);
        }
        (leads ? signal_await : signal_raise)("received", round);
    }
}

/* Rank 1 leaves MPI with thousands of large sends that rank 0 has begun to fetch. */
MPI_TEST(a_busy_peer_does_not_stall_the_others)
{
    enum { SIZE = 70000, OTHER = 32000 };
    const size_t count = test_setting("TEST_MESSAGES", 140000) / 50;
    char *buffers = test_alloc(count * SIZE);
    MPI_Request *requests = test_alloc(count * sizeof(MPI_Request));

    for (int peer = 1; 0 == rank && peer < 3; peer++) {
        send_pattern(OTHER, 0, peer, MPI_COMM_WORLD);
    }
    if (0 != rank) {
        receive_pattern(OTHER, 0, 0, MPI_COMM_WORLD);
    }
    if (2 == rank) {
        receive_pattern(OTHER, 1, 0, MPI_COMM_WORLD);
        signal_raise("received", 0);
    } else if (1 == rank) {
        pattern_fill(buffers, count * SIZE, 2);
        for (size_t i = 0; i < count; i++) {
            MPI_Isend(buffers + i * SIZE, SIZE, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Ssend(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
        signal_raise("left", 0);
        signal_await("received", 0);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        signal_await("left", 0);
        for (size_t i = 0; i < count; i++) {
            MPI_Irecv(buffers + i * SIZE, SIZE, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
        }
        send_pattern(OTHER, 1, 2, MPI_COMM_WORLD);
    }
    MPI_Waitall(2 == rank ? 0 : (int) count, requests, MPI_STATUSES_IGNORE);
    CHECK(2 == rank || pattern_matches(buffers, count * SIZE, 2));
    free(requests);
    free(buffers);
}
