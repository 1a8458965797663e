/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The vigil: tells a dead peer or path from a peer that is merely slow.
 *
 * Progress sweeps a context's connections 30 times in peer_timeout. It knocks at the beacon of each
 * peer that has been silent for a while and that we may be waiting for. Time counts only while we
 * progress, so neither a long computation nor a suspended job ages anyone.
 */
#ifndef TRI_VIGIL_H
#define TRI_VIGIL_H

#include "pulse.h"

/* Polls between two looks at the clock. */
enum { TRI_VIGIL_POLLS = 16 };

/* A context's. All zeroes is one that watches nobody yet. */
typedef struct tri_vigil {
    uint64_t period; /* between sweeps */
    uint64_t last_look;
    uint64_t last_sweep;
    char *suspicion; /* an error that named no peer */
    unsigned suspicion_age;
    tri_knocks_t knocks;
} tri_vigil_t;

/* Starts to watch the peer of a connection on the message lane. */
void tri_vigil_watch(tri_conn_t *conn, const tri_beacon_address_t *beacon, bool is_trusted);

void tri_vigil_keep(tri_context_t *context);
void tri_vigil_destroy(tri_vigil_t *vigil);

#endif
