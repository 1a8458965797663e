/* SPDX-License-Identifier: BSD-3-Clause */
/* What the one-sided BTL offers, and through which module it reaches each rank. */
#include "../core/peer.h"
#include "../transport.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/hwloc/base/base.h"

/* Above any other BTL's. Where osc/rdma falls back on sending, it tries the lowest first. */
enum { LATENCY_US = 1000 };

#define ATOMICS                                                                                    \
    (MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR        \
     | MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_LAND | MCA_BTL_ATOMIC_SUPPORTS_LOR    \
     | MCA_BTL_ATOMIC_SUPPORTS_LXOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP \
     | MCA_BTL_ATOMIC_SUPPORTS_32BIT)

static tri_peer_t *add_by(tri_module_t *module, tri_name_t name, bool may_be_spare)
{
    tri_route_t route;

    return tri_route_find(module, name, &route) && (may_be_spare || !route.is_spare)
               ? tri_peer_add(module, name, &route)
               : NULL;
}

static tri_peer_t *add_by_carrier(tri_instance_t *instance, tri_name_t name)
{
    const tri_instance_t *carrier = tri_route_carrier(instance, name);
    tri_peer_t *peer = NULL;

    for (size_t i = 0; NULL != carrier && NULL == peer && i < carrier->module_count; i++) {
        peer = add_by(carrier->modules[i], name, false);
    }
    return peer;
}

/* The host's own BTL may have taken its messages. The device comes first: its atomics need nothing
 * of the target, but only if all ranks reach it. */
static tri_peer_t *add_local(tri_instance_t *instance, tri_name_t name)
{
    tri_peer_t *peer = NULL;

    for (size_t i = 0; NULL == peer && i < instance->module_count; i++) {
        tri_module_t *module = instance->modules[i];

        if (instance->directory->spans_hosts && TRI_MEDIUM_RDMA == module->caps.medium
            && tri_module_has_atomics(module)) {
            peer = add_by(module, name, true);
        }
    }
    return NULL != peer ? peer : add_by_carrier(instance, name);
}

/* r2 asks us last, so a module that carries its messages has it by now, and that saves
 * a search. */
static tri_peer_t *add_remote(tri_instance_t *instance, tri_name_t name)
{
    TRI_FOR_EACH_RIVAL (rival, instance) {
        for (size_t i = 0; i < rival->module_count; i++) {
            tri_peer_t *peer = tri_peer_retain(rival->modules[i], name);
            if (NULL != peer) {
                return peer;
            }
        }
    }
    return add_by_carrier(instance, name);
}

static tri_peer_t *add_peer(tri_osc_t *osc, const opal_proc_t *proc)
{
    tri_instance_t *instance = osc->instance;
    const tri_name_t name = tri_name_of(proc);
    const bool is_local = OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags);

    if (name == instance->directory->self) {
        return add_by(instance->modules[0], name, false);
    }
    tri_peer_t *peer = is_local ? add_local(instance, name) : add_remote(instance, name);
    if (NULL != peer && !peer->partner_offers_windows) {
        tri_peer_release(peer);
        return NULL;
    }
    if (NULL != peer) {
        tri_osc_watch_peer(osc, peer, is_local);
    }
    return peer;
}

static void withdraw(tri_osc_t *osc)
{
    osc->btl.btl_flags = 0;
    osc->btl.btl_atomic_flags = 0;
}

static int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    tri_osc_t *osc = (tri_osc_t *) btl;

    for (size_t i = 0; i < count; i++) {
        tri_peer_t *peer = 0 != btl->btl_flags ? add_peer(osc, procs[i]) : NULL;

        endpoints[i] = NULL != peer ? tri_osc_endpoint(peer) : NULL;
        if (NULL != peer && NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    return OPAL_SUCCESS;
}

static int del_procs(TRI_UNUSED mca_btl_base_module_t *btl, size_t count,
                     TRI_UNUSED opal_proc_t **procs, struct mca_btl_base_endpoint_t **endpoints)
{
    for (size_t i = 0; i < count; i++) {
        if (NULL != endpoints[i]) {
            tri_peer_release(tri_osc_peer(endpoints[i]));
        }
    }
    return OPAL_SUCCESS;
}

/* It holds nothing that the modules do not. */
static int finalize(TRI_UNUSED mca_btl_base_module_t *btl)
{
    return OPAL_SUCCESS;
}

static void offer(tri_instance_t *instance)
{
    mca_btl_base_module_t *btl = &instance->osc.btl;
    bool mixes_with_cpu = true;
    size_t unregistered = SIZE_MAX;

    btl->btl_put_limit = btl->btl_get_limit = SIZE_MAX;
    for (size_t i = 0; i < instance->module_count; i++) {
        const tri_module_t *module = instance->modules[i];

        mixes_with_cpu &= !tri_module_has_atomics(module) || module->caps.atomics_mix_with_cpu;
        btl->btl_put_limit = tri_min(btl->btl_put_limit, module->btl.btl_put_limit);
        btl->btl_get_limit = tri_min(btl->btl_get_limit, module->btl.btl_get_limit);
    }
    TRI_FOR_EACH_RIVAL (rival, instance) {
        for (size_t i = 0; i < rival->module_count; i++) {
            unregistered = rival->modules[i]->caps.rma_needs_local_mr ? 0 : unregistered;
        }
    }
    btl->btl_put_local_registration_threshold = unregistered;
    btl->btl_get_local_registration_threshold = unregistered;
    /* osc/rdma would take the flag for mixing from among these. It would then compare and swap in
     * its host's memory with plain loads and stores, so that flag stays out. */
    btl->btl_flags = MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_RDMA_FLUSH | MCA_BTL_FLAGS_ATOMIC_OPS
                     | MCA_BTL_FLAGS_ATOMIC_FOPS | TRI_BTL_FLAG_REMOTE_COMPLETION;
    btl->btl_atomic_flags = ATOMICS;
    if (mixes_with_cpu) {
        btl->btl_atomic_flags |= TRI_ATOMIC_FLAG_MIXES_WITH_CPU;
    }
}

/* By its best module between hosts, or else within one. 0 if the user has ruled out put or get. */
static uint64_t merit_of(const tri_instance_t *instance)
{
    uint64_t merit = 0;

    for (size_t i = 0; i < instance->module_count; i++) {
        const tri_module_t *module = instance->modules[i];
        const bool leaves_host = instance->directory->spans_hosts && !module->caps.host_only;

        if (MCA_BTL_FLAGS_RDMA == (module->btl.btl_flags & MCA_BTL_FLAGS_RDMA)) {
            merit = tri_max(merit, (uint64_t) leaves_host << 32 | module->exclusivity);
        }
    }
    return merit;
}

void tri_osc_elect(tri_instance_t *instance)
{
    tri_instance_t *best = NULL;

    TRI_FOR_EACH_RIVAL (rival, instance) {
        withdraw(&rival->osc);
        if (NULL == rival->osc.objection && merit_of(rival) > (NULL != best ? merit_of(best) : 0)) {
            best = rival;
        }
    }
    if (NULL != best) {
        offer(best);
    }
}

static const char *own_objection(const tri_instance_t *instance)
{
    if (0 == merit_of(instance)) {
        return "the flags or the mode leave out put or get";
    }
    /* We would only slow its windows. */
    return instance->requested || instance->directory->spans_hosts
               ? NULL
               : "the job is on one host, and we are not named";
}

void tri_osc_init(tri_instance_t *instance)
{
    const mca_btl_base_module_t *first = &instance->modules[0]->btl;
    tri_osc_t *osc = &instance->osc;

    osc->instance = instance;
    osc->objection = NULL != osc->objection ? osc->objection : own_objection(instance);
    osc->component = *instance->component;
    snprintf(osc->component.btl_version.mca_component_name, MCA_BASE_MAX_COMPONENT_NAME_LEN,
             "%.32s windows", tri_instance_name(instance));
    osc->btl = (mca_btl_base_module_t){
        .btl_component = &osc->component,
        /* osc/rdma's fallback takes the lowest limits of all BTLs, used or not. */
        .btl_eager_limit = first->btl_eager_limit,
        .btl_max_send_size = first->btl_max_send_size,
        .btl_latency = LATENCY_US,
        .btl_bandwidth = 1,
        .btl_registration_handle_size = sizeof(tri_window_handle_t),
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_register_mem = tri_osc_register,
        .btl_deregister_mem = tri_btl_deregister_mem,
        .btl_dump = mca_btl_base_dump};
    tri_osc_set_access_calls(&osc->btl);
    tri_osc_elect(instance);
    if (NULL != osc->objection) {
        tri_verbose(instance, TRI_VERBOSE_DEVICES, "offering no windows: %s", osc->objection);
    }
}
