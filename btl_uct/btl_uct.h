/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UCT transport: a worker for each context, with one interface for active messages and one for
 * put and get. Where the two are the same, a peer has one endpoint; otherwise RDMA takes the bulk
 * lane, whose endpoint is made at the first put or get.
 */
#ifndef TRI_BTL_UCT_H
#define TRI_BTL_UCT_H

#include "courier.h"
#include "opal/mca/common/trident/core/peer.h"
#include "survey.h"

/* The id of our active messages. */
enum { TRI_UCT_PACKET_ID };

/* An open interface. Further contexts borrow the memory domains of the first, and so share keys. */
typedef struct tri_uct_iface {
    tri_uct_resource_t resource;
    uct_md_h md;
    uct_iface_h handle;
    bool borrows_md;
    bool is_polled;
} tri_uct_iface_t;

/* A peer's remote key, unpacked. */
typedef struct tri_uct_key {
    struct tri_uct_key *next;
    uint8_t packed[TRI_RKEY_MAX];
    uct_rkey_bundle_t bundle;
    uint32_t users;
} tri_uct_key_t;

/* Of endpoints that connect to each other. */
typedef struct tri_uct_handshake {
    uint8_t device[TRI_UCT_PART_MAX];
    tri_side_address_t side;
    tri_uct_greeting_t ours;
    tri_uct_greeting_t theirs; /* version 0 until it arrives */
} tri_uct_handshake_t;

typedef struct tri_uct_conn {
    tri_conn_t core;
    uct_ep_h ep;
    tri_map_node_t by_ep;
    tri_uct_key_t *keys; /* most recently used first */
    tri_uct_handshake_t *handshake;
    tri_uct_iface_address_t *deferred_address;
    struct tri_uct_conn *next_deferred;
    char *trouble; /* NULL without memory to say */
    bool is_broken;
    bool is_listed; /* among the context's broken */
    bool has_failed_work;
    struct tri_uct_conn *next_broken;
} tri_uct_conn_t;

/* What an operation's scratch space holds while UCT has it. */
typedef struct tri_uct_request {
    uct_completion_t completion;
    tri_uct_key_t *key;
    struct tri_uct_request *next; /* the operation's own link is the core's until a post returns */
} tri_uct_request_t;

_Static_assert(sizeof(tri_uct_request_t) <= sizeof(((tri_op_t *) NULL)->scratch),
               "an operation holds its request");

typedef struct tri_uct_requests {
    tri_uct_request_t *head;
    tri_uct_request_t *tail; /* meaningless while empty */
} tri_uct_requests_t;

/* Copies of packets, to deliver when UCT's progress has returned. */
typedef struct tri_uct_arrivals {
    struct tri_uct_arrival *head;
    struct tri_uct_arrival *tail; /* meaningless while empty */
} tri_uct_arrivals_t;

typedef struct tri_uct_context {
    tri_context_t core;
    uct_worker_h worker;
    tri_uct_iface_t *lanes[TRI_UCT_LANES]; /* the bulk lane's is the one for RDMA, or NULL */
    size_t max_short;
    size_t zcopy_from;            /* the shortest packet that is sent without a copy */
    tri_uct_requests_t ended;     /* operations that the core has yet to hear of */
    tri_uct_requests_t unflushed; /* operations whose flush UCT had no room for */
    tri_uct_conn_t *broken;       /* connections that the core has yet to hear of */
    tri_uct_conn_t *deferred;     /* connections to make when UCT's progress has returned */
    tri_uct_arrivals_t arrivals;
    unsigned polls_since_break;
    tri_map_t conns_by_ep;
    tri_uct_courier_t courier;
    ucs_async_context_t *async;
    tri_uct_iface_t ifaces[TRI_UCT_LANES];
} tri_uct_context_t;

typedef struct tri_uct_module {
    tri_module_t core;
    tri_uct_context_t first;
    size_t connect_timeout;
    bool uses_hooks;
} tri_uct_module_t;

/* select.c: opens a module for shared memory and for each network device that is selected. */
void tri_uct_open_modules(tri_instance_t *instance, const void *param_values);

/* module.c: `rdma` may be NULL, or the same as `messages`. The devices share the memlock limit. */
bool tri_uct_module_open(tri_instance_t *instance, const tri_uct_params_t *params,
                         const tri_uct_resource_t *messages, const tri_uct_resource_t *rdma,
                         size_t device_count);

/* context.c: start opens the interfaces of `lanes`. It returns NULL, or what failed and the cause.
 * Stop and close follow either way. */
const char *tri_uct_context_start(tri_uct_context_t *context, const tri_instance_t *instance,
                                  char *cause, size_t size);
tri_context_t *tri_uct_context_open(tri_module_t *core, unsigned index);
void tri_uct_context_stop(tri_uct_context_t *context);
void tri_uct_context_close(tri_uct_context_t *context);

/* iface.c: open returns NULL, or the call that failed. Errors go to the context, if one is given.
 */
const char *tri_uct_md_open(const tri_uct_resource_t *resource, uct_md_h *md, ucs_status_t *status);
const char *tri_uct_iface_open(tri_uct_iface_t *iface, uct_worker_h worker,
                               tri_uct_context_t *context, ucs_status_t *status);
void tri_uct_iface_poll(tri_uct_iface_t *iface);
void tri_uct_iface_stop(tri_uct_iface_t *iface);
void tri_uct_iface_close(tri_uct_iface_t *iface);
const char *tri_uct_worker_open(ucs_async_context_t **async, uct_worker_h *worker,
                                ucs_status_t *status);
void tri_uct_worker_close(ucs_async_context_t *async, uct_worker_h worker);

/* tuning.c: tri_uct_locked_memory is what an RDMA interface then needs. */
void tri_uct_tune_domain(uct_md_config_t *config);
void tri_uct_tune_iface(uct_iface_config_t *config, const tri_uct_resource_t *resource);
size_t tri_uct_locked_memory(void);

/* isolation.c: tri_uct_must_share returns a bit for each tri_isolation_t. */
uint8_t tri_uct_must_share(const tri_uct_resource_t *resource);
bool tri_uct_is_posix(const tri_uct_resource_t *resource);

/* pause.c: runs the call while UCX's own thread handles no event. */
void tri_uct_while_paused(void (*call)(tri_uct_context_t *context), tri_uct_context_t *context);

/* endpoint.c */
tri_reach_t tri_uct_reach(const tri_module_t *core, const void *address, size_t length);
void tri_uct_connect(tri_conn_t *core, const void *address, size_t length);
void tri_uct_connect_deferred(tri_uct_context_t *context);
void tri_uct_take_greeting(tri_uct_context_t *context, const tri_uct_delivery_t *delivery);
void tri_uct_endpoints_destroy(tri_uct_context_t *context);

/* failure.c */
ucs_status_t tri_uct_endpoint_failed(void *argument, uct_ep_h ep, ucs_status_t status);
TRI_COLD void tri_uct_break(tri_uct_conn_t *conn, const char *what, const char *cause);
TRI_COLD tri_status_t tri_uct_post_failed(tri_uct_conn_t *conn, const char *call,
                                          ucs_status_t status);
TRI_COLD tri_status_t tri_uct_refuse(tri_uct_conn_t *conn);
void tri_uct_abandon(tri_conn_t *core);
int tri_uct_report_broken(tri_uct_context_t *context, int events);

/* send.c */
tri_status_t tri_uct_inject(tri_conn_t *core, const void *packet, size_t length);
tri_status_t tri_uct_inject_gathered(tri_conn_t *core, const struct iovec *iov, size_t count);
tri_status_t tri_uct_send(tri_conn_t *core, tri_op_t *op);

/* rma.c: the limits are the largest put and get, or 0 if some smaller size has no form. */
size_t tri_uct_put_limit(const tri_uct_resource_t *resource);
size_t tri_uct_get_limit(const tri_uct_resource_t *resource);
tri_status_t tri_uct_put(tri_conn_t *core, tri_rma_t *first, size_t *count);
tri_status_t tri_uct_get(tri_conn_t *core, tri_rma_t *get);
tri_status_t tri_uct_fetch_posted(tri_op_t *op, ucs_status_t status); /* a get or an atomic */

/* atomic.c */
void tri_uct_describe_atomics(tri_caps_t *caps, const tri_uct_resource_t *resource);
tri_status_t tri_uct_atomic(tri_conn_t *core, tri_rma_t *rma, tri_atomic_step_t *step);

/* memory.c: tri_uct_key_find returns NULL, with the connection broken, if it cannot unpack. */
tri_status_t tri_uct_register(tri_module_t *core, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr);
void tri_uct_deregister(tri_module_t *core, tri_mr_t *mr);
tri_uct_key_t *tri_uct_key_find(tri_uct_conn_t *conn, const uint8_t *packed);
void tri_uct_keys_release(tri_uct_conn_t *conn);

/* share.c */
bool tri_uct_can_share(const tri_uct_resource_t *resource);
bool tri_uct_share(tri_context_t *core, size_t size, tri_shared_t *shared,
                   uint8_t key[TRI_SHARED_KEY_MAX]);
void tri_uct_unshare(tri_shared_t *shared);
bool tri_uct_attach(tri_context_t *core, const tri_inbox_offer_t *offer, tri_shared_t *shared);
void tri_uct_detach(tri_context_t *core, tri_shared_t *shared);

/* hooks.c: joins UCX's memory hooks and OPAL's. Calls nest. */
void tri_uct_hooks_retain(bool disable_ucx_hooks);
void tri_uct_hooks_release(void);

/* receive.c */
ucs_status_t tri_uct_listen(tri_uct_context_t *context, const tri_uct_iface_t *iface);
int tri_uct_arrivals_deliver(tri_uct_context_t *context);
void tri_uct_arrivals_discard(tri_uct_context_t *context);

/* poll.c */
void tri_uct_completed(uct_completion_t *completion);
void tri_uct_end_after_flush(tri_op_t *op);
int tri_uct_poll(tri_context_t *core);
int tri_uct_arm(tri_context_t *core);

TRI_INLINE tri_uct_conn_t *tri_uct_conn_of(tri_conn_t *conn)
{
    return (tri_uct_conn_t *) conn;
}

TRI_INLINE tri_uct_context_t *tri_uct_conn_context(const tri_conn_t *conn)
{
    return (tri_uct_context_t *) conn->context;
}

static inline const char *tri_uct_trouble_of(const tri_uct_conn_t *conn)
{
    return NULL != conn->trouble ? conn->trouble : "out of memory";
}

TRI_INLINE tri_uct_request_t *tri_uct_request_of(tri_op_t *op)
{
    return (tri_uct_request_t *) op->scratch;
}

/* Readies an operation for one UCT call that may complete later. */
TRI_INLINE uct_completion_t *tri_uct_request_begin(tri_op_t *op, tri_uct_key_t *key)
{
    *tri_uct_request_of(op) = (tri_uct_request_t){{tri_uct_completed, 1, UCS_OK}, key, NULL};
    return &tri_uct_request_of(op)->completion;
}

TRI_INLINE tri_status_t tri_uct_posted(tri_uct_conn_t *conn, const char *call, ucs_status_t status)
{
    if (tri_likely(!UCS_STATUS_IS_ERR(status))) {
        return TRI_OK;
    }
    return UCS_ERR_NO_RESOURCE == status ? TRI_AGAIN : tri_uct_post_failed(conn, call, status);
}

/* A buffered call returns a length or an error. */
TRI_INLINE ucs_status_t tri_uct_status_of(ssize_t packed)
{
    return packed >= 0 ? UCS_OK : (ucs_status_t) packed;
}

/* Whether it needs a handshake. The interface may be NULL. */
static inline bool tri_uct_connects_endpoints(const tri_uct_iface_t *iface)
{
    return NULL != iface
           && !(iface->resource.attributes.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE);
}

#endif
