/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-bench: an ordinary MPI program, so that it runs the same over any stack. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "counters.h"
#include "measure.h"
#include "options.h"
#include "report.h"
#include "start_up.h"

enum { IDLE_NAP_US = 20000 };

/* Ranks that take no part leave the cores to those that do. */
static void wait_for_all(void)
{
    MPI_Request request;
    int done = 0;

    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_SUCCESS == MPI_Test(&request, &done, MPI_STATUS_IGNORE) && !done) {
        usleep(IDLE_NAP_US);
    }
}

/* The pair is null on the ranks between the first and the last. */
static bool run_cases(const options_t *options, MPI_Comm pair, int rank, int ranks)
{
    result_t results[CASES_MAX] = {0};
    bool intact = true;
    bool some_are_idle = false;

    counters_open();
    if (0 == rank) {
        print_head(options);
    }
    for (int i = 0; i < options->case_count; i++) {
        const bench_case_t *c = &options->cases[i];
        const bool takes_all = test_takes_all_ranks(c->test);
        MPI_Comm comm = takes_all ? MPI_COMM_WORLD : pair;

        if (takes_all && some_are_idle) {
            wait_for_all();
        }
        some_are_idle = !takes_all && ranks > 2;
        if (MPI_COMM_NULL != comm) {
            results[i] = measure((job_t){comm, c->test, c->size, options->window, options->threads,
                                         options->seconds});
            intact &= results[i].intact;
        }
        if (0 == rank) {
            print_row(options, i, results[i]);
        }
    }
    if (0 == rank) {
        print_foot(options, results);
    }
    counters_close();
    if (some_are_idle) {
        wait_for_all();
    }
    return intact;
}

static int run(options_t *options, bool lacks_threads)
{
    int rank, ranks;
    MPI_Comm pair;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if ('\0' != options->error[0] || ranks < 2) {
        if (0 == rank) {
            fprintf(stderr, "trident-bench: %s\n",
                    '\0' != options->error[0] ? options->error
                                              : "needs two ranks; start it with mpirun -np 2");
        }
        return EXIT_USAGE;
    }
    if (lacks_threads) {
        give_up(EXIT_UNSUPPORTED,
                "thread-rate needs MPI_THREAD_MULTIPLE, which this stack does not provide");
    }

    if (options_include(options, FIRST_EXCHANGE)) {
        start_up_record();
    }
    MPI_Comm_split(MPI_COMM_WORLD, 0 == rank || ranks - 1 == rank ? 0 : MPI_UNDEFINED, rank, &pair);
    const bool intact = run_cases(options, pair, rank, ranks);
    if (MPI_COMM_NULL != pair) {
        MPI_Comm_free(&pair);
    }
    return intact ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    options_t options;

    options_parse(&options, argc, argv);
    if (options.help) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    if (options.list) {
        print_tests();
        return EXIT_SUCCESS;
    }
    /* Only when needed, since it makes every test pay for the library's locks. */
    const bool threaded = options_include(&options, THREADED_SENDS);
    const int provided = start_mpi(&argc, &argv, threaded);
    const int status = run(&options, threaded && provided < MPI_THREAD_MULTIPLE);
    MPI_Finalize();
    return status;
}
