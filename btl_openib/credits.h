/* SPDX-License-Identifier: BSD-3-Clause */
/* Credit-based flow control; see credits.c. */
#ifndef TRI_IB_CREDITS_H
#define TRI_IB_CREDITS_H

#include "barriers.h"
#include "qp.h"

TRI_INLINE tri_ib_credit_update_t tri_ib_credit_update_of(uint32_t total)
{
    return (tri_ib_credit_update_t){total, ~total};
}

/* Returns false if the peer's write has landed only in part. */
TRI_INLINE bool tri_ib_credit_update_read(const volatile tri_ib_credit_update_t *update,
                                          uint32_t *total)
{
    *total = update->total;
    const bool is_whole = *total == ~update->inverted;
    /* The fence keeps the accesses that the update permits from moving before it. */
    tri_ib_acquire_barrier();
    return is_whole;
}

/* ---- The sender ---- */

/* Applies what the peer has written to the control block. Returns false until that is whole. */
bool tri_ib_credits_read_update(tri_ib_qp_t *qp);

/* Returns how many packets may be sent. After a recall it can be below 0. */
TRI_INLINE int32_t tri_ib_credits_left(tri_ib_qp_t *qp)
{
    const volatile tri_ib_credit_totals_t *totals = &qp->ctrl->incoming.credits;

    if (tri_unlikely(totals->limit.total != qp->tx.last_update
                     || totals->recalled.total != qp->tx.recalled)
        && !tri_ib_credits_read_update(qp)) {
        return 0;
    }
    return (int32_t) (qp->tx.limit - qp->tx.recalled - qp->tx.sent);
}

/* Call this whenever a send finds no credit. */
TRI_COLD void tri_ib_credits_wait(tri_ib_qp_t *qp);

/* Call this before each send is posted. Either a recall reads this total, or the next send reads
 * the recall. */
TRI_INLINE void tri_ib_credits_announce_send(tri_ib_qp_t *qp)
{
    volatile tri_ib_credit_update_t *sent = &qp->ctrl->incoming.sent;

    *sent = tri_ib_credit_update_of(qp->tx.sent + 1);
    tri_ib_store_load_barrier();
}

/* Applies the credit limit that came in a packet's header. */
TRI_INLINE void tri_ib_credits_note_limit(tri_ib_qp_t *qp, uint32_t limit)
{
    if (tri_offset_after(limit, qp->tx.limit)) {
        qp->tx.limit = limit;
    }
}

/* ---- The receiver ---- */

/* The first two need the setup lock, and all but the first the context. */
void tri_ib_credits_open(tri_ib_qp_t *qp, bool lends);
/* Its receives must have been posted again, and no completion may name it any more. */
void tri_ib_credits_close(tri_ib_qp_t *qp);
/* From now on the QP's loan can be recalled. */
void tri_ib_credits_attach(tri_ib_qp_t *qp);

TRI_INLINE void tri_ib_credits_note_packet(tri_ib_qp_t *qp, const tri_ib_credit_header_t *header)
{
    tri_ib_credits_note_limit(qp, header->credit_limit);
    if (tri_unlikely(header->is_last_credit)) {
        qp->rx.has_run_out = true;
        tri_ib_qp_set_pending(qp);
    } else if (!tri_offset_after(qp->rx.renew_at, qp->rx.consumed)) {
        tri_ib_qp_set_pending(qp);
    }
}

/* Posts the used receives again, and gives credits for them. Returns false to be called again. */
bool tri_ib_credits_renew(tri_ib_qp_t *qp);

/* The requests of a recall have completed. */
void tri_ib_credits_end_recall(tri_ib_qp_t *qp);

/* Returns 0 or an errno. `post` is tri_ib_post_send or tri_ib_post_rtr. */
int tri_ib_credits_write_update(tri_ib_qp_t *qp, uint64_t id, unsigned flags,
                                tri_ib_post_fn_t post);

#endif
