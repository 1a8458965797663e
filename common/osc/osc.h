/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The BTL that osc/rdma sees.
 *
 * osc/rdma needs one BTL that reaches every rank of a window, its own included, and every rank must
 * pick the same. No single module can promise that. So each instance has a BTL of this kind, which
 * sends nothing itself, and hands each operation to whichever module reaches the target. Only that
 * of the process's best instance takes peers.
 */
#ifndef TRI_OSC_H
#define TRI_OSC_H

#include <stdatomic.h>

#include "../core/types.h"

typedef struct tri_osc {
    mca_btl_base_module_t btl;
    /* osc/rdma takes a BTL of a name that it knows without asking whom it reaches. Ours has
     * another, so that ranks with and without it come to the same choice. */
    mca_btl_base_component_t component;
    tri_instance_t *instance;
    const char *objection; /* why it offers no windows, or NULL */
    /* A bit for each of the instance's modules, by its index. */
    atomic_uint serving; /* those that reach some other rank */
    atomic_uint vetoed;  /* those whose device must not do a window's atomics */
    atomic_bool has_windows;
    bool is_progressed; /* for a rival's windows */
} tri_osc_t;

/* module.c. Init before the card is made, and elect when an instance has joined its rivals. */
void tri_osc_init(tri_instance_t *instance);
void tri_osc_elect(tri_instance_t *instance);

/* window.c */
mca_btl_base_registration_handle_t *tri_osc_register(mca_btl_base_module_t *btl,
                                                     struct mca_btl_base_endpoint_t *endpoint,
                                                     void *base, size_t size, uint32_t access);
void tri_osc_close(tri_instance_t *instance);
void tri_osc_watch_peer(tri_osc_t *osc, const tri_peer_t *peer, bool is_local);

/* access.c */
void tri_osc_set_access_calls(mca_btl_base_module_t *btl);

/* ob1 would use this BTL for messages if it shared an endpoint with one that sends. So its endpoint
 * is the address of the peer's second word. */
TRI_INLINE struct mca_btl_base_endpoint_t *tri_osc_endpoint(tri_peer_t *peer)
{
    return (void *) ((void **) peer + 1);
}

TRI_INLINE tri_peer_t *tri_osc_peer(struct mca_btl_base_endpoint_t *endpoint)
{
    return (void *) ((void **) endpoint - 1);
}

#endif
