/* SPDX-License-Identifier: BSD-3-Clause */
#include "start_up.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double milliseconds;
static double resident_kib;
static bool first_exchange_was_intact;

/* MPI_Wtime may not be called yet. */
static double now_in_milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double) now.tv_sec * 1e3 + (double) now.tv_nsec / 1e6;
}

int start_mpi(int *argc, char ***argv, bool threaded)
{
    const double start = now_in_milliseconds();
    int provided = MPI_THREAD_SINGLE;

    if (threaded) {
        MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
    } else {
        MPI_Init(argc, argv);
    }
    milliseconds = now_in_milliseconds() - start;
    return provided;
}

static bool pass_round_the_ring(MPI_Comm comm)
{
    int rank, ranks;
    MPI_Request requests[2];

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    const int previous = (rank + ranks - 1) % ranks;
    const uint64_t sent = ~(uint64_t) rank;
    uint64_t received = 0;

    MPI_Irecv(&received, 1, MPI_UINT64_T, previous, 0, comm, &requests[0]);
    MPI_Isend(&sent, 1, MPI_UINT64_T, (rank + 1) % ranks, 0, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    return ~(uint64_t) previous == received;
}

static double read_resident_kib(void)
{
    static const char key[] = "VmRSS:";
    FILE *status = fopen("/proc/self/status", "re");
    char line[256];

    while (NULL != status && NULL != fgets(line, sizeof(line), status)) {
        if (0 == strncmp(line, key, strlen(key))) {
            fclose(status);
            return strtod(line + strlen(key), NULL);
        }
    }
    give_up(EXIT_UNSUPPORTED, "start-up cannot read VmRSS in /proc/self/status; mount /proc");
}

void start_up_record(void)
{
    first_exchange_was_intact = pass_round_the_ring(MPI_COMM_WORLD);
    resident_kib = read_resident_kib();
    MPI_Allreduce(MPI_IN_PLACE, &resident_kib, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &milliseconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

double start_up_milliseconds(void)
{
    return milliseconds;
}

double start_up_resident_kib(void)
{
    return resident_kib;
}

tally_t measure_start_up(const job_t *job)
{
    int ranks;

    MPI_Comm_size(job->comm, &ranks);
    const bool intact = pass_round_the_ring(job->comm);
    return (tally_t){.messages = ranks, .intact = intact && first_exchange_was_intact};
}
