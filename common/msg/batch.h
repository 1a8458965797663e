/* SPDX-License-Identifier: BSD-3-Clause */
/* Coalescing: many records in one packet. */
#ifndef TRI_BATCH_H
#define TRI_BATCH_H

#include "../core/conn.h"

/* Replaces the run of small records at the head of the backlog, if any, with one batch. */
void tri_batch_gather(tri_conn_t *conn);

#endif
