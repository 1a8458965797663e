/* SPDX-License-Identifier: BSD-3-Clause */
#include "module.h"

#include "../msg/drain.h"
#include "../msg/send.h"
#include "../rma/cache.h"
#include "../rma/region.h"
#include "../rma/rma.h"
#include "../transport.h"
#include "opal/mca/btl/base/base.h"
#include "peer.h"

/* Each beats the host's btl/tcp (100) and yields to its btl/sm (65536). */
static const struct {
    uint32_t exclusivity;
    uint32_t latency_us;
    uint32_t bandwidth;
} by_medium[] = {
    [TRI_MEDIUM_TCP] = {256, 50, 1000},
    [TRI_MEDIUM_RDMA] = {MCA_BTL_EXCLUSIVITY_DEFAULT + 256, 2, 25000},
    [TRI_MEDIUM_MEMORY] = {2 * MCA_BTL_EXCLUSIVITY_DEFAULT, 1, 80000},
};

static size_t or_default(size_t setting, size_t fallback)
{
    return 0 != setting ? setting : fallback;
}

/* Open MPI once took "send" for granted, so old site files leave it out, as in 310. Only put with
 * get, and with no flag about sends, asks for a module that serves windows alone. */
static bool are_for_windows_alone(size_t flags)
{
    const size_t sends = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_NEED_ACK | MCA_BTL_FLAGS_NEED_CSUM;

    return MCA_BTL_FLAGS_RDMA == (flags & (sends | MCA_BTL_FLAGS_RDMA));
}

static void set_rank(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    const tri_medium_t medium = module->caps.medium;
    const size_t bandwidth = or_default(module->caps.bandwidth, by_medium[medium].bandwidth);
    const size_t exclusivity = by_medium[medium].exclusivity;

    module->is_for_windows_alone = are_for_windows_alone(settings->flags);
    module->exclusivity = or_default(settings->exclusivity,
                                     exclusivity + module->transport->precedence);
    /* ob1 crashes on a peer to which no BTL sends, so such a module is its last resort. */
    btl->btl_exclusivity = module->is_for_windows_alone ? MCA_BTL_EXCLUSIVITY_LOW
                                                        : module->exclusivity;
    btl->btl_latency = or_default(settings->latency, by_medium[medium].latency_us);
    btl->btl_bandwidth = or_default(settings->bandwidth, bandwidth);
}

static void set_message_limits(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    tri_caps_t *caps = &module->caps;
    const size_t body = tri_module_max_body(module);
    const size_t fragment = or_default(caps->fragment_size, body);

    btl->btl_eager_limit = tri_min(or_default(settings->eager_limit, caps->eager_limit), body);
    btl->btl_max_send_size = tri_min(or_default(settings->max_send_size, fragment), body);
    btl->btl_rndv_eager_limit = tri_min(
        or_default(settings->rndv_eager_limit, btl->btl_max_send_size), btl->btl_eager_limit);

    const size_t message_lane = or_default(caps->lane_packet, caps->max_packet);
    caps->inject_size = tri_min(tri_min(caps->inject_size, TRI_INJECT_MAX), message_lane);
    caps->batch_size = 0 != settings->coalesce_limit ? tri_min(caps->batch_size, message_lane) : 0;
    /* Holding a message pays only if another fits beside it. */
    module->batch_limit = tri_min(settings->coalesce_limit, caps->batch_size / 2);
    module->hold_limit = caps->packets_are_cheap ? 0 : module->batch_limit;
    module->handover_window = settings->handover_window;
}

static void set_rma_limits(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;
    tri_caps_t *caps = &module->caps;
    /* Several libraries count the bytes of one transfer in an int. */
    const size_t limit = tri_min(or_default(caps->max_rma, SIZE_MAX), 1024 * TRI_MIB);

    /* Over messages, put and get cost one more copy than fragments do. */
    caps->min_rdma_size = or_default(settings->min_rdma_size, caps->can_put || caps->can_get
                                                                  ? caps->min_rdma_size
                                                                  : SIZE_MAX / 2);
    caps->can_put = caps->can_put && !settings->software_rma;
    caps->can_get = caps->can_get && !settings->software_rma;
    module->may_prefer_gets = 0 == settings->min_rdma_size && caps->can_get
                              && !caps->rma_needs_target;
    btl->btl_put_limit = tri_min(or_default(settings->put_limit, limit), limit);
    btl->btl_get_limit = tri_min(or_default(settings->get_limit, limit), limit);
    btl->btl_registration_handle_size = sizeof(mca_btl_base_registration_handle_t);

    /* ob1 sizes its puts by the fragment size alone. */
    btl->btl_rdma_pipeline_frag_size = tri_min(
        or_default(settings->rdma_pipeline_frag_size, 4 * TRI_MIB), btl->btl_put_limit);
    btl->btl_rdma_pipeline_send_length = or_default(settings->rdma_pipeline_send_length,
                                                    btl->btl_eager_limit);
    btl->btl_min_rdma_pipeline_size = tri_max(settings->min_rdma_pipeline_size,
                                              caps->min_rdma_size);
}

static void set_atomics(tri_module_t *module, const tri_settings_t *settings)
{
    const uint32_t needed = 1U << TRI_ATOMIC_CSWAP;
    tri_caps_t *caps = &module->caps;
    const bool has_atomics = (caps->atomics64 & needed) && tri_module_registers_regions(module);

    caps->atomics64 = has_atomics && !settings->software_atomics ? caps->atomics64 : 0;
    caps->atomics32 = 0 != caps->atomics64 && (caps->atomics32 & needed) ? caps->atomics32 : 0;
}

static void set_contexts(tri_module_t *module)
{
    const bool fits_invitation = module->context->address_length <= tri_module_max_body(module);

    module->caps.contexts = fits_invitation ? tri_max(1, module->caps.contexts) : 1;
    atomic_store(&module->contexts[0], module->context);
    atomic_store(&module->context_span, 1);
}

static int register_error_callback(mca_btl_base_module_t *btl,
                                   mca_btl_base_module_error_cb_fn_t callback)
{
    tri_module_of(btl)->error_callback = callback;
    return OPAL_SUCCESS;
}

/* All modules drain together: a peer may be waiting on any of them. */
static int finalize(mca_btl_base_module_t *btl)
{
    tri_instance_t *instance = tri_module_of(btl)->instance;

    if (NULL != instance->directory->leave) {
        instance->directory->leave(instance->directory);
    }
    tri_drain(instance);
    tri_instance_remove_module(instance, tri_module_of(btl));
    return OPAL_SUCCESS;
}

static void set_entry_points(tri_module_t *module, const tri_settings_t *settings)
{
    mca_btl_base_module_t *btl = &module->btl;

    btl->btl_component = module->instance->component;
    btl->btl_flags = MCA_BTL_FLAGS_SEND
                     | ((uint32_t) settings->flags
                        & (MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA));
    if (btl->btl_flags & MCA_BTL_FLAGS_RDMA) {
        btl->btl_flags |= TRI_BTL_FLAG_REMOTE_COMPLETION;
    }
    btl->btl_add_procs = tri_btl_add_procs;
    btl->btl_del_procs = tri_btl_del_procs;
    btl->btl_register_error = register_error_callback;
    btl->btl_finalize = finalize;
    btl->btl_dump = mca_btl_base_dump;
    btl->btl_put = tri_btl_put;
    btl->btl_get = tri_btl_get;
    btl->btl_register_mem = tri_btl_register_mem;
    btl->btl_deregister_mem = tri_btl_deregister_mem;
    tri_send_set_entry_points(btl);
}

bool tri_module_init(tri_module_t *module, tri_instance_t *instance)
{
    module->instance = instance;
    OBJ_CONSTRUCT(&module->lock, opal_mutex_t);
    set_rank(module, &instance->settings);
    set_message_limits(module, &instance->settings);
    set_rma_limits(module, &instance->settings);
    set_atomics(module, &instance->settings);
    set_contexts(module);
    set_entry_points(module, &instance->settings);
    (void) mca_btl_base_param_verify(&module->btl);

    /* Now, while no thread of ours is busy: the cache patches munmap, and cannot stop other threads
     * from running it meanwhile. Without a cache, put and get go over messages. */
    const tri_caps_t *caps = &module->caps;
    const bool registers = caps->needs_registered_buffers || tri_module_registers_regions(module);
    const bool usable = !registers || tri_cache_open(module) || !caps->needs_registered_buffers;
    tri_context_init(module->context, module, 0);
    return usable;
}

void tri_module_close(tri_module_t *module)
{
    tri_beacon_close(&module->beacon);
    module->transport->stop(module);
    tri_regions_close(module);
    TRI_FOR_EACH_CONTEXT (context, module) {
        tri_context_destroy(context);
    }
    tri_peers_destroy(module);
    tri_cache_close(module);
    OBJ_DESTRUCT(&module->lock);
    module->transport->close(module);
}

uint8_t tri_module_id(const tri_module_t *module, unsigned index)
{
    return (uint8_t) (1 + module->transport->precedence * TRI_MAX_MODULES + index);
}

/* The module's lock is taken even without threads in MPI, since the service thread takes it too. */
void tri_module_guard(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        opal_mutex_lock(&module->lock);
    } else {
        tri_context_lock(module->context);
    }
}

void tri_module_unguard(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        opal_mutex_unlock(&module->lock);
    } else {
        tri_context_unlock(module->context);
    }
}

void tri_module_guard_within(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        tri_module_guard(module);
    }
}

void tri_module_unguard_within(tri_module_t *module)
{
    if (module->caps.contexts > 1) {
        tri_module_unguard(module);
    }
}
