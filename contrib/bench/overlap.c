/* SPDX-License-Identifier: BSD-3-Clause */
#include "overlap.h"

#include <stdlib.h>

#include "payload.h"

enum { SENDER, RECEIVER };

#define BUSY_SECONDS 5e-3

typedef struct run {
    MPI_Comm pair;
    int rank;
    int size;
    unsigned char *outgoing;
    unsigned char *incoming;
    double compute_seconds;
    uint64_t steps_taken;
    bool intact;
} run_t;

static void start_send(run_t *run, MPI_Request *request)
{
    stamp(run->outgoing, (size_t) run->size, run->steps_taken);
    MPI_Isend(run->outgoing, run->size, MPI_BYTE, 1 - run->rank, 0, run->pair, request);
}

static void start_receive(run_t *run, MPI_Request *request)
{
    MPI_Irecv(run->incoming, run->size, MPI_BYTE, 1 - run->rank, 0, run->pair, request);
}

static double exchange(void *state, long steps)
{
    run_t *run = state;
    const double start = clock_start(run->pair);
    MPI_Request requests[2];

    for (long i = 0; i < steps; i++, run->steps_taken++) {
        start_receive(run, &requests[0]);
        start_send(run, &requests[1]);
        if (run->compute_seconds > 0) {
            compute_for(run->compute_seconds);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        run->intact &= has_stamp(run->incoming, (size_t) run->size, run->steps_taken);
    }
    return clock_stop(run->pair, start);
}

/* Returns the time for which the receiver has waited in all. */
static double send_and_compute(run_t *run, long steps)
{
    double waited = 0;
    MPI_Request request;

    const double start = clock_start(run->pair);
    for (long i = 0; i < steps; i++, run->steps_taken++) {
        MPI_Barrier(run->pair);
        const double before = MPI_Wtime();
        if (SENDER == run->rank) {
            start_send(run, &request);
            compute_for(BUSY_SECONDS);
        } else {
            start_receive(run, &request);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        waited += MPI_Wtime() - before;
        run->intact &= SENDER == run->rank
                       || has_stamp(run->incoming, (size_t) run->size, run->steps_taken);
    }
    (void) clock_stop(run->pair, start);
    MPI_Bcast(&waited, 1, MPI_DOUBLE, RECEIVER, run->pair);
    return waited;
}

static tally_t time_busy_sender(run_t *run, double seconds)
{
    const long steps = 1 + (long) (seconds / BUSY_SECONDS);

    (void) send_and_compute(run, 2);
    memset(run->incoming, 0, (size_t) run->size);
    return (tally_t){.messages = steps, .steps = steps, .seconds = send_and_compute(run, steps)};
}

static tally_t time_exchange(run_t *run, double seconds)
{
    const long steps = calibrate(exchange, run, seconds);

    memset(run->incoming, 0, (size_t) run->size);
    return (tally_t){.messages = 2 * steps, .steps = steps, .seconds = exchange(run, steps)};
}

/* Each rank computes for as long as the exchange takes alone. With none of it hidden, a step then
 * takes twice as long. */
static tally_t time_overlap(run_t *run, double seconds)
{
    tally_t tally = time_exchange(run, seconds);

    run->compute_seconds = tally.seconds / (double) tally.steps;
    memset(run->incoming, 0, (size_t) run->size);
    const double hidden = 2 - exchange(run, tally.steps) / tally.seconds;

    tally.hidden = hidden > 0 ? hidden : 0;
    return tally;
}

tally_t measure_overlap(const job_t *job)
{
    const traffic_t traffic = job->test->traffic;
    run_t run = {.pair = job->comm,
                 .size = (int) job->size,
                 .outgoing = allocate(job->size),
                 .incoming = allocate(job->size),
                 .steps_taken = 1,
                 .intact = true};

    MPI_Comm_rank(run.pair, &run.rank);
    fill_bodies(run.outgoing, job->size, 1);
    tally_t tally = EXCHANGE == traffic      ? time_exchange(&run, job->seconds)
                    : BUSY_SENDER == traffic ? time_busy_sender(&run, job->seconds)
                                             : time_overlap(&run, job->seconds);
    const bool has_received = BUSY_SENDER != traffic || RECEIVER == run.rank;

    tally.intact = run.intact && (!has_received || bodies_are_intact(run.incoming, job->size, 1));
    free(run.incoming);
    free(run.outgoing);
    return tally;
}
