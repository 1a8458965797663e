/* SPDX-License-Identifier: BSD-3-Clause */
/* Jobs for the shims that make calls fail. */
#include <pthread.h>

#include "window.h"

enum { BURST = 32 };

static void exchange_some(MPI_Comm comm)
{
    static const size_t sizes[] = {8, 3 * KIB, 48 * KIB, MIB};
    uint64_t numbers[2][BURST];
    MPI_Request requests[2][BURST];

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        if (leads == i % 2) {
            send_pattern(sizes[i / 2], i, partner, comm);
        } else {
            receive_pattern(sizes[i / 2], i, partner, comm);
        }
    }
    for (size_t i = 0; i < BURST; i++) {
        numbers[0][i] = i;
        MPI_Isend(&numbers[0][i], 1, MPI_UINT64_T, partner, 0, comm, &requests[0][i]);
        MPI_Irecv(&numbers[1][i], 1, MPI_UINT64_T, partner, 0, comm, &requests[1][i]);
    }
    MPI_Waitall(2 * BURST, requests[0], MPI_STATUSES_IGNORE);
    CHECK(0 == memcmp(numbers[0], numbers[1], sizeof(numbers[0])));
}

static void *exchange_in_a_thread(__attribute__((unused)) void *argument)
{
    exchange_some(MPI_COMM_WORLD);
    return NULL;
}

static void use_a_window(void)
{
    const size_t size = 64 * KIB;
    const int64_t one = 1;
    window_t window = window_open(CREATED, size + sizeof(one), true);
    char *data = test_alloc(2 * size);
    int64_t before = -1;

    pattern_fill(data, size, (uint64_t) rank);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
    MPI_Put(data, (int) size, MPI_BYTE, partner, 0, (int) size, MPI_BYTE, window.win);
    MPI_Win_flush(partner, window.win);
    MPI_Get(data + size, (int) size, MPI_BYTE, partner, 0, (int) size, MPI_BYTE, window.win);
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, partner, (MPI_Aint) size, MPI_SUM, window.win);
    MPI_Win_unlock(partner, window.win);
    CHECK(0 == before && pattern_matches(data + size, size, (uint64_t) rank));
    window_close(&window);
    free(data);
}

/* Reaches each kind of set-up once. A rank may decline, and another BTL then carries the job. */
TEST(a_little_of_everything)
{
    pthread_t thread;

    job_start(MPI_THREAD_MULTIPLE);
    exchange_some(MPI_COMM_WORLD);
    CHECK_EQUAL(pthread_create(&thread, NULL, exchange_in_a_thread, NULL), 0);
    pthread_join(thread, NULL);

    int is_ours = counter_read("messages_sent") > 0;
    MPI_Allreduce(MPI_IN_PLACE, &is_ours, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (is_ours) {
        use_a_window();
        printf("carried by %s\n", counters_carrier());
    }
    job_end();
}

MPI_TEST(refused_posts_are_retried)
{
    for (int round = 0; round < 16; round++) {
        exchange_some(MPI_COMM_WORLD);
    }
    CHECK(counter_read("retries") > 0);
}
