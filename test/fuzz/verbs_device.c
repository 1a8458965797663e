/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs_device.h"

#include "../../btl_openib/filter.h"
#include "harness.h"

/* These are macros around the functions that are defined here. */
#undef ibv_query_port
#undef ibv_reg_mr

#define REGISTRATION_MAX (16 * TRI_MIB)

unsigned device_answers;

static uint32_t last_qp_number;
static struct rdma_cm_event *next_event;

static int poll_cq(struct ibv_cq *cq, TRI_UNUSED int count, TRI_UNUSED struct ibv_wc *completions)
{
    CHECK(cq->cqe > 0);
    return 0;
}

static int post_send(struct ibv_qp *qp, TRI_UNUSED struct ibv_send_wr *requests,
                     TRI_UNUSED struct ibv_send_wr **refused)
{
    CHECK(0 != qp->qp_num);
    return 0;
}

/* This ends the trial at the start, which would wait for a completion. */
static int post_recv(struct ibv_qp *qp, TRI_UNUSED struct ibv_recv_wr *requests,
                     TRI_UNUSED struct ibv_recv_wr **refused)
{
    CHECK(NULL == qp->srq);
    return 0 == requests->wr_id ? EINVAL : 0;
}

static int post_srq_recv(TRI_UNUSED struct ibv_srq *srq, TRI_UNUSED struct ibv_recv_wr *requests,
                         TRI_UNUSED struct ibv_recv_wr **refused)
{
    return 0;
}

static struct ibv_device device = {.name = "fuzz0"};
static struct ibv_context verbs = {.device = &device,
                                   .async_fd = -1,
                                   .ops = {.poll_cq = poll_cq,
                                           .post_send = post_send,
                                           .post_recv = post_recv,
                                           .post_srq_recv = post_srq_recv}};

void device_open_modules(tri_component_t *component, const void *argument)
{
    static tri_ib_devices_t devices = {.users = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    const device_config_t *config = argument;
    const tri_ib_port_t port = {
        .devices = &devices,
        .verbs = &verbs,
        .number = 1,
        .device = {.max_cq = 64,
                   .max_cqe = 4096,
                   .max_qp_wr = 1024,
                   .max_srq = config->has_srq,
                   .max_srq_wr = 1024,
                   .max_qp_rd_atom = 4,
                   .max_qp_init_rd_atom = 4},
        .attributes = {.active_mtu = IBV_MTU_1024, .link_layer = IBV_LINK_LAYER_ETHERNET},
        .is_iwarp = config->is_iwarp,
        .ip = {4, 24, {10, 1, 0, 1}},
        .by_rdmacm = tri_ib_rdmacm_is_allowed(config->params),
        .by_oob = !config->is_iwarp && tri_ib_oob_is_allowed(config->params),
        .source.pkeys = {0xffff}};

    last_qp_number = 0;
    if (tri_ib_filters_are_valid(component, config->params)) {
        tri_ib_module_open(component, config->params, &port, 1);
    }
}

void device_serve_event(tri_ib_context_t *context, enum rdma_cm_event_type type,
                        struct rdma_cm_id *id, const void *private_data, size_t length)
{
    next_event = test_alloc(sizeof(*next_event));
    next_event->event = NULL != id ? type : RDMA_CM_EVENT_CONNECT_REQUEST;
    next_event->id = id;
    if (NULL == id) {
        rdma_create_id(context->channel, &next_event->id, NULL, RDMA_PS_TCP);
    }
    next_event->param.conn.private_data_len = (uint8_t) tri_min(length, UINT8_MAX);
    next_event->param.conn.private_data = length > 0 ? exact_copy(private_data, length, 0) : NULL;
    pthread_mutex_lock(&context->setup_lock);
    tri_ib_rdmacm_serve(context);
    pthread_mutex_unlock(&context->setup_lock);
}

/* ---- libibverbs ---- */

static int release(void *object)
{
    free(object);
    return 0;
}

const char *ibv_get_device_name(struct ibv_device *device_)
{
    return device_->name;
}

struct ibv_pd *ibv_alloc_pd(TRI_UNUSED struct ibv_context *context)
{
    return test_alloc(sizeof(struct ibv_pd));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return release(pd);
}

struct ibv_mr *ibv_reg_mr(TRI_UNUSED struct ibv_pd *pd, void *addr, size_t length,
                          TRI_UNUSED int access)
{
    if (length > REGISTRATION_MAX) {
        errno = ENOMEM;
        return NULL;
    }
    return exact_copy(&(struct ibv_mr){.addr = addr, .length = length}, sizeof(struct ibv_mr), 0);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                TRI_UNUSED uint64_t iova, unsigned int access)
{
    return ibv_reg_mr(pd, addr, length, (int) access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return release(mr);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, TRI_UNUSED void *cq_context,
                             TRI_UNUSED struct ibv_comp_channel *channel,
                             TRI_UNUSED int comp_vector)
{
    return exact_copy(&(struct ibv_cq){.context = context, .cqe = cqe}, sizeof(struct ibv_cq), 0);
}

/* The port cannot be read again, so it keeps the addresses with which it started. */
int _ibv_query_gid_ex(TRI_UNUSED struct ibv_context *context, TRI_UNUSED uint32_t port_num,
                      TRI_UNUSED uint32_t gid_index, TRI_UNUSED struct ibv_gid_entry *entry,
                      TRI_UNUSED uint32_t flags, TRI_UNUSED size_t entry_size)
{
    return ENODATA;
}

int ibv_query_port(TRI_UNUSED struct ibv_context *context, TRI_UNUSED uint8_t port_num,
                   TRI_UNUSED struct _compat_ibv_port_attr *port_attr)
{
    return EIO;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return release(cq);
}

struct ibv_srq *ibv_create_srq(TRI_UNUSED struct ibv_pd *pd,
                               TRI_UNUSED struct ibv_srq_init_attr *srq_init_attr)
{
    return exact_copy(&(struct ibv_srq){.context = &verbs}, sizeof(struct ibv_srq), 0);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return release(srq);
}

struct ibv_qp *ibv_create_qp(TRI_UNUSED struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    const struct ibv_qp qp = {
        .context = &verbs, .srq = qp_init_attr->srq, .qp_num = ++last_qp_number};

    return exact_copy(&qp, sizeof(qp), 0);
}

/* A device checks the path that a handshake gave. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if ((attr_mask & IBV_QP_PATH_MTU) && attr->path_mtu < IBV_MTU_256) {
        return EINVAL;
    }
    qp->state = attr_mask & IBV_QP_STATE ? attr->qp_state : qp->state;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    return release(qp);
}

/* ---- librdmacm ---- */

struct rdma_event_channel *rdma_create_event_channel(void)
{
    return exact_copy(&(struct rdma_event_channel){.fd = -1}, sizeof(struct rdma_event_channel), 0);
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    free(channel);
}

int rdma_get_cm_event(TRI_UNUSED struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    *event = next_event;
    next_event = NULL;
    return NULL != *event ? 0 : -1;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    free((void *) event->param.conn.private_data);
    return release(event);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   TRI_UNUSED enum rdma_port_space ps)
{
    *id = test_alloc(sizeof(**id));
    **id = (struct rdma_cm_id){.verbs = &verbs, .channel = channel, .context = context};
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    CHECK(NULL == id->qp);
    return release(id);
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
    if (NULL != id->qp) {
        errno = EINVAL;
        return -1;
    }
    id->qp = ibv_create_qp_ex(id->verbs, qp_init_attr);
    return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
    ibv_destroy_qp(id->qp);
    id->qp = NULL;
}

static int touch(const struct rdma_cm_id *id)
{
    CHECK(&verbs == id->verbs);
    return 0;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
    return (__be16) (touch(id) + 1);
}

int rdma_set_option(struct rdma_cm_id *id, TRI_UNUSED int level, TRI_UNUSED int optname,
                    TRI_UNUSED void *optval, TRI_UNUSED size_t optlen)
{
    return touch(id);
}

int rdma_bind_addr(struct rdma_cm_id *id, TRI_UNUSED struct sockaddr *addr)
{
    return touch(id);
}

int rdma_listen(struct rdma_cm_id *id, TRI_UNUSED int backlog)
{
    return touch(id);
}

int rdma_resolve_addr(struct rdma_cm_id *id, TRI_UNUSED struct sockaddr *src_addr,
                      TRI_UNUSED struct sockaddr *dst_addr, TRI_UNUSED int timeout_ms)
{
    return touch(id);
}

int rdma_resolve_route(struct rdma_cm_id *id, TRI_UNUSED int timeout_ms)
{
    return touch(id);
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
    qp_attr->path_mtu = IBV_MTU_1024;
    *qp_attr_mask = IBV_QP_STATE | (IBV_QPS_RTR == qp_attr->qp_state ? IBV_QP_PATH_MTU : 0);
    return touch(id);
}

int rdma_establish(struct rdma_cm_id *id)
{
    return touch(id);
}

int rdma_connect(struct rdma_cm_id *id, TRI_UNUSED struct rdma_conn_param *conn_param)
{
    return touch(id);
}

int rdma_accept(struct rdma_cm_id *id, TRI_UNUSED struct rdma_conn_param *conn_param)
{
    device_answers++;
    return touch(id);
}

int rdma_reject(struct rdma_cm_id *id, TRI_UNUSED const void *private_data,
                uint8_t private_data_len)
{
    device_answers += private_data_len > 0;
    return touch(id);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    return touch(id);
}
