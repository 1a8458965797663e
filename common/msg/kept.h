/* SPDX-License-Identifier: BSD-3-Clause */
/* Records that arrived while no thread was in MPI, kept in order for the next one that is. */
#ifndef TRI_KEPT_H
#define TRI_KEPT_H

#include "../core/types.h"

/* A context that keeps this much sends no new acks, so each peer stops within its flow window. Our
 * threads also stop polling it, unless buffered sends of our own need the peers' acks. One peer
 * alone meets its reorder window long before. */
#define TRI_KEPT_LIMIT (32 * TRI_MIB)

/* All zeroes is an empty queue. */
typedef struct tri_kept {
    struct tri_kept_record *first;
    struct tri_kept_record *last;
    size_t bytes;
} tri_kept_t;

/* Fails the connection without memory. */
void tri_kept_add(tri_conn_t *conn, tri_record_header_t header, const void *body);

/* For a thread in MPI. Drops the lock around each message, and returns the number of records. */
int tri_kept_dispatch(tri_context_t *context);

void tri_kept_destroy(tri_kept_t *kept);

TRI_INLINE bool tri_kept_is_full(const tri_kept_t *kept)
{
    return kept->bytes >= TRI_KEPT_LIMIT;
}

#endif
