/* SPDX-License-Identifier: BSD-3-Clause */
/* The set-up calls of verbs and rdmacm. */
#include <rdma/rdma_cma.h>

#include "fault.h"

#define MAKES(type, name, parameters, arguments) \
    FALLIBLE(type, name, parameters, arguments, NULL, result)
#define STEP(name, parameters, arguments) FALLIBLE(int, name, parameters, arguments, FAILURE, NULL)

#define LIBRARY "libibverbs.so.1"
#define FAILURE ENOMEM
MAKES(struct ibv_device **, ibv_get_device_list, (int *num_devices), (num_devices))
MAKES(struct ibv_context *, ibv_open_device, (struct ibv_device * device), (device))
STEP(ibv_query_device, (struct ibv_context * context, struct ibv_device_attr *device_attr),
     (context, device_attr))
STEP(ibv_query_gid, (struct ibv_context * context, uint8_t port_num, int index, union ibv_gid *gid),
     (context, port_num, index, gid))
MAKES(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context * context), (context))
MAKES(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context * context), (context))
MAKES(struct ibv_cq *, ibv_create_cq,
      (struct ibv_context * context, int cqe, void *cq_context, struct ibv_comp_channel *channel,
       int comp_vector),
      (context, cqe, cq_context, channel, comp_vector))
MAKES(struct ibv_srq *, ibv_create_srq,
      (struct ibv_pd * pd, struct ibv_srq_init_attr *srq_init_attr), (pd, srq_init_attr))
MAKES(struct ibv_qp *, ibv_create_qp, (struct ibv_pd * pd, struct ibv_qp_init_attr *qp_init_attr),
      (pd, qp_init_attr))
STEP(ibv_modify_qp, (struct ibv_qp * qp, struct ibv_qp_attr *attr, int attr_mask),
     (qp, attr, attr_mask))
MAKES(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd * pd, void *addr, size_t length, int access),
      (pd, addr, length, access))
MAKES(struct ibv_mr *, ibv_reg_mr_iova2,
      (struct ibv_pd * pd, void *addr, size_t length, uint64_t iova, unsigned int access),
      (pd, addr, length, iova, access))
#undef LIBRARY
#undef FAILURE

#define LIBRARY "librdmacm.so.1"
#define FAILURE (-1)
MAKES(struct ibv_context **, rdma_get_devices, (int *num_devices), (num_devices))
MAKES(struct rdma_event_channel *, rdma_create_event_channel, (void), ())
FALLIBLE(int, rdma_create_id,
         (struct rdma_event_channel * channel, struct rdma_cm_id **id, void *context,
          enum rdma_port_space ps),
         (channel, id, context, ps), FAILURE, 0 == result ? *id : NULL)
STEP(rdma_bind_addr, (struct rdma_cm_id * id, struct sockaddr *addr), (id, addr))
STEP(rdma_listen, (struct rdma_cm_id * id, int backlog), (id, backlog))
STEP(rdma_resolve_addr,
     (struct rdma_cm_id * id, struct sockaddr *src_addr, struct sockaddr *dst_addr, int timeout_ms),
     (id, src_addr, dst_addr, timeout_ms))
STEP(rdma_resolve_route, (struct rdma_cm_id * id, int timeout_ms), (id, timeout_ms))
FALLIBLE(int, rdma_create_qp_ex, (struct rdma_cm_id * id, struct ibv_qp_init_attr_ex *qp_init_attr),
         (id, qp_init_attr), FAILURE, 0 == result ? id->qp : NULL)
STEP(rdma_connect, (struct rdma_cm_id * id, struct rdma_conn_param *conn_param), (id, conn_param))
STEP(rdma_accept, (struct rdma_cm_id * id, struct rdma_conn_param *conn_param), (id, conn_param))
