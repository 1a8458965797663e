/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded between btl_openib and a real device. TEST_SHIM, a list of these words, makes the
 * device poorer than it is. It refuses unreliable datagram queue pairs always.
 *
 *   no-srq         reports no shared receive queues
 *   refuse-srq     reports them, and refuses to make one
 *   small-cq       allows 96 completions in a queue
 *   unknown-speed  reports a speed and a width that no table has
 *   again          refuses one post in ten, receives included
 *   broken-send    fails the first send of over 1 KiB, and aborts at a second
 *   bad-completion  reports the end of each RDMA read as an error
 *   two-qps        refuses a process a third queue pair
 *   four-qps       refuses it a fifth
 *   flaky-rdmacm   fails the first address resolution, route resolution and connect
 *   flaky-later    the same, but only once the process has made or accepted a connect
 *   no-route       fails every route resolution
 *   mute-rdmacm    loses every connect request, as Soft-RoCE does without its GSI queue pair
 *   qp-errors      puts a queue pair in the error state before one post in 200, four times
 *   untidy-flush   reports a flush as Soft-iWARP does at worst: twice, and as an operation error
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
/* The library may have been loaded privately, where RTLD_NEXT does not look. */
#define REAL(name) ((__typeof__(&(name))) dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #name))
#define REAL_CM(name) ((__typeof__(&(name))) dlsym(dlopen("librdmacm.so.1", RTLD_LAZY), #name))

/* The queue that works around a driver's fault takes no completions, and is let through. */
enum { SMALL_CQ = 96, PLACEHOLDER_CQ = 32768 };

/* All devices in a guest have one driver, so one copy of its calls will do. */
static struct ibv_context_ops real;
static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

static bool has(const char *word)
{
    const char *words = getenv("TEST_SHIM");
    return NULL != words && NULL != strstr(words, word);
}

static bool refuses(void)
{
    static _Atomic unsigned posts;
    return has("again") && 0 == ++posts % 10;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    static bool has_failed;
    static _Atomic unsigned posts;

    *refused = request;
    if (has("qp-errors") && 0 == ++posts % 200 && posts <= 800) {
        (void) REAL(ibv_modify_qp)(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                                   IBV_QP_STATE);
    }
    if (has("broken-send") && IBV_WR_SEND == request->opcode && request->num_sge > 0
        && request->sg_list->length > 1024) {
        if (has_failed) {
            abort();
        }
        has_failed = true;
        return EINVAL;
    }
    return refuses() ? ENOMEM : real.post_send(qp, request, refused);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
    const bool repeats = has("untidy-flush") && room > 1;
    int count = real.poll_cq(cq, repeats ? room / 2 : room, completions);

    for (int i = 0, given = count; i < given && repeats; i++) {
        if (IBV_WC_WR_FLUSH_ERR == completions[i].status && IBV_WC_RECV != completions[i].opcode) {
            completions[count++] = completions[i];
            completions[i].status = IBV_WC_LOC_QP_OP_ERR;
        }
    }
    for (int i = 0; i < count && has("bad-completion"); i++) {
        if (IBV_WC_RDMA_READ == completions[i].opcode) {
            completions[i].status = IBV_WC_REM_ACCESS_ERR;
        }
    }
    return count;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    *refused = request;
    return refuses() ? ENOMEM : real.post_recv(qp, request, refused);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **refused)
{
    *refused = request;
    return refuses() ? ENOMEM : real.post_srq_recv(srq, request, refused);
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port,
                      size_t size)
{
    const int rc = real_query_port(context, number, port, size);

    port->active_speed = 3;
#ifdef TRI_IB_HAS_SPEED_EX
    port->active_speed_ex = 0;
#endif
    port->active_width = 0x80;
    return rc;
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const int rc = REAL(ibv_query_device)(context, device_attr);

    device_attr->max_srq *= !has("no-srq");
    device_attr->max_cqe = has("small-cq") ? SMALL_CQ : device_attr->max_cqe;
    if (post_send != context->ops.post_send) {
        real = context->ops;
        context->ops.poll_cq = poll_cq;
        context->ops.post_send = post_send;
        context->ops.post_recv = post_recv;
        context->ops.post_srq_recv = post_srq_recv;
    }
    if (has("unknown-speed") && query_port != verbs_get_ctx(context)->query_port) {
        real_query_port = verbs_get_ctx(context)->query_port;
        verbs_get_ctx(context)->query_port = query_port;
    }
    return rc;
}

static void *refusal(void)
{
    errno = EOPNOTSUPP;
    return NULL;
}

static atomic_int queue_pairs;

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (IBV_QPT_RC != qp_init_attr->qp_type) {
        return refusal();
    }
    if ((queue_pairs >= 2 && has("two-qps")) || (queue_pairs >= 4 && has("four-qps"))) {
        errno = ENOMEM;
        return NULL;
    }
    struct ibv_qp *qp = REAL(ibv_create_qp)(pd, qp_init_attr);

    queue_pairs += NULL != qp;
    return qp;
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    queue_pairs--;
    return REAL(ibv_destroy_qp)(qp);
}

static int refuse_call(const char *call, int error)
{
    fprintf(stderr, "shim: refused %s\n", call);
    errno = error;
    return -1;
}

static atomic_bool has_connected;

static bool is_flaky(atomic_flag *has_failed)
{
    return (has("flaky-rdmacm") || (has("flaky-later") && has_connected))
           && !atomic_flag_test_and_set(has_failed);
}

EXPORTED int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    has_connected = true;
    return REAL_CM(rdma_accept)(id, conn_param);
}

EXPORTED int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
                               struct sockaddr *dst_addr, int timeout_ms)
{
    static atomic_flag has_failed = ATOMIC_FLAG_INIT;

    if (is_flaky(&has_failed)) {
        return refuse_call(__func__, EHOSTUNREACH);
    }
    return REAL_CM(rdma_resolve_addr)(id, src_addr, dst_addr, timeout_ms);
}

EXPORTED int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    static atomic_flag has_failed = ATOMIC_FLAG_INIT;

    if (has("no-route") || is_flaky(&has_failed)) {
        return refuse_call(__func__, ETIMEDOUT);
    }
    return REAL_CM(rdma_resolve_route)(id, timeout_ms);
}

EXPORTED int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    static atomic_flag has_failed = ATOMIC_FLAG_INIT;

    if (is_flaky(&has_failed)) {
        return refuse_call(__func__, ECONNREFUSED);
    }
    if (has("mute-rdmacm")) {
        (void) refuse_call(__func__, 0);
        return 0;
    }
    has_connected = true;
    return REAL_CM(rdma_connect)(id, conn_param);
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    return has("-srq") ? refusal() : REAL(ibv_create_srq)(pd, srq_init_attr);
}

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                      struct ibv_comp_channel *channel, int comp_vector)
{
    return has("small-cq") && cqe > SMALL_CQ && PLACEHOLDER_CQ != cqe
               ? refusal()
               : REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
}
