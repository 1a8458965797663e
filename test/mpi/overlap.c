/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends that must move while their sender, or their receiver, is outside MPI. */
#include <sched.h>

#include "job.h"

enum { BURST_MAX = 64 };

/* The sender computes, so that the service thread has to take the core from it. */
static void spin_until_received(int round)
{
    while (!signal_is_raised("received", round)) {
    }
}

static void keep_to_one_core(void)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    CHECK_EQUAL(sched_setaffinity(0, sizeof(cores), &cores), 0);
}

static void burst_without_waiting(int round, int count, size_t size)
{
    char *buffers = test_alloc(count * size);
    MPI_Request requests[BURST_MAX];

    exchange(8, 0);
    for (int i = 0; i < count; i++) {
        pattern_fill(buffers + i * size, size, (uint64_t) round + i);
    }
    for (int i = 0; i < count; i++) {
        if (leads) {
            MPI_Isend(buffers + i * size, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                      &requests[i]);
        } else {
            receive_pattern(size, (uint64_t) round + i, partner, MPI_COMM_WORLD);
        }
    }
    if (leads) {
        spin_until_received(round);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else {
        signal_raise("received", round);
    }
    free(buffers);
}

static void send_bursts_without_waiting(int thread_level)
{
    static const size_t sizes[] = {8, 1000, 3000};
    static const int counts[] = {2, 3, 8, BURST_MAX};
    const size_t large_eager = (size_t) test_setting("TEST_LARGE_EAGER", 0);
    int round = 0;

    /* Before MPI_Init, so that its threads inherit the core. */
    keep_to_one_core();
    job_start(thread_level);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            burst_without_waiting(round++, counts[j], sizes[i]);
        }
    }
    if (0 != large_eager) {
        burst_without_waiting(round, 1, large_eager);
    }
    job_check_carrier();
    job_end();
}

TEST(a_burst_leaves_while_its_sender_computes)
{
    send_bursts_without_waiting(MPI_THREAD_SINGLE);
}

TEST(a_burst_leaves_while_its_threaded_sender_computes)
{
    send_bursts_without_waiting(MPI_THREAD_MULTIPLE);
}

/* A task farm: two messages for the worker, then the master's own share. */
MPI_TEST(a_farm_stops_being_held)
{
    enum { STEPS = 30, LEARNING_STEPS = 5 };
    uint64_t task[2];
    uint64_t late = 0;
    MPI_Request requests[2];

    for (int step = 0; step < STEPS; step++) {
        exchange(8, 0);
        late = LEARNING_STEPS == step ? counter_read("late_bursts") : late;
        for (int i = 0; i < 2; i++) {
            pattern_fill(&task[i], sizeof(task[i]), (uint64_t) step + i);
        }
        for (int i = 0; i < 2 && leads; i++) {
            MPI_Isend(&task[i], sizeof(task[i]), MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        for (int i = 0; i < 2 && !leads; i++) {
            receive_pattern(sizeof(task[i]), (uint64_t) step + i, partner, MPI_COMM_WORLD);
        }
        if (leads) {
            usleep(2000);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        }
    }
    /* On a busy machine the first steps may have had no burst to learn from. */
    CHECK(counter_read("late_bursts") <= late + 1);
}

static void send_to_a_sleeper(int round, size_t size, bool is_buffered)
{
    const size_t count = MIB / size + 1;
    char *buffer = test_alloc(size);

    for (size_t i = 0; leads && i < count; i++) {
        pattern_fill(buffer, size, i);
        (is_buffered ? MPI_Bsend : MPI_Send)(buffer, (int) size, MPI_BYTE, partner, 0,
                                             MPI_COMM_WORLD);
    }
    (leads ? signal_raise : signal_await)("sent", round);
    for (size_t i = 0; !leads && i < count; i++) {
        receive_pattern(size, i, partner, MPI_COMM_WORLD);
    }
    (leads ? signal_await : signal_raise)("received", round);
    free(buffer);
}

/* The two ranks are never in MPI at the same time. The first round is their first contact. */
MPI_TEST(a_mebibyte_completes_while_its_receiver_sleeps)
{
    const size_t sizes[] = {1024, 100, 7000, test_setting("TEST_LARGE_EAGER", 30000)};
    int attached_size = 4 * MIB;
    void *attached = test_alloc((size_t) attached_size);

    MPI_Buffer_attach(attached, attached_size);
    for (int round = 0; round < 2 * (int) COUNT_OF(sizes); round++) {
        send_to_a_sleeper(round, sizes[round / 2], 0 == round % 2);
        exchange(8, 0);
    }
    CHECK(!leads || counter_read("buffered_sends") > 0);
    MPI_Buffer_detach(&attached, &attached_size);
    free(attached);
}
