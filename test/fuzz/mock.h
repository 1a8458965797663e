/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the product has in place of a network, a clock, chance and OPAL's event thread. An input may
 * name any address, so nothing that it sends may leave the process. And an input must do the same
 * each time it runs.
 */
#ifndef FUZZ_MOCK_H
#define FUZZ_MOCK_H

#include <poll.h>
#include <sys/socket.h>

#include "opal/mca/common/trident/util/compat.h"
#include "opal/mca/common/trident/wire.h"

/* Sees each request and reply that the product sends. May be NULL. */
extern void (*mock_on_send)(int socket, const tri_oob_header_t *header, const void *body);

void mock_reset(void);

/* Leaves bytes for one of the product's sockets, if that is still open. */
void mock_deliver(int socket, const void *bytes, size_t length);
void mock_hang_up(int socket);

/* Makes the connection that the product will accept next, and returns the product's end. */
int mock_connect_to_us(const void *bytes, size_t length);

int mock_socket(int domain, int type, int protocol);
int mock_bind(int socket, const struct sockaddr *address, socklen_t length);
int mock_getsockname(int socket, struct sockaddr *address, socklen_t *length);
int mock_accept4(int listener, struct sockaddr *address, socklen_t *length, int flags);
int mock_listen(int socket, int backlog);
int mock_connect(int socket, const struct sockaddr *address, socklen_t length);
ssize_t mock_sendmsg(int socket, const struct msghdr *message, int flags);
int mock_poll(struct pollfd *sockets, nfds_t count, int wait_ms);
int mock_close(int descriptor);
int mock_clock_gettime(clockid_t clock, struct timespec *now);
int mock_timerfd_settime(int timer, int flags, const struct itimerspec *setting,
                         struct itimerspec *old);
int mock_getentropy(void *buffer, size_t length);
int mock_event_base_once(opal_event_base_t *events, int descriptor, short what,
                         event_callback_fn callback, void *argument, const struct timeval *delay);
opal_event_base_t *mock_opal_progress_thread_init(const char *name);
int mock_opal_progress_thread_finalize(const char *name);

#endif
