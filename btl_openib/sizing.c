/* SPDX-License-Identifier: BSD-3-Clause */
#include "sizing.h"

/* Fewer would leave no slot for data beside a grant and a read. */
enum { SEND_LIMIT_MIN = 8 };

static size_t log2_of(size_t count)
{
    return count > 1 ? (size_t) (63 - __builtin_clzll(count)) : 0;
}

size_t tri_ib_shared_depth(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    /* The other halves are for peers' reserves, and for sends. */
    const size_t queue_cap = limits->retries_unready ? limits->max_srq_wr : limits->max_srq_wr / 2;
    const size_t device_cap = tri_min(queue_cap, limits->max_cqe / 2);
    const size_t wanted = lane->rd_num + log2_of(peers) * lane->rd_per_peer;

    return lane->shared ? tri_max(1, tri_min(wanted, tri_min(lane->rd_max, device_cap))) : 0;
}

size_t tri_ib_peer_receives(const tri_ib_class_t *lane, const tri_ib_limits_t *limits)
{
    if (!lane->shared) {
        return lane->peer_depth;
    }
    return limits->retries_unready ? 0 : lane->reserve;
}

size_t tri_ib_cq_wanted(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t receives,
                        size_t peers)
{
    return tri_min(tri_max(lane->cq_size, receives + peers * TRI_IB_SEND_DEPTH), limits->max_cqe);
}

size_t tri_ib_send_limit(size_t cq_size, size_t receives, size_t peers, size_t before)
{
    const size_t room = cq_size > receives ? cq_size - receives : 0;
    const size_t wanted = peers * TRI_IB_SEND_DEPTH;
    /* When the queue binds, half of it stays free for later peers' receives. */
    const size_t limit = tri_max(before, wanted <= room ? wanted : tri_min(room, cq_size / 2));

    return limit <= room && limit >= SEND_LIMIT_MIN ? limit : 0;
}

size_t tri_ib_lane_memory(const tri_ib_class_t *lane, const tri_ib_limits_t *limits, size_t peers)
{
    const size_t receives = tri_ib_shared_depth(lane, limits, peers)
                            + peers * tri_ib_peer_receives(lane, limits);
    return (receives + lane->send_buffers) * lane->buffer_size;
}
