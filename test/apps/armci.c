/* SPDX-License-Identifier: BSD-3-Clause */
/* A histogram on ARMCI-MPI, whose tasks are dealt by a shared counter. */
#include <armci.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../contrib/bench/counters.h"

enum { TASKS = 24, BINS = 500, RANKS = 4 };

typedef struct shared {
    long next_task;
    double bins[BINS];
    double copy[BINS];
} shared_t;

static void require(int condition, const char *what)
{
    if (!condition) {
        ARMCI_Error((char *) what, 1);
    }
}

static void take_tasks(shared_t *const *shared)
{
    double scale = 2;
    double weights[BINS];

    for (long task;
         ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &task, &shared[0]->next_task, 1, 0), task < TASKS;) {
        const int owner = (int) (task % RANKS);

        for (int bin = 0; bin < BINS; bin++) {
            weights[bin] = (double) (task * bin);
        }
        ARMCI_Acc(ARMCI_ACC_DBL, &scale, weights, shared[owner]->bins, sizeof(weights), owner);
    }
}

int main(int argc, char **argv)
{
    shared_t *shared[RANKS];
    double bins[BINS];
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    counters_open();
    ARMCI_Init();
    require(RANKS == ranks, "this needs four ranks");
    ARMCI_Malloc((void **) shared, sizeof(shared_t));
    *shared[rank] = (shared_t){0};
    ARMCI_Barrier();
    take_tasks(shared);
    ARMCI_Barrier();

    /* Each rank hands the opposite rank its own bins back. */
    const int opposite = ranks - 1 - rank;
    ARMCI_Get(shared[opposite]->bins, bins, sizeof(bins), opposite);
    ARMCI_Put(bins, shared[opposite]->copy, sizeof(bins), opposite);
    ARMCI_Barrier();
    for (int bin = 0; bin < BINS; bin++) {
        long expected = 0;

        for (long task = rank; task < TASKS; task += RANKS) {
            expected += 2 * task * bin;
        }
        require((double) expected == shared[rank]->copy[bin], "a bin is wrong");
    }
    require(0 != rank || TASKS + RANKS == shared[0]->next_task, "the counter is wrong");
    require(counter_read("puts") && counter_read("gets") && counter_read("atomics"),
            "Trident did not carry it");
    ARMCI_Free(shared[rank]);
    ARMCI_Finalize();
    counters_close();
    MPI_Finalize();
    printf("rank passed\n");
    return EXIT_SUCCESS;
}
