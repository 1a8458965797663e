/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a failure comes from something that this rank lacks, or from a peer's exit. */
#ifndef TRI_DIAGNOSIS_H
#define TRI_DIAGNOSIS_H

#include "../core/types.h"
#include "../util/shortage.h"

/* For a library that got ENOMEM from a device. Fills in the shortage either way. */
TRI_API bool tri_lacks_locked_memory(tri_shortage_t *shortage);

/* For a shortage that keeps the library from making a connection, when it does not say whose. The
 * peer would wait for ever, so this ends the job. Hold the context. */
TRI_API TRI_COLD void tri_end_for_shortage(tri_context_t *context, const tri_shortage_t *shortage);

/* Each returns the remedy. If it finds the cause, it puts that before the symptom in `cause`. */
const char *tri_diagnose_context_failure(const tri_context_t *context, char *cause, size_t size);

/* If the peer has just ended, this waits a few seconds for the launcher to end us too. After an
 * MPI_Abort or a crash, the launcher's message is then the only one. Hold no lock. */
const char *tri_diagnose_conn_failure(const tri_conn_t *conn, char *cause, size_t size);

#endif
