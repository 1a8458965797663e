/* SPDX-License-Identifier: BSD-3-Clause */
#include "patterns.h"

#include <stdlib.h>

#include "payload.h"

enum { DIMENSIONS = 3, FIELDS = 4, TAG_DATA = 0, TAG_DONE = 1 };

#define TASK_SECONDS 500e-6

typedef struct pattern {
    MPI_Comm comm;
    int rank;
    int ranks;
    size_t size;
    int window;
    void (*step)(struct pattern *);
    long messages_per_step; /* of all ranks */
    int sends;              /* this rank's buffers, each way */
    int receives;
    int neighbours[2 * DIMENSIONS]; /* by face; opposite faces differ in the lowest bit */
    unsigned char *outgoing;
    unsigned char *incoming;
    MPI_Request *requests;
    uint64_t steps_taken;
    bool intact;
} pattern_t;

static unsigned char *outgoing(const pattern_t *pattern, int slot)
{
    return pattern->outgoing + (size_t) slot * pattern->size;
}

static unsigned char *incoming(const pattern_t *pattern, int slot)
{
    return pattern->incoming + (size_t) slot * pattern->size;
}

/* The factors are odd, so that each term shows in a message of even one byte. */
static uint64_t number_of(const pattern_t *pattern, int sender, int senders_slot)
{
    return pattern->steps_taken * 0x10000000065 + (uint64_t) sender * 0x100011
           + (uint64_t) senders_slot;
}

static void post_send(pattern_t *pattern, int slot, int receiver, int tag)
{
    stamp(outgoing(pattern, slot), pattern->size, number_of(pattern, pattern->rank, slot));
    MPI_Isend(outgoing(pattern, slot), (int) pattern->size, MPI_BYTE, receiver, tag, pattern->comm,
              &pattern->requests[pattern->receives + slot]);
}

static void post_receive(pattern_t *pattern, int slot, int sender, int tag)
{
    MPI_Irecv(incoming(pattern, slot), (int) pattern->size, MPI_BYTE, sender, tag, pattern->comm,
              &pattern->requests[slot]);
}

static void wait_for_posted(pattern_t *pattern)
{
    MPI_Waitall(pattern->receives + pattern->sends, pattern->requests, MPI_STATUSES_IGNORE);
}

static void check(pattern_t *pattern, int slot, int sender, int senders_slot)
{
    pattern->intact &= has_stamp(incoming(pattern, slot), pattern->size,
                                 number_of(pattern, sender, senders_slot));
}

/* What leaves by one face arrives by the opposite one, and has the same slot and tag there. */
static void exchange_halo(pattern_t *pattern)
{
    for (int slot = 0; slot < pattern->receives; slot++) {
        post_receive(pattern, slot, pattern->neighbours[(slot / FIELDS) ^ 1], slot);
    }
    for (int slot = 0; slot < pattern->sends; slot++) {
        post_send(pattern, slot, pattern->neighbours[slot / FIELDS], slot);
    }
    wait_for_posted(pattern);
    for (int slot = 0; slot < pattern->receives; slot++) {
        check(pattern, slot, pattern->neighbours[(slot / FIELDS) ^ 1], slot);
    }
}

static void send_to_first(pattern_t *pattern)
{
    for (int slot = 0; slot < pattern->sends; slot++) {
        post_send(pattern, slot, 0, TAG_DATA);
    }
    wait_for_posted(pattern);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, TAG_DONE, pattern->comm, MPI_STATUS_IGNORE);
}

static void receive_from_others(pattern_t *pattern)
{
    for (int slot = 0; slot < pattern->receives; slot++) {
        post_receive(pattern, slot, 1 + slot / pattern->window, TAG_DATA);
    }
    wait_for_posted(pattern);
    for (int sender = 1; sender < pattern->ranks; sender++) {
        MPI_Send(NULL, 0, MPI_BYTE, sender, TAG_DONE, pattern->comm);
    }
    for (int slot = 0; slot < pattern->receives; slot++) {
        check(pattern, slot, 1 + slot / pattern->window, slot % pattern->window);
    }
}

/* The workers can compute beside the first rank only if its sends leave before it waits. */
static void hand_out_tasks(pattern_t *pattern)
{
    for (int slot = 0; slot < pattern->sends; slot++) {
        post_send(pattern, slot, 1 + slot / FIELDS, TAG_DATA);
    }
    compute_for(TASK_SECONDS);
    wait_for_posted(pattern);
    for (int worker = 1; worker < pattern->ranks; worker++) {
        MPI_Recv(NULL, 0, MPI_BYTE, worker, TAG_DONE, pattern->comm, MPI_STATUS_IGNORE);
    }
}

static void do_task(pattern_t *pattern)
{
    for (int slot = 0; slot < FIELDS; slot++) {
        post_receive(pattern, slot, 0, TAG_DATA);
    }
    wait_for_posted(pattern);
    for (int slot = 0; slot < FIELDS; slot++) {
        check(pattern, slot, 0, (pattern->rank - 1) * FIELDS + slot);
    }
    compute_for(TASK_SECONDS);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_DONE, pattern->comm);
}

static void exchange_with_all(pattern_t *pattern)
{
    for (int peer = 0; peer < pattern->ranks; peer++) {
        stamp(outgoing(pattern, peer), pattern->size, number_of(pattern, pattern->rank, peer));
    }
    MPI_Alltoall(pattern->outgoing, (int) pattern->size, MPI_BYTE, pattern->incoming,
                 (int) pattern->size, MPI_BYTE, pattern->comm);
    for (int peer = 0; peer < pattern->ranks; peer++) {
        check(pattern, peer, peer, pattern->rank);
    }
}

/* A dimension that is one rank wide has no faces, since they would not touch the wire. */
static int find_neighbours(pattern_t *pattern)
{
    const int periodic[DIMENSIONS] = {1, 1, 1};
    int extents[DIMENSIONS] = {0};
    int faces = 0;
    MPI_Comm grid;

    MPI_Dims_create(pattern->ranks, DIMENSIONS, extents);
    MPI_Cart_create(pattern->comm, DIMENSIONS, extents, periodic, 0, &grid);
    for (int dimension = 0; dimension < DIMENSIONS; dimension++) {
        if (extents[dimension] > 1) {
            MPI_Cart_shift(grid, dimension, 1, &pattern->neighbours[faces],
                           &pattern->neighbours[faces + 1]);
            faces += 2;
        }
    }
    MPI_Comm_free(&grid);
    return faces;
}

static void lay_out(pattern_t *pattern, traffic_t traffic)
{
    const int others = pattern->ranks - 1;

    if (HALO == traffic) {
        pattern->step = exchange_halo;
        pattern->sends = pattern->receives = find_neighbours(pattern) * FIELDS;
        pattern->messages_per_step = (long) pattern->ranks * pattern->sends;
    } else if (MANY_TO_ONE == traffic) {
        const bool is_first = 0 == pattern->rank;
        pattern->step = is_first ? receive_from_others : send_to_first;
        pattern->sends = is_first ? 0 : pattern->window;
        pattern->receives = is_first ? others * pattern->window : 0;
        pattern->messages_per_step = (long) others * pattern->window;
    } else if (FARM == traffic) {
        const bool is_first = 0 == pattern->rank;
        pattern->step = is_first ? hand_out_tasks : do_task;
        pattern->sends = is_first ? others * FIELDS : 0;
        pattern->receives = is_first ? 0 : FIELDS;
        pattern->messages_per_step = (long) others * FIELDS;
    } else {
        pattern->step = exchange_with_all;
        pattern->sends = pattern->receives = pattern->ranks;
        pattern->messages_per_step = (long) pattern->ranks * others;
    }
}

static double pass(void *state, long steps)
{
    pattern_t *pattern = state;
    const double start = clock_start(pattern->comm);

    for (long i = 0; i < steps; i++) {
        pattern->step(pattern);
        pattern->steps_taken++;
    }
    return clock_stop(pattern->comm, start);
}

tally_t measure_pattern(const job_t *job)
{
    pattern_t pattern = {
        .comm = job->comm, .size = job->size, .window = job->window, .intact = true};

    MPI_Comm_rank(job->comm, &pattern.rank);
    MPI_Comm_size(job->comm, &pattern.ranks);
    lay_out(&pattern, job->test->traffic);
    pattern.outgoing = allocate(job->size * (size_t) pattern.sends);
    pattern.incoming = allocate(job->size * (size_t) pattern.receives);
    pattern.requests = allocate((size_t) (pattern.sends + pattern.receives) * sizeof(MPI_Request));
    for (int slot = 0; slot < pattern.sends; slot++) {
        fill_bodies(outgoing(&pattern, slot), job->size, 1);
    }

    const long steps = calibrate(pass, &pattern, job->seconds);
    memset(pattern.incoming, 0, job->size * (size_t) pattern.receives);
    const double seconds = pass(&pattern, steps);
    for (int slot = 0; slot < pattern.receives; slot++) {
        pattern.intact &= bodies_are_intact(incoming(&pattern, slot), job->size, 1);
    }
    free(pattern.requests);
    free(pattern.incoming);
    free(pattern.outgoing);
    return (tally_t){.messages = steps * pattern.messages_per_step,
                     .steps = steps,
                     .seconds = seconds,
                     .intact = pattern.intact};
}
