/* SPDX-License-Identifier: BSD-3-Clause */
/* ibv_wr_*, extended completion queues and thread domains, made of the plain verbs. */
#include <pthread.h>
#include <unistd.h>

#include "card.h"

enum { DOMAINS_MAX = 64, CQS_MAX = 256, OVERLAP_US = 2000 };

typedef struct card_domain {
    struct ibv_td td; /* must be first */
    struct ibv_pd parent;
    struct ibv_pd *pd;
    atomic_bool is_in_use;
} card_domain_t;

typedef struct card_cq {
    _Atomic(const struct ibv_cq *) cq;
    bool is_single_threaded;
    _Atomic(card_domain_t *) domain; /* of its queue pairs, if it is single-threaded */
    card_domain_t *entered;
    struct ibv_wc completion;
} card_cq_t;

static card_domain_t domains[DOMAINS_MAX];
static atomic_size_t domain_count;
static card_cq_t cqs[CQS_MAX];
static atomic_ulong extended_posts;

/* For the tests to ask what was used. */
EXPORTED unsigned long card_extended_posts(void);
EXPORTED unsigned long card_thread_domains(void);

unsigned long card_extended_posts(void)
{
    return extended_posts;
}

unsigned long card_thread_domains(void)
{
    return domain_count;
}

/* ---- Thread domains ---- */

/* Any thread but the main one stays inside for long enough that a polling thread would meet it. */
void card_domain_enter(card_domain_t *domain)
{
    if (NULL != domain && atomic_exchange(&domain->is_in_use, true)) {
        card_violation("two threads are in one thread domain");
    }
}

void card_domain_leave(card_domain_t *domain)
{
    if (NULL == domain) {
        return;
    }
    if (gettid() != getpid()) {
        usleep(OVERLAP_US);
    }
    atomic_store(&domain->is_in_use, false);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
    const size_t index = domain_count++;

    if (index >= DOMAINS_MAX || 0 != attributes->comp_mask) {
        errno = ENOMEM;
        return NULL;
    }
    domains[index].td.context = context;
    return &domains[index].td;
}

static int dealloc_td(struct ibv_td *td)
{
    if (NULL != ((card_domain_t *) td)->pd) {
        card_violation("a thread domain is freed before its parent domain");
    }
    return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attributes)
{
    card_domain_t *domain = (card_domain_t *) attributes->td;

    domain->pd = attributes->pd;
    domain->parent.context = context;
    return &domain->parent;
}

static card_domain_t *domain_of(const struct ibv_pd *pd)
{
    for (size_t i = 0; i < DOMAINS_MAX; i++) {
        if (pd == &domains[i].parent) {
            return &domains[i];
        }
    }
    return NULL;
}

struct ibv_pd *card_real_pd(struct ibv_pd *pd)
{
    return NULL != domain_of(pd) ? domain_of(pd)->pd : pd;
}

EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
    if (NULL == domain_of(pd)) {
        return REAL(ibv_dealloc_pd)(pd);
    }
    domain_of(pd)->pd = NULL;
    return 0;
}

/* ---- Completion queues ---- */

static card_cq_t *cq_find(const struct ibv_cq *cq)
{
    for (size_t i = 0; i < CQS_MAX; i++) {
        if (cq == cqs[i].cq) {
            return &cqs[i];
        }
    }
    return NULL;
}

void card_forget_cq(const struct ibv_cq *cq)
{
    if (NULL != cq_find(cq)) {
        cq_find(cq)->cq = NULL;
    }
}

void card_join_domain(card_qp_t *qp, struct ibv_pd *pd, const struct ibv_cq *cq)
{
    qp->domain = domain_of(pd);
    if (NULL != cq_find(cq) && cq_find(cq)->is_single_threaded) {
        cq_find(cq)->domain = qp->domain;
    }
}

static int next_poll(struct ibv_cq_ex *cq)
{
    card_cq_t *own = cq_find(ibv_cq_ex_to_cq(cq));

    if (1 != ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &own->completion)) {
        return ENOENT;
    }
    cq->wr_id = own->completion.wr_id;
    cq->status = own->completion.status;
    return 0;
}

/* An empty poll does not linger, or the service thread would spend its time here. */
static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
    card_cq_t *own = cq_find(ibv_cq_ex_to_cq(cq));
    card_domain_t *domain = own->domain;

    card_domain_enter(domain);
    const int error = 0 == attributes->comp_mask ? next_poll(cq) : EINVAL;
    if (0 == error) {
        own->entered = domain;
    } else if (NULL != domain) {
        atomic_store(&domain->is_in_use, false);
    }
    return error;
}

static void end_poll(struct ibv_cq_ex *cq)
{
    card_domain_leave(cq_find(ibv_cq_ex_to_cq(cq))->entered);
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
    if (IBV_WC_SUCCESS != cq->status) {
        card_violation("a failed completion has no length");
    }
    return cq_find(ibv_cq_ex_to_cq(cq))->completion.byte_len;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
    return cq_find(ibv_cq_ex_to_cq(cq))->completion.qp_num;
}

/* Soft-RoCE's plain queue has room for the fields of an extended one. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
                                      struct ibv_cq_init_attr_ex *attributes)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *) ibv_create_cq(
        context, (int) attributes->cqe, attributes->cq_context, attributes->channel, 0);

    if (NULL == cq) {
        return NULL;
    }
    pthread_mutex_lock(&lock);
    card_cq_t *own = cq_find(NULL);
    own->is_single_threaded = (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS)
                              && (attributes->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
    own->domain = NULL;
    own->cq = ibv_cq_ex_to_cq(cq);
    pthread_mutex_unlock(&lock);
    cq->start_poll = start_poll;
    cq->next_poll = next_poll;
    cq->end_poll = end_poll;
    cq->read_byte_len = attributes->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
    cq->read_qp_num = attributes->wc_flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL;
    return cq;
}

/* ---- Queue pairs ---- */

static void wr_start(struct ibv_qp_ex *qp)
{
    ((card_qp_t *) qp)->request = (struct ibv_send_wr){.num_sge = 0};
}

static void wr_send(struct ibv_qp_ex *qp)
{
    ((card_qp_t *) qp)->request = (struct ibv_send_wr){
        .wr_id = qp->wr_id, .opcode = IBV_WR_SEND, .send_flags = qp->wr_flags};
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr)
{
    ((card_qp_t *) qp)->request = (struct ibv_send_wr){.wr_id = qp->wr_id,
                                                       .opcode = IBV_WR_RDMA_WRITE,
                                                       .send_flags = qp->wr_flags,
                                                       .wr.rdma = {remote_addr, rkey}};
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
                                    const struct ibv_data_buf *pieces)
{
    card_qp_t *own = (card_qp_t *) qp;

    own->piece = (struct ibv_sge){.addr = (uintptr_t) own->bytes};
    for (size_t i = 0; i < count; i++) {
        if (own->piece.length + pieces[i].length > sizeof(own->bytes)) {
            card_violation("inline data is larger than any work request");
        }
        memcpy(own->bytes + own->piece.length, pieces[i].addr, pieces[i].length);
        own->piece.length += (uint32_t) pieces[i].length;
    }
    own->request.sg_list = &own->piece;
    own->request.num_sge = 1;
    own->request.send_flags |= IBV_SEND_INLINE;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
    card_qp_t *own = (card_qp_t *) qp;
    struct ibv_send_wr *refused;

    extended_posts++;
    return card_post_send(own->handle, &own->request, &refused);
}

/* The plain attributes are the start of the extended ones. */
static struct ibv_qp *create_qp_ex(__attribute__((unused)) struct ibv_context *context,
                                   struct ibv_qp_init_attr_ex *attributes)
{
    struct ibv_qp *qp = ibv_create_qp(attributes->pd, (struct ibv_qp_init_attr *) attributes);

    if (NULL != qp && (attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) {
        card_qp_of(qp)->operations = attributes->send_ops_flags;
        card_qp_of(qp)->extended = (struct ibv_qp_ex){
            .wr_start = wr_start,
            .wr_send = wr_send,
            .wr_rdma_write = wr_rdma_write,
            .wr_set_inline_data_list = wr_set_inline_data_list,
            .wr_complete = wr_complete};
    }
    return qp;
}

EXPORTED struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return 0 != card_qp_of(qp)->operations ? &card_qp_of(qp)->extended : NULL;
}

void card_offer_extended_verbs(struct ibv_context *context, bool is_offered)
{
    struct verbs_context *calls = verbs_get_ctx(context);

    calls->create_cq_ex = is_offered ? create_cq_ex : NULL;
    calls->create_qp_ex = is_offered ? create_qp_ex : NULL;
    calls->alloc_td = is_offered ? alloc_td : NULL;
    calls->dealloc_td = is_offered ? dealloc_td : NULL;
    calls->alloc_parent_domain = is_offered ? alloc_parent_domain : NULL;
}
