/* SPDX-License-Identifier: BSD-3-Clause */
#include "mishaps.h"

#include "memory.h"

enum { MISHAPS_MAX = 3, SPREAD_STEPS_MAX = 30 };

typedef enum mishap_kind {
    STALL,
    LINK_FAILS,   /* one lane in one direction at first, and at the end all between the two */
    DEVICE_FAILS, /* its peers learn of it at the end */
    MISHAP_KINDS,
} mishap_kind_t;

typedef struct mishap {
    mishap_kind_t kind;
    unsigned rank;
    unsigned peer;
    tri_lane_t lane;
    unsigned start;
    unsigned end;
} mishap_t;

static mishap_t plan[MISHAPS_MAX];
static size_t planned;
static unsigned now;

static struct {
    uint64_t succeeded;
    uint64_t failed;
} outcomes[OPERATIONS];

void mishaps_plan(uint64_t *seed, unsigned steps)
{
    planned = random_below(seed, MISHAPS_MAX + 1);
    for (mishap_t *mishap = plan; mishap < plan + planned; mishap++) {
        mishap->kind = (mishap_kind_t) random_below(seed, MISHAP_KINDS);
        mishap->rank = (unsigned) random_below(seed, world.size);
        mishap->peer = (mishap->rank + 1 + random_below(seed, world.size - 1)) % world.size;
        mishap->lane = (tri_lane_t) random_below(seed, 2);
        /* One in three comes while the ranks still connect. */
        mishap->start = (unsigned) random_below(seed, 0 == random_below(seed, 3) ? 8 : steps);
        mishap->end = (unsigned) tri_min(mishap->start + random_below(seed, SPREAD_STEPS_MAX),
                                         steps);
    }
}

static void begin(const mishap_t *mishap)
{
    if (LINK_FAILS == mishap->kind) {
        memory_cut_lane(mishap->rank, mishap->peer, mishap->lane);
    } else if (DEVICE_FAILS == mishap->kind) {
        tri_context_fail(tri_module_of(btl_of(mishap->rank))->context, "the device broke");
    }
}

static bool comes_between(const mishap_t *mishap, unsigned a, unsigned b)
{
    if (LINK_FAILS == mishap->kind) {
        return (mishap->rank == a && mishap->peer == b) || (mishap->rank == b && mishap->peer == a);
    }
    return DEVICE_FAILS == mishap->kind && (mishap->rank == a || mishap->rank == b);
}

static void spread(const mishap_t *mishap)
{
    for (unsigned other = 0; other < world.size; other++) {
        if (comes_between(mishap, mishap->rank, other)) {
            memory_cut(mishap->rank, other);
        }
    }
}

void mishaps_strike(unsigned step)
{
    now = step;
    for (const mishap_t *mishap = plan; mishap < plan + planned; mishap++) {
        if (now == mishap->start) {
            begin(mishap);
        }
        if (now == mishap->end) {
            spread(mishap);
        }
    }
}

bool mishaps_is_stalled(unsigned rank)
{
    for (const mishap_t *mishap = plan; mishap < plan + planned; mishap++) {
        if (STALL == mishap->kind && rank == mishap->rank && now >= mishap->start
            && now < mishap->end) {
            return true;
        }
    }
    return false;
}

bool mishaps_part(unsigned from, unsigned to)
{
    for (const mishap_t *mishap = plan; mishap < plan + planned; mishap++) {
        if (comes_between(mishap, from, to)) {
            return true;
        }
    }
    return false;
}

void mishaps_check_outcome(operation_t operation, unsigned from, unsigned to, int status)
{
    CHECK(OPAL_SUCCESS == status || (mishaps_part(from, to) && world.ranks[from].errors > 0));
    outcomes[operation].succeeded += OPAL_SUCCESS == status;
    outcomes[operation].failed += OPAL_SUCCESS != status;
}

void mishaps_check_reports(unsigned rank)
{
    const rank_t *reporter = &world.ranks[rank];
    const uint64_t failures = counters_of(rank).connection_failures;

    CHECK(reporter->errors >= failures && reporter->shown >= reporter->errors);
    CHECK(failures > 0 || mishaps_part(rank, rank) || 0 == reporter->shown);
    CHECK(NULL == reporter->blamed || mishaps_part(rank, reporter->blamed->proc_name.vpid));
}

void mishaps_print_outcomes(void)
{
    static const char *const names[OPERATIONS] = {"sends", "immediate sends", "puts", "gets",
                                                  "atomics"};

    for (operation_t operation = 0; operation < OPERATIONS; operation++) {
        printf("%s: %llu succeeded, %llu failed\n", names[operation],
               (unsigned long long) outcomes[operation].succeeded,
               (unsigned long long) outcomes[operation].failed);
    }
}
