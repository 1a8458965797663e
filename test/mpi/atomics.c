/* SPDX-License-Identifier: BSD-3-Clause */
/* All ranks at once on the same words, with exact totals. */
#include "window.h"

typedef struct words {
    int64_t wide_sum;
    int64_t swapped_sum;
    int64_t bits;
    int64_t baton;
    int32_t narrow_sum; /* shares its word with the next */
    int32_t narrow_swapped_sum;
    int64_t maximum;
    double real_sum;
    int64_t locked_sum;
} words_t;

#define AT(window, owner, member) ((window)->starts[owner] + (MPI_Aint) offsetof(words_t, member))

static int64_t total_of(int64_t part)
{
    MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    return part;
}

#define INCREMENT_BY_SWAP(type, mpi_type, window, owner, member)                               \
    for (type seen = 0, guess = -1; seen != guess;) {                                          \
        guess = seen;                                                                          \
        const type next = guess + 1;                                                           \
        MPI_Compare_and_swap(&next, &guess, &seen, mpi_type, owner, AT(window, owner, member), \
                             (window)->win);                                                   \
        MPI_Win_flush(owner, (window)->win);                                                   \
    }

/* Returns the sum of the values fetched from the sums and the baton. */
static int64_t contend_once(const window_t *window, int owner, int64_t ticket)
{
    const int64_t one = 1;
    const int32_t narrow_one = 1;
    const int64_t bit = INT64_C(1) << (ticket % 63);
    const int64_t below = -ticket;
    const double half = 0.5;
    int64_t wide, baton;
    int32_t narrow;
    MPI_Win win = window->win;

    MPI_Fetch_and_op(&one, &wide, MPI_INT64_T, owner, AT(window, owner, wide_sum), MPI_SUM, win);
    MPI_Fetch_and_op(&narrow_one, &narrow, MPI_INT32_T, owner, AT(window, owner, narrow_sum),
                     MPI_SUM, win);
    MPI_Fetch_and_op(&ticket, &baton, MPI_INT64_T, owner, AT(window, owner, baton), MPI_REPLACE,
                     win);
    MPI_Accumulate(&bit, 1, MPI_INT64_T, owner, AT(window, owner, bits), 1, MPI_INT64_T, MPI_BXOR,
                   win);
    MPI_Accumulate(0 == ticket % 2 ? &ticket : &below, 1, MPI_INT64_T, owner,
                   AT(window, owner, maximum), 1, MPI_INT64_T, MPI_MAX, win);
    MPI_Accumulate(&half, 1, MPI_DOUBLE, owner, AT(window, owner, real_sum), 1, MPI_DOUBLE, MPI_SUM,
                   win);
    MPI_Win_flush(owner, win);
    INCREMENT_BY_SWAP(int64_t, MPI_INT64_T, window, owner, swapped_sum)
    INCREMENT_BY_SWAP(int32_t, MPI_INT32_T, window, owner, narrow_swapped_sum)
    return wide + narrow + baton;
}

static void increment_under_lock(const window_t *window, int owner)
{
    const MPI_Aint there = AT(window, owner, locked_sum);
    int64_t value;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, window->win);
    MPI_Get(&value, 1, MPI_INT64_T, owner, there, 1, MPI_INT64_T, window->win);
    MPI_Win_flush(owner, window->win);
    value++;
    MPI_Put(&value, 1, MPI_INT64_T, owner, there, 1, MPI_INT64_T, window->win);
    MPI_Win_unlock(owner, window->win);
}

static void contend(window_kind_t kind, bool intrinsic, int owner)
{
    const int64_t rounds = (int64_t) test_setting("TEST_ROUNDS", 10);
    const int64_t count = rounds * ranks;
    window_t window = window_open(kind, sizeof(words_t), intrinsic);
    const words_t *words = (words_t *) window.memory;
    int64_t fetched = 0;
    int64_t bits = 0;

    MPI_Win_lock_all(0, window.win);
    for (int64_t i = 1; i <= rounds; i++) {
        fetched += contend_once(&window, owner, rank * rounds + i);
    }
    MPI_Win_unlock_all(window.win);
    for (int64_t i = 0; i < rounds; i++) {
        increment_under_lock(&window, owner);
    }
    fetched = total_of(fetched);
    for (int64_t ticket = 1; ticket <= count; ticket++) {
        bits ^= INT64_C(1) << (ticket % 63);
    }
    if (rank == owner) {
        /* Each sum gave 0 to count - 1 once, and each ticket but the last was passed on once. */
        CHECK_EQUAL(fetched + words->baton, count * (count - 1) + count * (count + 1) / 2);
        CHECK_EQUAL(words->wide_sum, count);
        CHECK_EQUAL(words->narrow_sum, count);
        CHECK_EQUAL(words->swapped_sum, count);
        CHECK_EQUAL(words->narrow_swapped_sum, count);
        CHECK_EQUAL(words->bits, bits);
        CHECK_EQUAL(words->maximum, count - count % 2);
        CHECK_EQUAL(2 * words->real_sum, count);
        CHECK_EQUAL(words->locked_sum, count);
    }
    window_close(&window);
}

MPI_TEST(contended_atomics)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        contend(kind, true, (int) kind % ranks);
        contend(kind, false, ranks - 1 - (int) kind % ranks);
    }
    window_check_form("atomics");
}
