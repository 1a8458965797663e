/* SPDX-License-Identifier: BSD-3-Clause */
#include "listener.h"

#include <unistd.h>

#include "ip.h"
#include "opal/runtime/opal_progress_threads.h"

void tri_listener_start(tri_listener_t *listener, int socket, tri_listener_fn_t serve,
                        void *argument)
{
    if (socket < 0) {
        return;
    }
    opal_event_base_t *events = opal_progress_thread_init(NULL);

    listener->socket = socket;
    listener->event = NULL != events ? opal_event_new(
                          events, socket, OPAL_EV_READ | OPAL_EV_PERSIST, serve, argument)
                                     : NULL;
    if (NULL == listener->event) {
        if (NULL != events) {
            opal_progress_thread_finalize(NULL);
        }
        close(socket);
    } else if (0 == opal_event_add(listener->event, NULL)) {
        listener->port = tri_socket_port(socket);
    } else {
        tri_listener_stop(listener);
    }
}

void tri_listener_stop(tri_listener_t *listener)
{
    if (NULL != listener->event) {
        opal_event_free(listener->event);
        opal_progress_thread_finalize(NULL);
        close(listener->socket);
    }
    *listener = (tri_listener_t){0};
}
