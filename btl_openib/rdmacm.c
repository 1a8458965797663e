/* SPDX-License-Identifier: BSD-3-Clause */
/* The handshake over rdmacm. */
#include <arpa/inet.h>
#include <errno.h>

#include "btl_openib.h"

enum { BACKLOG = 4096, RESOLVE_MS = 20000, CROSSING_MS = 10000, EVENTS_PER_CALL = 64 };

/* rdmacm picks a port at random and knows nothing of the kernel's TCP ports, which Soft-iWARP then
 * binds. A port that a socket holds therefore fails the listen or the connect, and we take another.
 * This many tries all fail once in 500,000 times on a host with 95% of its ports in use. */
enum { PORT_ATTEMPTS = 256 };

/* An event's details, kept past its acknowledgement: an id cannot be destroyed before that. */
typedef struct notice {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    bool has_hello;
    tri_hello_t hello;
} notice_t;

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

static const char *listen_on_any_port(tri_ib_context_t *context)
{
    struct sockaddr_storage local;

    if (NULL != context->listener) {
        rdma_destroy_id(context->listener);
        context->listener = NULL;
    }
    if (0 != rdma_create_id(context->channel, &context->listener, NULL, RDMA_PS_TCP)) {
        return "rdma_create_id";
    }
    set_options(context, context->listener);
    tri_ip_to_socket(&context->module->port.ip, 0, &local);
    if (0 != rdma_bind_addr(context->listener, (struct sockaddr *) &local)) {
        return "rdma_bind_addr";
    }
    return 0 == rdma_listen(context->listener, BACKLOG) ? NULL : "rdma_listen";
}

const char *tri_ib_rdmacm_listen(tri_ib_context_t *context, tri_verbs_address_t *address)
{
    context->channel = rdma_create_event_channel();
    if (NULL == context->channel) {
        return "rdma_create_event_channel";
    }
    const char *failed = listen_on_any_port(context);
    for (int tried = 1; NULL != failed && port_is_taken(errno) && tried < PORT_ATTEMPTS; tried++) {
        failed = listen_on_any_port(context);
    }
    if (NULL == failed) {
        address->rdmacm_port = ntohs(rdma_get_src_port(context->listener));
    }
    return failed;
}

static void resolve_address(tri_ib_link_t *link, struct sockaddr_storage remote)
{
    tri_ib_context_t *context = link->context;
    struct sockaddr_storage local;

    if (0 != rdma_create_id(context->channel, &link->id, link, RDMA_PS_TCP)) {
        tri_ib_link_failed(link, "rdma_create_id");
        return;
    }
    set_options(context, link->id);
    tri_ip_to_socket(&context->module->port.ip, 0, &local);
    if (0
        != rdma_resolve_addr(link->id, (struct sockaddr *) &local, (struct sockaddr *) &remote,
                             RESOLVE_MS)) {
        tri_ib_link_failed(link, "rdma_resolve_addr");
    }
}

void tri_ib_rdmacm_connect(tri_ib_link_t *link, const tri_verbs_address_t *address)
{
    const tri_ib_port_t *port = &link->module->port;
    const uint8_t mtu = (uint8_t) tri_min(tri_ib_mtu(link->module), address->mtu);
    struct sockaddr_storage remote;

    /* On RoCE, rdmacm gives both sides the MTU of the one that connects. iWARP leaves it to TCP. */
    if (!port->is_iwarp && mtu < port->attributes.active_mtu) {
        link->mtu_limit = mtu;
    }
    tri_ip_to_socket(&address->ip, address->rdmacm_port, &remote);
    resolve_address(link, remote);
}

/* librdmacm moves a queue pair that it has made through its states, and takes no MTU from us. So
 * with a limit the queue pair is ours, and activate_queue_pair moves it. */
static bool create_queue_pair(tri_ib_link_t *link)
{
    struct ibv_qp_init_attr attributes = tri_ib_qp_attributes(link);

    if (link->id->verbs != link->module->port.verbs) {
        tri_ib_link_down(link, "the route to the peer leaves by another device");
        return false;
    }
    if (0 != link->mtu_limit) {
        link->qp = ibv_create_qp(link->module->pd, &attributes);
    } else if (0 == rdma_create_qp(link->id, link->module->pd, &attributes)) {
        link->qp = link->id->qp;
    }
    if (NULL == link->qp) {
        tri_ib_link_failed(link, "making a queue pair");
        return false;
    }
    return true;
}

static uint8_t reads_with(const tri_ib_link_t *link, const tri_hello_t *peer)
{
    return (uint8_t) tri_min(peer->reads, link->module->max_reads);
}

/* Returns false with errno set. */
static bool move_queue_pair(tri_ib_link_t *link, enum ibv_qp_state state, uint8_t reads)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (0 != rdma_init_qp_attr(link->id, &attributes, &mask)) {
        return false;
    }
    attributes.path_mtu = (enum ibv_mtu) tri_min(attributes.path_mtu, link->mtu_limit);
    attributes.max_rd_atomic = reads;
    attributes.max_dest_rd_atomic = reads;
    errno = ibv_modify_qp(link->qp, &attributes, mask);
    return 0 == errno;
}

static bool activate_queue_pair(tri_ib_link_t *link, const tri_hello_t *peer)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};

    for (size_t i = 0; 0 != link->mtu_limit && i < tri_count_of(states); i++) {
        if (!move_queue_pair(link, states[i], reads_with(link, peer))) {
            tri_ib_link_failed(link, "connecting the queue pair");
            return false;
        }
    }
    return true;
}

static struct rdma_conn_param parameters(const tri_ib_link_t *link, const tri_hello_t *hello,
                                         uint8_t reads)
{
    return (struct rdma_conn_param){.private_data = hello,
                                    .private_data_len = sizeof(*hello),
                                    .responder_resources = reads,
                                    .initiator_depth = reads,
                                    .retry_count = (uint8_t) link->module->params.ib_retry_count,
                                    .rnr_retry_count = TRI_IB_RNR_FOREVER,
                                    .srq = NULL != link->qp->srq,
                                    .qp_num = link->qp->qp_num};
}

/* rdmacm leaves it at 655 ms, which a sender would wait each time the shared queue ran dry. */
static void shorten_rnr_timer(const tri_ib_link_t *link)
{
    struct ibv_qp_attr attributes = {.min_rnr_timer = TRI_IB_RNR_TIMER};

    if (!link->module->port.is_iwarp) {
        (void) ibv_modify_qp(link->qp, &attributes, IBV_QP_MIN_RNR_TIMER);
    }
}

static void send_request(tri_ib_link_t *link)
{
    if (!create_queue_pair(link)) {
        return;
    }
    const tri_hello_t hello = tri_ib_hello(link, TRI_HELLO_REQUEST);
    struct rdma_conn_param request = parameters(link, &hello, link->module->max_reads);

    /* Soft-iWARP blocks here until TCP connects. Only this thread replaces a link's id. */
    atomic_store(&link->context->link_in_connect, link);
    pthread_mutex_unlock(&link->context->setup_lock);
    const int error = 0 == rdma_connect(link->id, &request) ? 0 : errno;
    pthread_mutex_lock(&link->context->setup_lock);
    atomic_store(&link->context->link_in_connect, NULL);

    if (port_is_taken(error) && ++link->ports_tried < PORT_ATTEMPTS
        && TRI_IB_LINK_CONNECTING == link->state) {
        const struct sockaddr_storage remote = link->id->route.addr.dst_storage;

        tri_ib_link_drop_queue_pair(link);
        resolve_address(link, remote);
    } else if (0 != error) {
        errno = error;
        tri_ib_link_failed(link, "rdma_connect");
    }
}

static bool accept_request(tri_ib_link_t *link, const tri_hello_t *request)
{
    link->mtu_limit = link->module->port.is_iwarp ? 0 : request->mtu;
    set_options(link->context, link->id);
    if (!create_queue_pair(link) || !activate_queue_pair(link, request)
        || !tri_ib_link_up(link, request)) {
        return false;
    }
    const tri_hello_t hello = tri_ib_hello(link, TRI_HELLO_ACCEPT);
    struct rdma_conn_param answer = parameters(link, &hello, reads_with(link, request));

    if (0 != rdma_accept(link->id, &answer)) {
        tri_ib_link_failed(link, "rdma_accept");
        return false;
    }
    shorten_rnr_timer(link);
    return true;
}

static void complete_request(tri_ib_link_t *link, const tri_hello_t *acceptance)
{
    if (!activate_queue_pair(link, acceptance)) {
        return;
    }
    if (0 != link->mtu_limit && 0 != rdma_establish(link->id)) {
        tri_ib_link_failed(link, "rdma_establish");
        return;
    }
    shorten_rnr_timer(link);
    tri_ib_link_up(link, acceptance);
}

static void serve_request(tri_ib_context_t *context, const notice_t *notice)
{
    const tri_hello_t *request = &notice->hello;
    const bool known = tri_ib_hello_is_for_us(context, notice->has_hello ? request : NULL);
    tri_hello_t refusal;
    tri_ib_link_t *link = known ? tri_ib_link_requested(context, request, &refusal) : NULL;

    if (NULL != link) {
        link->id = notice->id;
        link->id->context = link;
        link->is_direct = false;
        if (accept_request(link, request)) {
            return;
        }
        refusal.kind = (uint8_t) link->refusal;
    }
    /* A stranger is told nothing. */
    (void) rdma_reject(notice->id, known ? &refusal : NULL, known ? sizeof(refusal) : 0);
    if (NULL == link) {
        rdma_destroy_id(notice->id);
    }
}

static void serve_answer(tri_ib_link_t *link, const notice_t *notice)
{
    const bool rejected = RDMA_CM_EVENT_REJECTED == notice->type;

    /* On iWARP the close that follows a refusal can overtake its reason, which may be a crossing.
     */
    if (rejected && !notice->has_hello && link->module->port.is_iwarp
        && link->module->self > link->by_name.key) {
        link->state = TRI_IB_LINK_CROSSED;
        link->was_refused = true;
        link->deadline = tri_min(link->deadline, tri_now_ns() + CROSSING_MS * TRI_NS_PER_MS);
    } else if (!notice->has_hello || notice->hello.token != link->module->token
               || rejected == (TRI_HELLO_ACCEPT == notice->hello.kind)) {
        tri_ib_link_down(link, "the connection was refused (status %d); the peer may have ended",
                         notice->status);
    } else if (rejected) {
        tri_ib_link_refused(link, &notice->hello);
    } else {
        complete_request(link, &notice->hello);
    }
}

static void serve_link(tri_ib_link_t *link, const notice_t *notice)
{
    const bool connecting = TRI_IB_LINK_CONNECTING == link->state;

    if (notice->id == link->abandoned) {
        tri_ib_link_drop_abandoned(link);
        return;
    }
    switch (notice->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (connecting && 0 != rdma_resolve_route(link->id, RESOLVE_MS)) {
            tri_ib_link_failed(link, "rdma_resolve_route");
        }
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (connecting) {
            send_request(link);
        }
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE: /* in place of the next, if the queue pair is ours */
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_REJECTED:
        if (connecting) {
            serve_answer(link, notice);
        } else if (RDMA_CM_EVENT_REJECTED == notice->type) {
            tri_ib_link_down(link, "the peer withdrew its request");
        }
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        tri_ib_link_down(link, "the peer closed the connection");
        break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        tri_ib_link_down(link, "rdmacm reported %s (status %d)", rdma_event_str(notice->type),
                         notice->status);
    }
}

static notice_t take_notice(struct rdma_cm_event *event)
{
    const struct rdma_conn_param *conn = &event->param.conn;
    notice_t notice = {event->event, event->status, event->id};

    /* The transport pads what was sent, so it may be longer. */
    notice.has_hello = NULL != conn->private_data && conn->private_data_len >= sizeof(notice.hello);
    if (notice.has_hello) {
        memcpy(&notice.hello, conn->private_data, sizeof(notice.hello));
    }
    rdma_ack_cm_event(event);
    return notice;
}

void tri_ib_rdmacm_serve(tri_ib_context_t *context)
{
    struct rdma_cm_event *event;

    for (int i = 0; i < EVENTS_PER_CALL && 0 == rdma_get_cm_event(context->channel, &event); i++) {
        const notice_t notice = take_notice(event);

        if (RDMA_CM_EVENT_CONNECT_REQUEST == notice.type) {
            serve_request(context, &notice);
        } else if (NULL != notice.id->context) {
            serve_link(notice.id->context, &notice);
        }
    }
}
