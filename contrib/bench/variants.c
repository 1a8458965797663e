/* SPDX-License-Identifier: BSD-3-Clause */
#include "variants.h"

#include <stdlib.h>

#include "buffer.h"
#include "payload.h"

enum { TAG_DATA, TAG_DONE };

typedef struct variant {
    MPI_Comm pair;
    int rank;
    void (*round)(struct variant *);
    int sends; /* this rank's buffers, each way */
    int receives;
    buffer_t *outgoing;
    buffer_t *incoming;
    MPI_Request *requests;
    uint64_t sequence;
    bool intact;
} variant_t;

static void send_one(variant_t *variant, uint64_t number)
{
    buffer_t *buffer = variant->outgoing;

    buffer_prepare_send(buffer, number);
    MPI_Send(buffer->memory, buffer->count, buffer->type, 1 - variant->rank, TAG_DATA,
             variant->pair);
}

static void ping_pong(variant_t *variant)
{
    const uint64_t number = variant->sequence++;
    buffer_t *buffer = variant->incoming;

    if (0 == variant->rank) {
        send_one(variant, number);
    }
    buffer_prepare_receive(buffer);
    MPI_Recv(buffer->memory, buffer->count, buffer->type, 1 - variant->rank, TAG_DATA,
             variant->pair, MPI_STATUS_IGNORE);
    if (1 == variant->rank) {
        send_one(variant, number);
    }
    variant->intact &= buffer_has_stamp(buffer, number);
}

static void send_window(variant_t *variant)
{
    for (int i = 0; i < variant->sends; i++) {
        buffer_t *buffer = &variant->outgoing[i];
        buffer_prepare_send(buffer, variant->sequence++);
        MPI_Isend(buffer->memory, buffer->count, buffer->type, 1, TAG_DATA, variant->pair,
                  &variant->requests[i]);
    }
    MPI_Waitall(variant->sends, variant->requests, MPI_STATUSES_IGNORE);
    MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_DONE, variant->pair, MPI_STATUS_IGNORE);
}

static void receive_window(variant_t *variant)
{
    for (int i = 0; i < variant->receives; i++) {
        buffer_t *buffer = &variant->incoming[i];
        buffer_prepare_receive(buffer);
        MPI_Irecv(buffer->memory, buffer->count, buffer->type, 0, TAG_DATA, variant->pair,
                  &variant->requests[i]);
    }
    MPI_Waitall(variant->receives, variant->requests, MPI_STATUSES_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_DONE, variant->pair);
    for (int i = 0; i < variant->receives; i++) {
        variant->intact &= buffer_has_stamp(&variant->incoming[i], variant->sequence++);
    }
}

static double pass(void *state, long rounds)
{
    variant_t *variant = state;
    const double start = clock_start(variant->pair);

    for (long i = 0; i < rounds; i++) {
        variant->round(variant);
    }
    return clock_stop(variant->pair, start);
}

static buffer_t *open_buffers(const job_t *job, int count, bool is_outgoing)
{
    buffer_t *buffers = allocate((size_t) count * sizeof(*buffers));

    for (int i = 0; i < count; i++) {
        buffer_open(&buffers[i], job, is_outgoing);
    }
    return buffers;
}

static void close_buffers(buffer_t *buffers, int count)
{
    for (int i = 0; i < count; i++) {
        buffer_close(&buffers[i]);
    }
    free(buffers);
}

tally_t measure_variant(const job_t *job)
{
    const bool both_ways = LATENCY == job->test->figure;
    variant_t variant = {.pair = job->comm, .intact = true};

    MPI_Comm_rank(job->comm, &variant.rank);
    variant.round = both_ways ? ping_pong : 0 == variant.rank ? send_window : receive_window;
    variant.sends = both_ways || 0 == variant.rank ? job->window : 0;
    variant.receives = both_ways || 1 == variant.rank ? job->window : 0;
    variant.outgoing = open_buffers(job, variant.sends, true);
    variant.incoming = open_buffers(job, variant.receives, false);
    variant.requests = allocate((size_t) job->window * sizeof(MPI_Request));

    const long rounds = calibrate(pass, &variant, job->seconds);
    for (int i = 0; i < variant.receives; i++) {
        buffer_wipe(&variant.incoming[i]);
    }
    const double seconds = pass(&variant, rounds);
    for (int i = 0; i < variant.receives; i++) {
        variant.intact &= buffer_body_is_intact(&variant.incoming[i]);
    }
    free(variant.requests);
    close_buffers(variant.incoming, variant.receives);
    close_buffers(variant.outgoing, variant.sends);
    return (tally_t){.messages = rounds * (both_ways ? 2 : job->window),
                     .seconds = seconds,
                     .intact = variant.intact};
}
