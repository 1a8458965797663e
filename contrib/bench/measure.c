/* SPDX-License-Identifier: BSD-3-Clause */
#include "measure.h"

#include "counters.h"
#include "one_sided.h"
#include "overlap.h"
#include "patterns.h"
#include "start_up.h"
#include "stream.h"
#include "threads.h"
#include "variants.h"

/* A window's buffers are distinct, so that each can be checked; this bounds their total. */
#define WINDOW_BYTES_MAX ((size_t) 16 << 20)

static int window_for(const job_t *job)
{
    const traffic_t traffic = job->test->traffic;
    int ranks;

    MPI_Comm_size(job->comm, &ranks);
    const int streams = THREADED_SENDS == traffic ? job->threads : ranks - 1;
    int window = LATENCY == job->test->figure ? 1 : job->window;

    while (window > 2 && (size_t) window * job->size * (size_t) streams > WINDOW_BYTES_MAX) {
        window /= 2;
    }
    return window;
}

static tally_t run_traffic(const job_t *job)
{
    switch (job->test->traffic) {
    case SENDS:
        return measure_stream(job);
    case FRESH_SENDS:
    case STRIDED_SENDS:
        return measure_variant(job);
    case THREADED_SENDS:
        return measure_threads(job);
    case PUTS:
    case GETS:
    case ATOMICS:
    case ACCUMULATES:
    case LOCKED_PUTS:
        return measure_one_sided(job);
    case EXCHANGE:
    case OVERLAPPED_EXCHANGE:
    case BUSY_SENDER:
        return measure_overlap(job);
    case FIRST_EXCHANGE:
        return measure_start_up(job);
    default:
        return measure_pattern(job);
    }
}

static double figure_of(const job_t *job, tally_t tally)
{
    switch (job->test->figure) {
    case LATENCY:
        return 1e6 * tally.seconds / (double) tally.messages;
    case RATE:
        return (double) tally.messages / tally.seconds;
    case BANDWIDTH:
        return (double) tally.messages / tally.seconds * (double) job->size / 1e6;
    case STEP_TIME:
        return 1e6 * tally.seconds / (double) tally.steps;
    case HIDDEN_SHARE:
        return 100 * tally.hidden;
    case INIT_TIME:
        return start_up_milliseconds();
    default:
        return start_up_resident_kib();
    }
}

static double per_message(uint64_t count, long messages, MPI_Comm comm)
{
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UINT64_T, MPI_SUM, comm);
    return (double) count / (double) messages;
}

result_t measure(job_t job)
{
    job.window = window_for(&job);
    const tally_t tally = run_traffic(&job);
    const costs_t costs = costs_of_last_pass();
    int intact = tally.intact;

    MPI_Allreduce(MPI_IN_PLACE, &intact, 1, MPI_INT, MPI_LAND, job.comm);
    result_t result = {
        .value = figure_of(&job, tally), .messages = tally.messages, .intact = 0 != intact};
    if (FIRST_EXCHANGE != job.test->traffic) {
        result.has_costs = NULL != counters_carrier();
        result.packets_per_message = per_message(costs.packets, tally.messages, job.comm);
        result.registrations_per_message = per_message(costs.registrations, tally.messages,
                                                       job.comm);
    }
    return result;
}
