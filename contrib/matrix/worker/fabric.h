/* SPDX-License-Identifier: BSD-3-Clause */
/* A worker's run of the real component, in a job of two ranks: the client and the server. */
#ifndef MATRIX_FABRIC_H
#define MATRIX_FABRIC_H

#include "worker.h"

typedef struct fabric {
    tri_component_t *component;
    tri_module_t *module; /* once they have met, the one that reaches the other side */
    mca_btl_base_module_t *btl;
    tri_peer_t *peer;
    opal_proc_t *peer_proc;
} fabric_t;

extern fabric_t fabric;

/* Concludes if the component will not run on the match. */
void fabric_open(const assignment_t *given);

/* Exchanges addresses, and finds the path. */
void fabric_meet(void);

/* Yields the processor if nothing happened: both sides may share one. */
void fabric_progress(void);

/* Fails the case on an error code of OPAL's. */
void fabric_require(const char *what, int rc);

/* Whether a BTL call wants to be repeated, for which this makes progress. Fails on an error. */
bool fabric_must_repeat(const char *call, int rc);

void fabric_barrier(void);
void fabric_close(void);

#endif
