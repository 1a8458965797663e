/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A library that is preloaded between btl_openib and Soft-RoCE or Soft-iWARP, and makes the device
 * behave like the card that TEST_CARD names. It aborts at a call that the card's own driver would
 * not survive.
 */
#ifndef TEST_CARD_H
#define TEST_CARD_H

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
/* The library may have been loaded privately, where RTLD_NEXT does not look. */
#define REAL(name) ((__typeof__(&(name))) dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #name))
#define REAL_CM(name) ((__typeof__(&(name))) dlsym(dlopen("librdmacm.so.1", RTLD_LAZY), #name))

typedef enum inline_habit {
    REFUSES_MORE,     /* than max_inline, when a queue pair is made */
    GRANTS_LESS,      /* takes any size, and writes back at most max_inline */
    SENDS_ONE_PIECE,  /* as REFUSES_MORE, and drops the later pieces of a request */
    IGNORES_THE_FLAG, /* takes any size, and uses the request's key */
} inline_habit_t;

/* A limit of 0 leaves the software device's own. */
typedef struct card {
    const char *name;
    uint32_t vendor;
    int max_qp;
    int max_qp_wr;
    int max_sge;
    int max_cqe;
    int max_reads;
    uint32_t max_inline;
    inline_habit_t inline_habit;
    bool has_srq;
    bool has_atomics;
    bool can_resize_cq;
    bool frees_cq_at_resize;
    bool defers_shared_receives;
    bool pins_queues;
    bool has_extended_verbs;
    bool is_infiniband;
    bool refuses_without_errno;
    int failed_qp_error; /* of a post to a queue pair that is not ready to send; 0 to flush it */
} card_t;

/* What the library keeps in a queue pair's qp_context. */
typedef struct card_qp {
    struct ibv_qp_ex extended; /* must be first */
    struct ibv_qp *handle;
    struct ibv_qp_cap cap;
    struct ibv_mr *pinned;
    uint16_t pkey;

    struct card_domain *domain; /* NULL outside a thread domain */
    uint64_t operations;        /* that an extended queue pair has declared, or 0 */
    struct ibv_send_wr request; /* between ibv_wr_start and ibv_wr_complete */
    struct ibv_sge piece;
    char bytes[1024];
} card_qp_t;

static inline card_qp_t *card_qp_of(const struct ibv_qp *qp)
{
    return qp->qp_context;
}

/* cards.c */
const card_t *card(void);
_Noreturn void card_violation(const char *what);

/* queues.c */
extern struct ibv_context_ops card_real_calls;
int card_post_send(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **refused);

/* extended.c */
void card_offer_extended_verbs(struct ibv_context *context, bool is_offered);
struct ibv_pd *card_real_pd(struct ibv_pd *pd);
void card_join_domain(card_qp_t *qp, struct ibv_pd *pd, const struct ibv_cq *cq);
void card_forget_cq(const struct ibv_cq *cq);
/* These surround a call that the driver does not lock in a thread domain. */
void card_domain_enter(struct card_domain *domain);
void card_domain_leave(struct card_domain *domain);

/* infiniband.c */
void card_become_infiniband(struct ibv_context *context);

#endif
