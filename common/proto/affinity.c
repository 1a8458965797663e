/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Spreads threads over a module's contexts. A thread gets a number at its first send, and with it
 * a context for each peer. Until that is wired up to the peer, the thread uses the first context.
 */
#include <sched.h>

#include "opal/mca/hwloc/base/base.h"
#include "send.h"

enum {
    DEFAULT_CONTEXTS_MAX = 8,
    /* Progress calls in a round. A context that its thread leaves for a round is taken over. */
    ROUND = 8,
    /* Each is visited once in this many anyway: a thread may send in one and progress another. */
    FULL_VISIT_INTERVAL = 256,
    SENDS_PER_ROUND = 128,
};

typedef enum visit { VISIT_UNUSED, VISIT_AND_END_ROUND, VISIT_ALL } visit_t;

static atomic_uint threads_numbered;

static _Thread_local struct {
    unsigned number; /* from 1; 0 until its first send */
    unsigned own;    /* the index of the context that it last sent in */
    uint32_t phase;
    uint32_t sends;
} self;

/* Returns the cores that have a hardware thread in the set, or 0 if OPAL has no topology. */
static size_t count_cores(const cpu_set_t *cpus)
{
    hwloc_obj_t last_core = NULL;
    hwloc_obj_t cpu = NULL;
    size_t count = 0;

    if (OPAL_SUCCESS != opal_hwloc_base_get_topology()) {
        return 0;
    }
    /* hwloc lists the threads of a core one after another. */
    while (NULL != (cpu = hwloc_get_next_obj_by_type(opal_hwloc_topology, HWLOC_OBJ_PU, cpu))) {
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(opal_hwloc_topology, HWLOC_OBJ_CORE, cpu);

        if (CPU_ISSET(cpu->os_index, cpus) && (NULL == core || core != last_core)) {
            last_core = core;
            count++;
        }
    }
    return count;
}

size_t tri_affinity_default_contexts(void)
{
    cpu_set_t allowed;

    if (!opal_using_threads() || 0 != sched_getaffinity(0, sizeof(allowed), &allowed)
        || 1 == CPU_COUNT(&allowed)) {
        return 1;
    }
    const size_t cores = count_cores(&allowed);
    return tri_min(0 != cores ? cores : (size_t) CPU_COUNT(&allowed), DEFAULT_CONTEXTS_MAX);
}

/* By the golden ratio, as a plain count could always fall on the same one of several modules. */
static uint32_t step(uint32_t *phase)
{
    return *phase += UINT32_C(0x9e3779b9);
}

static bool ends_period(uint32_t phase, uint32_t steps)
{
    return phase < UINT32_MAX / steps;
}

static void mark_in_use(tri_context_t *context)
{
    if (!atomic_load_explicit(&context->is_in_use, memory_order_relaxed)) {
        atomic_store_explicit(&context->is_in_use, true, memory_order_relaxed);
    }
}

static bool is_wired_up(const tri_peer_t *peer, unsigned index)
{
    return index < TRI_MAX_CONTEXTS && (0 == index || (atomic_load(&peer->wired_up) >> index & 1));
}

static unsigned index_for(tri_peer_t *peer)
{
    const unsigned contexts = tri_peer_rail(peer).contexts;

    if (tri_unlikely(0 == self.number)) {
        self.number = atomic_fetch_add(&threads_numbered, 1) + 1;
    }
    const unsigned index = contexts > 1 ? (self.number - 1) % contexts : 0;
    if (tri_likely(is_wired_up(peer, index))) {
        return index;
    }
    tri_wireup_start(peer, index);
    return 0;
}

tri_context_t *tri_affinity_enter_at(tri_peer_t *peer, unsigned index)
{
    tri_context_t *context = atomic_load(
        &peer->module->contexts[is_wired_up(peer, index) ? index : 0]);

    tri_context_lock(context);
    return context;
}

static int try_progress(tri_context_t *context)
{
    if (!tri_context_try_lock(context)) {
        return 0;
    }
    tri_progress_thread_take_over(context);
    const int events = tri_context_progress(context);
    tri_context_unlock(context);
    return events;
}

static int try_posting(tri_context_t *context)
{
    if (tri_context_try_lock(context)) {
        tri_backlog_flush_active(context, TRI_FLUSH_URGENT);
        tri_context_unlock(context);
    }
    return 0;
}

/* A visit would cost a busy thread its cache lines, and end its burst of messages. */
static int visit_others(tri_module_t *module, const tri_context_t *own, visit_t visit,
                        int (*work)(tri_context_t *))
{
    const unsigned span = atomic_load(&module->context_span);
    int events = 0;

    for (unsigned index = 0; index < span; index++) {
        tri_context_t *context = atomic_load(&module->contexts[index]);

        if (NULL == context || own == context) {
            continue;
        }
        if (!atomic_load_explicit(&context->is_in_use, memory_order_relaxed)
            || VISIT_ALL == visit) {
            events += work(context);
        } else if (VISIT_AND_END_ROUND == visit) {
            atomic_store_explicit(&context->is_in_use, false, memory_order_relaxed);
        }
    }
    return events;
}

tri_context_t *tri_affinity_choose(tri_module_t *module, tri_peer_t *peer)
{
    self.own = NULL != peer && opal_using_threads() ? index_for(peer) : 0;

    tri_context_t *context = atomic_load(&module->contexts[self.own]);
    mark_in_use(context);
    /* A thread whose sends all complete at once never calls progress. */
    if (tri_unlikely(ends_period(step(&self.sends), SENDS_PER_ROUND))) {
        (void) visit_others(module, context, VISIT_AND_END_ROUND, try_posting);
    }
    return context;
}

int tri_affinity_progress(tri_module_t *module)
{
    tri_context_t *own = atomic_load(&module->contexts[self.own]);

    if (1 == atomic_load(&module->context_span)) {
        return try_progress(module->context);
    }
    own = NULL != own ? own : module->context;
    mark_in_use(own);

    const int events = try_progress(own);
    const uint32_t phase = step(&self.phase);
    const visit_t visit = ends_period(phase, FULL_VISIT_INTERVAL) ? VISIT_ALL
                          : ends_period(phase, ROUND)             ? VISIT_AND_END_ROUND
                                                                  : VISIT_UNUSED;

    return 0 == events || VISIT_UNUSED != visit
               ? events + visit_others(module, own, visit, try_progress)
               : events;
}
