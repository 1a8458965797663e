/* SPDX-License-Identifier: BSD-3-Clause */
#include "one_sided.h"

#include <stdlib.h>

#include "payload.h"

enum { ORIGIN, TARGET };

typedef struct run {
    MPI_Comm pair;
    MPI_Win win;
    traffic_t traffic;
    int rank;
    size_t size;
    int window;
    unsigned char *memory; /* the origin's buffers, or what the target exposes */
    uint64_t rounds_done;
    bool intact;
} run_t;

static unsigned char *slot(const run_t *run, int index)
{
    return run->memory + (size_t) index * run->size;
}

static MPI_Aint displacement(const run_t *run, int index)
{
    return (MPI_Aint) ((size_t) index * run->size);
}

/* The step is odd, so that even a one-byte stamp differs from the round before. */
static uint64_t number(const run_t *run, uint64_t round, int index)
{
    return round * (uint64_t) (run->window | 1) + (uint64_t) index + 1;
}

/* Whether a slot holds this count, as an integer of the run's size. */
static bool has_count(const run_t *run, int index, uint64_t count)
{
    const uint32_t narrow = (uint32_t) count;

    return 0
           == memcmp(slot(run, index),
                     sizeof(narrow) == run->size ? (const void *) &narrow : &count, run->size);
}

static void put_window(run_t *run, uint64_t round)
{
    const int size = (int) run->size;

    for (int i = 0; i < run->window; i++) {
        stamp(slot(run, i), run->size, number(run, round, i));
        MPI_Put(slot(run, i), size, MPI_BYTE, TARGET, displacement(run, i), size, MPI_BYTE,
                run->win);
    }
    MPI_Win_flush(TARGET, run->win);
}

/* The target's stamps stay the same through a pass, so each get has a wrong one to replace. */
static void get_window(run_t *run)
{
    const int size = (int) run->size;

    for (int i = 0; i < run->window; i++) {
        stamp(slot(run, i), run->size, ~number(run, run->rounds_done, i));
        MPI_Get(slot(run, i), size, MPI_BYTE, TARGET, displacement(run, i), size, MPI_BYTE,
                run->win);
    }
    MPI_Win_flush(TARGET, run->win);
    for (int i = 0; i < run->window; i++) {
        run->intact &= has_stamp(slot(run, i), run->size, number(run, run->rounds_done, i));
    }
}

/* Every round adds one to every slot, so each fetches the number of rounds before it. */
static void add_window(run_t *run, uint64_t round)
{
    static const uint32_t narrow_one = 1;
    static const uint64_t wide_one = 1;
    const bool is_narrow = sizeof(narrow_one) == run->size;

    for (int i = 0; i < run->window; i++) {
        MPI_Fetch_and_op(is_narrow ? (const void *) &narrow_one : &wide_one, slot(run, i),
                         is_narrow ? MPI_UINT32_T : MPI_UINT64_T, TARGET, displacement(run, i),
                         MPI_SUM, run->win);
    }
    MPI_Win_flush(TARGET, run->win);
    for (int i = 0; i < run->window; i++) {
        run->intact &= has_count(run, i, round);
    }
}

static void put_under_lock(run_t *run, uint64_t round)
{
    const int size = (int) run->size;

    stamp(run->memory, run->size, number(run, round, 0));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, run->win);
    MPI_Put(run->memory, size, MPI_BYTE, TARGET, 0, size, MPI_BYTE, run->win);
    MPI_Win_unlock(TARGET, run->win);
}

static int double_count(const run_t *run)
{
    return (int) (run->size / sizeof(double));
}

static void accumulate(const run_t *run)
{
    const int count = double_count(run);

    MPI_Accumulate(run->memory, count, MPI_DOUBLE, TARGET, 0, count, MPI_DOUBLE, MPI_SUM, run->win);
    MPI_Win_flush(TARGET, run->win);
}

/* The origin adds each element's own number, from 1. */
static void fill_addends(const run_t *run)
{
    for (int i = 0; ORIGIN == run->rank && i < double_count(run); i++) {
        ((double *) run->memory)[i] = i + 1;
    }
}

static bool sums_are_right(const run_t *run)
{
    for (int i = 0; i < double_count(run); i++) {
        if (((const double *) run->memory)[i] != (double) run->rounds_done * (i + 1)) {
            return false;
        }
    }
    return true;
}

static bool puts_data(const run_t *run)
{
    return PUTS == run->traffic || LOCKED_PUTS == run->traffic;
}

static bool receives_bodies(const run_t *run)
{
    return TARGET == run->rank ? puts_data(run) : GETS == run->traffic;
}

static void prepare(run_t *run)
{
    if (receives_bodies(run)) {
        memset(run->memory, 0, run->size * (size_t) run->window);
    }
    for (int i = 0; TARGET == run->rank && GETS == run->traffic && i < run->window; i++) {
        stamp(slot(run, i), run->size, number(run, run->rounds_done, i));
    }
    MPI_Win_sync(run->win);
}

/* A passive target sees only what the last round left. */
static void check(run_t *run)
{
    MPI_Win_sync(run->win);
    if (receives_bodies(run)) {
        run->intact &= bodies_are_intact(run->memory, run->size, run->window);
    }
    for (int i = 0; TARGET == run->rank && i < run->window; i++) {
        if (puts_data(run)) {
            run->intact &= has_stamp(slot(run, i), run->size, number(run, run->rounds_done - 1, i));
        } else if (ATOMICS == run->traffic) {
            run->intact &= has_count(run, i, run->rounds_done);
        } else if (ACCUMULATES == run->traffic) {
            run->intact &= sums_are_right(run);
        }
    }
}

/* The target spends the pass in clock_stop(), where it makes progress. */
static double pass(void *state, long rounds)
{
    run_t *run = state;
    const uint64_t end = run->rounds_done + (uint64_t) rounds;

    prepare(run);
    if (LOCKED_PUTS == run->traffic) {
        MPI_Win_unlock_all(run->win);
    }
    const double start = clock_start(run->pair);
    for (uint64_t round = run->rounds_done; ORIGIN == run->rank && round < end; round++) {
        if (PUTS == run->traffic) {
            put_window(run, round);
        } else if (GETS == run->traffic) {
            get_window(run);
        } else if (ACCUMULATES == run->traffic) {
            accumulate(run);
        } else if (LOCKED_PUTS == run->traffic) {
            put_under_lock(run, round);
        } else {
            add_window(run, round);
        }
    }
    const double seconds = clock_stop(run->pair, start);
    run->rounds_done = end;
    if (LOCKED_PUTS == run->traffic) {
        MPI_Win_lock_all(0, run->win);
    }
    check(run);
    return seconds;
}

/* Not MPI_Win_allocate: ranks on one host would map each other's windows and bypass the wire. */
static void create_window(run_t *run)
{
    const size_t bytes = run->size * (size_t) run->window;
    MPI_Info info;

    MPI_Info_create(&info);
    if (ATOMICS == run->traffic) {
        MPI_Info_set(info, "acc_single_intrinsic", "true");
    }
    run->memory = allocate(bytes);
    MPI_Comm_set_errhandler(run->pair, MPI_ERRORS_RETURN);
    if (MPI_SUCCESS
        != MPI_Win_create(run->memory, (MPI_Aint) bytes, 1, info, run->pair, &run->win)) {
        give_up(EXIT_UNSUPPORTED, "this stack cannot create an MPI window; try another --mca osc");
    }
    MPI_Comm_set_errhandler(run->pair, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info);
}

tally_t measure_one_sided(const job_t *job)
{
    run_t run = {.pair = job->comm,
                 .traffic = job->test->traffic,
                 .size = job->size,
                 .window = job->window,
                 .intact = true};

    MPI_Comm_rank(run.pair, &run.rank);
    create_window(&run);
    MPI_Win_lock_all(0, run.win);
    if (ACCUMULATES == run.traffic) {
        fill_addends(&run);
    } else if (ATOMICS != run.traffic) {
        fill_bodies(run.memory, run.size, run.window);
    }
    const long rounds = calibrate(pass, &run, job->seconds);
    const double seconds = pass(&run, rounds);
    MPI_Win_unlock_all(run.win);
    MPI_Win_free(&run.win);
    free(run.memory);
    return (tally_t){.messages = rounds * run.window, .seconds = seconds, .intact = run.intact};
}
