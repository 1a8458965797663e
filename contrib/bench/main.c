/* SPDX-License-Identifier: BSD-3-Clause */
/* trident-bench: an ordinary MPI program, so that it runs the same over any stack. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "counters.h"
#include "measure.h"
#include "options.h"

enum { JSON_FORMAT = 1, IDLE_NAP_US = 20000 };

static void print_row(const options_t *options, int index, result_t result)
{
    const bench_case_t *c = &options->cases[index];

    if (options->json) {
        printf("%s\n    {\"test\": \"%s\", \"size\": %zu, \"value\": %.6g, \"unit\": \"%s\", "
               "\"messages\": %ld, \"intact\": %s}",
               index > 0 ? "," : "", c->test->name, c->size, result.value, c->test->unit,
               result.messages, result.intact ? "true" : "false");
    } else {
        printf("%-14s %10zu %14.*f %-6s %s\n", c->test->name, c->size,
               LATENCY == c->test->figure ? 2 : BANDWIDTH == c->test->figure, result.value,
               c->test->unit, result.intact ? "ok" : "CORRUPT");
    }
    fflush(stdout);
}

static void print_head(const options_t *options)
{
    if (options->json) {
        printf("{\n  \"format\": %d,\n  \"results\": [", JSON_FORMAT);
    } else {
        printf("%-14s %10s %14s %-6s %s\n", "test", "bytes", "result", "unit", "payload");
    }
}

static void print_one_sided_counters(const options_t *options)
{
    static const char *const names[] = {"puts", "gets", "atomics"};

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        const unsigned long long count = counter_read(names[i]);
        if (count > 0 && options->json) {
            printf(",\n  \"%s\": %llu", names[i], count);
        } else if (count > 0) {
            printf(" It started %llu %s.", count, names[i]);
        }
    }
}

static void print_foot(const options_t *options)
{
    const char *carrier = counters_carrier();
    const unsigned long long messages = counter_read("messages_sent");
    const unsigned long long packets = counter_read("packets_sent");

    if (options->json) {
        printf("\n  ],\n  \"component\": %s%s%s,\n  \"messages_sent\": %llu,\n  \"packets_sent\": "
               "%llu",
               NULL != carrier ? "\"" : "", NULL != carrier ? carrier : "null",
               NULL != carrier ? "\"" : "", messages, packets);
    } else if (NULL != carrier) {
        printf("Carried by Trident's %s: rank 0 sent %llu messages in %llu packets.", carrier,
               messages, packets);
    } else {
        printf("Not carried by Trident.");
    }
    print_one_sided_counters(options);
    puts(options->json ? "\n}" : "");
}

static bool run_cases(const options_t *options, MPI_Comm pair, bool prints)
{
    bool intact = true;

    counters_open();
    if (prints) {
        print_head(options);
    }
    for (int i = 0; i < options->case_count; i++) {
        const bench_case_t *c = &options->cases[i];
        const result_t result = measure(
            (job_t){pair, c->test, c->size, options->window, options->threads, options->seconds});

        intact &= result.intact;
        if (prints) {
            print_row(options, i, result);
        }
    }
    if (prints) {
        print_foot(options);
    }
    counters_close();
    return intact;
}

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

    bool intact = true;
    MPI_Comm_split(MPI_COMM_WORLD, 0 == rank || ranks - 1 == rank ? 0 : MPI_UNDEFINED, rank, &pair);
    if (MPI_COMM_NULL != pair) {
        intact = run_cases(options, pair, 0 == rank);
        MPI_Comm_free(&pair);
    }
    if (ranks > 2) {
        wait_for_all();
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
    /* Only when needed, since it makes every test pay for the library's locks. */
    const bool threaded = options_need_threads(&options);
    int provided = MPI_THREAD_SINGLE;
    if (threaded) {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    } else {
        MPI_Init(&argc, &argv);
    }
    const int status = run(&options, threaded && provided < MPI_THREAD_MULTIPLE);
    MPI_Finalize();
    return status;
}
