/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing into a peer's ring. */
#include "post.h"
#include "ring.h"
#include "seal.h"

static TRI_COLD void take_offer(tri_ib_link_t *link)
{
    const tri_ring_offer_t offer =
        *(const volatile tri_ring_offer_t *) &link->mailbox->incoming.offer;

    if (offer.check == tri_ib_offer_check(&offer)) {
        atomic_thread_fence(memory_order_acquire);
        link->remote_ring = (tri_ib_remote_ring_t){
            .address = offer.address, .key = offer.key, .slots = offer.slots};
    }
}

bool tri_ib_ring_has_room(tri_ib_link_t *link)
{
    tri_ib_remote_ring_t *ring = &link->remote_ring;
    uint32_t freed;

    if (tri_unlikely(0 == ring->slots)) {
        take_offer(link);
    }
    /* Each piece of mail counts once, and within a lap, or an old one would in time look new. */
    if ((0 == ring->next || ring->written - ring->freed == ring->slots)
        && tri_ib_grant_read(&link->mailbox->incoming.slots, &freed) && freed != ring->last_mail) {
        ring->last_mail = freed;
        tri_ib_note_freed(ring, freed);
    }
    return ring->written - ring->freed < ring->slots;
}

tri_status_t tri_ib_ring_write(tri_ib_link_t *link, const void *packet, size_t length)
{
    tri_ib_remote_ring_t *ring = &link->remote_ring;
    tri_frame_header_t header = {.length = (uint32_t) length,
                                 .sends = link->sent,
                                 .freed = NULL != link->ring ? link->ring->freed : 0,
                                 .granted = link->granted};
    struct ibv_sge pieces[] = {{(uintptr_t) &header, sizeof(header), 0},
                               {(uintptr_t) packet, header.length, 0}};
    struct ibv_send_wr write = {
        .sg_list = pieces,
        .num_sge = tri_count_of(pieces),
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {ring->address + (uint64_t) ring->next * TRI_RING_SLOT, ring->key}};

    header.check = tri_ib_frame_check(&header, packet);
    const tri_status_t status = tri_ib_post_inline(link, &write);
    if (tri_likely(TRI_OK == status)) {
        ring->written++;
        ring->next = ring->next + 1 < ring->slots ? ring->next + 1 : 0;
        link->told = header.granted;
        if (NULL != link->ring) {
            link->ring->told = header.freed;
        }
    }
    return status;
}
