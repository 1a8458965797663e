/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory that a port needs, and how it shares a locked-memory limit with the user's buffers.
 * The event thread cannot evict from the registration cache, so the cache must leave it enough.
 */
#include "eager_rdma.h"

enum {
    HALVINGS_MAX = 2,
    FEW_PEERS = 16, /* a job may spawn more, so the plan is for at least this many */
    CONNECTIONS_MIN = 8,
};

static size_t lane_locked_memory(const tri_ib_module_t *module, const tri_ib_class_t *lane,
                                 size_t peers)
{
    const tri_ib_lane_size_t size = tri_ib_lane_size(lane, &module->limits, peers);
    /* Each block of buffers ends in a part of a page. An SRQ's blocks serve several peers. */
    const size_t blocks = lane->shared ? 1 + size.own_receives / lane->dedicated / 4 : 1 + peers;
    const size_t queues = peers * module->qp_bytes
                          + (size.cq_entries + size.srq_entries) * module->entry_bytes;

    return tri_ib_lane_memory(lane, &module->limits, peers) + blocks * tri_ib_block_size(1)
           + queues;
}

static size_t locked_memory(const tri_ib_module_t *module, size_t peers)
{
    size_t need = tri_ib_block_size(TRI_IB_LANES * peers * sizeof(tri_ib_ctrl_t))
                  + tri_ib_rings_memory(module, peers);

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        need += lane_locked_memory(module, &module->classes[lane], peers);
    }
    return need;
}

static void halve_buffers(tri_ib_module_t *module)
{
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_ib_class_halve(&module->classes[lane]);
    }
}

bool tri_ib_budget_admits(const tri_ib_module_t *module)
{
    tri_ib_module_t least = *module;

    for (int i = 0; i < HALVINGS_MAX; i++) {
        halve_buffers(&least);
    }
    return tri_memlock_admits(module->core.component, module->core.caps.name,
                              locked_memory(&least, 1));
}

/* The peers' reserve gets up to a quarter of the share, and all buffers for a few peers a half. */
static void fit_buffers(tri_ib_module_t *module, size_t share)
{
    size_t reserve = 0;

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        reserve += module->classes[lane].dedicated * module->classes[lane].buffer_size;
    }
    if (!module->port.is_iwarp) {
        module->limits.reserved_peers = tri_min(module->limits.reserved_peers, share / 4 / reserve);
    }
    for (int i = 0; i < HALVINGS_MAX && locked_memory(module, FEW_PEERS) > share / 2; i++) {
        halve_buffers(module);
    }
}

/* Returns how many of the peers leave a quarter of the share for the user's buffers. */
static size_t fit_peers(tri_ib_module_t *module, size_t share, size_t peers)
{
    while (peers > CONNECTIONS_MIN && locked_memory(module, peers) > share / 4 * 3) {
        peers -= 1 + peers / 16;
        module->limits.expected_peers = tri_min(module->limits.expected_peers, peers);
    }
    return peers;
}

void tri_ib_budget_plan(tri_ib_module_t *module, size_t port_count)
{
    const tri_runtime_t *runtime = module->core.component->runtime;
    const size_t share = tri_memlock_limit() / port_count;
    const size_t wanted = tri_max(FEW_PEERS, runtime->job_size);
    tri_caps_t *caps = &module->core.caps;

    fit_buffers(module, share);
    const size_t peers = fit_peers(module, share, wanted);
    const size_t kept = locked_memory(module, peers);

    caps->contexts = tri_memlock_contexts(port_count, kept, caps->contexts);
    caps->limits_registration = true;
    caps->registration_budget = tri_memlock_budget(port_count, caps->contexts * kept);
    if (peers < wanted) {
        /* The limit is each process's own, and the core divides this among those of the host. */
        caps->max_peers = tri_min(caps->max_peers,
                                  peers * (runtime->local_peers + 1) * caps->contexts);
    }
}

void tri_ib_queue_sizes(const tri_device_t *core, size_t peers, tri_queue_sizes_t *queue_sizes)
{
    static const char *const names[TRI_IB_LANES][4] = {
        {"shared receives, small", "peers' own receives, small", "send buffers, small",
         "completion queue, small"},
        {"shared receives, large", "peers' own receives, large", "send buffers, large",
         "completion queue, large"}};
    const tri_ib_module_t *module = (const tri_ib_module_t *) core;
    tri_ib_limits_t limits = module->limits;

    limits.expected_peers = peers;
    for (size_t i = 0; i < TRI_IB_LANES; i++) {
        const tri_ib_class_t *lane = &module->classes[i];
        const tri_ib_lane_size_t size = tri_ib_lane_size(lane, &limits, peers);

        tri_queue_sizes_add(queue_sizes, names[i][0], size.shared_receives, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][1], size.own_receives, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][2], lane->send_buffers, lane->buffer_size);
        tri_queue_sizes_add(queue_sizes, names[i][3], size.cq_entries, 0);
    }
    tri_queue_sizes_add(queue_sizes, "queue pairs", TRI_IB_LANES * peers, 0);
    tri_queue_sizes_add(queue_sizes, "eager RDMA rings", tri_min(peers, module->max_rings),
                        tri_ib_rings_memory(module, 1));
}
