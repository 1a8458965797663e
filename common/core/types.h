/* SPDX-License-Identifier: BSD-3-Clause */
/* The core's objects, named once so that they can point at each other. */
#ifndef TRI_TYPES_H
#define TRI_TYPES_H

#include "../compat/ompi.h"
#include "../util/arena.h"
#include "../util/map.h"
#include "../util/rota.h"
#include "../wire.h"

typedef struct tri_instance tri_instance_t;        /* one process's run of one component */
typedef struct tri_module tri_module_t;            /* one port, domain or provider instance */
typedef struct tri_context tri_context_t;          /* one polled set of queues in a module */
typedef struct mca_btl_base_endpoint_t tri_peer_t; /* a remote rank, as one module sees it */
typedef struct tri_conn tri_conn_t;                /* a peer's path for one context and lane */
typedef struct tri_op tri_op_t;                    /* a record, batch, put, get or atomic */
typedef struct tri_reorder tri_reorder_t;          /* the bound on overtaking for one process */
typedef struct tri_transport tri_transport_t;

typedef enum tri_status {
    TRI_OK,
    TRI_AGAIN,  /* no room now; nothing was taken */
    TRI_FAILED, /* nothing was taken; the connection, if there is one, has been failed */
} tri_status_t;

typedef enum tri_lane {
    TRI_LANE_MESSAGES,
    TRI_LANE_BULK, /* large fragments and RDMA, on transports that separate them */
} tri_lane_t;

typedef enum tri_reach {
    TRI_REACH_NONE,
    TRI_REACH_MESSAGES, /* put and get must go over messages */
    TRI_REACH_ALL,
} tri_reach_t;

TRI_INLINE const char *tri_medium_name(tri_medium_t medium)
{
    return TRI_MEDIUM_TCP == medium ? "TCP" : TRI_MEDIUM_RDMA == medium ? "RDMA" : "shared memory";
}

/* Registered memory. */
typedef struct tri_mr {
    void *handle;     /* the transport's */
    void *descriptor; /* the transport's, for local use of the memory */
    uint8_t rkey[TRI_RKEY_MAX];
} tri_mr_t;

/* Memory that two processes on a host both map. */
typedef struct tri_shared {
    void *base;
    void *handle; /* the transport's */
} tri_shared_t;

#endif
