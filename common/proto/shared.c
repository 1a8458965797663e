/* SPDX-License-Identifier: BSD-3-Clause */
/* Offering a peer memory to write to, and mapping what it offers. Such memory starts with its
 * owner's token. */
#include "fastbox.h"
#include "recv.h"

bool tri_shared_offer(tri_stream_t *stream, tri_record_kind_t kind, size_t size,
                      tri_shared_t *shared)
{
    tri_context_t *context = stream->context;
    tri_shared_offer_t offer = {0};
    tri_op_t *op = tri_op_take(&context->pools, sizeof(offer), MCA_BTL_DES_FLAGS_BTL_OWNERSHIP,
                               TRI_NEED_OPTIONAL);

    if (NULL == op) {
        return false;
    }
    if (!context->module->transport->share(context->worker, size, shared, offer.key)) {
        tri_op_release(op);
        return false;
    }
    memset(shared->base, 0, size);
    *(uint64_t *) shared->base = context->token;
    context->counters.memory += size;

    offer.address = (uintptr_t) shared->base;
    memcpy(op->segments[0].seg_addr.pval, &offer, sizeof(offer));
    tri_record_set_header(op, kind, tri_set_of(stream)->epoch);
    tri_backlog_submit(stream, op, false, 0);
    return true;
}

void tri_shared_free(tri_context_t *context, size_t size, tri_shared_t *shared)
{
    context->counters.memory -= size;
    context->module->transport->unshare(shared);
}

bool tri_shared_offer_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    return module->caps.can_share && sizeof(tri_shared_offer_t) == record->length;
}

bool tri_shared_offer_is_current(const tri_stream_t *stream, const tri_record_header_t *record)
{
    return record->tag == tri_set_of(stream)->epoch && !tri_stream_has_ended(stream);
}

bool tri_shared_map(const tri_stream_t *stream, const tri_shared_offer_t *offer,
                    tri_shared_t *shared)
{
    const tri_transport_t *transport = stream->context->module->transport;
    tri_shared_t mapped;

    if (!transport->attach(stream->context->worker, offer, &mapped)) {
        return false;
    }
    /* A key names a file or a segment by a number, which may have been reused. */
    if (*(const uint64_t *) mapped.base != stream->token) {
        transport->detach(stream->context->worker, &mapped);
        return false;
    }
    *shared = mapped;
    return true;
}
