/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs transport: reliable connected queue pairs, one for each context, peer and lane.
 *
 * Two threads work here. OPAL's event thread makes links, so that a rank outside MPI still accepts
 * them, and grows the queues that they need. It does so under the context's setup lock, and hands
 * each link over through the news list. From then on the link's traffic belongs to whoever holds
 * the context, who takes the setup lock only to start a link, collect news or add send buffers.
 *
 * Both threads therefore call the driver on the same queues, and rely on its locks. Where the user
 * has turned those off, the driver lock stands in for them. It is taken before a setup lock.
 */
#ifndef TRI_BTL_OPENIB_H
#define TRI_BTL_OPENIB_H

#include "errors.h"
#include "opal/mca/common/trident/core/peer.h"
#include "opal/mca/common/trident/route/ip.h"
#include "opal/mca/common/trident/route/side.h"
#include "params.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

typedef struct tri_ib_module tri_ib_module_t;
typedef struct tri_ib_context tri_ib_context_t;
typedef struct tri_ib_link tri_ib_link_t;

enum {
    TRI_IB_OPENING_POSTS = 2, /* for which both queues keep room, outside the count of sends */
    TRI_IB_RNR_FOREVER = 7,
    TRI_IB_RNR_TIMER = 12,      /* 0.64 ms */
    TRI_IB_POST_ATTEMPTS = 100, /* on the event thread, which cannot come back later */
};

typedef struct tri_ib_devices {
    size_t users;
    size_t count;
    struct ibv_context **contexts;
    bool from_rdmacm;
    /* Contexts on one device share its events. Taken before any setup lock. */
    pthread_mutex_t lock;
    tri_ib_context_t *listening;
    bool driver_is_unlocked;
    pthread_mutex_t driver_lock; /* recursive */
} tri_ib_devices_t;

/* A port as one module uses it. */
typedef struct tri_ib_port {
    tri_ib_devices_t *devices;
    struct ibv_context *verbs;
    uint8_t number;
    struct ibv_device_attr device;
    struct ibv_port_attr attributes;
    bool is_iwarp;
    tri_ip_t ip; /* version 0 if it has none */
    bool by_rdmacm;
    bool directly;
    uint8_t gid_index; /* these three serve direct connections */
    uint16_t pkey_index;
    union ibv_gid gid;
} tri_ib_port_t;

/* A registered buffer for one packet. */
typedef struct tri_ib_buffer {
    struct tri_ib_buffer *next;
    char *data;
    uint32_t lkey;
    uint32_t retires;    /* send queue slots that its completion frees */
    tri_ib_link_t *link; /* that is sending it */
    tri_op_t *op;
} tri_ib_buffer_t;

/* Buffers registered together. They last as long as the context. */
typedef struct tri_ib_block {
    struct tri_ib_block *next;
    struct ibv_mr *mr;
    tri_ib_buffer_t buffers[];
} tri_ib_block_t;

/* A completion queue, with the shared receive queue that feeds it, if any. A lane gets a further
 * shard when the device will not let the last one grow. */
typedef struct tri_ib_shard {
    struct tri_ib_shard *next;
    tri_lane_t lane;
    unsigned ordinal; /* in its lane, from 1 */
    struct ibv_cq *cq;
    struct ibv_srq *srq;

    /* Under the setup lock. */
    size_t cq_size;
    size_t srq_size;
    size_t receives; /* all that can complete here */
    size_t links;
    _Atomic size_t shared_depth; /* receives that are in no peer's reserve */
    _Atomic size_t send_limit;

    /* Under the context. */
    bool is_armed;   /* its next completion will be told to the progress thread */
    size_t sends;    /* outstanding */
    size_t lent;     /* of shared_depth, granted to peers */
    size_t regulars; /* peers with a standing loan */
    tri_ib_buffer_t *unposted;
    size_t unposted_count;
} tri_ib_shard_t;

/* Memory that the peer writes and reads. */
typedef struct tri_ib_mailbox {
    tri_mail_t incoming; /* first: the handshake gives its address */
    tri_grant_t outgoing;
    tri_credit_request_t request;
    tri_grant_t echo; /* of our first grant, read back */
    uint64_t sink;    /* of the read that follows a write on iWARP */
} tri_ib_mailbox_t;

/* A ring of ours that one peer writes into; see ring.h. */
typedef struct tri_ib_ring {
    tri_rota_member_t member;
    char *slot;     /* where the next frame will land */
    uint32_t freed; /* totals of slots */
    uint32_t told;
    bool is_offered;
    char *last_slot; /* yet to be cleared */
    size_t last_length;
    tri_ib_link_t *link;
    const struct ibv_mr *mr;
} tri_ib_ring_t;

/* The peer's ring, as far as we know it. */
typedef struct tri_ib_remote_ring {
    uint64_t address;
    uint32_t key;
    uint32_t slots; /* 0 until it is offered */
    uint32_t next;
    uint32_t written; /* totals of slots */
    uint32_t freed;
    uint32_t last_mail;
} tri_ib_remote_ring_t;

typedef enum tri_ib_link_state {
    TRI_IB_LINK_CONNECTING,
    TRI_IB_LINK_CROSSED, /* our request gave way to the peer's, which has yet to arrive */
    TRI_IB_LINK_UP,
    TRI_IB_LINK_DOWN,
} tri_ib_link_state_t;

/* Work request ids keep a kind and a count in a pointer's low bits. */
enum { TRI_IB_LINK_ALIGN = 64 };

/* A queue pair to a peer. */
struct tri_ib_link {
    /* Under the context, once handed over. */
    _Alignas(TRI_IB_LINK_ALIGN) struct ibv_qp *qp;
    tri_ib_shard_t *shard;
    tri_conn_t *conn;
    bool is_open;     /* the side that connected has been heard from */
    bool awaits_echo; /* or we connected, and our first write may not have been noticed */
    bool is_dead;
    bool needs_credits; /* the peer does */
    bool grants;        /* we do */
    bool is_touched;
    uint32_t queued;      /* send queue slots in use */
    uint32_t unsignalled; /* of them, those since the last that asked for a completion */
    uint32_t buffers;     /* send buffers held */
    /* Totals of sends: ours, */
    uint32_t sent;
    uint32_t allowed;
    uint32_t asked;
    uint32_t last_mail;
    /* and the peer's. */
    uint32_t consumed;
    uint32_t granted;
    uint32_t told;
    uint32_t wanted;
    uint32_t reserve;  /* receives that are this peer's alone */
    uint32_t borrowed; /* granted beyond them */
    bool is_regular;   /* it is lent one receive before it asks */
    tri_ib_buffer_t *unposted;
    tri_ib_ring_t *ring;
    tri_ib_remote_ring_t remote_ring;
    uint32_t small_packets; /* received, until there is a ring */
    uint32_t nudges;
    uint64_t next_nudge;
    tri_ib_link_t *next_touched;
    tri_map_node_t by_qp;
    tri_ib_mailbox_t *mailbox;
    const struct ibv_mr *mailbox_mr;
    uint64_t peer_mailbox;
    uint32_t peer_mailbox_key;

    /* Under the setup lock. */
    const tri_ib_module_t *module;
    tri_ib_context_t *context;
    tri_map_node_t by_name;
    tri_lane_t lane;
    tri_ib_link_state_t state;
    bool has_news;
    bool is_direct;
    bool is_connected; /* or once was */
    bool loss_is_known;
    tri_ib_link_t *next_news;
    struct rdma_cm_id *id;
    struct rdma_cm_id *abandoned; /* our request that gave way, until its next event */
    uint64_t peer_token;
    uint32_t peer_qp_number;
    uint64_t deadline;
    bool was_refused;
    uint8_t mtu_limit;    /* an enum ibv_mtu below the one that rdmacm may choose, or 0 */
    uint16_t ports_tried; /* by our request */
    tri_side_address_t *peer_address; /* while a direct request is repeated */
    char *failure;
    tri_hello_kind_t refusal; /* the answer to a request, once the link is down */
};

typedef struct tri_ib_conn {
    tri_conn_t core;
    tri_ib_link_t *link;
} tri_ib_conn_t;

typedef struct tri_ib_lane {
    /* Under the setup lock. */
    tri_ib_class_t settings;
    tri_map_t links; /* by the peer's name */
    tri_ib_shard_t *newest;
    /* Under the context. */
    tri_ib_buffer_t *free_buffers;
    size_t send_buffers;
} tri_ib_lane_t;

struct tri_ib_context {
    tri_context_t core;
    const tri_ib_module_t *module;
    struct ibv_comp_channel *completions; /* NULL without the progress thread */

    /* Under the context. */
    _Atomic(tri_ib_shard_t *) shards; /* the event thread adds at the head */
    tri_map_t links_by_qp;
    tri_ib_link_t *last_source;
    tri_ib_link_t *touched; /* links with receives to post or credits to grant */
    tri_rota_t rings;
    bool lacks_ring_memory;
    unsigned empty_polls;
    atomic_bool has_news;
    _Atomic(tri_ib_link_t *) link_in_connect; /* while the event thread is in rdma_connect */

    tri_ib_lane_t lanes[TRI_IB_LANES];

    /* Under the setup lock. */
    pthread_mutex_t setup_lock;
    tri_ib_link_t *news;
    const char *device_failure;
    tri_ib_block_t *blocks;
    tri_ib_mailbox_t *free_mailbox;
    size_t free_mailboxes;
    const struct ibv_mr *mailbox_mr;
    size_t uncounted_memory;
    uint64_t uncounted_strangers;
    bool timer_is_armed;
    bool is_stopping;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    int direct_socket;
    opal_event_base_t *events;
    tri_ib_context_t *next_of_devices; /* under their lock */
    opal_event_t *channel_event;
    opal_event_t *direct_event;
    opal_event_t *device_event;
    opal_event_t *timer;
};

/* Fixed once open. Its contexts share the protection domain, and so all keys. */
struct tri_ib_module {
    tri_module_t core;
    tri_ib_params_t params;
    tri_ib_port_t port;
    tri_ib_limits_t limits;
    tri_ib_class_t classes[TRI_IB_LANES];
    struct ibv_pd *pd;
    struct ibv_cq *placeholder;   /* see occupy_bad_offset */
    pthread_mutex_t *driver_lock; /* NULL if the driver has locks of its own */
    uint32_t max_inline;
    uint32_t ring_slots;
    size_t max_rings; /* in each context */
    uint8_t max_reads;
    bool can_resize_cq;
    bool is_software;
    bool has_progress_thread;
    uint64_t token;
    tri_name_t self;
};

/* What a work request's id says. */
typedef enum tri_ib_request {
    TRI_IB_RECEIVE, /* a buffer */
    TRI_IB_SEND,    /* a buffer */
    TRI_IB_RDMA,    /* an operation */
    TRI_IB_INLINE,  /* a link, and the slots that it frees times TRI_IB_REQUEST_KINDS */
    TRI_IB_REQUEST_KINDS,
} tri_ib_request_t;

/* ports.c: opens a module for each port and address that the parameters select. */
void tri_ib_open_modules(tri_instance_t *instance, const void *param_values);

/* devices.c: open returns NULL, with an obstacle noted, if there are none. */
tri_ib_devices_t *tri_ib_devices_open(tri_instance_t *instance);
void tri_ib_devices_release(tri_ib_devices_t *devices);

/* module.c */
bool tri_ib_module_open(tri_instance_t *instance, const tri_ib_params_t *params,
                        const tri_ib_class_t *classes, const tri_ib_port_t *port,
                        size_t port_count);
void tri_ib_port_name(const tri_ib_port_t *port, char *name, size_t size);

/* context.c: create returns NULL, with *failed and errno set, if it cannot. */
tri_ib_context_t *tri_ib_context_create(tri_ib_module_t *module, const char **failed);
tri_context_t *tri_ib_context_open(tri_module_t *core, unsigned index);
void tri_ib_context_stop(tri_ib_context_t *context);
void tri_ib_context_destroy(tri_ib_context_t *context);

/* memory.c: the first three need the setup lock, and return NULL with errno set. */
tri_ib_buffer_t *tri_ib_buffers_add(tri_ib_context_t *context, size_t size, size_t count);
const struct ibv_mr *tri_ib_writable_add(tri_ib_context_t *context, size_t size);
tri_ib_mailbox_t *tri_ib_mailbox_take(tri_ib_context_t *context);
void tri_ib_blocks_free(tri_ib_context_t *context);
size_t tri_ib_block_size(size_t size);
/* How many buffers of this size fit in the pages that `count` of them take. */
size_t tri_ib_buffers_filling_pages(size_t size, size_t count);
tri_status_t tri_ib_register(tri_module_t *core, void *base, size_t size, uint32_t access,
                             tri_mr_t *mr);
void tri_ib_deregister(tri_module_t *core, tri_mr_t *mr);

/* plan.c */
void tri_ib_forecast(const tri_module_t *core, size_t peers, tri_forecast_t *forecast);
bool tri_ib_plan_memory(tri_instance_t *instance, tri_ib_module_t *module, size_t port_count);

/* queues.c: admit needs the setup lock. It returns NULL, or what failed with errno set. */
const char *tri_ib_queues_admit(tri_ib_link_t *link);
int tri_ib_post_receives(struct ibv_srq *srq, struct ibv_qp *qp, tri_ib_buffer_t **buffers,
                         size_t size);
int tri_ib_post_first_receives(struct ibv_srq *srq, struct ibv_qp *qp, tri_ib_buffer_t **buffers,
                               size_t size);
void tri_ib_queues_destroy(tri_ib_context_t *context);

/* link.c: the handshake, whichever way it travels. All but connect need the setup lock. */
void tri_ib_connect(tri_conn_t *conn, const void *address, size_t length);
struct ibv_qp_init_attr tri_ib_qp_attributes(const tri_ib_link_t *link);
tri_hello_t tri_ib_hello(const tri_ib_link_t *link, tri_hello_kind_t kind);
bool tri_ib_hello_is_for_us(tri_ib_context_t *context, const tri_hello_t *hello);
tri_ib_link_t *tri_ib_link_find(tri_ib_context_t *context, const tri_hello_t *hello);
tri_ib_link_t *tri_ib_link_requested(tri_ib_context_t *context, const tri_hello_t *request,
                                     tri_hello_t *refusal);
void tri_ib_link_drop_queue_pair(tri_ib_link_t *link);
void tri_ib_link_drop_abandoned(tri_ib_link_t *link);
void tri_ib_link_refused(tri_ib_link_t *link, const tri_hello_t *refusal);
bool tri_ib_link_up(tri_ib_link_t *link, const tri_hello_t *hello);
void tri_ib_link_down(tri_ib_link_t *link, const char *format, ...) TRI_PRINTF(2, 3);
void tri_ib_link_failed(tri_ib_link_t *link, const char *what);
void tri_ib_links_visit(tri_ib_context_t *context, tri_map_visit_fn_t visit, void *argument);
void tri_ib_links_destroy(tri_ib_context_t *context);

/* rdmacm.c and direct.c: listen returns NULL or what failed; the rest need the setup lock. */
const char *tri_ib_rdmacm_listen(tri_ib_context_t *context, tri_verbs_address_t *address);
void tri_ib_rdmacm_connect(tri_ib_link_t *link, const tri_verbs_address_t *address);
void tri_ib_rdmacm_serve(tri_ib_context_t *context);
void tri_ib_direct_connect(tri_ib_link_t *link, const tri_side_address_t *address);
void tri_ib_direct_repeat(const tri_ib_link_t *link);
void tri_ib_direct_serve(tri_ib_context_t *context);

/* events.c */
bool tri_ib_events_start(tri_ib_context_t *context);
void tri_ib_events_stop(tri_ib_context_t *context);
void tri_ib_timer_arm(tri_ib_context_t *context);
TRI_COLD void tri_ib_check_blocked_connect(tri_ib_context_t *context);

/* send.c and rma.c */
tri_status_t tri_ib_inject(tri_conn_t *conn, const void *packet, size_t length);
tri_status_t tri_ib_send(tri_conn_t *conn, tri_op_t *op);
tri_status_t tri_ib_put(tri_conn_t *conn, tri_rma_t *first, size_t *count);
tri_status_t tri_ib_get(tri_conn_t *conn, tri_rma_t *get);
tri_status_t tri_ib_atomic(tri_conn_t *conn, tri_rma_t *rma, tri_atomic_step_t *step);

/* credits.c */
bool tri_ib_find_credit(tri_ib_link_t *link);
uint32_t tri_ib_credits_wanted(const tri_ib_link_t *link);
void tri_ib_serve_touched(tri_ib_context_t *context);
bool tri_ib_read_mailbox(tri_ib_link_t *link);
int tri_ib_write_grant(tri_ib_link_t *link, uint64_t id, unsigned flags);

/* opening.c: the first words on a new link. open_peer needs the setup lock. */
int tri_ib_open_peer(tri_ib_link_t *link);
bool tri_ib_link_has_opened(tri_ib_link_t *link);

/* news.c: takes over the event thread's links. Returns how many had news. */
int tri_ib_collect_news(tri_ib_context_t *context, bool with_losses);
/* Takes a link down from the side that holds the context. */
TRI_COLD void tri_ib_link_broke(tri_ib_link_t *link, const char *what, const char *cause);
void tri_ib_abandon(tri_conn_t *conn);

/* poll.c */
int tri_ib_poll(tri_context_t *core);
int tri_ib_arm(tri_context_t *core);

TRI_INLINE tri_ib_module_t *tri_ib_module_of(tri_module_t *module)
{
    return (tri_ib_module_t *) module;
}

TRI_INLINE tri_ib_context_t *tri_ib_context_of(tri_context_t *context)
{
    return (tri_ib_context_t *) context;
}

/* These surround each call that uses, changes or destroys a queue. */
TRI_INLINE void tri_ib_driver_enter(const tri_ib_module_t *module)
{
    if (tri_unlikely(NULL != module->driver_lock)) {
        pthread_mutex_lock(module->driver_lock);
    }
}

TRI_INLINE void tri_ib_driver_leave(const tri_ib_module_t *module)
{
    if (tri_unlikely(NULL != module->driver_lock)) {
        pthread_mutex_unlock(module->driver_lock);
    }
}

/* For the next poll. */
static inline void tri_ib_flag_news(tri_ib_context_t *context)
{
    atomic_store(&context->has_news, true);
    tri_context_wake(&context->core);
}

TRI_INLINE tri_ib_link_t *tri_ib_link_of(const tri_conn_t *conn)
{
    return ((const tri_ib_conn_t *) conn)->link;
}

/* From a node of a lane's links, or NULL. */
TRI_INLINE tri_ib_link_t *tri_ib_link_named(tri_map_node_t *node)
{
    return NULL != node ? tri_container_of(node, tri_ib_link_t, by_name) : NULL;
}

TRI_INLINE size_t tri_ib_buffer_size(const tri_ib_context_t *context, tri_lane_t lane)
{
    return context->lanes[lane].settings.buffer_size;
}

TRI_INLINE bool tri_ib_is_temporary(int error)
{
    return ENOMEM == error || EAGAIN == error;
}

/* Of a link that is down. */
static inline const char *tri_ib_failure_of(const tri_ib_link_t *link)
{
    return NULL != link->failure ? link->failure : "out of memory";
}

/* Returns false while it is landing. */
TRI_INLINE bool tri_ib_grant_read(const volatile tri_grant_t *grant, uint32_t *total)
{
    *total = grant->granted;
    const bool is_whole = *total == ~grant->inverted;
    /* What the grant permits must not be read or done before it. */
    atomic_thread_fence(memory_order_acquire);
    return is_whole;
}

/* A grant that came with a packet. */
TRI_INLINE void tri_ib_note_granted(tri_ib_link_t *link, uint32_t granted)
{
    if (link->needs_credits) {
        (void) tri_ib_read_mailbox(link);
        link->allowed = tri_offset_after(granted, link->allowed) ? granted : link->allowed;
    }
}

TRI_INLINE void tri_ib_touch(tri_ib_link_t *link)
{
    if (!link->is_touched) {
        link->is_touched = true;
        link->next_touched = link->context->touched;
        link->context->touched = link;
    }
}

/* The largest that the port and the parameters allow, as an enum ibv_mtu. */
static inline uint8_t tri_ib_mtu(const tri_ib_module_t *module)
{
    const size_t wish = 0 != module->params.mtu ? module->params.mtu : IBV_MTU_4096;
    return (uint8_t) tri_min(wish, module->port.attributes.active_mtu);
}

static inline bool tri_ib_is_infiniband(const tri_ib_port_t *port)
{
    return !port->is_iwarp && IBV_LINK_LAYER_ETHERNET != port->attributes.link_layer;
}

#endif
