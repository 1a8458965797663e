/* SPDX-License-Identifier: BSD-3-Clause */
/* What a port will need for a number of peers, and what that leaves of the locked-memory limit. */
#include "btl_openib.h"
#include "opal/mca/common/trident/rma/memlock.h"
#include "ring.h"

enum { PLANNED_PEERS = 32 }; /* whose queues the user's registrations must leave room for */

static size_t own_need(const tri_ib_module_t *module, size_t peers)
{
    size_t need = tri_ib_block_size(sizeof(tri_ib_mailbox_t)) + tri_ib_rings_memory(module, peers);

    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        const tri_ib_class_t *settings = &module->classes[lane];
        const size_t own = tri_ib_peer_receives(settings, &module->limits) * settings->buffer_size;

        need += tri_ib_block_size(tri_ib_lane_memory(settings, &module->limits, peers));
        /* Each peer's own receives are a block, which takes whole pages. */
        need += peers * (tri_ib_block_size(own) - own);
    }
    return need;
}

void tri_ib_forecast(const tri_module_t *core, size_t peers, tri_forecast_t *forecast)
{
    static const char *const names[TRI_IB_LANES][4] = {
        {"shared receives, small", "peers' own receives, small", "send buffers, small",
         "completion queue, small"},
        {"shared receives, large", "peers' own receives, large", "send buffers, large",
         "completion queue, large"}};
    const tri_ib_module_t *module = (const tri_ib_module_t *) core;

    for (size_t i = 0; i < TRI_IB_LANES; i++) {
        const tri_ib_class_t *lane = &module->classes[i];
        const size_t shared = tri_ib_shared_depth(lane, &module->limits, peers);
        const size_t own = peers * tri_ib_peer_receives(lane, &module->limits);

        tri_forecast_add(forecast, names[i][0], shared, lane->buffer_size);
        tri_forecast_add(forecast, names[i][1], own, lane->buffer_size);
        tri_forecast_add(forecast, names[i][2], lane->send_buffers, lane->buffer_size);
        tri_forecast_add(forecast, names[i][3],
                         tri_ib_cq_wanted(lane, &module->limits, shared + own, peers), 0);
    }
    tri_forecast_add(forecast, "queue pairs", TRI_IB_LANES * peers, 0);
    tri_forecast_add(forecast, "eager RDMA rings", tri_min(peers, module->max_rings),
                     tri_ib_rings_memory(module, 1));
}

/* The event thread cannot evict from the cache, so the cache must never take what it will need. */
bool tri_ib_plan_memory(tri_instance_t *instance, tri_ib_module_t *module, size_t port_count)
{
    const size_t kept = own_need(module, PLANNED_PEERS);
    const size_t most = own_need(module, tri_max(PLANNED_PEERS, instance->directory->job_size));
    tri_caps_t *caps = &module->core.caps;

    caps->contexts = tri_memlock_contexts(port_count, most, caps->contexts);
    caps->limits_registration = true;
    caps->registration_budget = tri_memlock_budget(port_count, caps->contexts * kept);
    return tri_memlock_admits(instance, caps->device, own_need(module, 1));
}
