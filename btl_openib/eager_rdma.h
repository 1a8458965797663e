/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Eager RDMA. A peer that has sent many small packets is offered a ring in our memory, and from
 * then on writes them there. That takes no receive, credit or completion on our side.
 *
 * A packet that finds the ring full, or does not fit a work request, is sent as usual. The two ways
 * keep their order: a send completes after the writes before it have landed, and a fragment says
 * how many sends came before it.
 */
#ifndef TRI_IB_EAGER_RDMA_H
#define TRI_IB_EAGER_RDMA_H

#include "btl_openib.h"

/*
 * A checksum tells that a write has landed whole, in whatever order the device places its bytes.
 *
 * The write goes to zeroed memory, so a missing byte can only lower a sum. Its first word is the
 * complement of the sum of the rest. The two add up to all ones only when nothing is missing from
 * either: this is a Berger code, and has no false positives.
 */

/* The length is a multiple of TRI_WIRE_ALIGN. */
TRI_INLINE uint64_t tri_ib_sum(const void *bytes, size_t length)
{
    uint64_t sum = 0;

    for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        uint64_t word;

        memcpy(&word, (const char *) bytes + offset, sizeof(word));
        sum += (word >> 32) + (uint32_t) word;
    }
    return sum;
}

TRI_INLINE uint64_t tri_ib_frag_checksum(const tri_ib_frag_header_t *header, const void *packet)
{
    return ~((uint64_t) header->length + header->sends + header->freed + header->credit_limit
             + tri_ib_sum(packet, header->length));
}

TRI_INLINE uint64_t tri_ib_offer_checksum(const tri_ib_ring_offer_t *offer)
{
    return ~(tri_ib_sum(&offer->address, sizeof(offer->address)) + offer->key + offer->slots);
}

/* If the slot holds a whole fragment, gives its header. */
TRI_INLINE bool tri_ib_frag_is_whole(const void *slot, tri_ib_frag_header_t *header)
{
    /* Read once, so that the length which is summed is the length which is used. */
    *header = *(const volatile tri_ib_frag_header_t *) slot;
    return header->length <= TRI_IB_RING_SLOT - sizeof(*header)
           && header->checksum
                  == tri_ib_frag_checksum(header, (const char *) slot + sizeof(*header));
}

/* ---- The sender ---- */

TRI_INLINE bool tri_ib_fits_frag(const tri_ib_module_t *module, size_t packet_length)
{
    return sizeof(tri_ib_frag_header_t) + packet_length
           <= tri_min(module->max_inline, TRI_IB_RING_SLOT);
}

TRI_INLINE bool tri_ib_was_offered_ring(const tri_ib_qp_t *qp)
{
    return 0 != *(const volatile uint64_t *) &qp->ctrl->incoming.offer.checksum;
}

/* Accepts the peer's offer of a ring once it has landed, and tests for a free slot. */
bool tri_ib_ring_has_room(tri_ib_qp_t *qp);
tri_status_t tri_ib_ring_write(tri_ib_qp_t *qp, const void *packet, size_t length);

/* Ignores a total that does not lie among the fragments in flight. */
TRI_INLINE void tri_ib_note_freed(tri_ib_remote_ring_t *ring, uint32_t freed)
{
    if (freed - ring->freed <= ring->written - ring->freed) {
        ring->freed = freed;
    }
}

/* ---- The receiver ---- */

/* Returns the bytes that the module's rings may register in each context. */
size_t tri_ib_rings_memory(const tri_ib_module_t *module, size_t peers);

/* Counts a packet that a ring could have carried, and offers one at the threshold. */
void tri_ib_ring_consider(tri_ib_qp_t *qp);

/* These deliver the fragments whose turn has come, and return their number. */
int tri_ib_ring_read(tri_ib_ring_t *ring);
int tri_ib_rings_poll(tri_ib_context_t *context, bool every_one);

/* Stops polling the QP's ring, if it has one, and frees all but its registered memory. */
void tri_ib_ring_destroy(tri_ib_qp_t *qp);
void tri_ib_rings_free(tri_ib_context_t *context);

#endif
