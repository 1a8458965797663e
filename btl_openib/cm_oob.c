/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The out-of-band (OOB) connection manager, which cpc_include calls "direct". It serves InfiniBand
 * ports that have no IP address, and settings that rdmacm cannot obey. The two sides exchange queue
 * pair details in a request to the control service and its reply.
 */
#include <errno.h>

#include "btl_openib.h"

enum { HOP_LIMIT = 64, PSN_MASK = 0xffffff };

static tri_ib_oob_msg_t oob_make_msg(const tri_ib_qp_t *qp, tri_ib_cm_kind_t kind)
{
    const tri_ib_context_t *context = qp->context;
    tri_ib_oob_msg_t msg = {tri_ib_cm_msg_make(qp, kind), qp->handle->qp_num,
                            context->module->port.attributes.lid, tri_ib_mtu(context->module)};

    memcpy(msg.gid, context->module->port.gid.raw, sizeof(msg.gid));
    return msg;
}

static tri_status_t oob_create_qp(tri_ib_qp_t *qp)
{
    const tri_ib_port_t *port = &qp->module->port;
    const unsigned atomics = tri_device_has_atomics(&qp->module->core) ? IBV_ACCESS_REMOTE_ATOMIC
                                                                       : 0;
    struct ibv_qp_init_attr attributes = tri_ib_qp_attributes(qp);
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = port->pkey_index,
                                  .port_num = port->number,
                                  .qp_access_flags = IBV_ACCESS_REMOTE_READ
                                                     | IBV_ACCESS_REMOTE_WRITE | atomics};

    qp->is_oob = true;
    qp->handle = ibv_create_qp(qp->module->pd, &attributes);
    if (NULL != qp->handle) {
        errno = ibv_modify_qp(qp->handle, &initial,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    }
    if (NULL == qp->handle || 0 != errno) {
        tri_ib_qp_failed(qp, "making a queue pair");
        return TRI_FAILED;
    }
    return TRI_OK;
}

static struct ibv_ah_attr oob_path_to(const tri_ib_context_t *context, const tri_ib_oob_msg_t *peer)
{
    const tri_ib_port_t *port = &context->module->port;
    struct ibv_ah_attr path = {
        .grh = {.sgid_index = port->gid_index,
                .hop_limit = HOP_LIMIT,
                .traffic_class = (uint8_t) context->module->params.traffic_class},
        .dlid = peer->lid,
        .sl = (uint8_t) context->module->params.ib_service_level,
        .is_global = IBV_LINK_LAYER_ETHERNET == port->attributes.link_layer
                     || (port->attributes.flags & IBV_QPF_GRH_REQUIRED)
                     || context->module->params.gid_index >= 0,
        .port_num = port->number};

    memcpy(path.grh.dgid.raw, peer->gid, sizeof(peer->gid));
    return path;
}

/* A QP's number may be used again. Packets of an earlier run or epoch must then be dropped. */
static uint32_t first_psn(uint64_t token, tri_epoch_t epoch)
{
    return ((token >> 40) + ((uint32_t) epoch << 16)) & PSN_MASK;
}

static tri_status_t oob_connect_qp(tri_ib_qp_t *qp, const tri_ib_oob_msg_t *peer)
{
    const tri_ib_context_t *context = qp->context;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu) tri_min(tri_ib_mtu(context->module), peer->mtu),
        .rq_psn = first_psn(peer->msg.source_token, qp->epoch),
        .sq_psn = first_psn(context->module->token, qp->epoch),
        .dest_qp_num = peer->qp_number,
        .ah_attr = oob_path_to(context, peer),
        .max_rd_atomic = (uint8_t) tri_min(context->module->max_reads, peer->msg.reads),
        .max_dest_rd_atomic = context->module->max_reads,
        .min_rnr_timer = TRI_IB_RNR_TIMER,
        .timeout = (uint8_t) context->module->params.ib_timeout,
        .retry_cnt = (uint8_t) context->module->params.ib_retry_count,
        .rnr_retry = TRI_IB_RNR_FOREVER};

    errno = ibv_modify_qp(qp->handle, &attributes,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN
                              | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attributes.qp_state = IBV_QPS_RTS;
    if (0 == errno) {
        errno = ibv_modify_qp(qp->handle, &attributes,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT
                                  | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
    if (0 != errno) {
        tri_ib_qp_failed(qp, "connecting the queue pair");
        return TRI_FAILED;
    }
    qp->peer_qp_number = peer->qp_number;
    return tri_ib_qp_up(qp, &peer->msg);
}

void tri_ib_oob_connect(tri_ib_qp_t *qp, const tri_oob_address_t *address)
{
    if (TRI_OK != oob_create_qp(qp)) {
        return;
    }
    const tri_ib_oob_msg_t request = oob_make_msg(qp, TRI_IB_CM_REQUEST);
    if (TRI_OK
        != tri_oob_call(&qp->context->oob, qp->by_name.key, address, qp->peer_token, &request,
                        sizeof(request), qp->timeout_ms)) {
        tri_ib_qp_down(qp, "out of memory");
    }
}

static tri_ib_oob_msg_t oob_handle_request(tri_ib_context_t *context,
                                           const tri_ib_oob_msg_t *request)
{
    tri_ib_qp_t *qp = tri_ib_qp_find(context, &request->msg);
    tri_ib_oob_msg_t refusal = {.qp_number = 0};

    /* A copy of a request that we accepted gets the same answer. */
    if (NULL != qp && qp->is_oob && TRI_IB_QP_UP == qp->state
        && qp->peer_qp_number == request->qp_number) {
        return oob_make_msg(qp, TRI_IB_CM_ACCEPT);
    }
    qp = tri_ib_qp_requested(context, &request->msg, &refusal.msg);
    if (NULL == qp) {
        return refusal;
    }
    if (TRI_OK != oob_create_qp(qp)) {
        goto refuse;
    }
    if (TRI_OK != oob_connect_qp(qp, request)) {
        goto refuse;
    }
    return oob_make_msg(qp, TRI_IB_CM_ACCEPT);

refuse:
    refusal.msg.kind = (uint8_t) qp->refusal;
    return refusal;
}

static tri_ib_context_t *oob_enter(tri_oob_endpoint_t *endpoint)
{
    tri_ib_context_t *context = tri_container_of(endpoint, tri_ib_context_t, oob);

    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    return context;
}

static void oob_leave(tri_ib_context_t *context)
{
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);
}

static tri_status_t oob_read_msg(tri_ib_context_t *context, const tri_oob_body_t *body,
                                 tri_ib_oob_msg_t *msg)
{
    memcpy(msg, body->bytes, sizeof(*msg));
    return tri_ib_cm_msg_is_for_us(context, sizeof(*msg) == body->length ? &msg->msg : NULL)
               ? TRI_OK
               : TRI_FAILED;
}

static tri_status_t oob_on_request(tri_oob_endpoint_t *endpoint, const tri_oob_body_t *request,
                                   tri_oob_body_t *reply)
{
    tri_ib_context_t *context = oob_enter(endpoint);
    tri_status_t status = TRI_AGAIN;
    tri_ib_oob_msg_t msg;

    if (TRI_OK == oob_read_msg(context, request, &msg) && TRI_IB_CM_REQUEST == msg.msg.kind
        && context->module->port.by_oob) {
        msg = oob_handle_request(context, &msg);
        reply->length = sizeof(msg);
        memcpy(reply->bytes, &msg, sizeof(msg));
        status = TRI_OK;
    }
    oob_leave(context);
    return status;
}

static void oob_handle_reply(tri_ib_qp_t *qp, const tri_oob_body_t *reply)
{
    tri_ib_oob_msg_t answer;

    if (TRI_OK != oob_read_msg(qp->context, reply, &answer)) {
        tri_ib_qp_down(qp, "its reply to the connect request is damaged");
    } else if (TRI_IB_CM_ACCEPT == answer.msg.kind) {
        (void) oob_connect_qp(qp, &answer);
    } else {
        /* After a lost race, the peer's own request has this long to come. */
        tri_ib_qp_set_deadline(qp);
        tri_ib_qp_refused(qp, &answer.msg);
    }
}

static void oob_end_request(tri_ib_context_t *context, tri_name_t peer,
                            const tri_oob_body_t *request, const tri_oob_body_t *reply,
                            const char *failure)
{
    tri_ib_oob_msg_t asked;

    memcpy(&asked, request->bytes, sizeof(asked));
    tri_ib_qp_t *qp = tri_ib_qp_named(tri_map_find(&context->lanes[asked.msg.lane].qps, peer));
    /* The peer's own request may have replaced the queue pair that asked. */
    if (NULL != qp && qp->is_oob && TRI_IB_QP_CONNECTING == qp->state && NULL != qp->handle
        && asked.msg.epoch == qp->epoch && asked.qp_number == qp->handle->qp_num) {
        if (NULL != failure) {
            tri_ib_qp_down(qp, "%s", failure);
        } else {
            oob_handle_reply(qp, reply);
        }
    }
}

static void oob_on_reply(tri_oob_endpoint_t *endpoint, tri_name_t peer,
                         const tri_oob_body_t *request, const tri_oob_body_t *reply,
                         const char *failure)
{
    tri_ib_context_t *context = oob_enter(endpoint);

    if (0 == request->length) {
        tri_ib_rdmacm_end_ping(context, peer, NULL == failure);
    } else {
        oob_end_request(context, peer, request, reply, failure);
    }
    oob_leave(context);
}

tri_status_t tri_ib_oob_listen(tri_ib_context_t *context, tri_oob_address_t *address)
{
    context->oob = (tri_oob_endpoint_t){oob_on_request, oob_on_reply};
    return tri_oob_open(&context->oob, context->module->core.component, &context->module->port.ip,
                        address);
}
