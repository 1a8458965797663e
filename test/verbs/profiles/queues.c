/* SPDX-License-Identifier: BSD-3-Clause */
/* A card's limits, and its habits in making queues and posting to them. */
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>

#include "card.h"

/* These are macros around the functions that are used here. */
#undef ibv_reg_mr

enum {
    PAGE = 4096,
    QP_BYTES = 32768, /* mlx5's, for 66 requests with 256 bytes inline */
    CQ_ENTRY_BYTES = 64,
    CQS_MAX = 256,
    SIW_VENDOR = 0x626d74,
    SIW_PLACEHOLDER = 32768,
    SIW_READS_MAX = 128,
    POLLS_BEFORE_YIELD = 32,
};

struct ibv_context_ops card_real_calls;

static bool is_on_siw;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const struct ibv_cq *cq;
    struct ibv_mr *pinned;
} cqs[CQS_MAX];

static int limited(int own, int limit)
{
    return 0 != limit && limit < own ? limit : own;
}

static void *refusal(int error)
{
    errno = card()->refuses_without_errno ? 0 : error;
    return NULL;
}

/* ---- Pinned queues ---- */

/* Counts the bytes against the locked-memory limit. Returns false if that refuses them. */
static bool pin(struct ibv_context *context, size_t bytes, struct ibv_mr **pinned)
{
    const size_t size = (bytes + PAGE - 1) / PAGE * PAGE;

    *pinned = NULL;
    if (!card()->pins_queues) {
        return true;
    }
    struct ibv_pd *pd = REAL(ibv_alloc_pd)(context);
    void *memory = aligned_alloc(PAGE, size);
    *pinned = REAL(ibv_reg_mr)(pd, memory, size, IBV_ACCESS_LOCAL_WRITE);
    if (NULL == *pinned) {
        free(memory);
        REAL(ibv_dealloc_pd)(pd);
    }
    return NULL != *pinned;
}

static void unpin(struct ibv_mr *pinned)
{
    if (NULL != pinned) {
        struct ibv_pd *pd = pinned->pd;
        void *memory = pinned->addr;

        REAL(ibv_dereg_mr)(pinned);
        REAL(ibv_dealloc_pd)(pd);
        free(memory);
    }
}

/* Returns the memory that was recorded for `from`. */
static struct ibv_mr *cqs_replace(const struct ibv_cq *from, const struct ibv_cq *to,
                                  struct ibv_mr *pinned)
{
    size_t i = 0;

    pthread_mutex_lock(&lock);
    while (from != cqs[i].cq) {
        if (CQS_MAX == ++i) {
            card_violation("an unknown completion queue, or too many");
        }
    }
    struct ibv_mr *before = cqs[i].pinned;
    cqs[i].cq = to;
    cqs[i].pinned = pinned;
    pthread_mutex_unlock(&lock);
    return before;
}

/* ---- Relaxed ordering ---- */

/* Whether the latest registration of the watched address had it: 1, 0, or -1 if there was none. */
static _Atomic(const char *) watched;
static atomic_int is_relaxed;

EXPORTED int card_watch_ordering(const void *address);

/* Returns what was seen of the address that was watched until now. */
int card_watch_ordering(const void *address)
{
    watched = address;
    return atomic_exchange(&is_relaxed, -1);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned int access)
{
    if ((uintptr_t) watched - (uintptr_t) addr < length) {
        is_relaxed = 0 != (access & IBV_ACCESS_RELAXED_ORDERING);
    }
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

/* ---- Posting ---- */

/* Makes an inline request what the driver would send. Returns 0 or an errno. */
static int translate_inline(const card_qp_t *qp, struct ibv_send_wr *request)
{
    size_t length = 0;

    for (int i = 0; i < request->num_sge; i++) {
        length += request->sg_list[i].length;
    }
    if (IGNORES_THE_FLAG == card()->inline_habit) {
        request->send_flags &= ~(unsigned) IBV_SEND_INLINE;
        return 0;
    }
    if (SENDS_ONE_PIECE == card()->inline_habit && request->num_sge > 1) {
        card_violation("an inline request would lose all but its first piece");
    }
    return length > qp->cap.max_inline_data ? EINVAL : 0;
}

static uint64_t flag_of(enum ibv_wr_opcode opcode)
{
    static const uint64_t flags[] = {
        [IBV_WR_RDMA_WRITE] = IBV_QP_EX_WITH_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_QP_EX_WITH_SEND,
        [IBV_WR_RDMA_READ] = IBV_QP_EX_WITH_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};

    return opcode < sizeof(flags) / sizeof(flags[0]) ? flags[opcode] : 0;
}

static int post_one(struct ibv_qp *qp, struct ibv_send_wr request, bool *was_queued)
{
    const card_qp_t *own = card_qp_of(qp);
    const bool is_atomic = IBV_WR_ATOMIC_CMP_AND_SWP == request.opcode
                           || IBV_WR_ATOMIC_FETCH_AND_ADD == request.opcode;
    struct ibv_send_wr *refused = NULL;

    if (0 != own->operations && !(own->operations & flag_of(request.opcode))) {
        card_violation("a request is of a kind that its queue pair has no room for");
    }
    if (0 != card()->failed_qp_error && IBV_QPS_ERR == qp->state) {
        return card()->failed_qp_error;
    }
    if ((is_atomic && !card()->has_atomics) || request.num_sge > (int) own->cap.max_send_sge) {
        return EINVAL;
    }
    int error = request.send_flags & IBV_SEND_INLINE ? translate_inline(own, &request) : 0;
    if (0 == error) {
        request.next = NULL;
        error = card_real_calls.post_send(qp, &request, &refused);
        *was_queued = NULL == refused;
    }
    return error;
}

int card_post_send(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **refused)
{
    int error = 0;

    card_domain_enter(card_qp_of(qp)->domain);
    for (; NULL != requests && 0 == error; requests = requests->next) {
        bool was_queued = false;

        error = post_one(qp, *requests, &was_queued);
        if (0 != error) {
            *refused = was_queued ? requests->next : requests;
        }
    }
    card_domain_leave(card_qp_of(qp)->domain);
    return error;
}

/* The device's work is still done by kernel threads, which need the core. */
static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
    static _Thread_local unsigned empty_polls;
    const int count = card_real_calls.poll_cq(cq, room, completions);

    if (0 == count && 0 == ++empty_polls % POLLS_BEFORE_YIELD) {
        sched_yield();
    }
    return count;
}

/* ---- The device ---- */

static void install(struct ibv_context *context, uint32_t real_vendor)
{
    card_real_calls = context->ops;
    context->ops.post_send = card_post_send;
    context->ops.poll_cq = poll_cq;
    card_offer_extended_verbs(context, card()->has_extended_verbs);
    if (card()->is_infiniband) {
        card_become_infiniband(context);
    }
    /* btl_openib no longer knows that it needs this; see tri_ib_siw_occupy_bad_offset. */
    is_on_siw = SIW_VENDOR == real_vendor;
    if (is_on_siw) {
        (void) REAL(ibv_create_cq)(context, SIW_PLACEHOLDER, NULL, NULL, 0);
    }
}

/* A card answers reads while its own wait, and siw does not; see tri_ib_siw_reads_needed. */
static struct rdma_conn_param with_enough_reads(struct rdma_conn_param asked)
{
    if (is_on_siw) {
        asked.initiator_depth = SIW_READS_MAX;
        asked.responder_resources = SIW_READS_MAX;
    }
    return asked;
}

EXPORTED int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    struct rdma_conn_param real = with_enough_reads(*conn_param);

    return REAL_CM(rdma_connect)(id, &real);
}

EXPORTED int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    struct rdma_conn_param real = with_enough_reads(*conn_param);

    return REAL_CM(rdma_accept)(id, &real);
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const int error = REAL(ibv_query_device)(context, device_attr);
    struct ibv_device_attr *device = device_attr;

    if (card_post_send != context->ops.post_send) {
        install(context, device->vendor_id);
    }
    device->vendor_id = card()->vendor;
    device->max_qp = limited(device->max_qp, card()->max_qp);
    device->max_qp_wr = limited(device->max_qp_wr, card()->max_qp_wr);
    device->max_srq_wr = limited(device->max_srq_wr, card()->max_qp_wr);
    device->max_sge = limited(device->max_sge, card()->max_sge);
    device->max_cqe = limited(device->max_cqe, card()->max_cqe);
    /* librdmacm asks too, and would refuse what with_enough_reads gives it. */
    if (!is_on_siw) {
        device->max_qp_rd_atom = limited(device->max_qp_rd_atom, card()->max_reads);
        device->max_qp_init_rd_atom = limited(device->max_qp_init_rd_atom, card()->max_reads);
    }
    device->max_srq *= card()->has_srq;
    device->atomic_cap = card()->has_atomics ? device->atomic_cap : IBV_ATOMIC_NONE;
    device->device_cap_flags &= ~(unsigned) IBV_DEVICE_SRQ_RESIZE;
    return error;
}

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                      struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_mr *pinned;

    if (limited(cqe, card()->max_cqe) < cqe) {
        return refusal(EINVAL);
    }
    if (!pin(context, (size_t) cqe * CQ_ENTRY_BYTES, &pinned)) {
        return refusal(ENOMEM);
    }
    struct ibv_cq *cq = REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
    if (NULL == cq) {
        card_violation("the software device has refused a completion queue");
    }
    (void) cqs_replace(NULL, cq, pinned);
    return cq;
}

EXPORTED int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    if (card()->frees_cq_at_resize) {
        card_violation("a refused resize has freed a completion queue that is in use");
    }
    return card()->can_resize_cq ? REAL(ibv_resize_cq)(cq, cqe) : EOPNOTSUPP;
}

EXPORTED int ibv_destroy_cq(struct ibv_cq *cq)
{
    card_forget_cq(cq);
    unpin(cqs_replace(cq, NULL, NULL));
    return REAL(ibv_destroy_cq)(cq);
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    return card()->has_srq ? REAL(ibv_create_srq)(card_real_pd(pd), srq_init_attr)
                           : refusal(EOPNOTSUPP);
}

EXPORTED int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    return srq_attr_mask & IBV_SRQ_MAX_WR ? EINVAL
                                          : REAL(ibv_modify_srq)(srq, srq_attr, srq_attr_mask);
}

static bool grant(struct ibv_qp_cap *cap)
{
    const inline_habit_t habit = card()->inline_habit;

    if (GRANTS_LESS == habit && cap->max_inline_data > card()->max_inline) {
        cap->max_inline_data = card()->max_inline;
    }
    return (IGNORES_THE_FLAG == habit || cap->max_inline_data <= card()->max_inline)
           && limited((int) cap->max_send_sge, card()->max_sge) == (int) cap->max_send_sge
           && limited((int) cap->max_recv_wr, card()->max_qp_wr) == (int) cap->max_recv_wr;
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    card_qp_t own = {.cap = qp_init_attr->cap};

    if (NULL != qp_init_attr->srq && card()->defers_shared_receives) {
        card_violation("a send may find no receive in this SRQ, and end the connection");
    }
    if (!grant(&own.cap)) {
        return refusal(EINVAL);
    }
    if (!pin(pd->context, QP_BYTES, &own.pinned)) {
        return refusal(ENOMEM);
    }
    struct ibv_qp_init_attr attributes = *qp_init_attr;
    attributes.cap = own.cap;
    own.handle = REAL(ibv_create_qp)(card_real_pd(pd), &attributes);
    if (NULL == own.handle) {
        const int error = errno;

        unpin(own.pinned);
        return refusal(error);
    }
    card_join_domain(&own, pd, attributes.send_cq);
    own.handle->qp_context = memcpy(malloc(sizeof(own)), &own, sizeof(own));
    qp_init_attr->cap = own.cap;
    return own.handle;
}

/* A driver removes the queue pair's entries from its completion queue here. */
EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    card_qp_t *own = card_qp_of(qp);

    card_domain_enter(own->domain);
    const int error = REAL(ibv_destroy_qp)(qp);
    card_domain_leave(own->domain);
    unpin(own->pinned);
    free(own);
    return error;
}
