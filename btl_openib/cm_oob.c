/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The out-of-band (OOB) connection manager, which cpc_include calls "direct". It serves InfiniBand
 * ports that have no IP address, and settings that rdmacm cannot obey. The two sides exchange queue
 * pair details in UDP datagrams, over any network that joins the hosts. A request goes to all of
 * the peer's addresses, and is resent until it is answered.
 */
#include <errno.h>

#include "btl_openib.h"

enum { DATAGRAMS_PER_CALL = 64, HOP_LIMIT = 64, PSN_MASK = 0xffffff };

static tri_ib_oob_msg_t oob_make_msg(const tri_ib_qp_t *qp, tri_ib_cm_kind_t kind)
{
    const tri_ib_context_t *context = qp->context;
    tri_ib_oob_msg_t datagram = {tri_ib_cm_msg_make(qp, kind), qp->handle->qp_num,
                                 context->module->port.attributes.lid, tri_ib_mtu(context->module)};

    memcpy(datagram.gid, context->module->port.gid.raw, sizeof(datagram.gid));
    return datagram;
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

static tri_status_t oob_connect_qp(tri_ib_qp_t *qp, const tri_ib_oob_msg_t *peer)
{
    const tri_ib_context_t *context = qp->context;
    /* The PSNs come from the tokens, so that packets of an earlier run's connection are dropped. */
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu) tri_min(tri_ib_mtu(context->module), peer->mtu),
        .rq_psn = (peer->msg.source_token >> 40) & PSN_MASK,
        .sq_psn = (context->module->token >> 40) & PSN_MASK,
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

void tri_ib_oob_send_request(const tri_ib_qp_t *qp)
{
    const tri_ib_oob_msg_t request = oob_make_msg(qp, TRI_IB_CM_REQUEST);

    tri_udp_send(qp->context->oob_socket, qp->peer_address, &request, sizeof(request));
}

void tri_ib_oob_connect(tri_ib_qp_t *qp, const tri_udp_address_t *address)
{
    qp->peer_address = malloc(sizeof(*address));
    if (NULL == qp->peer_address) {
        tri_ib_qp_down(qp, "out of memory");
        return;
    }
    if (TRI_OK != oob_create_qp(qp)) {
        return;
    }
    *qp->peer_address = *address;
    tri_ib_oob_send_request(qp);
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

static void oob_handle_reply(tri_ib_context_t *context, const tri_ib_oob_msg_t *answer)
{
    tri_ib_qp_t *qp = tri_ib_qp_find(context, &answer->msg);

    if (NULL == qp || !qp->is_oob || TRI_IB_QP_CONNECTING != qp->state) {
        return;
    }
    if (TRI_IB_CM_ACCEPT == answer->msg.kind) {
        oob_connect_qp(qp, answer);
    } else {
        tri_ib_qp_refused(qp, &answer->msg);
    }
}

void tri_ib_oob_serve(tri_ib_context_t *context)
{
    for (int i = 0; i < DATAGRAMS_PER_CALL; i++) {
        tri_udp_sender_t from;
        tri_ib_oob_msg_t datagram;
        const ssize_t length = tri_udp_receive(context->oob_socket, &datagram, sizeof(datagram),
                                               &from);

        if (length < 0) {
            return;
        }
        if (!tri_ib_cm_msg_is_for_us(context, sizeof(datagram) == length ? &datagram.msg : NULL)) {
            continue;
        }
        if (TRI_IB_CM_REQUEST != datagram.msg.kind) {
            oob_handle_reply(context, &datagram);
            continue;
        }
        datagram = oob_handle_request(context, &datagram);
        tri_udp_reply(context->oob_socket, &from, &datagram, sizeof(datagram));
    }
}
