/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The service thread posts what a sender has left behind: held messages, a backlog that waits for
 * room, and buffered sends. It polls too while such work remains, and defers what arrives for the
 * next thread in MPI.
 *
 * OPAL's locks are off in a job without threads. So this thread never calls the upper layer, the
 * runtime or the registration cache, and never grows a pool.
 *
 * A timer for each context wakes it. A rank that stays in MPI pushes the timer back before it
 * expires, so the thread does not run at all then.
 */
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "send.h"

#define NS_PER_SECOND (1000 * TRI_NS_PER_MS)
#define RETRY_NS (100 * TRI_NS_PER_US)
#define PAUSE_MAX_NS (16 * TRI_NS_PER_MS)
#define TIME_SLICE_NS (100 * TRI_NS_PER_US)

enum {
    POLLS_PER_RUN = 8,  /* a thread that enters MPI meanwhile waits for at most this many */
    RUNS_PER_DELAY = 8, /* while the work is moving */
};

/* The kernel's struct sched_attr. Only some C libraries declare it. */
typedef struct scheduling {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns;
    uint64_t deadline_ns;
    uint64_t period_ns;
} scheduling_t;

/* On a core that it shares with its rank, the thread would wait for the rank's time slice to end.
 * From Linux 6.12, a thread that asks for a shorter slice runs at once. */
static void shorten_time_slice(void)
{
    scheduling_t scheduling = {0};

    if (0 == syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0)
        && SCHED_OTHER == scheduling.policy) {
        scheduling.runtime_ns = TIME_SLICE_NS;
        (void) syscall(SYS_sched_setattr, 0, &scheduling, 0);
    }
}

/* Registering for membarrier is slow, so the thread does it while MPI_Init goes on. */
static void prepare_thread(TRI_UNUSED int descriptor, TRI_UNUSED short what,
                           TRI_UNUSED void *argument)
{
    shorten_time_slice();
    (void) tri_bias_is_available();
}

void tri_service_start(tri_process_t *process)
{
    /* Later callers may be inside a transport, whose locks come after the setup lock. */
    if (process->service_has_started) {
        return;
    }
    tri_setup_lock();
    if (!process->service_has_started) {
        process->service_events = tri_event_thread_retain(TRI_SERVICE_THREAD_NAME);
        if (NULL != process->service_events) {
            (void) event_base_once(process->service_events, -1, OPAL_EV_TIMEOUT, prepare_thread,
                                   NULL, NULL);
            tri_watchdog_open(process);
        }
        process->service_has_started = true;
    }
    tri_setup_unlock();
}

static void close_timer(tri_service_t *service)
{
    if (NULL != service->event) {
        /* This waits for a run that is under way. */
        opal_event_free(service->event);
        close(service->timer);
        service->event = NULL;
    }
    service->is_unavailable = true;
    atomic_store(&service->state, TRI_SERVICE_IDLE);
}

void tri_service_stop(tri_process_t *process)
{
    process->service_has_started = true;
    if (NULL == process->service_events) {
        return;
    }
    tri_watchdog_stop(process);
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
                close_timer(&context->service);
            }
        }
    }
    tri_watchdog_close(process);
    tri_event_thread_release(TRI_SERVICE_THREAD_NAME, process->service_events);
    process->service_events = NULL;
}

static void timer_expired(int timer, TRI_UNUSED short what, void *context)
{
    uint64_t expirations;

    if (read(timer, &expirations, sizeof(expirations)) > 0) {
        tri_service_run(context);
    }
}

static TRI_COLD bool open_timer(tri_context_t *context)
{
    tri_service_t *service = &context->service;
    tri_process_t *process = context->module->component->process;

    tri_service_start(process);
    opal_event_base_t *events = process->service_events;
    if (NULL == events || !(opal_using_threads() || tri_bias_is_available())) {
        return false;
    }
    service->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (service->timer < 0) {
        return false;
    }
    service->event = opal_event_new(events, service->timer, OPAL_EV_READ | OPAL_EV_PERSIST,
                                    timer_expired, context);
    if (NULL == service->event) {
        close(service->timer);
        return false;
    }
    if (0 != opal_event_add(service->event, NULL)) {
        close_timer(service);
        return false;
    }
    return true;
}

static void set_timer(const tri_service_t *service, uint64_t time_ns)
{
    const struct itimerspec setting = {
        .it_value = {(time_t) (time_ns / NS_PER_SECOND), (long) (time_ns % NS_PER_SECOND)}};

    (void) timerfd_settime(service->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void set_deadline(tri_service_t *service, uint64_t time_ns)
{
    atomic_store_explicit(&service->deadline_ns, time_ns, memory_order_relaxed);
    set_timer(service, time_ns);
}

/* A tenth of the limit is left for waking the thread. */
static uint64_t delay_ns(const tri_context_t *context)
{
    const size_t gap_us = context->module->component->settings.coalesce_gap_us;

    return tri_max(TRI_HOLD_LIMIT_US, gap_us) * TRI_NS_PER_US / 10 * 9;
}

static bool expires_soon(const tri_service_t *service, uint64_t now_ns, uint64_t delay)
{
    return atomic_load_explicit(&service->deadline_ns, memory_order_relaxed) < now_ns + delay / 4;
}

bool tri_service_schedule(tri_context_t *context)
{
    tri_service_t *service = &context->service;

    /* The thread sets its own timer. */
    if (TRI_CALLER_SERVICE == context->caller) {
        return true;
    }
    if (tri_unlikely(NULL == service->event)) {
        if (service->is_unavailable || !open_timer(context)) {
            service->is_unavailable = true;
            return false;
        }
    }
    /* The state comes before the clock, so a timer that has yet to expire will find it. */
    atomic_store_explicit(&service->state, TRI_SERVICE_DUE, memory_order_relaxed);
    const uint64_t now = tri_now_ns();
    const uint64_t delay = delay_ns(context);
    const uint64_t deadline = atomic_load_explicit(&service->deadline_ns, memory_order_relaxed);

    /* Setting a timer costs as much as a packet, so many bursts share one setting. */
    if (expires_soon(service, now, delay) || deadline > now + delay) {
        set_deadline(service, now + delay);
    }
    service->pause_ns = delay;
    return true;
}

void tri_service_extend(tri_context_t *context, uint64_t now_ns)
{
    tri_service_t *service = &context->service;
    const uint64_t delay = delay_ns(context);

    if (TRI_CALLER_MPI == context->caller && tri_context_service_is(context, TRI_SERVICE_DUE)
        && service->extended_at != context->polls && expires_soon(service, now_ns, delay)) {
        service->extended_at = context->polls;
        set_deadline(service, now_ns + delay);
    }
}

static bool has_work(const tri_context_t *context)
{
    return context->service.waiting_streams > 0 || context->service.buffered_bytes > 0;
}

void tri_service_postpone(tri_context_t *context)
{
    if (has_work(context)) {
        (void) tri_service_schedule(context);
    } else {
        atomic_store_explicit(&context->service.state, TRI_SERVICE_IDLE, memory_order_relaxed);
    }
}

/* Returns whether anything moved. */
static bool post_and_poll(tri_context_t *context, bool needs_work)
{
    const tri_component_t *component = context->module->component;
    const uint64_t packets = context->counters.packets_sent;
    int events = 0;

    tri_backlog_flush_active(context, TRI_FLUSH_ALL);
    /* A poll here would defer one-sided requests that the progress thread has promised to serve. */
    if (component->settings.progress_thread
        && atomic_load(&component->process->progress_thread.has_started)) {
        tri_worker_wake(context->worker);
        return packets != context->counters.packets_sent;
    }
    for (int poll = 0; poll < POLLS_PER_RUN && (!needs_work || has_work(context))
                       && tri_context_may_defer_more(context);
         poll++) {
        const int found = tri_context_poll(context);

        if (0 == found) {
            break;
        }
        events += found;
    }
    return events > 0 || packets != context->counters.packets_sent;
}

bool tri_service_poll(tri_context_t *context)
{
    return post_and_poll(context, false);
}

static void serve_context(tri_context_t *context)
{
    tri_service_t *service = &context->service;

    const bool has_moved = post_and_poll(context, true);

    if (!has_work(context)) {
        atomic_store_explicit(&service->state, TRI_SERVICE_IDLE, memory_order_relaxed);
        return;
    }
    if (has_moved) {
        service->pause_ns = delay_ns(context) / RUNS_PER_DELAY;
    } else if (service->pause_ns < PAUSE_MAX_NS) {
        service->pause_ns *= 2;
    }
    atomic_store_explicit(&service->state, TRI_SERVICE_WAITING, memory_order_relaxed);
    set_deadline(service, tri_now_ns() + service->pause_ns);
}

bool tri_service_try(tri_context_t *context, void (*work)(tri_context_t *context))
{
    if (!tri_bias_try_lock_service(&context->bias, &context->lock)) {
        return false;
    }
    tri_context_note_locked(context);
    /* A poll drops the lock while it hands a message up, and is still inside its library. */
    const bool is_free = !context->polling;
    if (is_free) {
        context->caller = TRI_CALLER_SERVICE;
        work(context);
        context->caller = TRI_CALLER_MPI;
    }
    tri_context_note_unlocking(context);
    tri_bias_unlock_service(&context->bias, &context->lock);
    return is_free;
}

void tri_service_run(tri_context_t *context)
{
    const tri_service_t *service = &context->service;
    const uint64_t now = tri_now_ns();

    if (TRI_SERVICE_IDLE != atomic_load(&service->state)
        && !tri_service_try(context, serve_context)) {
        set_timer(service, now + RETRY_NS);
        return;
    }
    /* Such a retry may have replaced a deadline that the rank still relies on. */
    const uint64_t deadline = atomic_load(&service->deadline_ns);
    if (TRI_SERVICE_WAITING != atomic_load(&service->state) && deadline > now) {
        set_timer(service, tri_min(deadline, now + delay_ns(context)));
    }
}
