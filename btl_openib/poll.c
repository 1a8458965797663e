/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading completions. */
#include <sched.h>

#include "credits.h"
#include "eager_rdma.h"

enum { POLL_BATCH = 16, REFILL_SHARE = 4, POLLS_BEFORE_YIELD = 32 };

/* Stands for a completion that the driver has not given. The core knows of the failure already. */
static const struct ibv_wc leftover = {.status = IBV_WC_WR_FLUSH_ERR};

/* The others say that a request was wrong, and would say so again. */
static tri_ib_fault_t fault_of_status(const tri_ib_module_t *module, enum ibv_wc_status status)
{
    const bool is_of_path = IBV_WC_WR_FLUSH_ERR == status || IBV_WC_RETRY_EXC_ERR == status
                            || IBV_WC_RESP_TIMEOUT_ERR == status || IBV_WC_REM_ABORT_ERR == status
                            || IBV_WC_GENERAL_ERR == status || IBV_WC_FATAL_ERR == status
                            || tri_ib_siw_has_lost_socket(module, status);

    return is_of_path ? TRI_IB_FAULT_OF_PATH : TRI_IB_FAULT_LASTING;
}

/* Takes the QP down after a failed completion. The connection fails at once only if work was lost,
 * which is not so for a credit update or for a packet that the peer has acknowledged. */
static TRI_COLD void qp_fail_completion(tri_ib_qp_t *qp, const char *what,
                                        const struct ibv_wc *completion)
{
    const bool is_inline = TRI_IB_INLINE == completion->wr_id % TRI_IB_WR_KINDS;

    /* The RTR message can fail while its QP is still in the event queue. */
    tri_ib_events_drain(qp->context, false);
    /* Deliver the fragments that landed before the failure. They may acknowledge our packets. */
    if (NULL != qp->ring) {
        (void) tri_ib_ring_read(qp->ring);
    }
    tri_ib_qp_abort(qp, fault_of_status(qp->module, completion->status), what,
                    IBV_WC_WR_FLUSH_ERR == completion->status
                        ? "the connection ended"
                        : ibv_wc_status_str(completion->status));
    if (NULL == qp->link) {
        return;
    }
    if (is_inline && TRI_IB_FAULT_OF_PATH == qp->fault) {
        tri_link_lost_packets(qp->link, tri_ib_failure_of(qp));
    } else {
        tri_ib_qp_report(qp);
    }
}

TRI_INLINE void qp_retire_slots(tri_ib_qp_t *qp, size_t slots, const struct ibv_wc *completion,
                                const char *what)
{
    qp->queued -= (uint32_t) slots;
    qp->group->sends -= slots;
    if (tri_unlikely(IBV_WC_SUCCESS != completion->status) && &leftover != completion) {
        qp_fail_completion(qp, what, completion);
    }
}

TRI_INLINE void complete_op(tri_request_t *op, const struct ibv_wc *completion)
{
    tri_request_complete(op,
                         IBV_WC_SUCCESS == completion->status ? OPAL_SUCCESS : OPAL_ERR_UNREACH);
}

TRI_INLINE void complete_send(tri_ib_context_t *context, tri_ib_buffer_t *buffer,
                              const struct ibv_wc *completion)
{
    tri_ib_qp_t *qp = buffer->qp;
    tri_ib_lane_t *lane = &context->lanes[qp->lane];

    qp_retire_slots(qp, buffer->retires, completion, "a send");
    tri_linked_list_remove(&qp->buffers, &buffer->in_posted);
    buffer->next = lane->free_buffers;
    lane->free_buffers = buffer;
    if (NULL != buffer->op) {
        complete_op(buffer->op, completion);
    }
}

TRI_INLINE void complete_transfer(tri_ib_qp_t *qp, tri_request_t *op,
                                  const struct ibv_wc *completion)
{
    tri_linked_list_remove(&qp->transfers, tri_ib_transfer_node(op));
    qp_retire_slots(qp, op->scratch[0], completion, tri_request_name(op));
    complete_op(op, completion);
}

TRI_INLINE tri_request_t *transfer_of(tri_list_node_t *node)
{
    return tri_container_of(node, tri_request_t, scratch[1]);
}

static bool is_unflushed_put(tri_list_node_t *node)
{
    return NULL != node && 0 == transfer_of(node)->scratch[0];
}

/* A read or an atomic also completes the puts just before it, in their order. */
TRI_INLINE void complete_transfer_and_puts(tri_request_t *op, const struct ibv_wc *completion)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(op->link);
    tri_list_node_t *node = tri_ib_transfer_node(op);

    while (is_unflushed_put(node->previous)) {
        node = node->previous;
    }
    for (tri_list_node_t *next; op != transfer_of(node); node = next) {
        next = node->next;
        complete_transfer(qp, transfer_of(node), completion);
    }
    complete_transfer(qp, op, completion);
}

void tri_ib_qp_fail_unflushed_puts(tri_ib_qp_t *qp)
{
    qp->unflushed_writes = 0;
    if (is_unflushed_put(qp->transfers.last)) {
        complete_transfer_and_puts(transfer_of(qp->transfers.last), &leftover);
    }
}

void tri_ib_qp_fail_leftovers(tri_ib_qp_t *qp)
{
    qp->unflushed_writes = 0;
    while (NULL != qp->transfers.first) {
        complete_transfer(qp, transfer_of(qp->transfers.first), &leftover);
    }
    while (NULL != qp->buffers.first) {
        complete_send(qp->context, tri_container_of(qp->buffers.first, tri_ib_buffer_t, in_posted),
                      &leftover);
    }
}

/* A packet can arrive while its QP is still in the event queue. */
static TRI_NOINLINE tri_ib_qp_t *look_up_source(tri_ib_context_t *context, uint32_t qp_number)
{
    tri_map_node_t *node = tri_map_find(&context->qps_by_number, qp_number);

    if (NULL == node) {
        tri_ib_events_drain(context, false);
        node = tri_map_find(&context->qps_by_number, qp_number);
    }
    context->last_source = NULL != node ? tri_container_of(node, tri_ib_qp_t, by_number) : NULL;
    return context->last_source;
}

/* Fails the connection. If the packet were only dropped, the peer would wait for ever. */
static TRI_COLD void fail_for_short_packet(tri_ib_qp_t *qp, size_t length)
{
    qp->context->core.counters.packets_dropped++;
    tri_ib_qp_abort(qp, TRI_IB_FAULT_LASTING, "a receive",
                    "the packet is too short for its header");
    tri_link_failed(qp->link, "it sent a packet of %zu bytes, which is too short for a header",
                    length);
}

TRI_INLINE void qp_receive_packet(tri_ib_context_t *context, tri_ib_qp_t *qp, char *data,
                                  size_t length)
{
    const tri_ib_credit_header_t *header = (const tri_ib_credit_header_t *) data;

    if (NULL != qp->ring) {
        (void) tri_ib_ring_read(qp->ring);
    }
    qp->rx.consumed++;
    if (tri_unlikely(length < sizeof(*header))) {
        fail_for_short_packet(qp, length);
        return;
    }
    qp->rtr_is_done = true;
    tri_ib_credits_note_packet(qp, header);
    if (0 != qp->module->max_rings && TRI_LANE_MESSAGES == qp->lane
        && tri_ib_fits_frag(qp->module, length - sizeof(*header))) {
        tri_ib_ring_consider(qp);
    }
    tri_packet_arrived(&context->core, qp->lane, data + sizeof(*header), length - sizeof(*header));
}

TRI_INLINE void complete_receive(tri_ib_context_t *context, tri_ib_cq_group_t *group,
                                 tri_ib_buffer_t *buffer, const struct ibv_wc *completion)
{
    tri_ib_qp_t *qp = context->last_source;

    if (tri_unlikely(NULL == qp || qp->by_number.key != completion->qp_num)) {
        qp = look_up_source(context, completion->qp_num);
    }
    if (tri_likely(NULL != qp && IBV_WC_SUCCESS == completion->status)) {
        qp_receive_packet(context, qp, buffer->data, completion->byte_len);
    } else if (NULL != qp && IBV_WC_WR_FLUSH_ERR != completion->status) {
        qp_fail_completion(qp, "a receive", completion);
    }

    if (NULL != group->srq) {
        buffer->next = group->unposted;
        group->unposted = buffer;
        group->unposted_count++;
    } else if (NULL != qp && IBV_WC_SUCCESS == completion->status) {
        buffer->next = qp->unposted;
        qp->unposted = buffer;
    }
}

TRI_INLINE void complete_inline(tri_ib_qp_t *qp, uint32_t count, const struct ibv_wc *completion)
{
    if (tri_likely(TRI_IB_RECALL != count)) {
        qp_retire_slots(qp, count, completion, "a send");
        return;
    }
    qp_retire_slots(qp, qp->rx.recall_slots, completion, "a recall of credits");
    tri_ib_credits_end_recall(qp);
}

/* Takes the QP down, and leaves its requests to tri_ib_qp_fail_leftovers. */
static TRI_COLD void fail_qp_of_completion(tri_ib_context_t *context,
                                           const struct ibv_wc *completion)
{
    const bool is_transfer = TRI_IB_RDMA == completion->wr_id % TRI_IB_WR_KINDS;
    tri_ib_qp_t *qp = look_up_source(context, completion->qp_num);

    if (NULL != qp) {
        qp_fail_completion(qp, is_transfer ? "a put or get" : "a send", completion);
    }
}

TRI_INLINE void completion_dispatch(tri_ib_context_t *context, tri_ib_cq_group_t *group,
                                    const struct ibv_wc *completion)
{
    const tri_ib_wr_kind_t kind = completion->wr_id % TRI_IB_WR_KINDS;
    const uintptr_t object = (uintptr_t) completion->wr_id - kind;

    if (TRI_IB_RECEIVE == kind) {
        complete_receive(context, group, (tri_ib_buffer_t *) object, completion);
    } else if (tri_unlikely(IBV_WC_SUCCESS != completion->status)
               && tri_ib_siw_flushes_wrongly(context->module)) {
        fail_qp_of_completion(context, completion);
    } else if (TRI_IB_SEND == kind) {
        complete_send(context, (tri_ib_buffer_t *) object, completion);
    } else if (TRI_IB_INLINE == kind) {
        complete_inline((tri_ib_qp_t *) (object - object % TRI_IB_QP_ALIGN),
                        tri_ib_retires_of(object), completion);
    } else {
        complete_transfer_and_puts((tri_request_t *) object, completion);
    }
}

/* Returns whether the QP needs nothing more for now. */
static bool qp_serve_pending(tri_ib_qp_t *qp)
{
    if (qp->is_dead) {
        return true;
    }
    if (qp->awaits_rtr_readback && !tri_ib_qp_poll_rtr(qp)) {
        return false;
    }
    return tri_ib_flush_puts(qp) && (qp->is_dead || tri_ib_credits_renew(qp));
}

static TRI_NOINLINE void serve_pending(tri_ib_context_t *context)
{
    tri_ib_qp_t *qp = context->pending;

    context->pending = NULL;
    for (tri_ib_qp_t *next; NULL != qp; qp = next) {
        next = qp->next_pending;
        qp->is_pending = false;
        if (!qp_serve_pending(qp)) {
            tri_ib_qp_set_pending(qp);
        }
    }
}

/* A software device moves its data in kernel threads, which compete with us for the core. */
static TRI_NOINLINE void poll_yield_if_idle(tri_ib_context_t *context, int events)
{
    context->empty_polls = 0 == events ? context->empty_polls + 1 : 0;
    if (context->empty_polls >= POLLS_BEFORE_YIELD) {
        context->empty_polls = 0;
        if (NULL != atomic_load_explicit(&context->qp_in_connect, memory_order_relaxed)) {
            tri_ib_siw_check_blocked_connect(context);
        }
        (void) sched_yield();
    }
}

int tri_ib_poll(tri_worker_t *core)
{
    tri_ib_context_t *context = tri_ib_context_of(core);
    struct ibv_wc completions[POLL_BATCH];
    int events = 0;

    for (tri_ib_cq_group_t *group = atomic_load(&context->cq_groups); NULL != group;
         group = group->next) {
        tri_ib_queues_enter(context);
        const int count = tri_ib_cq_poll(&group->cq, POLL_BATCH, completions);
        tri_ib_queues_leave(context);

        for (int i = 0; i < count; i++, events++) {
            completion_dispatch(context, group, &completions[i]);
        }
        if (tri_unlikely(count < 0)) {
            tri_worker_fail(core, "reading completions failed");
        }
        /* Renewing credits refills the SRQ too. This is for peers that have no reserve in it. */
        if (group->unposted_count
            > atomic_load_explicit(&group->shared_depth, memory_order_relaxed) / REFILL_SHARE) {
            (void) tri_ib_srq_refill(context, group);
        }
    }
    /* The event queue may hold a QP that is down, so poll every ring for its last fragments
     * first. The load is relaxed, because the queue is read under the setup lock. */
    const bool has_events = atomic_load_explicit(&context->has_events, memory_order_relaxed);
    if (0 != context->rings.count) {
        context->polls++;
        events += tri_ib_rings_poll(context, has_events);
    }
    if (NULL != context->pending) {
        serve_pending(context);
    }
    const int traffic = events;
    if (tri_unlikely(has_events)) {
        events += tri_ib_events_drain(context, 0 == traffic);
    }
    /* A released QP stays in the event queue for as long as its connect blocks. */
    if (context->module->is_software) {
        poll_yield_if_idle(context, traffic);
    }
    return events;
}

static tri_status_t request_notification(tri_ib_context_t *context, const tri_ib_cq_group_t *group)
{
    tri_ib_queues_enter(context);
    const int error = ibv_req_notify_cq(group->cq.handle, 0);
    tri_ib_queues_leave(context);
    return 0 == error ? TRI_OK : TRI_FAILED;
}

int tri_ib_arm(tri_worker_t *core)
{
    tri_ib_context_t *context = tri_ib_context_of(core);
    bool is_ready = !atomic_load(&context->has_events);
    struct ibv_cq *cq;
    void *notified;

    /* A pending QP needs polling, because credit updates are RDMA writes and raise no event. */
    if (NULL == context->completions || NULL != context->pending) {
        return TRI_ARM_UNABLE;
    }
    while (0 == ibv_get_cq_event(context->completions, &cq, &notified)) {
        ibv_ack_cq_events(cq, 1);
        ((tri_ib_cq_group_t *) notified)->is_armed = false;
    }
    /* A completion from before the CQ was armed raises no event, so the caller must poll once
     * more. */
    for (tri_ib_cq_group_t *group = atomic_load(&context->cq_groups); NULL != group;
         group = group->next) {
        if (!group->is_armed && TRI_OK != request_notification(context, group)) {
            return TRI_ARM_UNABLE;
        }
        if (!group->is_armed) {
            is_ready = false;
        }
        group->is_armed = true;
    }
    return is_ready ? context->completions->fd : TRI_ARM_BUSY;
}
