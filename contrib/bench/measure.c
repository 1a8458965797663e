/* SPDX-License-Identifier: BSD-3-Clause */
#include "measure.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A window's buffers are distinct, so that each can be checked; this bounds their total. */
#define WINDOW_BYTES_MAX ((size_t) 16 << 20)
#define WARM_UP_SHARE 0.2

enum { TAG_DATA, TAG_DONE, PAGE = 4096 };

typedef struct run {
    MPI_Comm pair;
    int rank;
    size_t size;
    int window;
    unsigned char *outgoing;
    unsigned char *incoming;
    MPI_Request *requests;
    uint64_t sequence;
    bool intact;
} run_t;

static unsigned char pattern(size_t offset)
{
    return (unsigned char) (offset * 131 + (offset >> 11) + 7);
}

/* While the clock runs, each message carries its number at both ends. */
static void stamp(unsigned char *message, size_t size, uint64_t number)
{
    if (size < sizeof(number)) {
        memcpy(message, &number, size);
        return;
    }
    memcpy(message, &number, sizeof(number));
    if (size >= 2 * sizeof(number)) {
        memcpy(message + size - sizeof(number), &number, sizeof(number));
    }
}

static bool has_stamp(const unsigned char *message, size_t size, uint64_t number)
{
    if (size < sizeof(number)) {
        return 0 == memcmp(message, &number, size);
    }
    return 0 == memcmp(message, &number, sizeof(number))
           && (size < 2 * sizeof(number)
               || 0 == memcmp(message + size - sizeof(number), &number, sizeof(number)));
}

/* After the clock stops, the bytes between the stamps are checked as well. */
static bool bodies_are_intact(const run_t *run)
{
    const size_t ends = sizeof(uint64_t);
    const size_t stop = run->size >= 2 * ends ? run->size - ends : run->size;

    for (size_t start = 0; start < run->size * (size_t) run->window; start += run->size) {
        for (size_t i = ends; i < stop; i++) {
            if (run->incoming[start + i] != pattern(start + i)) {
                return false;
            }
        }
    }
    return true;
}

static void ping_pong(run_t *run)
{
    const uint64_t number = run->sequence++;
    const int size = (int) run->size;

    stamp(run->outgoing, run->size, number);
    if (0 == run->rank) {
        MPI_Send(run->outgoing, size, MPI_BYTE, 1, TAG_DATA, run->pair);
    }
    MPI_Recv(run->incoming, size, MPI_BYTE, 1 - run->rank, TAG_DATA, run->pair, MPI_STATUS_IGNORE);
    if (1 == run->rank) {
        MPI_Send(run->outgoing, size, MPI_BYTE, 0, TAG_DATA, run->pair);
    }
    run->intact &= has_stamp(run->incoming, run->size, number);
}

static void send_window(run_t *run)
{
    for (int i = 0; i < run->window; i++) {
        unsigned char *message = run->outgoing + (size_t) i * run->size;
        stamp(message, run->size, run->sequence++);
        MPI_Isend(message, (int) run->size, MPI_BYTE, 1, TAG_DATA, run->pair, &run->requests[i]);
    }
    MPI_Waitall(run->window, run->requests, MPI_STATUSES_IGNORE);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_DONE, run->pair, MPI_STATUS_IGNORE);
}

static void receive_window(run_t *run)
{
    for (int i = 0; i < run->window; i++) {
        MPI_Irecv(run->incoming + (size_t) i * run->size, (int) run->size, MPI_BYTE, 0, TAG_DATA,
                  run->pair, &run->requests[i]);
    }
    MPI_Waitall(run->window, run->requests, MPI_STATUSES_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_DONE, run->pair);
    for (int i = 0; i < run->window; i++) {
        run->intact &= has_stamp(run->incoming + (size_t) i * run->size, run->size,
                                 run->sequence++);
    }
}

/* Returns rank 0's seconds on both ranks. */
static double time_rounds(run_t *run, test_t test, long rounds)
{
    void (*const round)(run_t *) = TEST_LATENCY == test ? ping_pong
                                   : 0 == run->rank     ? send_window
                                                        : receive_window;
    MPI_Barrier(run->pair);
    const double start = MPI_Wtime();
    for (long i = 0; i < rounds; i++) {
        round(run);
    }
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, run->pair);
    return seconds;
}

/* Warms up, and returns the number of rounds that fill the time. */
static long calibrate(run_t *run, test_t test, double seconds)
{
    long rounds = 1;
    double taken;

    time_rounds(run, test, 1);
    while ((taken = time_rounds(run, test, rounds)) < seconds * WARM_UP_SHARE) {
        rounds *= 2;
    }
    return 1 + (long) ((double) rounds * seconds / taken);
}

static void *allocate(size_t size)
{
    void *memory = aligned_alloc(PAGE, (size / PAGE + 1) * PAGE);
    if (NULL == memory) {
        fprintf(stderr, "trident-bench: no memory for %zu bytes; choose smaller sizes\n", size);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        abort();
    }
    return memory;
}

result_t measure(MPI_Comm pair, test_t test, size_t size, int window, double seconds)
{
    run_t run = {
        .pair = pair, .size = size, .window = TEST_LATENCY == test ? 1 : window, .intact = true};

    while (run.window > 2 && (size_t) run.window * size > WINDOW_BYTES_MAX) {
        run.window /= 2;
    }
    const size_t bytes = size * (size_t) run.window;
    MPI_Comm_rank(pair, &run.rank);
    run.outgoing = allocate(bytes);
    run.incoming = allocate(bytes);
    run.requests = allocate((size_t) run.window * sizeof(MPI_Request));
    for (size_t i = 0; i < bytes; i++) {
        run.outgoing[i] = pattern(i);
    }

    const long rounds = calibrate(&run, test, seconds);
    memset(run.incoming, 0, bytes);
    const double taken = time_rounds(&run, test, rounds);
    int intact = run.intact && ((0 == run.rank && TEST_LATENCY != test) || bodies_are_intact(&run));
    MPI_Allreduce(MPI_IN_PLACE, &intact, 1, MPI_INT, MPI_LAND, pair);

    const long messages = rounds * (TEST_LATENCY == test ? 2 : run.window);
    const double rate = (double) messages / taken;
    const double values[TEST_COUNT] = {1e6 / rate, rate, rate * (double) size / 1e6};
    free(run.requests);
    free(run.incoming);
    free(run.outgoing);
    return (result_t){values[test], messages, 0 != intact};
}
