/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Opening a window's memory. Its owner decides who does its atomics, one device or the CPU, and
 * says so in the handle. A rank that cannot reach that device has the owner ask it.
 */
#include "../core/peer.h"
#include "../transport.h"
#include "opal/runtime/opal_progress.h"

static unsigned bit_of(const tri_module_t *module)
{
    return 1U << module->index;
}

/* Some transports move a peer's RDMA only while we poll, and give no sign that it has begun. */
static void keep_polling(tri_osc_t *osc, unsigned modules)
{
    for (size_t i = 0; i < osc->instance->module_count; i++) {
        tri_module_t *module = osc->instance->modules[i];
        atomic_fetch_add(&module->users, 0 != (modules & bit_of(module)));
    }
}

/* r2 progresses a component that carries none of its messages seldom, or never. */
static void progress_rivals(tri_instance_t *instance)
{
    TRI_FOR_EACH_RIVAL (rival, instance) {
        if (rival != instance) {
            rival->osc.is_progressed = true;
            (void) opal_progress_register(rival->component->btl_progress);
        }
    }
}

void tri_osc_close(tri_instance_t *instance)
{
    if (instance->osc.is_progressed) {
        (void) opal_progress_unregister(instance->component->btl_progress);
    }
}

void tri_osc_watch_peer(tri_osc_t *osc, const tri_peer_t *peer, bool is_local)
{
    const tri_instance_t *instance = osc->instance;
    const unsigned bit = peer->module->instance == instance ? bit_of(peer->module) : 0;
    const unsigned before = atomic_fetch_or(&osc->serving, bit);

    if (atomic_load(&osc->has_windows)) {
        keep_polling(osc, bit & ~before);
    }
    /* Asking our device on a neighbour's behalf would be slower than using the CPU for all. */
    if (is_local) {
        atomic_fetch_or(&osc->vetoed, peer->partner_has_atomics ? ~bit : ~0U);
    }
    for (size_t i = 0; !is_local && i < instance->module_count; i++) {
        const tri_module_t *module = instance->modules[i];
        atomic_fetch_or(&osc->vetoed, module->caps.host_only ? bit_of(module) : 0);
    }
}

static void add_keys(const tri_osc_t *osc, tri_region_t *region, unsigned modules)
{
    tri_window_handle_t *handle = &region->window;

    for (size_t i = 0; i < osc->instance->module_count; i++) {
        tri_module_t *module = osc->instance->modules[i];
        const tri_mr_t *mr = modules & bit_of(module) ? tri_region_add_key(region, module) : NULL;

        if (NULL == mr) {
            continue;
        }
        handle->modules[region->key_count - 1] = tri_module_id(module, module->index);
        memcpy(handle->rkeys[region->key_count - 1], mr->rkey, TRI_RKEY_MAX);
        if (NULL == region->atomics_module && tri_module_has_atomics(module)
            && !(atomic_load(&osc->vetoed) & bit_of(module))) {
            region->atomics_module = module;
            handle->atomics_module = tri_module_id(module, module->index);
            handle->device_has_32_bits = 0 != module->caps.atomics32;
        }
    }
}

static mca_btl_base_registration_handle_t *open_to_all(tri_osc_t *osc, void *base, size_t size,
                                                       uint32_t access)
{
    tri_region_t *region = tri_region_create(osc->instance, base, size, access);
    const unsigned serving = atomic_load(&osc->serving);

    if (NULL == region) {
        return NULL;
    }
    if (!atomic_exchange(&osc->has_windows, true)) {
        keep_polling(osc, serving);
        progress_rivals(osc->instance);
        tri_helpers_start(osc->instance);
    }
    region->window.on_accelerator = region->on_accelerator;
    /* There may be more modules than keys, and osc/rdma may not have added every rank yet. */
    add_keys(osc, region, serving);
    if (osc->instance->directory->spans_hosts) {
        add_keys(osc, region, ~serving);
    }
    return tri_region_publish(region);
}

mca_btl_base_registration_handle_t *tri_osc_register(mca_btl_base_module_t *btl,
                                                     struct mca_btl_base_endpoint_t *endpoint,
                                                     void *base, size_t size, uint32_t access)
{
    if (NULL == endpoint || MCA_BTL_ENDPOINT_ANY == endpoint) {
        return open_to_all((tri_osc_t *) btl, base, size, access);
    }

    /* The local side of one put or get. */
    const tri_peer_t *peer = tri_osc_peer(endpoint);
    tri_region_t *region = tri_region_create(peer->module->instance, base, size, access);
    if (NULL != region && peer->module->caps.rma_needs_local_mr && !tri_peer_is_self(peer)) {
        (void) tri_region_add_key(region, peer->module);
    }
    return NULL != region ? tri_region_publish(region) : NULL;
}
