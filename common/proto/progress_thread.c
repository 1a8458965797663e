/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The progress thread moves messages and serves peers' one-sided operations while no thread is in
 * MPI, and sleeps on the transports' descriptors in between. It calls ob1, so that a rendezvous
 * advances. Failures, and the completions of our own windows, wait for the next thread in MPI.
 */
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stream.h"

enum { SOON_US = 0, TICK_US = 1000, NEVER = INT32_MAX };

static _Thread_local bool is_progress_thread;

void tri_worker_wake(tri_worker_t *worker)
{
    const int descriptor = atomic_load(&worker->wakeup_fd) - 1;

    if (descriptor >= 0) {
        (void) eventfd_write(descriptor, 1);
    }
}

void tri_progress_thread_take_over(tri_context_t *context)
{
    tri_progress_state_t *state = &context->progress;

    if (tri_likely(!state->is_on)) {
        return;
    }
    /* The caller may use up the event that the progress thread waits for, and leave work half done.
     */
    tri_progress_thread_wake(context);
    state->was_visited = true;
    state->handed_up = 0;
    if (!tri_queue_is_empty(&state->finished)) {
        tri_queue_append(&context->finished, state->finished.head, state->finished.tail);
        state->finished.head = NULL;
    }
}

static bool op_is_the_cores(tri_op_t *op)
{
    return tri_op_is_rma(op) ? TRI_RMA_FOR_CORE == tri_rma_of(op)->owner
                             : NULL == op->des.des_cbfunc;
}

/* A failure is reported before its callbacks, and ULFM suppresses some. A thread in MPI does both.
 */
static bool may_finish(const tri_context_t *context, tri_op_t *op)
{
    const tri_procs_t *procs = &context->module->component->process->procs;
    const bool is_a_windows = tri_op_is_rma(op) && TRI_RMA_FOR_WINDOW == tri_rma_of(op)->owner;

    return op_is_the_cores(op)
           || (context->progress.may_call_ob1 && !is_a_windows && OPAL_SUCCESS == op->status
               && !atomic_load(&procs->any_is_given_up));
}

static int finish_work(tri_context_t *context)
{
    tri_queue_t own = {NULL, NULL};

    while (!tri_queue_is_empty(&context->finished)) {
        tri_op_t *op = tri_queue_pop(&context->finished);
        tri_queue_push(may_finish(context, op) ? &own : &context->progress.finished, op);
    }
    return tri_queue_is_empty(&own) ? 0 : tri_context_run_callbacks(context, own);
}

/* ob1's copies to an accelerator need the thread that has selected the device. */
static bool may_call_ob1(const tri_process_t *process)
{
    tri_runtime_t *runtime = process->runtime;

    return !tri_has_accelerator()
           && (NULL == runtime->is_finalizing || !runtime->is_finalizing(runtime));
}

/* The thread holds its lock for the whole of each look. */
void tri_progress_thread_halt(tri_process_t *process)
{
    tri_progress_thread_t *thread = &process->progress_thread;

    if (!is_progress_thread && !atomic_exchange(&thread->is_halted, true)
        && atomic_load(&thread->has_started)) {
        pthread_mutex_lock(&thread->lock);
        pthread_mutex_unlock(&thread->lock);
    }
}

static void progress_components(int descriptor, short what, void *argument);

/* The next three return the microseconds after which the context must be looked at again. */
static int arm_context(tri_context_t *context)
{
    tri_process_t *process = context->module->component->process;
    tri_progress_state_t *state = &context->progress;
    const tri_transport_t *transport = context->module->transport;
    const int descriptor = NULL != transport->arm ? transport->arm(context->worker)
                                                  : TRI_ARM_UNABLE;

    if (descriptor < 0) {
        return TRI_ARM_BUSY == descriptor ? SOON_US : TICK_US;
    }
    if (NULL == state->event) {
        state->event = opal_event_new(process->progress_thread.events, descriptor, OPAL_EV_READ,
                                      progress_components, process);
    }
    state->is_asleep = NULL != state->event && 0 == opal_event_add(state->event, NULL);
    return state->is_asleep ? NEVER : TICK_US;
}

static int progress_context(tri_context_t *context)
{
    tri_progress_state_t *state = &context->progress;

    state->is_on = true;
    state->is_asleep = false;
    if (state->was_visited || context->polling) {
        state->was_visited = false;
        return TICK_US;
    }
    if (context->failed) {
        return NEVER;
    }
    /* The next thread in MPI empties the queue, and wakes us. */
    if (!tri_context_may_defer_more(context)) {
        state->is_asleep = true;
        return NEVER;
    }
    state->may_call_ob1 = may_call_ob1(context->module->component->process);
    context->caller = TRI_CALLER_PROGRESS;
    int events = tri_context_poll(context);
    context->caller = TRI_CALLER_MPI;
    events += finish_work(context);

    if (events > 0) {
        return SOON_US;
    }
    const int delay = arm_context(context);
    /* Room in a full transport need not come with an event. */
    if (NULL != context->active || state->was_visited) {
        return (int) tri_min((size_t) delay, TICK_US);
    }
    return delay;
}

static int try_progress_context(tri_context_t *context, int wakeup_fd)
{
    atomic_store(&context->worker->wakeup_fd, wakeup_fd + 1);
    if (!tri_context_try_lock(context)) {
        return TICK_US;
    }
    const int delay = progress_context(context);
    tri_context_unlock(context);
    return delay;
}

static size_t progress_component(const tri_component_t *component, int wakeup_fd)
{
    size_t delay = NEVER;

    for (size_t i = 0; i < component->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
            delay = tri_min(delay, (size_t) try_progress_context(context, wakeup_fd));
        }
    }
    return delay;
}

static void progress_components(int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_process_t *process = argument;
    tri_progress_thread_t *thread = &process->progress_thread;
    size_t delay = NEVER;
    eventfd_t wakeups;

    tri_assert(opal_using_threads());
    is_progress_thread = true;
    if (descriptor == thread->wakeup_fd) {
        (void) eventfd_read(descriptor, &wakeups);
    }
    pthread_mutex_lock(&thread->lock);
    TRI_FOR_EACH_COMPONENT (component, process) {
        if (component->settings.progress_thread && !atomic_load(&thread->is_halted)) {
            delay = tri_min(delay, progress_component(component, thread->wakeup_fd));
        }
    }
    if (NEVER != delay) {
        (void) opal_event_add(thread->timer, (&(struct timeval){0, (suseconds_t) delay}));
    }
    pthread_mutex_unlock(&thread->lock);
}

/* Sets errno on failure. Stop and destroy undo whatever was done. */
static tri_status_t start_thread(tri_process_t *process)
{
    tri_progress_thread_t *thread = &process->progress_thread;

    thread->has_started = true;
    pthread_mutex_init(&thread->lock, NULL);
    /* The descriptor starts readable, so the thread takes a first look. */
    thread->wakeup_fd = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    if (thread->wakeup_fd < 0) {
        return TRI_FAILED;
    }
    thread->events = tri_event_thread_retain(TRI_SERVICE_THREAD_NAME);
    if (NULL == thread->events) {
        return TRI_FAILED;
    }
    thread->timer = opal_event_new(thread->events, -1, 0, progress_components, process);
    thread->wakeup = opal_event_new(thread->events, thread->wakeup_fd,
                                    OPAL_EV_READ | OPAL_EV_PERSIST, progress_components, process);
    if (NULL == thread->timer || NULL == thread->wakeup) {
        return TRI_FAILED;
    }
    return 0 == opal_event_add(thread->wakeup, NULL) ? TRI_OK : TRI_FAILED;
}

static void warn_of_no_thread(const tri_component_t *component, int error)
{
    const char *cause = strerror(error);
    const char *remedy = "raise the limits on threads and open files, or unset "
                         "btl_*_progress_thread";
    tri_shortage_t shortage;

    if (EAGAIN == error && tri_lacks_thread_stack(&shortage)) {
        cause = shortage.cause;
        remedy = shortage.remedy;
    }
    tri_warn(component, NULL, remedy,
             "the progress thread could not start, so large messages and one-sided operations may "
             "wait for a rank's next MPI call: %s",
             cause);
}

void tri_progress_thread_start(tri_process_t *process)
{
    TRI_FOR_EACH_COMPONENT (component, process) {
        if (!component->settings.progress_thread || process->progress_thread.has_started) {
            continue;
        }
        tri_setup_lock();
        if (!process->progress_thread.has_started && TRI_OK != start_thread(process)) {
            warn_of_no_thread(component, errno);
        }
        tri_setup_unlock();
    }
}

static void free_event(opal_event_t **event)
{
    if (NULL != *event) {
        opal_event_free(*event);
        *event = NULL;
    }
}

void tri_progress_thread_stop(tri_process_t *process)
{
    tri_progress_thread_t *thread = &process->progress_thread;

    if (NULL == thread->events) {
        return;
    }
    tri_progress_thread_halt(process);
    /* Freeing an event waits for its running callback, so this is not under the lock. */
    free_event(&thread->wakeup);
    free_event(&thread->timer);
    TRI_FOR_EACH_COMPONENT (component, process) {
        for (size_t i = 0; i < component->module_count; i++) {
            TRI_FOR_EACH_CONTEXT (context, component->modules[i]) {
                free_event(&context->progress.event);
            }
        }
    }
    tri_event_thread_release(TRI_SERVICE_THREAD_NAME, thread->events);
    thread->events = NULL;
}

void tri_progress_thread_destroy(tri_progress_thread_t *thread)
{
    if (!thread->has_started) {
        return;
    }
    pthread_mutex_destroy(&thread->lock);
    if (thread->wakeup_fd >= 0) {
        close(thread->wakeup_fd);
    }
    thread->has_started = false;
}
