/* SPDX-License-Identifier: BSD-3-Clause */
#include "channel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

enum { SEND_SECONDS = 10 };

static bool wait_for(struct pollfd *sockets, nfds_t count, uint64_t deadline)
{
    for (uint64_t now; (now = tri_now_ns()) < deadline;) {
        if (poll(sockets, count, (int) ((deadline - now) / TRI_NS_PER_MS) + 1) > 0) {
            return true;
        }
    }
    return false;
}

bool channel_wait(const channel_t *first, const channel_t *second, uint64_t deadline)
{
    struct pollfd sockets[] = {{first->socket, POLLIN, 0},
                               {NULL != second ? second->socket : -1, POLLIN, 0}};

    return wait_for(sockets, tri_count_of(sockets), deadline);
}

static bool may_retry(void)
{
    return EAGAIN == errno || EINTR == errno;
}

void channel_send(channel_t *channel, const message_t *message)
{
    const uint64_t deadline = seconds_from_now(SEND_SECONDS);
    struct pollfd room = {channel->socket, POLLOUT, 0};
    uint8_t frame[FRAME_MAX];
    const size_t length = message_encode(message, frame);
    bool is_open = length > 0;

    for (size_t sent = 0; is_open && sent < length;) {
        const ssize_t taken = send(channel->socket, frame + sent, length - sent,
                                   MSG_DONTWAIT | MSG_NOSIGNAL);

        sent += taken > 0 ? (size_t) taken : 0;
        is_open = taken >= 0 || (may_retry() && wait_for(&room, 1, deadline));
    }
    if (!is_open) {
        (void) shutdown(channel->socket, SHUT_RDWR);
    }
}

static bool read_more(channel_t *channel, uint64_t deadline)
{
    const ssize_t got = recv(channel->socket, channel->buffer + channel->held,
                             sizeof(channel->buffer) - channel->held, MSG_DONTWAIT);

    if (got < 0 && may_retry()) {
        return channel_wait(channel, NULL, deadline);
    }
    if (got <= 0) {
        channel->fault = "it closed the connection";
        return false;
    }
    channel->held += (size_t) got;
    return true;
}

bool channel_receive(channel_t *channel, message_t *message, uint64_t deadline)
{
    while (NULL == channel->fault) {
        size_t used = 0;

        switch (message_decode(channel->buffer, channel->held, message, &used)) {
        case DECODED:
            channel->held -= used;
            memmove(channel->buffer, channel->buffer + used, channel->held);
            return true;
        case MALFORMED:
            channel->fault = "it sent something that is no trident-matrix message";
            break;
        case OTHER_VERSION:
            channel->fault = "it speaks another version of the protocol";
            break;
        default:
            if (!read_more(channel, deadline)) {
                return false;
            }
        }
    }
    return false;
}

bool channel_expect(channel_t *channel, message_kind_t kind, message_t *message, uint64_t deadline)
{
    if (!channel_receive(channel, message, deadline)) {
        channel_give_up(channel);
        return false;
    }
    if (kind != message->kind) {
        channel_reject(channel);
    }
    return kind == message->kind;
}

void channel_give_up(channel_t *channel)
{
    if (NULL == channel->fault) {
        channel->fault = "it did not answer in time";
    }
}

void channel_reject(channel_t *channel)
{
    channel->fault = "it sent a message that is not allowed at this point";
}
