/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Flow control, for receivers that must not be overrun: any on iWARP, and any with a queue for each
 * peer. A sender sends only what it has been granted, and a receiver grants only posted receives.
 *
 * A peer always has its reserve. More is lent from the shared queue for packets that the peer says
 * are waiting. Grants ride on packets going back, or else are written into the peer's mailbox,
 * which takes no receive and so needs no credit itself.
 */
#include "post.h"

enum { LOAN_SHARE = 4, BULK_REQUEST_MAX = 16 };

static uint32_t later_of(uint32_t a, uint32_t b)
{
    return tri_offset_after(a, b) ? a : b;
}

/* ---- The sender ---- */

bool tri_ib_read_mailbox(tri_ib_link_t *link)
{
    uint32_t granted;

    if (!tri_ib_grant_read(&link->mailbox->incoming.receives, &granted)) {
        return false;
    }
    /* An old grant would in time wrap around and look new, so each counts once. */
    if (granted != link->last_mail) {
        link->last_mail = granted;
        link->allowed = later_of(granted, link->allowed);
    }
    return true;
}

/* Never more than will be sent, since what is lent comes back only by being used. */
uint32_t tri_ib_credits_wanted(const tri_ib_link_t *link)
{
    size_t waiting = 0;

    if (TRI_LANE_MESSAGES == link->lane) {
        waiting = link->conn->backlog_bytes / tri_ib_buffer_size(link->context, link->lane);
    }
    for (const tri_op_t *op = link->conn->backlog.head;
         TRI_LANE_BULK == link->lane && NULL != op && !tri_op_is_rma(op)
         && waiting < BULK_REQUEST_MAX;
         op = op->next) {
        waiting++;
    }
    return link->sent + (uint32_t) tri_max(waiting, 1);
}

static bool has_credit(tri_ib_link_t *link)
{
    return !link->needs_credits || link->sent != link->allowed
           || (tri_ib_read_mailbox(link) && link->sent != link->allowed);
}

static unsigned small_send_flags(const tri_ib_link_t *link, size_t length)
{
    return length <= link->module->max_inline ? IBV_SEND_INLINE : 0;
}

/* The bulk lane may have no reserve, so the request travels on the message lane. */
static void request_bulk_credit(tri_ib_link_t *bulk)
{
    tri_ib_link_t *link = tri_ib_link_of(bulk->conn->other_lane);

    if (NULL == link || TRI_OK != tri_ib_can_post(link, 1, 0) || !has_credit(link)) {
        return;
    }
    tri_credit_request_t *request = &link->mailbox->request;
    const bool signalled = tri_ib_must_signal(link);
    struct ibv_sge piece = {(uintptr_t) request, sizeof(*request), link->mailbox_mr->lkey};
    struct ibv_send_wr send = {.wr_id = tri_ib_inline_id(link, signalled),
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = small_send_flags(link, sizeof(*request))
                                             | (signalled ? IBV_SEND_SIGNALED : 0)};

    *request = (tri_credit_request_t){{link->granted, link->sent}, tri_ib_credits_wanted(bulk), 0};
    if (TRI_OK == tri_ib_post(link, &send, tri_ib_retires_of(send.wr_id))) {
        link->sent++;
        link->told = request->header.granted;
        bulk->asked = request->bulk_wanted;
    }
}

bool tri_ib_find_credit(tri_ib_link_t *link)
{
    if (has_credit(link)) {
        return true;
    }
    if (TRI_LANE_BULK == link->lane && !tri_offset_after(link->asked, link->sent)) {
        request_bulk_credit(link);
    }
    return false;
}

/* ---- The receiver ---- */

int tri_ib_write_grant(tri_ib_link_t *link, uint64_t id, unsigned flags)
{
    tri_grant_t *grant = &link->mailbox->outgoing;
    struct ibv_sge piece = {(uintptr_t) grant, sizeof(*grant), link->mailbox_mr->lkey};
    struct ibv_send_wr write = {.wr_id = id,
                                .sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = flags | small_send_flags(link, sizeof(*grant)),
                                .wr.rdma = {link->peer_mailbox, link->peer_mailbox_key}};
    struct ibv_send_wr *refused;

    *grant = (tri_grant_t){link->granted, ~link->granted};
    return tri_ib_post_send(link, &write, &refused);
}

static size_t share_of(size_t receives)
{
    return (receives + LOAN_SHARE - 1) / LOAN_SHARE;
}

/* Without a reserve, a lone packet waits a round trip for its credit. A loan cannot be taken back,
 * so only the first few peers are spared that. */
static void consider_standing_loan(tri_ib_link_t *link, size_t depth)
{
    if (0 == link->reserve && 0 != link->consumed && !link->is_regular
        && link->shard->regulars < depth / LOAN_SHARE) {
        link->is_regular = true;
        link->shard->regulars++;
    }
}

/* Call when all that the link has consumed is posted again. */
static void raise_grant(tri_ib_link_t *link)
{
    tri_ib_shard_t *shard = link->shard;
    const size_t depth = atomic_load(&shard->shared_depth);
    const uint32_t base = link->consumed + link->reserve;
    const uint32_t still_borrowed = later_of(link->granted, base) - base;

    consider_standing_loan(link, depth);
    const size_t needed = tri_max(later_of(link->wanted, base) - base, link->is_regular);

    shard->lent -= link->borrowed - still_borrowed;
    /* A share of what is left, since a borrower may leave MPI before it has used its loan. */
    const size_t limit = tri_min(share_of(depth), still_borrowed + share_of(depth - shard->lent));
    link->borrowed = (uint32_t) tri_max(still_borrowed, tri_min(needed, limit));
    shard->lent += link->borrowed - still_borrowed;
    link->granted = base + link->borrowed;
}

/* Returns whether the peer has all that it needs for now. A standing loan waits for a packet to
 * ride on. */
static bool tell_grant(tri_ib_link_t *link)
{
    const bool is_short = (0 != link->reserve && link->told - link->consumed <= link->reserve / 3)
                          || tri_offset_after(link->wanted, link->told);

    if (is_short && link->told != link->granted) {
        const bool signalled = tri_ib_must_signal(link);

        if (TRI_OK != tri_ib_can_post(link, 1, 0)) {
            return false;
        }
        const int error = tri_ib_write_grant(link, tri_ib_inline_id(link, signalled),
                                             signalled ? IBV_SEND_SIGNALED : 0);
        if (0 != error && !tri_ib_is_temporary(error)) {
            tri_ib_link_broke(link, "writing a grant", strerror(error));
        }
        if (0 != error) {
            return false;
        }
        tri_ib_count_posted(link, 1, signalled ? tri_ib_inline_retires(link) : 0);
        link->told = link->granted;
    }
    /* A peer with no credit will send nothing that brings us back here. */
    return link->granted != link->consumed || !tri_offset_after(link->wanted, link->granted);
}

static bool serve(tri_ib_link_t *link)
{
    if (link->is_dead) {
        link->shard->lent -= link->borrowed;
        link->shard->regulars -= link->is_regular;
        link->borrowed = 0;
        link->is_regular = false;
        return true;
    }
    if (link->awaits_echo && !tri_ib_link_has_opened(link)) {
        return false;
    }
    tri_ib_driver_enter(link->module);
    const int error = tri_ib_post_receives(NULL, link->qp, &link->unposted,
                                           tri_ib_buffer_size(link->context, link->lane));
    tri_ib_driver_leave(link->module);
    if (0 != error) {
        return TRI_FAILED == tri_ib_post_failed(link, error);
    }
    if (NULL != link->shard->unposted) {
        return false;
    }
    raise_grant(link);
    return tell_grant(link);
}

void tri_ib_serve_touched(tri_ib_context_t *context)
{
    tri_ib_link_t *link = context->touched;

    context->touched = NULL;
    for (tri_ib_link_t *next; NULL != link; link = next) {
        next = link->next_touched;
        link->is_touched = false;
        if (!serve(link)) {
            tri_ib_touch(link);
        }
    }
}
