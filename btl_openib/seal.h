/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Telling that an RDMA write has landed whole, in whatever order the device places its bytes.
 *
 * The write goes to zeroed memory, so a missing byte can only lower a sum. Its first word is the
 * complement of the sum of the rest. The two add up to all ones only when nothing is missing from
 * either: this is a Berger code, and has no false positives.
 */
#ifndef TRI_IB_SEAL_H
#define TRI_IB_SEAL_H

#include "opal/mca/common/trident/wire.h"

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

TRI_INLINE uint64_t tri_ib_frame_check(const tri_frame_header_t *header, const void *packet)
{
    return ~((uint64_t) header->length + header->sends + header->freed + header->granted
             + tri_ib_sum(packet, header->length));
}

TRI_INLINE uint64_t tri_ib_offer_check(const tri_ring_offer_t *offer)
{
    return ~(tri_ib_sum(&offer->address, sizeof(offer->address)) + offer->key + offer->slots);
}

/* If the slot holds a whole frame, gives its header. */
TRI_INLINE bool tri_ib_frame_is_whole(const void *slot, tri_frame_header_t *header)
{
    /* Read once, so that the length which is summed is the length which is used. */
    *header = *(const volatile tri_frame_header_t *) slot;
    return header->length <= TRI_RING_SLOT - sizeof(*header)
           && header->check == tri_ib_frame_check(header, (const char *) slot + sizeof(*header));
}

#endif
