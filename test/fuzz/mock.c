/* SPDX-License-Identifier: BSD-3-Clause */
#include "mock.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "../support/check.h"

enum { DESCRIPTORS_MAX = 1024, PORT = 4000 };

#define TICK_NS (10 * TRI_NS_PER_US)
#define SECOND_NS (1000 * TRI_NS_PER_MS)

void (*mock_on_send)(int socket, const tri_oob_header_t *header, const void *body);

/* Each of the product's sockets is one end of a pair. */
static int far_ends[DESCRIPTORS_MAX];
static int next_accepted = -1;
static uint64_t now_ns;
static uint64_t tokens_made;

void mock_reset(void)
{
    mock_on_send = NULL;
    now_ns = SECOND_NS;
    tokens_made = 0;
}

void mock_deliver(int socket, const void *bytes, size_t length)
{
    if (0 != far_ends[socket]) {
        (void) send(far_ends[socket], bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
}

void mock_hang_up(int socket)
{
    if (0 != far_ends[socket]) {
        (void) shutdown(far_ends[socket], SHUT_WR);
    }
}

int mock_socket(TRI_UNUSED int domain, int type, TRI_UNUSED int protocol)
{
    int pair[2];

    CHECK(0 == socketpair(AF_UNIX, type, 0, pair) && pair[0] < DESCRIPTORS_MAX);
    far_ends[pair[0]] = pair[1];
    return pair[0];
}

int mock_connect_to_us(const void *bytes, size_t length)
{
    CHECK(next_accepted < 0);
    next_accepted = mock_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    mock_deliver(next_accepted, bytes, length);
    return next_accepted;
}

int mock_accept4(TRI_UNUSED int listener, TRI_UNUSED struct sockaddr *address,
                 TRI_UNUSED socklen_t *length, TRI_UNUSED int flags)
{
    const int accepted = next_accepted;

    next_accepted = -1;
    errno = EAGAIN;
    return accepted;
}

int mock_listen(TRI_UNUSED int socket, TRI_UNUSED int backlog)
{
    return 0;
}

int mock_connect(TRI_UNUSED int socket, TRI_UNUSED const struct sockaddr *address,
                 TRI_UNUSED socklen_t length)
{
    return 0;
}

int mock_bind(TRI_UNUSED int socket, TRI_UNUSED const struct sockaddr *address,
              TRI_UNUSED socklen_t length)
{
    return 0;
}

int mock_getsockname(TRI_UNUSED int socket, struct sockaddr *address, socklen_t *length)
{
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(PORT)};

    *length = sizeof(own);
    memcpy(address, &own, sizeof(own));
    return 0;
}

ssize_t mock_sendmsg(int socket, const struct msghdr *message, TRI_UNUSED int flags)
{
    const struct iovec *pieces = message->msg_iov;

    CHECK_EQUAL(message->msg_iovlen, 2);
    if (NULL != mock_on_send) {
        mock_on_send(socket, pieces[0].iov_base, pieces[1].iov_base);
    }
    return (ssize_t) (pieces[0].iov_len + pieces[1].iov_len);
}

int mock_poll(struct pollfd *sockets, nfds_t count, int wait_ms)
{
    const int ready = poll(sockets, count, 0);

    /* The input has nothing more to say, so whoever would wait for ever is hung up on. */
    if (0 == ready && wait_ms < 0) {
        mock_hang_up(sockets->fd);
    } else if (0 == ready) {
        now_ns += (uint64_t) wait_ms * TRI_NS_PER_MS;
    }
    return ready;
}

int mock_close(int descriptor)
{
    if (descriptor < DESCRIPTORS_MAX && 0 != far_ends[descriptor]) {
        close(far_ends[descriptor]);
        far_ends[descriptor] = 0;
    }
    return close(descriptor);
}

int mock_clock_gettime(TRI_UNUSED clockid_t clock, struct timespec *now)
{
    now_ns += TICK_NS;
    *now = (struct timespec){(time_t) (now_ns / SECOND_NS), (long) (now_ns % SECOND_NS)};
    return 0;
}

/* The mock clock lies in the kernel's past, so a real timer would expire at once. */
int mock_timerfd_settime(TRI_UNUSED int timer, TRI_UNUSED int flags,
                         TRI_UNUSED const struct itimerspec *setting,
                         TRI_UNUSED struct itimerspec *old)
{
    return 0;
}

int mock_getentropy(void *buffer, size_t length)
{
    pattern_fill(buffer, length, tokens_made++);
    return 0;
}

int mock_event_base_once(TRI_UNUSED opal_event_base_t *events, TRI_UNUSED int descriptor,
                         TRI_UNUSED short what, TRI_UNUSED event_callback_fn callback,
                         TRI_UNUSED void *argument, TRI_UNUSED const struct timeval *delay)
{
    return 0;
}

opal_event_base_t *mock_opal_progress_thread_init(TRI_UNUSED const char *name)
{
    return opal_sync_event_base;
}

int mock_opal_progress_thread_finalize(TRI_UNUSED const char *name)
{
    return OPAL_SUCCESS;
}
