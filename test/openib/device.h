/* SPDX-License-Identifier: BSD-3-Clause */
/* What the cases on an RDMA device share. */
#ifndef TEST_OPENIB_DEVICE_H
#define TEST_OPENIB_DEVICE_H

#include "../../btl_openib/btl_openib.h"
#include "../sim/traffic.h"

extern tri_ib_params_t params;

/* Sets the defaults, for a case to change before it starts the ranks. */
void prepare(unsigned size);

tri_ib_context_t *context_of(unsigned rank);

#endif
