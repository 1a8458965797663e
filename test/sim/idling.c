/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The cost of a progress call with many idle connections, against that with one. The test counts
 * instructions, and the benchmark measures time.
 *
 * In the benchmark, the two ranks take turns in short slices of this thread's CPU time. The median
 * slice shows the plain call, and the mean includes the detector's ticks and probes. Those go by
 * the wall clock, so they cost the same share of a second however little of it the rank gets. The
 * ratio is that for a rank with a core to itself.
 */
#include "figures.h"
#include "many_peers.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLS_IN_A_SLICE = 20000, SLICES_MAX = 1 << 20, ONE = 0, MANY = 1 };
enum { COUNTED_CONNECTIONS = 256, COUNTED_CALLS = 4, COUNTED_TRIALS = 2 };

#define TARGET_RATIO 1.1

typedef struct cost {
    double median_ns;
    double mean_ns;
} cost_t;

static uint64_t cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t) now.tv_sec * 1000 * TRI_NS_PER_MS + (uint64_t) now.tv_nsec;
}

static double ns_per_call(unsigned rank)
{
    const uint64_t start = cpu_ns();
    int events = 0;

    for (int i = 0; i < CALLS_IN_A_SLICE; i++) {
        events += progress(rank);
    }
    CHECK_EQUAL(events, 0);
    return (double) (cpu_ns() - start) / CALLS_IN_A_SLICE;
}

static cost_t summarise(double *slices, size_t count)
{
    cost_t cost = {.median_ns = figures_median(slices, count)};

    for (size_t i = 0; i < count; i++) {
        cost.mean_ns += slices[i] / (double) count;
    }
    return cost;
}

static double measure(size_t connections, contact_t contact, uint64_t run_ns)
{
    static double slices[2][SLICES_MAX];
    size_t count = 0;

    many_peers_open(2, 1 + connections);
    many_peers_add(ONE, 1, contact);
    many_peers_add(MANY, connections, contact);

    const uint64_t start = tri_now_ns();
    do {
        slices[ONE][count] = ns_per_call(ONE);
        slices[MANY][count] = ns_per_call(MANY);
    } while (++count < SLICES_MAX && tri_now_ns() - start < run_ns);
    const double elapsed_ns = (double) (tri_now_ns() - start);
    many_peers_close();

    const cost_t one = summarise(slices[ONE], count);
    const cost_t many = summarise(slices[MANY], count);
    const double plain_ratio = many.median_ns / one.median_ns;
    const double calls = (double) count * CALLS_IN_A_SLICE;
    const double keepalive_share = (many.mean_ns - plain_ratio * one.mean_ns) * calls / elapsed_ns;

    printf(
        "ns a call with 1 and %zu: median %.1f and %.1f, mean %.1f and %.1f on %.0f%% of a core\n",
        connections, one.median_ns, many.median_ns, one.mean_ns, many.mean_ns,
        100 * many.mean_ns * calls / elapsed_ns);
    printf("the detector takes %.2f%% of each second\n", 100 * keepalive_share);
    return plain_ratio / (1 - keepalive_share);
}

/* By default a run lasts for peer_timeout, which takes in three rounds of probes. */
TEST(idling)
{
    const size_t connections = test_setting("TEST_PEERS", 4096);
    const uint64_t run_ns = test_setting("TEST_MILLISECONDS", 30000) * TRI_NS_PER_MS;
    bool is_met = true;

    is_met &= figures_report("ratio after small messages", measure(connections, EAGER, run_ns),
                             TARGET_RATIO);
    is_met &= figures_report("ratio after a rendezvous with each",
                             measure(connections, RENDEZVOUS, run_ns), TARGET_RATIO);
    CHECK(is_met);
}

static void make_counted_calls(unsigned rank)
{
    for (int i = 0; i < COUNTED_CALLS; i++) {
        progress(rank);
    }
}

/* Single-steps a child process through the calls. */
static size_t count_instructions(unsigned rank)
{
    const pid_t child = fork();
    size_t steps = 0;
    int status;

    CHECK(child >= 0);
    if (0 == child) {
        if (0 == ptrace(PTRACE_TRACEME, 0, NULL, NULL)) {
            raise(SIGSTOP);
            make_counted_calls(rank);
            raise(SIGSTOP);
        }
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    if (!WIFSTOPPED(status)) {
        test_skip("this system does not allow ptrace");
    }
    do {
        CHECK_EQUAL(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL), 0);
        CHECK_EQUAL(waitpid(child, &status, 0), child);
        CHECK(WIFSTOPPED(status));
        steps++;
    } while (SIGTRAP == WSTOPSIG(status));
    CHECK_EQUAL(WSTOPSIG(status), SIGSTOP);
    kill(child, SIGKILL);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    return steps;
}

/* One trial may include the periodic check for dead peers, so this takes the least of several. */
static size_t least_instructions(unsigned rank)
{
    size_t least = SIZE_MAX;

    for (int trial = 0; trial < COUNTED_TRIALS; trial++) {
        make_counted_calls(rank);
        const size_t count = count_instructions(rank);
        least = tri_min(least, count);
    }
    return least;
}

static void check_instructions(contact_t contact)
{
    many_peers_open(2, 1 + COUNTED_CONNECTIONS);
    many_peers_add(ONE, 1, contact);
    many_peers_add(MANY, COUNTED_CONNECTIONS, contact);

    const size_t one = least_instructions(ONE);
    const size_t many = least_instructions(MANY);
    printf("instructions with 1 connection and with %d: %zu and %zu\n", COUNTED_CONNECTIONS, one,
           many);
    CHECK(one > COUNTED_CALLS && (double) many <= TARGET_RATIO * (double) one);
    many_peers_close();
}

TEST(idle_connections_cost_progress_nothing)
{
    check_instructions(EAGER);
    check_instructions(RENDEZVOUS);
}
