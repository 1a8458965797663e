/* SPDX-License-Identifier: BSD-3-Clause */
/* Put and get carried over messages. The target checks the key and the bounds. */
#ifndef TRI_SOFTWARE_H
#define TRI_SOFTWARE_H

#include "../core/op.h"

/* The connection is the peer's message lane. */
void tri_software_start(tri_conn_t *conn, tri_rma_t *rma);

bool tri_software_record_is_valid(const tri_module_t *module, const tri_record_header_t *record);
void tri_software_receive(tri_conn_t *conn, const tri_record_header_t *record);

bool tri_software_is_under_way(const tri_conn_t *conn);

/* Fails the transfers to a peer that one of its connections can no longer serve. */
void tri_software_abandon(const tri_conn_t *conn);

#endif
