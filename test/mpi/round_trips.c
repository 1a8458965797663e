/* SPDX-License-Identifier: BSD-3-Clause */
/* What saves osc/rdma round trips and packets, and the programs that this could hurt. */
#include "../support/usage.h"
#include "window.h"

typedef struct operations {
    uint64_t gets;
    uint64_t atomics;
} operations_t;

/* Adds 1, 2, 3 and so on to the partner's integers, and returns what that took. */
static operations_t accumulate(size_t count)
{
    window_t window = window_open(CREATED, count * sizeof(int64_t), false);
    int64_t *addends = test_alloc(count * sizeof(int64_t));
    operations_t taken = {0, 0};

    for (size_t i = 0; i < count; i++) {
        addends[i] = (int64_t) i + 1;
    }
    /* The first round also fetches the partner's address. */
    for (int round = 0; round < 2; round++) {
        MPI_Win_fence(0, window.win);
        const operations_t before = {counter_read("gets"), counter_read("atomics")};

        if (leads) {
            MPI_Accumulate(addends, (int) count, MPI_INT64_T, partner, 0, (int) count, MPI_INT64_T,
                           MPI_SUM, window.win);
        }
        MPI_Win_fence(0, window.win);
        taken = (operations_t){counter_read("gets") - before.gets,
                               counter_read("atomics") - before.atomics};
    }
    for (size_t i = 0; !leads && i < count; i++) {
        CHECK_EQUAL(((int64_t *) window.memory)[i], 2 * addends[i]);
    }
    window_close(&window);
    free(addends);
    return taken;
}

/* Two of the atomics take and release the lock. */
MPI_TEST(an_accumulate_takes_few_round_trips)
{
    const operations_t single = accumulate(1);
    const operations_t small = accumulate(32);
    const operations_t large = accumulate(MIB / sizeof(int64_t));

    CHECK(NULL == getenv("OMPI_MCA_osc_rdma_network_max_amo"));
    CHECK(test_setting("TEST_OWN_BUFFER", 0) == (NULL != getenv("OMPI_MCA_osc_rdma_buffer_size")));
    if (leads) {
        CHECK(0 == single.gets && 3 == single.atomics);
        CHECK(1 == small.gets && 2 == small.atomics);
        CHECK_EQUAL(large.gets, test_setting("TEST_GETS", 4));
    }
}

/* This hangs if osc/rdma locks on demand. */
MPI_TEST(an_exclusive_lock_follows_an_unchecked_lock_of_all)
{
    window_t window = window_open(CREATED, sizeof(int64_t), false);
    const int64_t sent = 100 + rank;
    int64_t seen = 0;

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    MPI_Put(&sent, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, window.win);
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
    MPI_Get(&seen, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, window.win);
    MPI_Win_unlock(partner, window.win);
    CHECK_EQUAL(seen, sent);
    window_close(&window);
}

static void put_under_lock(const window_t *window, int64_t value)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window->win);
    MPI_Put(&value, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, window->win);
    MPI_Win_unlock(partner, window->win);
}

/* An epoch waits for a lock at the first rank, for one at its target, and for its put. */
MPI_TEST(an_unlock_shares_the_next_locks_packet)
{
    enum { EPOCHS = 640 };
    window_t window = window_open(CREATED, sizeof(int64_t), false);

    for (int origin = 0; origin < 2; origin++) {
        const uint64_t before = counter_read("packets_sent");

        for (int64_t i = 1; origin == rank && i <= EPOCHS; i++) {
            put_under_lock(&window, i);
        }
        CHECK((int) (counter_read("packets_sent") - before) < EPOCHS * (2 + origin) + EPOCHS / 4);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK_EQUAL(*(int64_t *) window.memory, EPOCHS);
    window_close(&window);
}

/* The rank that unlocks makes no further MPI call until the other has had the lock. */
MPI_TEST(an_unlock_leaves_while_its_rank_computes)
{
    enum { ROUNDS = 30, LEARNING_ROUNDS = 10 };
    window_t window = window_open(CREATED, sizeof(int64_t), false);
    uint64_t late = 0;

    for (int round = 0; round < ROUNDS; round++) {
        late = LEARNING_ROUNDS == round ? counter_read("late_bursts") : late;
        if (!leads) {
            put_under_lock(&window, round);
            signal_raise("unlocked", round);
            signal_await("locked", round);
            continue;
        }
        for (int flag; !signal_is_raised("unlocked", round);) {
            MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
        CHECK_EQUAL(*(int64_t *) window.memory, round);
        MPI_Win_unlock(rank, window.win);
        signal_raise("locked", round);
    }
    CHECK(counter_read("late_bursts") <= late + 2);
    window_close(&window);
}

/* One rank waits by reading its own window under a lock, in loops of every length. */
MPI_TEST(a_loop_on_ones_own_window_lets_the_other_rank_lock)
{
    enum { LONGEST = 64 };
    window_t window = window_open(ALLOCATED, sizeof(int64_t), true);
    const int64_t zero = 0;

    for (int64_t length = 1; length <= LONGEST; length++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (leads) {
            signal_await("looping", (int) length);
            put_under_lock(&window, length);
        }
        for (int64_t seen = 0, loops = 0; !leads && seen != length; loops++) {
            MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
            for (int64_t i = 0; i < length; i++) {
                MPI_Fetch_and_op(&zero, &seen, MPI_INT64_T, rank, 0, MPI_SUM, window.win);
            }
            MPI_Win_unlock(rank, window.win);
            if (0 == loops) {
                signal_raise("looping", (int) length);
            }
        }
    }
    window_close(&window);
}

/* Tells the writer when the loop has begun. */
static void wait_for_flag(const window_t *window, int owner, int writer, int64_t value)
{
    const int lock = value % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE;

    for (int64_t seen = 0, loops = 0; seen != value; loops++) {
        MPI_Win_lock(lock, owner, 0, window->win);
        MPI_Get(&seen, 1, MPI_INT64_T, owner, 0, 1, MPI_INT64_T, window->win);
        MPI_Win_unlock(owner, window->win);
        CHECK(value == seen || value - 1 == seen);
        if (0 == loops) {
            MPI_Send(NULL, 0, MPI_BYTE, writer, 0, MPI_COMM_WORLD);
        }
    }
}

/* The reader asks for the lock again as soon as it has released it. For four ranks. */
MPI_TEST(a_loop_under_a_lock_lets_a_writer_in)
{
    enum { ROUNDS = 6 };
    static const struct {
        int reader, owner, writer;
    } roles[] = {{2, 0, 0}, {2, 0, 1}, {2, 0, 3}, {1, 1, 2}, {3, 1, 1}};

    for (size_t i = 0; i < sizeof(roles) / sizeof(*roles); i++) {
        window_t window = window_open(CREATED, sizeof(int64_t), false);
        const int64_t first = (int64_t) i * ROUNDS;

        *(int64_t *) window.memory = first;
        for (int64_t value = first + 1; value <= first + ROUNDS; value++) {
            MPI_Barrier(MPI_COMM_WORLD);
            if (roles[i].reader == rank) {
                wait_for_flag(&window, roles[i].owner, roles[i].writer, value);
            } else if (roles[i].writer == rank) {
                MPI_Recv(NULL, 0, MPI_BYTE, roles[i].reader, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                MPI_Win_lock(MPI_LOCK_EXCLUSIVE, roles[i].owner, 0, window.win);
                MPI_Put(&value, 1, MPI_INT64_T, roles[i].owner, 0, 1, MPI_INT64_T, window.win);
                MPI_Win_unlock(roles[i].owner, window.win);
            }
        }
        window_close(&window);
    }
}

/* The target's only calls read its own window, and none is a flush. */
MPI_TEST(reading_ones_own_window_serves_the_other_rank)
{
    window_t window = window_open(CREATED, sizeof(int64_t), true);
    const int64_t one = 1;
    int64_t seen = 0;
    MPI_Request request;

    MPI_Win_lock_all(0, window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; !leads && i < 50; i++) {
        MPI_Accumulate(&one, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, MPI_SUM, window.win);
        MPI_Win_flush(partner, window.win);
    }
    while (leads && seen < 50) {
        MPI_Rget_accumulate(&(int64_t){0}, 1, MPI_INT64_T, &seen, 1, MPI_INT64_T, rank, 0, 1,
                            MPI_INT64_T, MPI_SUM, window.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
}

/* The flushes have nothing to complete, and are the target's only calls. */
MPI_TEST(idle_flushes_serve_the_other_rank)
{
    window_t window = window_open(CREATED, sizeof(int64_t), false);
    const volatile int64_t *count = (int64_t *) window.memory;

    MPI_Win_lock_all(0, window.win);
    for (int64_t turn = 1; turn <= 200; turn++) {
        if (leads == (1 == turn % 2)) {
            MPI_Put(&turn, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, window.win);
            MPI_Win_flush(partner, window.win);
            continue;
        }
        while (*count != turn) {
            MPI_Win_flush_all(window.win);
        }
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
}

/* Each window has a buffer of osc/rdma's, from its first atomic on. */
MPI_TEST(many_windows_take_little_memory)
{
    const size_t count = test_setting("TEST_WINDOWS", 2000);
    MPI_Win *windows = test_alloc(count * sizeof(MPI_Win));
    int64_t *words = calloc(count, sizeof(int64_t));
    const size_t before = (size_t) usage_resident();
    /* Between hosts, Open MPI 6 itself takes about 190 KiB for a window. */
    const size_t most_for_each = (OMPI_MAJOR_VERSION >= 6 ? 320 : 128) * KIB;

    CHECK(NULL != words);
    for (size_t i = 0; i < count; i++) {
        const int64_t addend = (int64_t) i + 1;

        MPI_Win_create(&words[i], sizeof(*words), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
        MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, windows[i]);
        MPI_Accumulate(&addend, 1, MPI_INT64_T, partner, 0, 1, MPI_INT64_T, MPI_SUM, windows[i]);
        MPI_Win_unlock(partner, windows[i]);
    }
    CHECK((size_t) usage_resident() < before + 16 * MIB + count * most_for_each);
    for (size_t i = 0; i < count; i++) {
        MPI_Win_free(&windows[i]);
        CHECK_EQUAL(words[i], i + 1);
    }
    free(words);
    free(windows);
}
