/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The watchdog runs a tick over the sets that wait for their peers. A rank in MPI does that itself.
 * For one that has left, the service thread does, because a send that has completed must arrive
 * whatever becomes of its link. While nothing waits, no timer runs.
 */
#include "recovery.h"

#define HURRY_NS TRI_NS_PER_MS

enum {
    /* The most that one tick counts for, so that a job that was stopped blames nobody. */
    TICK_WEIGHT_MAX = 4,
    /* A connect or a retransmission takes several polls, each of which may find nothing. */
    HURRIED_RUNS = 64,
};

static void start_timer(opal_event_t *timer, atomic_bool *is_started, uint64_t delay_ns)
{
    if (NULL != timer && !atomic_load(is_started) && !atomic_exchange(is_started, true)) {
        (void) opal_event_add(timer,
                              (&(struct timeval){0, (suseconds_t) (delay_ns / TRI_NS_PER_US)}));
    }
}

static void start_ticking(const tri_component_t *component)
{
    tri_watchdog_t *watchdog = &component->process->watchdog;

    start_timer(watchdog->tick, &watchdog->is_ticking, tri_tick_ns(component));
}

static void start_hurrying(tri_process_t *process)
{
    start_timer(process->watchdog.hurry, &process->watchdog.is_hurrying, HURRY_NS);
}

void tri_watchdog_start(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;

    if (atomic_load_explicit(&watch->is_on, memory_order_relaxed)) {
        return;
    }
    if (TRI_CALLER_MPI == context->caller) {
        tri_service_start(context->module->component->process);
    }
    watch->last_tick = tri_coarse_now_ns();
    atomic_store(&watch->is_on, true);
    start_ticking(context->module->component);
}

void tri_watchdog_hurry(tri_context_t *context)
{
    atomic_store(&context->watch.hurried_runs, HURRIED_RUNS);
    start_hurrying(context->module->component->process);
}

void tri_watchdog_add(tri_stream_set_t *set)
{
    tri_context_t *context = set->messages.context;
    tri_recovery_t *recovery = set->recovery;

    TRI_FOR_EACH_LANE (stream, set) {
        recovery->acked[stream->lane] = stream->acked;
    }
    set->is_watched = true;
    tri_linked_list_append(&context->watch.sets, &recovery->in_watched);
    tri_watchdog_start(context);
}

void tri_watchdog_remove(tri_stream_set_t *set)
{
    if (set->is_watched) {
        set->is_watched = false;
        tri_linked_list_remove(&set->messages.context->watch.sets, &set->recovery->in_watched);
    }
    /* The next packet then takes the slow path, and has the set watched again. */
    TRI_FOR_EACH_LANE (stream, set) {
        tri_resend_clear(stream);
    }
}

static void run_tick(tri_context_t *context, uint64_t now)
{
    tri_watch_t *watch = &context->watch;
    const uint64_t elapsed_ns = tri_min(now - watch->last_tick,
                                        TICK_WEIGHT_MAX * tri_tick_ns(context->module->component));

    watch->last_tick = now;
    tri_detector_collect(context);
    for (tri_list_node_t *node = watch->sets.first, *next; NULL != node; node = next) {
        tri_recovery_t *recovery = tri_container_of(node, tri_recovery_t, in_watched);

        next = node->next;
        if (!tri_stall_check(recovery, now, elapsed_ns)) {
            tri_watchdog_remove(recovery->set);
        }
    }
    (void) tri_health_expire_probes(context->module->component, now);
    if (0 == watch->sets.count && 0 == context->links.waiting.count) {
        atomic_store(&watch->is_on, false);
    }
}

static TRI_COLD void tell_news(tri_context_t *context)
{
    context->upcalls++;
    tri_context_unlock(context);
    tri_health_tell_news(context->module->component);
    tri_context_lock(context);
    context->upcalls--;
}

void tri_context_run_timers(tri_context_t *context)
{
    const tri_component_t *component = context->module->component;
    tri_watch_t *watch = &context->watch;

    if (tri_unlikely(tri_evict_has_work(&context->links))) {
        tri_evict_advance(context);
    }
    if (0 == context->detector.period && !context->module->resumes) {
        return;
    }
    const uint64_t now = tri_coarse_now_ns();

    atomic_store_explicit(&watch->rank_polls, context->polls, memory_order_relaxed);
    if (now == watch->last_look) {
        return;
    }
    watch->last_look = now;
    tri_detector_run(context, now);
    if (atomic_load_explicit(&watch->is_on, memory_order_relaxed)
        && now - watch->last_tick >= tri_tick_ns(component)) {
        run_tick(context, now);
    }
    if (atomic_load(&component->has_rail_news) && TRI_CALLER_MPI == context->caller) {
        tell_news(context);
    }
}

/* ---- In the service thread ---- */

/* The poll comes first, so that the tick sees the acks that have arrived. */
static void poll_and_tick(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;
    const bool has_moved = tri_service_poll(context);
    const uint64_t now = tri_coarse_now_ns();

    if (atomic_load(&watch->is_on)
        && now - watch->last_tick >= tri_tick_ns(context->module->component) * 3 / 4) {
        tri_evict_advance(context);
        run_tick(context, now);
    }
    tri_backlog_flush_active(context, TRI_FLUSH_ALL);
    if (has_moved && atomic_load(&watch->hurried_runs) > 0) {
        atomic_store(&watch->hurried_runs, HURRIED_RUNS);
    }
}

void tri_watchdog_run(tri_context_t *context)
{
    (void) tri_service_try(context, poll_and_tick);
}

/* Returns whether the rank has polled the context since `*seen` was last set here. */
static bool rank_is_polling(const tri_watch_t *watch, uint32_t *seen)
{
    const uint32_t before = *seen;

    *seen = atomic_load_explicit(&watch->rank_polls, memory_order_relaxed);
    return before != *seen;
}

static void tick_context(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;

    if (atomic_load(&watch->is_on) && !rank_is_polling(watch, &watch->polls_at_tick)) {
        tri_watchdog_run(context);
    }
    if (atomic_load(&watch->is_on)) {
        start_ticking(context->module->component);
    }
}

static void hurry_context(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;

    if (atomic_load(&watch->hurried_runs) <= 0 && !tri_relay_has_packets(&context->relay)) {
        return;
    }
    atomic_fetch_sub(&watch->hurried_runs, 1);
    if (!rank_is_polling(watch, &watch->polls_at_hurry)) {
        tri_watchdog_run(context);
    }
    start_hurrying(context->module->component->process);
}

static void visit_contexts(tri_process_t *process, void (*visit)(tri_context_t *context))
{
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
                visit(context);
            }
        }
        if (tri_health_expire_probes(component, tri_coarse_now_ns())) {
            start_ticking(component);
        }
    }
}

static void visit_unless_stopping(tri_process_t *process, void (*visit)(tri_context_t *context))
{
    pthread_mutex_lock(&process->watchdog.lock);
    if (!process->watchdog.is_stopping && (opal_using_threads() || tri_bias_is_available())) {
        visit_contexts(process, visit);
    }
    pthread_mutex_unlock(&process->watchdog.lock);
}

static void tick_expired(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_process_t *process = argument;

    atomic_store(&process->watchdog.is_ticking, false);
    visit_unless_stopping(process, tick_context);
}

static void hurry_expired(TRI_UNUSED int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_process_t *process = argument;

    atomic_store(&process->watchdog.is_hurrying, false);
    visit_unless_stopping(process, hurry_context);
}

void tri_watchdog_open(tri_process_t *process)
{
    process->watchdog.tick = opal_event_new(process->service_events, -1, 0, tick_expired, process);
    process->watchdog.hurry = opal_event_new(process->service_events, -1, 0, hurry_expired,
                                             process);
}

void tri_watchdog_stop(tri_process_t *process)
{
    pthread_mutex_lock(&process->watchdog.lock);
    process->watchdog.is_stopping = true;
    pthread_mutex_unlock(&process->watchdog.lock);
}

void tri_watchdog_close(tri_process_t *process)
{
    opal_event_t **timers[] = {&process->watchdog.tick, &process->watchdog.hurry};

    for (size_t i = 0; i < tri_count_of(timers); i++) {
        if (NULL != *timers[i]) {
            opal_event_free(*timers[i]);
            *timers[i] = NULL;
        }
    }
}
