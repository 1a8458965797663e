/* SPDX-License-Identifier: BSD-3-Clause */
/* Sockets of our own, beside the transports: listeners, keepalive probes and UDP. */
#ifndef TRI_OOB_H
#define TRI_OOB_H

#include "../diag/diag.h"
#include "../util/ip.h"

/* ---- udp.c; transport.h has the rest ---- */

/* A socket that OPAL's event thread serves, so that a rank outside MPI still does. All zeroes is
 * one that does not listen. */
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

/*
 * ---- keepalive.c ----
 *
 * A keepalive listener is a listening TCP socket, and a keepalive probe is a connect to it. The
 * kernel answers for a process that computes, is starved or is stopped in a debugger, and refuses
 * for one that has ended.
 */

/* Leaves the port 0, with errno set, if it cannot listen. */
void tri_keepalive_listen(tri_listener_t *listener, const tri_ip_t *ip);

/* Refuses all further probes, so that peers take us for dead. */
void tri_keepalive_refuse(const tri_listener_t *listener);

/* Returns the probe's socket, or -1 with errno set. */
int tri_keepalive_probe_start(const tri_ip_t *from, const tri_socket_address_t *to);

/* Returns 0 if the peer has answered, EINPROGRESS if it still may, or else why it did not. */
int tri_keepalive_probe_result(int socket);

#endif
