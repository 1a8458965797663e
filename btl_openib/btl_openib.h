/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs transport. It uses one reliable connected queue pair (QP) for each context, peer and
 * lane.
 *
 * Two threads work here. OPAL's event thread connects QPs, so that a rank outside MPI still accepts
 * connections, and it grows the queues that they need. It holds the context's setup lock while it
 * does so, and hands each QP over through the context's event queue. After that, the thread that
 * holds the context owns the QP's traffic. That thread takes the setup lock only to start a
 * connection, drain the event queue or add buffers.
 *
 * Both threads therefore call the driver on the same queues, and rely on the driver's locks. If the
 * user has turned those off, driver_lock replaces them. Take it before a setup lock. In a thread
 * domain the driver has none either; see extended.h.
 */
#ifndef TRI_BTL_OPENIB_H
#define TRI_BTL_OPENIB_H

#include "errors.h"
#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/ip.h"
#include "opal/mca/common/trident/util/map.h"
#include "opal/mca/common/trident/util/poll_set.h"
#include "opal/mca/common/trident/util/threads.h"
#include "params.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>

typedef struct tri_ib_module tri_ib_module_t;
typedef struct tri_ib_context tri_ib_context_t;
typedef struct tri_ib_qp tri_ib_qp_t;

enum {
    TRI_IB_RNR_FOREVER = 7,
    TRI_IB_RNR_TIMER = 12,      /* 0.64 ms */
    TRI_IB_POST_ATTEMPTS = 100, /* the event thread cannot retry later, so it loops */
};

typedef struct tri_ib_devices {
    size_t users;
    size_t count;
    struct ibv_context **contexts;
    bool from_rdmacm;
    /* Guards `listening`, the contexts that share the devices' events. Take it before any setup
     * lock. */
    pthread_mutex_t lock;
    tri_ib_context_t *listening;
    bool driver_is_unlocked;
    pthread_mutex_t driver_lock; /* recursive */
} tri_ib_devices_t;

/* A port's own end of a path that is made without rdmacm. It can change while a job runs. */
typedef struct tri_ib_source {
    uint16_t lid;
    uint8_t gid_index;
    uint8_t traffic_class;
    union ibv_gid gid;
    uint16_t pkeys[TRI_IB_PARTITIONS_MAX]; /* as in tri_ib_address_t */
    uint16_t pkey_indexes[TRI_IB_PARTITIONS_MAX];
} tri_ib_source_t;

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
    bool by_oob;
    tri_ib_source_t source; /* at the start, if by_oob is set or the port is on InfiniBand */
    uint8_t fabric;         /* tells apart this host's fabrics that have the default prefix */
    bool shares_prefix;     /* there are several, and this is one */
} tri_ib_port_t;

/* Remote ports of which a module has asked whether they are on its fabric. */
typedef struct tri_ib_known_ports {
    pthread_mutex_t lock;
    tri_map_t by_guid;
} tri_ib_known_ports_t;

/* A completion queue. */
typedef struct tri_ib_cq {
    struct ibv_cq *handle;
    struct ibv_cq_ex *extended; /* the same queue, or NULL */
} tri_ib_cq_t;

/* A registered buffer for one packet. */
typedef struct tri_ib_buffer {
    struct tri_ib_buffer *next;
    char *data;
    uint32_t lkey;
    uint32_t retires; /* send queue slots that its completion frees */
    tri_ib_qp_t *qp;  /* that is sending it */
    tri_request_t *op;
    tri_list_node_t in_posted;
} tri_ib_buffer_t;

/* Buffers registered together. */
typedef struct tri_ib_block {
    struct tri_ib_block *next;
    struct ibv_mr *mr;
    tri_ib_buffer_t buffers[];
} tri_ib_block_t;

/* A completion queue and the shared receive queue (SRQ) that feeds it, if any. A lane gets another
 * group when those that it has are full. */
typedef struct tri_ib_cq_group {
    struct tri_ib_cq_group *next;
    tri_lane_t lane;
    tri_ib_group_size_t size;
    tri_ib_cq_t cq;
    struct ibv_srq *srq;

    /* Under the setup lock. */
    size_t qps;
    size_t reserves;            /* QPs for whose dedicated credits the SRQ has receives so far */
    atomic_size_t shared_depth; /* SRQ receives that are not dedicated to a peer */

    atomic_size_t unlent; /* the part of shared_depth that no peer has on loan */

    /* Under the context. */
    bool is_armed;               /* the next completion wakes the progress thread */
    size_t sends;                /* outstanding */
    tri_linked_list_t borrowers; /* QPs with a loan, the longest idle first */
    uint64_t packets;            /* for which credits have been renewed */
    tri_ib_buffer_t *unposted;
    size_t unposted_count;
} tri_ib_cq_group_t;

/* The control block of a QP: registered memory that the peer writes and reads with RDMA. */
typedef struct tri_ib_ctrl {
    tri_ib_ctrl_updates_t incoming; /* must be first: the handshake gives its address */
    tri_ib_credit_totals_t outgoing;
    tri_ib_credit_update_t peer_sent;    /* read from the peer at a recall */
    tri_ib_credit_update_t rtr_readback; /* our RTR message, read back from the peer */
    uint64_t sink;                       /* target of the read that follows puts */
} tri_ib_ctrl_t;

/* The credits that the peer gives us. All are running totals, modulo 2^32. */
typedef struct tri_ib_send_credits {
    uint32_t sent;
    uint32_t limit;
    uint32_t recalled;
    uint32_t last_update; /* the limit that was last in the control block */
    uint32_t waiting_for; /* the value of `sent` at which we last found no credit */
    uint64_t next_check;  /* of the connection, if we still have none then */
} tri_ib_send_credits_t;

/* The credits that we give the peer; see credits.c. */
typedef struct tri_ib_receive_credits {
    /* Running totals, modulo 2^32. */
    uint32_t consumed; /* packets that have arrived */
    uint32_t limit;
    uint32_t advertised; /* the limit that we last sent to the peer */
    uint32_t recalled;
    uint32_t renewed_at; /* values of `consumed` */
    uint32_t renew_at;

    uint32_t dedicated;
    uint32_t loan;
    uint32_t recall_slots; /* send queue slots that the recall under way will free, or 0 */
    bool has_run_out;
    bool is_borrower;
    uint64_t active_at; /* by the group's count of packets */
    tri_list_node_t in_borrowers;
} tri_ib_receive_credits_t;

/* A local ring that one peer writes into; see eager_rdma.h. */
typedef struct tri_ib_ring {
    tri_poll_member_t member;
    char *slot;          /* where the next fragment will land */
    uint32_t freed;      /* totals of slots */
    uint32_t advertised; /* the value of `freed` that we last sent to the peer */
    bool is_offered;
    char *last_slot; /* yet to be cleared */
    size_t last_length;
    tri_ib_qp_t *qp;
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
    uint32_t last_update;
} tri_ib_remote_ring_t;

typedef enum tri_ib_qp_state {
    TRI_IB_QP_CONNECTING,
    TRI_IB_QP_LOST_RACE, /* the peer's request won, and has yet to arrive */
    TRI_IB_QP_UP,
    TRI_IB_QP_DOWN,
} tri_ib_qp_state_t;

/* Whether a new QP could do better than one that is down. */
typedef enum tri_ib_fault {
    TRI_IB_FAULT_OF_PATH,
    TRI_IB_FAULT_NO_ROOM,
    TRI_IB_FAULT_LASTING,
} tri_ib_fault_t;

/* The steps in which a QP goes. Completions may name it until the CQ has been empty after the last.
 */
typedef enum tri_ib_release {
    TRI_IB_IN_USE,
    TRI_IB_RELEASED, /* it has no link, but its connect may be under way */
    TRI_IB_FLUSHING,
    TRI_IB_DESTROYED,
} tri_ib_release_t;

/* Work request ids keep a kind and a count in a pointer's low bits. */
enum { TRI_IB_QP_ALIGN = 64 };

/* A queue pair to a peer. */
struct tri_ib_qp {
    /* Under the context, once handed over. */
    _Alignas(TRI_IB_QP_ALIGN) struct ibv_qp *handle;
    struct ibv_qp_ex *extended; /* the same, or NULL */
    tri_ib_cq_group_t *group;
    tri_link_t *link;
    bool rtr_is_done;         /* the ready-to-receive exchange is over; see qp_send_rtr */
    bool awaits_rtr_readback; /* see tri_ib_siw_start_rtr_check */
    bool is_dead;
    bool is_pending;
    uint32_t queued;             /* send queue slots in use */
    uint32_t unsignalled;        /* slots used since the last signalled request */
    uint32_t unflushed_writes;   /* of puts, that no read has followed yet */
    tri_linked_list_t buffers;   /* send buffers held */
    tri_linked_list_t transfers; /* under way; see tri_ib_transfer_node */
    tri_ib_send_credits_t tx;
    tri_ib_receive_credits_t rx;
    tri_ib_buffer_t *unposted;
    tri_ib_ring_t *ring;
    tri_ib_remote_ring_t remote_ring;
    uint32_t small_packets; /* received, until there is a ring */
    uint32_t rtr_resends;
    uint64_t next_rtr_resend;
    tri_ib_qp_t *next_pending;
    const struct ibv_mr *ring_mr; /* it outlasts the ring, until the peer cannot write to it */
    tri_map_node_t by_number;
    tri_ib_ctrl_t *ctrl;
    const struct ibv_mr *ctrl_mr;
    uint64_t peer_ctrl;
    uint32_t peer_ctrl_key;

    /* Under the setup lock. */
    const tri_ib_module_t *module;
    tri_ib_context_t *context;
    tri_map_node_t by_name;
    tri_lane_t lane;
    tri_epoch_t epoch;
    tri_ib_qp_state_t state;
    tri_ib_release_t release;
    bool is_old;               /* it is among the lane's old_qps */
    bool is_in_group;          /* it counts among the group's QPs */
    tri_ib_buffer_t *receives; /* the first of its own, if it has no SRQ */
    bool has_events;
    bool is_oob;
    bool is_connected; /* or once was */
    bool disconnect_is_seen;
    tri_ib_qp_t *next_event;
    struct rdma_cm_id *id;
    struct rdma_cm_id *abandoned; /* lost a connection race; kept until its next event */
    uint64_t peer_token;
    uint32_t peer_qp_number;
    uint16_t pkey;                      /* of a direct connection */
    uint32_t first_credits;             /* that the handshake gives the peer */
    tri_socket_address_t peer_listener; /* of rdmacm */
    bool awaits_ping;
    bool has_fallback; /* a later attempt would connect directly */
    bool awaits_turn;  /* see tri_ib_rdmacm_start_waiting */
    bool has_turn;
    size_t timeout_ms; /* of its connect */
    uint64_t deadline;
    bool was_refused;
    uint8_t mtu_limit;    /* an enum ibv_mtu below the one that rdmacm may choose, or 0 */
    uint16_t ports_tried; /* by our request */
    unsigned retries;     /* see retry_later */
    uint64_t retry_at;
    char *failure;
    tri_ib_fault_t fault;
    bool others_held_room;    /* when the device had none for it */
    tri_ib_cm_kind_t refusal; /* the answer to a request, once the QP is down */
};

typedef struct tri_ib_link {
    tri_link_t core;
    tri_ib_qp_t *qp;
} tri_ib_link_t;

typedef struct tri_ib_lane {
    /* Under the setup lock. */
    tri_ib_class_t settings;
    tri_map_t qps;     /* by the peer's name */
    tri_map_t old_qps; /* the same, for earlier epochs; a name may occur more than once */
    tri_ib_cq_group_t *newest;
    /* Under the context. */
    tri_ib_buffer_t *free_buffers;
    size_t send_buffers;
} tri_ib_lane_t;

/* The thread domain of a context's queue pairs; see extended.h. */
typedef struct tri_ib_domain {
    tri_bias_t bias;
    opal_mutex_t mutex;
    struct ibv_td *td; /* NULL without one */
    struct ibv_pd *pd; /* for new QPs; NULL until the first */
} tri_ib_domain_t;

struct tri_ib_context {
    tri_worker_t core;
    const tri_ib_module_t *module;
    struct ibv_comp_channel *completions; /* NULL without the progress thread */
    tri_ib_domain_t domain;

    /* Under the context. */
    _Atomic(tri_ib_cq_group_t *) cq_groups; /* the event thread adds at the head */
    tri_map_t qps_by_number;
    tri_ib_qp_t *last_source;
    tri_ib_qp_t *pending; /* QPs with credits to renew or puts to flush */
    tri_poll_set_t rings;
    bool lacks_ring_memory;
    uint32_t polls; /* while it has rings */
    unsigned empty_polls;
    atomic_bool has_events;
    _Atomic(tri_ib_qp_t *) qp_in_connect; /* while the event thread is in rdma_connect */

    tri_ib_lane_t lanes[TRI_IB_LANES];

    /* Under the setup lock. */
    pthread_mutex_t setup_lock;
    tri_ib_qp_t *event_queue;
    const char *device_failure;
    tri_ib_source_t source;
    uint64_t source_read_at; /* 0 if it may have changed */
    uint16_t lid;            /* as of the last port event */
    tri_ib_block_t *blocks;
    tri_ib_qp_t *spare_qps; /* each keeps its control block for the next QP */
    tri_ib_ctrl_t *free_ctrl;
    size_t free_ctrl_count;
    const struct ibv_mr *ctrl_mr;
    size_t uncounted_memory;
    uint64_t uncounted_drops;
    size_t connects;         /* through rdmacm, that have their turn */
    size_t waiting_connects; /* for one */
    bool pings_get_through;
    bool last_was_oob; /* the latest connection that was made */
    bool timer_is_armed;
    bool is_stopping;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    tri_oob_endpoint_t oob;
    opal_event_base_t *events;
    tri_ib_context_t *next_of_devices; /* under their lock */
    opal_event_t *channel_event;
    opal_event_t *device_event;
    opal_event_t *timer;
};

/* Fixed once open. Its contexts share the protection domain, and so all keys. */
struct tri_ib_module {
    tri_device_t core;
    tri_ib_params_t params;
    tri_ib_port_t port;
    tri_ib_limits_t limits;
    tri_ib_class_t classes[TRI_IB_LANES];
    tri_ib_known_ports_t *known_ports;
    struct ibv_pd *pd;
    struct ibv_cq *placeholder;   /* see tri_ib_siw_occupy_bad_offset */
    pthread_mutex_t *driver_lock; /* NULL if the driver has locks of its own */
    uint32_t max_inline;
    bool is_extended;
    size_t qp_bytes; /* that the card pins for a QP, and for an entry of a CQ, under a limit */
    size_t entry_bytes;
    uint32_t ring_slots;
    size_t max_rings; /* in each context */
    uint8_t max_reads;
    bool is_software;
    bool has_progress_thread;
    uint64_t token;
    tri_name_t self;
};

/* The kind of object that a work request's id points to. */
typedef enum tri_ib_wr_kind {
    TRI_IB_RECEIVE, /* a buffer */
    TRI_IB_SEND,    /* a buffer */
    TRI_IB_RDMA,    /* a request of the core's */
    TRI_IB_INLINE,  /* a QP, and TRI_IB_WR_KINDS times the slots that it frees or TRI_IB_RECALL */
    TRI_IB_WR_KINDS,
} tri_ib_wr_kind_t;

/* device.c: open_modules opens a module for each port and address that the parameters select. */
void tri_ib_open_modules(tri_component_t *component, const void *param_values);
void tri_ib_devices_release(tri_ib_devices_t *devices);

/* module.c */
tri_status_t tri_ib_module_open(tri_component_t *component, const tri_ib_params_t *params,
                                const tri_ib_port_t *port, size_t port_count);
void tri_ib_port_name(const tri_ib_port_t *port, char *name, size_t size);
uint32_t tri_ib_link_bandwidth(const struct ibv_port_attr *port);

/* fabric.c: the first sets each port's fabric and shares_prefix. */
void tri_ib_fabrics_number(tri_ib_port_t *ports, size_t count);
tri_reach_t tri_ib_reach(const tri_device_t *core, const void *address, size_t length);
tri_ib_known_ports_t *tri_ib_known_ports_create(void);
void tri_ib_known_ports_destroy(tri_ib_known_ports_t *known);

/* budget.c */
/* Says why, if the locked-memory limit is too low for the port. */
bool tri_ib_budget_admits(const tri_ib_module_t *module);
/* Fits the queues, the connections and the registration cache into the port's share of it. */
void tri_ib_budget_plan(tri_ib_module_t *module, size_t port_count);
void tri_ib_queue_sizes(const tri_device_t *core, size_t peers, tri_queue_sizes_t *queue_sizes);

/* probe.c: sets max_inline, is_extended, qp_bytes and entry_bytes. */
tri_status_t tri_ib_probe(tri_ib_module_t *module, tri_ib_error_t *error);

/* memory.c: the first five need the setup lock. One that fails returns NULL and sets errno. */
tri_ib_buffer_t *tri_ib_buffers_add(tri_ib_context_t *context, size_t size, size_t count);
const struct ibv_mr *tri_ib_writable_add(tri_ib_context_t *context, size_t size);
tri_ib_ctrl_t *tri_ib_ctrl_take(tri_ib_context_t *context);
void tri_ib_buffers_free(tri_ib_context_t *context, tri_ib_buffer_t *first);
void tri_ib_writable_free(tri_ib_context_t *context, const struct ibv_mr *mr);
void tri_ib_blocks_free(tri_ib_context_t *context);
size_t tri_ib_block_size(size_t size);
/* How many buffers of this size fit in the pages that `count` of them take. */
size_t tri_ib_buffers_filling_pages(size_t size, size_t count);
tri_status_t tri_ib_register(tri_device_t *core, void *base, size_t size, uint32_t access,
                             tri_mr_t *mr);
tri_status_t tri_ib_register_accelerator(tri_device_t *core, const tri_memory_t *memory, void *base,
                                         size_t size, uint32_t access, tri_mr_t *mr);
void tri_ib_describe_accelerator(tri_ib_module_t *module);
void tri_ib_deregister(tri_device_t *core, tri_mr_t *mr);

/* cq.c: the first two need the setup lock. The post functions return 0 or an errno. */
tri_status_t tri_ib_cq_group_add_qp(tri_ib_qp_t *qp, tri_ib_error_t *error);
void tri_ib_cq_group_remove_qp(tri_ib_qp_t *qp);
/* Posts the SRQ's used receives again, and returns whether all are posted. It needs the context. */
bool tri_ib_srq_refill(tri_ib_context_t *context, tri_ib_cq_group_t *group);
int tri_ib_post_receives(struct ibv_srq *srq, struct ibv_qp *handle, tri_ib_buffer_t **buffers,
                         size_t size);
int tri_ib_post_first_receives(struct ibv_srq *srq, struct ibv_qp *handle,
                               tri_ib_buffer_t **buffers, size_t size);
void tri_ib_cq_groups_destroy(tri_ib_context_t *context);

/* qp.c: the steps that both connection managers share. All but connect need the setup lock. */
void tri_ib_connect(tri_link_t *link, const tri_remote_t *remote);
struct ibv_qp_init_attr_ex tri_ib_qp_attributes(const tri_ib_qp_t *qp);
tri_ib_cm_msg_t tri_ib_cm_msg_make(const tri_ib_qp_t *qp, tri_ib_cm_kind_t kind);
bool tri_ib_cm_msg_is_for_us(tri_ib_context_t *context, const tri_ib_cm_msg_t *msg);
tri_ib_qp_t *tri_ib_qp_find(tri_ib_context_t *context, const tri_ib_cm_msg_t *msg);
tri_ib_qp_t *tri_ib_qp_requested(tri_ib_context_t *context, const tri_ib_cm_msg_t *request,
                                 tri_ib_cm_msg_t *refusal);
void tri_ib_qp_destroy_handle(tri_ib_qp_t *qp);
void tri_ib_qp_drop_abandoned(tri_ib_qp_t *qp);
void tri_ib_qp_refused(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *refusal);
tri_status_t tri_ib_qp_up(tri_ib_qp_t *qp, const tri_ib_cm_msg_t *msg);
void tri_ib_qp_down(tri_ib_qp_t *qp, const char *format, ...) TRI_PRINTF(2, 3);
void tri_ib_qp_down_for_good(tri_ib_qp_t *qp, const char *format, ...) TRI_PRINTF(2, 3);
/* Tells the core why the QP is down. It needs the context, and not the setup lock. */
void tri_ib_qp_report(const tri_ib_qp_t *qp);
/* Puts a connected QP in the error state, so that nothing more lands through it. */
void tri_ib_qp_fence(const tri_ib_qp_t *qp);
void tri_ib_qp_failed(tri_ib_qp_t *qp, const char *what);
void tri_ib_qp_queue_event(tri_ib_qp_t *qp);
void tri_ib_qp_make_old(tri_ib_qp_t *qp);
void tri_ib_qps_visit(tri_ib_context_t *context, tri_map_visit_fn_t visit, void *argument);
void tri_ib_qps_destroy(tri_ib_context_t *context);

/* release.c: all need the context, and all but disconnect the setup lock. */
void tri_ib_disconnect(tri_link_t *link);
void tri_ib_qp_release(tri_ib_qp_t *qp);
/* Takes the next step, and returns whether the QP may be freed. */
bool tri_ib_qp_advance_release(tri_ib_qp_t *qp, bool cq_was_empty);
void tri_ib_qp_free(tri_ib_qp_t *qp);

/* cm_rdmacm.c and cm_oob.c: all but listen need the setup lock. */
tri_status_t tri_ib_rdmacm_listen(tri_ib_context_t *context, tri_ib_address_t *address,
                                  tri_ib_error_t *error);
void tri_ib_rdmacm_connect(tri_ib_qp_t *qp, const tri_ib_address_t *address);
void tri_ib_rdmacm_end_ping(tri_ib_context_t *context, tri_name_t peer, bool was_answered);
/* The QP no longer connects, or waits to. */
void tri_ib_rdmacm_end_turn(tri_ib_qp_t *qp);
/* Only so many connects are under way at once. This starts those for which there is room. */
void tri_ib_rdmacm_start_waiting(tri_ib_context_t *context);
void tri_ib_rdmacm_serve(tri_ib_context_t *context);
tri_status_t tri_ib_oob_listen(tri_ib_context_t *context, tri_oob_address_t *address);
void tri_ib_oob_connect(tri_ib_qp_t *qp, const tri_ib_address_t *address);

/* events.c */
tri_status_t tri_ib_events_start(tri_ib_context_t *context);
void tri_ib_events_stop(tri_ib_context_t *context);
/* These two need the setup lock. The deadline is connect_timeout from now. */
void tri_ib_qp_set_deadline(tri_ib_qp_t *qp);
void tri_ib_qps_check_deadlines(tri_ib_context_t *context);
/* Handles the QPs in the event queue, and returns their number. */
int tri_ib_events_drain(tri_ib_context_t *context, bool with_disconnects);
/* Takes a QP down. The caller holds the context, and not the setup lock. */
TRI_COLD void tri_ib_qp_abort(tri_ib_qp_t *qp, tri_ib_fault_t fault, const char *what,
                              const char *cause);
void tri_ib_abandon(tri_link_t *link);

/* send.c */
tri_status_t tri_ib_inject(tri_link_t *link, const void *packet, size_t length);
tri_status_t tri_ib_send(tri_link_t *link, tri_request_t *op);

/* rma.c */
tri_status_t tri_ib_put(tri_link_t *link, tri_transfer_t *first, size_t *count);
tri_status_t tri_ib_get(tri_link_t *link, tri_transfer_t *get);
tri_status_t tri_ib_atomic(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step);
/* Posts the read that the latest puts still lack. Returns false if it must be tried again. */
bool tri_ib_flush_puts(tri_ib_qp_t *qp);

/* quirks.c */
bool tri_ib_is_siw(const tri_ib_port_t *port);
bool tri_ib_is_rxe(const tri_ib_port_t *port);
void tri_ib_siw_occupy_bad_offset(tri_ib_module_t *module);
void tri_ib_siw_start_rtr_check(tri_ib_qp_t *qp);
int tri_ib_siw_read_rtr(tri_ib_qp_t *qp);
void tri_ib_siw_check_rtr(tri_ib_qp_t *qp);
uint32_t tri_ib_siw_split_offset(uint64_t source, size_t length);
size_t tri_ib_siw_reads_needed(const tri_ib_port_t *port);
TRI_COLD void tri_ib_siw_check_blocked_connect(tri_ib_context_t *context);
const char *tri_ib_siw_event_thread(const tri_ib_module_t *module);
bool tri_ib_siw_flushes_wrongly(const tri_ib_module_t *module);
bool tri_ib_siw_has_lost_socket(const tri_ib_module_t *module, enum ibv_wc_status status);
bool tri_ib_cxgb4_defers_shared_receives(const tri_ib_port_t *port);
bool tri_ib_is_mellanox(const tri_ib_port_t *port);
void tri_ib_mlx5_init_driver_lock(tri_ib_devices_t *devices);

/* poll.c */
int tri_ib_poll(tri_worker_t *core);
int tri_ib_arm(tri_worker_t *core);
/* Fails the requests that a QP in the error state will never complete. The CQ must be empty. */
void tri_ib_qp_fail_leftovers(tri_ib_qp_t *qp);
/* The same for only those puts that no signalled request follows. */
void tri_ib_qp_fail_unflushed_puts(tri_ib_qp_t *qp);

TRI_INLINE tri_ib_module_t *tri_ib_module_of(tri_device_t *module)
{
    return (tri_ib_module_t *) module;
}

TRI_INLINE tri_ib_context_t *tri_ib_context_of(tri_worker_t *context)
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

/* Makes the next poll drain the event queue. */
static inline void tri_ib_events_signal(tri_ib_context_t *context)
{
    atomic_store(&context->has_events, true);
    tri_worker_wake(&context->core);
}

TRI_INLINE tri_ib_qp_t *tri_ib_qp_of(const tri_link_t *link)
{
    return ((const tri_ib_link_t *) link)->qp;
}

/* Returns the QP of a node in a lane's map, or NULL for no node. */
TRI_INLINE tri_ib_qp_t *tri_ib_qp_named(tri_map_node_t *node)
{
    return NULL != node ? tri_container_of(node, tri_ib_qp_t, by_name) : NULL;
}

TRI_INLINE size_t tri_ib_buffer_size(const tri_ib_context_t *context, tri_lane_t lane)
{
    return context->lanes[lane].settings.buffer_size;
}

TRI_INLINE bool tri_ib_is_temporary(int error)
{
    return ENOMEM == error || EAGAIN == error;
}

static inline tri_ib_fault_t tri_ib_fault_of(int error)
{
    return tri_error_is_of_path(error) ? TRI_IB_FAULT_OF_PATH : TRI_IB_FAULT_LASTING;
}

/* The first word of a transfer's scratch holds the send slots that its completion frees. That is 0
 * for a put which a later transfer completes. */
TRI_INLINE tri_list_node_t *tri_ib_transfer_node(tri_request_t *request)
{
    return (tri_list_node_t *) &request->scratch[1];
}

/* Returns the reason why a QP is down. */
static inline const char *tri_ib_failure_of(const tri_ib_qp_t *qp)
{
    return NULL != qp->failure ? qp->failure : "out of memory";
}

/* Returns the largest MTU that the port and the parameters allow, as an enum ibv_mtu. */
static inline uint8_t tri_ib_mtu(const tri_ib_module_t *module)
{
    const size_t wanted = 0 != module->params.mtu ? module->params.mtu : IBV_MTU_4096;
    return (uint8_t) tri_min(wanted, module->port.attributes.active_mtu);
}

static inline bool tri_ib_is_infiniband(const tri_ib_port_t *port)
{
    return !port->is_iwarp && IBV_LINK_LAYER_ETHERNET != port->attributes.link_layer;
}

#endif
