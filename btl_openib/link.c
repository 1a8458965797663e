/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link's life, whichever way its handshake travels.
 *
 * When requests cross, the one from the lower name stands.
 */
#include <errno.h>
#include <stdarg.h>

#include "opal/mca/common/trident/rma/memlock.h"
#include "post.h"

/* A link to our own process has two ends. The one that accepts only serves atomics, so it goes by
 * a name that no process has, and the core never hears of it. */
#define OWN_FAR_END UINT64_MAX

static tri_name_t sender_of(const tri_ib_context_t *context, const tri_hello_t *hello)
{
    return TRI_HELLO_REQUEST == hello->kind && context->module->self == hello->source
               ? OWN_FAR_END
               : hello->source;
}

static void announce(tri_ib_link_t *link)
{
    if (OWN_FAR_END == link->by_name.key) {
        return;
    }
    if (!link->has_news) {
        link->has_news = true;
        link->next_news = link->context->news;
        link->context->news = link;
    }
    tri_ib_flag_news(link->context);
}

static void forget_address(tri_ib_link_t *link)
{
    free(link->peer_address);
    link->peer_address = NULL;
}

void tri_ib_link_down(tri_ib_link_t *link, const char *format, ...)
{
    va_list arguments;

    if (TRI_IB_LINK_DOWN == link->state) {
        return;
    }
    va_start(arguments, format);
    link->failure = tri_format_cause(format, arguments);
    va_end(arguments);
    link->state = TRI_IB_LINK_DOWN;
    forget_address(link);
    announce(link);
}

void tri_ib_link_failed(tri_ib_link_t *link, const char *what)
{
    char text[TRI_IB_FAILURE_MAX];

    if (TRI_IB_LINK_DOWN != link->state) {
        link->refusal = tri_ib_describe_failure(what, errno, text, sizeof(text));
        tri_ib_link_down(link, "%s", text);
    }
}

/* Returns NULL without memory. A link whose queues could not be had is returned down. */
static tri_ib_link_t *create(tri_ib_context_t *context, tri_name_t peer, tri_lane_t lane,
                             uint64_t token)
{
    tri_ib_link_t *link = aligned_alloc(TRI_IB_LINK_ALIGN, sizeof(*link));

    if (NULL == link) {
        return NULL;
    }
    *link = (tri_ib_link_t){.module = context->module,
                            .context = context,
                            .lane = lane,
                            .peer_token = token,
                            .refusal = TRI_HELLO_FAILED};
    tri_map_insert(&context->lanes[lane].links, &link->by_name, peer);
    context->uncounted_memory += sizeof(*link);

    link->mailbox = tri_ib_mailbox_take(context);
    link->mailbox_mr = context->mailbox_mr;
    const char *failed = NULL != link->mailbox ? tri_ib_queues_admit(link)
                                               : "registering a mailbox";
    if (NULL != failed) {
        tri_ib_link_failed(link, failed);
    }
    return link;
}

void tri_ib_link_drop_abandoned(tri_ib_link_t *link)
{
    if (NULL != link->abandoned && NULL != link->abandoned->qp) {
        rdma_destroy_qp(link->abandoned);
    }
    if (NULL != link->abandoned) {
        rdma_destroy_id(link->abandoned);
    }
    link->abandoned = NULL;
}

void tri_ib_link_drop_queue_pair(tri_ib_link_t *link)
{
    if (NULL != link->qp) {
        ibv_destroy_qp(link->qp);
    }
    if (NULL != link->id) {
        link->id->qp = NULL;
        rdma_destroy_id(link->id);
    }
    link->qp = NULL;
    link->id = NULL;
    forget_address(link);
}

static void start(tri_ib_link_t *link, const tri_verbs_address_t *peer)
{
    const tri_ib_port_t *port = &link->module->port;
    const bool both_direct = port->directly && 0 != peer->side.port;

    link->deadline = tri_now_ns() + link->module->params.connect_timeout * TRI_NS_PER_MS;
    tri_ib_timer_arm(link->context);
    if (port->by_rdmacm && 0 != peer->rdmacm_port
        && (!both_direct || tri_ip_same_subnet(&port->ip, &peer->ip))) {
        tri_ib_rdmacm_connect(link, peer);
    } else if (both_direct) {
        tri_ib_direct_connect(link, &peer->side);
    } else {
        tri_ib_link_down(
            link,
            "one side connects only by rdmacm and the other only directly" TRI_REMEDY
            "give both the same btl_*_cpc_include, gid_index, pkey, ib_service_level and mtu");
    }
}

void tri_ib_connect(tri_conn_t *conn, const void *address, size_t length)
{
    tri_ib_context_t *context = tri_ib_context_of(conn->context);
    const tri_name_t name = tri_peer_name(conn->peer);

    if (sizeof(tri_verbs_address_t) != length) {
        tri_conn_fail(conn, "the peer's address is damaged");
        return;
    }
    tri_ib_driver_enter(context->module);
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_link_t *link = tri_ib_link_named(tri_map_find(&context->lanes[conn->lane].links, name));
    if (NULL != link) {
        /* The peer was first. */
        announce(link);
    } else {
        link = create(context, name, conn->lane, conn->token);
        if (NULL != link && TRI_IB_LINK_DOWN != link->state) {
            start(link, address);
        }
    }
    pthread_mutex_unlock(&context->setup_lock);
    tri_ib_driver_leave(context->module);

    if (NULL == link) {
        tri_conn_fail(conn, "out of memory");
    } else if (NULL != tri_ib_link_of(conn)) {
        tri_conn_ready(conn);
    }
}

struct ibv_qp_init_attr tri_ib_qp_attributes(const tri_ib_link_t *link)
{
    const tri_ib_shard_t *shard = link->shard;
    const bool own_queue = NULL == shard->srq;

    return (struct ibv_qp_init_attr){.send_cq = shard->cq,
                                     .recv_cq = shard->cq,
                                     .srq = shard->srq,
                                     .cap = {TRI_IB_SEND_DEPTH + TRI_IB_OPENING_POSTS,
                                             own_queue ? link->reserve : 0, 2, own_queue,
                                             link->module->max_inline},
                                     .qp_type = IBV_QPT_RC};
}

static tri_hello_t hello_to(const tri_ib_context_t *context, uint64_t token, tri_lane_t lane,
                            tri_hello_kind_t kind)
{
    return (tri_hello_t){.version = TRI_WIRE_VERSION,
                         .kind = (uint8_t) kind,
                         .lane = (uint8_t) lane,
                         .reads = context->module->max_reads,
                         .token = token,
                         .source_token = context->module->token,
                         .source = context->module->self,
                         .buffer_size = (uint32_t) tri_ib_buffer_size(context, lane)};
}

tri_hello_t tri_ib_hello(const tri_ib_link_t *link, tri_hello_kind_t kind)
{
    tri_hello_t hello = hello_to(link->context, link->peer_token, link->lane, kind);

    hello.needs_credits = link->grants;
    hello.granted = link->reserve;
    hello.mailbox = (uintptr_t) link->mailbox;
    hello.mailbox_key = link->mailbox_mr->rkey;
    hello.mtu = link->mtu_limit;
    return hello;
}

bool tri_ib_hello_is_for_us(tri_ib_context_t *context, const tri_hello_t *hello)
{
    if (NULL != hello && TRI_WIRE_VERSION == hello->version
        && context->module->token == hello->token && hello->lane < TRI_IB_LANES) {
        return true;
    }
    context->uncounted_strangers++;
    atomic_store(&context->has_news, true);
    return false;
}

tri_ib_link_t *tri_ib_link_find(tri_ib_context_t *context, const tri_hello_t *hello)
{
    return tri_ib_link_named(
        tri_map_find(&context->lanes[hello->lane].links, sender_of(context, hello)));
}

/* Returns a link with no queue pair, ready to be given one; or NULL, and the answer to send. */
tri_ib_link_t *tri_ib_link_requested(tri_ib_context_t *context, const tri_hello_t *request,
                                     tri_hello_t *refusal)
{
    tri_ib_link_t *link = tri_ib_link_find(context, request);

    *refusal = hello_to(context, request->source_token, request->lane, TRI_HELLO_NO_RESOURCES);
    if (request->buffer_size != refusal->buffer_size) {
        refusal->kind = TRI_HELLO_OTHER_SIZE;
        return NULL;
    }
    if (NULL == link) {
        link = create(context, sender_of(context, request), request->lane, request->source_token);
    } else if (TRI_IB_LINK_UP == link->state
               || (TRI_IB_LINK_DOWN != link->state && context->module->self < request->source)) {
        refusal->kind = TRI_HELLO_CROSSED;
        return NULL;
    }
    if (NULL == link) {
        return NULL;
    }
    if (TRI_IB_LINK_DOWN == link->state) {
        refusal->kind = (uint8_t) link->refusal;
        return NULL;
    }
    /* On iWARP, destroying an unanswered request blocks until the peer answers it. */
    if (TRI_IB_LINK_CONNECTING == link->state && NULL != link->id) {
        /* A queue pair that rdmacm made stays with its id. */
        if (NULL != link->id->qp) {
            link->qp = NULL;
        }
        link->abandoned = link->id;
        link->id = NULL;
    }
    tri_ib_link_drop_queue_pair(link);
    return link;
}

void tri_ib_link_refused(tri_ib_link_t *link, const tri_hello_t *refusal)
{
    const size_t headers = sizeof(tri_credit_header_t) + TRI_PACKET_OVERHEAD;

    if (TRI_HELLO_CROSSED == refusal->kind) {
        link->state = TRI_IB_LINK_CROSSED;
    } else if (TRI_HELLO_OTHER_SIZE == refusal->kind) {
        tri_ib_link_down(link,
                         "its receive buffers hold %zu bytes and ours %zu" TRI_REMEDY
                         "give all ranks the same sizes in btl_*_receive_queues",
                         refusal->buffer_size - headers,
                         tri_ib_buffer_size(link->context, link->lane) - headers);
    } else if (TRI_HELLO_MEMLOCK == refusal->kind) {
        tri_ib_link_down(link,
                         "it has reached its locked-memory limit" TRI_REMEDY TRI_RAISE_MEMLOCK);
    } else if (TRI_HELLO_NO_RESOURCES == refusal->kind) {
        tri_ib_link_down(link, "its host is out of memory, or its device out of queues" TRI_REMEDY
                                   TRI_IB_QUEUES_REMEDY);
    } else {
        tri_ib_link_down(link, "its own end of the connection has failed" TRI_REMEDY
                               "see that rank's message for the cause");
    }
}

/* The queue pair is connected, or is about to be accepted. Returns false if the link went down. */
bool tri_ib_link_up(tri_ib_link_t *link, const tri_hello_t *hello)
{
    const bool we_connected = TRI_HELLO_ACCEPT == hello->kind;

    link->needs_credits = hello->needs_credits;
    link->allowed = hello->granted;
    link->peer_mailbox = hello->mailbox;
    link->peer_mailbox_key = hello->mailbox_key;
    forget_address(link);

    /* Not earlier: a request that loses a crossing flushes its queue pair. */
    errno = tri_ib_post_first_receives(NULL, link->qp, &link->unposted,
                                       tri_ib_buffer_size(link->context, link->lane));
    if (0 == errno && we_connected) {
        errno = tri_ib_open_peer(link);
    }
    if (0 != errno) {
        tri_ib_link_failed(link, "the first post");
        return false;
    }
    link->is_open = we_connected && !link->awaits_echo;
    link->is_connected = true;
    link->state = TRI_IB_LINK_UP;
    announce(link);
    return true;
}

void tri_ib_links_visit(tri_ib_context_t *context, tri_map_visit_fn_t visit, void *argument)
{
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_map_visit(&context->lanes[lane].links, visit, argument);
    }
}

static void destroy(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_ib_link_t *link = tri_ib_link_named(node);

    if (NULL != link->id && link->is_connected) {
        (void) rdma_disconnect(link->id);
    }
    tri_ib_link_drop_queue_pair(link);
    tri_ib_link_drop_abandoned(link);
    free(link->failure);
    free(link);
}

void tri_ib_links_destroy(tri_ib_context_t *context)
{
    tri_map_clear(&context->links_by_qp, NULL, NULL);
    for (size_t lane = 0; lane < TRI_IB_LANES; lane++) {
        tri_map_clear(&context->lanes[lane].links, destroy, NULL);
    }
}
