/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers and windows on a simulated accelerator. */
#include <dlfcn.h>

#include "../mpi/job.h"
#include "simulated_accelerator.h"

/* The first half of each memory is for buffers, and the second for windows. */
enum { HALF = 2 * MIB };

typedef enum place { HOST, ACCELERATOR, PLACES } place_t;

static const size_t sizes[] = {8, 5000, 20000, 100001, MIB + 3};
static simulated_accelerator_t *accelerator;
static char *memory[PLACES];
static char *view[PLACES];
static uint64_t seed;

static void start_accelerator(void)
{
    __typeof__(&simulated_accelerator) start = dlsym(RTLD_DEFAULT, "simulated_accelerator");

    CHECK(NULL != start);
    accelerator = start((size_t) 2 * HALF);
    CHECK(NULL != accelerator);
    memory[HOST] = view[HOST] = test_alloc((size_t) 2 * HALF);
    memory[ACCELERATOR] = accelerator->memory;
    view[ACCELERATOR] = accelerator->view;
}

static void pass_messages(place_t from, place_t to)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int size = (int) sizes[i];

        pattern_fill(view[from], sizes[i], ++seed);
        MPI_Sendrecv(memory[from], size, MPI_BYTE, partner, 0, memory[to] + HALF, size, MPI_BYTE,
                     partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(pattern_matches(view[to] + HALF, sizes[i], seed));
    }
}

static MPI_Win open_window(place_t place)
{
    MPI_Info info;
    MPI_Win win;

    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", "true");
    MPI_Win_create(memory[place] + HALF, HALF, 1, info, MPI_COMM_WORLD, &win);
    MPI_Info_free(&info);
    MPI_Win_fence(0, win);
    return win;
}

static void put_and_get(place_t origin, place_t window, int target, MPI_Win win)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int size = (int) sizes[i];

        pattern_fill(view[origin], sizes[i], ++seed);
        MPI_Put(memory[origin], size, MPI_BYTE, target, 0, size, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        CHECK(pattern_matches(view[window] + HALF, sizes[i], seed));

        pattern_fill(view[window] + HALF, sizes[i], ++seed);
        MPI_Win_fence(0, win);
        MPI_Get(memory[origin], size, MPI_BYTE, target, 0, size, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        CHECK(pattern_matches(view[origin], sizes[i], seed));
    }
}

/* The operands and the results lie in the origin's memory. */
static void fetch_and_swap(place_t origin, place_t window, MPI_Win win)
{
    enum { OPERAND, COMPARE, ADDED, SWAPPED };
    uint64_t *words = (void *) memory[origin];
    uint64_t *seen = (void *) view[origin];
    uint64_t *target = (void *) (view[window] + HALF);

    *target = 40;
    seen[OPERAND] = 2;
    seen[COMPARE] = 42;
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(&words[OPERAND], &words[ADDED], MPI_UINT64_T, partner, 0, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Compare_and_swap(&words[OPERAND], &words[COMPARE], &words[SWAPPED], MPI_UINT64_T, partner,
                         0, win);
    MPI_Win_fence(0, win);
    CHECK(40 == seen[ADDED] && 42 == seen[SWAPPED] && 2 == *target);
}

static void access_window(place_t origin, place_t window)
{
    const char *component = getenv("TEST_COMPONENT");
    const uint64_t puts = counter_read_of(component, "puts");
    const uint64_t atomics = counter_read_of(component, "atomics");
    MPI_Win win = open_window(window);

    put_and_get(origin, window, partner, win);
    put_and_get(origin, window, rank, win);
    fetch_and_swap(origin, window, win);
    MPI_Win_free(&win);
    CHECK(counter_read_of(component, "puts") >= puts + COUNT_OF(sizes));
    if (test_setting("TEST_SPANS_HOSTS", 1)) {
        CHECK(counter_read_of(component, "atomics") >= atomics + 2);
    }
}

MPI_TEST(messages_to_and_from_an_accelerator)
{
    start_accelerator();
    pass_messages(HOST, ACCELERATOR);
    pass_messages(ACCELERATOR, HOST);
    pass_messages(ACCELERATOR, ACCELERATOR);
}

MPI_TEST(origins_on_an_accelerator)
{
    start_accelerator();
    access_window(ACCELERATOR, HOST);
}

MPI_TEST(windows_on_an_accelerator)
{
    start_accelerator();
    access_window(HOST, ACCELERATOR);
    access_window(ACCELERATOR, ACCELERATOR);
}

/* The job must end before the receive returns. */
MPI_TEST(an_accelerator_refuses_a_copy)
{
    start_accelerator();
    accelerator->refuses_copies = true;
    pattern_fill(view[HOST], MIB, 1);
    MPI_Sendrecv(memory[HOST], MIB, MPI_BYTE, partner, 0, memory[ACCELERATOR], MIB, MPI_BYTE,
                 partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
