/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Stands in for libibverbs and librdmacm, as far as a handshake goes. Each object is an allocation,
 * so that the sanitizers see one that is leaked, or used after it is destroyed. No data moves.
 */
#ifndef FUZZ_VERBS_DEVICE_H
#define FUZZ_VERBS_DEVICE_H

#include "../../btl_openib/btl_openib.h"

typedef struct device_config {
    const tri_ib_params_t *params;
    bool is_iwarp;
    bool has_srq;
} device_config_t;

/* For world_start, with a device_config_t. Opens btl_openib's module on the device. */
void device_open_modules(tri_component_t *component, const void *argument);

/* Has the context serve one event of rdmacm. Without an id, it is a request on a new one. */
void device_serve_event(tri_ib_context_t *context, enum rdma_cm_event_type type,
                        struct rdma_cm_id *id, const void *private_data, size_t length);

/* Calls of rdma_accept, and of rdma_reject with a reason. */
extern unsigned device_answers;

#endif
