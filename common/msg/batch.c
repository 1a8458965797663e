/* SPDX-License-Identifier: BSD-3-Clause */
#include "batch.h"

#include "backlog.h"
#include "packet.h"

enum { APPEND_MAX = 512, OPEN_BATCH_SIZE = 8192 };

TRI_INLINE char *copy_record(char *to, const tri_op_t *op)
{
    const size_t own = sizeof(tri_record_header_t) + op->segments[0].seg_len;

    tri_clear_padding(to, op->length);
    tri_copy(to, (const char *) tri_op_record(op), own);
    if (tri_unlikely(op->des.des_segment_count > 1)) {
        memcpy(to + own, op->segments[1].seg_addr.pval, op->segments[1].seg_len);
    }
    return to + op->length;
}

/* Returns the last record of the run, and the run's length. */
static tri_op_t *measure_run(tri_op_t *first, size_t *length)
{
    const tri_module_t *module = first->conn->context->module;
    tri_op_t *last = NULL;

    *length = 0;
    for (tri_op_t *op = first;
         NULL != op && TRI_OP_RECORD == op->kind && op->length <= module->batch_limit
         && *length + tri_op_packet_length(op) <= module->caps.batch_size;
         op = op->next) {
        *length += op->length;
        last = op;
    }
    return last;
}

size_t tri_batch_run_length(tri_op_t *first)
{
    size_t length;

    (void) measure_run(first, &length);
    return length;
}

static tri_op_t *init_batch(tri_op_t *batch, tri_conn_t *conn)
{
    if (NULL != batch) {
        batch->des.des_segment_count = 1;
        batch->kind = TRI_OP_BATCH;
        batch->conn = conn;
        batch->length = 0;
        batch->ends_request = false;
    }
    return batch;
}

tri_op_t *tri_batch_make(tri_conn_t *conn, size_t length)
{
    return init_batch(tri_op_take(&conn->context->pools, length - sizeof(tri_record_header_t), 0,
                                  TRI_NEED_OPTIONAL),
                      conn);
}

static void set_length(tri_op_t *batch, size_t length)
{
    batch->length = (uint32_t) length;
    batch->segments[0].seg_len = length - sizeof(tri_record_header_t);
}

void tri_batch_add(tri_op_t *batch, const tri_op_t *op)
{
    (void) copy_record((char *) tri_op_record(batch) + batch->length, op);
    set_length(batch, batch->length + op->length);
}

/* The records from the head of the backlog to `last` become the batch's riders. */
static void replace_run(tri_conn_t *conn, tri_op_t *batch, tri_op_t *last)
{
    tri_op_t *first = conn->backlog.head;
    char *const start = (char *) tri_op_record(batch);
    char *to = start;
    bool ends_request = false;

    conn->backlog.head = last->next;
    tri_queue_append(&batch->riders, first, last);
    tri_queue_push_front(&conn->backlog, batch);
    for (const tri_op_t *op = first; NULL != op; op = op->next) {
        to = copy_record(to, op);
        ends_request |= op->ends_request;
    }
    batch->ends_request = ends_request;
    set_length(batch, (size_t) (to - start));
}

void tri_batch_gather(tri_conn_t *conn)
{
    tri_op_t *first = conn->backlog.head;
    size_t length;

    if (NULL == first->next) {
        return;
    }
    tri_op_t *last = measure_run(first, &length);
    if (NULL == last || first == last) {
        return;
    }
    /* Without a buffer the records go one by one. */
    tri_op_t *batch = tri_batch_make(conn, length);
    if (NULL != batch) {
        replace_run(conn, batch, last);
    }
}

bool tri_batch_register_head(tri_conn_t *conn)
{
    tri_op_t *op = conn->backlog.head;
    tri_op_t *batch = tri_batch_make(conn, op->length);

    if (NULL == batch) {
        batch = init_batch(tri_pool_take(&conn->context->pools.reserve, TRI_NEED_OPTIONAL), conn);
    }
    if (NULL != batch) {
        replace_run(conn, batch, op);
    }
    return NULL != batch;
}

static tri_op_t *open_batch(tri_conn_t *conn)
{
    const size_t size = tri_min(conn->context->module->caps.batch_size - TRI_PACKET_OVERHEAD,
                                OPEN_BATCH_SIZE);
    tri_op_t *batch = tri_batch_make(conn, sizeof(tri_record_header_t) + size);

    if (NULL != batch) {
        tri_backlog_push(conn, batch);
    }
    return batch;
}

void *tri_batch_append(tri_conn_t *conn, tri_record_kind_t kind, size_t size)
{
    const tri_module_t *module = conn->context->module;
    const size_t length = sizeof(tri_record_header_t) + tri_wire_align(size);
    tri_op_t *batch = conn->backlog.tail;

    if (length > tri_min(module->batch_limit, APPEND_MAX) || TRI_LANE_MESSAGES != conn->lane) {
        return NULL;
    }
    if (tri_queue_is_empty(&conn->backlog) || TRI_OP_BATCH != batch->kind
        || batch->length + length > batch->pool->capacity
        || tri_op_packet_length(batch) + length > module->caps.batch_size) {
        batch = open_batch(conn);
    }
    if (NULL == batch) {
        return NULL;
    }
    tri_record_header_t *record = (void *) ((char *) tri_op_record(batch) + batch->length);
    tri_clear_padding((char *) record, length);
    *record = (tri_record_header_t){.length = (uint32_t) size, .kind = (uint8_t) kind};
    set_length(batch, batch->length + length);
    conn->backlog_bytes += (uint32_t) length;
    return record + 1;
}
