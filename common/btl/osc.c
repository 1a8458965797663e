/* SPDX-License-Identifier: BSD-3-Clause */
/* The BTL for windows: what it offers, how it reaches each rank, and how it opens memory. */
#include "btl.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/hwloc/base/base.h"
#include "opal/runtime/opal_progress.h"

/* This latency is above any other BTL's. Where osc/rdma falls back on sending, it tries the lowest
 * first. */
enum { LATENCY_US = 1000 };

#define ATOMICS                                                                                    \
    (MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR        \
     | MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_LAND | MCA_BTL_ATOMIC_SUPPORTS_LOR    \
     | MCA_BTL_ATOMIC_SUPPORTS_LXOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP \
     | MCA_BTL_ATOMIC_SUPPORTS_32BIT)

static unsigned bit_of(const tri_module_t *module)
{
    return 1U << module->device->index;
}

/* Some transports move a peer's RDMA only while we poll, and give no sign that it has begun. */
static void keep_polling(tri_osc_t *osc, unsigned modules)
{
    for (size_t i = 0; i < osc->component->module_count; i++) {
        tri_module_t *module = osc->component->modules[i];

        if (modules & bit_of(module)) {
            atomic_fetch_add(&module->users, 1);
        }
    }
}

/* r2 progresses a component that carries none of its messages seldom, or never. */
static void progress_other_components(tri_component_t *component)
{
    TRI_FOR_EACH_COMPONENT (other, component->process) {
        if (other != component) {
            other->osc->has_registered_progress = true;
            (void) opal_progress_register(other->btl->btl_progress);
        }
    }
}

void tri_osc_stop(tri_component_t *component)
{
    if (component->osc->has_registered_progress) {
        (void) opal_progress_unregister(component->btl->btl_progress);
    }
}

static void note_peer(tri_osc_t *osc, const tri_peer_t *peer, bool is_local)
{
    const tri_component_t *component = osc->component;
    const unsigned bit = peer->module->component == component ? bit_of(peer->module) : 0;
    const unsigned before = atomic_fetch_or(&osc->serving, bit);

    if (atomic_load(&osc->has_windows)) {
        keep_polling(osc, bit & ~before);
    }
    /* A device does a window's atomics only if every rank of this host reaches it. Forwarding a
     * local rank's atomics to it would be slower than using the CPU for all. */
    if (is_local) {
        atomic_fetch_or(&osc->vetoed, tri_peer_rail(peer).remote_has_atomics ? ~bit : ~0U);
    }
    for (size_t i = 0; !is_local && i < component->module_count; i++) {
        const tri_module_t *module = component->modules[i];

        if (module->caps.host_only) {
            atomic_fetch_or(&osc->vetoed, bit_of(module));
        }
    }
}

static void add_keys(const tri_osc_t *osc, tri_region_t *region, unsigned modules)
{
    tri_window_handle_t *handle = &region->window;

    for (size_t i = 0; i < osc->component->module_count; i++) {
        tri_module_t *module = osc->component->modules[i];
        const uint8_t id = tri_module_id(module, module->device->index);

        if (!(modules & bit_of(module))) {
            continue;
        }
        const tri_mr_t *mr = tri_region_add_key(region, &module->rcache);
        if (NULL == mr) {
            continue;
        }
        handle->modules[region->key_count - 1] = id;
        memcpy(handle->rkeys[region->key_count - 1], mr->rkey, TRI_RKEY_MAX);
        if (NULL == region->atomics_device && tri_device_has_atomics(module->device)
            && (!mr->on_accelerator || module->caps.atomics_reach_accelerator)
            && !(atomic_load(&osc->vetoed) & bit_of(module))) {
            region->atomics_device = module->device;
            handle->atomics_module = id;
            handle->device_has_32_bits = 0 != module->caps.atomics32;
        }
    }
}

/* A window's owner decides who does its atomics, one device or the CPU, and says so in the handle.
 * A rank that cannot reach that device has the owner ask it. */
static mca_btl_base_registration_handle_t *register_window(tri_osc_t *osc, void *base, size_t size,
                                                           uint32_t access)
{
    tri_region_t *region = tri_btl_create_region(osc->component, base, size, access);
    const unsigned serving = atomic_load(&osc->serving);

    if (NULL == region) {
        return NULL;
    }
    if (!atomic_exchange(&osc->has_windows, true)) {
        keep_polling(osc, serving);
        progress_other_components(osc->component);
        tri_progress_thread_start(osc->component->process);
    }
    if (!tri_region_is_on_accelerator(region)) {
        region->memory = tri_memory_of_widened(base, size);
    }
    region->window.on_accelerator = tri_region_is_on_accelerator(region);
    /* There may be more modules than keys, and osc/rdma may not have added every rank yet. */
    add_keys(osc, region, serving);
    if (osc->component->runtime->spans_hosts) {
        add_keys(osc, region, ~serving);
    }
    return tri_region_publish(region);
}

static mca_btl_base_registration_handle_t *
osc_register_mem(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint, void *base,
                 size_t size, uint32_t access)
{
    if (NULL == endpoint || MCA_BTL_ENDPOINT_ANY == endpoint) {
        return register_window((tri_osc_t *) btl, base, size, access);
    }

    /* The local side of one put or get. */
    const tri_peer_t *peer = tri_osc_peer(endpoint);
    tri_region_t *region = tri_btl_create_region(peer->module->component, base, size, access);
    if (NULL != region && !tri_peer_is_self(peer)
        && (peer->module->caps.rma_needs_local_mr || tri_region_is_on_accelerator(region))) {
        (void) tri_region_add_key(region, &peer->module->rcache);
    }
    return NULL != region ? tri_region_publish(region) : NULL;
}

/* Adds a rank of this host, whose messages Open MPI's shared-memory BTL may carry. An RDMA device
 * is preferred, because its atomics need no help from the target if all ranks reach it. */
static tri_peer_t *add_local_peer(tri_component_t *component, tri_name_t name)
{
    for (size_t i = 0; component->runtime->spans_hosts && i < component->module_count; i++) {
        const tri_device_t *device = component->devices[i];

        if (TRI_DEVICE_RDMA == device->caps.device_type && tri_device_has_atomics(device)) {
            tri_peer_t *peer = tri_peer_add_by_module(device->module, name);

            if (NULL != peer) {
                return peer;
            }
        }
    }
    return tri_peer_add_by_route(component, name);
}

static bool may_share_windows(const tri_osc_t *osc, const tri_peer_t *peer, bool is_local)
{
    const bool is_by_rdma = TRI_DEVICE_RDMA == peer->module->caps.device_type;

    return tri_peer_rail(peer).remote_offers_windows
           && (is_local || is_by_rdma || !osc->has_stock_rival);
}

static tri_peer_t *add_peer(tri_osc_t *osc, const opal_proc_t *proc)
{
    tri_component_t *component = osc->component;
    const tri_name_t name = tri_name_of(proc);
    const bool is_local = OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags);

    if (name == component->runtime->self) {
        return tri_peer_add_by_module(component->modules[0], name);
    }
    tri_peer_t *peer = is_local ? add_local_peer(component, name)
                                : tri_peer_add_by_route(component, name);
    if (NULL != peer && !may_share_windows(osc, peer, is_local)) {
        tri_peer_release(peer);
        return NULL;
    }
    if (NULL != peer) {
        note_peer(osc, peer, is_local);
    }
    return peer;
}

static void withdraw_windows(tri_osc_t *osc)
{
    osc->btl.btl_flags = 0;
    osc->btl.btl_atomic_flags = 0;
}

static int osc_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                         struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    tri_osc_t *osc = (tri_osc_t *) btl;

    tri_pml_note_add_procs();
    for (size_t i = 0; i < count; i++) {
        tri_peer_t *peer = 0 != btl->btl_flags ? add_peer(osc, procs[i]) : NULL;

        endpoints[i] = NULL != peer ? tri_osc_endpoint(peer) : NULL;
        if (NULL != peer && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    return OPAL_SUCCESS;
}

static int osc_del_procs(TRI_UNUSED mca_btl_base_module_t *btl, size_t count,
                         TRI_UNUSED opal_proc_t **procs, struct mca_btl_base_endpoint_t **endpoints)
{
    for (size_t i = 0; i < count; i++) {
        if (NULL != endpoints[i]) {
            tri_peer_release(tri_osc_peer(endpoints[i]));
        }
    }
    return OPAL_SUCCESS;
}

/* The modules own every resource, so there is nothing to release here. */
static int osc_finalize(TRI_UNUSED mca_btl_base_module_t *btl)
{
    return OPAL_SUCCESS;
}

static void offer_windows(tri_component_t *component)
{
    mca_btl_base_module_t *btl = &component->osc->btl;
    size_t unregistered = SIZE_MAX;

    btl->btl_put_limit = btl->btl_get_limit = SIZE_MAX;
    for (size_t i = 0; i < component->module_count; i++) {
        const tri_module_t *module = component->modules[i];

        btl->btl_put_limit = tri_min(btl->btl_put_limit, module->btl.btl_put_limit);
        btl->btl_get_limit = tri_min(btl->btl_get_limit, module->btl.btl_get_limit);
    }
    TRI_FOR_EACH_COMPONENT (each, component->process) {
        for (size_t i = 0; i < each->module_count; i++) {
            if (each->modules[i]->caps.rma_needs_local_mr) {
                unregistered = 0;
            }
        }
    }
    btl->btl_put_local_registration_threshold = unregistered;
    btl->btl_get_local_registration_threshold = unregistered;
    btl->btl_flags = MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_RDMA_FLUSH | MCA_BTL_FLAGS_ATOMIC_OPS
                     | MCA_BTL_FLAGS_ATOMIC_FOPS | TRI_BTL_FLAG_REMOTE_COMPLETION;
    /* Without this flag osc/rdma refuses a window on an accelerator. Copies serve any such window.
     */
    btl->btl_flags |= TRI_BTL_FLAG_ACCELERATOR_GET;
    /* MCA_BTL_ATOMIC_SUPPORTS_GLOB stays out. With it, osc/rdma would lock and read a rank's own
     * window without ever polling, and compare and swap there with plain loads and stores. */
    btl->btl_atomic_flags = ATOMICS;
}

/* Scores a component by its best module between hosts, or else within one. Returns 0 if the user
 * has ruled out put or get. */
static uint64_t window_score(const tri_component_t *component)
{
    uint64_t score = 0;

    for (size_t i = 0; i < component->module_count; i++) {
        const tri_module_t *module = component->modules[i];
        const bool leaves_host = component->runtime->spans_hosts && !module->caps.host_only;

        if (MCA_BTL_FLAGS_RDMA == (module->btl.btl_flags & MCA_BTL_FLAGS_RDMA)) {
            score = tri_max(score, (uint64_t) leaves_host << 32 | module->device->exclusivity);
        }
    }
    return score;
}

void tri_osc_select(tri_process_t *process)
{
    tri_component_t *best = NULL;
    uint64_t best_score = 0;

    TRI_FOR_EACH_COMPONENT (component, process) {
        withdraw_windows(component->osc);
        if (NULL == component->reason_against_windows && window_score(component) > best_score) {
            best = component;
            best_score = window_score(component);
        }
    }
    if (NULL != best) {
        offer_windows(best);
    }
}

static const char *own_reason_against_windows(const tri_component_t *component)
{
    if (0 == window_score(component)) {
        return "the flags or the mode leave out put or get";
    }
    /* On one host we would only slow the job's windows, so we offer them only if we are named. */
    return component->is_requested || component->runtime->spans_hosts
               ? NULL
               : "the job is on one host, and we are not named";
}

tri_status_t tri_osc_create(tri_component_t *component)
{
    const mca_btl_base_module_t *first = &component->modules[0]->btl;
    tri_osc_t *osc = calloc(1, sizeof(*osc));

    if (NULL == osc) {
        return TRI_FAILED;
    }
    component->osc = osc;
    osc->component = component;
    osc->btl_component = *component->btl;
    snprintf(osc->btl_component.btl_version.mca_component_name, MCA_BASE_MAX_COMPONENT_NAME_LEN,
             "%.32s windows", component->name);
    osc->btl = (mca_btl_base_module_t){
        .btl_component = &osc->btl_component,
        /* osc/rdma's fallback takes the lowest limits of all BTLs, used or not. */
        .btl_eager_limit = first->btl_eager_limit,
        .btl_max_send_size = first->btl_max_send_size,
        .btl_latency = LATENCY_US,
        .btl_bandwidth = 1,
        .btl_registration_handle_size = sizeof(tri_window_handle_t),
        .btl_add_procs = osc_add_procs,
        .btl_del_procs = osc_del_procs,
        .btl_finalize = osc_finalize,
        .btl_register_mem = osc_register_mem,
        .btl_deregister_mem = tri_btl_deregister_mem,
        .btl_dump = mca_btl_base_dump};
    tri_osc_set_access_calls(&osc->btl);
    if (NULL == component->reason_against_windows) {
        component->reason_against_windows = own_reason_against_windows(component);
    }
    if (NULL != component->reason_against_windows) {
        tri_verbose(component, TRI_VERBOSE_DEVICES, "offering no windows: %s",
                    component->reason_against_windows);
    }
    return TRI_OK;
}
