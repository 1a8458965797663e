/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics. A transfer uses the cheapest UCT call that takes its size. */
#include "btl_uct.h"

/* ---- Put and get ---- */

/* Above this a copy costs more than a completion. */
#define BUFFERED_MAX TRI_KIB

/* The size limits of the short, bcopy and zcopy calls. A maximum is 0 if the call is missing. */
typedef struct rma_limits {
    size_t max_short;
    size_t max_bcopy;
    size_t min_zcopy;
    size_t max_zcopy;
} rma_limits_t;

TRI_INLINE rma_limits_t put_limits(const uct_iface_attr_t *attributes)
{
    const uint64_t flags = attributes->cap.flags;

    return (rma_limits_t){
        .max_short = flags & UCT_IFACE_FLAG_PUT_SHORT ? attributes->cap.put.max_short : 0,
        .max_bcopy = flags & UCT_IFACE_FLAG_PUT_BCOPY ? attributes->cap.put.max_bcopy : 0,
        .max_zcopy = flags & UCT_IFACE_FLAG_PUT_ZCOPY ? attributes->cap.put.max_zcopy : 0,
        .min_zcopy = attributes->cap.put.min_zcopy,
    };
}

TRI_INLINE rma_limits_t get_limits(const uct_iface_attr_t *attributes)
{
    const uint64_t flags = attributes->cap.flags;

    return (rma_limits_t){
        .max_short = flags & UCT_IFACE_FLAG_GET_SHORT ? attributes->cap.get.max_short : 0,
        .max_bcopy = flags & UCT_IFACE_FLAG_GET_BCOPY ? attributes->cap.get.max_bcopy : 0,
        .max_zcopy = flags & UCT_IFACE_FLAG_GET_ZCOPY ? attributes->cap.get.max_zcopy : 0,
        .min_zcopy = attributes->cap.get.min_zcopy,
    };
}

static size_t rma_max_size(const tri_uct_resource_t *resource, rma_limits_t limits)
{
    const size_t copied = tri_max(limits.max_short, limits.max_bcopy);
    const bool needs_keys = resource->domain_flags & TRI_UCT_NEEDS_KEYS;

    /* A domain that needs keys and cannot register reaches only the memory that it allocated. */
    if ((needs_keys && !(resource->domain_flags & UCT_MD_FLAG_REG))
        || resource->key_size > TRI_RKEY_MAX) {
        return 0;
    }
    /* zcopy counts only if it leaves no gap above the sizes that are copied. */
    size_t limit = copied;
    if (limits.min_zcopy <= 1 || limits.min_zcopy - 1 <= copied) {
        limit = tri_max(copied, limits.max_zcopy);
    }
    /* Transfers that are limited to less than this are no faster than messages. */
    return limit >= TRI_MIB ? limit : 0;
}

/* See tri_uct_confirm_puts. */
static bool reads_puts_back(const tri_uct_resource_t *resource)
{
    return TRI_DEVICE_RDMA == resource->device_type;
}

size_t tri_uct_put_limit(const tri_uct_resource_t *resource)
{
    if (reads_puts_back(resource) && 0 == get_limits(&resource->attributes).max_bcopy) {
        return 0;
    }
    return rma_max_size(resource, put_limits(&resource->attributes));
}

size_t tri_uct_get_limit(const tri_uct_resource_t *resource)
{
    return rma_max_size(resource, get_limits(&resource->attributes));
}

static size_t copy_limit(rma_limits_t limits)
{
    if (limits.max_zcopy < limits.max_bcopy) {
        return tri_max(limits.max_short, limits.max_bcopy);
    }
    return tri_max(tri_max(limits.max_short, BUFFERED_MAX), limits.min_zcopy);
}

size_t tri_uct_copy_limit(const tri_uct_resource_t *resource)
{
    return tri_max(copy_limit(put_limits(&resource->attributes)),
                   copy_limit(get_limits(&resource->attributes)));
}

static bool is_buffered(rma_limits_t limits, size_t size)
{
    return size <= limits.max_bcopy
           && (size <= BUFFERED_MAX || size < limits.min_zcopy || size > limits.max_zcopy);
}

static uct_iov_t local_iov(const tri_transfer_t *transfer)
{
    return (uct_iov_t){
        transfer->local, transfer->size,
        NULL != transfer->request->mr ? transfer->request->mr->handle : UCT_MEM_HANDLE_NULL, 0, 1};
}

static size_t put_pack(void *buffer, void *argument)
{
    const tri_transfer_t *put = argument;

    memcpy(buffer, put->local, put->size);
    return put->size;
}

static void get_unpack(void *local, const void *data, size_t length)
{
    memcpy(local, data, length);
}

static const uct_iface_attr_t *attributes_of(const tri_uct_link_t *link)
{
    return &tri_uct_link_context(&link->core)->lanes[TRI_LANE_BULK]->resource.attributes;
}

static tri_status_t post_put(tri_uct_link_t *link, tri_transfer_t *put, uct_rkey_t rkey)
{
    const rma_limits_t limits = put_limits(attributes_of(link));
    const uct_iov_t iov = local_iov(put);

    if (put->size <= limits.max_short) {
        return tri_uct_posted(
            link, "uct_ep_put_short",
            uct_ep_put_short(link->ep, put->local, (unsigned) put->size, put->remote, rkey));
    }
    if (is_buffered(limits, put->size)) {
        return tri_uct_posted(
            link, "uct_ep_put_bcopy",
            tri_uct_status_of(uct_ep_put_bcopy(link->ep, put_pack, put, put->remote, rkey)));
    }
    return tri_uct_posted(link, "uct_ep_put_zcopy",
                          uct_ep_put_zcopy(link->ep, &iov, 1, put->remote, rkey, NULL));
}

static void discard_unpack(TRI_UNUSED void *local, TRI_UNUSED const void *data,
                           TRI_UNUSED size_t length)
{
}

/* On a card, a flush means only that the target's card has the data, which may still be on its way
 * to memory. A read through that card cannot pass it. UCT_FLUSH_FLAG_REMOTE is such a read, but
 * older releases lack it, and only mlx5 devices have the key that it needs. */
ucs_status_t tri_uct_confirm_puts(tri_request_t *request)
{
    tri_uct_pending_t *pending = tri_uct_pending_of(request);
    uct_ep_h ep = tri_uct_link_of(request->link)->ep;
    const tri_uct_iface_t *iface = tri_uct_link_context(request->link)->lanes[TRI_LANE_BULK];

    if (!reads_puts_back(&iface->resource)) {
        return uct_ep_flush(ep, UCT_FLUSH_FLAG_LOCAL, &pending->completion);
    }
    const ucs_status_t status = iface->needs_fence ? uct_ep_fence(ep, 0) : UCS_OK;
    if (UCS_OK != status) {
        return status;
    }
    return uct_ep_get_bcopy(ep, discard_unpack, NULL, 1, pending->last_byte,
                            pending->key->bundle.rkey, &pending->completion);
}

/* A put's own completion means only that its buffer is free. So a run of puts is confirmed once,
 * and completes when the data is visible. */
tri_status_t tri_uct_put(tri_link_t *core, tri_transfer_t *first, size_t *count)
{
    tri_uct_link_t *link = tri_uct_link_of(core);
    tri_uct_key_t *key = tri_uct_key_find(link, first->rkey);
    tri_transfer_t *last = first;
    size_t taken = 1;

    if (NULL == key || TRI_OK != post_put(link, first, key->bundle.rkey)) {
        return TRI_AGAIN;
    }
    for (; taken < *count; taken++) {
        tri_transfer_t *next = last->next;

        if (0 != memcmp(next->rkey, key->packed, TRI_RKEY_MAX)
            || TRI_OK != post_put(link, next, key->bundle.rkey)) {
            break;
        }
        last = next;
    }
    *count = taken;
    key->users++;
    tri_uct_completion_begin(last->request, key);
    tri_uct_pending_of(last->request)->last_byte = last->remote + last->size - 1;
    tri_uct_complete_after_flush(last->request);
    return TRI_OK;
}

static ucs_status_t post_get(tri_uct_link_t *link, tri_transfer_t *get, uct_rkey_t rkey,
                             uct_completion_t *completion)
{
    const rma_limits_t limits = get_limits(attributes_of(link));
    const uct_iov_t iov = local_iov(get);

    if (get->size <= limits.max_short) {
        return uct_ep_get_short(link->ep, get->local, (unsigned) get->size, get->remote, rkey);
    }
    if (is_buffered(limits, get->size)) {
        return uct_ep_get_bcopy(link->ep, get_unpack, get->local, get->size, get->remote, rkey,
                                completion);
    }
    return uct_ep_get_zcopy(link->ep, &iov, 1, get->remote, rkey, completion);
}

/* Handles the status that UCT returned for a get or an atomic. */
static tri_status_t fetch_posted(tri_request_t *request, ucs_status_t status)
{
    tri_uct_pending_t *pending = tri_uct_pending_of(request);

    if (UCS_OK == status) {
        tri_uct_completed(&pending->completion);
    }
    if (!UCS_STATUS_IS_ERR(status)) {
        pending->key->users++;
    }
    return tri_uct_posted(tri_uct_link_of(request->link), tri_request_name(request), status);
}

tri_status_t tri_uct_get(tri_link_t *core, tri_transfer_t *get)
{
    tri_uct_link_t *link = tri_uct_link_of(core);
    tri_uct_key_t *key = tri_uct_key_find(link, get->rkey);

    if (NULL == key) {
        return TRI_AGAIN;
    }
    uct_completion_t *completion = tri_uct_completion_begin(get->request, key);
    return fetch_posted(get->request, post_get(link, get, key->bundle.rkey, completion));
}

/* ---- Atomics ---- */

/* UCT_ATOMIC_OP_LAST stands for those that UCT lacks. */
static const uct_atomic_op_t opcodes[TRI_ATOMIC_OPS] = {
    [TRI_ATOMIC_ADD] = UCT_ATOMIC_OP_ADD,     [TRI_ATOMIC_AND] = UCT_ATOMIC_OP_AND,
    [TRI_ATOMIC_OR] = UCT_ATOMIC_OP_OR,       [TRI_ATOMIC_XOR] = UCT_ATOMIC_OP_XOR,
    [TRI_ATOMIC_LAND] = UCT_ATOMIC_OP_LAST,   [TRI_ATOMIC_LOR] = UCT_ATOMIC_OP_LAST,
    [TRI_ATOMIC_LXOR] = UCT_ATOMIC_OP_LAST,   [TRI_ATOMIC_SWAP] = UCT_ATOMIC_OP_SWAP,
    [TRI_ATOMIC_CSWAP] = UCT_ATOMIC_OP_CSWAP,
};

static uint32_t supported_atomics(uint64_t fetching_flags)
{
    uint32_t ops = 0;

    for (unsigned op = 0; op < TRI_ATOMIC_OPS; op++) {
        if (UCT_ATOMIC_OP_LAST != opcodes[op] && (fetching_flags & UCS_BIT(opcodes[op]))) {
            ops |= 1U << op;
        }
    }
    return ops;
}

void tri_uct_describe_atomics(tri_caps_t *caps, const tri_uct_resource_t *resource)
{
    const uct_iface_attr_t *attributes = &resource->attributes;

    caps->atomics32 = supported_atomics(attributes->cap.atomic32.fop_flags);
    caps->atomics64 = supported_atomics(attributes->cap.atomic64.fop_flags);
}

static ucs_status_t post_atomic(uct_ep_h ep, tri_atomic_step_t *step, uct_rkey_t rkey,
                                uct_completion_t *completion)
{
    const bool is_narrow = sizeof(uint32_t) == step->size;

    if (is_narrow && TRI_ATOMIC_CSWAP == step->op) {
        return uct_ep_atomic_cswap32(ep, step->compare.narrow, step->operand.narrow, step->address,
                                     rkey, &step->result.narrow, completion);
    }
    if (is_narrow) {
        return uct_ep_atomic32_fetch(ep, opcodes[step->op], step->operand.narrow,
                                     &step->result.narrow, step->address, rkey, completion);
    }
    if (TRI_ATOMIC_CSWAP == step->op) {
        return uct_ep_atomic_cswap64(ep, step->compare.wide, step->operand.wide, step->address,
                                     rkey, &step->result.wide, completion);
    }
    return uct_ep_atomic64_fetch(ep, opcodes[step->op], step->operand.wide, &step->result.wide,
                                 step->address, rkey, completion);
}

tri_status_t tri_uct_atomic(tri_link_t *core, tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    tri_uct_link_t *link = tri_uct_link_of(core);
    tri_uct_key_t *key = tri_uct_key_find(link, transfer->rkey);

    if (NULL == key) {
        return TRI_AGAIN;
    }
    uct_completion_t *completion = tri_uct_completion_begin(transfer->request, key);
    return fetch_posted(transfer->request,
                        post_atomic(link->ep, step, key->bundle.rkey, completion));
}
