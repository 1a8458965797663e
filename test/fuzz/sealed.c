/* SPDX-License-Identifier: BSD-3-Clause */
#include "sealed.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "../support/check.h"

enum { DESCRIPTORS_MAX = 1024, PORT = 4000 };

#define TICK_NS (10 * TRI_NS_PER_US)
#define SECOND_NS (1000 * TRI_NS_PER_MS)

void (*sealed_on_send)(int socket, const void *datagram, size_t length);

/* Each of the product's sockets is one end of a pair. */
static int far_ends[DESCRIPTORS_MAX];
static uint64_t now_ns;
static uint64_t tokens_made;

void sealed_reset(void)
{
    sealed_on_send = NULL;
    now_ns = SECOND_NS;
    tokens_made = 0;
}

void sealed_deliver(int socket, const void *datagram, size_t length)
{
    CHECK(0 != far_ends[socket]);
    CHECK(send(far_ends[socket], datagram, length, MSG_DONTWAIT) >= 0 || EAGAIN == errno);
}

void sealed_run_events(void)
{
    (void) opal_event_loop(opal_sync_event_base, OPAL_EVLOOP_ONCE | OPAL_EVLOOP_NONBLOCK);
}

int sealed_socket(TRI_UNUSED int domain, int type, TRI_UNUSED int protocol)
{
    int pair[2];

    if (SOCK_DGRAM != (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC))) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    CHECK(0 == socketpair(AF_UNIX, type, 0, pair) && pair[0] < DESCRIPTORS_MAX);
    far_ends[pair[0]] = pair[1];
    return pair[0];
}

int sealed_bind(TRI_UNUSED int socket, TRI_UNUSED const struct sockaddr *address,
                TRI_UNUSED socklen_t length)
{
    return 0;
}

int sealed_getsockname(TRI_UNUSED int socket, struct sockaddr *address, socklen_t *length)
{
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(PORT)};

    *length = sizeof(own);
    memcpy(address, &own, sizeof(own));
    return 0;
}

ssize_t sealed_sendto(int socket, const void *datagram, size_t length, TRI_UNUSED int flags,
                      TRI_UNUSED const struct sockaddr *to, TRI_UNUSED socklen_t to_length)
{
    if (socket < 0) {
        errno = EBADF;
        return -1;
    }
    if (NULL != sealed_on_send) {
        sealed_on_send(socket, datagram, length);
    }
    return (ssize_t) length;
}

int sealed_poll(struct pollfd *sockets, nfds_t count, int wait_ms)
{
    const int ready = poll(sockets, count, 0);

    now_ns += 0 == ready ? (uint64_t) wait_ms * TRI_NS_PER_MS : 0;
    return ready;
}

int sealed_close(int descriptor)
{
    if (descriptor < DESCRIPTORS_MAX && 0 != far_ends[descriptor]) {
        close(far_ends[descriptor]);
        far_ends[descriptor] = 0;
    }
    return close(descriptor);
}

int sealed_clock_gettime(TRI_UNUSED clockid_t clock, struct timespec *now)
{
    now_ns += TICK_NS;
    *now = (struct timespec){(time_t) (now_ns / SECOND_NS), (long) (now_ns % SECOND_NS)};
    return 0;
}

/* The sealed clock lies in the kernel's past, so a real timer would expire at once. */
int sealed_timerfd_settime(TRI_UNUSED int timer, TRI_UNUSED int flags,
                           TRI_UNUSED const struct itimerspec *setting,
                           TRI_UNUSED struct itimerspec *old)
{
    return 0;
}

int sealed_getentropy(void *buffer, size_t length)
{
    pattern_fill(buffer, length, tokens_made++);
    return 0;
}

int sealed_event_base_once(TRI_UNUSED opal_event_base_t *events, TRI_UNUSED int descriptor,
                           TRI_UNUSED short what, TRI_UNUSED event_callback_fn callback,
                           TRI_UNUSED void *argument, TRI_UNUSED const struct timeval *delay)
{
    return 0;
}

opal_event_base_t *sealed_opal_progress_thread_init(TRI_UNUSED const char *name)
{
    return opal_sync_event_base;
}

int sealed_opal_progress_thread_finalize(TRI_UNUSED const char *name)
{
    return OPAL_SUCCESS;
}
