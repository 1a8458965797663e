/* SPDX-License-Identifier: BSD-3-Clause */
/* A socket that OPAL's event thread serves, so that a rank outside MPI still does. */
#ifndef TRI_LISTENER_H
#define TRI_LISTENER_H

#include "../compat/ompi.h"

/* All zeroes is one that does not listen. */
typedef struct tri_listener {
    opal_event_base_t *events;
    opal_event_t *event;
    int socket;
    uint16_t port;
} tri_listener_t;

typedef void (*tri_listener_fn_t)(int socket, short events, void *argument);

/* Takes the socket over, which may be -1. The port stays 0 if it cannot listen. */
void tri_listener_start(tri_listener_t *listener, int socket, tri_listener_fn_t serve,
                        void *argument);

/* Waits for a call that is running. */
void tri_listener_stop(tri_listener_t *listener);

#endif
