/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Eager RDMA. A peer that has sent many small packets is offered a ring in our memory, and from
 * then on writes them there. That takes no receive, credit or completion on our side.
 *
 * A packet that finds the ring full, or does not fit a work request, is sent as usual. The two ways
 * keep their order: a send completes after the writes before it have landed, and a frame says how
 * many sends came before it.
 */
#ifndef TRI_IB_RING_H
#define TRI_IB_RING_H

#include "btl_openib.h"

/* ---- The sender: ring_write.c ---- */

TRI_INLINE bool tri_ib_fits_frame(const tri_ib_module_t *module, size_t packet_length)
{
    return sizeof(tri_frame_header_t) + packet_length <= tri_min(module->max_inline, TRI_RING_SLOT);
}

TRI_INLINE bool tri_ib_was_offered_ring(const tri_ib_link_t *link)
{
    return 0 != *(const volatile uint64_t *) &link->mailbox->incoming.offer.check;
}

/* Takes up the offer once it is whole. */
bool tri_ib_ring_has_room(tri_ib_link_t *link);
tri_status_t tri_ib_ring_write(tri_ib_link_t *link, const void *packet, size_t length);

/* Believes only a total that lies among the frames under way. */
TRI_INLINE void tri_ib_note_freed(tri_ib_remote_ring_t *ring, uint32_t freed)
{
    if (freed - ring->freed <= ring->written - ring->freed) {
        ring->freed = freed;
    }
}

/* ---- The receiver: ring_read.c ---- */

/* What the module's rings may register in each context. */
size_t tri_ib_rings_memory(const tri_ib_module_t *module, size_t peers);

/* Counts a packet that a ring could have carried, and offers one at the threshold. */
void tri_ib_ring_consider(tri_ib_link_t *link);

/* These deliver the frames whose turn has come, and return their number. */
int tri_ib_ring_read(tri_ib_ring_t *ring);
int tri_ib_rings_poll(tri_ib_context_t *context, bool every_one);

void tri_ib_rings_free(tri_ib_context_t *context);

#endif
