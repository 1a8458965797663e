/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Relaying. A stream whose rail has failed stays where it is, so that ob1 still meets the module
 * that it knows. Only its packets take another way: whole and unchanged but for the token, over the
 * link that the first context of another module has to the same peer. The peer passes them back to
 * the context that they are for.
 *
 * The carrier neither numbers nor acks them. What it loses, the stream itself sends again. Packets
 * go between contexts through a queue, so no thread needs the locks of two.
 */
#include "recovery.h"
#include "reorder.h"

static void pass_to(tri_context_t *context, tri_packet_copy_t *copy)
{
    tri_relay_queue_t *queue = &context->relay;

    pthread_mutex_lock(&queue->lock);
    tri_queue_push(&queue->packets, &copy->op);
    const bool was_empty = !atomic_exchange(&queue->has_packets, true);
    pthread_mutex_unlock(&queue->lock);
    if (was_empty) {
        tri_worker_wake(context->worker);
        tri_watchdog_hurry(context);
    }
}

/* ---- The stream's side ---- */

void tri_relay_send(tri_stream_t *stream, tri_packet_copy_t *copy, unsigned carrier)
{
    const tri_context_t *context = stream->context;
    const tri_kept_route_t *route = tri_stream_set(stream)->recovery->route;
    const unsigned remote_module = route->rails[context->module->device->index].remote_module;

    copy->peer = tri_peer_name(stream->peer);
    copy->relay_tag = TRI_RELAY_MARK | remote_module << TRI_RELAY_MODULE_SHIFT
                      | context->index << TRI_RELAY_CONTEXT_SHIFT | stream->lane;
    pass_to(context->module->component->modules[carrier]->context, copy);
}

static tri_status_t relay_head(tri_stream_t *stream, unsigned carrier)
{
    tri_batch_gather(stream);

    tri_op_t *op = stream->backlog.head;
    const size_t length = tri_op_packet_length(op);

    /* The packet is on its way as soon as it is copied. */
    op->complete_at = stream->acked;
    if (TRI_OK != tri_resend_reserve_op(stream, op)) {
        return TRI_AGAIN;
    }
    tri_packet_copy_t *copy = tri_packet_copy_make(stream->context, length);
    if (NULL == copy) {
        return TRI_AGAIN;
    }
    tri_op_list_pieces(op);
    tri_packet_set_header(stream, tri_op_packet(op), length);
    tri_op_copy_pieces(op, copy->op.request.iov[0].iov_base);
    tri_relay_send(stream, copy, carrier);
    tri_resend_commit_op(stream, op);
    (void) tri_backlog_take_head(stream);
    if (op->complete_at != stream->acked) {
        tri_op_ring_push(&stream->last_unacked, op);
    } else {
        tri_op_finish(stream->context, op, OPAL_SUCCESS);
    }
    return tri_packet_posted(stream, length, TRI_OK);
}

/* Our own copies were for the old link. A packet is not relayed twice, so those of other rails wait
 * for our next. */
static void set_copy_aside(tri_stream_t *stream, tri_recovery_t *recovery)
{
    tri_op_t *op = tri_backlog_take_head(stream);

    if (0 == tri_packet_copy_of(op)->relay_tag) {
        tri_packet_copy_free(tri_packet_copy_of(op));
        return;
    }
    tri_queue_push(&recovery->parked, op);
    tri_set_request_review(recovery->set);
}

void tri_relay_backlog(tri_stream_t *stream)
{
    tri_recovery_t *recovery = tri_stream_set(stream)->recovery;

    while (tri_recovery_is_relayed(recovery) && !tri_queue_is_empty(&stream->backlog)) {
        const tri_op_t *op = stream->backlog.head;

        if (TRI_OP_PACKET_COPY == op->kind) {
            set_copy_aside(stream, recovery);
            continue;
        }
        if (tri_op_is_rma(op) && recovery->is_fenced) {
            tri_set_request_review(recovery->set);
        }
        if (tri_op_is_rma(op) || tri_stream_is_flow_limited(stream)
            || TRI_OK != relay_head(stream, recovery->carrier)) {
            return;
        }
    }
}

void tri_relay_ack(tri_stream_t *stream)
{
    const tri_recovery_t *recovery = tri_stream_set(stream)->recovery;
    tri_packet_copy_t *copy = NULL;

    if (tri_recovery_is_relayed(recovery)) {
        copy = tri_packet_copy_make(stream->context, sizeof(copy->header));
    }
    if (NULL != copy) {
        tri_ack_set_header(stream, &copy->header);
        tri_relay_send(stream, copy, recovery->carrier);
        (void) tri_ack_posted(stream, TRI_OK);
    }
}

/* ---- The carrier's side ---- */

static void carry(tri_context_t *context, tri_packet_copy_t *copy)
{
    const tri_module_t *module = context->module;
    const size_t length = copy->follows_large_packets ? module->caps.max_packet
                                                      : tri_op_packet_length(&copy->op);
    tri_stream_t *stream = tri_stream_named(context, copy->peer, tri_module_lane(module, length));

    if (NULL == stream || tri_stream_has_ended(stream)) {
        tri_packet_copy_free(copy);
        return;
    }
    /* The stream that we carry no longer sees the peer, so our keepalive must. */
    stream->expects_reply = true;
    tri_evict_add_link(tri_stream_set(stream));
    tri_backlog_push(stream, &copy->op);
    tri_stream_activate(stream);
}

/* Returns NULL if the tag names no lane of this process. */
static tri_context_t *context_of_tag(const tri_component_t *component, uint64_t tag)
{
    const size_t module = (tag & TRI_RELAY_FIELDS) >> TRI_RELAY_MODULE_SHIFT;
    const size_t index = (tag >> TRI_RELAY_CONTEXT_SHIFT) % TRI_MAX_CONTEXTS;

    if (TRI_RELAY_MARK != (tag & ~(uint64_t) TRI_RELAY_FIELDS) || module >= component->module_count
        || (TRI_LANE_BULK == (tag & 1) && 0 == component->modules[module]->caps.lane_packet)) {
        return NULL;
    }
    return atomic_load(&component->modules[module]->contexts[index]);
}

bool tri_relay_take_packet(tri_context_t *context, const tri_packet_header_t *header, size_t length)
{
    const uint64_t tag = header->token ^ context->token;
    tri_context_t *target = context_of_tag(context->module->component, tag);

    if (NULL == target || target->module == context->module
        || length > context->module->caps.max_packet) {
        return false;
    }
    tri_packet_copy_t *copy = tri_packet_copy_make(context, length);
    if (NULL != copy) {
        memcpy(copy->op.request.iov[0].iov_base, header, length);
        copy->header.token = context->token;
        copy->lane = (uint8_t) (tag & 1);
        copy->carrier = (uint8_t) context->module->device->index;
        pass_to(target, copy);
    }
    return true;
}

int tri_relay_poll(tri_context_t *context)
{
    tri_relay_queue_t *queue = &context->relay;
    int count = 0;

    tri_assert(context->polling);
    pthread_mutex_lock(&queue->lock);
    tri_queue_t packets = queue->packets;
    queue->packets.head = NULL;
    atomic_store(&queue->has_packets, false);
    pthread_mutex_unlock(&queue->lock);

    for (; !tri_queue_is_empty(&packets); count++) {
        tri_packet_copy_t *copy = tri_packet_copy_of(tri_queue_pop(&packets));

        if (0 != copy->relay_tag) {
            carry(context, copy);
            continue;
        }
        queue->carrier = copy->carrier;
        tri_packet_arrived(context->worker, (tri_lane_t) copy->lane,
                           copy->op.request.iov[0].iov_base, tri_op_packet_length(&copy->op));
        queue->carrier = TRI_NO_MODULE;
        tri_packet_copy_free(copy);
    }
    return count;
}

void tri_relay_destroy(tri_relay_queue_t *queue)
{
    tri_packet_copies_free(&queue->packets);
    pthread_mutex_destroy(&queue->lock);
}
