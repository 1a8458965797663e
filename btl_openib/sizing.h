/* SPDX-License-Identifier: BSD-3-Clause */
/* How large the queues are for a number of peers. Arithmetic only, so tests and tools can ask. */
#ifndef TRI_IB_SIZING_H
#define TRI_IB_SIZING_H

#include "opal/mca/common/trident/util/base.h"

enum {
    TRI_IB_LANES = 2,
    TRI_IB_SEND_DEPTH = 64,     /* of each queue pair */
    TRI_IB_RTR_POSTS = 2,       /* send queue and CQ entries for RTR, not counted as sends */
    TRI_IB_PLANNED_PEERS = 512, /* the most that a lane's first queues and its reserve are for */
};

/* One lane's settings. */
typedef struct tri_ib_class {
    size_t buffer_size;
    bool shared;        /* otherwise each peer has a receive queue of its own */
    size_t rd_num;      /* shared receives for one peer */
    size_t rd_per_peer; /* more for each doubling of the peers */
    size_t rd_max;
    size_t peer_depth;   /* of the first peers' own queues */
    size_t dedicated;    /* credits that a peer always has */
    size_t send_buffers; /* beyond these, a peer gets one at a time */
    size_t cq_size;
} tri_ib_class_t;

/* What the device, the job and the locked-memory limit allow. */
typedef struct tri_ib_limits {
    size_t max_srq_wr;
    size_t max_cqe;
    size_t expected_peers;
    /* The peers for whose dedicated credits an SRQ has receives. If the others all send to a busy
     * rank, the device has to repeat their sends. SIZE_MAX where it cannot. */
    size_t reserved_peers;
} tri_ib_limits_t;

/* A completion queue and its SRQ. Neither is ever resized. */
typedef struct tri_ib_group_size {
    unsigned ordinal; /* in its lane, from 1; 0 for the group before the first */
    size_t earlier;   /* QPs that the lane's earlier groups hold */
    size_t qps;       /* 0 if the device's queues are too small for one */
    size_t reserves;  /* of those QPs, how many have receives for their dedicated credits */
    size_t receives;
    size_t sends; /* that may be outstanding */
    size_t entries;
} tri_ib_group_size_t;

/* rd_num + log2(peers) * rd_per_peer, within rd_max and the device's limits. */
size_t tri_ib_shared_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers);

/* The part of that which one group has. */
size_t tri_ib_group_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                          const tri_ib_group_size_t *group, size_t peers);

/* The credits that a new peer has to itself, when the lane has this many with it. */
size_t tri_ib_dedicated(const tri_ib_class_t *lane, size_t peers);

tri_ib_group_size_t tri_ib_group_after(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                                       const tri_ib_group_size_t *previous);

/* What a lane has with this many peers connected. */
typedef struct tri_ib_lane_size {
    size_t shared_receives;
    size_t own_receives;
    size_t cq_entries;
    size_t srq_entries;
} tri_ib_lane_size_t;

tri_ib_lane_size_t tri_ib_lane_size(const tri_ib_class_t *lane, const tri_ib_limits_t *limits,
                                    size_t peers);

/* Bytes that a lane registers for this many peers. */
size_t tri_ib_lane_memory(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers);

/* Halves the buffers that the peers share. */
void tri_ib_class_halve(tri_ib_class_t *lane);

#endif
