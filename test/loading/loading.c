/* SPDX-License-Identifier: BSD-3-Clause */
/* What a job loads, and what that changes in its processes. */
#include <dlfcn.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "../mpi/job.h"

/* Prints the files that rank 0 has mapped, for the runner to compare with another job's. */
static void print_mapped_files(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];

    CHECK(NULL != maps);
    while (0 == rank && NULL != fgets(line, sizeof(line), maps)) {
        const char *slash = strrchr(line, '/');

        /* A temporary directory's random name may hold ".so" too. */
        if (NULL != slash && NULL != strstr(slash, ".so")) {
            printf("mapped %s", slash + 1);
        }
    }
    fclose(maps);
}

/* MPI_T would load every component of Open MPI's, so the files are listed before it starts. */
TEST(lists_its_libraries)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    print_mapped_files();
    partner = ranks > 1 ? ranks - 1 - rank : MPI_PROC_NULL;
    leads = rank < ranks / 2;
    counters_open();
    exchange(8, 1);
    exchange(MIB, 2);
    if (0 == rank) {
        printf("carrier %s\n", NULL != counters_carrier() ? counters_carrier() : "other");
    }
    job_end();
}

/* The parent spawns one child with the info key TEST_SPAWN_KEY set to TEST_SPAWN_HOST. */
TEST(spawns_on_another_host)
{
    MPI_Comm other;
    MPI_Info info;

    job_start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&other);
    const bool is_parent = MPI_COMM_NULL == other;
    if (is_parent) {
        MPI_Info_create(&info);
        MPI_Info_set(info, getenv("TEST_SPAWN_KEY"), getenv("TEST_SPAWN_HOST"));
        MPI_Comm_spawn(job_argv[0], job_argv + 1, 1, info, 0, MPI_COMM_WORLD, &other,
                       MPI_ERRCODES_IGNORE);
        MPI_Info_free(&info);
    }
    for (size_t size = 8; size <= MIB; size *= 32) {
        (is_parent ? send_pattern : receive_pattern)(size, size, 0, other);
        (is_parent ? receive_pattern : send_pattern)(size, size + 1, 0, other);
    }
    printf("carrier %s\n", NULL != counters_carrier() ? counters_carrier() : "other");
    MPI_Comm_disconnect(&other);
    job_end();
}

/* A profiler does this. The check of the carrier needs our counters. */
TEST(mpi_t_starts_first)
{
    int provided;

    CHECK_EQUAL(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_SUCCESS);
    job_start(MPI_THREAD_SINGLE);
    int sum = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, ranks * (ranks + 1) / 2);
    job_check_carrier();
    MPI_T_finalize();
    job_end();
}

/* Prints the value of the MPI_T control variable that TEST_VARIABLE names. */
TEST(prints_a_parameter)
{
    union {
        bool truth;
        int number;
    } value = {.number = 0};
    MPI_T_cvar_handle handle;
    int index, count;

    job_start(MPI_THREAD_SINGLE);
    CHECK_EQUAL(MPI_T_cvar_get_index(getenv("TEST_VARIABLE"), &index), MPI_SUCCESS);
    CHECK_EQUAL(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count), MPI_SUCCESS);
    CHECK_EQUAL(MPI_T_cvar_read(handle, &value), MPI_SUCCESS);
    MPI_T_cvar_handle_free(&handle);
    printf("value %d\n", value.number);
    job_end();
}

/* ---- The program's own settings ---- */

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void) info;
    (void) context;
    _exit(128 + number);
}

/* Takes some signals, as a language runtime does, and leaves the others at their defaults. */
static void set_handlers(void)
{
    static char stack[64 * KIB];
    static const int taken[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGINT};
    const struct sigaction action = {.sa_sigaction = on_signal,
                                     .sa_flags = SA_SIGINFO | SA_ONSTACK};

    CHECK(0 == sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL));
    for (size_t i = 0; i < COUNT_OF(taken); i++) {
        CHECK(0 == sigaction(taken[i], &action, NULL));
    }
}

/* Addresses differ between jobs, so a handler goes by the file that holds it. */
static void print_handler(const char *when, int number)
{
    struct sigaction action;
    Dl_info holder = {.dli_fname = "default"};

    if (0 == sigaction(number, NULL, &action)) {
        (void) dladdr((void *) (uintptr_t) action.sa_handler, &holder);
        printf("%s signal %d: %s, flags %#x\n", when, number,
               SIG_IGN == action.sa_handler ? "ignored" : holder.dli_fname,
               (unsigned) action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESTART));
    }
}

static void print_settings(const char *when)
{
    struct rlimit limit;
    cpu_set_t cores;
    sigset_t blocked;
    stack_t stack;

    CHECK(0 == sigprocmask(SIG_SETMASK, NULL, &blocked) && 0 == sigaltstack(NULL, &stack));
    for (int number = 1; number < NSIG; number++) {
        print_handler(when, number);
        printf("%s signal %d: blocked %d\n", when, number, sigismember(&blocked, number));
    }
    printf("%s signal stack: %zu\n", when, stack.ss_size);
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        CHECK(0 == getrlimit(resource, &limit));
        printf("%s limit %d: %ju\n", when, resource, (uintmax_t) limit.rlim_cur);
    }
    CHECK(0 == sched_getaffinity(0, sizeof(cores), &cores));
    printf("%s cores: %d\n", when, CPU_COUNT(&cores));
    /* The launcher's variables differ between jobs. */
    for (char **entry = environ; NULL != *entry; entry++) {
        if (0 == strncmp(*entry, "TEST_OWN", strlen("TEST_OWN"))) {
            printf("%s variable %s\n", when, *entry);
        } else if (0 != strncmp(*entry, "OMPI_MCA_", strlen("OMPI_MCA_"))) {
            printf("%s variable %.*s\n", when, (int) strcspn(*entry, "="), *entry);
        }
    }
}

/* The runner compares what this prints with what it prints in a job without Trident. */
TEST(prints_the_programs_settings)
{
    const char *component = getenv("TEST_COMPONENT");

    CHECK(NULL != component);
    set_handlers();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    partner = 1 - rank;
    leads = 0 == rank;
    exchange(8, 1);
    exchange(MIB, 2);
    if (0 == rank) {
        print_settings("running");
    }
    counters_open();
    exchange(8, 3);
    if (0 != strcmp(component, "other")) {
        job_check_carrier();
    }
    job_end();
}

MPI_TEST(the_first_rank_aborts)
{
    exchange(8, 1);
    job_check_carrier();
    if (0 == rank) {
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    pause();
}

/* The program has told malloc to keep its heap. A transfer from the heap must not shrink it. */
MPI_TEST(the_heap_keeps_its_size)
{
    enum { KEPT = 64 * MIB, SIZE = 2 * MIB };

    CHECK(mallopt(M_TRIM_THRESHOLD, 2 * KEPT) && mallopt(M_MMAP_MAX, 0));
    void *volatile kept = malloc(KEPT);
    free(kept);
    const struct mallinfo2 before = mallinfo2();

    exchange(SIZE, 1);
    exchange(SIZE, 2);
    CHECK(counter_read("registrations") > 0);
    CHECK(mallinfo2().arena >= before.arena && mallinfo2().arena < before.arena + SIZE);
}
