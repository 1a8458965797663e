/* SPDX-License-Identifier: BSD-3-Clause */
/* Targets that take no part. */
#include <sys/resource.h>
#include <time.h>

#include "window.h"

/* The target is told by another path. */
static void put_flush_and_tell(bool target_calls_mpi)
{
    static const size_t sizes[] = {8, 3000, 300000};
    const size_t largest = sizes[COUNT_OF(sizes) - 1];
    window_t window = window_open(CREATED, largest, false);
    char *local = test_alloc(largest);

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    for (int i = 0; i < (int) COUNT_OF(sizes); i++) {
        const int size = (int) sizes[i];

        if (leads) {
            pattern_fill(local, sizes[i], sizes[i]);
            MPI_Put(local, size, MPI_BYTE, partner, 0, size, MPI_BYTE, window.win);
            MPI_Win_flush(partner, window.win);
            signal_raise("flushed", i);
            signal_await("checked", i);
            continue;
        }
        for (int flag; target_calls_mpi && !signal_is_raised("flushed", i);) {
            MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        }
        signal_await("flushed", i);
        CHECK(pattern_matches(window.memory, sizes[i], sizes[i]));
        signal_raise("checked", i);
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
    free(local);
    window_check_form("puts");
}

MPI_TEST(a_flushed_put_is_in_place)
{
    put_flush_and_tell(true);
}

static long others_wakeups(void)
{
    struct rusage all, ours;

    CHECK(0 == getrusage(RUSAGE_SELF, &all) && 0 == getrusage(RUSAGE_THREAD, &ours));
    return all.ru_nvcsw - ours.ru_nvcsw;
}

/* Were it to wake on its timer, it would do so 200 times. */
static void check_that_the_thread_sleeps(void)
{
    const long wakeups = others_wakeups();
    const clock_t used = clock();

    usleep(200000);
    CHECK(others_wakeups() - wakeups < 50 && clock() - used < CLOCKS_PER_SEC / 10);
}

MPI_TEST(a_computing_target_serves_a_whole_epoch)
{
    window_t window = window_open(CREATED, sizeof(int64_t), true);
    const int64_t one = 1;
    int64_t seen = -1;

    if (leads) {
        signal_await("computing", 0);
        send_pattern(100, 1, partner, MPI_COMM_WORLD);
        for (int64_t i = 0; i < 20; i++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
            MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, partner, 0, MPI_SUM, window.win);
            MPI_Win_unlock(partner, window.win);
            CHECK_EQUAL(seen, i);
        }
        signal_raise("unlocked", 0);
        signal_await("rested", 0);
    } else {
        signal_raise("computing", 0);
        signal_await("unlocked", 0);
        CHECK_EQUAL(*(volatile int64_t *) window.memory, 20);
        if (test_setting("TEST_SLEEPS", 0)) {
            check_that_the_thread_sleeps();
        }
        signal_raise("rested", 0);
        receive_pattern(100, 1, partner, MPI_COMM_WORLD);
    }
    window_close(&window);
    put_flush_and_tell(false);
}

/* A library's cache may give all the parts of a block that it has seen the same key. */
MPI_TEST(windows_on_parts_of_a_sent_buffer)
{
    enum { PARTS = 4 };
    const size_t part_size = 256 * KIB;
    const int size = (int) (PARTS * part_size);
    char *block = test_alloc((size_t) size);
    char *received = test_alloc((size_t) size);
    MPI_Win windows[PARTS];
    MPI_Info info;

    MPI_Sendrecv(block, size, MPI_BYTE, partner, 0, received, size, MPI_BYTE, partner, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", "true");
    for (size_t i = 0; i < PARTS; i++) {
        MPI_Win_create(block + i * part_size, (MPI_Aint) part_size, 1, info, MPI_COMM_WORLD,
                       &windows[i]);
    }
    MPI_Info_free(&info);
    for (size_t i = 0; i < PARTS; i++) {
        const int64_t operand = (int64_t) i + 1;
        int64_t seen = -1;

        MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, windows[i]);
        MPI_Fetch_and_op(&operand, &seen, MPI_INT64_T, partner, 0, MPI_SUM, windows[i]);
        MPI_Win_unlock(partner, windows[i]);
        MPI_Win_free(&windows[i]);
        CHECK_EQUAL(seen, 0);
        CHECK(0 == memcmp(block + i * part_size, &operand, sizeof(operand)));
    }
    window_check_form("atomics");
    free(received);
    free(block);
}
