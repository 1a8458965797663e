/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reaching a peer. Most interfaces take an endpoint at once. The others join two endpoints: each
 * side greets the other with its endpoint's address, joins the other's when that arrives, and says
 * so. It sends only when both have joined. Neither side leads, so requests cannot cross.
 */
#include "btl_uct.h"
#include "log.h"

/* For posix the cards have decided. UCT would try to open the peer's segment, and so change its
 * answer when the peer ends or our descriptors run out. */
static bool lane_is_reachable(const tri_uct_iface_t *iface, const tri_uct_iface_address_t *peer)
{
    tri_uct_log_t log;

    if (0 != strncmp(iface->resource.transport, peer->transport, sizeof(peer->transport))) {
        return false;
    }
    if (tri_uct_is_posix(&iface->resource)) {
        return true;
    }
    tri_uct_log_catch(&log);
    const bool reachable = uct_iface_is_reachable(iface->handle,
                                                  (const uct_device_addr_t *) peer->device,
                                                  (const uct_iface_addr_t *) peer->iface);
    tri_uct_log_catch(NULL);
    return reachable;
}

tri_reach_t tri_uct_reach(const tri_module_t *core, const void *address, size_t length)
{
    const tri_uct_context_t *context = &((const tri_uct_module_t *) core)->first;
    const tri_uct_iface_t *rdma = context->lanes[TRI_LANE_BULK];
    const tri_uct_address_t *peer = address;

    if (sizeof(*peer) != length
        || !lane_is_reachable(context->lanes[TRI_LANE_MESSAGES], &peer->lanes[TRI_LANE_MESSAGES])) {
        return TRI_REACH_NONE;
    }
    return rdma == context->lanes[TRI_LANE_MESSAGES]
                   || (NULL != rdma && lane_is_reachable(rdma, &peer->lanes[TRI_LANE_BULK]))
               ? TRI_REACH_ALL
               : TRI_REACH_MESSAGES;
}

/* With a NULL peer, the endpoint is still to be joined. */
static bool create_endpoint(tri_uct_conn_t *conn, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);
    tri_uct_iface_t *iface = context->lanes[conn->core.lane];
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = iface->handle};
    tri_uct_log_t log;
    uct_ep_h ep;

    if (NULL != peer) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = (const uct_device_addr_t *) peer->device;
        params.iface_addr = (const uct_iface_addr_t *) peer->iface;
    }
    tri_uct_log_catch(&log);
    tri_uct_iface_poll(iface);
    const ucs_status_t status = uct_ep_create(&params, &ep);
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_break(conn, "uct_ep_create", tri_uct_log_cause(&log, status));
        return false;
    }
    conn->ep = ep;
    tri_map_insert(&context->conns_by_ep, &conn->by_ep, (uintptr_t) ep);
    return true;
}

static bool join(tri_uct_conn_t *conn)
{
    tri_uct_handshake_t *handshake = conn->handshake;
    tri_uct_log_t log;

    tri_uct_log_catch(&log);
    const ucs_status_t status = uct_ep_connect_to_ep(
        conn->ep, (const uct_device_addr_t *) handshake->device,
        (const uct_ep_addr_t *) handshake->theirs.endpoint);
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_break(conn, "uct_ep_connect_to_ep", tri_uct_log_cause(&log, status));
    }
    handshake->ours.joined = UCS_OK == status;
    return UCS_OK == status;
}

/* Call when the handshake has news: our endpoint, or more from the peer. */
static void advance(tri_uct_conn_t *conn)
{
    tri_uct_handshake_t *handshake = conn->handshake;
    const bool is_last = handshake->theirs.joined;

    if (0 != handshake->theirs.version && !handshake->ours.joined && !join(conn)) {
        return;
    }
    if (!tri_uct_courier_send(&tri_uct_conn_context(&conn->core)->courier,
                              tri_peer_name(conn->core.peer), &handshake->side, &handshake->ours,
                              is_last)) {
        tri_uct_break(conn, "the handshake", "out of memory");
    } else if (is_last) {
        free(handshake);
        conn->handshake = NULL;
        tri_conn_ready(&conn->core);
    }
}

static tri_uct_handshake_t *handshake_of(tri_uct_conn_t *conn)
{
    if (NULL == conn->handshake) {
        conn->handshake = calloc(1, sizeof(*conn->handshake));
    }
    if (NULL == conn->handshake) {
        tri_uct_break(conn, "the handshake", "out of memory");
    }
    return conn->handshake;
}

static void begin_handshake(tri_uct_conn_t *conn, const tri_uct_address_t *peer)
{
    const tri_instance_t *instance = conn->core.context->module->instance;
    tri_uct_handshake_t *handshake = handshake_of(conn);

    if (NULL == handshake || !create_endpoint(conn, NULL)) {
        return;
    }
    memcpy(handshake->device, peer->lanes[conn->core.lane].device, sizeof(handshake->device));
    handshake->side = peer->side;
    handshake->ours = (tri_uct_greeting_t){.version = TRI_WIRE_VERSION,
                                           .lane = conn->core.lane,
                                           .token = conn->core.token,
                                           .source_token = instance->token,
                                           .source = instance->directory->self};

    const ucs_status_t status = uct_ep_get_address(conn->ep,
                                                   (uct_ep_addr_t *) handshake->ours.endpoint);
    if (UCS_OK == status) {
        advance(conn);
    } else {
        tri_uct_break(conn, "uct_ep_get_address", ucs_status_string(status));
    }
}

/* UCX 1.13's TCP crashes if an endpoint is made while it delivers a packet from that peer. */
static void defer(tri_uct_conn_t *conn, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);

    conn->deferred_address = malloc(sizeof(*peer));
    if (NULL == conn->deferred_address) {
        tri_uct_break(conn, "connecting", "out of memory");
        return;
    }
    *conn->deferred_address = *peer;
    conn->next_deferred = context->deferred;
    context->deferred = conn;
}

void tri_uct_connect_deferred(tri_uct_context_t *context)
{
    for (tri_uct_conn_t *conn; NULL != (conn = context->deferred);) {
        context->deferred = conn->next_deferred;
        if (create_endpoint(conn, conn->deferred_address)) {
            tri_conn_ready(&conn->core);
        }
        free(conn->deferred_address);
    }
}

void tri_uct_connect(tri_conn_t *core, const void *address, size_t length)
{
    const tri_uct_iface_t *iface = tri_uct_conn_context(core)->lanes[core->lane];
    const tri_uct_address_t *peer = address;

    if (sizeof(*peer) != length) {
        tri_conn_fail(core, "the peer's address is damaged");
    } else if (tri_uct_connects_endpoints(iface)) {
        begin_handshake(tri_uct_conn_of(core), peer);
    } else if (core->context->polling) {
        defer(tri_uct_conn_of(core), &peer->lanes[core->lane]);
    } else if (create_endpoint(tri_uct_conn_of(core), &peer->lanes[core->lane])) {
        tri_conn_ready(core);
    }
}

void tri_uct_take_greeting(tri_uct_context_t *context, const tri_uct_delivery_t *delivery)
{
    const tri_uct_greeting_t *greeting = &delivery->greeting;

    if (context->lanes[greeting->lane] != &context->ifaces[greeting->lane]) {
        context->core.counters.packets_dropped++;
        return;
    }
    tri_uct_conn_t *conn = tri_uct_conn_of(
        tri_conn_accept(&context->core, greeting->source, greeting->lane));
    if (NULL == conn) {
        tri_context_lacks_memory(&context->core, "a new peer");
        return;
    }
    if (conn->core.state > TRI_CONN_CONNECTING || conn->is_broken) {
        return;
    }
    if (delivery->is_undeliverable) {
        tri_uct_break(conn, "the handshake",
                      "no answer came over UDP within btl_*_connect_timeout");
        return;
    }

    tri_uct_handshake_t *handshake = handshake_of(conn);
    if (NULL != handshake
        && (0 == handshake->theirs.version || greeting->joined > handshake->theirs.joined)) {
        handshake->theirs = *greeting;
        /* Without an endpoint, the core is about to connect. */
        if (NULL != conn->ep) {
            advance(conn);
        }
    }
}

static void destroy_endpoint(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_uct_conn_t *conn = tri_container_of(node, tri_uct_conn_t, by_ep);

    tri_uct_keys_release(conn);
    uct_ep_destroy(conn->ep);
}

void tri_uct_endpoints_destroy(tri_uct_context_t *context)
{
    /* Destroying one can call the error handler, which must find none. */
    tri_map_t conns = context->conns_by_ep;

    context->conns_by_ep = (tri_map_t){0};
    tri_map_clear(&conns, destroy_endpoint, NULL);
}
