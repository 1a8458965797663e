/* SPDX-License-Identifier: BSD-3-Clause */
#include "extended.h"

/* A card has few doorbells for thread domains, so it may refuse one. */
void tri_ib_domain_open(tri_ib_context_t *context)
{
    const tri_ib_module_t *module = context->module;
    tri_ib_domain_t *domain = &context->domain;

    if (NULL != domain->pd) {
        return;
    }
    domain->pd = module->pd;
    if (!module->is_extended || NULL != module->driver_lock || !tri_bias_is_available()) {
        return;
    }
    struct ibv_parent_domain_init_attr attributes = {
        .pd = module->pd,
        .td = ibv_alloc_td(module->port.verbs, &(struct ibv_td_init_attr){.comp_mask = 0})};
    if (NULL == attributes.td) {
        return;
    }
    struct ibv_pd *parent = ibv_alloc_parent_domain(module->port.verbs, &attributes);
    if (NULL == parent) {
        ibv_dealloc_td(attributes.td);
        return;
    }
    OBJ_CONSTRUCT(&domain->mutex, opal_mutex_t);
    domain->td = attributes.td;
    domain->pd = parent;
}

void tri_ib_domain_close(tri_ib_context_t *context)
{
    tri_ib_domain_t *domain = &context->domain;

    if (NULL != domain->td) {
        ibv_dealloc_pd(domain->pd);
        ibv_dealloc_td(domain->td);
        OBJ_DESTRUCT(&domain->mutex);
        domain->td = NULL;
    }
}

void tri_ib_domain_lock(tri_ib_context_t *context)
{
    if (NULL != context->domain.td) {
        tri_bias_lock(&context->domain.bias, &context->domain.mutex);
    }
}

void tri_ib_domain_unlock(tri_ib_context_t *context)
{
    if (NULL != context->domain.td) {
        tri_bias_unlock_service(&context->domain.bias, &context->domain.mutex);
    }
}

tri_ib_cq_t tri_ib_cq_create(const tri_ib_module_t *module, size_t entries, void *owner,
                             struct ibv_comp_channel *channel, bool is_in_domain)
{
    struct ibv_cq_init_attr_ex attributes = {
        .cqe = (uint32_t) entries,
        .cq_context = owner,
        .channel = channel,
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM,
        .comp_mask = is_in_domain ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0,
        .flags = is_in_domain ? IBV_CREATE_CQ_ATTR_SINGLE_THREADED : 0};
    struct ibv_cq_ex *extended = module->is_extended
                                     ? ibv_create_cq_ex(module->port.verbs, &attributes)
                                     : NULL;

    if (NULL != extended) {
        return (tri_ib_cq_t){ibv_cq_ex_to_cq(extended), extended};
    }
    return (tri_ib_cq_t){ibv_create_cq(module->port.verbs, (int) entries, owner, channel, 0), NULL};
}

struct ibv_qp_init_attr_ex tri_ib_handle_attributes(const tri_ib_module_t *module,
                                                    struct ibv_pd *pd, struct ibv_cq *cq,
                                                    struct ibv_srq *srq, uint32_t receives)
{
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .srq = srq,
        .cap = {.max_send_wr = TRI_IB_SEND_DEPTH + TRI_IB_RTR_POSTS,
                .max_recv_wr = NULL == srq ? receives : 0,
                .max_send_sge = 1,
                .max_recv_sge = NULL == srq ? 1 : 0,
                .max_inline_data = module->max_inline},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd};

    /* The driver sizes its work requests by this list, so it has those of ibv_post_send too. */
    if (module->is_extended) {
        attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE
                                    | IBV_QP_EX_WITH_RDMA_READ;
    }
    if (module->is_extended && tri_device_has_atomics(&module->core)) {
        attributes.send_ops_flags |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
                                     | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    }
    return attributes;
}
