/* SPDX-License-Identifier: BSD-3-Clause */
#include "stream.h"

#include <stdlib.h>

#include "payload.h"

enum { TAG_DATA, TAG_DONE };

static void ping_pong(stream_t *stream)
{
    const uint64_t number = stream->sequence++;
    const int size = (int) stream->size;

    stamp(stream->outgoing, stream->size, number);
    if (0 == stream->rank) {
        MPI_Send(stream->outgoing, size, MPI_BYTE, 1, TAG_DATA, stream->pair);
    }
    MPI_Recv(stream->incoming, size, MPI_BYTE, 1 - stream->rank, TAG_DATA, stream->pair,
             MPI_STATUS_IGNORE);
    if (1 == stream->rank) {
        MPI_Send(stream->outgoing, size, MPI_BYTE, 0, TAG_DATA, stream->pair);
    }
    stream->intact &= has_stamp(stream->incoming, stream->size, number);
}

static void send_window(stream_t *stream)
{
    for (int i = 0; i < stream->window; i++) {
        unsigned char *message = stream->outgoing + (size_t) i * stream->size;
        stamp(message, stream->size, stream->sequence++);
        MPI_Isend(message, (int) stream->size, MPI_BYTE, 1, TAG_DATA, stream->pair,
                  &stream->requests[i]);
    }
    MPI_Waitall(stream->window, stream->requests, MPI_STATUSES_IGNORE);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_DONE, stream->pair, MPI_STATUS_IGNORE);
}

static void receive_window(stream_t *stream)
{
    for (int i = 0; i < stream->window; i++) {
        MPI_Irecv(stream->incoming + (size_t) i * stream->size, (int) stream->size, MPI_BYTE, 0,
                  TAG_DATA, stream->pair, &stream->requests[i]);
    }
    MPI_Waitall(stream->window, stream->requests, MPI_STATUSES_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_DONE, stream->pair);
    for (int i = 0; i < stream->window; i++) {
        stream->intact &= has_stamp(stream->incoming + (size_t) i * stream->size, stream->size,
                                    stream->sequence++);
    }
}

void stream_open(stream_t *stream, const job_t *job, MPI_Comm pair)
{
    const size_t bytes = job->size * (size_t) job->window;

    *stream = (stream_t){.pair = pair,
                         .size = job->size,
                         .window = job->window,
                         .ping_pong = LATENCY == job->test->figure,
                         .intact = true,
                         .outgoing = allocate(bytes),
                         .incoming = allocate(bytes),
                         .requests = allocate((size_t) job->window * sizeof(MPI_Request))};
    MPI_Comm_rank(pair, &stream->rank);
    fill_bodies(stream->outgoing, job->size, job->window);
}

void stream_run(stream_t *stream, long rounds)
{
    void (*const round)(stream_t *) = stream->ping_pong   ? ping_pong
                                      : 0 == stream->rank ? send_window
                                                          : receive_window;

    for (long i = 0; i < rounds; i++) {
        round(stream);
    }
}

void stream_wipe(stream_t *stream)
{
    memset(stream->incoming, 0, stream->size * (size_t) stream->window);
}

bool stream_close(stream_t *stream)
{
    if (stream->ping_pong || 1 == stream->rank) {
        stream->intact &= bodies_are_intact(stream->incoming, stream->size, stream->window);
    }
    free(stream->requests);
    free(stream->incoming);
    free(stream->outgoing);
    return stream->intact;
}

static double pass(void *state, long rounds)
{
    stream_t *stream = state;
    const double start = clock_start(stream->pair);

    stream_run(stream, rounds);
    return clock_stop(stream->pair, start);
}

tally_t measure_stream(const job_t *job)
{
    stream_t stream;

    stream_open(&stream, job, job->comm);
    const long rounds = calibrate(pass, &stream, job->seconds);
    stream_wipe(&stream);
    const double seconds = pass(&stream, rounds);
    const long messages = rounds * (stream.ping_pong ? 2 : stream.window);
    return (tally_t){.messages = messages, .seconds = seconds, .intact = stream_close(&stream)};
}
