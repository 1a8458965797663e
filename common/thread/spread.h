/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Spreads threads over a module's contexts. A thread gets a number at its first send, and with it
 * a context for each peer. Until that is open to the peer (invite.h), the first context serves.
 */
#ifndef TRI_SPREAD_H
#define TRI_SPREAD_H

#include "../core/peer.h"

/* One for each core that the process may use if it has threads in MPI, and otherwise one. */
size_t tri_spread_default_contexts(void);

tri_context_t *tri_spread_choose(tri_module_t *module, tri_peer_t *peer);

/* Locks and returns the calling thread's context for the peer. */
TRI_INLINE tri_context_t *tri_spread_enter(tri_module_t *module, tri_peer_t *peer)
{
    tri_context_t *context = module->caps.contexts > 1 ? tri_spread_choose(module, peer)
                                                       : module->context;

    tri_context_lock(context);
    return context;
}

/* The same for the context of this index, if it is open to the peer. */
tri_context_t *tri_spread_enter_at(tri_peer_t *peer, unsigned index);

/* Progresses the calling thread's context, and those that their own threads have left alone. */
int tri_spread_progress(tri_module_t *module);

#endif
