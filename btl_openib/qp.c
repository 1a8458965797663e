/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The life cycle of a queue pair, with either connection manager.
 *
 * If two ranks connect to each other at once, the request from the lower name wins.
 */
#include <errno.h>
#include <stdarg.h>

#include "credits.h"

/* A connection to our own process has two QPs. The passive one only serves atomics, so it is stored
 * under a name that no process has, and the core is never told of it. */
#define SELF_PASSIVE_NAME UINT64_MAX

enum { RETRIES_IN_TIMEOUT = 5 };

static tri_name_t cm_msg_sender(const tri_ib_context_t *context, const tri_ib_cm_msg_t *msg)
{
    if (TRI_IB_CM_REQUEST == msg->kind && context->module->self == msg->source) {
        return SELF_PASSIVE_NAME;
    }
    return msg->source;
}

void tri_ib_qp_queue_event(tri_ib_qp_t *qp)
{
    if (SELF_PASSIVE_NAME == qp->by_name.key) {
        return;
    }
    if (!qp->has_events) {
        qp->has_events = true;
        qp->next_event = qp->context->event_queue;
        qp->context->event_queue = qp;
    }
    tri_ib_events_signal(qp->context);
}

static void TRI_PRINTF(3, 0)
    qp_take_down(tri_ib_qp_t *qp, tri_ib_fault_t fault, const char *format, va_list arguments)
{
    if (TRI_IB_QP_DOWN == qp->state) {
        return;
    }
    qp->failure = tri_format_cause(format, arguments);
    qp->fault = fault;
    qp->state = TRI_IB_QP_DOWN;
    tri_ib_rdmacm_end_turn(qp);
    tri_ib_qp_queue_event(qp);
}

void tri_ib_qp_down(tri_ib_qp_t *qp, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    qp_take_down(qp, TRI_IB_FAULT_OF_PATH, format, arguments);
    va_end(arguments);
}

void tri_ib_qp_down_for_good(tri_ib_qp_t *qp, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    qp_take_down(qp, TRI_IB_FAULT_LASTING, format, arguments);
    va_end(arguments);
}

/* Notes in the refused QP whether this one has queues that it will, or could, give back. */
static void qp_note_room_held(tri_map_node_t *node, void *argument)
{
    const tri_ib_qp_t *holder = tri_ib_qp_named(node);
    tri_ib_qp_t *refused = argument;
    const bool is_to_self = SELF_PASSIVE_NAME == node->key || holder->module->self == node->key;
    const bool is_of_same_link = refused->by_name.key == node->key && !holder->is_old;

    if (NULL != holder->abandoned || (NULL != holder->handle && !is_to_self && !is_of_same_link)) {
        refused->others_held_room = true;
    }
}

/* A port that is down may have no address, and rdmacm then finds no device for it. */
void tri_ib_qp_failed(tri_ib_qp_t *qp, const char *what)
{
    const int error = errno;
    char text[TRI_IB_FAILURE_MAX];

    if (TRI_IB_QP_DOWN == qp->state) {
        return;
    }
    qp->refusal = tri_ib_describe_failure(what, error, text, sizeof(text));
    tri_ib_qp_down(qp, "%s", text);
    if (TRI_IB_CM_NO_RESOURCES == qp->refusal) {
        qp->fault = TRI_IB_FAULT_NO_ROOM;
        tri_ib_qps_visit(qp->context, qp_note_room_held, qp);
    } else if (ENODEV != error && EADDRNOTAVAIL != error) {
        qp->fault = tri_ib_fault_of(error);
    }
}

void tri_ib_qp_report(const tri_ib_qp_t *qp)
{
    if (TRI_IB_FAULT_OF_PATH == qp->fault) {
        tri_link_broken(qp->link, "%s", tri_ib_failure_of(qp));
    } else if (TRI_IB_FAULT_NO_ROOM == qp->fault) {
        tri_link_lacks_room(qp->link, qp->others_held_room, tri_ib_failure_of(qp));
    } else {
        tri_link_failed(qp->link, "%s", tri_ib_failure_of(qp));
    }
}

void tri_ib_qp_fence(const tri_ib_qp_t *qp)
{
    if (!qp->is_connected) {
        return;
    }
    if (NULL != qp->id) {
        (void) rdma_disconnect(qp->id);
    }
    (void) ibv_modify_qp(qp->handle, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

/* Returns a QP that is zeroed but for its control block, if it could get one, or else NULL. */
static tri_ib_qp_t *qp_allocate(tri_ib_context_t *context)
{
    tri_ib_qp_t *qp = context->spare_qps;

    if (NULL != qp) {
        context->spare_qps = qp->next_event;
        *qp = (tri_ib_qp_t){.ctrl = qp->ctrl, .ctrl_mr = qp->ctrl_mr};
        memset(qp->ctrl, 0, sizeof(*qp->ctrl));
        return qp;
    }
    qp = aligned_alloc(TRI_IB_QP_ALIGN, sizeof(*qp));
    if (NULL != qp) {
        *qp = (tri_ib_qp_t){.ctrl = tri_ib_ctrl_take(context)};
        qp->ctrl_mr = context->ctrl_mr;
        context->uncounted_memory += sizeof(*qp);
    }
    return qp;
}

/* Returns NULL if memory is short. If its queues cannot be set up, the QP is returned down. */
static tri_ib_qp_t *qp_create(tri_ib_context_t *context, tri_name_t peer, tri_lane_t lane,
                              tri_epoch_t epoch, uint64_t token)
{
    tri_ib_qp_t *qp = qp_allocate(context);
    tri_ib_error_t error;

    if (NULL == qp) {
        return NULL;
    }
    qp->module = context->module;
    qp->context = context;
    qp->lane = lane;
    qp->epoch = epoch;
    qp->peer_token = token;
    qp->timeout_ms = context->module->params.connect_timeout;
    qp->refusal = TRI_IB_CM_FAILED;
    tri_map_insert(&context->lanes[lane].qps, &qp->by_name, peer);
    if (NULL == qp->ctrl) {
        tri_ib_qp_failed(qp, "registering a control block");
    } else if (TRI_OK != tri_ib_cq_group_add_qp(qp, &error)) {
        errno = error.code;
        tri_ib_qp_failed(qp, error.step);
    } else {
        /* Our link to ourselves carries no packets. */
        tri_ib_credits_open(qp, SELF_PASSIVE_NAME != peer && context->module->self != peer);
    }
    return qp;
}

/* Frees the peer's name for the QP of a later epoch. */
void tri_ib_qp_make_old(tri_ib_qp_t *qp)
{
    tri_ib_lane_t *lane = &qp->context->lanes[qp->lane];

    if (!qp->is_old) {
        qp->is_old = true;
        tri_map_remove(&lane->qps, &qp->by_name);
        tri_map_insert(&lane->old_qps, &qp->by_name, qp->by_name.key);
    }
}

/* Returns the peer's QP of this epoch or a later one, or NULL. An earlier one is fenced, because
 * the peer repeats its puts as soon as the next is connected. */
static tri_ib_qp_t *qp_find_since(tri_ib_context_t *context, tri_name_t peer, tri_lane_t lane,
                                  tri_epoch_t epoch)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(tri_map_find(&context->lanes[lane].qps, peer));

    if (NULL != qp && tri_epoch_after(epoch, qp->epoch)) {
        tri_ib_qp_make_old(qp);
        if (qp->is_connected) {
            tri_ib_qp_down(qp, "the peer has replaced the connection");
            tri_ib_qp_fence(qp);
        }
        return NULL;
    }
    return qp;
}

void tri_ib_qp_drop_abandoned(tri_ib_qp_t *qp)
{
    if (NULL != qp->abandoned && NULL != qp->abandoned->qp) {
        tri_ib_domain_lock(qp->context);
        rdma_destroy_qp(qp->abandoned);
        tri_ib_domain_unlock(qp->context);
    }
    if (NULL != qp->abandoned) {
        rdma_destroy_id(qp->abandoned);
    }
    qp->abandoned = NULL;
}

void tri_ib_qp_destroy_handle(tri_ib_qp_t *qp)
{
    if (NULL != qp->handle) {
        tri_ib_domain_lock(qp->context);
        ibv_destroy_qp(qp->handle);
        tri_ib_domain_unlock(qp->context);
    }
    if (NULL != qp->id) {
        qp->id->qp = NULL;
        rdma_destroy_id(qp->id);
    }
    qp->handle = NULL;
    qp->id = NULL;
}

/* Chooses where both ways of connecting are open. The bulk lane follows the message lane. For that
 * one, the way that last worked has two tries, and then they take turns. */
static bool prefers_rdmacm(const tri_ib_qp_t *qp, const tri_ib_address_t *peer, unsigned failures)
{
    const tri_ib_port_t *port = &qp->module->port;
    const tri_ib_qp_t *messages = tri_ib_qp_named(
        tri_map_find(&qp->context->lanes[TRI_LANE_MESSAGES].qps, qp->by_name.key));

    if (NULL != messages && TRI_IB_QP_UP == messages->state) {
        return !messages->is_oob;
    }
    const bool falls_back = failures >= 2 && 0 == failures % 2;
    const bool suits_rdmacm = !qp->context->last_was_oob
                              && (!tri_ib_is_infiniband(port)
                                  || tri_ip_same_subnet(&port->ip, &peer->ip));

    return suits_rdmacm != falls_back;
}

static void qp_start_connect(tri_ib_qp_t *qp, const tri_ib_address_t *peer, unsigned failures)
{
    const tri_ib_port_t *port = &qp->module->port;
    const bool both_oob = port->by_oob && peer->connects_by_oob;
    const bool both_rdmacm = port->by_rdmacm && 0 != peer->rdmacm_port;

    /* Later tries get less time, so that both ways have had one within peer_timeout. */
    if (0 != failures && both_oob && both_rdmacm) {
        qp->timeout_ms = 1 + qp->timeout_ms / RETRIES_IN_TIMEOUT;
    }
    /* Our link to ourselves is never made again. */
    qp->has_fallback = both_oob && qp->module->core.resumes && qp->module->self != qp->by_name.key;
    tri_ib_qp_set_deadline(qp);
    if (both_rdmacm && (!both_oob || prefers_rdmacm(qp, peer, failures))) {
        tri_ib_rdmacm_connect(qp, peer);
    } else if (both_oob) {
        tri_ib_oob_connect(qp, peer);
    } else {
        tri_ib_qp_down_for_good(
            qp, "one side connects only by rdmacm and the other only directly" TRI_REMEDY
                "give both the same btl_*_cpc_include, gid_index, pkey, ib_service_level and mtu");
    }
}

void tri_ib_connect(tri_link_t *link, const tri_remote_t *remote)
{
    tri_ib_context_t *context = tri_ib_context_of(link->worker);
    const tri_name_t name = remote->name;

    if (sizeof(tri_ib_address_t) != remote->address_length) {
        tri_link_failed(link, "the peer's address is damaged");
        return;
    }
    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_qp_t *qp = qp_find_since(context, name, tri_link_lane(link), tri_link_epoch(link));
    if (NULL != qp) {
        /* The peer has connected first. */
        tri_ib_qp_queue_event(qp);
    } else {
        qp = qp_create(context, name, tri_link_lane(link), tri_link_epoch(link), remote->token);
        if (NULL != qp && TRI_IB_QP_DOWN != qp->state) {
            qp_start_connect(qp, remote->address, remote->failures);
        }
    }
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);

    if (NULL == qp) {
        tri_link_failed(link, "out of memory");
    } else if (NULL != tri_ib_qp_of(link)) {
        tri_link_up(link);
    }
}

struct ibv_qp_init_attr_ex tri_ib_qp_attributes(const tri_ib_qp_t *qp)
{
    return tri_ib_handle_attributes(qp->module, qp->context->domain.pd, qp->group->cq.handle,
                                    qp->group->srq, qp->rx.dedicated);
}

static tri_ib_cm_msg_t cm_msg_init(const tri_ib_context_t *context, uint64_t token, tri_lane_t lane,
                                   tri_ib_cm_kind_t kind)
{
    return (tri_ib_cm_msg_t){.version = TRI_WIRE_VERSION,
                             .kind = (uint8_t) kind,
                             .lane = (uint8_t) lane,
                             .reads = context->module->max_reads,
                             .token = token,
                             .source_token = context->module->token,
                             .source = context->module->self,
                             .buffer_size = (uint32_t) tri_ib_buffer_size(context, lane)};
}

tri_ib_cm_msg_t tri_ib_cm_msg_make(const tri_ib_qp_t *qp, tri_ib_cm_kind_t kind)
{
    tri_ib_cm_msg_t msg = cm_msg_init(qp->context, qp->peer_token, qp->lane, kind);

    msg.credit_limit = qp->first_credits;
    msg.pkey = qp->pkey;
    msg.ctrl = (uintptr_t) qp->ctrl;
    msg.ctrl_key = qp->ctrl_mr->rkey;
    msg.mtu = qp->mtu_limit;
    msg.epoch = qp->epoch;
    return msg;
}

bool tri_ib_cm_msg_is_for_us(tri_ib_context_t *context, const tri_ib_cm_msg_t *msg)
{
    if (NULL != msg && TRI_WIRE_VERSION == msg->version && context->module->token == msg->token
        && msg->lane < TRI_IB_LANES) {
        return true;
    }
    context->uncounted_drops++;
    atomic_store(&context->has_events, true);
    return false;
}

tri_ib_qp_t *tri_ib_qp_find(tri_ib_context_t *context, const tri_ib_cm_msg_t *msg)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(
        tri_map_find(&context->lanes[msg->lane].qps, cm_msg_sender(context, msg)));

    return NULL != qp && qp->epoch == msg->epoch ? qp : NULL;
}

/* Handles a connect request. Returns a QP that has no verbs handle yet, for the caller to connect.
 * If the request is refused, returns NULL and fills in `refusal`. */
tri_ib_qp_t *tri_ib_qp_requested(tri_ib_context_t *context, const tri_ib_cm_msg_t *request,
                                 tri_ib_cm_msg_t *refusal)
{
    tri_ib_qp_t *qp = qp_find_since(context, cm_msg_sender(context, request), request->lane,
                                    request->epoch);

    *refusal = cm_msg_init(context, request->source_token, request->lane, TRI_IB_CM_NO_RESOURCES);
    refusal->epoch = request->epoch;
    if (NULL != qp && qp->epoch != request->epoch) {
        refusal->kind = TRI_IB_CM_FAILED;
        return NULL;
    }
    if (request->buffer_size != refusal->buffer_size) {
        refusal->kind = TRI_IB_CM_OTHER_SIZE;
        return NULL;
    }
    if (NULL == qp) {
        qp = qp_create(context, cm_msg_sender(context, request), request->lane, request->epoch,
                       request->source_token);
    } else if (TRI_IB_QP_UP == qp->state
               || (TRI_IB_QP_DOWN != qp->state && !qp->awaits_ping && !qp->awaits_turn
                   && context->module->self < request->source)) {
        refusal->kind = TRI_IB_CM_LOST_RACE;
        return NULL;
    }
    if (NULL == qp) {
        return NULL;
    }
    if (TRI_IB_QP_DOWN == qp->state) {
        refusal->kind = (uint8_t) qp->refusal;
        return NULL;
    }
    tri_assert(!qp->is_connected);
    /* On iWARP, destroying an unanswered request blocks until the peer answers it. */
    if (TRI_IB_QP_CONNECTING == qp->state && NULL != qp->id) {
        /* A verbs handle that rdmacm created is destroyed with its id. */
        if (NULL != qp->id->qp) {
            qp->handle = NULL;
        }
        qp->abandoned = qp->id;
        qp->id = NULL;
    }
    tri_ib_qp_destroy_handle(qp);
    return qp;
}

void tri_ib_qp_refused(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *refusal)
{
    const size_t headers = sizeof(tri_ib_credit_header_t) + TRI_PACKET_OVERHEAD;

    tri_assert(TRI_IB_QP_CONNECTING == qp->state);
    if (TRI_IB_CM_LOST_RACE == refusal->kind) {
        qp->state = TRI_IB_QP_LOST_RACE;
    } else if (TRI_IB_CM_OTHER_SIZE == refusal->kind) {
        tri_ib_qp_down_for_good(qp,
                                "its receive buffers hold %zu bytes and ours %zu" TRI_REMEDY
                                "give all ranks the same sizes in btl_*_receive_queues",
                                refusal->buffer_size - headers,
                                tri_ib_buffer_size(qp->context, qp->lane) - headers);
    } else if (TRI_IB_CM_MEMLOCK == refusal->kind) {
        tri_ib_qp_down_for_good(
            qp, "it has reached its locked-memory limit" TRI_REMEDY TRI_RAISE_MEMLOCK);
    } else if (TRI_IB_CM_NO_RESOURCES == refusal->kind) {
        tri_ib_qp_down(qp, "its host is out of memory, or its device out of queues" TRI_REMEDY
                               TRI_IB_QUEUES_REMEDY);
    } else {
        tri_ib_qp_down(qp, "its own end of the connection has failed" TRI_REMEDY
                           "see that rank's message for the cause");
    }
}

int tri_ib_post_rtr(const tri_ib_qp_t *qp, struct ibv_send_wr *requests,
                    struct ibv_send_wr **refused)
{
    tri_ib_domain_lock(qp->context);
    const int error = ibv_post_send(qp->handle, requests, refused);
    tri_ib_domain_unlock(qp->context);
    return abs(error);
}

/* Posts an RTR work request, and repeats a post that the driver refuses for lack of memory. */
static int qp_post_rtr(tri_ib_qp_t *qp, int (*post)(tri_ib_qp_t *qp))
{
    int error = ENOMEM;

    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = post(qp);
    }
    return error;
}

static int qp_write_rtr(tri_ib_qp_t *qp)
{
    return tri_ib_credits_write_update(qp, tri_ib_inline_id(qp, false), 0, tri_ib_post_rtr);
}

/* iWARP requires the active side to send first. Its ready-to-receive (RTR) message is a credit
 * update, and the passive side posts nothing until that has arrived. Returns 0 or an errno. */
static int qp_send_rtr(tri_ib_qp_t *qp)
{
    const int error = qp_post_rtr(qp, qp_write_rtr);

    tri_ib_siw_start_rtr_check(qp);
    if (0 != error || !qp->awaits_rtr_readback) {
        return error;
    }
    return qp_post_rtr(qp, tri_ib_siw_read_rtr);
}

bool tri_ib_qp_poll_rtr(tri_ib_qp_t *qp)
{
    if (qp->rtr_is_done) {
        qp->awaits_rtr_readback = false;
    } else if (qp->awaits_rtr_readback) {
        tri_ib_siw_check_rtr(qp);
    } else {
        qp->rtr_is_done = tri_ib_credits_read_update(qp);
    }
    return qp->rtr_is_done;
}

/* Call this when the handle is connected, or about to be accepted. A failure takes the QP down. */
tri_status_t tri_ib_qp_up(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *msg)
{
    const bool we_connected = TRI_IB_CM_ACCEPT == msg->kind;

    tri_assert(TRI_IB_QP_CONNECTING == qp->state || TRI_IB_QP_LOST_RACE == qp->state);
    tri_assert(NULL != qp->handle && !qp->is_connected);
    tri_assert(0 == qp->queued && 0 == qp->tx.sent && 0 == qp->rx.consumed);

    qp->extended = qp->module->is_extended ? ibv_qp_to_qp_ex(qp->handle) : NULL;
    qp->tx.limit = msg->credit_limit;
    qp->peer_ctrl = msg->ctrl;
    qp->peer_ctrl_key = msg->ctrl_key;

    /* Post the receives only now, because a request that loses a race flushes its queue pair. */
    errno = tri_ib_post_first_receives(NULL, qp->handle, &qp->unposted,
                                       tri_ib_buffer_size(qp->context, qp->lane));
    if (0 == errno && we_connected) {
        errno = qp_send_rtr(qp);
    }
    if (0 != errno) {
        tri_ib_qp_failed(qp, "the first post");
        return TRI_FAILED;
    }
    qp->rtr_is_done = we_connected && !qp->awaits_rtr_readback;
    qp->is_connected = true;
    qp->context->last_was_oob = qp->is_oob;
    qp->state = TRI_IB_QP_UP;
    tri_ib_rdmacm_end_turn(qp);
    tri_ib_qp_queue_event(qp);
    return TRI_OK;
}

tri_status_t tri_ib_qp_check(tri_ib_qp_t *qp)
{
    if (qp->is_dead) {
        tri_ib_qp_report(qp);
        return TRI_FAILED;
    }
    return tri_ib_qp_poll_rtr(qp) ? TRI_OK : TRI_AGAIN;
}

/* Some drivers refuse a post to a QP whose connection has gone as they would a malformed one. */
static bool qp_is_in_error(const tri_ib_qp_t *qp)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;

    return 0 == ibv_query_qp(qp->handle, &attributes, IBV_QP_STATE, &initial)
           && IBV_QPS_RTS != attributes.qp_state;
}

tri_status_t tri_ib_post_failed(tri_ib_qp_t *qp, int error)
{
    tri_ib_assert_send_slots(qp);
    if (tri_ib_is_temporary(error)) {
        return TRI_AGAIN;
    }
    tri_ib_qp_abort(qp, qp_is_in_error(qp) ? TRI_IB_FAULT_OF_PATH : tri_ib_fault_of(error),
                    "posting to the queue pair", strerror(error));
    tri_ib_qp_report(qp);
    return TRI_FAILED;
}

void tri_ib_qps_visit(tri_ib_context_t *context, tri_map_visit_fn_t visit, void *argument)
{
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_map_visit(&context->lanes[lane].qps, visit, argument);
        tri_map_visit(&context->lanes[lane].old_qps, visit, argument);
    }
}

static void qp_destroy(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(node);

    if (NULL != qp->id && qp->is_connected) {
        (void) rdma_disconnect(qp->id);
    }
    tri_ib_qp_destroy_handle(qp);
    tri_ib_qp_drop_abandoned(qp);
    free(qp->failure);
    free(qp);
}

void tri_ib_qps_destroy(tri_ib_context_t *context)
{
    tri_map_clear(&context->qps_by_number, NULL, NULL);
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_map_clear(&context->lanes[lane].qps, qp_destroy, NULL);
        tri_map_clear(&context->lanes[lane].old_qps, qp_destroy, NULL);
    }
    while (NULL != context->spare_qps) {
        tri_ib_qp_t *qp = context->spare_qps;

        context->spare_qps = qp->next_event;
        free(qp);
    }
}
