/* SPDX-License-Identifier: BSD-3-Clause */
/* Put and get, in every kind of window and epoch. */
#include "window.h"

typedef enum epoch { FENCE, POST_START, LOCK, LOCK_ALL, FLUSH, EPOCH_KINDS } epoch_t;

/* Each rank has a slot in every window, and moves it in pieces that end at these offsets. */
static const size_t piece_ends[] = {1, 9, 17, 1000, 9000, 140000};
#define SLOT piece_ends[COUNT_OF(piece_ends) - 1]

static uint64_t seed_of(epoch_t epoch, int origin, int target)
{
    return (uint64_t) epoch << 32 | (uint64_t) (origin * ranks + target);
}

static void move_slot(const window_t *window, bool puts, char *local, int target)
{
    for (size_t i = 0, at = 0; i < COUNT_OF(piece_ends); at = piece_ends[i++]) {
        const int size = (int) (piece_ends[i] - at);
        const MPI_Aint there = window->starts[target] + (MPI_Aint) ((size_t) rank * SLOT + at);

        if (puts) {
            MPI_Put(local + at, size, MPI_BYTE, target, there, size, MPI_BYTE, window->win);
        } else {
            MPI_Get(local + at, size, MPI_BYTE, target, there, size, MPI_BYTE, window->win);
        }
    }
}

static void open_epoch(MPI_Win win, epoch_t epoch)
{
    MPI_Group all;

    if (FENCE == epoch) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (POST_START == epoch) {
        MPI_Win_get_group(win, &all);
        MPI_Win_post(all, 0, win);
        MPI_Win_start(all, 0, win);
        MPI_Group_free(&all);
    } else if (LOCK != epoch) {
        MPI_Win_lock_all(0, win);
    }
}

/* From here on every rank's transfers are complete, though a flushed epoch is still open. */
static void complete_epoch(MPI_Win win, epoch_t epoch)
{
    if (FENCE == epoch) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (POST_START == epoch) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        if (LOCK_ALL == epoch) {
            MPI_Win_unlock_all(win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void move_slots(const window_t *window, epoch_t epoch, bool puts)
{
    char *local = test_alloc((size_t) ranks * SLOT);

    open_epoch(window->win, epoch);
    for (int target = 0; target < ranks; target++) {
        if (puts) {
            pattern_fill(local + (size_t) target * SLOT, SLOT, seed_of(epoch, rank, target));
        }
        if (LOCK == epoch) {
            MPI_Win_lock(puts ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window->win);
        }
        move_slot(window, puts, local + (size_t) target * SLOT, target);
        if (LOCK == epoch) {
            MPI_Win_unlock(target, window->win);
        } else if (FLUSH == epoch) {
            MPI_Win_flush(target, window->win);
        }
    }
    complete_epoch(window->win, epoch);
    for (int other = 0; other < ranks; other++) {
        CHECK(pattern_matches((puts ? window->memory : local) + (size_t) other * SLOT, SLOT,
                              puts ? seed_of(epoch, other, rank) : seed_of(epoch, rank, other)));
    }
    if (FLUSH == epoch) {
        MPI_Win_unlock_all(window->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    free(local);
}

/* Every other int here becomes every third there, by request. */
static void move_strided(const window_t *window)
{
    enum { MOST = 70 }; /* more than osc/rdma decodes at a time */
    const int count = (int) test_setting("TEST_BLOCKS", MOST);
    /* Without this setting, osc/rdma of 4.1.4 would unpack from beyond its own buffer. */
    const bool fetches = OMPI_MAJOR_VERSION >= 5
                         || NULL != getenv("OMPI_MCA_osc_rdma_network_max_amo");
    const MPI_Aint there = window->starts[partner];
    int sent[2 * MOST];
    int before[2 * MOST] = {0};
    int after[MOST];
    MPI_Datatype pairs, triples;
    MPI_Request request;

    for (int i = 0; i < 2 * MOST; i++) {
        sent[i] = 1000 * rank + i;
    }
    MPI_Type_vector(count, 1, 2, MPI_INT, &pairs);
    MPI_Type_vector(count, 1, 3, MPI_INT, &triples);
    MPI_Type_commit(&pairs);
    MPI_Type_commit(&triples);

    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window->win);
    MPI_Rput(sent, 1, pairs, partner, there, 1, triples, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(partner, window->win);
    MPI_Raccumulate(sent, 1, pairs, partner, there, 1, triples, MPI_SUM, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (fetches) {
        MPI_Rget_accumulate(sent, 1, pairs, before, 1, pairs, partner, there, 1, triples, MPI_SUM,
                            window->win, &request);
    } else {
        MPI_Raccumulate(sent, 1, pairs, partner, there, 1, triples, MPI_SUM, window->win, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(partner, window->win);
    MPI_Rget(after, count, MPI_INT, partner, there, 1, triples, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < (size_t) count; i++) {
        CHECK_EQUAL(before[2 * i], fetches ? 2 * sent[2 * i] : 0);
        CHECK_EQUAL(after[i], 3 * sent[2 * i]);
    }
    MPI_Win_unlock(partner, window->win);

    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 3 * count; i++) {
        CHECK_EQUAL(((int *) window->memory)[i], 0 != i % 3 ? 0 : 3 * (1000 * partner + i / 3 * 2));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Type_free(&pairs);
    MPI_Type_free(&triples);
}

MPI_TEST(windows)
{
    for (window_kind_t kind = 0; kind < WINDOW_KINDS; kind++) {
        window_t window = window_open(kind, (size_t) ranks * SLOT, false);

        move_strided(&window);
        for (epoch_t epoch = 0; epoch < EPOCH_KINDS; epoch++) {
            move_slots(&window, epoch, true);
            move_slots(&window, epoch, false);
        }
        window_close(&window);
    }
    window_check_form("puts");
    window_check_form("gets");
}

MPI_TEST(small_puts_share_packets)
{
    enum { PUTS = 512 };
    window_t window = window_open(CREATED, PUTS * sizeof(uint64_t), false);
    uint64_t values[PUTS];

    pattern_fill(values, sizeof(values), (uint64_t) rank);
    MPI_Win_fence(0, window.win);
    const uint64_t before = counter_read("packets_sent");
    for (int i = 0; i < PUTS; i++) {
        MPI_Put(&values[i], 1, MPI_UINT64_T, partner, i * (MPI_Aint) sizeof(uint64_t), 1,
                MPI_UINT64_T, window.win);
    }
    MPI_Win_fence(0, window.win);
    CHECK(counter_read("software_puts") >= PUTS);
    CHECK(counter_read("packets_sent") - before < PUTS / 4);
    CHECK(pattern_matches(window.memory, sizeof(values), (uint64_t) partner));
    window_close(&window);
}

MPI_TEST(a_window_beyond_the_memlock_limit)
{
    const size_t size = 32 * MIB;
    window_t window = window_open(CREATED, size, true);
    const MPI_Aint end = (MPI_Aint) (size - MIB);
    const int64_t one = 1;
    char *local = test_alloc(2 * MIB);
    int64_t seen = -1;

    pattern_fill(local, MIB, (uint64_t) rank);
    MPI_Win_lock_all(0, window.win);
    MPI_Put(local, (int) MIB, MPI_BYTE, partner, end, (int) MIB, MPI_BYTE, window.win);
    MPI_Fetch_and_op(&one, &seen, MPI_INT64_T, partner, 0, MPI_SUM, window.win);
    MPI_Win_flush(partner, window.win);
    MPI_Get(local + MIB, (int) MIB, MPI_BYTE, partner, end, (int) MIB, MPI_BYTE, window.win);
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(0 == seen && 1 == *(int64_t *) window.memory && 0 == memcmp(local, local + MIB, MIB));
    CHECK(pattern_matches(window.memory + end, MIB, (uint64_t) partner));
    CHECK(counter_read("software_puts") > 0 && counter_read("software_gets") > 0);
    window_close(&window);
    free(local);
}

static void use_one_window(void)
{
    job_start(MPI_THREAD_SINGLE);
    window_t window = window_open(CREATED, (size_t) ranks * SLOT, false);

    move_slots(&window, LOCK, true);
    move_slots(&window, LOCK, false);
    window_close(&window);
}

TEST(windows_without_our_messages)
{
    use_one_window();
    CHECK(!test_setting("TEST_NO_MESSAGES", 0) || NULL == counters_carrier());
    window_check_form("puts");
    window_check_form("gets");
    job_end();
}

TEST(windows_without_our_rdma)
{
    use_one_window();
    CHECK_EQUAL(counter_read("atomics"), 0);
    job_check_carrier();
    job_end();
}
