/* SPDX-License-Identifier: BSD-3-Clause */
/* The handshake over rdmacm. */
#include <arpa/inet.h>
#include <errno.h>

#include "btl_openib.h"

enum { BACKLOG = 4096, RESOLVE_MS = 20000, RACE_WAIT_MS = 10000, EVENTS_PER_CALL = 64 };

/* rdmacm picks a port at random and knows nothing of the kernel's TCP ports, which Soft-iWARP then
 * binds. A port that a socket holds therefore fails the listen or the connect, and we take another.
 * This many tries all fail once in 500,000 times on a host with 95% of its ports in use. */
enum { PORT_ATTEMPTS = 256 };

/* Each connect asks the subnet manager or ARP for a path, and takes a place in the peer's backlog.
 */
enum { CONNECTS_MAX = 32 };

/* TCP repeats a lost connect after a second. */
enum { PING_TIMEOUT_MS = 1500 };

/* How long rdmacm gets when the direct method is known to reach the peer. The kernel would itself
 * repeat a lost request only after more than 4 s. */
enum { FALLBACK_AFTER_MS = 5000 };

enum { RETRIES_MAX = 4, FIRST_RETRY_MS = 100 };

/* A copy of an rdmacm event. The original is acknowledged first, because its id cannot be destroyed
 * before that. */
typedef struct cm_event {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    bool has_msg;
    tri_ib_cm_msg_t msg;
} cm_event_t;

/* Older kernels and iWARP lack these options, and work without them. */
static void set_options(const tri_ib_context_t *context, struct rdma_cm_id *id)
{
    uint8_t traffic_class = (uint8_t) context->module->params.traffic_class;
    uint8_t timeout = (uint8_t) context->module->params.ib_timeout;

    if (0 != traffic_class) {
        (void) rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                               sizeof(traffic_class));
    }
    (void) rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                           sizeof(timeout));
}

/* A connect gives EADDRNOTAVAIL if an old connection between the same ports is in TIME_WAIT. */
static bool port_is_taken(int error)
{
    return EADDRINUSE == error || EADDRNOTAVAIL == error;
}

static tri_status_t listen_on_port(tri_ib_context_t *context, uint16_t port, tri_ib_error_t *error)
{
    struct sockaddr_storage local;

    if (NULL != context->listener) {
        rdma_destroy_id(context->listener);
        context->listener = NULL;
    }
    if (0 != rdma_create_id(context->channel, &context->listener, NULL, RDMA_PS_TCP)) {
        return tri_ib_error_set(error, "rdma_create_id", errno);
    }
    set_options(context, context->listener);
    tri_ip_to_socket(&context->module->port.ip, port, &local);
    if (0 != rdma_bind_addr(context->listener, (struct sockaddr *) &local)) {
        return tri_ib_error_set(error, "rdma_bind_addr", errno);
    }
    if (0 != rdma_listen(context->listener, BACKLOG)) {
        return tri_ib_error_set(error, "rdma_listen", errno);
    }
    return TRI_OK;
}

tri_status_t tri_ib_rdmacm_listen(tri_ib_context_t *context, tri_ib_address_t *address,
                                  tri_ib_error_t *error)
{
    context->channel = rdma_create_event_channel();
    if (NULL == context->channel) {
        return tri_ib_error_set(error, "rdma_create_event_channel", errno);
    }
    /* Only on iWARP is this a TCP port, which a firewall sees. */
    const tri_component_t *component = context->module->core.component;
    int first;
    int last;
    const bool has_range = context->module->port.is_iwarp
                           && tri_port_range(component, &first, &last);

    for (int port = has_range ? last : 0; has_range && port >= first; port--) {
        if (TRI_OK == listen_on_port(context, (uint16_t) port, error)) {
            address->rdmacm_port = (uint16_t) port;
            return TRI_OK;
        }
        if (!port_is_taken(error->code)) {
            return TRI_FAILED;
        }
    }
    if (has_range && !tri_port_may_leave_range(component, true)) {
        return tri_ib_error_set(error, "finding a free port within btl_*_port_range", EADDRINUSE);
    }
    for (int attempt = 0; attempt < PORT_ATTEMPTS; attempt++) {
        if (TRI_OK == listen_on_port(context, 0, error)) {
            address->rdmacm_port = ntohs(rdma_get_src_port(context->listener));
            return TRI_OK;
        }
        if (!port_is_taken(error->code)) {
            break;
        }
    }
    return TRI_FAILED;
}

static void await_turn(tri_ib_qp_t *qp)
{
    qp->awaits_turn = true;
    qp->context->waiting_connects++;
}

/* The core repeats a connect that has failed, but replaces both lanes to do so. The message lane's
 * link may be carrying traffic, so the bulk lane first tries again by itself. Returns whether it
 * will. */
static bool retry_later(tri_ib_qp_t *qp)
{
    if (TRI_LANE_BULK != qp->lane || TRI_IB_QP_CONNECTING != qp->state
        || qp->retries == RETRIES_MAX) {
        return false;
    }
    tri_ib_qp_destroy_handle(qp);
    tri_ib_rdmacm_end_turn(qp);
    qp->retry_at = tri_now_ns() + (FIRST_RETRY_MS * TRI_NS_PER_MS << qp->retries);
    qp->retries++;
    await_turn(qp);
    return true;
}

/* The cause is in errno. */
static void step_failed(tri_ib_qp_t *qp, const char *what)
{
    if (!retry_later(qp)) {
        tri_ib_qp_failed(qp, what);
    }
}

static void resolve_address(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;
    struct sockaddr_storage local;
    struct sockaddr_storage remote;

    if (0 != rdma_create_id(context->channel, &qp->id, qp, RDMA_PS_TCP)) {
        tri_ib_qp_failed(qp, "rdma_create_id");
        return;
    }
    set_options(context, qp->id);
    tri_ip_to_socket(&context->module->port.ip, 0, &local);
    tri_ip_to_socket(&qp->peer_listener.ip, qp->peer_listener.port, &remote);
    if (0
        != rdma_resolve_addr(qp->id, (struct sockaddr *) &local, (struct sockaddr *) &remote,
                             RESOLVE_MS)) {
        step_failed(qp, "rdma_resolve_addr");
    }
}

static void start_in_turn(tri_ib_qp_t *qp)
{
    tri_ib_context_t *context = qp->context;

    tri_ib_rdmacm_end_turn(qp);
    tri_ib_qp_set_deadline(qp);
    if (context->connects >= CONNECTS_MAX) {
        await_turn(qp);
        return;
    }
    qp->has_turn = true;
    context->connects++;
    resolve_address(qp);
}

void tri_ib_rdmacm_end_turn(tri_ib_qp_t *qp)
{
    if (qp->has_turn) {
        qp->context->connects--;
    }
    if (qp->awaits_turn) {
        qp->context->waiting_connects--;
    }
    qp->has_turn = false;
    qp->awaits_turn = false;
}

static void start_if_waiting(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_qp_t *qp = tri_ib_qp_named(node);

    if (qp->awaits_turn && qp->context->connects < CONNECTS_MAX && tri_now_ns() >= qp->retry_at) {
        start_in_turn(qp);
    }
}

/* It waits until half the turns are free, so that one search of the QPs starts many. */
void tri_ib_rdmacm_start_waiting(tri_ib_context_t *context)
{
    if (0 != context->waiting_connects && context->connects <= CONNECTS_MAX / 2) {
        tri_ib_qps_visit(context, start_if_waiting, NULL);
    }
}

/* The kernel gives up a request that a stopped process does not answer, on iWARP within seconds. So
 * the request waits for the reply to a ping, which comes whenever the peer runs again. If the ping
 * cannot reach the peer's kernel, the request goes anyway. */
static tri_status_t ping_peer(const tri_ib_qp_t *qp, tri_oob_address_t address)
{
    const size_t timeout_ms = tri_min(qp->module->core.component->settings.probe_timeout_ms,
                                      PING_TIMEOUT_MS);

    if (0 == address.port || 0 == timeout_ms) {
        return TRI_FAILED;
    }
    address.endpoint = TRI_OOB_PING;
    return tri_oob_call(&qp->context->oob, qp->by_name.key, &address, qp->peer_token, "", 0,
                        timeout_ms);
}

void tri_ib_rdmacm_connect(tri_ib_qp_t *qp, const tri_ib_address_t *address)
{
    const tri_ib_port_t *port = &qp->module->port;
    const uint8_t mtu = (uint8_t) tri_min(tri_ib_mtu(qp->module), address->mtu);

    /* On RoCE, rdmacm gives both sides the MTU of the one that connects. iWARP leaves it to TCP. */
    if (!port->is_iwarp && mtu < port->attributes.active_mtu) {
        qp->mtu_limit = mtu;
    }
    qp->peer_listener = (tri_socket_address_t){address->rdmacm_port, address->ip};
    qp->awaits_ping = TRI_OK == ping_peer(qp, address->oob);
    if (!qp->awaits_ping) {
        start_in_turn(qp);
    }
}

void tri_ib_rdmacm_end_ping(tri_ib_context_t *context, tri_name_t peer, bool was_answered)
{
    /* A later ping that gets no answer has met an outage, and not a firewall. */
    context->pings_get_through |= was_answered;
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_ib_qp_t *qp = tri_ib_qp_named(tri_map_find(&context->lanes[lane].qps, peer));

        /* The peer's own request may have connected it meanwhile. */
        if (NULL == qp || !qp->awaits_ping || TRI_IB_QP_CONNECTING != qp->state) {
            continue;
        }
        if (context->pings_get_through && qp->has_fallback) {
            qp->timeout_ms = tri_min(qp->timeout_ms, FALLBACK_AFTER_MS);
        }
        qp->awaits_ping = false;
        start_in_turn(qp);
    }
}

/* librdmacm makes the state transitions of a QP that it has created, and takes no MTU from us. So
 * with an MTU limit we create the QP ourselves, and rdmacm_activate_qp makes the transitions. */
static tri_status_t rdmacm_create_qp(tri_ib_qp_t *qp)
{
    struct ibv_qp_init_attr_ex attributes = tri_ib_qp_attributes(qp);

    if (qp->id->verbs != qp->module->port.verbs) {
        tri_ib_qp_down(qp, "the route to the peer leaves by another device");
        return TRI_FAILED;
    }
    if (0 != qp->mtu_limit) {
        qp->handle = ibv_create_qp_ex(qp->id->verbs, &attributes);
    } else if (0 == rdma_create_qp_ex(qp->id, &attributes)) {
        qp->handle = qp->id->qp;
    }
    if (NULL == qp->handle) {
        tri_ib_qp_failed(qp, "making a queue pair");
        return TRI_FAILED;
    }
    return TRI_OK;
}

static uint8_t reads_with(const tri_ib_qp_t *qp, const tri_ib_cm_msg_t *peer)
{
    return (uint8_t) tri_min(peer->reads, qp->module->max_reads);
}

/* Fails with errno set. */
static tri_status_t rdmacm_modify_qp(tri_ib_qp_t *qp, enum ibv_qp_state state, uint8_t reads)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (0 != rdma_init_qp_attr(qp->id, &attributes, &mask)) {
        return TRI_FAILED;
    }
    attributes.path_mtu = (enum ibv_mtu) tri_min(attributes.path_mtu, qp->mtu_limit);
    attributes.max_rd_atomic = reads;
    attributes.max_dest_rd_atomic = reads;
    errno = ibv_modify_qp(qp->handle, &attributes, mask);
    return 0 == errno ? TRI_OK : TRI_FAILED;
}

static tri_status_t rdmacm_activate_qp(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *peer)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};

    for (size_t i = 0; 0 != qp->mtu_limit && i < tri_count_of(states); i++) {
        if (TRI_OK != rdmacm_modify_qp(qp, states[i], reads_with(qp, peer))) {
            tri_ib_qp_failed(qp, "connecting the queue pair");
            return TRI_FAILED;
        }
    }
    return TRI_OK;
}

static struct rdma_conn_param rdmacm_conn_param(const tri_ib_qp_t *qp, const tri_ib_cm_msg_t *msg,
                                                uint8_t reads)
{
    return (struct rdma_conn_param){.private_data = msg,
                                    .private_data_len = sizeof(*msg),
                                    .responder_resources = reads,
                                    .initiator_depth = reads,
                                    .retry_count = (uint8_t) qp->module->params.ib_retry_count,
                                    .rnr_retry_count = TRI_IB_RNR_FOREVER,
                                    .srq = NULL != qp->handle->srq,
                                    .qp_num = qp->handle->qp_num};
}

/* rdmacm leaves the RNR timer at 655 ms, which a sender would wait whenever the SRQ is empty. */
static void shorten_rnr_timer(const tri_ib_qp_t *qp)
{
    struct ibv_qp_attr attributes = {.min_rnr_timer = TRI_IB_RNR_TIMER};

    if (!qp->module->port.is_iwarp) {
        (void) ibv_modify_qp(qp->handle, &attributes, IBV_QP_MIN_RNR_TIMER);
    }
}

static void send_request(tri_ib_qp_t *qp)
{
    if (TRI_OK != rdmacm_create_qp(qp)) {
        return;
    }
    const tri_ib_cm_msg_t msg = tri_ib_cm_msg_make(qp, TRI_IB_CM_REQUEST);
    struct rdma_conn_param request = rdmacm_conn_param(qp, &msg, qp->module->max_reads);

    /* Soft-iWARP blocks here until TCP connects. Only this thread replaces a QP's id. */
    atomic_store(&qp->context->qp_in_connect, qp);
    pthread_mutex_unlock(&qp->context->setup_lock);
    const int error = 0 == rdma_connect(qp->id, &request) ? 0 : errno;
    pthread_mutex_lock(&qp->context->setup_lock);
    atomic_store(&qp->context->qp_in_connect, NULL);

    if (port_is_taken(error)) {
        qp->ports_tried++;
    }
    if (port_is_taken(error) && qp->ports_tried < PORT_ATTEMPTS
        && TRI_IB_QP_CONNECTING == qp->state) {
        tri_ib_qp_destroy_handle(qp);
        resolve_address(qp);
    } else if (0 != error) {
        errno = error;
        step_failed(qp, "rdma_connect");
    }
}

static tri_status_t accept_request(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *request)
{
    qp->mtu_limit = qp->module->port.is_iwarp ? 0 : request->mtu;
    set_options(qp->context, qp->id);
    if (TRI_OK != rdmacm_create_qp(qp)) {
        return TRI_FAILED;
    }
    if (TRI_OK != rdmacm_activate_qp(qp, request)) {
        return TRI_FAILED;
    }
    if (TRI_OK != tri_ib_qp_up(qp, request)) {
        return TRI_FAILED;
    }
    const tri_ib_cm_msg_t msg = tri_ib_cm_msg_make(qp, TRI_IB_CM_ACCEPT);
    struct rdma_conn_param answer = rdmacm_conn_param(qp, &msg, reads_with(qp, request));

    if (0 != rdma_accept(qp->id, &answer)) {
        tri_ib_qp_failed(qp, "rdma_accept");
        return TRI_FAILED;
    }
    shorten_rnr_timer(qp);
    return TRI_OK;
}

static void complete_request(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *acceptance)
{
    if (TRI_OK != rdmacm_activate_qp(qp, acceptance)) {
        return;
    }
    if (0 != qp->mtu_limit && 0 != rdma_establish(qp->id)) {
        tri_ib_qp_failed(qp, "rdma_establish");
        return;
    }
    shorten_rnr_timer(qp);
    tri_ib_qp_up(qp, acceptance);
}

static void rdmacm_handle_request(tri_ib_context_t *context, const cm_event_t *cm_event)
{
    const tri_ib_cm_msg_t *request = &cm_event->msg;
    const bool known = tri_ib_cm_msg_is_for_us(context, cm_event->has_msg ? request : NULL);
    tri_ib_cm_msg_t refusal;
    tri_ib_qp_t *qp = known ? tri_ib_qp_requested(context, request, &refusal) : NULL;

    if (NULL != qp) {
        qp->id = cm_event->id;
        qp->id->context = qp;
        qp->is_oob = false;
        if (TRI_OK == accept_request(qp, request)) {
            return;
        }
        refusal.kind = (uint8_t) qp->refusal;
    }
    /* An unauthenticated sender gets no reason. */
    (void) rdma_reject(cm_event->id, known ? &refusal : NULL, known ? sizeof(refusal) : 0);
    if (NULL == qp) {
        rdma_destroy_id(cm_event->id);
    }
}

static void rdmacm_handle_reply(tri_ib_qp_t *qp, const cm_event_t *cm_event)
{
    const bool rejected = RDMA_CM_EVENT_REJECTED == cm_event->type;

    /* On iWARP the close that follows a reject can overtake the reject's reason. The reason may be
     * a lost connection race, so wait a while for the peer's request. */
    if (rejected && !cm_event->has_msg && qp->module->port.is_iwarp
        && qp->module->self > qp->by_name.key) {
        qp->state = TRI_IB_QP_LOST_RACE;
        qp->was_refused = true;
        qp->deadline = tri_min(qp->deadline, tri_now_ns() + RACE_WAIT_MS * TRI_NS_PER_MS);
    } else if (!cm_event->has_msg || cm_event->msg.token != qp->module->token
               || rejected == (TRI_IB_CM_ACCEPT == cm_event->msg.kind)) {
        if (!retry_later(qp)) {
            tri_ib_qp_down(qp, "the connection was refused (status %d); the peer may have ended",
                           cm_event->status);
        }
    } else if (rejected) {
        tri_ib_qp_refused(qp, &cm_event->msg);
    } else {
        complete_request(qp, &cm_event->msg);
    }
}

static void rdmacm_handle_qp_event(tri_ib_qp_t *qp, const cm_event_t *cm_event)
{
    const bool connecting = TRI_IB_QP_CONNECTING == qp->state;

    if (cm_event->id == qp->abandoned) {
        tri_ib_qp_drop_abandoned(qp);
        return;
    }
    switch (cm_event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (connecting && 0 != rdma_resolve_route(qp->id, RESOLVE_MS)) {
            step_failed(qp, "rdma_resolve_route");
        }
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (connecting) {
            send_request(qp);
        }
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE: /* replaces ESTABLISHED if we created the QP */
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_REJECTED:
        if (connecting) {
            rdmacm_handle_reply(qp, cm_event);
        } else if (RDMA_CM_EVENT_REJECTED == cm_event->type) {
            tri_ib_qp_down(qp, "the peer withdrew its request");
        }
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        tri_ib_qp_down(qp, "the peer closed the connection");
        break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        if (!retry_later(qp)) {
            tri_ib_qp_down(qp, "rdmacm reported %s (status %d)", rdma_event_str(cm_event->type),
                           cm_event->status);
        }
    }
}

static cm_event_t rdmacm_copy_event(struct rdma_cm_event *event)
{
    const struct rdma_conn_param *param = &event->param.conn;
    cm_event_t cm_event = {event->event, event->status, event->id};

    /* The transport pads what was sent, so it may be longer. */
    cm_event.has_msg = NULL != param->private_data
                       && param->private_data_len >= sizeof(cm_event.msg);
    if (cm_event.has_msg) {
        memcpy(&cm_event.msg, param->private_data, sizeof(cm_event.msg));
    }
    rdma_ack_cm_event(event);
    return cm_event;
}

void tri_ib_rdmacm_serve(tri_ib_context_t *context)
{
    struct rdma_cm_event *event;

    for (int i = 0; i < EVENTS_PER_CALL && 0 == rdma_get_cm_event(context->channel, &event); i++) {
        const cm_event_t cm_event = rdmacm_copy_event(event);

        if (RDMA_CM_EVENT_CONNECT_REQUEST == cm_event.type) {
            rdmacm_handle_request(context, &cm_event);
        } else if (NULL != cm_event.id->context) {
            rdmacm_handle_qp_event(cm_event.id->context, &cm_event);
        }
    }
}
