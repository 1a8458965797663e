/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded between btl_openib and a real device, to give it a habit of another driver or host.
 * TEST_DRIVER names the habit:
 *
 *   single-threaded  aborts if two threads are in calls on queues at once, as mlx5 does under
 *                    MLX5_SINGLE_THREADED=1
 *   large-pages      reports pages of 64 KiB, and aborts at a registration of part of one
 *   no-queue-pairs   has run out of queue pairs once the port is open
 *   truncating       delivers four bytes of each packet
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
/* The library may have been loaded privately, where RTLD_NEXT does not look. */
#define REAL(name) ((__typeof__(&(name))) dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #name))

/* This is a macro around the function that is defined here. */
#undef ibv_reg_mr

enum { LARGE_PAGE = 65536, OVERLAP_US = 20000 };

static struct ibv_context_ops real;
static atomic_bool is_in_use;

static bool has(const char *habit)
{
    const char *chosen = getenv("TEST_DRIVER");
    return NULL != chosen && 0 == strcmp(chosen, habit);
}

static _Noreturn void violation(const char *what)
{
    fprintf(stderr, "driver violation: %s\n", what);
    abort();
}

/* Any thread but the main one stays inside for long enough that a polling thread would meet it. */
static void enter(void)
{
    if (!has("single-threaded")) {
        return;
    }
    if (atomic_exchange(&is_in_use, true)) {
        violation("two threads are in the driver");
    }
    if (gettid() != getpid()) {
        usleep(OVERLAP_US);
    }
}

static int leave(int result)
{
    atomic_store(&is_in_use, false);
    return result;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    enter();
    return leave(real.post_send(qp, request, refused));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    enter();
    return leave(real.post_recv(qp, request, refused));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused)
{
    enter();
    return leave(real.post_srq_recv(srq, request, refused));
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
    enter();
    const int count = real.poll_cq(cq, room, completions);
    for (int i = 0; i < count && has("truncating") && NULL != cq->cq_context; i++) {
        completions[i].byte_len = 4;
    }
    return leave(count);
}

/* mlx5 takes the completion queue's lock here, to remove the queue pair's entries. */
EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    enter();
    return leave(REAL(ibv_destroy_qp)(qp));
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    if (post_send != context->ops.post_send) {
        real = context->ops;
        context->ops.poll_cq = poll_cq;
        context->ops.post_send = post_send;
        context->ops.post_recv = post_recv;
        context->ops.post_srq_recv = post_srq_recv;
    }
    return REAL(ibv_query_device)(context, device_attr);
}

/* The completion queue of the queue pair that probes the port has no owner. */
EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (has("no-queue-pairs") && NULL != qp_init_attr->send_cq->cq_context) {
        errno = ENOMEM;
        return NULL;
    }
    return REAL(ibv_create_qp)(pd, qp_init_attr);
}

EXPORTED int opal_getpagesize(void);

EXPORTED int opal_getpagesize(void)
{
    return has("large-pages") ? LARGE_PAGE : getpagesize();
}

static void check_pages(const void *address, size_t length)
{
    if (has("large-pages") && 0 != ((uintptr_t) address | length) % LARGE_PAGE) {
        violation("a registration covers part of a page");
    }
}

EXPORTED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    check_pages(addr, length);
    return REAL(ibv_reg_mr)(pd, addr, length, access);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned int access)
{
    check_pages(addr, length);
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}
