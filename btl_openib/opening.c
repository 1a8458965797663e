/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The first words on a link. The side that connected speaks first, as iWARP requires, by writing a
 * grant into the other's mailbox. Only then does the other post.
 *
 * Soft-iWARP answers a request before it starts to watch the socket, and overlooks what arrives in
 * between until more comes. So on iWARP the first write is read back, and followed by others until
 * that read is answered.
 */
#include "post.h"

#define FIRST_NUDGE_NS (2 * TRI_NS_PER_MS)

enum { NUDGE_DOUBLINGS_MAX = 10 };

static int post_opening(tri_ib_link_t *link)
{
    struct ibv_sge piece = {(uintptr_t) &link->mailbox->echo, sizeof(tri_grant_t),
                            link->mailbox_mr->lkey};
    struct ibv_send_wr read = {.wr_id = tri_ib_inline_id(link, false),
                               .sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .wr.rdma = {link->peer_mailbox, link->peer_mailbox_key}};
    struct ibv_send_wr *refused;

    return link->awaits_echo ? tri_ib_post_send(link, &read, &refused)
                             : tri_ib_write_grant(link, read.wr_id, 0);
}

static int insist(tri_ib_link_t *link)
{
    int error = ENOMEM;

    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = post_opening(link);
    }
    return error;
}

int tri_ib_open_peer(tri_ib_link_t *link)
{
    const int error = insist(link);

    link->awaits_echo = link->module->port.is_iwarp && link->module->max_reads > 0;
    link->next_nudge = tri_now_ns() + FIRST_NUDGE_NS;
    return 0 == error && link->awaits_echo ? insist(link) : error;
}

static void nudge(tri_ib_link_t *link)
{
    const uint64_t now = tri_now_ns();

    if (now < link->next_nudge || 0 == tri_ib_free_slots(link)) {
        return;
    }
    link->next_nudge = now + (FIRST_NUDGE_NS << tri_min(++link->nudges, NUDGE_DOUBLINGS_MAX));
    if (0 == tri_ib_write_grant(link, tri_ib_inline_id(link, true), IBV_SEND_SIGNALED)) {
        tri_ib_count_posted(link, 1, tri_ib_inline_retires(link));
    }
}

bool tri_ib_link_has_opened(tri_ib_link_t *link)
{
    const volatile tri_grant_t *echo = &link->mailbox->echo;

    link->is_open = link->is_open
                    || (link->awaits_echo ? 0 != echo->inverted : tri_ib_read_mailbox(link));
    link->awaits_echo = link->awaits_echo && !link->is_open;
    if (link->awaits_echo) {
        nudge(link);
    }
    return link->is_open;
}
