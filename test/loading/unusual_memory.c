/* SPDX-License-Identifier: BSD-3-Clause */
/* Buffers from unusual memory, and memory that goes away at unusual times. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "../mpi/job.h"

enum { SIZE = 256 * KIB, HUGE_PAGE = 2 * MIB, ROUNDS = 2 };

static uint64_t next_seed;

static void *map(size_t size, int flags, int file)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);

    CHECK(MAP_FAILED != memory);
    return memory;
}

/* Each rank sends the buffer as it is. It must hold the seed's pattern, or zeros for seed 0. */
static void send_as_it_is(const char *buffer, uint64_t seed)
{
    static const char zeros[SIZE];
    char *copy = test_alloc(SIZE);

    memset(copy, 1, SIZE);
    MPI_Sendrecv(buffer, SIZE, MPI_BYTE, partner, 0, copy, SIZE, MPI_BYTE, partner, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(0 != seed ? pattern_matches(copy, SIZE, seed) : 0 == memcmp(copy, zeros, SIZE));
    free(copy);
}

static void send_and_receive(char *buffer)
{
    char *other = test_alloc(SIZE);

    pattern_fill(buffer, SIZE, ++next_seed);
    send_as_it_is(buffer, next_seed);
    pattern_fill(other, SIZE, ++next_seed);
    MPI_Sendrecv(other, SIZE, MPI_BYTE, partner, 0, buffer, SIZE, MPI_BYTE, partner, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(pattern_matches(buffer, SIZE, next_seed));
    free(other);
}

static MPI_Win open_window(char *memory, size_t size)
{
    MPI_Win win;

    MPI_Win_create(memory, (MPI_Aint) size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    return win;
}

/* The first half of the buffer is the origin, and the second half the target. */
static void put_and_get(char *buffer, MPI_Win win)
{
    enum { HALF = SIZE / 2 };

    pattern_fill(buffer, HALF, ++next_seed);
    MPI_Put(buffer, HALF, MPI_BYTE, partner, HALF, HALF, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK(pattern_matches(buffer + HALF, HALF, next_seed));
    pattern_fill(buffer + HALF, HALF, ++next_seed);
    MPI_Win_fence(0, win);
    MPI_Get(buffer, HALF, MPI_BYTE, partner, HALF, HALF, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK(pattern_matches(buffer, HALF, next_seed));
}

static void use(char *buffer)
{
    send_and_receive(buffer);

    MPI_Win win = open_window(buffer, SIZE);
    put_and_get(buffer, win);
    MPI_Win_free(&win);
}

static void use_and_unmap(char *buffer)
{
    use(buffer);
    CHECK(0 == munmap(buffer, SIZE));
}

static int open_file(uint64_t seed)
{
    char path[4096];
    char *bytes = test_alloc(SIZE);

    CHECK(NULL != getenv("TMPDIR"));
    snprintf(path, sizeof(path), "%s/buffer.XXXXXX", getenv("TMPDIR"));
    const int file = mkstemp(path);
    pattern_fill(bytes, SIZE, seed);
    CHECK(file >= 0 && 0 == unlink(path) && SIZE == write(file, bytes, SIZE));
    free(bytes);
    return file;
}

/* The first write gives such memory new pages, with no call that a hook would hear. */
static void use_read_only_then_writable(char *buffer, uint64_t seed)
{
    CHECK(0 == mprotect(buffer, SIZE, PROT_READ));
    send_as_it_is(buffer, seed);
    CHECK(0 == mprotect(buffer, SIZE, PROT_READ | PROT_WRITE));
    use_and_unmap(buffer);
}

static void use_files(void)
{
    const uint64_t seed = ++next_seed;
    const int file = open_file(seed);

    use_read_only_then_writable(map(SIZE, MAP_PRIVATE, file), seed);
    use_read_only_then_writable(map(SIZE, MAP_SHARED, file), seed);
    close(file);
}

static void use_shared_memory(void)
{
    const int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    char *attached = shmat(segment, NULL, 0);

    CHECK(segment >= 0 && -1 != (intptr_t) attached && 0 == shmctl(segment, IPC_RMID, NULL));
    use(attached);
    CHECK(0 == shmdt(attached));
    use_and_unmap(map(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1));
}

/* Each of these calls changes the pages behind an address that has been registered. */
static void use_replaced_pages(void)
{
    char *buffer = map(SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    send_and_receive(buffer);
    CHECK(0 == madvise(buffer, SIZE, MADV_DONTNEED));
    send_and_receive(buffer);
    CHECK(buffer
          == mmap(buffer, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                  0));
    send_and_receive(buffer);
    CHECK(0 == munmap(buffer, SIZE));
}

static void use_transparent_huge_page(void)
{
    char *buffer = aligned_alloc(HUGE_PAGE, HUGE_PAGE);

    CHECK(NULL != buffer);
    (void) madvise(buffer, HUGE_PAGE, MADV_HUGEPAGE);
    use(buffer + 1);
    free(buffer);
}

static void *use_the_stack(void *unused)
{
    char buffer[SIZE];

    use(buffer);
    return unused;
}

static void use_a_threads_stack(void)
{
    pthread_t thread;

    CHECK(0 == pthread_create(&thread, NULL, use_the_stack, NULL));
    CHECK(0 == pthread_join(thread, NULL));
}

static void use_a_librarys_array(void)
{
    void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);

    CHECK(NULL != library);
    use(dlsym(library, "library_array"));
    CHECK(0 == dlclose(library));
}

static void use_the_heap(void)
{
    char *buffer = test_alloc(SIZE);

    use(buffer);
    free(buffer);
}

static void check_rma_was_ours(void)
{
    CHECK(counter_read_of(getenv("TEST_COMPONENT"), "puts") > 0);
    job_check_carrier();
}

/* The second round finds new memory at the addresses of the first. */
TEST(buffers_of_every_kind)
{
    static char in_the_program[SIZE];
    void (*const start_allocator)(void) = dlsym(RTLD_DEFAULT, "allocator_start");

    job_start(MPI_THREAD_SERIALIZED);
    CHECK_EQUAL(NULL != start_allocator, test_setting("TEST_ALLOCATOR", 0));
    if (NULL != start_allocator) {
        start_allocator();
    }
    for (int round = 0; round < ROUNDS; round++) {
        use_a_librarys_array();
    }
    for (int round = 0; round < ROUNDS; round++) {
        use_read_only_then_writable(map(SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1), 0);
        use_files();
        use_shared_memory();
        use_replaced_pages();
        use_transparent_huge_page();
        use_a_threads_stack();
        use_the_heap();
    }
    (void) use_the_stack(NULL);
    use(in_the_program);
    check_rma_was_ours();
    job_end();
}

/* The host must have some in vm.nr_hugepages. */
MPI_TEST(buffers_in_reserved_huge_pages)
{
    for (int round = 0; round < ROUNDS; round++) {
        char *page = map(HUGE_PAGE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1);

        use(page + 1);
        use(page + HUGE_PAGE - SIZE);
        CHECK(0 == munmap(page, HUGE_PAGE));
    }
    check_rma_was_ours();
}

/* The standard asks for the other order, but no access is under way. The new memory has the old
 * address while the old window still stands. */
MPI_TEST(memory_is_freed_before_its_window)
{
    char *buffer = map(SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    MPI_Win win = open_window(buffer, SIZE);

    put_and_get(buffer, win);
    CHECK(0 == munmap(buffer, SIZE));
    CHECK(buffer
          == mmap(buffer, SIZE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    use_and_unmap(buffer);
    MPI_Win_free(&win);
    check_rma_was_ours();
}

/* An allocator splits a large block that was registered whole, and releases its front while the
 * back is being sent. */
MPI_TEST(the_front_of_a_block_is_freed_during_a_send)
{
    char *block = map((size_t) 2 * SIZE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    MPI_Request request;

    pattern_fill(block, (size_t) 2 * SIZE, 1);
    if (leads) {
        MPI_Send(block, 2 * SIZE, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        pattern_fill(block + SIZE, SIZE, 2);
        MPI_Isend(block + SIZE, SIZE, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
        CHECK(0 == munmap(block, SIZE));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        receive_pattern((size_t) 2 * SIZE, 1, partner, MPI_COMM_WORLD);
        receive_pattern(SIZE, 2, partner, MPI_COMM_WORLD);
    }
    CHECK(counter_read("registrations") > 0);
}
