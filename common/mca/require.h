/* SPDX-License-Identifier: BSD-3-Clause */
/* require_rdma at start-up: once all our components have had their turn, one must have a device. */
#ifndef TRI_REQUIRE_H
#define TRI_REQUIRE_H

#include "../core/instance.h"

/* Open MPI may unload a component before the verdict, so these keep no pointer to one. */
void tri_require_enrol(const char *name);
void tri_require_judge(const tri_instance_t *instance);

#endif
