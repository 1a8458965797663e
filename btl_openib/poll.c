/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading completions. */
#include <sched.h>

#include "post.h"
#include "ring.h"

enum { POLL_BATCH = 16, REFILL_SHARE = 4, POLLS_BEFORE_YIELD = 32 };

/* A lost grant, or a packet that the peer has confirmed, fails no work. */
static TRI_COLD void fail(tri_ib_link_t *link, const char *what, const struct ibv_wc *completion)
{
    const bool is_inline = TRI_IB_INLINE == completion->wr_id % TRI_IB_REQUEST_KINDS;

    /* The event thread's first write can fail before its link has been collected. */
    tri_ib_collect_news(link->context, false);
    /* Frames that landed before the failure are still due, and may confirm our work. */
    if (NULL != link->ring) {
        (void) tri_ib_ring_read(link->ring);
    }
    tri_ib_link_broke(link, what,
                      IBV_WC_WR_FLUSH_ERR == completion->status
                          ? "the connection ended"
                          : ibv_wc_status_str(completion->status));
    if (NULL != link->conn && (!is_inline || link->conn->sent != link->conn->confirmed)) {
        tri_conn_fail(link->conn, "%s", tri_ib_failure_of(link));
    }
}

TRI_INLINE void retire(tri_ib_link_t *link, size_t slots, const struct ibv_wc *completion,
                       const char *what)
{
    link->queued -= (uint32_t) slots;
    link->shard->sends -= slots;
    if (tri_unlikely(IBV_WC_SUCCESS != completion->status)) {
        fail(link, what, completion);
    }
}

TRI_INLINE void complete_op(tri_op_t *op, const struct ibv_wc *completion)
{
    tri_op_complete(op, IBV_WC_SUCCESS == completion->status ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
}

TRI_INLINE void complete_send(tri_ib_context_t *context, tri_ib_buffer_t *buffer,
                              const struct ibv_wc *completion)
{
    tri_ib_link_t *link = buffer->link;
    tri_ib_lane_t *lane = &context->lanes[link->lane];

    retire(link, buffer->retires, completion, "a send");
    link->buffers--;
    buffer->next = lane->free_buffers;
    lane->free_buffers = buffer;
    if (NULL != buffer->op) {
        complete_op(buffer->op, completion);
    }
}

/* A packet can arrive before we have collected its link. */
static TRI_NOINLINE tri_ib_link_t *look_up_source(tri_ib_context_t *context, uint32_t qp_number)
{
    tri_map_node_t *node = tri_map_find(&context->links_by_qp, qp_number);

    if (NULL == node) {
        tri_ib_collect_news(context, false);
        node = tri_map_find(&context->links_by_qp, qp_number);
    }
    context->last_source = NULL != node ? tri_container_of(node, tri_ib_link_t, by_qp) : NULL;
    return context->last_source;
}

static void note_wanted(tri_ib_link_t *link, uint32_t wanted)
{
    /* Never behind what has been consumed, or it would in time wrap around and look new. */
    if (tri_offset_after(wanted, link->wanted)) {
        link->wanted = wanted;
    }
    if (tri_offset_after(link->consumed, link->wanted)) {
        link->wanted = link->consumed;
    }
    tri_ib_touch(link);
}

static TRI_NOINLINE void note_bulk_request(tri_ib_link_t *link, const tri_credit_request_t *request)
{
    tri_ib_collect_news(link->context, false);

    const tri_conn_t *conn = tri_conn_messages(link->conn)->other_lane;
    tri_ib_link_t *bulk = NULL != conn ? tri_ib_link_of(conn) : NULL;
    if (NULL != bulk && bulk->grants) {
        note_wanted(bulk, request->bulk_wanted);
    }
}

/* It comes from a connected peer, which would wait for ever for what it meant to send. */
static TRI_COLD void fail_for_short_packet(tri_ib_link_t *link, size_t length)
{
    link->context->core.counters.packets_dropped++;
    tri_ib_link_broke(link, "a receive", "the packet is too short for its header");
    tri_conn_fail(link->conn, "it sent a packet of %zu bytes, which is too short for a header",
                  length);
}

TRI_INLINE void take_packet(tri_ib_context_t *context, tri_ib_link_t *link, char *data,
                            size_t length)
{
    const tri_credit_header_t *header = (const tri_credit_header_t *) data;

    if (NULL != link->ring) {
        (void) tri_ib_ring_read(link->ring);
    }
    link->consumed++;
    if (tri_unlikely(length < sizeof(*header))) {
        fail_for_short_packet(link, length);
        return;
    }
    link->is_open = true;
    tri_ib_note_granted(link, header->granted);
    if (link->grants) {
        note_wanted(link, header->wanted);
    }
    if (0 != link->module->max_rings && TRI_LANE_MESSAGES == link->lane
        && tri_ib_fits_frame(link->module, length - sizeof(*header))) {
        tri_ib_ring_consider(link);
    }
    if (tri_unlikely(sizeof(tri_credit_request_t) == length)) {
        note_bulk_request(link, (const tri_credit_request_t *) data);
    } else {
        tri_packet_arrived(&context->core, link->lane, data + sizeof(*header),
                           length - sizeof(*header));
    }
}

TRI_INLINE void complete_receive(tri_ib_context_t *context, tri_ib_shard_t *shard,
                                 tri_ib_buffer_t *buffer, const struct ibv_wc *completion)
{
    tri_ib_link_t *link = context->last_source;

    if (tri_unlikely(NULL == link || link->by_qp.key != completion->qp_num)) {
        link = look_up_source(context, completion->qp_num);
    }
    if (tri_likely(NULL != link && IBV_WC_SUCCESS == completion->status)) {
        take_packet(context, link, buffer->data, completion->byte_len);
    } else if (NULL != link && IBV_WC_WR_FLUSH_ERR != completion->status) {
        fail(link, "a receive", completion);
    }

    if (NULL != shard->srq) {
        buffer->next = shard->unposted;
        shard->unposted = buffer;
        shard->unposted_count++;
    } else if (NULL != link && IBV_WC_SUCCESS == completion->status) {
        buffer->next = link->unposted;
        link->unposted = buffer;
    }
}

/* In batches, at a low watermark; but at once where the receives must be granted again. */
static void refill(tri_ib_context_t *context, tri_ib_shard_t *shard)
{
    const size_t depth = atomic_load_explicit(&shard->shared_depth, memory_order_relaxed);

    if (context->module->limits.retries_unready && shard->unposted_count < depth / REFILL_SHARE) {
        return;
    }
    tri_ib_driver_enter(context->module);
    const int error = tri_ib_post_receives(shard->srq, NULL, &shard->unposted,
                                           tri_ib_buffer_size(context, shard->lane));
    tri_ib_driver_leave(context->module);
    if (0 == error) {
        shard->unposted_count = 0;
    } else if (tri_ib_is_temporary(error)) {
        context->core.counters.retries++;
    } else {
        tri_context_fail(&context->core, "posting a receive failed: %s", strerror(error));
    }
}

TRI_INLINE void dispatch(tri_ib_context_t *context, tri_ib_shard_t *shard,
                         const struct ibv_wc *completion)
{
    const tri_ib_request_t kind = completion->wr_id % TRI_IB_REQUEST_KINDS;
    const uintptr_t object = (uintptr_t) completion->wr_id - kind;

    if (TRI_IB_RECEIVE == kind) {
        complete_receive(context, shard, (tri_ib_buffer_t *) object, completion);
    } else if (TRI_IB_SEND == kind) {
        complete_send(context, (tri_ib_buffer_t *) object, completion);
    } else if (TRI_IB_INLINE == kind) {
        retire((tri_ib_link_t *) (object - object % TRI_IB_LINK_ALIGN), tri_ib_retires_of(object),
               completion, "a send");
    } else {
        tri_op_t *op = (tri_op_t *) object;
        retire(tri_ib_link_of(op->conn), op->scratch[0], completion, tri_op_name(op));
        complete_op(op, completion);
    }
}

/* A software device moves its data in kernel threads, which compete with us for the core. */
static TRI_NOINLINE void make_way(tri_ib_context_t *context, int events)
{
    context->empty_polls = 0 == events ? context->empty_polls + 1 : 0;
    if (context->empty_polls >= POLLS_BEFORE_YIELD) {
        context->empty_polls = 0;
        if (NULL != atomic_load_explicit(&context->link_in_connect, memory_order_relaxed)) {
            tri_ib_check_blocked_connect(context);
        }
        (void) sched_yield();
    }
}

int tri_ib_poll(tri_context_t *core)
{
    tri_ib_context_t *context = tri_ib_context_of(core);
    struct ibv_wc completions[POLL_BATCH];
    int events = 0;

    for (tri_ib_shard_t *shard = atomic_load(&context->shards); NULL != shard;
         shard = shard->next) {
        tri_ib_driver_enter(context->module);
        const int count = ibv_poll_cq(shard->cq, POLL_BATCH, completions);
        tri_ib_driver_leave(context->module);

        for (int i = 0; i < count; i++, events++) {
            dispatch(context, shard, &completions[i]);
        }
        if (tri_unlikely(count < 0)) {
            tri_context_fail(core, "reading completions failed");
        }
        if (NULL != shard->unposted) {
            refill(context, shard);
        }
    }
    /* The news may be of a lost link, whose last frames must come first. */
    const bool has_news = atomic_load_explicit(&context->has_news, memory_order_relaxed);
    if (0 != context->rings.count) {
        events += tri_ib_rings_poll(context, has_news);
    }
    if (NULL != context->touched) {
        tri_ib_serve_touched(context);
    }
    if (tri_unlikely(has_news)) {
        events += tri_ib_collect_news(context, 0 == events);
    }
    if (context->module->is_software) {
        make_way(context, events);
    }
    return events;
}

static bool request_notification(const tri_ib_context_t *context, const tri_ib_shard_t *shard)
{
    tri_ib_driver_enter(context->module);
    const int error = ibv_req_notify_cq(shard->cq, 0);
    tri_ib_driver_leave(context->module);
    return 0 == error;
}

int tri_ib_arm(tri_context_t *core)
{
    tri_ib_context_t *context = tri_ib_context_of(core);
    bool is_ready = !atomic_load(&context->has_news);
    struct ibv_cq *cq;
    void *notified;

    /* Grants are written to memory, which raises no event. */
    if (NULL == context->completions || NULL != context->touched) {
        return TRI_ARM_UNABLE;
    }
    while (0 == ibv_get_cq_event(context->completions, &cq, &notified)) {
        ibv_ack_cq_events(cq, 1);
        ((tri_ib_shard_t *) notified)->is_armed = false;
    }
    /* What completed before a queue was armed raises none either, and needs one more poll. */
    for (tri_ib_shard_t *shard = atomic_load(&context->shards); NULL != shard;
         shard = shard->next) {
        if (!shard->is_armed && !request_notification(context, shard)) {
            return TRI_ARM_UNABLE;
        }
        is_ready &= shard->is_armed;
        shard->is_armed = true;
    }
    return is_ready ? context->completions->fd : TRI_ARM_BUSY;
}
