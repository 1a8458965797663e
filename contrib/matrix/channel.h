/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages over a stream socket. Every wait has a deadline, on the clock of tri_now_ns. */
#ifndef MATRIX_CHANNEL_H
#define MATRIX_CHANNEL_H

#include "message.h"

#define NO_WAIT UINT64_C(0)

/* How late the other side may be with what it owes: it may have to end a child first. */
enum { GRACE_SECONDS = 20 };

typedef struct channel {
    int socket;
    const char *fault; /* why nothing more will arrive, or NULL */
    size_t held;
    uint8_t buffer[FRAME_MAX];
} channel_t;

static inline uint64_t seconds_to_ns(size_t seconds)
{
    return seconds * 1000 * TRI_NS_PER_MS;
}

static inline uint64_t seconds_from_now(size_t seconds)
{
    return tri_now_ns() + seconds_to_ns(seconds);
}

/* A failure shows at the next receive, after what the other end had sent. */
void channel_send(channel_t *channel, const message_t *message);

/* False at the deadline, or with the fault set. */
bool channel_receive(channel_t *channel, message_t *message, uint64_t deadline);

/* The same, but silence and any other kind are faults too. */
bool channel_expect(channel_t *channel, message_kind_t kind, message_t *message, uint64_t deadline);

/* Sleeps until either has bytes to read. The second may be NULL. False at the deadline. */
bool channel_wait(const channel_t *first, const channel_t *second, uint64_t deadline);

/* For a message that the protocol does not allow here. */
void channel_reject(channel_t *channel);

/* For silence. An earlier fault stands. */
void channel_give_up(channel_t *channel);

#endif
