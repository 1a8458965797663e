/* SPDX-License-Identifier: BSD-3-Clause */
/* The program of count-operations: two ranks exchange messages, and print what the spy saw. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>

#include "counters.h"
#include "spy.h"

enum { KIB = 1024, WINDOW = 64 };

typedef struct phase {
    const char *name;
    int words;
    int window;
    int rounds;
    bool is_fresh; /* each round maps its buffer anew */
} phase_t;

static const phase_t phases[] = {
    {"8", 1, 1, 256, false},
    {"8x64", 1, WINDOW, 32, false},
    {"4k", 4 * KIB / 8, 1, 128, false},
    {"64k", 64 * KIB / 8, 1, 32, false},
    {"1m", KIB *KIB / 8, 1, 8, false},
    {"1m-fresh", KIB *KIB / 8, 1, 8, true},
};

static int rank;
static uint64_t sequence;
static bool is_intact = true;

static size_t words_in_window(const phase_t *phase)
{
    return (size_t) phase->words * (size_t) phase->window;
}

static uint64_t *map_buffer(const phase_t *phase)
{
    void *buffer = mmap(NULL, words_in_window(phase) * sizeof(uint64_t), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (MAP_FAILED == buffer) {
        perror("census: mmap");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return buffer;
}

static void pass_window(const phase_t *phase, int from, uint64_t *buffer)
{
    MPI_Request requests[WINDOW];

    for (size_t i = 0; i < words_in_window(phase); i++) {
        buffer[i] = from == rank ? sequence + i : UINT64_MAX;
    }
    for (int i = 0; i < phase->window; i++) {
        uint64_t *message = buffer + (size_t) i * (size_t) phase->words;

        if (from == rank) {
            MPI_Isend(message, phase->words, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD,
                      &requests[i]);
        } else {
            MPI_Irecv(message, phase->words, MPI_UINT64_T, from, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(phase->window, requests, MPI_STATUSES_IGNORE);
    for (size_t i = 0; i < words_in_window(phase); i++) {
        is_intact &= sequence++ == buffer[i];
    }
}

/* As many rounds again come first, to make connections and fill caches. */
static void run_phase(const phase_t *phase)
{
    uint64_t counts[SPY_COUNTS];
    uint64_t *buffer = NULL;

    for (int round = -phase->rounds; round < phase->rounds; round++) {
        if (0 == round) {
            spy_take(counts);
        }
        buffer = NULL != buffer ? buffer : map_buffer(phase);
        pass_window(phase, 0, buffer);
        pass_window(phase, 1, buffer);
        if (phase->is_fresh || round + 1 == phase->rounds) {
            munmap(buffer, words_in_window(phase) * sizeof(*buffer));
            buffer = NULL;
        }
    }
    spy_take(counts);
    MPI_Allreduce(MPI_IN_PLACE, counts, SPY_COUNTS, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (0 == rank) {
        const double messages = 2.0 * phase->rounds * phase->window;

        printf("phase %s", phase->name);
        for (int i = 0; i < SPY_COUNTS; i++) {
            const double unit = SPY_COPIED_BYTES == i ? 8.0 * phase->words : 1.0;
            printf(" %.2f", (double) counts[i] / messages / unit);
        }
        printf("\n");
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    counters_open();
    for (size_t i = 0; i < sizeof(phases) / sizeof(phases[0]); i++) {
        run_phase(&phases[i]);
    }
    if (0 == rank) {
        printf("carrier %s\n", NULL != counters_carrier() ? counters_carrier() : "none");
    }
    counters_close();
    MPI_Finalize();
    return !is_intact;
}
