/* SPDX-License-Identifier: BSD-3-Clause */
/* Coalescing: many records in one packet. */
#ifndef TRI_BATCH_H
#define TRI_BATCH_H

#include "../core/conn.h"

/* Replaces the run of small records at the head of the backlog, if any, with one batch. */
void tri_batch_gather(tri_conn_t *conn);

/* The length of the run of small records that starts with this one. */
size_t tri_batch_run_length(tri_op_t *first);

/* An empty batch with room for records of this total length, or NULL without memory. */
tri_op_t *tri_batch_make(tri_conn_t *conn, size_t length);

/* Copies a sealed record to the end of a batch that has room for it. */
void tri_batch_add(tri_op_t *batch, const tri_op_t *op);

/* Moves the record at the head of the backlog from unregistered memory to a batch. Returns false if
 * no registered buffer is free. */
TRI_COLD bool tri_batch_register_head(tri_conn_t *conn);

/* Queues one of the core's own records where it will be posted from, and returns its body to be
 * filled. NULL if it is too large for that, or without memory. */
void *tri_batch_append(tri_conn_t *conn, tri_record_kind_t kind, size_t size);

#endif
