/* SPDX-License-Identifier: BSD-3-Clause */
#include "threads.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stream.h"

typedef struct worker {
    stream_t stream;
    pthread_t thread;
    pthread_barrier_t *gate;
    long rounds;
} worker_t;

typedef struct team {
    const job_t *job;
    pthread_barrier_t gate;
    worker_t workers[THREADS_MAX];
} team_t;

static void *work(void *state)
{
    worker_t *worker = state;

    pthread_barrier_wait(worker->gate);
    stream_run(&worker->stream, worker->rounds);
    return NULL;
}

/* The threads wait at a gate, so that making them is not timed. */
static double pass(void *state, long rounds)
{
    team_t *team = state;
    const job_t *job = team->job;

    for (int i = 0; i < job->threads; i++) {
        worker_t *worker = &team->workers[i];
        worker->gate = &team->gate;
        worker->rounds = rounds;
        const int error = pthread_create(&worker->thread, NULL, work, worker);
        if (0 != error) {
            give_up(EXIT_FAILURE, "cannot start a thread (%s); lower --threads", strerror(error));
        }
    }
    const double start = clock_start(job->comm);
    pthread_barrier_wait(&team->gate);
    for (int i = 0; i < job->threads; i++) {
        pthread_join(team->workers[i].thread, NULL);
    }
    return clock_stop(job->comm, start);
}

tally_t measure_threads(const job_t *job)
{
    team_t team = {.job = job};

    pthread_barrier_init(&team.gate, NULL, (unsigned) job->threads + 1);
    for (int i = 0; i < job->threads; i++) {
        MPI_Comm own;
        MPI_Comm_dup(job->comm, &own);
        stream_open(&team.workers[i].stream, job, own);
    }
    const long rounds = calibrate(pass, &team, job->seconds);
    for (int i = 0; i < job->threads; i++) {
        stream_wipe(&team.workers[i].stream);
    }
    tally_t tally = {.messages = rounds * job->window * job->threads,
                     .seconds = pass(&team, rounds),
                     .intact = true};
    for (int i = 0; i < job->threads; i++) {
        tally.intact &= stream_close(&team.workers[i].stream);
        MPI_Comm_free(&team.workers[i].stream.pair);
    }
    pthread_barrier_destroy(&team.gate);
    return tally;
}
