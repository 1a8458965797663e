/* SPDX-License-Identifier: BSD-3-Clause */
#include "job.h"

#include <errno.h>
#include <sys/stat.h>

enum { SIGNAL_LIMIT_MS = 30000, END_POLL_US = 100, GUARD = 64 };

int rank;
int ranks;
char **job_argv;
int partner;
bool leads;

void job_start(int thread_level)
{
    int provided;

    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    partner = ranks - 1 - rank != rank ? ranks - 1 - rank : MPI_PROC_NULL;
    leads = rank < ranks / 2;
    counters_open();
}

void job_check_carrier(void)
{
    const char *expected = getenv("TEST_COMPONENT");
    const char *carrier = counters_carrier();

    CHECK(NULL != expected && NULL != carrier && 0 == strcmp(carrier, expected));
    CHECK_EQUAL(counter_read("packets_dropped"), 0);
    CHECK_EQUAL(counter_read("connection_failures"), 0);
}

void job_passed(void)
{
    printf("rank passed\n");
    fflush(stdout);
}

void job_end(void)
{
    /* mpirun may crash or hang if a job is aborted while a rank waits in MPI_Finalize. */
    if (test_setting("TEST_MAY_ABORT", 0)) {
        signal_barrier(END_POLL_US);
    }
    counters_close();
    MPI_Finalize();
    job_passed();
}

void send_pattern(size_t size, uint64_t seed, int to, MPI_Comm comm)
{
    char *buffer = test_alloc(size);

    pattern_fill(buffer, size, seed);
    MPI_Send(buffer, (int) size, MPI_BYTE, to, 0, comm);
    free(buffer);
}

void receive_pattern(size_t size, uint64_t seed, int from, MPI_Comm comm)
{
    static const char untouched[GUARD];
    char *buffer = test_alloc(size + GUARD);
    MPI_Status status;
    int count;

    MPI_Recv(buffer, (int) (size + GUARD), MPI_BYTE, from, 0, comm, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (MPI_PROC_NULL != from) {
        CHECK_EQUAL(count, size);
        CHECK(pattern_matches(buffer, size, seed) && 0 == memcmp(buffer + size, untouched, GUARD));
    }
    free(buffer);
}

void exchange(size_t size, uint64_t seed)
{
    if (leads) {
        send_pattern(size, seed, partner, MPI_COMM_WORLD);
    }
    receive_pattern(size, seed + leads, partner, MPI_COMM_WORLD);
    if (!leads) {
        send_pattern(size, seed + 1, partner, MPI_COMM_WORLD);
    }
}

static const char *signal_path(const char *name, int number)
{
    static char path[4096];

    CHECK(NULL != getenv("TEST_SCRATCH"));
    snprintf(path, sizeof(path), "%s/%s.%d", getenv("TEST_SCRATCH"), name, number);
    return path;
}

/* mknod works for a rank that has no descriptor left. */
void signal_raise(const char *name, int number)
{
    CHECK(0 == mknod(signal_path(name, number), S_IFREG | 0600, 0) || EEXIST == errno);
}

bool signal_is_raised(const char *name, int number)
{
    return 0 == access(signal_path(name, number), F_OK);
}

void signal_await(const char *name, int number)
{
    for (int waited = 0; !signal_is_raised(name, number); waited++) {
        if (waited > SIGNAL_LIMIT_MS) {
            test_fail(__FILE__, __LINE__, "the signal %s.%d never came", name, number);
        }
        usleep(1000);
    }
}

static void progress_until_raised(const char *name, int number, unsigned poll_us)
{
    for (int flag; !signal_is_raised(name, number); usleep(poll_us)) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
    }
}

void signal_barrier(unsigned poll_us)
{
    static int barriers;
    char name[32];

    snprintf(name, sizeof(name), "barrier%d", barriers++);
    for (int other = 1; 0 == rank && other < ranks; other++) {
        progress_until_raised(name, other, poll_us);
    }
    signal_raise(name, rank);
    progress_until_raised(name, 0, poll_us);
}

int main(int argc, char **argv)
{
    job_argv = argv;
    test_select(argc, argv)();
    return EXIT_SUCCESS;
}
