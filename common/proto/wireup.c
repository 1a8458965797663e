/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Connects further contexts to the peers' contexts of the same index.
 *
 * Only the first context's address is published. The side that wants another opens it and sends its
 * address in a wireup request, and the other replies with its own. Then each sends a ping there,
 * and uses the context once that is answered. Nothing waits for any of this, so a side that cannot
 * open the context just does not reply.
 */
#include "recv.h"

typedef enum ping { PING_REQUEST, PING_REPLY } ping_t;

/* It is allocated only as long as the address needs. */
typedef struct remote_address {
    tri_map_node_t node;
    tri_rail_address_t address;
} remote_address_t;

const tri_rail_address_t *tri_wireup_address(const tri_stream_t *stream)
{
    tri_map_node_t *node = tri_map_find(&stream->context->remote_addresses,
                                        tri_peer_name(stream->peer));

    return NULL != node ? &tri_container_of(node, remote_address_t, node)->address : NULL;
}

static void free_address(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(tri_container_of(node, remote_address_t, node));
}

void tri_wireup_forget(const tri_stream_t *stream)
{
    tri_context_t *context = stream->context;
    tri_map_node_t *node = tri_map_find(&context->remote_addresses, tri_peer_name(stream->peer));

    if (NULL != node) {
        context->counters.memory -= offsetof(remote_address_t, address.bytes)
                                    + tri_wireup_address(stream)->length;
        tri_map_remove(&context->remote_addresses, node);
        free_address(node, NULL);
    }
}

void tri_wireup_destroy(tri_context_t *context)
{
    tri_map_clear(&context->remote_addresses, free_address, NULL);
}

static void send_address(tri_stream_t *stream, tri_record_kind_t kind, const tri_worker_t *worker)
{
    tri_op_t *op = tri_record_make(stream, kind, (uint8_t) worker->index, worker->address_length);

    if (NULL != op) {
        memcpy(op->segments[0].seg_addr.pval, worker->address, worker->address_length);
        tri_backlog_submit(op->stream, op, false, 0);
    }
}

static void send_ping(tri_stream_t *stream, ping_t ping)
{
    tri_op_t *op = tri_record_make(stream, TRI_RECORD_WIREUP_PING, (uint8_t) ping, 0);

    if (NULL != op) {
        tri_backlog_submit(op->stream, op, false, 0);
    }
}

void tri_wireup_start(tri_peer_t *peer, unsigned index)
{
    const uint16_t bit = (uint16_t) (1U << index);
    tri_context_t *first = peer->module->context;

    /* The load spares most calls the atomic write. */
    if ((atomic_load(&peer->wireup_started) & bit)
        || (atomic_fetch_or(&peer->wireup_started, bit) & bit)) {
        return;
    }
    const tri_context_t *context = tri_module_open_context(peer->module, index);
    tri_context_lock(first);
    tri_stream_t *stream = tri_stream_to(peer, first, TRI_LANE_MESSAGES);
    if (NULL != context && NULL != stream) {
        send_address(stream, TRI_RECORD_WIREUP_REQUEST, context->worker);
    }
    tri_context_unlock(first);
}

bool tri_wireup_is_ping(const tri_op_t *op)
{
    return TRI_OP_RECORD == op->kind && TRI_RECORD_WIREUP_PING == tri_op_record(op)->kind;
}

/* Two pings take no more than this, and a ping and anything else do. */
bool tri_wireup_has_sent_only_pings(const tri_stream_set_t *set)
{
    const tri_stream_t *messages = &set->messages;

    return 0 != messages->context->index && NULL == messages->other_lane && !messages->expects_reply
           && !messages->has_posted_rma && messages->sent <= 2 * TRI_PACKET_OVERHEAD;
}

bool tri_wireup_ping_is_valid(TRI_UNUSED const tri_module_t *module,
                              const tri_record_header_t *record)
{
    return 0 == record->length && record->tag <= PING_REPLY;
}

void tri_wireup_take_ping(tri_stream_t *stream, const tri_record_header_t *record)
{
    if (PING_REQUEST == record->tag) {
        send_ping(stream, PING_REPLY);
    } else if (!tri_stream_has_ended(stream) && NULL != tri_wireup_address(stream)) {
        tri_stream_set(stream)->is_wired_up = true;
        atomic_fetch_or(&stream->peer->wired_up, (uint16_t) (1U << stream->context->index));
    }
}

static void store_address_and_ping(tri_stream_t *stream, const tri_stream_t *first,
                                   const tri_record_header_t *record)
{
    const size_t size = offsetof(remote_address_t, address.bytes) + record->length;
    const remote_address_t fixed_part = {
        .address = {.token = first->token,
                    .keepalive = tri_stream_keepalive(first)->address,
                    .keepalive_is_reachable = tri_stream_keepalive(first)->is_reachable,
                    .keepalive_is_on_data_path = tri_stream_keepalive(first)->is_on_data_path,
                    .length = record->length}};
    char *remote = malloc(size);

    if (NULL == remote) {
        tri_stream_fail(stream, "out of memory");
        return;
    }
    memcpy(remote, &fixed_part, size - record->length);
    memcpy(remote + size - record->length, record + 1, record->length);
    tri_map_insert(&stream->context->remote_addresses, (tri_map_node_t *) remote,
                   tri_peer_name(stream->peer));
    stream->context->counters.memory += size;
    send_ping(stream, PING_REQUEST);
    if (NULL != stream->other_lane) {
        tri_stream_activate(stream->other_lane);
    }
}

bool tri_wireup_address_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    return record->tag > 0 && record->tag < module->caps.contexts
           && record->length <= TRI_ADDRESS_MAX;
}

void tri_wireup_take_address(tri_stream_t *source, const tri_record_header_t *record)
{
    tri_stream_t *first = tri_stream_messages(source);
    tri_module_t *module = first->context->module;

    if (0 != first->context->index) {
        return;
    }
    /* This connects the first context, and so looks up the peer's token. */
    tri_backlog_flush(first);
    if (TRI_STREAM_IDLE == first->state || tri_stream_has_ended(first)
        || module->component->is_closing
        || (TRI_STREAM_RECOVERING == first->state && TRI_OK != tri_stream_learn_address(first))) {
        return;
    }
    tri_context_t *context = tri_module_open_context(module, record->tag);
    if (NULL == context) {
        return;
    }
    atomic_fetch_or(&first->peer->wireup_started, (uint16_t) (1U << record->tag));
    if (TRI_RECORD_WIREUP_REQUEST == record->kind) {
        send_address(first, TRI_RECORD_WIREUP_REPLY, context->worker);
    }
    tri_context_lock(context);
    tri_stream_t *stream = tri_stream_to(first->peer, context, TRI_LANE_MESSAGES);
    /* Requests may cross, so the address may be known. */
    if (NULL != stream && NULL == tri_wireup_address(stream)) {
        store_address_and_ping(stream, first, record);
    }
    tri_context_unlock(context);
    tri_worker_wake(context->worker);
}
