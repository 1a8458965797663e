/* SPDX-License-Identifier: BSD-3-Clause */
/* Coalescing: many records in one packet. */
#ifndef TRI_BATCH_H
#define TRI_BATCH_H

#include "../core/conn.h"

/* Replaces the run of small records at the head of the backlog, if any, with one batch. */
void tri_batch_gather(tri_conn_t *conn);

/* Queues one of the core's own records where it will be posted from, and returns its body to be
 * filled. NULL if it is too large for that, or without memory. */
void *tri_batch_append(tri_conn_t *conn, tri_record_kind_t kind, size_t size);

#endif
