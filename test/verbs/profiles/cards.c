/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The cards. Each names its sources: "providers/" is in rdma-core, and "hw/" and "sw/" are in
 * Linux's drivers/infiniband. test/suites/verbs_profiles.py says which software device stands in
 * for each.
 */
#include "card.h"

/* providers/mlx5/verbs.c: the size of a work request bounds the inline size, queues are in pinned
 * user memory, and a thread domain turns their locks off. hw/mlx5/srq.c: no SRQ is resized. The
 * limits are those that ibv_devinfo shows for a ConnectX-5. */
#define CONNECTX                                                                               \
    .vendor = 0x02c9, .max_qp = 131072, .max_qp_wr = 32768, .max_sge = 30, .max_cqe = 4194303, \
    .max_reads = 16, .max_inline = 828, .has_srq = true, .has_atomics = true,                  \
    .can_resize_cq = true, .pins_queues = true, .has_extended_verbs = true

static const card_t cards[] = {
    {"connectx", CONNECTX},
    {"connectx-ib", CONNECTX, .is_infiniband = true},

    /* providers/bnxt_re/verbs.c: bnxt_re_resize_cq frees the live queue if the kernel refuses, and
     * bnxt_re_create_qp can fail without an errno. bnxt_re-abi.h: the inline size. */
    {"broadcom", 0x14e4, .max_sge = 6, .max_inline = 96, .has_srq = true, .can_resize_cq = true,
     .frees_cq_at_resize = true, .pins_queues = true, .refuses_without_errno = true},

    /* providers/irdma/user.h: the limits. uverbs.c: the queues are registered, and before commit
     * c87c1dfb3 (rdma-core 44) an inline request sends only its first piece. umain.c: this
     * generation has no SRQ. */
    {"e810", 0x8086, .max_sge = 13, .max_cqe = 1048575, .max_reads = 127, .max_inline = 101,
     .inline_habit = SENDS_ONE_PIECE, .can_resize_cq = true, .pins_queues = true},

    /* providers/irdma/i40iw_hw.h: the limits. Its inline requests were as the E810's. */
    {"x722", 0x8086, .max_qp_wr = 2048, .max_sge = 3, .max_cqe = 1048575, .max_reads = 63,
     .max_inline = 48, .inline_habit = SENDS_ONE_PIECE, .pins_queues = true},

    /* providers/cxgb4/t4.h: the limits. qp.c: c4iw_post_srq_recv defers receives, and a post to a
     * failed queue pair gives -EINVAL. hw/cxgb4/qp.c refuses a larger inline size. */
    {"chelsio", 0x1425, .max_qp_wr = 8190, .max_cqe = 65518, .max_reads = 16, .max_inline = 280,
     .has_srq = true, .defers_shared_receives = true, .failed_qp_error = -EINVAL},

    /* providers/qedr/roce_common.h: the inline size. The other limits are from ibv_devinfo in UCX's
     * issue 5148. */
    {"qlogic", 0x1077, .max_qp = 8568, .max_sge = 4, .max_reads = 32, .max_inline = 256,
     .has_srq = true, .pins_queues = true},

    /* sw/rdmavt/qp.c: rvt_create_qp writes back an inline size of 0. mr.c: rvt_lkey_ok refuses a
     * user's key 0. */
    {"omni-path", 0x1175, .inline_habit = GRANTS_LESS, .has_srq = true, .has_atomics = true,
     .can_resize_cq = true, .is_infiniband = true},

    /* providers/hns/hns_roce_u_verbs.c: get_max_inline_data clamps the size to the kernel's, and
     * there are thread domains. hns_roce_u_hw_v2.c: a longer post gives EINVAL. The 32 bytes are
     * those that fit a work request itself. */
    {"hisilicon", 0x19e5, .max_inline = 32, .inline_habit = GRANTS_LESS, .has_srq = true,
     .has_atomics = true, .pins_queues = true, .has_extended_verbs = true},

    /* providers/mana/wr.c never looks at IBV_SEND_INLINE, has no atomics, and posts only to a queue
     * pair that is ready to send. mana.c has no SRQ. */
    {"mana", 0x1414, .inline_habit = IGNORES_THE_FLAG, .pins_queues = true,
     .failed_qp_error = EINVAL},

    /* providers/erdma/erdma_hw.h and erdma_verbs.h: the limits. erdma_verbs.c: a post to a failed
     * queue pair gives -EIO. hw/erdma/erdma_verbs.c refuses an SRQ and a larger inline size. */
    {"erdma", 0x1ded, .max_sge = 6, .max_inline = 96, .pins_queues = true, .failed_qp_error = -EIO},
};

_Noreturn void card_violation(const char *what)
{
    fprintf(stderr, "card violation: %s\n", what);
    abort();
}

const card_t *card(void)
{
    static _Atomic(const card_t *) chosen;
    const char *name = NULL == chosen ? getenv("TEST_CARD") : NULL;

    for (size_t i = 0; NULL != name && i < sizeof(cards) / sizeof(cards[0]); i++) {
        if (0 == strcmp(name, cards[i].name)) {
            chosen = &cards[i];
        }
    }
    if (NULL == chosen) {
        card_violation("TEST_CARD names no card");
    }
    return chosen;
}
