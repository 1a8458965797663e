/* SPDX-License-Identifier: BSD-3-Clause */
/* Counts MPI messages by size for the job's report. Only a job that asks for one has these calls.
 */
#include "send.h"

static void count_size(const tri_module_t *module, uint64_t size)
{
    _Atomic uint64_t *counts = module->component->process->message_sizes;

    atomic_fetch_add_explicit(&counts[tri_size_class(size)], 1, memory_order_relaxed);
}

int tri_send_and_count(mca_btl_base_module_t *btl, tri_peer_t *peer, mca_btl_base_descriptor_t *des,
                       mca_btl_base_tag_t tag)
{
    const mca_btl_base_segment_t *segments = des->des_segments;
    const size_t payload = des->des_segment_count > 1 ? segments[1].seg_len : 0;
    uint64_t size;

    if (tri_message_size(tag, segments[0].seg_addr.pval, segments[0].seg_len, payload, &size)) {
        count_size(tri_module_of(btl), size);
    }
    return tri_module_of(btl)->send(btl, peer, des, tag);
}

int tri_sendi_and_count(mca_btl_base_module_t *btl, tri_peer_t *peer, opal_convertor_t *convertor,
                        void *header, size_t header_size, size_t payload_size, uint8_t order,
                        uint32_t flags, mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **des)
{
    const int rc = tri_module_of(btl)->sendi(btl, peer, convertor, header, header_size,
                                             payload_size, order, flags, tag, des);
    uint64_t size;

    if (OPAL_SUCCESS == rc && tri_message_size(tag, header, header_size, payload_size, &size)) {
        count_size(tri_module_of(btl), size);
    }
    return rc;
}
