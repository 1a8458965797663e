/* SPDX-License-Identifier: BSD-3-Clause */
#include "software.h"

#include "../compat/accelerator.h"
#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../msg/batch.h"
#include "../msg/packet.h"
#include "atomic.h"
#include "serve.h"

/* Chunks of one transfer that may be unanswered at a time. */
enum { PIPELINE_DEPTH = 8 };

static size_t chunk_size(const tri_module_t *module)
{
    return tri_module_max_body(module) - sizeof(tri_rma_header_t);
}

void tri_software_fail_copy(tri_conn_t *conn)
{
    tri_conn_fail(conn, "a copy to or from an accelerator's memory failed" TRI_REMEDY
                        "check the buffer's size and lifetime, and the accelerator's own errors");
}

tri_conn_t *tri_software_queue_data(tri_conn_t *conn, tri_record_kind_t kind,
                                    const tri_rma_header_t *header, const void *data, size_t length,
                                    bool on_accelerator)
{
    tri_rma_header_t *body = tri_batch_append(conn, kind, sizeof(*header) + length);

    if (NULL == body) {
        tri_op_t *op = tri_record_make(conn, kind, 0, sizeof(*header) + length);

        if (NULL == op) {
            tri_conn_fail(conn, "no memory could be had for a put, get or atomic");
            return conn;
        }
        conn = op->conn;
        body = op->segments[0].seg_addr.pval;
        tri_backlog_push(conn, op);
    }
    *body = *header;
    if (tri_likely(length > 0 && !on_accelerator)) {
        memcpy(body + 1, data, length);
    } else if (length > 0 && !tri_accelerator_copy(body + 1, data, length)) {
        tri_software_fail_copy(conn);
    }
    tri_conn_activate(conn);
    return conn;
}

tri_conn_t *tri_software_queue(tri_conn_t *conn, tri_record_kind_t kind,
                               const tri_rma_header_t *header, const void *data, size_t length)
{
    return tri_software_queue_data(conn, kind, header, data, length, false);
}

static tri_rma_header_t header_of(const tri_rma_t *rma, size_t length)
{
    return (tri_rma_header_t){.transfer = rma->transfer.key,
                              .region = rma->target.region,
                              .address = rma->remote,
                              .size = rma->size,
                              .offset = rma->issued,
                              .length = (uint32_t) length};
}

static tri_conn_t *issue_chunk(tri_rma_t *rma)
{
    tri_conn_t *conn = rma->op.conn;
    const size_t length = tri_min(rma->size - rma->issued, chunk_size(conn->context->module));
    const tri_rma_header_t header = header_of(rma, length);

    rma->issued += length;
    if (TRI_OP_ATOMIC == rma->op.kind) {
        return tri_software_queue(conn, TRI_RECORD_ATOMIC, &header, &rma->atomic,
                                  sizeof(rma->atomic));
    }
    if (TRI_OP_PUT == rma->op.kind) {
        return tri_software_queue_data(conn, TRI_RECORD_PUT, &header,
                                       (char *) rma->local + header.offset, length,
                                       rma->local_on_accelerator);
    }
    return tri_software_queue(conn, TRI_RECORD_GET, &header, NULL, 0);
}

bool tri_software_can_put_back(const tri_conn_t *conn)
{
    const tri_caps_t *caps = &conn->context->module->caps;
    return caps->can_put && caps->rma_needs_no_keys
           && TRI_REACH_ALL == atomic_load(&conn->peer->reach);
}

static tri_conn_t *ask_for_put_back(tri_rma_t *rma)
{
    const uint64_t destination = (uintptr_t) rma->local;
    const tri_rma_header_t header = header_of(rma, sizeof(destination));

    rma->issued = rma->size;
    return tri_software_queue(rma->op.conn, TRI_RECORD_PUT_BACK, &header, &destination,
                              sizeof(destination));
}

/* Unlike a message, even the first of a burst can wait: nothing is due before the flush. */
static void hold(tri_conn_t *conn, size_t size)
{
    if (!conn->in_burst && TRI_CONN_READY == conn->state) {
        tri_burst_begin(conn);
    }
    tri_backlog_hold_or_flush(conn, size, true,
                              conn->context->module->instance->settings.coalesce_gap_us);
}

void tri_software_start(tri_rma_t *rma, bool may_hold)
{
    tri_conn_t *conn = rma->op.conn;
    tri_context_t *context = conn->context;
    const tri_module_t *module = context->module;
    /* The transport's put must be able to reach the memory on both sides. */
    const bool by_put = TRI_OP_GET == rma->op.kind && rma->size > chunk_size(module)
                        && rma->target.has_rkey && !rma->local_on_accelerator
                        && tri_software_can_put_back(conn);
    tri_conn_t *first = NULL;
    tri_conn_t *last = NULL;

    if (0 == rma->size) {
        tri_context_finish(context, &rma->op, OPAL_SUCCESS);
        return;
    }
    conn->may_await = true;
    rma->issued = 0;
    rma->answered = 0;
    tri_map_insert(&context->transfers, &rma->transfer, context->next_transfer++);
    for (size_t i = 0; i < PIPELINE_DEPTH && (0 == i || rma->issued < rma->size); i++) {
        last = by_put ? ask_for_put_back(rma) : issue_chunk(rma);
        first = 0 == i ? last : first;
    }
    if (may_hold && first == conn && rma->size <= module->hold_limit) {
        hold(conn, rma->size);
        return;
    }
    /* A short last chunk may take the other lane. The replies need the message lane alive. */
    tri_backlog_flush(first);
    tri_backlog_flush(last);
    tri_backlog_flush(conn);
}

static void finish(tri_rma_t *rma, int status)
{
    tri_context_t *context = rma->op.conn->context;

    tri_map_remove(&context->transfers, &rma->transfer);
    tri_context_finish(context, &rma->op, status);
}

static void take_reply(tri_conn_t *conn, const tri_rma_header_t *reply, tri_op_kind_t kind,
                       bool is_put_back)
{
    /* The later chunks of a refused transfer find it gone. */
    tri_map_node_t *node = tri_map_find(&conn->context->transfers, reply->transfer);
    if (NULL == node) {
        return;
    }

    tri_rma_t *rma = tri_container_of(node, tri_rma_t, transfer);
    if (rma->op.conn->peer != conn->peer || rma->op.kind != kind || rma->size != reply->size
        || reply->length > rma->issued - rma->answered) {
        conn->context->counters.packets_dropped++;
        tri_conn_fail(conn, "it sent a reply that does not fit its put, get or atomic");
        return;
    }
    if (reply->refused || is_put_back) {
        finish(rma, reply->refused ? OPAL_ERR_BAD_PARAM : OPAL_SUCCESS);
        return;
    }
    if (TRI_OP_GET == kind && tri_likely(!rma->local_on_accelerator)) {
        memcpy((char *) rma->local + reply->offset, reply + 1, reply->length);
    } else if (TRI_OP_GET == kind) {
        if (!tri_accelerator_copy((char *) rma->local + reply->offset, reply + 1, reply->length)) {
            tri_software_fail_copy(conn);
            return;
        }
    } else if (TRI_OP_ATOMIC == kind) {
        tri_atomic_store(rma->local, rma->size, *(const uint64_t *) (reply + 1));
    }
    rma->answered += reply->length;
    if (rma->answered == rma->size) {
        finish(rma, OPAL_SUCCESS);
    } else if (rma->issued < rma->size) {
        issue_chunk(rma);
    }
}

bool tri_software_record_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    const tri_rma_header_t *header = (const tri_rma_header_t *) (record + 1);

    if (record->length < sizeof(*header)) {
        return false;
    }
    const size_t data = record->length - sizeof(*header);
    const bool is_chunk = header->length <= chunk_size(module) && header->offset <= header->size
                          && header->length <= header->size - header->offset;

    switch (record->kind) {
    case TRI_RECORD_PUT:
        return is_chunk && header->length == data;
    case TRI_RECORD_GET_REPLY:
        return is_chunk && (header->refused ? 0 : header->length) == data;
    case TRI_RECORD_PUT_REPLY:
    case TRI_RECORD_GET:
    case TRI_RECORD_PUT_BACK_REPLY:
        return is_chunk && 0 == data;
    case TRI_RECORD_PUT_BACK:
        return sizeof(tri_put_back_t) == record->length;
    case TRI_RECORD_ATOMIC:
        return sizeof(tri_atomic_t) == data
               && tri_atomic_is_valid((const tri_atomic_t *) (header + 1), header->address)
               && ((const tri_atomic_t *) (header + 1))->size == header->size;
    case TRI_RECORD_ATOMIC_REPLY:
        return sizeof(uint64_t) == data && header->length == header->size;
    default:
        return false;
    }
}

void tri_software_receive(tri_conn_t *conn, const tri_record_header_t *record)
{
    const tri_rma_header_t *header = (const tri_rma_header_t *) (record + 1);

    switch (record->kind) {
    case TRI_RECORD_PUT:
    case TRI_RECORD_GET:
        tri_serve_chunk(conn, header, TRI_RECORD_PUT == record->kind);
        break;
    case TRI_RECORD_PUT_BACK:
        tri_serve_put_back(conn, (const tri_put_back_t *) header);
        break;
    case TRI_RECORD_ATOMIC:
        tri_serve_atomic(conn, header, (const tri_atomic_t *) (header + 1));
        break;
    case TRI_RECORD_PUT_REPLY:
        take_reply(conn, header, TRI_OP_PUT, false);
        break;
    case TRI_RECORD_ATOMIC_REPLY:
        take_reply(conn, header, TRI_OP_ATOMIC, false);
        break;
    default:
        take_reply(conn, header, TRI_OP_GET, TRI_RECORD_PUT_BACK_REPLY == record->kind);
    }
}

static void clear_if_target(tri_map_node_t *node, void *argument)
{
    const tri_peer_t **peer = argument;

    if (tri_container_of(node, tri_rma_t, transfer)->op.conn->peer == *peer) {
        *peer = NULL;
    }
}

bool tri_software_is_under_way(const tri_conn_t *conn)
{
    const tri_peer_t *peer = conn->peer;

    tri_map_visit(&conn->context->transfers, clear_if_target, &peer);
    return NULL == peer;
}

static void abandon_if_to_peer(tri_map_node_t *node, void *peer)
{
    tri_rma_t *rma = tri_container_of(node, tri_rma_t, transfer);
    if (rma->op.conn->peer == peer) {
        finish(rma, OPAL_ERR_UNREACH);
    }
}

void tri_software_abandon(const tri_conn_t *conn)
{
    tri_map_visit(&conn->context->transfers, abandon_if_to_peer, conn->peer);
}
