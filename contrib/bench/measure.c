/* SPDX-License-Identifier: BSD-3-Clause */
#include "measure.h"

#include "one_sided.h"
#include "stream.h"
#include "threads.h"

/* A window's buffers are distinct, so that each can be checked; this bounds their total. */
#define WINDOW_BYTES_MAX ((size_t) 16 << 20)

static int window_for(const job_t *job)
{
    const size_t threads = THREADED_SENDS == job->test->traffic ? (size_t) job->threads : 1;
    int window = LATENCY == job->test->figure ? 1 : job->window;

    while (window > 2 && (size_t) window * job->size * threads > WINDOW_BYTES_MAX) {
        window /= 2;
    }
    return window;
}

result_t measure(job_t job)
{
    const traffic_t traffic = job.test->traffic;

    job.window = window_for(&job);
    const tally_t tally = SENDS == traffic            ? measure_stream(&job)
                          : THREADED_SENDS == traffic ? measure_threads(&job)
                                                      : measure_one_sided(&job);
    int intact = tally.intact;
    MPI_Allreduce(MPI_IN_PLACE, &intact, 1, MPI_INT, MPI_LAND, job.pair);

    const double rate = (double) tally.messages / tally.seconds;
    const double values[] = {
        [LATENCY] = 1e6 / rate, [RATE] = rate, [BANDWIDTH] = rate * (double) job.size / 1e6};
    return (result_t){values[job.test->figure], tally.messages, 0 != intact};
}
