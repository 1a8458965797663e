/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the product has in place of a network, a clock, chance and OPAL's event thread. An input may
 * name any address, so nothing that it sends may leave the process. And an input must do the same
 * each time it runs.
 */
#ifndef FUZZ_SEALED_H
#define FUZZ_SEALED_H

#include <poll.h>
#include <sys/socket.h>

#include "opal/mca/common/trident/util/compat.h"
#include "opal/mca/common/trident/wire.h"

/* Sees each request and reply that the product sends. May be NULL. */
extern void (*sealed_on_send)(int socket, const tri_oob_header_t *header, const void *body);

void sealed_reset(void);

/* Leaves bytes for one of the product's sockets, if that is still open. */
void sealed_deliver(int socket, const void *bytes, size_t length);
void sealed_hang_up(int socket);

/* Makes the connection that the product will accept next, and returns the product's end. */
int sealed_visit(const void *bytes, size_t length);

/* Does what the event thread would do now. */
void sealed_run_events(void);

int sealed_socket(int domain, int type, int protocol);
int sealed_bind(int socket, const struct sockaddr *address, socklen_t length);
int sealed_getsockname(int socket, struct sockaddr *address, socklen_t *length);
int sealed_accept4(int listener, struct sockaddr *address, socklen_t *length, int flags);
int sealed_listen(int socket, int backlog);
int sealed_connect(int socket, const struct sockaddr *address, socklen_t length);
ssize_t sealed_sendmsg(int socket, const struct msghdr *message, int flags);
int sealed_poll(struct pollfd *sockets, nfds_t count, int wait_ms);
int sealed_close(int descriptor);
int sealed_clock_gettime(clockid_t clock, struct timespec *now);
int sealed_timerfd_settime(int timer, int flags, const struct itimerspec *setting,
                           struct itimerspec *old);
int sealed_getentropy(void *buffer, size_t length);
int sealed_event_base_once(opal_event_base_t *events, int descriptor, short what,
                           event_callback_fn callback, void *argument, const struct timeval *delay);
opal_event_base_t *sealed_opal_progress_thread_init(const char *name);
int sealed_opal_progress_thread_finalize(const char *name);

#endif
