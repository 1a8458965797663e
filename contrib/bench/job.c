/* SPDX-License-Identifier: BSD-3-Clause */
#include "job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "counters.h"

#define WARM_UP_SHARE 0.2

static costs_t at_start;
static costs_t at_stop;

static costs_t read_costs(void)
{
    return (costs_t){counter_read("packets_sent"), counter_read("registrations")};
}

double clock_start(MPI_Comm comm)
{
    at_start = read_costs();
    MPI_Barrier(comm);
    return MPI_Wtime();
}

double clock_stop(MPI_Comm comm, double start)
{
    double seconds = MPI_Wtime() - start;

    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, comm);
    at_stop = read_costs();
    return seconds;
}

costs_t costs_of_last_pass(void)
{
    return (costs_t){at_stop.packets - at_start.packets,
                     at_stop.registrations - at_start.registrations};
}

long calibrate(pass_t *pass, void *state, double seconds)
{
    long rounds = 1;
    double taken;

    pass(state, 1);
    while ((taken = pass(state, rounds)) < seconds * WARM_UP_SHARE) {
        rounds *= 2;
    }
    return 1 + (long) ((double) rounds * seconds / taken);
}

void compute_for(double seconds)
{
    const double end = MPI_Wtime() + seconds;

    while (MPI_Wtime() < end) {
    }
}

void give_up(int status, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "trident-bench: %s\n", text);
    MPI_Abort(MPI_COMM_WORLD, status);
    abort();
}
