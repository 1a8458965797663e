/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The program that count-instructions runs under callgrind. Two ranks of one host take turns, and
 * wait outside MPI, so that no count depends on how long a rank has polled.
 */
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "counters.h"

/* Callgrind finds these by name. */
#define LANDMARK __attribute__((noinline))

enum { WINDOW = 64, WARM_ROUNDS = 32, ROUNDS = 128 };

static int rank;
static atomic_uint *turns;
static unsigned turns_taken;
static uint64_t sequence;
static volatile bool is_counting;
static bool is_intact = true;
static MPI_Request requests[WINDOW];
static uint64_t words[WINDOW];

void counted_send(void);
void counted_receive(void);
void counted_send_window(void);
void counted_receive_window(void);
void counted_poll(void);
void begin_phase(void);
void end_phase(void);

LANDMARK void counted_send(void)
{
    MPI_Send(words, 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD);
}

LANDMARK void counted_receive(void)
{
    MPI_Recv(words, 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

LANDMARK void counted_send_window(void)
{
    for (int i = 0; i < WINDOW; i++) {
        MPI_Isend(&words[i], 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

LANDMARK void counted_receive_window(void)
{
    for (int i = 0; i < WINDOW; i++) {
        MPI_Irecv(&words[i], 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
}

LANDMARK void counted_poll(void)
{
    int found;

    MPI_Iprobe(1 - rank, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

/* Their bodies differ, or the compiler would merge them. */
LANDMARK void begin_phase(void)
{
    is_counting = true;
}

LANDMARK void end_phase(void)
{
    is_counting = false;
}

static void pass_turn(int from, void (*send)(void), void (*receive)(void), int count)
{
    for (int i = 0; i < count; i++) {
        words[i] = from == rank ? sequence + (uint64_t) i : UINT64_MAX;
    }
    turns_taken++;
    if (from == rank) {
        send();
        atomic_store(turns, turns_taken);
    } else {
        while (is_counting && atomic_load(turns) < turns_taken) {
            sched_yield();
        }
        receive();
    }
    for (int i = 0; i < count; i++) {
        is_intact &= sequence++ == words[i];
    }
}

/* A connection is made only while both ranks poll, so the first rounds do not wait. */
static void count_messages(const char *name, void (*send)(void), void (*receive)(void), int count)
{
    uint64_t packets = 0;

    for (int round = -WARM_ROUNDS; round < ROUNDS; round++) {
        if (0 == round) {
            packets = counter_read("packets_sent");
            begin_phase();
        }
        pass_turn(0, send, receive, count);
        pass_turn(1, send, receive, count);
    }
    end_phase();
    if (0 == rank) {
        printf("phase %s %d %llu\n", name, ROUNDS * count,
               (unsigned long long) (counter_read("packets_sent") - packets));
    }
}

static void count_polls(void)
{
    counted_poll();
    begin_phase();
    for (int i = 0; i < ROUNDS * WINDOW; i++) {
        counted_poll();
    }
    end_phase();
    MPI_Barrier(MPI_COMM_WORLD);
    if (0 == rank) {
        printf("phase poll %d 0\n", ROUNDS * WINDOW);
    }
}

int main(int argc, char **argv)
{
    MPI_Win window;
    MPI_Aint size;
    int unit;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    counters_open();
    MPI_Win_allocate_shared(sizeof(*turns), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &turns, &window);
    atomic_store(turns, 0);
    MPI_Win_shared_query(window, 0, &size, &unit, &turns);
    MPI_Barrier(MPI_COMM_WORLD);

    count_messages("ping-pong", counted_send, counted_receive, 1);
    count_polls();
    count_messages("window", counted_send_window, counted_receive_window, WINDOW);
    if (0 == rank) {
        printf("carrier %s\n", NULL != counters_carrier() ? counters_carrier() : "none");
    }
    MPI_Win_free(&window);
    counters_close();
    MPI_Finalize();
    return !is_intact;
}
