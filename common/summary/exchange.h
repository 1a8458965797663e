/* SPDX-License-Identifier: BSD-3-Clause */
/* The job's report under MPI: each rank publishes its summary at finalize, and rank 0 prints. */
#ifndef TRI_EXCHANGE_H
#define TRI_EXCHANGE_H

#include "../core/instance.h"

/* Has the instance's directory take part. The report comes when the first directory leaves. */
void tri_exchange_join(tri_instance_t *instance, tri_instance_t **running);

#endif
