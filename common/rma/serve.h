/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics carried over messages: the target's side. It checks the key and the bounds.
 */
#ifndef TRI_SERVE_H
#define TRI_SERVE_H

#include "../core/op.h"

void tri_serve_chunk(tri_conn_t *conn, const tri_rma_header_t *request, bool is_put);
void tri_serve_put_back(tri_conn_t *conn, const tri_put_back_t *request);

/* May drop the context's lock. */
void tri_serve_atomic(tri_conn_t *conn, const tri_rma_header_t *request,
                      const tri_atomic_t *atomic);

/* Performs an operation on our own memory with the CPU, and returns its status. */
int tri_serve_own(const tri_rma_t *rma);

#endif
