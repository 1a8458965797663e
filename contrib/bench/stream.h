/* SPDX-License-Identifier: BSD-3-Clause */
/* One thread's two-sided traffic: a ping-pong for latency, otherwise windows of sends. */
#ifndef TRI_BENCH_STREAM_H
#define TRI_BENCH_STREAM_H

#include <stdint.h>

#include "job.h"

typedef struct stream {
    _Alignas(128) MPI_Comm pair; /* threads' streams must not share a cache line */
    int rank;
    size_t size;
    int window;
    bool ping_pong;
    bool intact;
    unsigned char *outgoing;
    unsigned char *incoming;
    MPI_Request *requests;
    uint64_t sequence;
} stream_t;

void stream_open(stream_t *stream, const job_t *job, MPI_Comm pair);
void stream_run(stream_t *stream, long rounds);

/* Wipes what has arrived, so that the warm-up's bytes cannot pass for later ones. */
void stream_wipe(stream_t *stream);

/* Returns whether all that this rank received was intact. */
bool stream_close(stream_t *stream);

tally_t measure_stream(const job_t *job);

#endif
