/* SPDX-License-Identifier: BSD-3-Clause */
/* Finalize: nothing in Open MPI waits for a BTL's queues, so we do. */
#ifndef TRI_DRAIN_H
#define TRI_DRAIN_H

#include "../core/types.h"

/* Posts what is queued and says goodbye to each connected peer, within the drain timeout. Only the
 * first call does anything. */
void tri_drain(tri_instance_t *instance);

#endif
