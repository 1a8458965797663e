/* SPDX-License-Identifier: BSD-3-Clause */
/* Atomics, called as osc/rdma calls them. */
#include <inttypes.h>

#include "exercise.h"
#include "window.h"

enum { COMPARE_AND_SWAP = -1, COMPLETE = 1, ADDITIONS = 8 };

/* The word lies first, so that at either width the rest of the cell must stay as it was. */
typedef struct cell {
    union {
        uint32_t narrow;
        uint64_t wide;
    };
    uint64_t after;
} cell_t;

typedef struct cells {
    cell_t own[CONTEXTS_MAX]; /* each worked on by one of the other side's threads */
    cell_t contended;         /* by all of them */
    cell_t results[CONTEXTS_MAX];
} cells_t;

typedef struct step {
    const char *name;
    int op;
    bool fetches;
    bool compares_equal;
    uint64_t operand;
} step_t;

static const step_t steps[] = {
    {"swap", MCA_BTL_ATOMIC_SWAP, true, false, UINT64_C(0x01234567fffffff0)},
    {"fetch and add", MCA_BTL_ATOMIC_ADD, true, false, UINT64_C(0x1000000000000123)},
    {"or", MCA_BTL_ATOMIC_OR, true, false, UINT64_C(0x00ff00ff00ff00ff)},
    {"and", MCA_BTL_ATOMIC_AND, true, false, UINT64_C(0xf3f3f3f3f3f3f3f3)},
    {"xor", MCA_BTL_ATOMIC_XOR, true, false, UINT64_C(0x5555aaaa5555aaaa)},
    {"add", MCA_BTL_ATOMIC_ADD, false, false, UINT64_C(0xfffffffffffffff9)},
    {"unequal compare and swap", COMPARE_AND_SWAP, true, false, UINT64_C(0x1111111122222222)},
    {"equal compare and swap", COMPARE_AND_SWAP, true, true, UINT64_C(0x8765432189abcdef)},
};

static cells_t *cells;
static window_t window;
static struct mca_btl_base_endpoint_t *endpoint;
static size_t threads;
static bool is_narrow;
static atomic_bool was_fetched[CONTEXTS_MAX * ADDITIONS];

static uint64_t apply(const step_t *step, uint64_t value)
{
    switch (step->op) {
    case MCA_BTL_ATOMIC_ADD:
        value += step->operand;
        break;
    case MCA_BTL_ATOMIC_OR:
        value |= step->operand;
        break;
    case MCA_BTL_ATOMIC_AND:
        value &= step->operand;
        break;
    case MCA_BTL_ATOMIC_XOR:
        value ^= step->operand;
        break;
    default:
        value = COMPARE_AND_SWAP != step->op || step->compares_equal ? step->operand : value;
    }
    return is_narrow ? (uint32_t) value : value;
}

static uint64_t value_in(const cell_t *cell)
{
    return is_narrow ? cell->narrow : cell->wide;
}

static void prepare(const assignment_t *assignment)
{
    mca_btl_base_module_t *btl = &fabric.component->osc->btl;

    btl->btl_add_procs(btl, 1, &fabric.peer_proc, &endpoint, NULL);
    if (NULL == endpoint) {
        worker_conclude(UNSUPPORTED, "the flags or the mode of one side leave out put or get");
    }
    threads = assignment->trial.contexts;
    is_narrow = sizeof(uint32_t) == assignment->trial.size;
    cells = worker_allocate(sizeof(*cells));
    window_open(&window, btl, cells, sizeof(*cells));
}

static int start(const step_t *step, uint64_t remote, uint64_t compare, cell_t *result,
                 atomic_size_t *completed)
{
    mca_btl_base_module_t *btl = window.btl;
    const int flags = is_narrow ? MCA_BTL_ATOMIC_FLAG_32BIT : 0;

    if (COMPARE_AND_SWAP == step->op) {
        return btl->btl_atomic_cswap(btl, endpoint, result, remote, window.handle,
                                     window.remote_handle, compare, step->operand, flags,
                                     MCA_BTL_NO_ORDER, window_count_completion, NULL, completed);
    }
    if (step->fetches) {
        return btl->btl_atomic_fop(btl, endpoint, result, remote, window.handle,
                                   window.remote_handle, step->op, step->operand, flags,
                                   MCA_BTL_NO_ORDER, window_count_completion, NULL, completed);
    }
    return btl->btl_atomic_op(btl, endpoint, remote, window.remote_handle, step->op, step->operand,
                              flags, MCA_BTL_NO_ORDER, window_count_completion, NULL, completed);
}

/* On the other side's cell in the place of this one. Returns what was fetched. */
static uint64_t perform(const step_t *step, const cell_t *cell, uint64_t compare, size_t thread)
{
    static atomic_size_t completed[CONTEXTS_MAX];
    const uint64_t remote = window.remote_base
                            + (uint64_t) ((const char *) cell - (const char *) cells);
    int rc;

    completed[thread] = 0;
    cells->results[thread].wide = UINT64_MAX;
    do {
        rc = start(step, remote, compare, &cells->results[thread], &completed[thread]);
    } while (fabric_must_repeat(step->name, rc));
    while (COMPLETE != rc && 0 == completed[thread]) {
        fabric_progress();
    }
    return value_in(&cells->results[thread]);
}

static void contend(size_t thread)
{
    static const step_t increment = {"fetch and add", MCA_BTL_ATOMIC_ADD, true, false, 1};

    for (size_t i = 0; i < ADDITIONS; i++) {
        const uint64_t fetched = perform(&increment, &cells->contended, 0, thread);

        if (fetched >= threads * ADDITIONS || atomic_exchange(&was_fetched[fetched], true)) {
            worker_conclude(
                FAILED, "corrupt data: a contended counter gave %#" PRIx64 " twice, or too early",
                fetched);
        }
    }
}

static void run(size_t thread)
{
    uint64_t value = 0;

    for (const step_t *step = steps; step < steps + tri_count_of(steps); step++) {
        const uint64_t fetched = perform(step, &cells->own[thread],
                                         step->compares_equal ? value : value ^ 1, thread);

        if (step->fetches && fetched != value) {
            worker_conclude(FAILED, "corrupt data: %s fetched %#" PRIx64 ", not %#" PRIx64,
                            step->name, fetched, value);
        }
        value = apply(step, value);
    }
    contend(thread);
}

static void check_cell(const cell_t *cell, uint64_t value)
{
    cell_t expected = {.wide = is_narrow ? 0 : value};

    if (is_narrow) {
        expected.narrow = (uint32_t) value;
    }
    if (expected.wide != cell->wide || 0 != cell->after) {
        worker_conclude(FAILED,
                        "corrupt data: atomics left %#" PRIx64 " and %#" PRIx64
                        " in memory, not %#" PRIx64 " and 0",
                        cell->wide, cell->after, expected.wide);
    }
}

static const char *check(void)
{
    const tri_counters_t counters = tri_component_counters(fabric.component);
    uint64_t value = 0;

    for (size_t i = 0; i < tri_count_of(steps); i++) {
        value = apply(&steps[i], value);
    }
    for (size_t thread = 0; thread < CONTEXTS_MAX; thread++) {
        check_cell(&cells->own[thread], thread < threads ? value : 0);
    }
    check_cell(&cells->contended, threads * ADDITIONS);
    window_close(&window);
    return window_remark(counters.atomics, counters.software_atomics);
}

const exercise_t atomic_exercise = {prepare, run, check};
