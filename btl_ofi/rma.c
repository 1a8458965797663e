/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Put, get and atomics. A put completes when its data is visible. Only a write with
 * FI_DELIVERY_COMPLETE reports that. So a run of puts ends in one such write, and costs one reply.
 */
#include "btl_ofi.h"

#include <rdma/fi_atomic.h>

/* ---- Put and get ---- */

enum { PIECES_MAX = 4 };

/* The endpoint's default flags lack FI_DELIVERY_COMPLETE, so only the calls that take flags serve.
 */
#define VISIBLE_FLAGS (FI_COMPLETION | FI_DELIVERY_COMPLETE)

/* The vectors of one write. They are kept in the operation, for providers that read them late. */
typedef struct write {
    struct iovec local[PIECES_MAX];
    void *descriptors[PIECES_MAX];
    struct fi_rma_iov remote[PIECES_MAX];
} write_t;

/* Gathers consecutive puts into one write. */
typedef struct write_builder {
    write_t write;
    size_t local_count;
    size_t remote_count;
    size_t size;
    size_t max_size;
    tri_transfer_t *last;
} write_builder_t;

_Static_assert(sizeof(write_t) <= sizeof(((tri_transfer_t *) NULL)->scratch),
               "a put holds its write");

static struct fi_rma_iov target_of(const tri_transfer_t *transfer)
{
    tri_ofi_rkey_t rkey;

    memcpy(&rkey, transfer->rkey, sizeof(rkey));
    return (struct fi_rma_iov){transfer->remote - rkey.base, transfer->size, rkey.key};
}

/* Whether a put is in place before the next one is. The limit holds for the sizes of both. */
static bool precedes_next(const struct fi_info *info, const tri_transfer_t *put)
{
    return (info->tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW))
           && tri_max(put->size, put->next->size) <= info->ep_attr->max_order_waw_size;
}

static bool adjoins(const write_builder_t *builder, struct fi_rma_iov target)
{
    if (0 == builder->remote_count) {
        return false;
    }
    const struct fi_rma_iov *previous = &builder->write.remote[builder->remote_count - 1];
    return previous->key == target.key && previous->addr + previous->len == target.addr;
}

static bool is_on_accelerator(const tri_transfer_t *put)
{
    return NULL != put->request->mr && put->request->mr->on_accelerator;
}

/* Not every provider takes a write from two kinds of memory. */
static bool is_of_same_memory(const struct fi_info *info, const tri_transfer_t *a,
                              const tri_transfer_t *b)
{
    return !(info->caps & FI_HMEM) || is_on_accelerator(a) == is_on_accelerator(b);
}

static bool piece_fits(const write_builder_t *builder, const struct fi_info *info,
                       const tri_transfer_t *put)
{
    return builder->local_count < tri_min(info->tx_attr->iov_limit, PIECES_MAX)
           && (builder->remote_count < info->tx_attr->rma_iov_limit
               || adjoins(builder, target_of(put)))
           && builder->size + put->size <= builder->max_size
           && is_of_same_memory(info, builder->last, put);
}

static void add_piece(write_builder_t *builder, tri_transfer_t *put)
{
    const struct fi_rma_iov target = target_of(put);

    if (adjoins(builder, target)) {
        builder->write.remote[builder->remote_count - 1].len += target.len;
    } else {
        builder->write.remote[builder->remote_count++] = target;
    }
    builder->write.local[builder->local_count] = (struct iovec){put->local, put->size};
    builder->write.descriptors[builder->local_count++] = tri_ofi_descriptor_of(put->request);
    builder->size += put->size;
    builder->last = put;
}

static tri_status_t post_write(tri_link_t *link, const write_builder_t *builder)
{
    tri_ofi_context_t *context = tri_ofi_context_of(link->worker);
    write_t *write = memcpy(builder->last->scratch, &builder->write, sizeof(builder->write));
    const bool reads_back = context->read_backs.count > 0;
    struct fi_msg_rma message = {.msg_iov = write->local,
                                 .desc = write->descriptors,
                                 .iov_count = builder->local_count,
                                 .addr = tri_ofi_address_of(link),
                                 .rma_iov = write->remote,
                                 .rma_iov_count = builder->remote_count,
                                 .context = builder->last->request->scratch};
    /* Copying a few bytes into the command saves the device a fetch. */
    const uint64_t inline_flag = builder->size <= link->worker->device->caps.inject_size ? FI_INJECT
                                                                                         : 0;

    if (reads_back) {
        message.context = tri_ofi_read_back_prepare(context, builder->last->request,
                                                    &write->remote[builder->remote_count - 1]);
    }
    const ssize_t rc = fi_writemsg(tri_ofi_begin_post(link), &message, VISIBLE_FLAGS | inline_flag);
    if (reads_back && 0 == rc) {
        tri_ofi_read_back_commit(context);
    }
    return tri_ofi_posted(link, "fi_writemsg", rc);
}

static tri_status_t inject_write(tri_link_t *link, tri_transfer_t *put)
{
    const struct fi_rma_iov target = target_of(put);
    const tri_status_t status = tri_ofi_injected(
        link, "fi_inject_write",
        fi_inject_write(tri_ofi_begin_post(link), put->local, put->size, tri_ofi_address_of(link),
                        target.addr, target.key));

    put->started = TRI_OK == status;
    return status;
}

tri_status_t tri_ofi_put(tri_link_t *link, tri_transfer_t *first, size_t *count)
{
    const tri_device_t *module = link->worker->device;
    const struct fi_info *info = ((const tri_ofi_module_t *) module)->info;
    const size_t available = *count;
    tri_transfer_t *put = first;
    const tri_ofi_read_backs_t *read_backs = &tri_ofi_context_of(link->worker)->read_backs;
    write_builder_t builder = {.max_size = info->ep_attr->max_msg_size};
    size_t taken = 0;

    if (!tri_ofi_has_slot(link) || (read_backs->count > 0 && NULL == read_backs->free)) {
        return TRI_AGAIN;
    }
    /* Small puts that the closing write has no room for go ahead of it, with no completion. */
    for (; available - taken > PIECES_MAX && put->size <= module->caps.inject_size
           && precedes_next(info, put);
         taken++, put = put->next) {
        const tri_status_t status = put->started ? TRI_OK : inject_write(link, put);
        if (TRI_OK != status) {
            return status;
        }
    }
    if (taken > 0) {
        builder.max_size = tri_min(builder.max_size, info->ep_attr->max_order_waw_size);
    }
    do {
        add_piece(&builder, put);
        put = put->next;
    } while (++taken < available && piece_fits(&builder, info, put));
    *count = taken;
    return post_write(link, &builder);
}

tri_status_t tri_ofi_get(tri_link_t *link, tri_transfer_t *get)
{
    const struct fi_rma_iov source = target_of(get);

    if (!tri_ofi_has_slot(link)) {
        return TRI_AGAIN;
    }
    return tri_ofi_posted(link, "fi_read",
                          fi_read(tri_ofi_begin_post(link), get->local, get->size,
                                  tri_ofi_descriptor_of(get->request), tri_ofi_address_of(link),
                                  source.addr, source.key, get->request->scratch));
}

/* ---- Atomics ---- */

static const enum fi_op opcodes[TRI_ATOMIC_OPS] = {
    [TRI_ATOMIC_ADD] = FI_SUM,   [TRI_ATOMIC_AND] = FI_BAND,          [TRI_ATOMIC_OR] = FI_BOR,
    [TRI_ATOMIC_XOR] = FI_BXOR,  [TRI_ATOMIC_LAND] = FI_LAND,         [TRI_ATOMIC_LOR] = FI_LOR,
    [TRI_ATOMIC_LXOR] = FI_LXOR, [TRI_ATOMIC_SWAP] = FI_ATOMIC_WRITE, [TRI_ATOMIC_CSWAP] = FI_CSWAP,
};

/* The vectors of one atomic. They too are kept in the operation. */
typedef struct atomic_vectors {
    struct fi_ioc operand;
    struct fi_ioc compare;
    struct fi_ioc result;
    struct fi_rma_ioc target;
    void *descriptor;
} atomic_vectors_t;

_Static_assert(sizeof(atomic_vectors_t) <= sizeof(((tri_transfer_t *) NULL)->scratch),
               "an atomic holds its vectors");

static uint32_t supported_atomics(struct fid_ep *endpoint, enum fi_datatype type)
{
    uint32_t ops = 0;

    for (unsigned op = 0; op < TRI_ATOMIC_OPS; op++) {
        size_t count = 0;
        int rc;

        if (TRI_ATOMIC_CSWAP == op) {
            rc = fi_compare_atomicvalid(endpoint, type, opcodes[op], &count);
        } else {
            rc = fi_fetch_atomicvalid(endpoint, type, opcodes[op], &count);
        }
        if (0 == rc && count > 0) {
            ops |= 1U << op;
        }
    }
    return ops;
}

void tri_ofi_describe_atomics(tri_ofi_module_t *module)
{
    struct fid_ep *endpoint = tri_ofi_context_of(module->core.workers[0])->endpoint;

    if (module->info->caps & FI_ATOMIC) {
        module->core.caps.atomics32 = supported_atomics(endpoint, FI_UINT32);
        module->core.caps.atomics64 = supported_atomics(endpoint, FI_UINT64);
    }
}

/* A card may answer an atomic from its own cache, so this too asks for delivery. */
tri_status_t tri_ofi_atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step)
{
    atomic_vectors_t *vectors = (atomic_vectors_t *) transfer->scratch;
    void **descriptor = &vectors->descriptor;
    const struct fi_msg_atomic message = {.msg_iov = &vectors->operand,
                                          .desc = descriptor,
                                          .iov_count = 1,
                                          .addr = tri_ofi_address_of(link),
                                          .rma_iov = &vectors->target,
                                          .rma_iov_count = 1,
                                          .datatype = sizeof(uint32_t) == step->size ? FI_UINT32
                                                                                     : FI_UINT64,
                                          .op = opcodes[step->op],
                                          .context = transfer->request->scratch};
    tri_ofi_rkey_t rkey;

    if (!tri_ofi_has_slot(link)) {
        return TRI_AGAIN;
    }
    memcpy(&rkey, transfer->rkey, sizeof(rkey));
    *vectors = (atomic_vectors_t){.operand = {&step->operand, 1},
                                  .compare = {&step->compare, 1},
                                  .result = {&step->result, 1},
                                  .target = {step->address - rkey.base, 1, rkey.key},
                                  .descriptor = tri_ofi_descriptor_of(transfer->request)};
    if (TRI_ATOMIC_CSWAP == step->op) {
        return tri_ofi_posted(link, "fi_compare_atomicmsg",
                              fi_compare_atomicmsg(tri_ofi_begin_post(link), &message,
                                                   &vectors->compare, descriptor, 1,
                                                   &vectors->result, descriptor, 1, VISIBLE_FLAGS));
    }
    return tri_ofi_posted(link, "fi_fetch_atomicmsg",
                          fi_fetch_atomicmsg(tri_ofi_begin_post(link), &message, &vectors->result,
                                             descriptor, 1, VISIBLE_FLAGS));
}
