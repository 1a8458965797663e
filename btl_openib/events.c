/* SPDX-License-Identifier: BSD-3-Clause */
/* The work of OPAL's event thread for a context: handshakes, their deadlines and device events. The
 * results go into the context's event queue, which the polling thread drains. */
#include <fcntl.h>

#include "credits.h"

/* ---- The event thread ---- */

enum { TICK_US = 200000 };

static void timer_arm(tri_ib_context_t *context)
{
    if (!context->timer_is_armed) {
        context->timer_is_armed =
            0 == opal_event_add(context->timer, (&(struct timeval){0, TICK_US}));
    }
}

void tri_ib_qp_set_deadline(tri_ib_qp_t *qp)
{
    qp->deadline = tri_now_ns() + qp->timeout_ms * TRI_NS_PER_MS;
    timer_arm(qp->context);
}

static void qp_check_deadline(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(node);

    /* The control service ends a request or a ping itself, and waits for a peer that is stopped. */
    if (qp->state >= TRI_IB_QP_UP
        || ((qp->is_oob || qp->awaits_ping || qp->awaits_turn)
            && TRI_IB_QP_CONNECTING == qp->state)) {
        return;
    }
    if (tri_now_ns() > qp->deadline && qp->was_refused) {
        tri_ib_qp_down(qp, "the connection was refused; the peer may have ended");
        return;
    }
    if (tri_now_ns() > qp->deadline) {
        tri_ib_qp_down(qp, "it did not answer within %zu ms (btl_*_connect_timeout)",
                       qp->timeout_ms);
        return;
    }
    timer_arm(qp->context);
}

void tri_ib_qps_check_deadlines(tri_ib_context_t *context)
{
    tri_ib_qps_visit(context, qp_check_deadline, NULL);
}

/* Another library may share the device context and own the object that the event names. So compare
 * the event's pointers, and never dereference them. */
static void qp_fail_if_named(tri_map_node_t *node, void *argument)
{
    const struct ibv_async_event *event = argument;
    tri_ib_qp_t *qp = tri_ib_qp_named(node);

    if (qp->handle == event->element.qp && qp->is_connected) {
        tri_ib_qp_down(qp, "the device reported: %s", ibv_event_type_str(event->event_type));
    }
}

static bool is_our_queue(tri_ib_context_t *context, const struct ibv_async_event *event)
{
    for (const tri_ib_cq_group_t *group = context->cq_groups; NULL != group; group = group->next) {
        if (IBV_EVENT_CQ_ERR == event->event_type ? group->cq.handle == event->element.cq
                                                  : group->srq == event->element.srq) {
            return true;
        }
    }
    return false;
}

static void qp_fail_for_new_lid(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(node);

    if (qp->is_connected) {
        tri_ib_qp_down(qp, "the subnet manager has changed the port's LID");
    }
}

/* The peers' QPs go on sending to the old LID, so all must be made again. */
static void context_check_lid(tri_ib_context_t *context)
{
    const tri_ib_port_t *port = &context->module->port;
    struct ibv_port_attr attributes;

    if (0 == ibv_query_port(port->verbs, port->number, &attributes)
        && attributes.lid != context->lid) {
        context->lid = attributes.lid;
        tri_ib_qps_visit(context, qp_fail_for_new_lid, NULL);
    }
}

static bool changes_our_port(const tri_ib_context_t *context, const struct ibv_async_event *event)
{
    const enum ibv_event_type type = event->event_type;

    return (IBV_EVENT_LID_CHANGE == type || IBV_EVENT_GID_CHANGE == type
            || IBV_EVENT_PKEY_CHANGE == type || IBV_EVENT_PORT_ACTIVE == type)
           && context->module->port.number == event->element.port_num;
}

/* If a port goes down, its QPs retry until it is back, they fail, or the core gives them up. */
static void context_handle_device_event(tri_ib_context_t *context, struct ibv_async_event *event)
{
    const enum ibv_event_type type = event->event_type;

    pthread_mutex_lock(&context->setup_lock);
    if (IBV_EVENT_QP_FATAL == type || IBV_EVENT_QP_REQ_ERR == type
        || IBV_EVENT_QP_ACCESS_ERR == type) {
        tri_ib_qps_visit(context, qp_fail_if_named, event);
    } else if (IBV_EVENT_DEVICE_FATAL == type
               || ((IBV_EVENT_CQ_ERR == type || IBV_EVENT_SRQ_ERR == type)
                   && is_our_queue(context, event))) {
        context->device_failure = ibv_event_type_str(type);
        tri_ib_events_signal(context);
    } else if (changes_our_port(context, event)) {
        context->source_read_at = 0;
        context_check_lid(context);
    }
    pthread_mutex_unlock(&context->setup_lock);
}

static void device_read_events(const tri_ib_port_t *port)
{
    struct ibv_async_event event;

    while (0 == ibv_get_async_event(port->verbs, &event)) {
        /* Acknowledge the event at once, because destroying the object that it names waits for
         * that. */
        ibv_ack_async_event(&event);
        pthread_mutex_lock(&port->devices->lock);
        for (tri_ib_context_t *context = port->devices->listening; NULL != context;
             context = context->next_of_devices) {
            if (context->module->port.verbs == port->verbs) {
                context_handle_device_event(context, &event);
            }
        }
        pthread_mutex_unlock(&port->devices->lock);
    }
}

static void context_set_listening(tri_ib_context_t *context, bool listed)
{
    tri_ib_devices_t *devices = context->module->port.devices;
    tri_ib_context_t **at = &devices->listening;

    pthread_mutex_lock(&devices->lock);
    while (NULL != *at && context != *at) {
        at = &(*at)->next_of_devices;
    }
    *at = listed ? context : context->next_of_devices;
    pthread_mutex_unlock(&devices->lock);
}

static void events_dispatch(int descriptor, short what, void *argument)
{
    tri_ib_context_t *context = argument;

    if (descriptor == context->module->port.verbs->async_fd) {
        device_read_events(&context->module->port);
        return;
    }
    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    if (context->is_stopping) {
        /* The timer must not be armed again. */
    } else if (what & OPAL_EV_TIMEOUT) {
        context->timer_is_armed = false;
        tri_ib_qps_check_deadlines(context);
    } else {
        tri_ib_rdmacm_serve(context);
    }
    if (!context->is_stopping) {
        tri_ib_rdmacm_start_waiting(context);
    }
    /* A turn can end in another thread, which starts no connect. */
    if (!context->is_stopping && 0 != context->waiting_connects) {
        timer_arm(context);
    }
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);
}

static tri_status_t events_watch_fd(tri_ib_context_t *context, opal_event_t **event, int descriptor)
{
    if (descriptor < 0) {
        return TRI_OK;
    }
    *event = opal_event_new(context->events, descriptor, OPAL_EV_READ | OPAL_EV_PERSIST,
                            events_dispatch, context);
    if (NULL == *event) {
        return TRI_FAILED;
    }
    if (0 != fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK)) {
        return TRI_FAILED;
    }
    return 0 == opal_event_add(*event, NULL) ? TRI_OK : TRI_FAILED;
}

tri_status_t tri_ib_events_start(tri_ib_context_t *context)
{
    context->events = tri_event_thread_retain(tri_ib_siw_event_thread(context->module));
    if (NULL == context->events) {
        return TRI_FAILED;
    }
    context_set_listening(context, true);
    context->timer = opal_event_new(context->events, -1, 0, events_dispatch, context);
    if (NULL == context->timer) {
        return TRI_FAILED;
    }
    const int channel_fd = NULL != context->channel ? context->channel->fd : -1;
    if (TRI_OK != events_watch_fd(context, &context->channel_event, channel_fd)) {
        return TRI_FAILED;
    }
    return events_watch_fd(context, &context->device_event, context->module->port.verbs->async_fd);
}

void tri_ib_events_stop(tri_ib_context_t *context)
{
    opal_event_t *const events[] = {context->channel_event, context->device_event, context->timer};

    context_set_listening(context, false);
    pthread_mutex_lock(&context->setup_lock);
    context->is_stopping = true;
    pthread_mutex_unlock(&context->setup_lock);
    /* Free the events outside the lock, because each call waits for a running callback. */
    for (size_t i = 0; i < tri_count_of(events); i++) {
        if (NULL != events[i]) {
            opal_event_free(events[i]);
        }
    }
    if (NULL != context->events) {
        tri_event_thread_release(tri_ib_siw_event_thread(context->module), context->events);
    }
}

/* ---- The event queue, as the thread that holds the context drains it ---- */

static void qp_attach_link(tri_ib_context_t *context, tri_ib_qp_t *qp)
{
    tri_assert(NULL == qp->link);
    qp->link = tri_link_accept(&context->core, qp->by_name.key, qp->lane, qp->epoch);
    if (NULL == qp->link) {
        tri_ib_qp_release(qp);
    } else if (qp->is_connected) {
        tri_map_insert(&context->qps_by_number, &qp->by_number, qp->handle->qp_num);
        tri_ib_credits_attach(qp);
        if (qp->awaits_rtr_readback) {
            tri_ib_qp_set_pending(qp);
        }
    }
}

static void qp_close(tri_ib_qp_t *qp)
{
    tri_assert(TRI_IB_QP_DOWN == qp->state);
    qp->is_dead = true;
    if (!qp->is_connected) {
        tri_ib_qp_report(qp);
        return;
    }
    tri_link_closed(qp->link, tri_ib_failure_of(qp));
    /* Disconnect from the peer, and flush the posted requests. */
    tri_ib_qp_fence(qp);
    if (tri_ib_siw_flushes_wrongly(qp->module)) {
        tri_ib_qp_fail_leftovers(qp);
    } else {
        tri_ib_qp_fail_unflushed_puts(qp);
    }
}

void tri_ib_qp_abort(tri_ib_qp_t *qp, tri_ib_fault_t fault, const char *what, const char *cause)
{
    pthread_mutex_lock(&qp->context->setup_lock);
    if (TRI_IB_QP_DOWN != qp->state) {
        tri_ib_qp_down(qp, "%s failed: %s", what, cause);
        qp->fault = fault;
    }
    pthread_mutex_unlock(&qp->context->setup_lock);
    qp->is_dead = true;
}

void tri_ib_abandon(tri_link_t *link)
{
    if (NULL != tri_ib_qp_of(link)) {
        tri_ib_qp_abort(tri_ib_qp_of(link), TRI_IB_FAULT_OF_PATH, "the peer", "it does not answer");
    }
}

/* Returns false if the QP must stay in the event queue. */
static bool qp_handle_event(tri_ib_context_t *context, tri_ib_qp_t *qp, bool with_disconnects)
{
    if (TRI_IB_IN_USE == qp->release && NULL == qp->link) {
        qp_attach_link(context, qp);
    }
    if (TRI_IB_IN_USE != qp->release) {
        return tri_ib_qp_advance_release(qp, with_disconnects);
    }
    /* A QP of the next epoch only receives, until the core connects its link again. */
    if (qp->is_connected && qp->epoch == tri_link_epoch(qp->link)) {
        ((tri_ib_link_t *) qp->link)->qp = qp;
        tri_link_up(qp->link);
    }
    if (TRI_IB_QP_DOWN == qp->state) {
        /* The peer's disconnect message may be among the completions that came before the QP went
         * down. So close the QP only on a later pass, once the CQ is empty. */
        if (!with_disconnects || !qp->disconnect_is_seen) {
            if (!qp->disconnect_is_seen && tri_ib_siw_flushes_wrongly(qp->module)) {
                tri_ib_qp_fence(qp);
            }
            qp->disconnect_is_seen = true;
            return false;
        }
        qp_close(qp);
    }
    return true;
}

int tri_ib_events_drain(tri_ib_context_t *context, bool with_disconnects)
{
    tri_worker_counters_t *counters = &context->core.counters;
    int count = 0;

    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    for (tri_ib_qp_t **at = &context->event_queue; NULL != *at; count++) {
        tri_ib_qp_t *qp = *at;

        tri_assert(qp->has_events);
        qp->has_events = !qp_handle_event(context, qp, with_disconnects);
        if (qp->has_events) {
            at = &qp->next_event;
            continue;
        }
        *at = qp->next_event;
        if (TRI_IB_DESTROYED == qp->release) {
            tri_ib_qp_free(qp);
        }
    }
    if (NULL != context->device_failure) {
        tri_worker_fail(&context->core, "the device reported: %s", context->device_failure);
    }
    counters->memory += context->uncounted_memory;
    counters->packets_dropped += context->uncounted_drops;
    context->uncounted_memory = 0;
    context->uncounted_drops = 0;
    atomic_store(&context->has_events, NULL != context->event_queue);
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);
    return count;
}
