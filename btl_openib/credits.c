/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Credit-based flow control. A send that finds no receive ends an iWARP connection, and stalls any
 * other until the device repeats it. So a sender sends only up to its credit limit, and a receiver
 * gives credits only for receives that it has posted.
 *
 * A peer's window is its dedicated credits, and a loan from the SRQ's shared receives. It gets both
 * in the handshake. A new limit travels in the header of a packet going back, or else as a credit
 * update: an RDMA write to the peer's control block, which consumes no receive. A sender asks for a
 * larger loan by marking the packet that takes its last credit.
 *
 * When the SRQ has no more to lend, it recalls the loan of the peer that has been idle longest.
 * That peer may be outside MPI, so it is not asked. We write the recall to its control block, which
 * it reads before each send, and then read how much it has sent. It may be about to send one more.
 * If its dedicated credits cover all that, the loan is free. Otherwise the peer keeps it.
 */
#include "credits.h"

#define CHECK_INTERVAL_NS (1000 * TRI_NS_PER_MS)

enum {
    FIRST_LOAN_SHARE = 4, /* of the receives that nobody has borrowed */
    LARGEST_LOAN_SHARE = 2,
    RENEWALS_PER_WINDOW = 4,
};

/* ---- The sender ---- */

bool tri_ib_credits_read_update(tri_ib_qp_t *qp)
{
    const tri_ib_credit_totals_t *totals = &qp->ctrl->incoming.credits;
    uint32_t limit;
    uint32_t recalled;

    if (!tri_ib_credit_update_read(&totals->limit, &limit)
        || !tri_ib_credit_update_read(&totals->recalled, &recalled)) {
        return false;
    }
    /* Apply each update once. Otherwise an old one would look new after the totals wrap around. */
    if (limit != qp->tx.last_update) {
        qp->tx.last_update = limit;
        tri_ib_credits_note_limit(qp, limit);
    }
    qp->tx.recalled = recalled;
    return true;
}

/* ---- Loans ---- */

static uint32_t window_of(const tri_ib_receive_credits_t *credits)
{
    return credits->dedicated + credits->loan;
}

/* The credits that the peer has up to this limit, and whose packets have not arrived. */
static int32_t unused_up_to(const tri_ib_receive_credits_t *credits, uint32_t limit)
{
    return (int32_t) (limit - credits->recalled - credits->consumed);
}

/* Returns how many it got. The event thread lends too. */
static uint32_t group_lend(tri_ib_cq_group_t *group, size_t wanted)
{
    size_t unlent = atomic_load(&group->unlent);
    size_t taken;

    do {
        taken = tri_min(wanted, unlent);
    } while (taken > 0 && !atomic_compare_exchange_weak(&group->unlent, &unlent, unlent - taken));
    return (uint32_t) taken;
}

static void loan_reduce(tri_ib_qp_t *qp, uint32_t loan)
{
    tri_assert(loan <= qp->rx.loan);
    qp->group->unlent += qp->rx.loan - loan;
    qp->rx.loan = loan;
}

static void borrowers_remove(tri_ib_qp_t *qp)
{
    if (qp->rx.is_borrower) {
        qp->rx.is_borrower = false;
        tri_linked_list_remove(&qp->group->borrowers, &qp->rx.in_borrowers);
    }
}

void tri_ib_credits_attach(tri_ib_qp_t *qp)
{
    borrowers_remove(qp);
    if (qp->rx.loan > 0) {
        qp->rx.is_borrower = true;
        qp->rx.active_at = qp->group->packets;
        tri_linked_list_append(&qp->group->borrowers, &qp->rx.in_borrowers);
    }
}

/* Every receive that the QP has consumed must have been posted again. */
static void limit_raise(tri_ib_receive_credits_t *credits)
{
    const uint32_t window = window_of(credits);

    tri_assert(unused_up_to(credits, credits->limit) <= (int32_t) window);
    credits->limit = credits->consumed + credits->recalled + window;
    credits->renewed_at = credits->consumed;
    credits->renew_at = credits->consumed + (uint32_t) tri_max(1, window / RENEWALS_PER_WINDOW);
}

void tri_ib_credits_open(tri_ib_qp_t *qp, bool lends)
{
    qp->ctrl->incoming.credits.recalled = tri_ib_credit_update_of(0);
    qp->ctrl->incoming.sent = tri_ib_credit_update_of(0);
    qp->rx.loan = lends ? group_lend(qp->group, qp->group->unlent / FIRST_LOAN_SHARE) : 0;
    limit_raise(&qp->rx);
    qp->rx.advertised = qp->rx.limit;
    qp->first_credits = qp->rx.limit;
}

void tri_ib_credits_close(tri_ib_qp_t *qp)
{
    if (qp->is_in_group) {
        borrowers_remove(qp);
        loan_reduce(qp, 0);
    }
}

/* ---- Recalling a loan ---- */

static struct ibv_send_wr totals_write(tri_ib_qp_t *qp, struct ibv_sge *piece, uint32_t length)
{
    tri_ib_credit_totals_t *totals = &qp->ctrl->outgoing;

    *totals = (tri_ib_credit_totals_t){tri_ib_credit_update_of(qp->rx.limit),
                                       tri_ib_credit_update_of(qp->rx.recalled)};
    *piece = (struct ibv_sge){(uintptr_t) totals, length, qp->ctrl_mr->lkey};
    return (struct ibv_send_wr){.wr_id = tri_ib_inline_id(qp, false),
                                .sg_list = piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = length <= qp->module->max_inline ? IBV_SEND_INLINE
                                                                               : 0,
                                .wr.rdma = {qp->peer_ctrl, qp->peer_ctrl_key}};
}

/* Nobody waits for these requests, so their failure is not reported as that of any work. */
static void note_refused_update(tri_ib_qp_t *qp, int error)
{
    if (!tri_ib_is_temporary(error)) {
        tri_ib_qp_abort(qp, TRI_IB_FAULT_OF_PATH, "writing a credit update", strerror(error));
    }
}

static void recall_start(tri_ib_qp_t *qp)
{
    tri_ib_receive_credits_t *credits = &qp->rx;
    struct ibv_sge pieces[2] = {
        [1] = {(uintptr_t) &qp->ctrl->peer_sent, sizeof(qp->ctrl->peer_sent), qp->ctrl_mr->lkey}};
    struct ibv_send_wr read = {
        .wr_id = tri_ib_id_with_count(qp, TRI_IB_RECALL),
        .sg_list = &pieces[1],
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {qp->peer_ctrl + offsetof(tri_ib_ctrl_updates_t, sent), qp->peer_ctrl_key}};
    struct ibv_send_wr *refused = NULL;

    limit_raise(credits);
    credits->recalled += credits->loan;

    struct ibv_send_wr write = totals_write(qp, &pieces[0], sizeof(tri_ib_credit_totals_t));
    write.next = &read;
    const int error = tri_ib_post_send(qp, &write, &refused);
    if (0 == error) {
        credits->advertised = credits->limit;
        credits->recall_slots = qp->unsignalled + 2;
        tri_ib_count_posted(qp, 2, credits->recall_slots);
        return;
    }
    if (&read == refused) {
        /* The peer will see the recall. It gets the credits back at the renewal. */
        tri_ib_count_posted(qp, 1, 0);
        tri_ib_qp_set_pending(qp);
    } else {
        credits->recalled -= credits->loan;
    }
    note_refused_update(qp, error);
}

void tri_ib_credits_end_recall(tri_ib_qp_t *qp)
{
    uint32_t sent;

    qp->rx.recall_slots = 0;
    if (!qp->is_dead && tri_ib_credit_update_read(&qp->ctrl->peer_sent, &sent)
        && tri_offset_after(qp->rx.limit - qp->rx.recalled, sent)) {
        loan_reduce(qp, 0);
    }
    tri_ib_qp_set_pending(qp);
}

/* A peer is idle if the others have gone through all the shared receives since it was renewed. */
static void recall_from_idlest(tri_ib_cq_group_t *group)
{
    if (NULL == group->borrowers.first) {
        return;
    }
    tri_ib_qp_t *qp = tri_container_of(group->borrowers.first, tri_ib_qp_t, rx.in_borrowers);
    if (group->packets - qp->rx.active_at < group->shared_depth || 0 == qp->module->max_reads) {
        return;
    }
    /* It goes to the back of the list, so that one which cannot be asked now holds up no other. */
    tri_ib_credits_attach(qp);
    if (!qp->is_dead && 0 == qp->rx.recall_slots && tri_ib_qp_poll_rtr(qp)
        && tri_ib_free_slots(qp) >= 2) {
        recall_start(qp);
    }
}

/* ---- Renewing credits ---- */

/* A peer that has run out doubles its window, as far as the others can spare the receives. While
 * there are none to spare, a loan above an equal share shrinks. */
static void loan_adjust(tri_ib_qp_t *qp)
{
    tri_ib_cq_group_t *group = qp->group;
    tri_ib_receive_credits_t *credits = &qp->rx;
    const size_t largest = group->shared_depth / LARGEST_LOAN_SHARE;
    const size_t borrowers = group->borrowers.count + !credits->is_borrower;
    const size_t share = tri_min(largest, tri_max(1, group->shared_depth / borrowers));
    const size_t unlent = group->unlent;
    const size_t wanted = tri_min(largest, credits->loan + window_of(credits));

    if (0 == unlent && credits->loan > share) {
        const int32_t in_use = unused_up_to(credits, credits->limit) - (int32_t) credits->dedicated;

        loan_reduce(qp, (uint32_t) tri_max(share, in_use > 0 ? (size_t) in_use : 0));
    } else if (credits->has_run_out && wanted > credits->loan) {
        const size_t allowed = tri_max(share, credits->loan + unlent / 2);

        credits->loan += group_lend(group, tri_min(wanted, allowed) - credits->loan);
    }
    if (credits->has_run_out && wanted > credits->loan) {
        borrowers_remove(qp);
        recall_from_idlest(group);
    }
    credits->has_run_out = false;
    tri_ib_credits_attach(qp);
}

int tri_ib_credits_write_update(tri_ib_qp_t *qp, uint64_t id, unsigned flags, tri_ib_post_fn_t post)
{
    struct ibv_sge piece;
    struct ibv_send_wr write = totals_write(qp, &piece, sizeof(tri_ib_credit_update_t));
    struct ibv_send_wr *refused;

    write.wr_id = id;
    write.send_flags |= flags;
    return post(qp, &write, &refused);
}

/* Returns whether the credit update was posted. */
static bool limit_write(tri_ib_qp_t *qp, bool signalled)
{
    if (!tri_ib_qp_poll_rtr(qp) || 0 == tri_ib_free_slots(qp)) {
        return false;
    }
    const uint64_t id = tri_ib_inline_id(qp, signalled);
    const int error = tri_ib_credits_write_update(qp, id, signalled ? IBV_SEND_SIGNALED : 0,
                                                  tri_ib_post_send);
    if (0 != error) {
        note_refused_update(qp, error);
        return false;
    }
    tri_ib_count_posted(qp, 1, tri_ib_retires_of(id));
    qp->rx.advertised = qp->rx.limit;
    return true;
}

/* Sends a credit update if the peer knows of only half its window. Otherwise the new limit can
 * wait for a packet going back. */
static bool limit_advertise(tri_ib_qp_t *qp)
{
    return unused_up_to(&qp->rx, qp->rx.advertised) > (int32_t) (window_of(&qp->rx) / 2)
           || limit_write(qp, tri_ib_must_signal(qp));
}

static bool receives_repost(tri_ib_qp_t *qp)
{
    if (NULL != qp->group->srq) {
        return tri_ib_srq_refill(qp->context, qp->group);
    }
    tri_ib_queues_enter(qp->context);
    const int error = tri_ib_post_receives(NULL, qp->handle, &qp->unposted,
                                           tri_ib_buffer_size(qp->context, qp->lane));
    tri_ib_queues_leave(qp->context);
    if (0 != error) {
        (void) tri_ib_post_failed(qp, error);
    }
    return 0 == error;
}

bool tri_ib_credits_renew(tri_ib_qp_t *qp)
{
    /* The end of the recall makes the QP pending again. */
    if (0 != qp->rx.recall_slots) {
        return true;
    }
    if (!receives_repost(qp)) {
        return false;
    }
    if (NULL != qp->group->srq) {
        qp->group->packets += qp->rx.consumed - qp->rx.renewed_at;
        loan_adjust(qp);
    }
    limit_raise(&qp->rx);
    return limit_advertise(qp);
}

/* ---- A sender without credits ---- */

/* If the peer's QP has failed, no credit will come, and without rdmacm nothing says so. A write
 * needs no credit, and fails our QP too in that case. */
void tri_ib_credits_wait(tri_ib_qp_t *qp)
{
    const uint64_t now = tri_now_ns();

    if (qp->tx.waiting_for != qp->tx.sent || 0 == qp->tx.next_check) {
        qp->tx.waiting_for = qp->tx.sent;
        qp->tx.next_check = now + CHECK_INTERVAL_NS;
    } else if (now >= qp->tx.next_check && limit_write(qp, true)) {
        qp->tx.next_check = now + CHECK_INTERVAL_NS;
    }
}
