/* SPDX-License-Identifier: BSD-3-Clause */
#include "faults.h"

#include "memory.h"

enum { FAULTS_MAX = 3, SPREAD_STEPS_MAX = 30 };

typedef enum fault_kind {
    STALL,
    LINK_FAILS,   /* one lane in one direction at first, and at the end all between the two */
    DEVICE_FAILS, /* its peers learn of it at the end */
    MISHAP_KINDS,
} fault_kind_t;

typedef struct fault {
    fault_kind_t kind;
    unsigned rank;
    unsigned peer;
    tri_lane_t lane;
    unsigned start;
    unsigned end;
} fault_t;

static fault_t plan[FAULTS_MAX];
static size_t planned;
static unsigned now;

static struct {
    uint64_t succeeded;
    uint64_t failed;
} outcomes[OPERATIONS];

void faults_plan(uint64_t *seed, unsigned steps)
{
    planned = random_below(seed, FAULTS_MAX + 1);
    for (fault_t *fault = plan; fault < plan + planned; fault++) {
        fault->kind = (fault_kind_t) random_below(seed, MISHAP_KINDS);
        fault->rank = (unsigned) random_below(seed, world.size);
        fault->peer = (fault->rank + 1 + random_below(seed, world.size - 1)) % world.size;
        fault->lane = (tri_lane_t) random_below(seed, 2);
        /* One in three comes while the ranks still connect. */
        fault->start = (unsigned) random_below(seed, 0 == random_below(seed, 3) ? 8 : steps);
        fault->end = (unsigned) tri_min(fault->start + random_below(seed, SPREAD_STEPS_MAX), steps);
    }
}

static void begin(const fault_t *fault)
{
    if (LINK_FAILS == fault->kind) {
        memory_cut_lane(fault->rank, fault->peer, fault->lane);
    } else if (DEVICE_FAILS == fault->kind) {
        WITHIN(fault->rank,
               tri_context_fail(tri_module_of(btl_of(fault->rank))->context, "the device broke"));
    }
}

static bool comes_between(const fault_t *fault, unsigned a, unsigned b)
{
    if (LINK_FAILS == fault->kind) {
        return (fault->rank == a && fault->peer == b) || (fault->rank == b && fault->peer == a);
    }
    return DEVICE_FAILS == fault->kind && (fault->rank == a || fault->rank == b);
}

static void spread(const fault_t *fault)
{
    for (unsigned other = 0; other < world.size; other++) {
        if (comes_between(fault, fault->rank, other)) {
            memory_cut(fault->rank, other);
        }
    }
}

void faults_strike(unsigned step)
{
    now = step;
    for (const fault_t *fault = plan; fault < plan + planned; fault++) {
        if (now == fault->start) {
            begin(fault);
        }
        if (now == fault->end) {
            spread(fault);
        }
    }
}

bool faults_is_stalled(unsigned rank)
{
    for (const fault_t *fault = plan; fault < plan + planned; fault++) {
        if (STALL == fault->kind && rank == fault->rank && now >= fault->start
            && now < fault->end) {
            return true;
        }
    }
    return false;
}

bool faults_part(unsigned from, unsigned to)
{
    for (const fault_t *fault = plan; fault < plan + planned; fault++) {
        if (comes_between(fault, from, to)) {
            return true;
        }
    }
    return false;
}

void faults_check_outcome(operation_t operation, unsigned from, unsigned to, int status)
{
    CHECK(OPAL_SUCCESS == status || (faults_part(from, to) && world.ranks[from].errors > 0));
    outcomes[operation].succeeded += OPAL_SUCCESS == status;
    outcomes[operation].failed += OPAL_SUCCESS != status;
}

void faults_check_reports(unsigned rank)
{
    const rank_t *reporter = &world.ranks[rank];
    const uint64_t failures = counters_of(rank).connection_failures;

    CHECK(reporter->errors >= failures && reporter->shown >= reporter->errors);
    CHECK(failures > 0 || faults_part(rank, rank) || 0 == reporter->shown);
    CHECK(NULL == reporter->blamed || faults_part(rank, reporter->blamed->proc_name.vpid));
}

void faults_print_outcomes(void)
{
    static const char *const names[OPERATIONS] = {"sends", "immediate sends", "puts", "gets",
                                                  "atomics"};

    for (operation_t operation = 0; operation < OPERATIONS; operation++) {
        printf("%s: %llu succeeded, %llu failed\n", names[operation],
               (unsigned long long) outcomes[operation].succeeded,
               (unsigned long long) outcomes[operation].failed);
    }
}
