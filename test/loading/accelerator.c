/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Buffers and windows on a simulated accelerator. TEST_DIRECT lists what must go by RDMA, of
 * "get", "put" and "atomic". Everything else must be copied.
 */
#include <dlfcn.h>
#include <errno.h>

#include "../mpi/job.h"
#include "simulated_accelerator.h"

enum {
    SIZE = 2 * MIB,
    LARGE = 300000,   /* above every eager limit, and above what osc/rdma copies by itself */
    SPARE = 16 * MIB, /* where the accelerator's address space is free for a test's own use */
};

typedef enum place { HOST, ACCELERATOR, PLACES } place_t;

static const size_t sizes[] = {1, 8, 64, 200, 1000, 5000, 20000, LARGE + 1, MIB + 3};
static simulated_accelerator_t *accelerator;
static allocation_t *sources[PLACES];
static allocation_t *targets[PLACES];
static uint64_t seed;

static allocation_t *allocate_on_host(size_t size)
{
    allocation_t *allocation = test_alloc(sizeof(*allocation));

    allocation->memory = allocation->view = test_alloc(size);
    allocation->size = size;
    return allocation;
}

static void start_accelerator(void)
{
    __typeof__(&simulated_accelerator) find = dlsym(RTLD_DEFAULT, "simulated_accelerator");

    CHECK(NULL != find);
    accelerator = find();
    sources[HOST] = allocate_on_host(SIZE);
    targets[HOST] = allocate_on_host(SIZE);
    /* A runtime's small allocations do not start on a page either. */
    sources[ACCELERATOR] = accelerator->allocate(512, SIZE);
    targets[ACCELERATOR] = accelerator->allocate((size_t) 2 * SIZE + 1024, SIZE);
    exchange(8, 0);
}

/* ---- Which path ran ---- */

static bool is_direct(const char *operation)
{
    const char *direct = getenv("TEST_DIRECT");

    return NULL != direct && NULL != strstr(direct, operation);
}

static uint64_t counter(const char *name)
{
    return counter_read_of(getenv("TEST_COMPONENT"), name);
}

typedef struct counts {
    uint64_t rdma;
    uint64_t staged;
    uint64_t copies; /* Open MPI's too */
} counts_t;

/* No rank may begin the next transfer before all have read their counters. */
static counts_t count(void)
{
    const counts_t counts = {counter("accelerator_rdma"), counter("accelerator_copies"),
                             accelerator->copies};

    MPI_Barrier(MPI_COMM_WORLD);
    return counts;
}

static void check_path(counts_t before, bool by_rdma, place_t local)
{
    const counts_t after = count();

    CHECK_EQUAL(after.rdma > before.rdma, by_rdma && ACCELERATOR == local);
    CHECK_EQUAL(after.copies == before.copies, by_rdma);
    CHECK(after.staged - before.staged <= after.copies - before.copies);
}

/* ---- Messages ---- */

static void pass_message(const allocation_t *from, const allocation_t *to, size_t size)
{
    pattern_fill(from->view, size, ++seed << 8 | (uint64_t) rank);
    MPI_Sendrecv(from->memory, (int) size, MPI_BYTE, partner, 0, to->memory, (int) size, MPI_BYTE,
                 partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(pattern_matches(to->view, size, seed << 8 | (uint64_t) partner));
}

static void pass_large_message(const allocation_t *from, const allocation_t *to, bool by_rdma)
{
    const counts_t before = count();

    pass_message(from, to, from->size < to->size ? from->size : to->size);
    check_path(before, by_rdma, to->memory == to->view ? HOST : ACCELERATOR);
}

/* The sender offers its buffer for a get, which a strided receiver must decline. */
static void pass_strided_message(place_t from, place_t to)
{
    enum { BLOCK = 1000, BLOCKS = LARGE / BLOCK };
    char *packed = test_alloc(LARGE);
    MPI_Datatype strided;

    MPI_Type_vector(BLOCKS, BLOCK, 2 * BLOCK, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    pattern_fill(sources[from]->view, LARGE, ++seed);
    MPI_Sendrecv(sources[from]->memory, LARGE, MPI_BYTE, partner, 0, targets[to]->memory, 1,
                 strided, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < BLOCKS; i++) {
        memcpy(packed + i * BLOCK, targets[to]->view + 2 * i * BLOCK, BLOCK);
    }
    CHECK(pattern_matches(packed, LARGE, seed));

    memset(sources[from]->view, 0, LARGE);
    MPI_Sendrecv(targets[to]->memory, 1, strided, partner, 0, sources[from]->memory, LARGE,
                 MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(pattern_matches(sources[from]->view, LARGE, seed));
    MPI_Type_free(&strided);
    free(packed);
}

static void pass_messages(place_t from, place_t to)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        pass_message(sources[from], targets[to], sizes[i]);
    }
    pass_large_message(sources[from], targets[to], is_direct("get"));
    pass_strided_message(from, to);
}

MPI_TEST(messages_to_and_from_an_accelerator)
{
    start_accelerator();
    pass_messages(HOST, ACCELERATOR);
    pass_messages(ACCELERATOR, HOST);
    pass_messages(ACCELERATOR, ACCELERATOR);
}

/* ---- Windows ---- */

typedef struct window {
    MPI_Win win;
    const allocation_t *memory;
    MPI_Aint bases[2]; /* by rank */
    bool is_dynamic;
} window_t;

static window_t open_window(const allocation_t *memory, bool is_dynamic)
{
    window_t window = {.memory = memory, .is_dynamic = is_dynamic};
    MPI_Info info;

    CHECK_EQUAL(ranks, COUNT_OF(window.bases));
    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", "true");
    if (is_dynamic) {
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window.win);
        MPI_Win_attach(window.win, memory->memory, (MPI_Aint) memory->size);
        MPI_Get_address(memory->memory, &window.bases[rank]);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, window.bases, 1, MPI_AINT, MPI_COMM_WORLD);
    } else {
        MPI_Win_create(memory->memory, (MPI_Aint) memory->size, 1, info, MPI_COMM_WORLD,
                       &window.win);
    }
    MPI_Info_free(&info);
    MPI_Win_fence(0, window.win);
    return window;
}

static void close_window(window_t *window)
{
    if (window->is_dynamic) {
        MPI_Win_detach(window->win, window->memory->memory);
    }
    MPI_Win_free(&window->win);
}

static void put(const allocation_t *origin, const window_t *window, int target, size_t size)
{
    pattern_fill(origin->view, size, ++seed);
    MPI_Win_fence(0, window->win);
    MPI_Put(origin->memory, (int) size, MPI_BYTE, target, window->bases[target], (int) size,
            MPI_BYTE, window->win);
    MPI_Win_fence(0, window->win);
    CHECK(pattern_matches(window->memory->view, size, seed));
}

static void get(const allocation_t *origin, const window_t *window, int target, size_t size)
{
    pattern_fill(window->memory->view, size, ++seed);
    MPI_Win_fence(0, window->win);
    MPI_Get(origin->memory, (int) size, MPI_BYTE, target, window->bases[target], (int) size,
            MPI_BYTE, window->win);
    MPI_Win_fence(0, window->win);
    CHECK(pattern_matches(origin->view, size, seed));
}

static void put_and_get_large(const allocation_t *origin, const window_t *window, bool may_use_rdma)
{
    const place_t local = origin->memory == origin->view ? HOST : ACCELERATOR;
    counts_t before = count();

    put(origin, window, partner, LARGE);
    check_path(before, may_use_rdma && is_direct("put"), local);
    before = count();
    get(origin, window, partner, LARGE);
    check_path(before, may_use_rdma && is_direct("get"), local);
}

/* These wait in the backlog together, and the transport may post them as one. */
static void put_from_both_places(const window_t *window)
{
    enum { PUTS = 48, PIECE = 40000 };

    pattern_fill(sources[HOST]->view, (size_t) PUTS * PIECE, ++seed);
    pattern_fill(sources[ACCELERATOR]->view, (size_t) PUTS * PIECE, seed);
    MPI_Win_fence(0, window->win);
    for (MPI_Aint i = 0; i < PUTS; i++) {
        MPI_Put(sources[i % PLACES]->memory + i * PIECE, PIECE, MPI_BYTE, partner,
                window->bases[partner] + i * PIECE, PIECE, MPI_BYTE, window->win);
    }
    MPI_Win_fence(0, window->win);
    CHECK(pattern_matches(window->memory->view, (size_t) PUTS * PIECE, seed));
}

/* The operands and the results lie in the origin's memory. */
static void fetch_and_swap(const allocation_t *origin, const window_t *window)
{
    enum { OPERAND, COMPARE, ADDED, SWAPPED };
    const MPI_Aint base = window->bases[partner];
    uint64_t *words = (void *) origin->memory;
    uint64_t *seen = (void *) origin->view;
    uint64_t *target = (void *) window->memory->view;

    *target = 40;
    seen[OPERAND] = 2;
    seen[COMPARE] = 42;
    const counts_t before = count();
    const uint64_t atomics = counter("atomics");

    MPI_Win_fence(0, window->win);
    MPI_Fetch_and_op(&words[OPERAND], &words[ADDED], MPI_UINT64_T, partner, base, MPI_SUM,
                     window->win);
    MPI_Win_fence(0, window->win);
    MPI_Compare_and_swap(&words[OPERAND], &words[COMPARE], &words[SWAPPED], MPI_UINT64_T, partner,
                         base, window->win);
    MPI_Win_fence(0, window->win);
    CHECK(40 == seen[ADDED] && 42 == seen[SWAPPED] && 2 == *target);

    const bool was_staged = count().staged > before.staged;
    if (test_setting("TEST_SPANS_HOSTS", 1)) {
        CHECK(counter("atomics") >= atomics + 2);
        CHECK_EQUAL(was_staged, window->memory->memory != (char *) target && !is_direct("atomic"));
    }
}

/* osc/rdma makes this of a get and a put. */
static void accumulate(const allocation_t *origin, const window_t *window)
{
    enum { COUNT = 10000 };
    double *operands = (void *) origin->view;
    double *sums = (void *) window->memory->view;

    for (int i = 0; i < COUNT; i++) {
        operands[i] = i;
        sums[i] = 0.5;
    }
    MPI_Win_fence(0, window->win);
    MPI_Accumulate(origin->memory, COUNT, MPI_DOUBLE, partner, window->bases[partner], COUNT,
                   MPI_DOUBLE, MPI_SUM, window->win);
    MPI_Win_fence(0, window->win);
    for (int i = 0; i < COUNT; i++) {
        CHECK(i + 0.5 == sums[i]);
    }
}

static void access_window(place_t from, place_t to, bool is_dynamic)
{
    const allocation_t *origin = sources[from];
    const uint64_t puts = counter("puts");
    window_t window = open_window(targets[to], is_dynamic);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        put(origin, &window, partner, sizes[i]);
        get(origin, &window, partner, sizes[i]);
        put(origin, &window, rank, sizes[i]);
        get(origin, &window, rank, sizes[i]);
    }
    put_and_get_large(origin, &window, true);
    put_from_both_places(&window);
    fetch_and_swap(origin, &window);
    accumulate(origin, &window);
    close_window(&window);
    CHECK(counter("puts") >= puts + COUNT_OF(sizes));
}

MPI_TEST(origins_on_an_accelerator)
{
    start_accelerator();
    access_window(ACCELERATOR, HOST, false);
}

/* Once its own 32 KiB are full, osc/rdma hands us memory that is small enough to go inline. */
MPI_TEST(small_origins_on_an_accelerator)
{
    enum { PUTS = 800, PIECE = 56 };

    start_accelerator();
    const allocation_t *origin = sources[ACCELERATOR];
    window_t window = open_window(targets[HOST], false);

    put(sources[HOST], &window, partner, PIECE);
    pattern_fill(origin->view, (size_t) PUTS * PIECE, ++seed);
    const counts_t before = count();
    for (MPI_Aint at = 0; at < (MPI_Aint) PUTS * PIECE; at += PIECE) {
        MPI_Put(origin->memory + at, PIECE, MPI_BYTE, partner, at, PIECE, MPI_BYTE, window.win);
    }
    MPI_Win_fence(0, window.win);
    CHECK(pattern_matches(window.memory->view, (size_t) PUTS * PIECE, seed));
    const counts_t after = count();
    CHECK(after.staged > before.staged && after.rdma == before.rdma);
    close_window(&window);
}

MPI_TEST(windows_on_an_accelerator)
{
    start_accelerator();
    access_window(HOST, ACCELERATOR, false);
    access_window(ACCELERATOR, ACCELERATOR, false);
    access_window(ACCELERATOR, ACCELERATOR, true);
}

MPI_TEST(a_computing_target_serves_its_accelerator)
{
    start_accelerator();
    window_t window = open_window(targets[ACCELERATOR], false);

    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    if (leads) {
        signal_await("computing", 0);
        pattern_fill(sources[ACCELERATOR]->view, LARGE, 1);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
        MPI_Put(sources[ACCELERATOR]->memory, LARGE, MPI_BYTE, partner, 0, LARGE, MPI_BYTE,
                window.win);
        MPI_Win_unlock(partner, window.win);
        signal_raise("unlocked", 0);
    } else {
        signal_raise("computing", 0);
        signal_await("unlocked", 0);
        CHECK(pattern_matches(window.memory->view, LARGE, 1));
        CHECK(counter("accelerator_copies") > 0);
    }
    close_window(&window);
}

/* ---- The registration cache ---- */

static void use_as_buffer(const allocation_t *buffer, bool may_use_rdma)
{
    const bool gets = may_use_rdma && is_direct("get");

    pass_large_message(buffer, targets[HOST], gets);
    pass_large_message(sources[HOST], buffer, gets);

    window_t window = open_window(targets[HOST], false);
    put_and_get_large(buffer, &window, may_use_rdma);
    close_window(&window);
}

static void use_in_every_way(const allocation_t *buffer, bool may_use_rdma)
{
    use_as_buffer(buffer, may_use_rdma);

    window_t window = open_window(buffer, false);
    put_and_get_large(sources[HOST], &window, may_use_rdma);
    close_window(&window);
}

static void reuse_addresses(void)
{
    static const struct {
        size_t offset;
        size_t size;
    } places[] = {{0, MIB},       {0, MIB},           {8 * KIB, LARGE}, {0, 2 * MIB},
                  {MIB, 2 * MIB}, {MIB + 256, LARGE}, {0, MIB}};

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        allocation_t *buffer = accelerator->allocate(SPARE + places[i].offset, places[i].size);

        use_in_every_way(buffer, true);
        accelerator->release(buffer);
    }
}

MPI_TEST(an_accelerator_reuses_addresses)
{
    start_accelerator();
    reuse_addresses();

    allocation_t *kept = accelerator->allocate(SPARE, MIB);
    use_in_every_way(kept, true);
    const uint64_t registrations = counter("accelerator_registrations");
    use_as_buffer(kept, true);
    CHECK(registrations > 0 && kept->registrations > 0);
    CHECK_EQUAL(counter("accelerator_registrations"), registrations);

    /* Freed memory is given up even if its address is never used again, however many pieces of it
     * were registered. */
    allocation_t *sliced = accelerator->allocate(SPARE + 2 * MIB, 100 * 128 * KIB);
    for (size_t offset = 0; offset < sliced->size; offset += 128 * KIB) {
        const allocation_t slice = {sliced->memory + offset, sliced->view + offset, 100 * KIB};

        pass_message(sources[HOST], &slice, slice.size);
    }
    accelerator->release(sliced);
    accelerator->release(kept);
    pass_large_message(sources[ACCELERATOR], targets[ACCELERATOR], true);
    CHECK_EQUAL(kept->registrations + sliced->registrations, 0);
    CHECK_EQUAL(counter("accelerator_refusals"), 0);
}

MPI_TEST(an_accelerator_gives_no_ids)
{
    start_accelerator();
    accelerator->hides_ids = true;
    reuse_addresses();
}

/* The window's registration is still in use when the next one at its address is made. */
MPI_TEST(an_accelerators_memory_is_freed_before_its_window)
{
    start_accelerator();
    allocation_t *first = accelerator->allocate(SPARE, MIB);
    window_t window = open_window(first, false);

    put_and_get_large(sources[HOST], &window, true);
    accelerator->release(first);
    use_in_every_way(accelerator->allocate(SPARE, MIB), true);
    close_window(&window);
    CHECK_EQUAL(first->registrations, 0);
}

/* ---- Refusals ---- */

MPI_TEST(a_device_refuses_an_accelerators_memory)
{
    start_accelerator();
    accelerator->refusal = EFAULT;
    use_in_every_way(sources[ACCELERATOR], false);
    const unsigned attempts = accelerator->registration_attempts;
    use_as_buffer(sources[ACCELERATOR], false);
    CHECK(attempts > 0 && counter("accelerator_refusals") > 0);
    CHECK_EQUAL(accelerator->registration_attempts, attempts);

    /* One side's refusal is enough. */
    accelerator->refusal = leads ? EFAULT : 0;
    pass_large_message(targets[ACCELERATOR], accelerator->allocate(SPARE, MIB), false);
}

MPI_TEST(a_device_runs_out_of_room_for_an_accelerator)
{
    start_accelerator();
    pass_large_message(sources[HOST], targets[ACCELERATOR], true);
    accelerator->refusal = ENOMEM;
    pass_large_message(sources[HOST], sources[ACCELERATOR], false);
    /* Some devices have registered buffers for the fragments of that message. */
    const uint64_t host_registrations = counter("registrations");

    accelerator->refusal = 0;
    accelerator->max_registrations = 1;
    pass_large_message(sources[HOST], sources[ACCELERATOR], true);
    pass_large_message(sources[HOST], targets[ACCELERATOR], true);
    CHECK_EQUAL(counter("registrations"), host_registrations);
}

MPI_TEST(memory_that_no_device_may_register)
{
    start_accelerator();
    allocation_t *unified = accelerator->allocate(SPARE, MIB);

    unified->is_unified = true;
    use_in_every_way(unified, false);
    accelerator->release(unified);

    const allocation_t *front = accelerator->allocate(SPARE, MIB);
    const allocation_t *back = accelerator->allocate(SPARE + MIB, MIB);
    pattern_fill(sources[HOST]->view, SIZE, 1);
    MPI_Sendrecv(sources[HOST]->memory, SIZE, MPI_BYTE, partner, 0, front->memory, SIZE, MPI_BYTE,
                 partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(0 == memcmp(front->view, sources[HOST]->view, MIB));
    CHECK(0 == memcmp(back->view, sources[HOST]->view + MIB, MIB));
    CHECK_EQUAL(accelerator->registration_attempts, 0);
}

/* The job must end before the receive returns. */
MPI_TEST(an_accelerator_refuses_a_copy)
{
    start_accelerator();
    accelerator->refuses_copies = true;
    pass_message(sources[HOST], targets[ACCELERATOR], MIB);
}

/* ---- Failover ---- */

/* The transfers start on a dead link, and their ranks then stay outside MPI for a while. So the
 * service thread meets the failure first. */
MPI_TEST(transfers_of_an_accelerator_survive_a_cut)
{
    enum { PAUSE_SECONDS = 2 };

    start_accelerator();
    const allocation_t *out = sources[ACCELERATOR];
    const allocation_t *in = targets[ACCELERATOR];
    const allocation_t *fetched = accelerator->allocate(SPARE, LARGE);
    window_t window = open_window(accelerator->allocate(SPARE + MIB, MIB), false);
    MPI_Request requests[2];

    pass_message(out, in, LARGE);
    put_and_get_large(out, &window, true);
    pattern_fill(out->view, LARGE, ++seed);
    pattern_fill(window.memory->view + LARGE, LARGE, seed + 1);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    const uint64_t software_gets = counter("software_gets");
    const counts_t before = count();
    if (!leads) {
        CHECK_EQUAL(system(getenv("TEST_CUT")), 0); /* NOLINT(cert-env33-c) */
        signal_raise("cut", 0);
    }
    signal_await("cut", 0);

    MPI_Put(out->memory, LARGE, MPI_BYTE, partner, 0, LARGE, MPI_BYTE, window.win);
    MPI_Get(fetched->memory, LARGE, MPI_BYTE, partner, LARGE, LARGE, MPI_BYTE, window.win);
    const bool got_by_rdma = software_gets == counter("software_gets");
    MPI_Irecv(in->memory, LARGE, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out->memory, LARGE, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &requests[1]);
    sleep(PAUSE_SECONDS);
    MPI_Waitall(COUNT_OF(requests), requests, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);

    CHECK(pattern_matches(in->view, LARGE, seed)
          && pattern_matches(fetched->view, LARGE, seed + 1));
    CHECK(pattern_matches(window.memory->view, LARGE, seed));
    /* A slow cut may be noticed before the get starts. */
    CHECK(got_by_rdma == is_direct("get") || test_setting("TEST_CUT_IS_SLOW", 0));
    CHECK(counter("failovers") > 0 && counter("accelerator_copies") > before.staged);
    close_window(&window);
}
