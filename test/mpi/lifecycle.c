/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting, stopping, and what a process does to its memory and its children in between. */
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <signal.h>
#include <sys/wait.h>

#include "job.h"

TEST(no_traffic)
{
    job_start(MPI_THREAD_SINGLE);
    CHECK(counter_read("memory") > 0 && 0 == counter_read("connections"));
    job_end();
}

MPI_TEST(one_barrier)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

/* The last rank makes its first MPI call only when the others have begun to connect to it. */
MPI_TEST(late_rank)
{
    uint64_t value;
    MPI_Request request;

    if (rank < ranks - 1) {
        pattern_fill(&value, sizeof(value), (uint64_t) rank);
        MPI_Isend(&value, sizeof(value), MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD, &request);
        signal_raise("sent", rank);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (int from = 0; rank == ranks - 1 && from < rank; from++) {
        signal_await("sent", from);
    }
    for (int i = 0; rank == ranks - 1 && i < rank; i++) {
        MPI_Status status;
        MPI_Recv(&value, sizeof(value), MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        CHECK(pattern_matches(&value, sizeof(value), (uint64_t) status.MPI_SOURCE));
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* A child tells of the stop, and ends it. */
static void stop_for_a_while(void)
{
    const pid_t parent = getpid();
    const pid_t child = fork();
    char path[64];
    char state = 0;
    int status;

    CHECK(child >= 0);
    if (0 != child) {
        CHECK(0 == raise(SIGSTOP) && child == waitpid(child, &status, 0) && 0 == status);
        return;
    }
    snprintf(path, sizeof(path), "/proc/%d/stat", (int) parent);
    while ('T' != state) {
        FILE *stat = fopen(path, "r");

        CHECK(NULL != stat && 1 == fscanf(stat, "%*d %*s %c", &state));
        fclose(stat);
    }
    signal_raise("stopped", 0);
    usleep(1000 * (useconds_t) test_setting("TEST_ABSENCE_MS", 0));
    _exit(kill(parent, SIGCONT));
}

MPI_TEST(stopped_at_first_contact)
{
    const bool is_stopped = (uint64_t) rank == test_setting("TEST_STOPPED", 0);

    if (is_stopped) {
        stop_for_a_while();
    } else {
        signal_await("stopped", 0);
    }
    for (int turn = 0; turn < 2; turn++) {
        for (uint64_t i = 0; i <= 100; i++) {
            const size_t size = i < 100 ? KIB : MIB;

            if (turn == is_stopped) {
                send_pattern(size, i, partner, MPI_COMM_WORLD);
            } else {
                receive_pattern(size, i, partner, MPI_COMM_WORLD);
            }
        }
    }
}

/* For jobs in which Trident must stay out of the way. */
TEST(carried_by_another)
{
    job_start(MPI_THREAD_SINGLE);
    exchange(8, 1);
    exchange(MIB, 2);
    CHECK(NULL == counters_carrier());
    CHECK(0 == counter_read("connections") && 0 == counter_read("registrations"));
    CHECK(counter_read("memory") <= test_setting("TEST_IDLE_MEMORY", 0));
    job_end();
}

static void pass(char *buffer, size_t size, uint64_t seed)
{
    if (leads) {
        pattern_fill(buffer, size, seed);
        MPI_Send(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, (int) size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(pattern_matches(buffer, size, seed));
    }
}

static void check_registered_since(uint64_t before)
{
    const uint64_t now = counter_read("registrations");
    CHECK(test_setting("TEST_REGISTERS", 1) ? now > before : 0 == now);
}

/* Each registration ends as soon as its send has, when the next is made. */
MPI_TEST(buffers_unmapped_after_one_send)
{
    exchange(8, 0);
    for (uint64_t round = 0; round < 8; round++) {
        char *buffer = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        CHECK(MAP_FAILED != buffer);
        pass(buffer, MIB, round);
        CHECK_EQUAL(munmap(buffer, MIB), 0);
    }
}

MPI_TEST(remapped_buffer)
{
    const size_t size = MIB;
    char *buffer = NULL;

    exchange(8, 0);
    for (uint64_t round = 0; round < 8; round++) {
        char *mapped = mmap(buffer, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                            0);
        CHECK(MAP_FAILED != mapped);
        buffer = mapped;

        /* New memory is registered anew, and then comes from the cache. */
        const uint64_t before = counter_read("registrations");
        pass(buffer, size, 2 * round);
        check_registered_since(before);
        const uint64_t after = counter_read("registrations");
        pass(buffer, size, 2 * round + 1);
        CHECK(0 == round || counter_read("registrations") == after);
        CHECK_EQUAL(munmap(buffer, size), 0);
    }
}

/* Freeing these shrinks the heap, so the next has new pages at the same address. */
MPI_TEST(reallocated_buffer)
{
    uint64_t registrations = 0;

    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    exchange(8, 0);
    for (uint64_t round = 0; round < 4; round++) {
        char *buffer = test_alloc(4 * MIB);
        const uintptr_t sent = (uintptr_t) buffer + 2 * MIB;

        pass(buffer + 2 * MIB, MIB, round);
        check_registered_since(registrations);
        free(buffer);
        registrations = (uintptr_t) syscall(SYS_brk, NULL) <= sent ? counter_read("registrations")
                                                                   : 0;
    }
}

MPI_TEST(read_only_send_buffer)
{
    char *buffer = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(MAP_FAILED != buffer);
    if (leads) {
        pattern_fill(buffer, MIB, 3);
        CHECK_EQUAL(mprotect(buffer, MIB, PROT_READ), 0);
        MPI_Send(buffer, MIB, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
    } else {
        receive_pattern(MIB, 3, partner, MPI_COMM_WORLD);
    }
    munmap(buffer, MIB);
}

MPI_TEST(popen_between_transfers)
{
    char *buffer = test_alloc(2 * MIB);

    for (uint64_t round = 0; round < 4; round++) {
        char line[16] = "";

        pass(buffer, 2 * MIB, round);
        FILE *child = popen("echo child", "r"); /* NOLINT(cert-env33-c): the case under test */
        CHECK(NULL != child && NULL != fgets(line, sizeof(line), child));
        CHECK(0 == pclose(child) && 0 == strcmp(line, "child\n"));
        CHECK(pattern_matches(buffer, 2 * MIB, round));
    }
    free(buffer);
}

MPI_TEST(spawn)
{
    MPI_Comm others;

    MPI_Comm_get_parent(&others);
    const bool is_parent = MPI_COMM_NULL == others;
    if (is_parent) {
        MPI_Comm_spawn(job_argv[0], job_argv + 1, ranks, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    }
    for (size_t size = 8; size <= 4 * MIB; size *= 16) {
        (is_parent ? send_pattern : receive_pattern)(size, size, rank, others);
        (is_parent ? receive_pattern : send_pattern)(size, size + 1, ranks - 1 - rank, others);
    }
    MPI_Comm_disconnect(&others);
}

enum { WARM_UP_SPAWNS = 2, COUNTED_SPAWNS = 2, BYTES_FOR_A_PAST_PEER = 160 };

typedef struct holdings {
    int64_t memory;
    int64_t queue_pairs;
} holdings_t;

/* Those of this process, on all devices. */
static int64_t count_queue_pairs(void)
{
    char line[512];
    char owner[32];
    int64_t count = 0;

    if (0 != access("/sys/class/infiniband", F_OK)) {
        return 0;
    }
    snprintf(owner, sizeof(owner), " pid %d ", (int) getpid());
    FILE *list = popen("rdma resource show qp", "r"); /* NOLINT(cert-env33-c): a fixed command */
    CHECK(NULL != list);
    while (NULL != fgets(line, sizeof(line), list)) {
        if (NULL != strstr(line, "type RC") && NULL != strstr(line, owner)) {
            count++;
        }
    }
    pclose(list);
    return count;
}

static void talk_and_disconnect(MPI_Comm other, bool is_parent)
{
    for (uint64_t round = 0; round <= 40; round++) {
        const size_t size = round < 40 ? 8 : 256 * KIB;

        (is_parent ? send_pattern : receive_pattern)(size, round, 0, other);
        (is_parent ? receive_pattern : send_pattern)(size, round + 1, 0, other);
    }
    MPI_Comm_disconnect(&other);
}

static void progress_for(double seconds)
{
    int flag;

    for (const double start = MPI_Wtime(); MPI_Wtime() - start < seconds; usleep(100)) {
        MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
    }
}

/* Each child, on the same host, finalizes while the parent is in MPI. */
static holdings_t spawn_in_turn(int count)
{
    for (int i = 0; i < count; i++) {
        MPI_Comm child;
        int pid;

        MPI_Comm_spawn(job_argv[0], job_argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child,
                       MPI_ERRCODES_IGNORE);
        MPI_Recv(&pid, 1, MPI_INT, 0, 1, child, MPI_STATUS_IGNORE);
        talk_and_disconnect(child, true);
        while (0 == kill(pid, 0)) {
            progress_for(0.1);
        }
    }
    /* On Soft-RoCE, btl_uct keeps an endpoint for a second longer. */
    progress_for(1.5);
    return (holdings_t){(int64_t) counter_read("memory"), count_queue_pairs()};
}

MPI_TEST(spawns_leave_nothing_behind)
{
    MPI_Comm parent;

    MPI_Comm_get_parent(&parent);
    if (MPI_COMM_NULL != parent) {
        MPI_Send(&(int){getpid()}, 1, MPI_INT, 0, 1, parent);
        talk_and_disconnect(parent, false);
        return;
    }
    const holdings_t before = spawn_in_turn(WARM_UP_SPAWNS);
    const holdings_t after = spawn_in_turn(COUNTED_SPAWNS);

    printf("over %d spawns: memory %+lld, queue pairs %+lld\n", COUNTED_SPAWNS,
           (long long) (after.memory - before.memory),
           (long long) (after.queue_pairs - before.queue_pairs));
    CHECK(after.memory - before.memory <= (int64_t) COUNTED_SPAWNS * BYTES_FOR_A_PAST_PEER);
    CHECK(after.queue_pairs <= before.queue_pairs);
}

#ifdef MPI_SESSION_NULL
/* Counts a directory's entries, or only the links whose target starts with `kind`. */
static int count_entries(const char *path, const char *kind)
{
    DIR *directory = opendir(path);
    int count = 0;

    CHECK(NULL != directory);
    for (const struct dirent *entry; NULL != (entry = readdir(directory));) {
        char target[64] = "";
        count += NULL == kind
                 || (readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1) > 0
                     && 0 == strncmp(target, kind, strlen(kind)));
    }
    closedir(directory);
    return count;
}

enum { SESSION_ROUNDS = 3 };

/* PMIx 5.0's server can lose the fence of a client that has just reconnected, which hangs
 * MPI_Session_init under any BTL. A further reference keeps this round's finalize from
 * disconnecting. */
static void stay_connected_to_pmix(void)
{
    int (*pmix_init)(void *, void *, size_t) = dlsym(RTLD_DEFAULT, "PMIx_Init");

    CHECK(NULL != pmix_init && 0 == pmix_init(NULL, NULL, 0));
}

static void run_session(uint64_t round)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    if (round < SESSION_ROUNDS) {
        stay_connected_to_pmix();
    }
    counters_open();
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "trident", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    for (size_t size = 8; size <= 4 * MIB; size *= 16) {
        (0 == rank ? send_pattern : receive_pattern)(size, round, 1 - rank, comm);
        (0 == rank ? receive_pattern : send_pattern)(size, round + 1, 1 - rank, comm);
    }
    job_check_carrier();
    /* Each round starts from nothing. */
    CHECK(counter_read("connections") >= 1 && counter_read("connections") <= 2 /* lanes */);
    counters_close();
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

TEST(sessions)
{
    const int sockets = count_entries("/proc/self/fd", "socket:");

    for (uint64_t round = 1; round <= SESSION_ROUNDS; round++) {
        run_session(round);
    }
    CHECK_EQUAL(count_entries("/proc/self/fd", "socket:"), sockets);
    CHECK_EQUAL(count_entries("/proc/self/map_files", "/dev/shm/"), 0);
    /* Open MPI 5.0 itself leaves one event base behind in each round. */
    CHECK(count_entries("/proc/self/fd", "anon_inode:[eventpoll]") <= SESSION_ROUNDS);
    CHECK_EQUAL(count_entries("/proc/self/task", NULL), 1 + 2 /* dots */);
    job_passed();
}
#endif
