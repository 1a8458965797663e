/* SPDX-License-Identifier: BSD-3-Clause */
#include "helper.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../transport.h"
#include "../util/event_thread.h"

enum { SOON_US = 0, TICK_US = 1000, NEVER = INT32_MAX };

void tri_context_wake(tri_context_t *context)
{
    const int bell = atomic_load(&context->watch.bell);

    if (0 != bell) {
        (void) eventfd_write(bell - 1, 1);
    }
}

void tri_watch_take_over(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;

    if (tri_likely(!watch->is_on)) {
        return;
    }
    /* This thread may use up the event that the other waits for, and leave work half done. */
    if (watch->is_asleep) {
        watch->is_asleep = false;
        tri_context_wake(context);
    }
    watch->was_visited = true;
    if (!tri_queue_is_empty(&watch->finished)) {
        tri_queue_append(&context->finished, watch->finished.head, watch->finished.tail);
        watch->finished.head = NULL;
    }
}

static bool is_the_cores(tri_op_t *op)
{
    return tri_op_is_rma(op) ? TRI_RMA_FOR_CORE == tri_rma_of(op)->owner
                             : NULL == op->des.des_cbfunc;
}

static int finish_own_work(tri_context_t *context)
{
    tri_queue_t own = {NULL, NULL};

    while (!tri_queue_is_empty(&context->finished)) {
        tri_op_t *op = tri_queue_pop(&context->finished);
        tri_queue_push(is_the_cores(op) ? &own : &context->watch.finished, op);
    }
    return tri_queue_is_empty(&own) ? 0 : tri_context_call_back(context, own);
}

static void work(int descriptor, short what, void *argument);

/* Each of these returns the microseconds after which the context must be looked at again. */
static int fall_asleep(tri_context_t *context)
{
    tri_instance_t *instance = context->module->instance;
    tri_watch_t *watch = &context->watch;
    int (*const arm)(tri_context_t *) = context->module->transport->arm;
    const int descriptor = NULL != arm ? arm(context) : TRI_ARM_UNABLE;

    if (descriptor < 0) {
        return TRI_ARM_BUSY == descriptor ? SOON_US : TICK_US;
    }
    if (NULL == watch->event) {
        watch->event = opal_event_new(instance->helper.events, descriptor, OPAL_EV_READ, work,
                                      instance);
    }
    watch->is_asleep = NULL != watch->event && 0 == opal_event_add(watch->event, NULL);
    return watch->is_asleep ? NEVER : TICK_US;
}

static int serve(tri_context_t *context)
{
    tri_watch_t *watch = &context->watch;

    watch->is_on = true;
    watch->is_asleep = false;
    if (watch->was_visited || context->polling) {
        watch->was_visited = false;
        return TICK_US;
    }
    if (context->failed) {
        return NEVER;
    }
    /* The next thread in MPI empties the queue, and wakes us. */
    if (!tri_context_may_keep_more(context)) {
        watch->is_asleep = true;
        return NEVER;
    }
    context->caller = TRI_CALLER_PROGRESS;
    int events = tri_context_exchange(context);
    context->caller = TRI_CALLER_MPI;
    events += finish_own_work(context);

    if (events > 0) {
        return SOON_US;
    }
    /* Room in a full transport need not come with an event. */
    const int delay = fall_asleep(context);
    return (NULL != context->active || watch->was_visited) && delay > TICK_US ? TICK_US : delay;
}

static int look_at(tri_context_t *context, int bell)
{
    atomic_store(&context->watch.bell, bell + 1);
    if (opal_mutex_trylock(&context->lock)) {
        return TICK_US;
    }
    const int delay = serve(context);
    opal_mutex_unlock(&context->lock);
    return delay;
}

static void work(int descriptor, TRI_UNUSED short what, void *argument)
{
    tri_instance_t *instance = argument;
    tri_helper_t *helper = &instance->helper;
    size_t delay = NEVER;
    eventfd_t rings;

    if (descriptor == helper->bell) {
        (void) eventfd_read(descriptor, &rings);
    }
    pthread_mutex_lock(&helper->lock);
    for (size_t i = 0; !helper->is_stopping && i < instance->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, instance->modules[i]) {
            delay = tri_min(delay, (size_t) look_at(context, helper->bell));
        }
    }
    if (NEVER != delay) {
        (void) opal_event_add(helper->timer, (&(struct timeval){0, (suseconds_t) delay}));
    }
    pthread_mutex_unlock(&helper->lock);
}

static bool start(tri_instance_t *instance)
{
    tri_helper_t *helper = &instance->helper;

    helper->has_started = true;
    pthread_mutex_init(&helper->lock, NULL);
    /* It has rung, so the thread takes a first look. */
    helper->bell = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    helper->events = helper->bell >= 0 ? tri_event_thread_retain(TRI_SERVICE_THREAD_NAME) : NULL;
    if (NULL == helper->events) {
        return false;
    }
    helper->timer = opal_event_new(helper->events, -1, 0, work, instance);
    helper->ring = opal_event_new(helper->events, helper->bell, OPAL_EV_READ | OPAL_EV_PERSIST,
                                  work, instance);
    return NULL != helper->timer && NULL != helper->ring && 0 == opal_event_add(helper->ring, NULL);
}

void tri_helpers_start(tri_instance_t *instance)
{
    tri_setup_lock();
    TRI_FOR_EACH_RIVAL (rival, instance) {
        if (rival->settings.progress_thread && !rival->helper.has_started && !start(rival)) {
            tri_report(rival, NULL,
                       "raise the limits on threads and open files, or unset btl_*_progress_thread",
                       "the progress thread could not start, so one-sided operations may wait for "
                       "their target's next MPI call: %s",
                       strerror(errno));
        }
    }
    tri_setup_unlock();
}

static void free_event(opal_event_t **event)
{
    if (NULL != *event) {
        opal_event_free(*event);
        *event = NULL;
    }
}

static void stop(tri_instance_t *instance)
{
    tri_helper_t *helper = &instance->helper;

    pthread_mutex_lock(&helper->lock);
    helper->is_stopping = true;
    pthread_mutex_unlock(&helper->lock);
    /* Not under the lock: each waits for a callback that is running. */
    free_event(&helper->ring);
    free_event(&helper->timer);
    for (size_t i = 0; i < instance->module_count; i++) {
        TRI_FOR_EACH_CONTEXT (context, instance->modules[i]) {
            free_event(&context->watch.event);
        }
    }
    tri_event_thread_release(TRI_SERVICE_THREAD_NAME, helper->events);
    helper->events = NULL;
}

/* One instance's thread reaches the others' regions, so all stop before any closes. */
void tri_helpers_stop(tri_instance_t *instance)
{
    TRI_FOR_EACH_RIVAL (rival, instance) {
        if (NULL != rival->helper.events) {
            stop(rival);
        }
    }
}

void tri_helper_destroy(tri_helper_t *helper)
{
    if (helper->has_started) {
        pthread_mutex_destroy(&helper->lock);
    }
    if (helper->has_started && helper->bell >= 0) {
        close(helper->bell);
    }
    helper->has_started = false;
}
