/* SPDX-License-Identifier: BSD-3-Clause */
#include "software.h"

#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../msg/packet.h"
#include "region.h"
#include "rma.h"

/* Chunks of one transfer that may be unanswered at a time. */
enum { PIPELINE_DEPTH = 8 };

static size_t chunk_size(const tri_module_t *module)
{
    return tri_module_max_body(module) - sizeof(tri_rma_header_t);
}

/* Returns the connection that holds the record. Without memory, fails `conn` and returns it. */
static tri_conn_t *queue_record(tri_conn_t *conn, tri_record_kind_t kind,
                                const tri_rma_header_t *header, const char *data)
{
    tri_context_t *context = conn->context;
    const size_t size = sizeof(*header) + (NULL != data ? header->length : 0);
    const tri_lane_t lane = tri_module_lane(context->module,
                                            TRI_PACKET_OVERHEAD + tri_wire_align(size));
    tri_conn_t *carrier = tri_peer_conn(conn->peer, context, lane);
    tri_op_t *op = NULL != carrier
                       ? tri_op_alloc(&context->pools, size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP)
                       : NULL;

    if (NULL == op) {
        tri_conn_fail(conn, "no memory could be had for a put or get");
        return conn;
    }
    tri_rma_header_t *body = op->segments[0].seg_addr.pval;
    *body = *header;
    if (NULL != data) {
        memcpy(body + 1, data, header->length);
    }
    tri_record_seal(op, kind, 0);
    tri_backlog_push(carrier, op);
    tri_conn_activate(carrier);
    return carrier;
}

static tri_conn_t *issue_chunk(tri_rma_t *rma)
{
    tri_conn_t *conn = rma->op.conn;
    const size_t length = tri_min(rma->size - rma->issued, chunk_size(conn->context->module));
    const tri_rma_header_t header = {.transfer = rma->transfer.key,
                                     .region = rma->target.region,
                                     .address = rma->remote,
                                     .size = rma->size,
                                     .offset = rma->issued,
                                     .length = (uint32_t) length};

    rma->issued += length;
    return TRI_OP_PUT == rma->op.kind
               ? queue_record(conn, TRI_RECORD_PUT, &header, (char *) rma->local + header.offset)
               : queue_record(conn, TRI_RECORD_GET, &header, NULL);
}

/* Where a transport has put but no get, a put from the target saves both copies. */
static bool can_put_back(const tri_conn_t *conn)
{
    const tri_caps_t *caps = &conn->context->module->caps;
    return caps->can_put && caps->rma_needs_no_keys && TRI_REACH_ALL == conn->peer->reach;
}

static tri_conn_t *ask_for_put_back(tri_rma_t *rma)
{
    const uint64_t destination = (uintptr_t) rma->local;
    const tri_rma_header_t header = {.transfer = rma->transfer.key,
                                     .region = rma->target.region,
                                     .address = rma->remote,
                                     .size = rma->size,
                                     .length = sizeof(destination)};

    rma->issued = rma->size;
    return queue_record(rma->op.conn, TRI_RECORD_PUT_BACK, &header, (const char *) &destination);
}

void tri_software_start(tri_conn_t *conn, tri_rma_t *rma)
{
    tri_context_t *context = conn->context;
    const bool by_put = TRI_OP_GET == rma->op.kind && rma->size > chunk_size(context->module)
                        && can_put_back(conn);
    tri_conn_t *first = NULL;
    tri_conn_t *last = NULL;

    rma->op.conn = conn;
    if (0 == rma->size) {
        tri_context_finish(context, &rma->op, OPAL_SUCCESS);
        return;
    }
    rma->issued = 0;
    rma->answered = 0;
    tri_map_insert(&context->transfers, &rma->transfer, context->module->next_id++);
    for (size_t i = 0; i < PIPELINE_DEPTH && (0 == i || rma->issued < rma->size); i++) {
        last = by_put ? ask_for_put_back(rma) : issue_chunk(rma);
        first = 0 == i ? last : first;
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

static void serve_request(tri_conn_t *conn, const tri_rma_header_t *request, bool is_put)
{
    char *memory = tri_region_resolve(
        conn->context->module, request->region, request->address, request->size,
        is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE : MCA_BTL_REG_FLAG_REMOTE_READ);
    char *chunk = NULL != memory ? memory + request->offset : NULL;
    tri_rma_header_t reply = *request;

    reply.refused = NULL == chunk;
    if (is_put && NULL != chunk) {
        memcpy(chunk, request + 1, request->length);
    }
    queue_record(conn, is_put ? TRI_RECORD_PUT_REPLY : TRI_RECORD_GET_REPLY, &reply,
                 is_put ? NULL : chunk);
}

static tri_conn_t *answer_put_back(tri_conn_t *conn, uint64_t transfer, uint64_t size, bool refused)
{
    const tri_rma_header_t reply = {.transfer = transfer, .size = size, .refused = refused};
    return queue_record(conn, TRI_RECORD_PUT_BACK_REPLY, &reply, NULL);
}

static void put_back_ended(mca_btl_base_module_t *btl, tri_peer_t *peer, TRI_UNUSED void *local,
                           TRI_UNUSED mca_btl_base_registration_handle_t *handle, void *transfer,
                           void *size, int status)
{
    tri_context_lock(tri_module_of(btl)->context);
    tri_backlog_flush(answer_put_back(peer->messages, (uintptr_t) transfer, (uintptr_t) size,
                                      OPAL_SUCCESS != status));
    tri_context_unlock(tri_module_of(btl)->context);
}

static void serve_put_back(tri_conn_t *conn, const tri_put_back_t *request)
{
    static const mca_btl_base_registration_handle_t keyless = {.has_rkey = true};
    const tri_rma_header_t *get = &request->get;
    tri_module_t *module = conn->context->module;
    const tri_rma_request_t put = {.kind = TRI_OP_PUT,
                                   .local = tri_region_resolve(module, get->region, get->address,
                                                               get->size,
                                                               MCA_BTL_REG_FLAG_REMOTE_READ),
                                   .remote = request->destination,
                                   .remote_handle = &keyless,
                                   .size = get->size,
                                   .callback = put_back_ended,
                                   .context = (void *) (uintptr_t) get->transfer,
                                   .data = (void *) (uintptr_t) get->size};

    /* Connecting tells whether a put reaches the peer. */
    tri_backlog_flush(conn);
    if (NULL == put.local || !can_put_back(conn)
        || OPAL_SUCCESS != tri_rma_start(module, conn->peer, &put)) {
        answer_put_back(conn, get->transfer, get->size, true);
    }
}

static void take_reply(const tri_conn_t *conn, const tri_rma_header_t *reply,
                       tri_record_kind_t record)
{
    const tri_op_kind_t kind = TRI_RECORD_PUT_REPLY == record ? TRI_OP_PUT : TRI_OP_GET;
    /* The later chunks of a refused transfer find it gone. */
    tri_map_node_t *node = tri_map_find(&conn->context->transfers, reply->transfer);
    if (NULL == node) {
        return;
    }

    tri_rma_t *rma = tri_container_of(node, tri_rma_t, transfer);
    if (rma->op.conn->peer != conn->peer || rma->op.kind != kind || rma->size != reply->size
        || reply->length > rma->issued - rma->answered) {
        conn->context->counters.packets_dropped++;
        return;
    }
    if (reply->refused || TRI_RECORD_PUT_BACK_REPLY == record) {
        finish(rma, reply->refused ? OPAL_ERR_BAD_PARAM : OPAL_SUCCESS);
        return;
    }
    if (TRI_OP_GET == kind) {
        memcpy((char *) rma->local + reply->offset, reply + 1, reply->length);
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

    if (record->kind < TRI_RECORD_PUT || record->kind > TRI_RECORD_PUT_BACK_REPLY
        || record->length < sizeof(*header)) {
        return false;
    }
    if (TRI_RECORD_PUT_BACK == record->kind) {
        return sizeof(tri_put_back_t) == record->length;
    }
    const bool has_data = TRI_RECORD_PUT == record->kind
                          || (TRI_RECORD_GET_REPLY == record->kind && !header->refused);
    return record->length - sizeof(*header) == (has_data ? header->length : 0)
           && header->length <= chunk_size(module) && header->offset <= header->size
           && header->length <= header->size - header->offset;
}

void tri_software_receive(tri_conn_t *conn, const tri_record_header_t *record)
{
    const tri_rma_header_t *header = (const tri_rma_header_t *) (record + 1);

    if (TRI_RECORD_PUT == record->kind || TRI_RECORD_GET == record->kind) {
        serve_request(conn, header, TRI_RECORD_PUT == record->kind);
    } else if (TRI_RECORD_PUT_BACK == record->kind) {
        serve_put_back(conn, (const tri_put_back_t *) header);
    } else {
        take_reply(conn, header, (tri_record_kind_t) record->kind);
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
