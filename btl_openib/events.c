/* SPDX-License-Identifier: BSD-3-Clause */
/* What OPAL's event thread does for a context: handshakes, their deadlines, and device events. */
#include <fcntl.h>

#include "btl_openib.h"
#include "opal/mca/common/trident/util/event_thread.h"

enum { TICK_US = 200000 };

void tri_ib_timer_arm(tri_ib_context_t *context)
{
    if (!context->timer_is_armed) {
        context->timer_is_armed =
            0 == opal_event_add(context->timer, (&(struct timeval){0, TICK_US}));
    }
}

static void check_deadline(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_link_t *link = tri_ib_link_named(node);

    if (link->state >= TRI_IB_LINK_UP) {
        return;
    }
    if (tri_now_ns() > link->deadline && link->was_refused) {
        tri_ib_link_down(link, "the connection was refused; the peer may have ended");
        return;
    }
    if (tri_now_ns() > link->deadline) {
        tri_ib_link_down(link, "it did not answer within %zu ms (btl_*_connect_timeout)",
                         link->module->params.connect_timeout);
        return;
    }
    if (link->is_direct && TRI_IB_LINK_CONNECTING == link->state) {
        tri_ib_direct_repeat(link);
    }
    tri_ib_timer_arm(link->context);
}

/* On a silent link, Soft-iWARP keeps the event thread in rdma_connect for up to two minutes. That
 * thread's timer cannot fire meanwhile, so the polling thread checks the link's deadline. */
void tri_ib_check_blocked_connect(tri_ib_context_t *context)
{
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_link_t *link = atomic_load(&context->link_in_connect);
    if (NULL != link && tri_now_ns() > link->deadline) {
        check_deadline(&link->by_name, NULL);
    }
    pthread_mutex_unlock(&context->setup_lock);
}

/* The context may be another library's too, so the event's pointers are compared, not followed. */
static void fail_if_named(tri_map_node_t *node, void *argument)
{
    const struct ibv_async_event *event = argument;

    if (tri_ib_link_named(node)->qp == event->element.qp && tri_ib_link_named(node)->is_connected) {
        tri_ib_link_down(tri_ib_link_named(node), "the device reported: %s",
                         ibv_event_type_str(event->event_type));
    }
}

static bool is_our_queue(tri_ib_context_t *context, const struct ibv_async_event *event)
{
    for (const tri_ib_shard_t *shard = context->shards; NULL != shard; shard = shard->next) {
        if (IBV_EVENT_CQ_ERR == event->event_type ? shard->cq == event->element.cq
                                                  : shard->srq == event->element.srq) {
            return true;
        }
    }
    return false;
}

/* A port that goes down needs nothing: its links ride it out, or run out of retries. */
static void take_device_event(tri_ib_context_t *context, struct ibv_async_event *event)
{
    const enum ibv_event_type type = event->event_type;

    pthread_mutex_lock(&context->setup_lock);
    if (IBV_EVENT_QP_FATAL == type || IBV_EVENT_QP_REQ_ERR == type
        || IBV_EVENT_QP_ACCESS_ERR == type) {
        tri_ib_links_visit(context, fail_if_named, event);
    } else if (IBV_EVENT_DEVICE_FATAL == type
               || ((IBV_EVENT_CQ_ERR == type || IBV_EVENT_SRQ_ERR == type)
                   && is_our_queue(context, event))) {
        context->device_failure = ibv_event_type_str(type);
        tri_ib_flag_news(context);
    }
    pthread_mutex_unlock(&context->setup_lock);
}

static void serve_device(const tri_ib_port_t *port)
{
    struct ibv_async_event event;

    while (0 == ibv_get_async_event(port->verbs, &event)) {
        /* At once: destroying what the event names waits for this. */
        ibv_ack_async_event(&event);
        pthread_mutex_lock(&port->devices->lock);
        for (tri_ib_context_t *context = port->devices->listening; NULL != context;
             context = context->next_of_devices) {
            if (context->module->port.verbs == port->verbs) {
                take_device_event(context, &event);
            }
        }
        pthread_mutex_unlock(&port->devices->lock);
    }
}

static void set_listed(tri_ib_context_t *context, bool listed)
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

static void serve(int descriptor, short what, void *argument)
{
    tri_ib_context_t *context = argument;

    if (descriptor == context->module->port.verbs->async_fd) {
        serve_device(&context->module->port);
        return;
    }
    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    if (context->is_stopping) {
        /* The timer must not be armed again. */
    } else if (what & OPAL_EV_TIMEOUT) {
        context->timer_is_armed = false;
        tri_ib_links_visit(context, check_deadline, NULL);
    } else if (descriptor == context->direct_socket) {
        tri_ib_direct_serve(context);
    } else {
        tri_ib_rdmacm_serve(context);
    }
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);
}

static bool watch(tri_ib_context_t *context, opal_event_t **event, int descriptor)
{
    if (descriptor < 0) {
        return true;
    }
    *event = opal_event_new(context->events, descriptor, OPAL_EV_READ | OPAL_EV_PERSIST, serve,
                            context);
    return NULL != *event
           && 0 == fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK)
           && 0 == opal_event_add(*event, NULL);
}

bool tri_ib_events_start(tri_ib_context_t *context)
{
    context->events = tri_event_thread_retain(NULL);
    if (NULL == context->events) {
        return false;
    }
    set_listed(context, true);
    context->timer = opal_event_new(context->events, -1, 0, serve, context);
    return NULL != context->timer
           && watch(context, &context->channel_event,
                    NULL != context->channel ? context->channel->fd : -1)
           && watch(context, &context->direct_event, context->direct_socket)
           && watch(context, &context->device_event, context->module->port.verbs->async_fd);
}

void tri_ib_events_stop(tri_ib_context_t *context)
{
    opal_event_t *const events[] = {context->channel_event, context->direct_event,
                                    context->device_event, context->timer};

    set_listed(context, false);
    pthread_mutex_lock(&context->setup_lock);
    context->is_stopping = true;
    pthread_mutex_unlock(&context->setup_lock);
    /* Not under the lock: each waits for a callback that is running. */
    for (size_t i = 0; i < tri_count_of(events); i++) {
        if (NULL != events[i]) {
            opal_event_free(events[i]);
        }
    }
    if (NULL != context->events) {
        tri_event_thread_release(NULL, context->events);
    }
}
