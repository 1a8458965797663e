/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A benchmark: the cost of a progress call with many idle connections, against that with one.
 *
 * The two ranks take turns in short slices of this thread's CPU time. The median slice shows the
 * plain call, and the mean includes the vigil's sweeps and knocks. Those go by the wall clock, so
 * they cost the same share of a second however little of it the rank gets. The ratio is that for
 * a rank with a core to itself.
 */
#include "crowd.h"
#include "figures.h"

enum { CALLS_IN_A_SLICE = 20000, SLICES_MAX = 1 << 20, ONE = 0, MANY = 1 };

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

static double measure(size_t connections, acquaintance_t acquaintance, uint64_t run_ns)
{
    static double slices[2][SLICES_MAX];
    size_t count = 0;

    crowd_open(2, 1 + connections);
    crowd_meet(ONE, 1, acquaintance);
    crowd_meet(MANY, connections, acquaintance);

    const uint64_t start = tri_now_ns();
    do {
        slices[ONE][count] = ns_per_call(ONE);
        slices[MANY][count] = ns_per_call(MANY);
    } while (++count < SLICES_MAX && tri_now_ns() - start < run_ns);
    const double elapsed_ns = (double) (tri_now_ns() - start);
    crowd_close();

    const cost_t one = summarise(slices[ONE], count);
    const cost_t many = summarise(slices[MANY], count);
    const double plain_ratio = many.median_ns / one.median_ns;
    const double calls = (double) count * CALLS_IN_A_SLICE;
    const double vigil_share = (many.mean_ns - plain_ratio * one.mean_ns) * calls / elapsed_ns;

    printf(
        "ns a call with 1 and %zu: median %.1f and %.1f, mean %.1f and %.1f on %.0f%% of a core\n",
        connections, one.median_ns, many.median_ns, one.mean_ns, many.mean_ns,
        100 * many.mean_ns * calls / elapsed_ns);
    printf("the vigil takes %.2f%% of each second\n", 100 * vigil_share);
    return plain_ratio / (1 - vigil_share);
}

/* By default a run lasts for peer_timeout, which takes in three rounds of knocks. */
TEST(idling)
{
    const size_t connections = test_setting("TEST_PEERS", 4096);
    const uint64_t run_ns = test_setting("TEST_MILLISECONDS", 30000) * TRI_NS_PER_MS;

    figures_report("ratio after small messages", measure(connections, EAGER, run_ns), TARGET_RATIO);
    figures_report("ratio after a rendezvous with each", measure(connections, RENDEZVOUS, run_ns),
                   TARGET_RATIO);
}
