/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether a failure comes from something that this rank lacks, or from a peer's exit. */
#ifndef TRI_DIAGNOSIS_H
#define TRI_DIAGNOSIS_H

#include "../core/types.h"

/* Each returns the remedy. If it finds the cause, it puts that before the symptom in `cause`. */
const char *tri_diagnose_context_failure(const tri_context_t *context, char *cause, size_t size);

/* If the peer has just ended, this waits a few seconds for the launcher to end us too. After an
 * MPI_Abort or a crash, the launcher's message is then the only one. Hold no lock. */
const char *tri_diagnose_conn_failure(const tri_conn_t *conn, char *cause, size_t size);

#endif
