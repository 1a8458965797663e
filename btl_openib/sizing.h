/* SPDX-License-Identifier: BSD-3-Clause */
/* How large the queues are for a number of peers. Arithmetic only, so tests and tools can ask. */
#ifndef TRI_IB_SIZING_H
#define TRI_IB_SIZING_H

#include "opal/mca/common/trident/util/base.h"

enum {
    TRI_IB_LANES = 2,
    TRI_IB_SEND_DEPTH = 64, /* of each queue pair */
};

/* One lane's settings. */
typedef struct tri_ib_class {
    size_t buffer_size;
    bool shared;        /* otherwise each peer has a receive queue of its own */
    size_t rd_num;      /* shared receives for one peer */
    size_t rd_per_peer; /* more for each doubling of the peers */
    size_t rd_max;
    size_t peer_depth;   /* of a peer's own queue */
    size_t dedicated;    /* shared receives kept for each peer, where a sender cannot retry */
    size_t send_buffers; /* beyond these, a peer gets one at a time */
    size_t cq_size;
} tri_ib_class_t;

/* What the device allows. */
typedef struct tri_ib_limits {
    size_t max_srq_wr;
    size_t max_cqe;
    bool retries_unready; /* a send that finds no receive is repeated, rather than fatal */
} tri_ib_limits_t;

/* rd_num + log2(peers) * rd_per_peer, within rd_max and the device's limits. */
size_t tri_ib_shared_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers);

/* Receives that each peer has to itself. */
size_t tri_ib_peer_receives(const tri_ib_class_t *lane, const tri_ib_limits_t *limits);

/* The completion queue to ask for, for these receives and the sends of this many peers. */
size_t tri_ib_cq_wanted(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t receives,
                        size_t peers);

/* Sends that may be outstanding on a completion queue of the size obtained. Never below `before`,
 * as that many may be under way. Returns 0 if the queue cannot hold them beside the receives. */
size_t tri_ib_send_limit(size_t cq_size, size_t receives, size_t peers, size_t before);

/* Bytes that a lane registers for this many peers. */
size_t tri_ib_lane_memory(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers);

#endif
