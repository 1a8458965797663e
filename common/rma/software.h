/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics carried over messages: the origin's side, and the records. */
#ifndef TRI_SOFTWARE_H
#define TRI_SOFTWARE_H

#include "../core/op.h"

/* Its connection is the peer's message lane. A small one that may be held can share a packet. */
void tri_software_start(tri_rma_t *rma, bool may_hold);

/* Queues a record with `length` bytes behind its header, for progress to post. Returns the
 * connection that holds it. Without memory, fails `conn` and returns that. */
tri_conn_t *tri_software_queue(tri_conn_t *conn, tri_record_kind_t kind,
                               const tri_rma_header_t *header, const void *data, size_t length);

/* The same for data that may be on an accelerator. */
tri_conn_t *tri_software_queue_data(tri_conn_t *conn, tri_record_kind_t kind,
                                    const tri_rma_header_t *header, const void *data, size_t length,
                                    bool on_accelerator);

/* Fails the connection, since an accelerator has refused a copy that it needed. */
TRI_COLD void tri_software_fail_copy(tri_conn_t *conn);

/* Where a transport has put but no get, a put from the target saves both copies. */
bool tri_software_can_put_back(const tri_conn_t *conn);

bool tri_software_record_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_software_receive(tri_conn_t *conn, const tri_record_header_t *record);

bool tri_software_is_under_way(const tri_conn_t *conn);

/* Fails the transfers to a peer that one of its connections can no longer serve. */
void tri_software_abandon(const tri_conn_t *conn);

#endif
