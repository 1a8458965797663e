/* SPDX-License-Identifier: BSD-3-Clause */
/* MPI_THREAD_MULTIPLE. TEST_THREADS is the most threads, and TEST_CONTEXTS what they must open. */
#include <pthread.h>

#include "window.h"

enum { THREADS_MAX = 8, SLOT = 20000 };

typedef struct worker {
    pthread_t thread;
    size_t index;
    size_t rounds;
    MPI_Comm comm;
    const window_t *window;
} worker_t;

static MPI_Comm comms[THREADS_MAX];

static void run_workers(size_t count, size_t rounds, void *(*work)(void *), const window_t *window)
{
    worker_t workers[THREADS_MAX];

    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker_t){.index = i, .rounds = rounds, .comm = comms[i], .window = window};
        CHECK_EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
    }
}

static size_t start(void)
{
    const size_t threads = test_setting("TEST_THREADS", 4);

    CHECK(threads <= THREADS_MAX);
    job_start(MPI_THREAD_MULTIPLE);
    for (size_t i = 0; i < threads; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    return threads;
}

static void end(void)
{
    if (NULL != getenv("TEST_CONTEXTS")) {
        CHECK_EQUAL(counter_read("contexts"), test_setting("TEST_CONTEXTS", 0));
    }
    job_check_carrier();
    job_end();
}

static void *play_ping_pong(void *argument)
{
    const worker_t *worker = argument;
    uint64_t random = worker->index;

    for (size_t i = 0; i < worker->rounds; i++) {
        const size_t size = 0 == i % 50 ? 200000 : random_below(&random, 16U << i % 11);

        if (leads) {
            send_pattern(size, i, partner, worker->comm);
        }
        receive_pattern(size, i + leads, partner, worker->comm);
        if (!leads) {
            send_pattern(size, i + 1, partner, worker->comm);
        }
    }
    return NULL;
}

TEST(threads)
{
    run_workers(start(), test_setting("TEST_MESSAGES", 140000) / 400 + 30, play_ping_pong, NULL);
    end();
}

/* The threads share a window, so each flush meets the others' operations. */
static void *put_get_and_add(void *argument)
{
    const worker_t *worker = argument;
    const MPI_Aint there = (MPI_Aint) ((1 + worker->index) * SLOT);
    MPI_Win win = worker->window->win;
    char *local = test_alloc(SLOT);
    const int64_t one = 1;
    int64_t seen;

    for (size_t i = 0; i < worker->rounds; i++) {
        const int size = 0 == i % 4 ? SLOT : 8;

        pattern_fill(local, (size_t) size, i + worker->index);
        MPI_Put(local, size, MPI_BYTE, partner, there, size, MPI_BYTE, win);
        MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, partner, 0, MPI_SUM, win);
        MPI_Win_flush(partner, win);
        memset(local, 0, (size_t) size);
        MPI_Get(local, size, MPI_BYTE, partner, there, size, MPI_BYTE, win);
        MPI_Win_flush(partner, win);
        CHECK(pattern_matches(local, (size_t) size, i + worker->index));
    }
    free(local);
    return NULL;
}

static void share_a_window(size_t threads, size_t rounds)
{
    window_t window = window_open(CREATED, (1 + threads) * SLOT, true);

    MPI_Win_lock_all(0, window.win);
    run_workers(threads, rounds, put_get_and_add, &window);
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQUAL(*(int64_t *) window.memory, threads * rounds);
    window_close(&window);
}

TEST(threads_share_a_window)
{
    share_a_window(start(), test_setting("TEST_ROUNDS", 10) * 4);
    window_check_form("gets");
    end();
}

/* Each team leaves contexts behind that only others can progress. */
TEST(teams_of_every_size)
{
    const size_t most = start();

    for (size_t threads = 1; threads <= most; threads++) {
        run_workers(threads, 20, play_ping_pong, NULL);
        share_a_window(threads, 4);
    }
    end();
}
