/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The handshake without rdmacm, for InfiniBand ports that have no IP address and for settings that
 * rdmacm cannot obey. The two sides swap queue pair details in UDP datagrams, over any network that
 * joins the hosts. A request goes to all of the peer's addresses, and is repeated until answered.
 */
#include <errno.h>

#include "btl_openib.h"

enum { DATAGRAMS_PER_CALL = 64, HOP_LIMIT = 64, PSN_MASK = 0xffffff };

static tri_direct_hello_t describe(const tri_ib_link_t *link, tri_hello_kind_t kind)
{
    const tri_ib_context_t *context = link->context;
    tri_direct_hello_t datagram = {tri_ib_hello(link, kind), link->qp->qp_num,
                                   context->module->port.attributes.lid,
                                   tri_ib_mtu(context->module)};

    memcpy(datagram.gid, context->module->port.gid.raw, sizeof(datagram.gid));
    return datagram;
}

static bool create_queue_pair(tri_ib_link_t *link)
{
    const tri_ib_port_t *port = &link->module->port;
    const unsigned atomics = tri_module_has_atomics(&link->module->core) ? IBV_ACCESS_REMOTE_ATOMIC
                                                                         : 0;
    struct ibv_qp_init_attr attributes = tri_ib_qp_attributes(link);
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = port->pkey_index,
                                  .port_num = port->number,
                                  .qp_access_flags = IBV_ACCESS_REMOTE_READ
                                                     | IBV_ACCESS_REMOTE_WRITE | atomics};

    link->is_direct = true;
    link->qp = ibv_create_qp(link->module->pd, &attributes);
    if (NULL != link->qp) {
        errno = ibv_modify_qp(link->qp, &initial,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    }
    if (NULL == link->qp || 0 != errno) {
        tri_ib_link_failed(link, "making a queue pair");
        return false;
    }
    return true;
}

static struct ibv_ah_attr path_to(const tri_ib_context_t *context, const tri_direct_hello_t *peer)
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

static bool join(tri_ib_link_t *link, const tri_direct_hello_t *peer)
{
    const tri_ib_context_t *context = link->context;
    /* Numbers that differ from run to run keep an old connection's packets out. */
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu) tri_min(tri_ib_mtu(context->module), peer->mtu),
        .rq_psn = (peer->hello.source_token >> 40) & PSN_MASK,
        .sq_psn = (context->module->token >> 40) & PSN_MASK,
        .dest_qp_num = peer->qp_number,
        .ah_attr = path_to(context, peer),
        .max_rd_atomic = (uint8_t) tri_min(context->module->max_reads, peer->hello.reads),
        .max_dest_rd_atomic = context->module->max_reads,
        .min_rnr_timer = TRI_IB_RNR_TIMER,
        .timeout = (uint8_t) context->module->params.ib_timeout,
        .retry_cnt = (uint8_t) context->module->params.ib_retry_count,
        .rnr_retry = TRI_IB_RNR_FOREVER};

    errno = ibv_modify_qp(link->qp, &attributes,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN
                              | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attributes.qp_state = IBV_QPS_RTS;
    if (0 == errno) {
        errno = ibv_modify_qp(link->qp, &attributes,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT
                                  | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
    if (0 != errno) {
        tri_ib_link_failed(link, "connecting the queue pair");
        return false;
    }
    link->peer_qp_number = peer->qp_number;
    return tri_ib_link_up(link, &peer->hello);
}

void tri_ib_direct_repeat(const tri_ib_link_t *link)
{
    const tri_direct_hello_t request = describe(link, TRI_HELLO_REQUEST);

    tri_side_send(link->context->direct_socket, link->peer_address, &request, sizeof(request));
}

void tri_ib_direct_connect(tri_ib_link_t *link, const tri_side_address_t *address)
{
    link->peer_address = malloc(sizeof(*address));
    if (NULL == link->peer_address) {
        tri_ib_link_down(link, "out of memory");
    } else if (create_queue_pair(link)) {
        *link->peer_address = *address;
        tri_ib_direct_repeat(link);
    }
}

static tri_direct_hello_t answer_request(tri_ib_context_t *context,
                                         const tri_direct_hello_t *request)
{
    tri_ib_link_t *link = tri_ib_link_find(context, &request->hello);
    tri_direct_hello_t refusal = {.qp_number = 0};

    /* A copy of a request that we accepted gets the same answer. */
    if (NULL != link && link->is_direct && TRI_IB_LINK_UP == link->state
        && link->peer_qp_number == request->qp_number) {
        return describe(link, TRI_HELLO_ACCEPT);
    }
    link = tri_ib_link_requested(context, &request->hello, &refusal.hello);
    if (NULL != link && create_queue_pair(link) && join(link, request)) {
        return describe(link, TRI_HELLO_ACCEPT);
    }
    if (NULL != link) {
        refusal.hello.kind = (uint8_t) link->refusal;
    }
    return refusal;
}

static void take_answer(tri_ib_context_t *context, const tri_direct_hello_t *answer)
{
    tri_ib_link_t *link = tri_ib_link_find(context, &answer->hello);

    if (NULL == link || !link->is_direct || TRI_IB_LINK_CONNECTING != link->state) {
        return;
    }
    if (TRI_HELLO_ACCEPT == answer->hello.kind) {
        join(link, answer);
    } else {
        tri_ib_link_refused(link, &answer->hello);
    }
}

void tri_ib_direct_serve(tri_ib_context_t *context)
{
    for (int i = 0; i < DATAGRAMS_PER_CALL; i++) {
        tri_side_sender_t from;
        tri_direct_hello_t datagram;
        const ssize_t length = tri_side_receive(context->direct_socket, &datagram, sizeof(datagram),
                                                &from);

        if (length < 0) {
            return;
        }
        if (!tri_ib_hello_is_for_us(context, sizeof(datagram) == length ? &datagram.hello : NULL)) {
            continue;
        }
        if (TRI_HELLO_REQUEST != datagram.hello.kind) {
            take_answer(context, &datagram);
            continue;
        }
        datagram = answer_request(context, &datagram);
        tri_side_answer(context->direct_socket, &from, &datagram, sizeof(datagram));
    }
}
