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

tri_reach_t tri_uct_reach(const tri_device_t *core, const void *address, size_t length)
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
static tri_status_t ep_create(tri_uct_link_t *link, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_link_context(&link->core);
    tri_uct_iface_t *iface = context->lanes[tri_link_lane(&link->core)];
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = iface->handle};
    tri_uct_log_t log;
    uct_ep_h ep;

    tri_assert(NULL == link->ep);
    if (NULL != peer) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = (const uct_device_addr_t *) peer->device;
        params.iface_addr = (const uct_iface_addr_t *) peer->iface;
    }
    tri_uct_log_catch(&log);
    tri_uct_iface_enable_progress(iface);
    ucs_status_t status = uct_ep_create(&params, &ep);
    /* If tcp cannot use the socket that it took over, it only logs that. It may then free the
     * endpoint in its next progress. */
    if (UCS_OK == status && '\0' != log.first_error[0]
        && TRI_DEVICE_TCP == iface->resource.device_type) {
        uct_ep_destroy(ep);
        status = UCS_ERR_CONNECTION_RESET;
    }
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_ep_fail_by_status(link, "uct_ep_create", status, tri_uct_log_cause(&log, status));
        return TRI_FAILED;
    }
    link->ep = ep;
    tri_map_insert(&context->links_by_ep, &link->by_ep, (uintptr_t) ep);
    return TRI_OK;
}

static tri_status_t ep_connect_to_peer(tri_uct_link_t *link)
{
    tri_uct_handshake_t *handshake = link->handshake;
    tri_uct_log_t log;

    tri_assert(handshake->has_theirs && !handshake->ours.is_connected);
    tri_uct_log_catch(&log);
    const ucs_status_t status = uct_ep_connect_to_ep(
        link->ep, (const uct_device_addr_t *) handshake->device,
        (const uct_ep_addr_t *) handshake->theirs.endpoint);
    tri_uct_log_catch(NULL);
    if (UCS_OK != status) {
        tri_uct_ep_fail(link, "uct_ep_connect_to_ep", tri_uct_log_cause(&log, status));
        return TRI_FAILED;
    }
    handshake->ours.is_connected = true;
    return TRI_OK;
}

/* Runs after the local endpoint is created, and after each new message from the peer. */
static void handshake_advance(tri_uct_link_t *link)
{
    tri_uct_handshake_t *handshake = link->handshake;
    const bool is_last = handshake->theirs.is_connected;

    tri_assert(NULL != link->ep);
    if (handshake->has_theirs && !handshake->ours.is_connected) {
        if (TRI_OK != ep_connect_to_peer(link)) {
            return;
        }
    }
    tri_uct_context_t *context = tri_uct_link_context(&link->core);
    const tri_uct_module_t *module = (const tri_uct_module_t *) context->core.device;
    const tri_status_t status = tri_oob_call(&context->wireup.endpoint, tri_link_peer(&link->core),
                                             &handshake->wireup, handshake->token, &handshake->ours,
                                             sizeof(handshake->ours), module->connect_timeout);
    if (TRI_OK != status) {
        tri_uct_ep_fail(link, "the handshake", "out of memory");
    } else if (is_last) {
        free(handshake);
        link->handshake = NULL;
        tri_link_up(&link->core);
    }
}

static tri_uct_handshake_t *handshake_get(tri_uct_link_t *link)
{
    if (NULL == link->handshake) {
        link->handshake = calloc(1, sizeof(*link->handshake));
    }
    if (NULL == link->handshake) {
        tri_uct_ep_fail(link, "the handshake", "out of memory");
    }
    return link->handshake;
}

static void handshake_begin(tri_uct_link_t *link, const tri_uct_address_t *peer, uint64_t token)
{
    const tri_component_t *component = link->core.worker->device->component;
    tri_uct_handshake_t *handshake = handshake_get(link);

    if (NULL == handshake || TRI_OK != ep_create(link, NULL)) {
        return;
    }
    memcpy(handshake->device, peer->lanes[tri_link_lane(&link->core)].device,
           sizeof(handshake->device));
    handshake->wireup = peer->wireup;
    handshake->token = token;
    handshake->ours = (tri_uct_wireup_msg_t){.lane = tri_link_lane(&link->core),
                                             .epoch = tri_link_epoch(&link->core),
                                             .source = component->runtime->self};

    const ucs_status_t status = uct_ep_get_address(link->ep,
                                                   (uct_ep_addr_t *) handshake->ours.endpoint);
    if (UCS_OK == status) {
        handshake_advance(link);
    } else {
        tri_uct_ep_fail(link, "uct_ep_get_address", ucs_status_string(status));
    }
}

/* UCX 1.13's TCP crashes if an endpoint is created while it delivers a packet from that peer. */
static void ep_defer_create(tri_uct_link_t *link, const tri_uct_iface_address_t *peer)
{
    tri_uct_context_t *context = tri_uct_link_context(&link->core);

    link->deferred_address = malloc(sizeof(*peer));
    if (NULL == link->deferred_address) {
        tri_uct_ep_fail(link, "connecting", "out of memory");
        return;
    }
    *link->deferred_address = *peer;
    link->next_deferred = context->deferred;
    context->deferred = link;
    context->has_queued_work = true;
}

void tri_uct_connect_deferred(tri_uct_context_t *context)
{
    for (tri_uct_link_t *link; NULL != (link = context->deferred);) {
        context->deferred = link->next_deferred;
        if (TRI_OK == ep_create(link, link->deferred_address)) {
            tri_link_up(&link->core);
        }
        free(link->deferred_address);
        link->deferred_address = NULL;
    }
}

void tri_uct_connect(tri_link_t *core, const tri_remote_t *remote)
{
    const tri_lane_t lane = tri_link_lane(core);
    const tri_uct_iface_t *iface = tri_uct_link_context(core)->lanes[lane];
    const tri_uct_address_t *peer = remote->address;

    if (sizeof(*peer) != remote->address_length) {
        tri_link_failed(core, "the peer's address is damaged");
    } else if (tri_uct_connects_endpoints(iface)) {
        handshake_begin(tri_uct_link_of(core), peer, remote->token);
    } else if (tri_uct_link_context(core)->is_in_progress) {
        ep_defer_create(tri_uct_link_of(core), &peer->lanes[lane]);
    } else if (TRI_OK == ep_create(tri_uct_link_of(core), &peer->lanes[lane])) {
        tri_link_up(core);
    }
}

static void ep_keep_early_wireup(tri_uct_link_t *link, const tri_uct_wireup_msg_t *msg)
{
    if (NULL == link->early_wireup) {
        link->early_wireup = malloc(sizeof(*msg));
    }
    if (NULL == link->early_wireup) {
        tri_worker_lacks_memory(link->core.worker, "a handshake");
        return;
    }
    *link->early_wireup = *msg;
}

void tri_uct_ep_handle_wireup(tri_uct_context_t *context, const tri_uct_wireup_event_t *event)
{
    const tri_uct_wireup_msg_t *msg = &event->msg;

    tri_assert(msg->lane < TRI_UCT_LANES);
    if (context->lanes[msg->lane] != &context->ifaces[msg->lane]) {
        context->core.counters.packets_dropped++;
        return;
    }
    tri_uct_link_t *link = tri_uct_link_of(
        tri_link_accept(&context->core, msg->source, msg->lane, msg->epoch));
    if (NULL == link) {
        return;
    }
    if (msg->epoch != tri_link_epoch(&link->core)) {
        ep_keep_early_wireup(link, msg);
        return;
    }
    if (!tri_link_is_pending(&link->core) || link->is_broken) {
        return;
    }
    if ('\0' != event->failure[0]) {
        tri_uct_ep_fail(link, "the handshake", event->failure);
        return;
    }

    tri_uct_handshake_t *handshake = handshake_get(link);
    if (NULL != handshake
        && (!handshake->has_theirs || msg->is_connected > handshake->theirs.is_connected)) {
        handshake->has_theirs = true;
        handshake->theirs = *msg;
        /* If there is no endpoint yet, the core is about to call tri_uct_connect. */
        if (NULL != link->ep) {
            handshake_advance(link);
        }
    }
}

static void ep_destroy(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    tri_uct_link_t *link = tri_container_of(node, tri_uct_link_t, by_ep);

    tri_uct_keys_release(link);
    uct_ep_destroy(link->ep);
    link->ep = NULL;
}

static void ep_leave_lists(tri_uct_context_t *context, const tri_uct_link_t *link)
{
    if (link->is_listed) {
        tri_uct_link_t **at = &context->broken;

        while (link != *at) {
            at = &(*at)->next_broken;
        }
        *at = link->next_broken;
    }
    if (NULL != link->deferred_address) {
        tri_uct_link_t **at = &context->deferred;

        while (link != *at) {
            at = &(*at)->next_deferred;
        }
        *at = link->next_deferred;
    }
}

/* UCX's tcp keeps a socket for as long as it may receive on it, so closing that is left to the
 * core. */
void tri_uct_disconnect(tri_link_t *core)
{
    tri_uct_context_t *context = tri_uct_link_context(core);
    tri_uct_link_t *link = tri_uct_link_of(core);
    tri_uct_wireup_msg_t *early = link->early_wireup;

    if (NULL != link->ep) {
        tri_map_remove(&context->links_by_ep, &link->by_ep);
        tri_uct_keys_release(link);
        tri_uct_ep_retire(context, context->lanes[tri_link_lane(core)], link->ep);
    }
    ep_leave_lists(context, link);
    free(link->deferred_address);
    free(link->handshake);
    free(link->error_text);
    *link = (tri_uct_link_t){.core = *core};
    if (NULL != early && !tri_link_has_ended(core)) {
        (void) tri_link_accept(core->worker, early->source, early->lane, early->epoch);
        tri_uct_handshake_t *handshake = handshake_get(link);
        if (NULL != handshake) {
            handshake->theirs = *early;
        }
    }
    free(early);
}

void tri_uct_ep_destroy_all(tri_uct_context_t *context)
{
    /* uct_ep_destroy can call the error handler, which must not find any connection. */
    tri_map_t links = context->links_by_ep;

    context->links_by_ep = (tri_map_t){0};
    tri_map_clear(&links, ep_destroy, NULL);
}

/* ---- Failure ---- */

/* A failure is reported at the first idle poll, or after this many polls if none is idle. */
enum { POLLS_BEFORE_REPORT = 4096 };

static void ep_set_error(tri_uct_link_t *link, const char *what, const char *cause)
{
    if (link->is_broken) {
        return;
    }
    if (asprintf(&link->error_text, "%s failed: %s", what, cause) < 0) {
        link->error_text = NULL;
    }
    link->is_broken = true;
}

static void ep_queue_broken(tri_uct_link_t *link, bool fails_work)
{
    tri_uct_context_t *context = tri_uct_link_context(&link->core);

    link->has_failed_work |= fails_work;
    if (!link->is_listed) {
        link->is_listed = true;
        link->next_broken = context->broken;
        context->broken = link;
        context->has_queued_work = true;
    }
}

void tri_uct_ep_fail(tri_uct_link_t *link, const char *what, const char *cause)
{
    link->is_beyond_repair |= !link->is_broken;
    ep_set_error(link, what, cause);
    ep_queue_broken(link, true);
}

/* tcp gives an I/O error for each errno that it does not know. */
static bool status_is_of_path(ucs_status_t status)
{
    switch (status) {
    case UCS_ERR_CANCELED:
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_ENDPOINT_TIMEOUT:
    case UCS_ERR_IO_ERROR:
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_REJECTED:
    case UCS_ERR_TIMED_OUT:
    case UCS_ERR_UNREACHABLE:
        return true;
    default:
        return false;
    }
}

void tri_uct_ep_fail_by_status(tri_uct_link_t *link, const char *what, ucs_status_t status,
                               const char *cause)
{
    link->is_beyond_repair |= !link->is_broken && !status_is_of_path(status);
    ep_set_error(link, what, NULL != cause ? cause : ucs_status_string(status));
    ep_queue_broken(link, true);
}

void tri_uct_ep_report(tri_uct_link_t *link)
{
    if (link->is_beyond_repair) {
        tri_link_failed(&link->core, "%s", tri_uct_ep_error(link));
    } else {
        tri_link_broken(&link->core, "%s", tri_uct_ep_error(link));
    }
}

/* The operation stays in the backlog, and fails when the connection does. */
tri_status_t tri_uct_ep_refuse_post(tri_uct_link_t *link)
{
    ep_queue_broken(link, true);
    return TRI_AGAIN;
}

tri_status_t tri_uct_post_failed(tri_uct_link_t *link, const char *call, ucs_status_t status)
{
    tri_uct_ep_fail_by_status(link, call, status, NULL);
    return TRI_AGAIN;
}

ucs_status_t tri_uct_ep_error_handler(void *argument, uct_ep_h ep, ucs_status_t status)
{
    tri_uct_context_t *context = argument;
    tri_map_node_t *node = tri_map_find(&context->links_by_ep, (uintptr_t) ep);

    if (NULL != node) {
        tri_uct_link_t *link = tri_container_of(node, tri_uct_link_t, by_ep);

        ep_set_error(link, "the endpoint", ucs_status_string(status));
        ep_queue_broken(link, false);
    }
    return UCS_OK;
}

void tri_uct_abandon(tri_link_t *core)
{
    tri_uct_link_t *link = tri_uct_link_of(core);
    const bool was_working = !link->is_broken;

    ep_set_error(link, "the peer", "it does not answer");
    if (was_working && tri_link_posted_requests(core) > 0) {
        (void) uct_ep_flush(link->ep, UCT_FLUSH_FLAG_CANCEL, NULL);
    }
}

int tri_uct_report_broken(tri_uct_context_t *context, int events)
{
    int count = 0;

    if (events > 0 && ++context->polls_since_break < POLLS_BEFORE_REPORT) {
        return 0;
    }
    context->polls_since_break = 0;
    for (tri_uct_link_t *link; NULL != (link = context->broken); count++) {
        tri_assert(link->is_listed && link->is_broken);
        context->broken = link->next_broken;
        link->is_listed = false;
        if (link->has_failed_work) {
            tri_uct_ep_report(link);
        } else {
            tri_link_lost_packets(&link->core, tri_uct_ep_error(link));
            tri_link_closed(&link->core, tri_uct_ep_error(link));
        }
    }
    return count;
}
