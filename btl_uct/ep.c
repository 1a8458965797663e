/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Endpoints. Most interfaces connect an endpoint as they create it. The others need wireup: each
 * side sends its endpoint's address, connects to the peer's when that arrives, and reports that it
 * has. Data flows only when both sides have connected. The exchange is symmetric, so there is no
 * connection race.
 *
 * A peer that finalizes also breaks the local endpoint, while its disconnect message may still be
 * unread. So a failure is reported to the core only after the waiting packets are processed.
 */
#include "btl_uct.h"

/* ---- Connecting ---- */

/* For posix, the core has already decided from the modex data. UCT would try to open the peer's
 * segment, so its answer would change when the peer exits or descriptors run out. */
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
    if (rdma == context->lanes[TRI_LANE_MESSAGES]) {
        return TRI_REACH_ALL;
    }
    if (NULL != rdma && lane_is_reachable(rdma, &peer->lanes[TRI_LANE_BULK])) {
        return TRI_REACH_ALL;
    }
    return TRI_REACH_MESSAGES;
}

/* If peer is NULL, the endpoint is created unconnected, for ep_connect_to_peer. */
static tri_status_t ep_create(tri_uct_conn_t *conn, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);
    tri_uct_iface_t *iface = context->lanes[conn->core.lane];
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = iface->handle};
    tri_uct_log_t log;
    uct_ep_h ep;

    assert(NULL == conn->ep);
    if (NULL != peer) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = (const uct_device_addr_t *) peer->device;
        params.iface_addr = (const uct_iface_addr_t *) peer->iface;
    }
    tri_uct_log_catch(&log);
    tri_uct_iface_enable_progress(iface);
    const ucs_status_t status = uct_ep_create(&params, &ep);
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_ep_fail(conn, "uct_ep_create", tri_uct_log_cause(&log, status));
        return TRI_FAILED;
    }
    conn->ep = ep;
    tri_map_insert(&context->conns_by_ep, &conn->by_ep, (uintptr_t) ep);
    return TRI_OK;
}

static tri_status_t ep_connect_to_peer(tri_uct_conn_t *conn)
{
    tri_uct_handshake_t *handshake = conn->handshake;
    tri_uct_log_t log;

    assert(0 != handshake->theirs.version && !handshake->ours.is_connected);
    tri_uct_log_catch(&log);
    const ucs_status_t status = uct_ep_connect_to_ep(
        conn->ep, (const uct_device_addr_t *) handshake->device,
        (const uct_ep_addr_t *) handshake->theirs.endpoint);
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_ep_fail(conn, "uct_ep_connect_to_ep", tri_uct_log_cause(&log, status));
        return TRI_FAILED;
    }
    handshake->ours.is_connected = true;
    return TRI_OK;
}

/* Runs after the local endpoint is created, and after each new message from the peer. */
static void handshake_advance(tri_uct_conn_t *conn)
{
    tri_uct_handshake_t *handshake = conn->handshake;
    const bool is_last = handshake->theirs.is_connected;

    assert(NULL != conn->ep);
    if (0 != handshake->theirs.version && !handshake->ours.is_connected) {
        if (TRI_OK != ep_connect_to_peer(conn)) {
            return;
        }
    }
    const tri_status_t status = tri_uct_wireup_send(&tri_uct_conn_context(&conn->core)->wireup,
                                                    tri_peer_name(conn->core.peer),
                                                    &handshake->side, &handshake->ours, is_last);
    if (TRI_OK != status) {
        tri_uct_ep_fail(conn, "the handshake", "out of memory");
    } else if (is_last) {
        free(handshake);
        conn->handshake = NULL;
        tri_conn_ready(&conn->core);
    }
}

static tri_uct_handshake_t *handshake_get(tri_uct_conn_t *conn)
{
    if (NULL == conn->handshake) {
        conn->handshake = calloc(1, sizeof(*conn->handshake));
    }
    if (NULL == conn->handshake) {
        tri_uct_ep_fail(conn, "the handshake", "out of memory");
    }
    return conn->handshake;
}

static void handshake_begin(tri_uct_conn_t *conn, const tri_uct_address_t *peer)
{
    const tri_instance_t *instance = conn->core.context->module->instance;
    tri_uct_handshake_t *handshake = handshake_get(conn);

    if (NULL == handshake || TRI_OK != ep_create(conn, NULL)) {
        return;
    }
    memcpy(handshake->device, peer->lanes[conn->core.lane].device, sizeof(handshake->device));
    handshake->side = peer->side;
    handshake->ours = (tri_uct_wireup_msg_t){.version = TRI_WIRE_VERSION,
                                             .lane = conn->core.lane,
                                             .token = conn->core.token,
                                             .source_token = instance->token,
                                             .source = instance->directory->self};

    const ucs_status_t status = uct_ep_get_address(conn->ep,
                                                   (uct_ep_addr_t *) handshake->ours.endpoint);
    if (UCS_OK == status) {
        handshake_advance(conn);
    } else {
        tri_uct_ep_fail(conn, "uct_ep_get_address", ucs_status_string(status));
    }
}

/* UCX 1.13's TCP crashes if an endpoint is created while it delivers a packet from that peer. */
static void ep_defer_create(tri_uct_conn_t *conn, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);

    conn->deferred_address = malloc(sizeof(*peer));
    if (NULL == conn->deferred_address) {
        tri_uct_ep_fail(conn, "connecting", "out of memory");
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
        if (TRI_OK == ep_create(conn, conn->deferred_address)) {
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
        handshake_begin(tri_uct_conn_of(core), peer);
    } else if (core->context->polling) {
        ep_defer_create(tri_uct_conn_of(core), &peer->lanes[core->lane]);
    } else if (TRI_OK == ep_create(tri_uct_conn_of(core), &peer->lanes[core->lane])) {
        tri_conn_ready(core);
    }
}

void tri_uct_ep_handle_wireup(tri_uct_context_t *context, const tri_uct_wireup_event_t *event)
{
    const tri_uct_wireup_msg_t *msg = &event->msg;

    assert(msg->lane < TRI_UCT_LANES);
    if (context->lanes[msg->lane] != &context->ifaces[msg->lane]) {
        context->core.counters.packets_dropped++;
        return;
    }
    tri_uct_conn_t *conn = tri_uct_conn_of(tri_conn_accept(&context->core, msg->source, msg->lane));
    if (NULL == conn) {
        tri_context_lacks_memory(&context->core, "a new peer");
        return;
    }
    if (conn->core.state > TRI_CONN_CONNECTING || conn->is_broken) {
        return;
    }
    if (event->has_timed_out) {
        tri_uct_ep_fail(conn, "the handshake",
                        "no answer came over UDP within btl_*_connect_timeout");
        return;
    }

    tri_uct_handshake_t *handshake = handshake_get(conn);
    if (NULL != handshake
        && (0 == handshake->theirs.version || msg->is_connected > handshake->theirs.is_connected)) {
        handshake->theirs = *msg;
        /* If there is no endpoint yet, the core is about to call tri_uct_connect. */
        if (NULL != conn->ep) {
            handshake_advance(conn);
        }
    }
}

static void ep_destroy(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_uct_conn_t *conn = tri_container_of(node, tri_uct_conn_t, by_ep);

    tri_uct_keys_release(conn);
    uct_ep_destroy(conn->ep);
}

void tri_uct_ep_destroy_all(tri_uct_context_t *context)
{
    /* uct_ep_destroy can call the error handler, which must not find any connection. */
    tri_map_t conns = context->conns_by_ep;

    context->conns_by_ep = (tri_map_t){0};
    tri_map_clear(&conns, ep_destroy, NULL);
}

/* ---- Failure ---- */

/* A failure is reported at the first idle poll, or after this many polls if none is idle. */
enum { POLLS_BEFORE_REPORT = 4096 };

static void ep_set_error(tri_uct_conn_t *conn, const char *what, const char *cause)
{
    if (conn->is_broken) {
        return;
    }
    if (asprintf(&conn->error_text, "%s failed: %s", what, cause) < 0) {
        conn->error_text = NULL;
    }
    conn->is_broken = true;
}

static void ep_queue_broken(tri_uct_conn_t *conn, bool fails_work)
{
    tri_uct_context_t *context = tri_uct_conn_context(&conn->core);

    conn->has_failed_work |= fails_work;
    if (!conn->is_listed) {
        conn->is_listed = true;
        conn->next_broken = context->broken;
        context->broken = conn;
    }
}

void tri_uct_ep_fail(tri_uct_conn_t *conn, const char *what, const char *cause)
{
    ep_set_error(conn, what, cause);
    ep_queue_broken(conn, true);
}

/* The operation stays in the backlog, and fails when the connection does. */
tri_status_t tri_uct_ep_refuse_post(tri_uct_conn_t *conn)
{
    ep_queue_broken(conn, true);
    return TRI_AGAIN;
}

tri_status_t tri_uct_post_failed(tri_uct_conn_t *conn, const char *call, ucs_status_t status)
{
    ep_set_error(conn, call, ucs_status_string(status));
    return tri_uct_ep_refuse_post(conn);
}

/* Unacknowledged data may be lost. But a TCP peer cannot send anything, even a disconnect, until
 * local progress has accepted its connection. So a peer that has sent nothing may simply have
 * finalized. */
ucs_status_t tri_uct_ep_error_handler(void *argument, uct_ep_h ep, ucs_status_t status)
{
    tri_uct_context_t *context = argument;
    tri_map_node_t *node = tri_map_find(&context->conns_by_ep, (uintptr_t) ep);

    if (NULL != node) {
        tri_uct_conn_t *conn = tri_container_of(node, tri_uct_conn_t, by_ep);
        const bool has_unacked = conn->core.sent != conn->core.confirmed;
        const bool may_have_finalized = !conn->core.has_heard
                                        && TRI_MEDIUM_TCP == context->core.module->caps.medium;

        ep_set_error(conn, "the endpoint", ucs_status_string(status));
        ep_queue_broken(conn, has_unacked && !may_have_finalized);
    }
    return UCS_OK;
}

void tri_uct_abandon(tri_conn_t *core)
{
    tri_uct_conn_t *conn = tri_uct_conn_of(core);
    const bool was_working = !conn->is_broken;

    ep_set_error(conn, "the peer", "it does not answer");
    if (was_working && core->posted > 0) {
        (void) uct_ep_flush(conn->ep, UCT_FLUSH_FLAG_CANCEL, NULL);
    }
}

int tri_uct_report_broken(tri_uct_context_t *context, int events)
{
    int count = 0;

    if (events > 0 && ++context->polls_since_break < POLLS_BEFORE_REPORT) {
        return 0;
    }
    context->polls_since_break = 0;
    for (tri_uct_conn_t *conn; NULL != (conn = context->broken); count++) {
        assert(conn->is_listed && conn->is_broken);
        context->broken = conn->next_broken;
        conn->is_listed = false;
        if (conn->has_failed_work) {
            tri_conn_fail(&conn->core, "%s", tri_uct_ep_error(conn));
        } else {
            tri_conn_closed(&conn->core, tri_uct_ep_error(conn));
        }
    }
    return count;
}
