/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Credit-based flow control, for receivers that must not be overrun: those on iWARP, and those with
 * a receive queue for each peer. A sender sends only up to its credit limit, and a receiver issues
 * credits only for receives that it has posted.
 *
 * A peer always has its dedicated credits. It gets shared credits, from the SRQ, for packets that
 * it reports as waiting. A new limit travels in the header of a packet going back, or else as a
 * credit update. That is an RDMA write to the peer's control block, which consumes no receive and
 * so needs no credit itself.
 */
#include "qp.h"

enum { SRQ_SHARE = 4 };

static uint32_t later_of(uint32_t a, uint32_t b)
{
    return tri_offset_after(a, b) ? a : b;
}

/* ---- The sender ---- */

bool tri_ib_credits_read_update(tri_ib_qp_t *qp)
{
    uint32_t credit_limit;

    if (!tri_ib_credit_update_read(&qp->ctrl->incoming.receives, &credit_limit)) {
        return false;
    }
    /* Apply each update once. Otherwise an old one would look new after the totals wrap around. */
    if (credit_limit != qp->last_update) {
        qp->last_update = credit_limit;
        qp->allowed = later_of(credit_limit, qp->allowed);
    }
    return true;
}

/* Returns the credit limit to ask for. It never exceeds what we will send, because a shared credit
 * returns to the receiver only when it is used. */
uint32_t tri_ib_credits_wanted(const tri_ib_qp_t *qp)
{
    const size_t waiting = tri_link_waiting_packets(qp->link,
                                                    tri_ib_buffer_size(qp->context, qp->lane));

    return qp->sent + (uint32_t) tri_max(waiting, 1);
}

static bool has_credit(tri_ib_qp_t *qp)
{
    if (!qp->needs_credits || qp->sent != qp->allowed) {
        return true;
    }
    return tri_ib_credits_read_update(qp) && qp->sent != qp->allowed;
}

static unsigned small_send_flags(const tri_ib_qp_t *qp, size_t length)
{
    return length <= qp->module->max_inline ? IBV_SEND_INLINE : 0;
}

/* The bulk lane may have no dedicated credits, so its request travels on the message lane. */
static void request_bulk_credit(tri_ib_qp_t *bulk)
{
    tri_ib_qp_t *qp = tri_ib_qp_of(tri_link_other_lane(bulk->link));

    if (NULL == qp || TRI_OK != tri_ib_can_post(qp, 1, 0) || !has_credit(qp)) {
        return;
    }
    tri_ib_credit_request_t *request = &qp->ctrl->request;
    const bool signalled = tri_ib_must_signal(qp);
    struct ibv_sge piece = {(uintptr_t) request, sizeof(*request), qp->ctrl_mr->lkey};
    struct ibv_send_wr send = {.wr_id = tri_ib_inline_id(qp, signalled),
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = small_send_flags(qp, sizeof(*request))
                                             | (signalled ? IBV_SEND_SIGNALED : 0)};

    *request = (tri_ib_credit_request_t){
        {qp->credit_limit, qp->sent}, tri_ib_credits_wanted(bulk), 0};
    if (TRI_OK == tri_ib_post(qp, &send, tri_ib_retires_of(send.wr_id))) {
        qp->sent++;
        qp->advertised = request->header.credit_limit;
        bulk->asked = request->bulk_wanted;
    }
}

bool tri_ib_find_credit(tri_ib_qp_t *qp)
{
    tri_ib_assert_send_slots(qp);
    if (has_credit(qp)) {
        return true;
    }
    if (TRI_LANE_BULK == qp->lane && !tri_offset_after(qp->asked, qp->sent)) {
        request_bulk_credit(qp);
    }
    return false;
}

/* ---- The receiver ---- */

int tri_ib_credits_write_update(tri_ib_qp_t *qp, uint64_t id, unsigned flags)
{
    tri_ib_credit_update_t *update = &qp->ctrl->outgoing;
    struct ibv_sge piece = {(uintptr_t) update, sizeof(*update), qp->ctrl_mr->lkey};
    struct ibv_send_wr write = {.wr_id = id,
                                .sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = flags | small_send_flags(qp, sizeof(*update)),
                                .wr.rdma = {qp->peer_ctrl, qp->peer_ctrl_key}};
    struct ibv_send_wr *refused;

    *update = (tri_ib_credit_update_t){qp->credit_limit, ~qp->credit_limit};
    return tri_ib_post_send(qp, &write, &refused);
}

static size_t share_of(size_t receives)
{
    return (receives + SRQ_SHARE - 1) / SRQ_SHARE;
}

/* Gives the first few peers without dedicated credits one credit in advance, which saves a lone
 * packet a round trip. Credits cannot be revoked, so this is capped at a quarter of the SRQ. */
static void credits_consider_advance(tri_ib_qp_t *qp, size_t depth)
{
    if (0 == qp->dedicated && 0 != qp->consumed && !qp->has_advance_credit
        && qp->group->advance_credits < depth / SRQ_SHARE) {
        qp->has_advance_credit = true;
        qp->group->advance_credits++;
    }
}

/* Raises the credit limit. Every receive that the QP has consumed must have been posted again. */
static void credits_raise_limit(tri_ib_qp_t *qp)
{
    tri_ib_cq_group_t *group = qp->group;
    const size_t depth = atomic_load(&group->shared_depth);
    const uint32_t base = qp->consumed + qp->dedicated;
    const uint32_t unused_shared = later_of(qp->credit_limit, base) - base;

    credits_consider_advance(qp, depth);
    const size_t needed = tri_max(later_of(qp->wanted, base) - base,
                                  qp->has_advance_credit ? 1 : 0);

    tri_assert(unused_shared <= qp->shared_credits && qp->shared_credits <= group->shared_issued);
    group->shared_issued -= qp->shared_credits - unused_shared;
    /* Give only a share of the free credits, because the peer may leave MPI before it uses them. */
    const size_t limit = tri_min(share_of(depth),
                                 unused_shared + share_of(depth - group->shared_issued));
    qp->shared_credits = (uint32_t) tri_max(unused_shared, tri_min(needed, limit));
    group->shared_issued += qp->shared_credits - unused_shared;
    qp->credit_limit = base + qp->shared_credits;
    tri_assert(group->shared_issued <= depth);
}

/* Sends a credit update if the peer is short of credits. Returns whether the peer has all that it
 * needs for now. An advance credit causes no update; it goes with the next packet. */
static bool credits_advertise(tri_ib_qp_t *qp)
{
    const bool is_short = (0 != qp->dedicated && qp->advertised - qp->consumed <= qp->dedicated / 3)
                          || tri_offset_after(qp->wanted, qp->advertised);

    if (is_short && qp->advertised != qp->credit_limit) {
        const bool signalled = tri_ib_must_signal(qp);

        if (TRI_OK != tri_ib_can_post(qp, 1, 0)) {
            return false;
        }
        const int error = tri_ib_credits_write_update(qp, tri_ib_inline_id(qp, signalled),
                                                      signalled ? IBV_SEND_SIGNALED : 0);
        if (0 != error && !tri_ib_is_temporary(error)) {
            tri_ib_qp_abort(qp, TRI_IB_FAULT_OF_PATH, "writing a credit update", strerror(error));
        }
        if (0 != error) {
            return false;
        }
        tri_ib_count_posted(qp, 1, signalled ? tri_ib_inline_retires(qp) : 0);
        qp->advertised = qp->credit_limit;
    }
    /* A peer with no credit cannot ask again, so its QP stays pending until it gets one. */
    return qp->credit_limit != qp->consumed || !tri_offset_after(qp->wanted, qp->credit_limit);
}

static bool qp_serve_pending(tri_ib_qp_t *qp)
{
    if (qp->is_dead) {
        tri_assert(qp->shared_credits <= qp->group->shared_issued);
        qp->group->shared_issued -= qp->shared_credits;
        if (qp->has_advance_credit) {
            tri_assert(qp->group->advance_credits > 0);
            qp->group->advance_credits--;
        }
        qp->shared_credits = 0;
        qp->has_advance_credit = false;
        return true;
    }
    if (qp->awaits_rtr_readback && !tri_ib_qp_poll_rtr(qp)) {
        return false;
    }
    tri_ib_driver_enter(qp->module);
    const int error = tri_ib_post_receives(NULL, qp->handle, &qp->unposted,
                                           tri_ib_buffer_size(qp->context, qp->lane));
    tri_ib_driver_leave(qp->module);
    if (0 != error) {
        return TRI_FAILED == tri_ib_post_failed(qp, error);
    }
    if (NULL != qp->group->unposted) {
        return false;
    }
    credits_raise_limit(qp);
    return credits_advertise(qp);
}

void tri_ib_credits_progress(tri_ib_context_t *context)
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
