/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting a stream's backlog and its acks, and taking the completions. */
#include "recovery.h"
#include "reorder.h"
#include "rma.h"

enum {
    PUT_RUN_MAX = 64,
    /* A burst that is not being held is weighed at this length, if it has not ended by then. */
    UNHELD_RUN_MAX = 256,
    /* A post that took longer copied much data, or lost the processor. */
    PACKET_COST_MAX_NS = 5000,
};

tri_op_t *tri_backlog_take_head(tri_stream_t *stream)
{
    tri_op_t *op = tri_queue_pop(&stream->backlog);
    stream->backlog_bytes -= op->length;
    return op;
}

/* Decides what the peer must confirm before the operation completes, and asks for it. */
static void set_completion_point(tri_stream_t *stream, tri_op_t *op)
{
    const tri_module_t *module = stream->context->module;
    const uint32_t end = stream->sent + (uint32_t) tri_op_packet_length(op);

    /* Behind RDMA the path may be full whatever the window says. */
    op->is_behind_rdma = op->ends_request && 0 != stream->rdma_in_flight;
    op->posted_at = stream->context->polls;
    op->complete_at = op->is_behind_rdma ? end : end - (uint32_t) module->handover_window;
    if (!module->caps.buffers_sends) {
        op->ends_request = false;
    } else if (tri_offset_after(op->complete_at, stream->ack_wanted)) {
        stream->ack_wanted = op->complete_at;
    }
}

static tri_status_t post_send(tri_stream_t *stream, tri_op_t *op)
{
    op->request.link = &stream->link;
    op->request.kind = TRI_REQUEST_SEND;
    op->request.is_last = stream->sent_disconnect || TRI_STREAM_READY != stream->state;

    const tri_status_t status = stream->context->module->transport->send(&stream->link,
                                                                         &op->request);
    if (TRI_OK == status) {
        stream->posted++;
    }
    return status;
}

static tri_status_t send_op(tri_stream_t *stream, tri_op_t *op)
{
    const bool resumes = stream->context->module->resumes;

    if (resumes && TRI_OK != tri_resend_reserve_op(stream, op)) {
        return TRI_AGAIN;
    }
    tri_op_list_pieces(op);
    tri_packet_set_header(stream, tri_op_packet(op), tri_op_packet_length(op));

    const tri_status_t status = post_send(stream, op);
    if (resumes && TRI_OK == status) {
        tri_resend_commit_op(stream, op);
    }
    return tri_packet_posted(stream, tri_op_packet_length(op), status);
}

/* It is neither counted as a packet nor kept. */
static tri_status_t send_unnumbered_op(tri_stream_t *stream, tri_op_t *op)
{
    tri_op_list_pieces(op);
    tri_packet_set_header(stream, tri_op_packet(op), 0);
    return post_send(stream, op);
}

/* The stream may have had no link, and so no token, when the copy was made. */
static TRI_NOINLINE tri_status_t post_copy(tri_stream_t *stream)
{
    tri_packet_copy_t *copy = tri_packet_copy_of(stream->backlog.head);

    copy->header.token = stream->token ^ copy->relay_tag;
    const tri_status_t status = post_send(stream, &copy->op);
    if (TRI_OK == status) {
        (void) tri_backlog_take_head(stream);
        copy->is_posted = true;
        tri_linked_list_append(&stream->context->posted_copies, &copy->in_posted);
        tri_stream_watch(stream);
    }
    return status;
}

/* Whether the operation's request would stay open until the peer has polled. */
static bool would_wait_for_peer(const tri_stream_t *stream, const tri_op_t *op)
{
    const tri_module_t *module = stream->context->module;
    const size_t length = tri_op_packet_length(op);

    if (!module->caps.buffers_sends || !op->ends_request) {
        return false;
    }
    return 0 != stream->rdma_in_flight
           || stream->sent - stream->acked + length > module->handover_window
           || (0 != module->caps.rendezvous_size && length > module->caps.rendezvous_size);
}

/* The service thread cannot end an epoch or make room, so a send that may wait for either is not
 * buffered. */
static bool may_buffer(const tri_stream_t *stream)
{
    return !tri_stream_set(stream)->has_drain && TRI_PLACE_WAITING != tri_stream_set(stream)->place;
}

static tri_status_t post_packet(tri_stream_t *stream)
{
    tri_batch_gather(stream);
    if (would_wait_for_peer(stream, stream->backlog.head) && may_buffer(stream)) {
        tri_buffer_first(stream);
    }
    if (tri_unlikely(NULL == stream->backlog.head->request.mr
                     && stream->context->module->caps.needs_registered_buffers)
        && !tri_batch_register_head(stream)) {
        return TRI_AGAIN;
    }

    tri_op_t *op = stream->backlog.head;
    const bool inject = 1 == op->des.des_segment_count
                        && tri_op_packet_length(op) <= tri_stream_inject_limit(stream);
    const bool ends_request = op->ends_request;
    if (!inject) {
        set_completion_point(stream, op);
    }

    const tri_status_t status = inject ? tri_op_inject(stream, op) : send_op(stream, op);
    if (TRI_OK == status) {
        tri_backlog_take_head(stream);
        if (inject) {
            tri_op_finish(stream->context, op, OPAL_SUCCESS);
        } else if (op->length > TRI_LARGE_PACKET_MIN) {
            tri_buffer_note_large_packet(stream, tri_op_packet_length(op));
        }
    } else if (TRI_AGAIN == status) {
        /* It may yet be buffered. */
        op->ends_request = ends_request;
    }
    return status;
}

/* Links the transfers of the run of puts that starts here, and returns their number. */
static size_t link_puts(tri_op_t *first)
{
    size_t count = 1;

    for (tri_op_t *op = first;
         NULL != op->next && TRI_OP_PUT == op->next->kind && count < PUT_RUN_MAX; op = op->next) {
        tri_rma_of(op)->transfer.next = &tri_rma_of(op->next)->transfer;
        count++;
    }
    return count;
}

static tri_status_t post_rma(tri_stream_t *stream)
{
    const tri_transport_t *transport = stream->context->module->transport;
    tri_op_t *op = stream->backlog.head;
    tri_rma_t *rma = tri_rma_of(op);
    size_t count = 1;
    tri_status_t status;

    if (TRI_OP_PUT == op->kind) {
        count = link_puts(op);
        status = transport->put(&stream->link, &rma->transfer, &count);
    } else if (TRI_OP_GET == op->kind) {
        status = transport->get(&stream->link, &rma->transfer);
    } else {
        status = transport->atomic(&stream->link, &rma->transfer, tri_rma_step(rma));
    }
    if (TRI_AGAIN == status) {
        stream->context->counters.retries++;
    }
    if (TRI_OK != status) {
        return status;
    }

    tri_queue_t coalesced = {NULL, NULL};
    while (--count > 0) {
        tri_queue_push(&coalesced, tri_backlog_take_head(stream));
    }
    op = tri_backlog_take_head(stream);
    op->coalesced = coalesced;
    stream->posted++;
    stream->has_posted_rma = true;
    tri_stream_watch(stream);
    tri_stream_note_use(stream);
    if (TRI_OP_PUT == op->kind) {
        stream->rdma_in_flight++;
    }
    return TRI_OK;
}

/* Puts, gets and atomics need no credit, and must not wait for the peer to give one to a packet. */
static bool rma_may_pass(const tri_stream_t *stream)
{
    return stream->context->module->caps.needs_credits && TRI_STREAM_READY == stream->state
           && 0 == stream->posted && !tri_op_is_rma(stream->backlog.head)
           && !tri_backlog_has_copies(stream) && !tri_stream_is_flow_limited(stream);
}

/* Returns whether any have been moved. */
static bool move_rma_ahead(tri_stream_t *stream)
{
    if (!rma_may_pass(stream)) {
        return false;
    }
    const tri_queue_t taken = tri_backlog_take_all(stream, tri_op_is_rma);

    tri_backlog_prepend(stream, taken);
    return !tri_queue_is_empty(&taken);
}

static void post_backlog(tri_stream_t *stream)
{
    while (TRI_STREAM_READY == stream->state && !tri_queue_is_empty(&stream->backlog)) {
        const tri_op_t *op = stream->backlog.head;
        tri_status_t status;

        if (tri_unlikely(TRI_OP_PACKET_COPY == op->kind)) {
            status = post_copy(stream);
        } else if (tri_stream_is_flow_limited(stream)) {
            /* The peer's ack will activate the stream. */
            break;
        } else {
            status = tri_op_is_rma(op) ? post_rma(stream) : post_packet(stream);
        }
        if (TRI_AGAIN == status && !move_rma_ahead(stream)) {
            tri_stream_activate(stream);
            break;
        }
    }
}

/* The time that a post takes is what each held message saves. */
static void note_packet_cost(tri_stream_t *stream, uint64_t start_ns)
{
    if (tri_queue_is_empty(&stream->backlog)) {
        stream->context->packet_cost_ns = (uint32_t) tri_min(tri_now_ns() - start_ns,
                                                             PACKET_COST_MAX_NS);
    }
}

static void post_burst(tri_stream_t *stream)
{
    const uint64_t start_ns = tri_now_ns();

    if (!tri_queue_is_empty(&stream->backlog)) {
        post_backlog(stream);
        note_packet_cost(stream, start_ns);
    }
    tri_burst_weigh(stream, (uint32_t) (start_ns / TRI_NS_PER_US));
}

/* Beyond the handover window, posted data may lie in the library until somebody polls. */
static bool needs_polling(const tri_stream_t *stream)
{
    const tri_module_t *module = stream->context->module;

    return module->caps.buffers_sends && TRI_STREAM_READY == stream->state
           && stream->sent - stream->acked > module->handover_window;
}

/* Whether there will be room for the backlog only once the receiver has polled. With credits that
 * is so when the transport has finished all that it took. Until then a copy would only slow us. */
static bool backlog_waits_for_peer(const tri_stream_t *stream)
{
    const tri_caps_t *caps = &stream->context->module->caps;

    return caps->buffers_sends
           || (caps->needs_credits && TRI_STREAM_READY == stream->state && 0 == stream->posted);
}

/* What has not left yet must not depend on the sender's next MPI call. */
static void leave_to_service(tri_stream_t *stream)
{
    if (tri_stream_has_unposted(stream) || needs_polling(stream)) {
        if (TRI_PLACE_WAITING != tri_stream_set(stream)->place) {
            tri_stream_watch(stream);
        }
        (void) tri_stream_request_service(stream);
        if (backlog_waits_for_peer(stream) && may_buffer(stream)) {
            tri_buffer_backlog(stream);
        }
    } else if (stream->is_waiting) {
        stream->is_waiting = false;
        stream->context->service.waiting_streams--;
    }
}

/* For a stream that is not ready. */
static TRI_NOINLINE void flush_without_link(tri_stream_t *stream)
{
    if (TRI_STREAM_RECOVERING == stream->state) {
        tri_relay_backlog(stream);
    }
    /* The peer cannot end the epoch without what it has missed. */
    while (TRI_STREAM_DRAINING == stream->state && tri_stream_carries_acks(stream)
           && tri_backlog_has_copies(stream)) {
        if (TRI_AGAIN == post_copy(stream)) {
            tri_stream_activate(stream);
            break;
        }
    }
    if (!tri_stream_has_ended(stream)) {
        return;
    }
    /* Ending the work must wait for the deferred records. */
    if (TRI_CALLER_SERVICE == stream->context->caller) {
        tri_stream_activate(stream);
    } else {
        tri_stream_abandon_work(stream);
    }
}

void tri_backlog_flush(tri_stream_t *stream)
{
    tri_assert_locked(stream->context);
    stream->context->reserved_positions = NULL;
    if (tri_unlikely(TRI_STREAM_IDLE == stream->state)) {
        tri_stream_connect(stream);
    }
    if (tri_unlikely(tri_stream_has_blocked(stream))) {
        tri_reorder_unblock(stream);
    }
    if (0 != stream->held) {
        post_burst(stream);
    } else {
        post_backlog(stream);
    }
    if (tri_unlikely(TRI_STREAM_READY != stream->state)) {
        flush_without_link(stream);
    }
    leave_to_service(stream);
    tri_stream_update_max_inject(stream);
}

void tri_backlog_flush_in_burst(tri_stream_t *stream, uint64_t gap_us)
{
    uint16_t held = 0;

    if (stream->held < UNHELD_RUN_MAX && tri_burst_is_alive(stream, gap_us)) {
        held = (uint16_t) (stream->held + 1);
        stream->held = 0;
    }
    const uint64_t start_ns = tri_now_ns();
    tri_backlog_flush(stream);
    note_packet_cost(stream, start_ns);
    tri_burst_begin(stream);
    stream->held = held;
}

bool tri_backlog_clear(tri_stream_t *stream, bool is_for_rma)
{
    tri_backlog_flush(stream);
    if (!tri_queue_is_empty(&stream->backlog)) {
        return is_for_rma && rma_may_pass(stream);
    }
    return stream->state >= TRI_STREAM_READY
           || tri_recovery_is_relayed(tri_stream_set(stream)->recovery);
}

tri_status_t tri_backlog_post_ahead(tri_stream_t *stream, tri_record_kind_t kind, uint8_t tag,
                                    const void *body, size_t size)
{
    tri_op_t *op = tri_op_take(&stream->context->pools, size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP,
                               TRI_NEED_OPTIONAL);

    if (NULL == op) {
        return TRI_AGAIN;
    }
    op->stream = stream;
    tri_copy(op->segments[0].seg_addr.pval, body, size);
    tri_record_set_header(op, kind, tag);

    const tri_status_t status = tri_record_is_unnumbered(kind) ? send_unnumbered_op(stream, op)
                                                               : send_op(stream, op);
    if (TRI_OK != status) {
        tri_op_release(op);
    }
    return status;
}

tri_queue_t tri_backlog_take_all(tri_stream_t *stream, bool (*is_taken)(const tri_op_t *op))
{
    tri_queue_t all = stream->backlog;
    tri_queue_t taken = {NULL, NULL};

    stream->backlog.head = NULL;
    while (!tri_queue_is_empty(&all)) {
        tri_op_t *op = tri_queue_pop(&all);

        if (is_taken(op)) {
            stream->backlog_bytes -= op->length;
            tri_queue_push(&taken, op);
        } else {
            tri_queue_push(&stream->backlog, op);
        }
    }
    return taken;
}

static bool is_copy(const tri_op_t *op)
{
    return TRI_OP_PACKET_COPY == op->kind;
}

void tri_backlog_drop_copies(tri_stream_t *stream)
{
    tri_queue_t copies = tri_backlog_take_all(stream, is_copy);

    tri_packet_copies_free(&copies);
}

void tri_backlog_prepend(tri_stream_t *stream, tri_queue_t copies)
{
    const tri_queue_t rest = stream->backlog;

    stream->backlog.head = NULL;
    while (!tri_queue_is_empty(&copies)) {
        tri_backlog_push(stream, tri_queue_pop(&copies));
    }
    if (!tri_queue_is_empty(&rest)) {
        tri_queue_append(&stream->backlog, rest.head, rest.tail);
    }
    tri_stream_activate(stream);
}

void tri_backlog_insert_copy(tri_stream_t *stream, tri_op_t *copy)
{
    tri_queue_t copies = {NULL, NULL};

    while (tri_backlog_has_copies(stream)) {
        tri_queue_push(&copies, tri_backlog_take_head(stream));
    }
    tri_queue_push(&copies, copy);
    tri_backlog_prepend(stream, copies);
}

static bool is_any(TRI_UNUSED const tri_op_t *op)
{
    return true;
}

tri_op_t *tri_backlog_withdraw(tri_stream_t *stream, bool is_for_rma)
{
    const tri_queue_t taken = tri_backlog_take_all(stream, is_for_rma ? tri_op_is_rma : is_any);

    tri_assert(NULL == taken.head || taken.head == taken.tail);
    leave_to_service(stream);
    tri_stream_update_max_inject(stream);
    return taken.head;
}

void tri_ack_set_header(const tri_stream_t *stream, tri_packet_header_t *header)
{
    tri_packet_set_header(stream, header, 0);
    header->credit = atomic_load(&tri_stream_proc(stream)->credit);
}

tri_status_t tri_ack_posted(tri_stream_t *stream, tri_status_t status)
{
    if (TRI_OK == status) {
        stream->owes_credit = false;
    }
    return tri_packet_posted(stream, sizeof(tri_packet_header_t), status);
}

/* A bare header. It passes the backlog, or two full peers would wait for each other. */
static TRI_NOINLINE tri_status_t post_ack(tri_stream_t *stream)
{
    tri_context_t *context = stream->context;
    tri_packet_header_t header;

    /* The ack of a disconnect needs a completion, as we may close right after it. */
    if (context->module->caps.inject_size >= sizeof(header) && TRI_STREAM_CLOSED != stream->state) {
        tri_ack_set_header(stream, &header);
        return tri_ack_posted(
            stream, context->module->transport->inject(&stream->link, &header, sizeof(header)));
    }

    tri_op_t *op = tri_op_alloc(&context->pools, 0, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    if (NULL == op) {
        return TRI_AGAIN;
    }
    op->stream = stream;
    op->ends_request = false;
    op->request.iov[0] = (struct iovec){tri_op_packet(op), sizeof(header)};
    op->request.iov_count = 1;
    tri_ack_set_header(stream, tri_op_packet(op));

    const tri_status_t status = post_send(stream, op);
    if (TRI_OK == status) {
        tri_stream_update_max_inject(stream);
    } else {
        tri_op_release(op);
    }
    return tri_ack_posted(stream, status);
}

/* Flushing would connect the stream. */
static bool should_stay_dormant(const tri_stream_t *stream)
{
    return TRI_STREAM_IDLE == stream->state && tri_stream_set(stream)->is_dormant
           && !tri_stream_has_unposted(stream) && !tri_stream_owes_ack(stream);
}

/* Returns whether the stream has been freed. */
static TRI_COLD bool log_and_review(tri_stream_t *stream)
{
    if (stream->needs_log) {
        tri_stream_log(stream);
    }
    return stream->needs_review && tri_set_review(tri_set_of(stream));
}

static void flush_stream(tri_stream_t *stream, tri_flush_t what)
{
    stream->in_burst = false;
    tri_stream_note_use(stream);
    if (TRI_STREAM_READY == stream->state && 0 == stream->held && !stream->is_waiting
        && !tri_stream_has_unposted(stream)) {
        tri_stream_update_max_inject(stream);
    } else if (!should_stay_dormant(stream)) {
        tri_backlog_flush(stream);
    }
    if (tri_unlikely(stream->needs_log || stream->needs_review) && log_and_review(stream)) {
        return;
    }

    const bool owed = tri_stream_owes_ack(stream);
    if (tri_likely(!owed && !tri_stream_should_ack(stream))) {
        return;
    }
    /* The ack waits for a thread in MPI; see TRI_DEFERRED_LIMIT. */
    if (tri_unlikely(tri_deferred_is_full(&stream->context->deferred))) {
        tri_stream_activate(stream);
        return;
    }
    if (TRI_STREAM_RECOVERING == stream->state) {
        tri_relay_ack(stream);
        return;
    }
    /* Its address was not to be had, and it will send nothing more until it hears from us. */
    if (owed && TRI_STREAM_IDLE == stream->state) {
        tri_stream_activate(stream);
    }
    /* A peer that has closed waits for one ack of its disconnect, or for our own disconnect. */
    const bool disconnect_is_posted = stream->sent_disconnect
                                      && !tri_offset_after(stream->ack_wanted, stream->sent);
    const bool reachable = tri_stream_carries_acks(stream)
                           || (stream->can_ack && owed && !disconnect_is_posted);
    if (!reachable) {
        return;
    }
    const bool may_wait = !owed && TRI_FLUSH_URGENT == what;
    if (may_wait || TRI_AGAIN == post_ack(stream)) {
        tri_stream_activate(stream);
    }
}

void tri_backlog_flush_active(tri_context_t *context, tri_flush_t what)
{
    tri_stream_t *stream = context->active;

    context->active = NULL;
    for (tri_stream_t *next; NULL != stream; stream = next) {
        next = stream->next_active;
        stream->is_active = false;
        flush_stream(stream, what);
    }
}

void tri_backlog_finish_acked(tri_stream_t *stream)
{
    while (NULL != stream->last_unacked
           && !tri_offset_after(stream->last_unacked->next->complete_at, stream->acked)) {
        tri_op_finish(stream->context, tri_op_ring_pop(&stream->last_unacked), OPAL_SUCCESS);
    }
}

void tri_request_complete(tri_request_t *request, int status)
{
    tri_op_t *op = tri_container_of(request, tri_op_t, request);
    tri_stream_t *stream = op->stream;

    tri_assert_locked(stream->context);
    tri_assert(stream->posted > 0 && request->link == &stream->link);
    /* A send that ends by the very next poll had no RDMA ahead of it after all. */
    if (op->is_behind_rdma && stream->context->polls - op->posted_at <= 1) {
        op->complete_at -= (uint32_t) stream->context->module->handover_window;
    }
    const bool needs_ack = op->ends_request && tri_offset_after(op->complete_at, stream->acked);

    stream->posted--;
    if (TRI_OP_PUT == op->kind) {
        stream->rdma_in_flight--;
    }
    if (tri_unlikely(TRI_STREAM_RECOVERING == stream->state)) {
        tri_set_request_review(tri_stream_set(stream));
        if (OPAL_SUCCESS != status && tri_recovery_takes_back(op, &status)) {
            return;
        }
    }
    if (tri_unlikely(TRI_OP_ATOMIC == op->kind) && OPAL_SUCCESS == status
        && !tri_atomic_step_done(tri_rma_of(op))) {
        tri_backlog_push(stream, op);
        tri_stream_activate(stream);
    } else if (tri_unlikely(TRI_STREAM_CLOSED == stream->state && !tri_op_is_rma(op))) {
        tri_op_finish(stream->context, op, OPAL_SUCCESS);
    } else if (tri_likely(!needs_ack || OPAL_SUCCESS != status)) {
        tri_op_finish(stream->context, op, status);
    } else if (TRI_STREAM_FAILED == stream->state) {
        tri_op_finish(stream->context, op, OPAL_ERR_UNREACH);
    } else {
        tri_op_ring_push(&stream->last_unacked, op);
    }
    tri_stream_update_max_inject(stream);
}
