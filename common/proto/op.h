/* SPDX-License-Identifier: BSD-3-Clause */
/* Operations, their queues and their pools. */
#ifndef TRI_OP_H
#define TRI_OP_H

#include "../mem/mem.h"

typedef struct mca_btl_base_endpoint_t tri_peer_t; /* a remote rank, as one module sees it */
typedef struct tri_stream tri_stream_t; /* numbered packets to a peer, for one context and lane */
typedef struct tri_op tri_op_t;         /* a record, batch, put, get or atomic */

typedef enum tri_op_kind {
    TRI_OP_RECORD,      /* one record: an upper layer's message, or one of the core's own */
    TRI_OP_BATCH,       /* copies of several records, whose originals complete with it */
    TRI_OP_BUFFERED,    /* copies of records whose originals have completed; see buffer.c */
    TRI_OP_PACKET_COPY, /* see resend.h */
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
    tri_stream_t *stream;
    tri_pool_t *pool;
    uint32_t length;      /* of its records on the wire, padding included */
    uint32_t window_end;  /* of its positions in the reorder window, while it is blocked */
    uint32_t complete_at; /* it completes only when the peer has acked this sequence number */
    uint32_t posted_at;   /* the context's poll count */
    int status;
    uint8_t kind;
    bool ends_request;
    bool is_behind_rdma;
    tri_queue_t coalesced; /* operations that complete with this one */
    tri_request_t request; /* what the transport sees */
};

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
    tri_op_t op; /* op.request.mr is the local memory's */
    struct mca_btl_base_registration_handle_t target;
    tri_atomic_t atomic;
    uint64_t fetched; /* serves as the local memory for an atomic of the core's */

    tri_rma_callback_t callback;
    void *local; /* for the callback. The transfer leaves out what a bounce buffer has brought. */
    tri_rma_owner_t owner;
    uint32_t *unflushed; /* the context's count that it is in, or NULL */

    /* When carried over messages. */
    tri_map_node_t by_id;
    size_t issued;
    size_t answered;
    bool local_on_accelerator;

    tri_transfer_t transfer; /* its local memory is NULL for an atomic that fetches nothing */
} tri_rma_t;

enum { TRI_POOL_COUNT = 5 };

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
TRI_COLD tri_op_t *tri_op_take_unregistered(tri_context_t *context, size_t size, uint32_t flags);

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

static inline bool tri_op_is_rma(const tri_op_t *op)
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

/* A ring is a queue that is known by its last operation alone, to save a word. NULL is empty. */
TRI_INLINE void tri_op_ring_push(tri_op_t **last, tri_op_t *op)
{
    op->next = op;
    if (NULL != *last) {
        op->next = (*last)->next;
        (*last)->next = op;
    }
    *last = op;
}

/* The ring must not be empty. */
TRI_INLINE tri_op_t *tri_op_ring_pop(tri_op_t **last)
{
    tri_op_t *first = (*last)->next;

    (*last)->next = first->next;
    if (first == *last) {
        *last = NULL;
    }
    return first;
}

/* The queue must not be empty. */
TRI_INLINE tri_op_t *tri_queue_pop(tri_queue_t *queue)
{
    tri_op_t *op = queue->head;
    queue->head = op->next;
    return op;
}

#endif
