/* SPDX-License-Identifier: BSD-3-Clause */
/* Put and get, called as ob1 calls them for a large message. */
#include "exercise.h"
#include "payload.h"
#include "window.h"

static payload_t payload;
static window_t window;
static bool is_put;

static void prepare(const assignment_t *assignment)
{
    is_put = PUT == assignment->trial.operation;
    if (!(fabric.btl->btl_flags & (is_put ? MCA_BTL_FLAGS_PUT : MCA_BTL_FLAGS_GET))) {
        worker_conclude(UNSUPPORTED, "the flags or the mode leave out this operation");
    }
    payload_make(&payload, assignment);
    window_open(&window, fabric.btl, payload.memory, payload.length);
}

/* Returns the number of completions that are owed. */
static size_t transfer(size_t slot, atomic_size_t *completed)
{
    mca_btl_base_module_t *btl = fabric.btl;
    const size_t source = payload_source(&payload, slot);
    const size_t destination = payload_destination(&payload, slot);
    uint8_t *local = payload.memory + (is_put ? source : destination);
    const uint64_t remote = window.remote_base + (is_put ? destination : source);
    size_t owed = 0;
    size_t at = 0;

    do {
        const size_t size = tri_min(payload.size - at,
                                    is_put ? btl->btl_put_limit : btl->btl_get_limit);
        const int rc = (is_put ? btl->btl_put : btl->btl_get)(
            btl, fabric.peer, local + at, remote + at, window.handle, window.remote_handle, size, 0,
            MCA_BTL_NO_ORDER, window_count_completion, NULL, completed);

        if (!fabric_must_repeat(is_put ? "btl_put" : "btl_get", rc)) {
            at += size;
            owed++;
        }
    } while (at < payload.size || 0 == owed);
    return owed;
}

static void run(size_t thread)
{
    static atomic_size_t completed[CONTEXTS_MAX];
    size_t owed = 0;

    for (size_t round = 0; round < payload.rounds; round++) {
        owed += transfer(thread * payload.rounds + round, &completed[thread]);
    }
    while (completed[thread] < owed) {
        fabric_progress();
    }
}

static const char *check(void)
{
    const tri_counters_t counters = tri_component_counters(fabric.component);

    payload_check(&payload);
    window_close(&window);
    return is_put ? window_remark(counters.puts, counters.software_puts)
                  : window_remark(counters.gets, counters.software_gets);
}

const exercise_t transfer_exercise = {prepare, run, check};
