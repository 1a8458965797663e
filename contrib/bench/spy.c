/* SPDX-License-Identifier: BSD-3-Clause */
/* The program exports these functions, so that the dynamic linker prefers them to the libraries'.
 */
#include "spy.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>

#define EXPORTED __attribute__((visibility("default")))
/* A component may have loaded the library privately, where RTLD_NEXT does not look. */
#define REAL(name) ((__typeof__(&(name))) dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #name))

/* Shorter copies are of headers, or are inlined and cannot be seen. */
enum { SHORTEST_COPY = 512 };

static _Atomic uint64_t totals[SPY_COUNTS];
static struct ibv_context_ops provider;

static void count(spy_count_t what, uint64_t amount)
{
    atomic_fetch_add_explicit(&totals[what], amount, memory_order_relaxed);
}

void spy_take(uint64_t counts[SPY_COUNTS])
{
    for (int i = 0; i < SPY_COUNTS; i++) {
        counts[i] = atomic_exchange(&totals[i], 0);
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
    const int rc = provider.post_send(qp, first, bad);

    for (; NULL != first && (0 == rc || first != *bad); first = first->next) {
        count(SPY_POSTS, 1);
    }
    return rc;
}

static int count_receives(int rc, const struct ibv_recv_wr *first, struct ibv_recv_wr *const *bad)
{
    for (; NULL != first && (0 == rc || first != *bad); first = first->next) {
        count(SPY_RECEIVES, 1);
    }
    return rc;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
    return count_receives(provider.post_recv(qp, first, bad), first, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
    return count_receives(provider.post_srq_recv(srq, first, bad), first, bad);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
    const int found = provider.poll_cq(cq, room, completions);

    if (found > 0) {
        count(SPY_COMPLETIONS, (uint64_t) found);
    }
    return found;
}

/* The fast path's calls are inline, and go through this table. Only one driver is watched. */
EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);

    if (NULL != context && NULL == provider.post_send) {
        provider = context->ops;
    }
    if (NULL != context && provider.post_send == context->ops.post_send) {
        context->ops.post_send = post_send;
        context->ops.post_recv = post_recv;
        context->ops.post_srq_recv = post_srq_recv;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}

/* ibv_reg_mr ends here too. */
EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned int access)
{
    count(SPY_REGISTRATIONS, 1);
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
EXPORTED void *memmove(void *to, const void *from, size_t length)
{
    if (length >= SHORTEST_COPY) {
        count(SPY_COPIED_BYTES, length);
    }
    /* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.bcopy): memmove is this function */
    bcopy(from, to, length);
    return to;
}

EXPORTED void *memcpy(void *restrict to, const void *restrict from, size_t length)
{
    return memmove(to, from, length);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
