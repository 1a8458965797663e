/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * To look up a dynamic window's region on another host, osc/rdma of Open MPI 4.1.4 takes a lock
 * exclusively, reads the count behind it, and then asks for the same lock shared, for ever. The
 * first grant covers the second, so once we have seen that very sequence we answer it ourselves.
 *
 * The user's data cannot be mistaken for that lock: the sequence includes an atomic that fetches
 * nothing, and 4.1 keeps those for its own state.
 */
#ifndef TRI_RELOCK_H
#define TRI_RELOCK_H

#include "../rma/rma.h"

/* Follows the calling thread's gets and atomics. Call note once one has been accepted. */
void tri_relock_note(const tri_rma_request_t *request);

/* Whether the atomic is complete without being sent. */
bool tri_relock_answers(const tri_rma_request_t *request);

#endif
