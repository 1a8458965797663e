/* SPDX-License-Identifier: BSD-3-Clause */
/* What we know of a peer's life, and the knocks at its beacon that find out. */
#ifndef TRI_PULSE_H
#define TRI_PULSE_H

#include "../core/types.h"

enum { TRI_KNOCKS_MAX = 32 };

/* It takes two, so that a goodbye that the peer sent before it exited is read first. */
enum { TRI_REFUSALS_THAT_KILL = 2 };

typedef enum tri_knock_stage { TRI_KNOCK_NONE, TRI_KNOCK_QUEUED, TRI_KNOCK_MADE } tri_knock_stage_t;

/* Of a connection on the message lane. Time is counted in the vigil's sweeps. */
typedef struct tri_pulse {
    tri_beacon_address_t beacon; /* no port if the peer is not watched */
    uint8_t stage;               /* tri_knock_stage_t */
    uint8_t quiet;               /* since the last sign of life */
    uint8_t unanswered;          /* spent knocking in vain */
    uint8_t gone;                /* since it left or failed */
    uint8_t misses;              /* knocks in a row that failed */
    uint8_t refusals;
    bool is_trusted;  /* silence means death, not a firewall */
    bool had_ended;   /* before we sent it anything */
    int16_t error;    /* of the last knock */
    uint32_t signs;   /* the sum of the offsets that only the peer moves, at the last sweep */
    uint32_t vouched; /* the path was whole after this much was sent */
    tri_conn_t *next_queued;
} tri_pulse_t;

typedef struct tri_knock {
    tri_conn_t *conn;
    int socket;
    bool is_first; /* made before we connected */
    uint32_t sent;
    uint64_t deadline;
} tri_knock_t;

/* A context's. All zeroes is empty. */
typedef struct tri_knocks {
    size_t count;
    tri_conn_t *first_queued;
    tri_conn_t *last_queued;
    tri_knock_t made[TRI_KNOCKS_MAX];
} tri_knocks_t;

/* Knocks now, or when there is room, unless a knock is under way. */
void tri_pulse_take(tri_conn_t *conn);

/* Notes the knocks that have ended in their connections' pulses, and makes those that waited. */
void tri_knocks_advance(tri_knocks_t *knocks);
void tri_knocks_destroy(tri_knocks_t *knocks);

/* The peer has shown that it lives. */
static inline void tri_pulse_revive(tri_pulse_t *pulse)
{
    pulse->quiet = pulse->unanswered = pulse->misses = pulse->refusals = 0;
    pulse->error = 0;
}

#endif
