/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Put and get. A put completes when it is visible, which only a write with FI_DELIVERY_COMPLETE,
 * the endpoint's default, can tell. So a run of puts ends in one such write, and costs one reply.
 */
#include "btl_ofi.h"

#include <rdma/fi_rma.h>

enum { PIECES_MAX = 4 };

/* One write. It lives in the operation that it completes, for providers that read it late. */
typedef struct write {
    struct iovec local[PIECES_MAX];
    void *descriptors[PIECES_MAX];
    struct fi_rma_iov remote[PIECES_MAX];
} write_t;

typedef struct plan {
    write_t write;
    size_t local_count;
    size_t remote_count;
    size_t size;
    tri_rma_t *last;
} plan_t;

_Static_assert(sizeof(write_t) <= sizeof(((tri_rma_t *) NULL)->scratch), "a put holds its write");

static struct fi_rma_iov target_of(const tri_rma_t *rma)
{
    tri_ofi_rkey_t rkey;

    memcpy(&rkey, rma->target.rkey, sizeof(rkey));
    return (struct fi_rma_iov){rma->remote - rkey.base, rma->size, rkey.key};
}

/* Whether a write of this size is in place before any later one is. */
static bool orders_writes(const struct fi_info *info, size_t size)
{
    return (info->tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW))
           && size <= info->ep_attr->max_order_waw_size;
}

static bool adjoins(const plan_t *plan, struct fi_rma_iov target)
{
    if (0 == plan->remote_count) {
        return false;
    }
    const struct fi_rma_iov *previous = &plan->write.remote[plan->remote_count - 1];
    return previous->key == target.key && previous->addr + previous->len == target.addr;
}

static bool piece_fits(const plan_t *plan, const struct fi_info *info, const tri_rma_t *put)
{
    return plan->local_count < tri_min(info->tx_attr->iov_limit, PIECES_MAX)
           && (plan->remote_count < info->tx_attr->rma_iov_limit || adjoins(plan, target_of(put)))
           && plan->size + put->size <= info->ep_attr->max_msg_size;
}

static void add_piece(plan_t *plan, tri_rma_t *put)
{
    const struct fi_rma_iov target = target_of(put);

    if (adjoins(plan, target)) {
        plan->write.remote[plan->remote_count - 1].len += target.len;
    } else {
        plan->write.remote[plan->remote_count++] = target;
    }
    plan->write.local[plan->local_count] = (struct iovec){put->local, put->size};
    plan->write.descriptors[plan->local_count++] = tri_ofi_descriptor_of(&put->op);
    plan->size += put->size;
    plan->last = put;
}

static tri_status_t post_write(tri_conn_t *conn, const plan_t *plan)
{
    struct fid_ep *endpoint = tri_ofi_context_of(conn->context)->endpoint;
    write_t *write = memcpy(plan->last->scratch, &plan->write, sizeof(plan->write));
    const struct fi_rma_iov *target = write->remote;
    const fi_addr_t peer = tri_ofi_address_of(conn);
    void *context = plan->last->op.scratch;
    /* Copying a few bytes into the command saves the device a fetch. */
    const uint64_t inline_flag = plan->size <= conn->context->module->caps.inject_size ? FI_INJECT
                                                                                       : 0;

    if (plan->remote_count > 1 || 0 != inline_flag) {
        const struct fi_msg_rma message = {
            write->local, write->descriptors, plan->local_count, peer,
            target,       plan->remote_count, context,           0};
        return tri_ofi_posted(
            conn, "fi_writemsg",
            fi_writemsg(endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE | inline_flag));
    }
    if (plan->local_count > 1) {
        return tri_ofi_posted(conn, "fi_writev",
                              fi_writev(endpoint, write->local, write->descriptors,
                                        plan->local_count, peer, target->addr, target->key,
                                        context));
    }
    return tri_ofi_posted(conn, "fi_write",
                          fi_write(endpoint, write->local[0].iov_base, plan->size,
                                   write->descriptors[0], peer, target->addr, target->key,
                                   context));
}

static tri_status_t inject_write(tri_conn_t *conn, tri_rma_t *put)
{
    const struct fi_rma_iov target = target_of(put);
    const tri_status_t status = tri_ofi_injected(
        conn, "fi_inject_write",
        fi_inject_write(tri_ofi_context_of(conn->context)->endpoint, put->local, put->size,
                        tri_ofi_address_of(conn), target.addr, target.key));

    put->started = TRI_OK == status;
    return status;
}

tri_status_t tri_ofi_put(tri_conn_t *conn, tri_rma_t *first, size_t *count)
{
    const tri_module_t *module = conn->context->module;
    const struct fi_info *info = ((const tri_ofi_module_t *) module)->info;
    const size_t offered = *count;
    tri_rma_t *put = first;
    plan_t plan = {.local_count = 0};
    size_t taken = 0;

    if (!tri_ofi_has_slot(conn)) {
        return TRI_AGAIN;
    }
    /* Small puts that the closing write has no room for go ahead of it, with no completion. */
    for (; offered - taken > PIECES_MAX && put->size <= module->caps.inject_size
           && orders_writes(info, put->size);
         taken++, put = tri_rma_of(put->op.next)) {
        const tri_status_t status = put->started ? TRI_OK : inject_write(conn, put);
        if (TRI_OK != status) {
            return status;
        }
    }
    do {
        add_piece(&plan, put);
        put = tri_rma_of(put->op.next);
    } while (++taken < offered && piece_fits(&plan, info, put));
    *count = taken;
    return post_write(conn, &plan);
}

tri_status_t tri_ofi_get(tri_conn_t *conn, tri_rma_t *get)
{
    tri_ofi_context_t *context = tri_ofi_context_of(conn->context);
    const struct fi_rma_iov source = target_of(get);

    if (!tri_ofi_has_slot(conn)) {
        return TRI_AGAIN;
    }
    return tri_ofi_posted(conn, "fi_read",
                          fi_read(context->endpoint, get->local, get->size,
                                  tri_ofi_descriptor_of(&get->op), tri_ofi_address_of(conn),
                                  source.addr, source.key, get->op.scratch));
}
