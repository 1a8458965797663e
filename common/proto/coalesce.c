/* SPDX-License-Identifier: BSD-3-Clause */
/* Coalescing: many records in one packet, and the account of whether holding them pays. */
#include "send.h"

enum { APPEND_MAX = 512, OPEN_BATCH_SIZE = 8192 };

TRI_INLINE char *copy_record(char *to, const tri_op_t *op)
{
    const size_t own = sizeof(tri_record_header_t) + op->segments[0].seg_len;

    memset(to + op->length - TRI_WIRE_ALIGN, 0, TRI_WIRE_ALIGN);
    tri_copy(to, (const char *) tri_op_record(op), own);
    if (tri_unlikely(op->des.des_segment_count > 1)) {
        memcpy(to + own, op->segments[1].seg_addr.pval, op->segments[1].seg_len);
    }
    return to + op->length;
}

/* Returns the last record of the run, and the run's length. */
static tri_op_t *measure_run(tri_op_t *first, size_t *length)
{
    const tri_module_t *module = first->stream->context->module;
    tri_op_t *last = NULL;
    size_t total = 0;

    for (tri_op_t *op = first;
         NULL != op && TRI_OP_RECORD == op->kind && op->length <= module->batch_limit
         && total + tri_op_packet_length(op) <= module->caps.batch_size;
         op = op->next) {
        total += op->length;
        last = op;
    }
    *length = total;
    return last;
}

size_t tri_batch_run_length(tri_op_t *first)
{
    size_t length;

    (void) measure_run(first, &length);
    return length;
}

static tri_op_t *init_batch(tri_op_t *batch, tri_stream_t *stream)
{
    if (NULL != batch) {
        batch->des.des_segment_count = 1;
        batch->kind = TRI_OP_BATCH;
        batch->stream = stream;
        batch->length = 0;
        batch->ends_request = false;
    }
    return batch;
}

tri_op_t *tri_batch_make(tri_stream_t *stream, size_t length)
{
    return init_batch(tri_op_take(&stream->context->pools, length - sizeof(tri_record_header_t), 0,
                                  TRI_NEED_OPTIONAL),
                      stream);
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

/* The records from the head of the backlog to `last` become the batch's coalesced operations. */
static void replace_run(tri_stream_t *stream, tri_op_t *batch, tri_op_t *last)
{
    tri_op_t *first = stream->backlog.head;
    char *const start = (char *) tri_op_record(batch);
    char *to = start;
    bool ends_request = false;

    stream->backlog.head = last->next;
    tri_queue_append(&batch->coalesced, first, last);
    tri_queue_push_front(&stream->backlog, batch);
    for (const tri_op_t *op = first; NULL != op; op = op->next) {
        to = copy_record(to, op);
        ends_request |= op->ends_request;
    }
    batch->ends_request = ends_request;
    set_length(batch, (size_t) (to - start));
}

void tri_batch_gather(tri_stream_t *stream)
{
    tri_op_t *first = stream->backlog.head;
    size_t length;

    if (NULL == first->next) {
        return;
    }
    tri_op_t *last = measure_run(first, &length);
    if (NULL == last || first == last) {
        return;
    }
    /* Without a buffer the records go one by one. */
    tri_op_t *batch = tri_batch_make(stream, length);
    if (NULL != batch) {
        replace_run(stream, batch, last);
    }
}

bool tri_batch_register_head(tri_stream_t *stream)
{
    tri_op_t *op = stream->backlog.head;
    tri_op_t *batch = tri_batch_make(stream, op->length);

    if (NULL == batch) {
        batch = init_batch(tri_pool_take(&stream->context->pools.reserve, TRI_NEED_OPTIONAL),
                           stream);
    }
    if (NULL != batch) {
        replace_run(stream, batch, op);
    }
    return NULL != batch;
}

static tri_op_t *open_batch(tri_stream_t *stream)
{
    const size_t size = tri_min(stream->context->module->caps.batch_size - TRI_PACKET_OVERHEAD,
                                OPEN_BATCH_SIZE);
    tri_op_t *batch = tri_batch_make(stream, sizeof(tri_record_header_t) + size);

    if (NULL != batch) {
        tri_backlog_push(stream, batch);
    }
    return batch;
}

void *tri_batch_append(tri_stream_t *stream, tri_record_kind_t kind, size_t size)
{
    const tri_module_t *module = stream->context->module;
    const size_t length = sizeof(tri_record_header_t) + tri_wire_align(size);
    tri_op_t *batch = stream->backlog.tail;

    if (length > tri_min(module->batch_limit, APPEND_MAX) || TRI_LANE_MESSAGES != stream->lane) {
        return NULL;
    }
    if (tri_queue_is_empty(&stream->backlog) || TRI_OP_BATCH != batch->kind
        || batch->length + length > batch->pool->capacity
        || tri_op_packet_length(batch) + length > module->caps.batch_size) {
        batch = open_batch(stream);
    }
    if (NULL == batch) {
        return NULL;
    }
    tri_record_header_t *record = (void *) ((char *) tri_op_record(batch) + batch->length);
    tri_clear_padding((char *) record, length);
    *record = (tri_record_header_t){.length = (uint32_t) size, .kind = (uint8_t) kind};
    set_length(batch, batch->length + length);
    stream->backlog_bytes += (uint32_t) length;
    return record + 1;
}

enum {
    /* This much either way, so that one or two late bursts turn holding off. */
    BALANCE_LIMIT_US = 1500,
    /* To set the service thread's timer and have it expire. Bursts that come close share that. */
    TIMER_COST_NS = 10000,
};

bool tri_burst_is_alive(tri_stream_t *stream, uint64_t gap_us)
{
    const uint32_t now_us = tri_burst_clock_us();

    if (now_us - stream->burst_time_us > gap_us * (1 + stream->held / 64)) {
        return false;
    }
    stream->burst_time_us = now_us;
    return true;
}

/* The held messages need one packet between them. */
static int64_t time_saved_us(tri_context_t *context, int64_t held, uint32_t now_us)
{
    const size_t since_us = tri_min(now_us - context->last_burst_us, TRI_HOLD_LIMIT_US);
    const int64_t timer_ns = (int64_t) (TIMER_COST_NS * since_us / TRI_HOLD_LIMIT_US);

    context->last_burst_us = now_us;
    return ((held - 1) * context->packet_cost_ns - timer_ns) / (int64_t) TRI_NS_PER_US;
}

void tri_burst_weigh(tri_stream_t *stream, uint32_t now_us)
{
    tri_context_t *context = stream->context;
    const size_t gap_us = context->module->component->settings.coalesce_gap_us;
    const int64_t held = stream->held;

    stream->held = 0;
    if (gap_us >= TRI_HOLD_LIMIT_US) {
        return;
    }
    /* A sender may take half a gap to come back, for instance to post to its other peers. */
    const size_t waited_us = tri_min(now_us - stream->burst_time_us, TRI_HOLD_LIMIT_US);
    const int64_t lost_us = (int64_t) (waited_us - tri_min(waited_us, gap_us / 2));
    const int64_t saved_us = time_saved_us(context, held, now_us);
    int64_t balance = stream->hold_balance_us + saved_us - lost_us;

    if (tri_burst_holding_pays(stream) && lost_us > saved_us && lost_us > 0) {
        context->counters.late_bursts++;
    }
    if (balance > BALANCE_LIMIT_US) {
        balance = BALANCE_LIMIT_US;
    } else if (balance < -BALANCE_LIMIT_US) {
        balance = -BALANCE_LIMIT_US;
    }
    stream->hold_balance_us = (int16_t) balance;
}
