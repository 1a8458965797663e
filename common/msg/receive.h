/* SPDX-License-Identifier: BSD-3-Clause */
/* Arriving packets: checked whole, then dispatched record by record. */
#ifndef TRI_RECEIVE_H
#define TRI_RECEIVE_H

#include "../core/types.h"

/* Acts on a record that has been checked. Its body follows it. */
void tri_record_dispatch(tri_conn_t *conn, const tri_record_header_t *record);

#endif
