/* SPDX-License-Identifier: BSD-3-Clause */
/* Arriving messages. A transport's calls up are in transport.h. */
#ifndef TRI_RECEIVE_H
#define TRI_RECEIVE_H

#include "../core/types.h"

/* Hands a message to the upper layer, with the context's lock dropped. */
void tri_message_deliver(tri_conn_t *conn, uint8_t tag, const void *message, size_t length);

#endif
