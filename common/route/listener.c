/* SPDX-License-Identifier: BSD-3-Clause */
#include "listener.h"

#include <unistd.h>

#include "../util/event_thread.h"
#include "ip.h"

void tri_listener_start(tri_listener_t *listener, int socket, tri_listener_fn_t serve,
                        void *argument)
{
    if (socket < 0) {
        return;
    }
    listener->events = tri_event_thread_retain(NULL);
    if (NULL == listener->events) {
        close(socket);
        return;
    }
    listener->socket = socket;
    listener->event = opal_event_new(listener->events, socket, OPAL_EV_READ | OPAL_EV_PERSIST,
                                     serve, argument);
    if (NULL != listener->event && 0 == opal_event_add(listener->event, NULL)) {
        listener->port = tri_socket_port(socket);
    } else {
        tri_listener_stop(listener);
    }
}

void tri_listener_stop(tri_listener_t *listener)
{
    if (NULL != listener->event) {
        opal_event_free(listener->event);
    }
    if (NULL != listener->events) {
        tri_event_thread_release(NULL, listener->events);
        close(listener->socket);
    }
    *listener = (tri_listener_t){0};
}
