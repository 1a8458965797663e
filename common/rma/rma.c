/* SPDX-License-Identifier: BSD-3-Clause */
#include "rma.h"

#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../transport.h"
#include "region.h"
#include "software.h"

static tri_rma_t *create(tri_context_t *context, const tri_rma_request_t *request)
{
    tri_rma_t *rma = (tri_rma_t *) opal_free_list_get_st(&context->pools.rma.list);

    if (NULL != rma) {
        rma->op.kind = (uint8_t) request->kind;
        rma->op.des.des_flags = MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
        rma->op.mr = tri_region_mr(request->local_handle);
        rma->local = request->local;
        rma->remote = request->remote;
        rma->size = request->size;
        /* It may sit unaligned in one of the upper layer's headers. */
        memcpy(&rma->target, (const char *) request->remote_handle, sizeof(rma->target));
        rma->callback = request->callback;
        rma->local_handle = request->local_handle;
        rma->callback_context = request->context;
        rma->callback_data = request->data;
        rma->started = false;
    }
    return rma;
}

static bool transport_can_carry(const tri_caps_t *caps, const tri_peer_t *peer,
                                const tri_rma_t *rma)
{
    return TRI_REACH_ALL == peer->reach && (peer->messages->has_heard || !caps->rma_needs_contact)
           && (TRI_OP_PUT == rma->op.kind ? caps->can_put : caps->can_get) && rma->target.has_rkey
           && (NULL != rma->op.mr || !caps->rma_needs_local_mr) && rma->size > 0;
}

static void count(tri_counters_t *counters, const tri_rma_t *rma, bool in_software)
{
    if (TRI_OP_PUT == rma->op.kind) {
        counters->puts++;
        counters->put_bytes += rma->size;
        counters->software_puts += in_software;
    } else {
        counters->gets++;
        counters->get_bytes += rma->size;
        counters->software_gets += in_software;
    }
}

int tri_rma_start(tri_module_t *module, tri_peer_t *peer, const tri_rma_request_t *request)
{
    tri_context_t *context = module->context;
    tri_rma_t *rma = create(context, request);

    if (NULL == rma) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    const bool native = transport_can_carry(&module->caps, peer, rma);
    const tri_lane_t lane = native ? tri_module_lane(module, SIZE_MAX) : TRI_LANE_MESSAGES;
    tri_conn_t *conn = tri_peer_conn(peer, context, lane);
    if (NULL == conn) {
        tri_op_release(&rma->op);
        return OPAL_ERR_OUT_OF_RESOURCE;
    }

    count(&context->counters, rma, !native);
    if (native) {
        /* Small puts that follow each other closely let the transport confirm them all at once. */
        const bool may_hold = TRI_OP_PUT == request->kind && request->size <= module->hold_limit;
        tri_backlog_submit(conn, &rma->op, may_hold, module->instance->settings.coalesce_gap_us);
    } else {
        tri_software_start(conn, rma);
    }
    return OPAL_SUCCESS;
}

static int start(mca_btl_base_module_t *btl, tri_peer_t *peer, const tri_rma_request_t *request)
{
    tri_module_t *module = tri_module_of(btl);
    const size_t limit = TRI_OP_PUT == request->kind ? btl->btl_put_limit : btl->btl_get_limit;

    if (NULL == request->remote_handle || request->size > limit) {
        return OPAL_ERR_BAD_PARAM;
    }
    tri_context_lock(module->context);
    const int rc = tri_rma_start(module, peer, request);
    tri_context_unlock(module->context);
    return rc;
}

int tri_btl_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size,
                TRI_UNUSED int flags, TRI_UNUSED int order,
                mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start(btl, peer,
                 &(tri_rma_request_t){TRI_OP_PUT, local, remote, local_handle, remote_handle, size,
                                      callback, context, data});
}

int tri_btl_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                mca_btl_base_registration_handle_t *local_handle,
                mca_btl_base_registration_handle_t *remote_handle, size_t size,
                TRI_UNUSED int flags, TRI_UNUSED int order,
                mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start(btl, peer,
                 &(tri_rma_request_t){TRI_OP_GET, local, remote, local_handle, remote_handle, size,
                                      callback, context, data});
}
