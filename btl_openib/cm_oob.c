/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The out-of-band (OOB) connection manager, which cpc_include calls "direct". It serves InfiniBand
 * ports that have no IP address, and settings that rdmacm cannot obey. The two sides exchange queue
 * pair details in a request to the control service and its reply.
 */
#include <errno.h>

#include "path.h"

/* Another library that shares the device may take the event which says that the port has changed.
 */
#define SOURCE_LIFE_NS (1000 * TRI_NS_PER_MS)

enum { PSN_MASK = 0xffffff };

/* A port that is down may have no GID. It then keeps what it had. */
static const tri_ib_source_t *oob_refresh_source(tri_ib_context_t *context)
{
    const tri_ib_module_t *module = context->module;
    const uint64_t now = tri_now_ns();

    if ((0 == context->source_read_at || now - context->source_read_at > SOURCE_LIFE_NS)
        && TRI_IB_SOURCE_OK
               == tri_ib_source_read(&module->port, module->params.gid_index, module->params.pkey,
                                     &context->source)) {
        context->source.traffic_class = tri_ib_traffic_class(module);
        context->source_read_at = now;
    }
    return &context->source;
}

static tri_ib_oob_msg_t oob_make_msg(const tri_ib_qp_t *qp, tri_ib_cm_kind_t kind)
{
    const tri_ib_context_t *context = qp->context;
    tri_ib_oob_msg_t msg = {tri_ib_cm_msg_make(qp, kind), qp->handle->qp_num, context->source.lid,
                            tri_ib_mtu(context->module)};

    memcpy(msg.gid, context->source.gid.raw, sizeof(msg.gid));
    return msg;
}

/* The peer is a member of the partitions that have these keys. */
static tri_status_t oob_create_qp(tri_ib_qp_t *qp, const uint16_t *pkeys, size_t count)
{
    const tri_ib_source_t *source = oob_refresh_source(qp->context);
    const int partition = tri_ib_partition_choose(source, pkeys, count);
    struct ibv_qp_init_attr_ex attributes = tri_ib_qp_attributes(qp);

    qp->is_oob = true;
    if (partition < 0) {
        tri_ib_qp_down_for_good(
            qp,
            "the two ports share no partition in which one is a full member: the first key is "
            "0x%04x here and 0x%04x there" TRI_REMEDY
            "have the subnet manager make them full members of one, and give all ranks the same "
            "btl_*_pkey or none",
            source->pkeys[0], pkeys[0]);
        return TRI_FAILED;
    }
    qp->pkey = source->pkeys[partition];
    qp->handle = ibv_create_qp_ex(qp->module->port.verbs, &attributes);
    if (NULL != qp->handle) {
        errno = tri_ib_path_init(qp->module, qp->handle, source->pkey_indexes[partition]);
    }
    if (NULL == qp->handle || 0 != errno) {
        tri_ib_qp_failed(qp, "making a queue pair");
        return TRI_FAILED;
    }
    return TRI_OK;
}

/* A QP's number may be used again. Packets of an earlier run or epoch must then be dropped. */
static uint32_t first_psn(uint64_t token, tri_epoch_t epoch)
{
    return ((token >> 40) + ((uint32_t) epoch << 16)) & PSN_MASK;
}

static tri_status_t oob_connect_qp(tri_ib_qp_t *qp, const tri_ib_oob_msg_t *peer)
{
    const tri_ib_module_t *module = qp->module;
    tri_ib_destination_t destination = {.lid = peer->lid,
                                        .qp_number = peer->qp_number,
                                        .mtu = peer->mtu,
                                        .reads = peer->msg.reads,
                                        .receive_psn = first_psn(peer->msg.source_token, qp->epoch),
                                        .send_psn = first_psn(module->token, qp->epoch),
                                        .timeout = (uint8_t) module->params.ib_timeout,
                                        .retries = (uint8_t) module->params.ib_retry_count};

    memcpy(destination.gid.raw, peer->gid, sizeof(peer->gid));
    errno = tri_ib_path_connect(module, qp->handle, &qp->context->source, &destination);
    if (0 != errno) {
        tri_ib_qp_failed(qp, "connecting the queue pair");
        return TRI_FAILED;
    }
    qp->peer_qp_number = peer->qp_number;
    return tri_ib_qp_up(qp, &peer->msg);
}

void tri_ib_oob_connect(tri_ib_qp_t *qp, const tri_ib_address_t *address)
{
    if (TRI_OK != oob_create_qp(qp, address->pkeys, tri_count_of(address->pkeys))) {
        return;
    }
    const tri_ib_oob_msg_t request = oob_make_msg(qp, TRI_IB_CM_REQUEST);
    if (TRI_OK
        != tri_oob_call(&qp->context->oob, qp->by_name.key, &address->oob, qp->peer_token, &request,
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
    if (TRI_OK != oob_create_qp(qp, &request->msg.pkey, 1)) {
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
