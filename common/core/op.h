/* SPDX-License-Identifier: BSD-3-Clause */
/* Operations, their queues and their pools. */
#ifndef TRI_OP_H
#define TRI_OP_H

#include <sys/uio.h>

#include "types.h"

typedef enum tri_op_kind {
    TRI_OP_RECORD,   /* one record: an upper layer's message, or one of the core's own */
    TRI_OP_BATCH,    /* copies of several records; the originals ride along */
    TRI_OP_BUFFERED, /* copies of records whose originals have completed; see msg/buffer.h */
    TRI_OP_PUT,
    TRI_OP_GET,
    TRI_OP_ATOMIC,
} tri_op_kind_t;

typedef struct tri_pool {
    size_t capacity; /* bytes of a record's body */
    tri_context_t *context;
    opal_free_list_t list;
} tri_pool_t;

typedef struct tri_queue {
    tri_op_t *head;
    tri_op_t *tail; /* meaningless while empty */
} tri_queue_t;

/*
 * An operation's buffer starts with room for a packet header and a record header, so a record
 * that travels alone is posted where it lies.
 */
struct tri_op {
    mca_btl_base_descriptor_t des;
    mca_btl_base_segment_t segments[2]; /* our buffer, then the user's if it is not copied */
    tri_op_t *next;
    tri_conn_t *conn;
    tri_pool_t *pool;
    uint32_t length;     /* of its records on the wire, padding included */
    uint32_t window_end; /* of its positions in the reorder window, while it is blocked */
    uint32_t settle_at;  /* completes only when the peer has received this offset */
    uint32_t posted_at;  /* the context's poll count */
    int status;
    uint8_t kind;
    bool ends_request;
    bool behind_bulk;
    tri_queue_t riders; /* operations that complete with this one */

    /* For the transport. These stay put until the operation completes. */
    const tri_mr_t *mr; /* of iov[0], if the transport needs registered buffers */
    size_t iov_count;
    struct iovec iov[3];
    uint64_t scratch[8];
};

typedef union tri_atomic_value {
    uint32_t narrow;
    uint64_t wide;
} tri_atomic_value_t;

/* One atomic for a device, in the operation's buffer, which op.mr covers. It always fetches. */
typedef struct tri_atomic_step {
    tri_atomic_value_t operand;
    tri_atomic_value_t compare;
    tri_atomic_value_t result;
    uint64_t address;
    tri_atomic_op_t op;
    uint32_t size;
} tri_atomic_step_t;

/* A completion callback with its arguments. */
typedef struct tri_rma_callback {
    mca_btl_base_rdma_completion_fn_t function;
    mca_btl_base_module_t *btl;
    struct mca_btl_base_endpoint_t *endpoint;
    mca_btl_base_registration_handle_t *local_handle;
    void *context;
    void *data;
} tri_rma_callback_t;

typedef enum tri_rma_owner {
    TRI_RMA_FOR_MESSAGE, /* ob1's */
    TRI_RMA_FOR_WINDOW,  /* osc/rdma's */
    TRI_RMA_FOR_CORE,    /* ours, serving a peer; the progress thread may call it back */
} tri_rma_owner_t;

typedef struct tri_rma {
    tri_op_t op; /* op.mr is the local memory's */
    void *local; /* NULL for an atomic that fetches nothing */
    uint64_t remote;
    size_t size;
    struct mca_btl_base_registration_handle_t target;
    tri_atomic_t atomic;
    uint64_t fetched; /* serves as `local` for an atomic of the core's */

    tri_rma_callback_t callback;
    tri_rma_owner_t owner;
    uint32_t *unflushed; /* the context's count that it is in, or NULL */

    /* When carried over messages. */
    tri_map_node_t transfer;
    size_t issued;
    size_t answered;
    bool local_on_accelerator;

    /* For the transport. */
    bool started; /* false until the transport sets it, so a retry can skip work already done */
    uint64_t scratch[24];
} tri_rma_t;

enum { TRI_POOL_COUNT = 4 };

typedef struct tri_pools {
    tri_pool_t buffered[TRI_POOL_COUNT]; /* smallest first */
    /* Where packets must lie in registered memory, and that has run out, a record waits in an
     * unregistered buffer. It is copied for posting, to the reserve if no other buffer is free. */
    tri_pool_t unregistered[TRI_POOL_COUNT];
    tri_pool_t reserve;
    tri_pool_t rma;
    tri_pool_t device_atomics;
} tri_pools_t;

void tri_pools_init(tri_pools_t *pools, tri_context_t *context);
void tri_pools_destroy(tri_pools_t *pools);

/* Without a vital operation an MPI call would wait for ever, so the job ends instead. */
typedef enum tri_need { TRI_NEED_VITAL, TRI_NEED_OPTIONAL } tri_need_t;

TRI_COLD tri_op_t *tri_pool_grow(tri_pool_t *pool, tri_need_t need);

/* NULL without memory. */
TRI_INLINE tri_op_t *tri_pool_take(tri_pool_t *pool, tri_need_t need)
{
    tri_op_t *op = (tri_op_t *) opal_lifo_pop_st(&pool->list.super);
    return tri_likely(NULL != op) ? op : tri_pool_grow(pool, need);
}

/* An operation with one segment of this size, or NULL. */
TRI_INLINE tri_op_t *tri_op_take_from(tri_pool_t pools[TRI_POOL_COUNT], size_t size, uint32_t flags,
                                      tri_need_t need)
{
    tri_pool_t *pool = pools;
    while (tri_unlikely(size > pool->capacity)) {
        if (++pool == pools + TRI_POOL_COUNT) {
            return NULL;
        }
    }

    tri_op_t *op = tri_pool_take(pool, need);
    if (tri_likely(NULL != op)) {
        op->des.des_segment_count = 1;
        op->des.des_cbfunc = NULL;
        op->des.des_flags = flags;
        op->segments[0].seg_len = size;
        op->kind = TRI_OP_RECORD;
    }
    return op;
}

TRI_INLINE tri_op_t *tri_op_take(tri_pools_t *pools, size_t size, uint32_t flags, tri_need_t need)
{
    return tri_op_take_from(pools->buffered, size, flags, need);
}

TRI_INLINE tri_op_t *tri_op_alloc(tri_pools_t *pools, size_t size, uint32_t flags)
{
    return tri_op_take(pools, size, flags, TRI_NEED_VITAL);
}

/* For a message that ob1 may have numbered, when its pool is empty. If we refused it, ob1 would set
 * it aside and let any number of later ones overtake it. So this ends the job rather than fail. */
TRI_COLD tri_op_t *tri_op_insist(tri_context_t *context, size_t size, uint32_t flags);

TRI_INLINE void tri_op_release(tri_op_t *op)
{
    opal_lifo_push_st(&op->pool->list.super, &op->des.super.super);
}

TRI_INLINE tri_packet_header_t *tri_op_packet(const tri_op_t *op)
{
    return op->des.super.ptr;
}

TRI_INLINE tri_record_header_t *tri_op_record(const tri_op_t *op)
{
    return (tri_record_header_t *) (tri_op_packet(op) + 1);
}

TRI_INLINE bool tri_op_is_rma(const tri_op_t *op)
{
    return op->kind >= TRI_OP_PUT;
}

TRI_INLINE tri_rma_t *tri_rma_of(tri_op_t *op)
{
    return (tri_rma_t *) op;
}

TRI_INLINE tri_atomic_step_t *tri_rma_step(const tri_rma_t *rma)
{
    return rma->op.segments[0].seg_addr.pval;
}

/* For people. */
static inline const char *tri_op_name(const tri_op_t *op)
{
    static const char *const names[] = {
        [TRI_OP_RECORD] = "a send", [TRI_OP_BATCH] = "a send", [TRI_OP_BUFFERED] = "a send",
        [TRI_OP_PUT] = "a put",     [TRI_OP_GET] = "a get",    [TRI_OP_ATOMIC] = "an atomic"};
    return names[op->kind];
}

TRI_INLINE bool tri_queue_is_empty(const tri_queue_t *queue)
{
    return NULL == queue->head;
}

TRI_INLINE void tri_queue_append(tri_queue_t *queue, tri_op_t *first, tri_op_t *last)
{
    last->next = NULL;
    if (tri_queue_is_empty(queue)) {
        queue->head = first;
    } else {
        queue->tail->next = first;
    }
    queue->tail = last;
}

TRI_INLINE void tri_queue_push(tri_queue_t *queue, tri_op_t *op)
{
    tri_queue_append(queue, op, op);
}

TRI_INLINE void tri_queue_push_front(tri_queue_t *queue, tri_op_t *op)
{
    if (tri_queue_is_empty(queue)) {
        queue->tail = op;
    }
    op->next = queue->head;
    queue->head = op;
}

/* The queue must not be empty. */
TRI_INLINE tri_op_t *tri_queue_pop(tri_queue_t *queue)
{
    tri_op_t *op = queue->head;
    queue->head = op->next;
    return op;
}

#endif
