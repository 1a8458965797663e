/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UCT transport: a worker for each context, with one interface for active messages and one for
 * put and get. Where the two are the same, a peer has one endpoint; otherwise RDMA takes the bulk
 * lane, whose endpoint is made at the first put or get.
 */
#ifndef TRI_BTL_UCT_H
#define TRI_BTL_UCT_H

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/ip.h"
#include "opal/mca/common/trident/util/map.h"
#include "params.h"
#include "wireup.h"

#include <uct/api/uct.h>

#define TRI_UCT_NEEDS_KEYS (UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY)

/* With less in /dev/shm, posix fails to open or is not listed. */
#define TRI_UCT_DEV_SHM_MIN (16 * TRI_MIB)

/* A transport on a device. */
typedef struct tri_uct_resource {
    uct_component_h component;
    char domain[UCT_MD_NAME_MAX];
    char transport[UCT_TL_NAME_MAX];
    char device[UCT_DEVICE_NAME_MAX];
    tri_device_type_t device_type;
    tri_interface_t interface; /* of IP version 0 if the device has none */
    uint64_t domain_flags;
    size_t key_size;
    uint64_t kind; /* see tri_uct_kind_of */
    bool is_queried;
    bool wins_by_scale;          /* over RC on its device, at this job's size */
    uct_iface_attr_t attributes; /* valid if is_queried */
} tri_uct_resource_t;

typedef struct tri_uct_candidate {
    tri_candidate_t core;
    tri_uct_resource_t resource;
} tri_uct_candidate_t;

typedef struct tri_uct_log {
    char first_error[320];
} tri_uct_log_t;

/* Describes a failure to open something. The caller passes `log` to tri_uct_log_catch. */
typedef struct tri_uct_error {
    const char *call;
    ucs_status_t status;
    tri_uct_log_t log;
} tri_uct_error_t;

/* The id of our active messages. */
enum { TRI_UCT_PACKET_ID };
enum { TRI_UCT_TCP_PADDING = 3 };

/* An open interface. Further contexts borrow the memory domains of the first, and so share keys. */
typedef struct tri_uct_iface {
    tri_uct_resource_t resource;
    uct_md_h md;
    uct_iface_h handle;
    bool borrows_md;
    bool is_polled;
    bool needs_fence; /* see tri_uct_needs_fence */
} tri_uct_iface_t;

/* A peer's remote key, unpacked. */
typedef struct tri_uct_key {
    struct tri_uct_key *next;
    uint8_t packed[TRI_RKEY_MAX];
    uct_rkey_bundle_t bundle;
    uint32_t users;
} tri_uct_key_t;

/* The wireup state of an endpoint that connects to the peer's endpoint. */
typedef struct tri_uct_handshake {
    uint8_t device[TRI_UCT_PART_MAX];
    tri_oob_address_t wireup;
    uint64_t token;
    bool has_theirs;
    tri_uct_wireup_msg_t ours;
    tri_uct_wireup_msg_t theirs;
} tri_uct_handshake_t;

typedef struct tri_uct_link {
    tri_link_t core;
    uct_ep_h ep;
    tri_map_node_t by_ep;
    tri_uct_key_t *keys; /* most recently used first */
    tri_uct_handshake_t *handshake;
    tri_uct_wireup_msg_t *early_wireup; /* from a peer that has reached the next epoch first */
    tri_uct_iface_address_t *deferred_address;
    struct tri_uct_link *next_deferred;
    char *error_text; /* why it broke; NULL if there was no memory for the text */
    bool is_broken;
    bool is_beyond_repair; /* a new endpoint would meet the same error */
    bool is_listed;        /* is in context->broken */
    bool has_failed_work;
    struct tri_uct_link *next_broken;
} tri_uct_link_t;

/* What a request's scratch space holds while UCT has it. */
typedef struct tri_uct_pending {
    uct_completion_t completion;
    tri_uct_key_t *key;
    struct tri_uct_pending *next;
    uint64_t last_byte; /* of a run of puts, at the target */
} tri_uct_pending_t;

_Static_assert(sizeof(tri_uct_pending_t) <= sizeof(((tri_request_t *) NULL)->scratch),
               "a request holds UCT's completion");

typedef struct tri_uct_requests {
    tri_uct_pending_t *head;
    tri_uct_pending_t *tail; /* meaningless while empty */
} tri_uct_requests_t;

/* Copies of packets, to deliver when UCT's progress has returned. */
typedef struct tri_uct_arrivals {
    struct tri_uct_arrival *head;
    struct tri_uct_arrival *tail; /* meaningless while empty */
} tri_uct_arrivals_t;

typedef struct tri_uct_context {
    tri_worker_t core;
    uct_worker_h worker;
    bool is_in_progress;                   /* of UCT's worker */
    bool is_tcp;                           /* whose progress serves one socket */
    bool was_busy;                         /* on TCP, the last poll found something */
    bool has_queued_work;                  /* one of the five queues below may hold something */
    tri_uct_iface_t *lanes[TRI_UCT_LANES]; /* the bulk lane's is the one for RDMA, or NULL */
    size_t padding;                        /* see tri_uct_packet_padding */
    size_t max_short;
    size_t zcopy_from;            /* the shortest packet that is sent without a copy */
    tri_uct_requests_t completed; /* completed operations, not yet reported to the core */
    tri_uct_requests_t unflushed; /* operations whose flush UCT had no room for */
    tri_uct_link_t *broken;       /* failed connections, not yet reported to the core */
    tri_uct_link_t *deferred;     /* connections to make when UCT's progress has returned */
    tri_uct_arrivals_t arrivals;
    unsigned polls_since_break;
    tri_map_t links_by_ep;
    struct tri_uct_idle_ep *idle_eps; /* see tri_uct_ep_retire */
    tri_uct_wireup_t wireup;
    ucs_async_context_t *async;
    tri_uct_iface_t ifaces[TRI_UCT_LANES];
} tri_uct_context_t;

typedef struct tri_uct_module {
    tri_device_t core;
    tri_uct_context_t first;
    size_t connect_timeout;
    bool uses_hooks;
} tri_uct_module_t;

/* device.c */

/* Whether the UCX in this process is the release that Trident was built for. Records why if not. */
bool tri_uct_library_fits(tri_component_t *component);
/* Adds a tri_uct_candidate_t for each resource that moves host memory between processes. Opens no
 * interface. */
void tri_uct_discover(tri_selector_t *selector);
/* Opens the interface briefly to read its attributes. Records why if it cannot. */
void tri_uct_resource_query(tri_component_t *component, tri_uct_resource_t *resource);
void tri_uct_resource_name(const tri_uct_resource_t *resource, char *name, size_t size);
bool tri_uct_needs_request(const tri_uct_resource_t *resource);
void tri_uct_note_failure(tri_component_t *component, const tri_uct_resource_t *resource,
                          const tri_uct_error_t *error);
/* Returns a bit for each tri_isolation_t that two ranks must have in common. */
uint8_t tri_uct_must_share(const tri_uct_resource_t *resource);
/* Resources with different values cannot reach each other. */
uint64_t tri_uct_fabric_of(const tri_uct_resource_t *resource);
/* Resources with the same value, unless that is 0, are one transport on like cards and links. */
uint64_t tri_uct_kind_of(const tri_uct_resource_t *resource);
bool tri_uct_is_posix(const tri_uct_resource_t *resource);

/* select.c: opens a module for shared memory and for each network device that is selected. */
void tri_uct_open_modules(tri_component_t *component, const void *param_values);

/* module.c: `rdma` may be NULL, or the same as `messages`. The devices share the memlock limit. */
tri_status_t tri_uct_module_open(tri_component_t *component, const tri_uct_params_t *params,
                                 const tri_uct_resource_t *messages, const tri_uct_resource_t *rdma,
                                 size_t device_count);
/* In Mbit/s, or 0 if unknown. The resource must have been queried. */
uint32_t tri_uct_bandwidth(const tri_uct_resource_t *resource);

/* iface.c: the caller closes an interface or a worker even if it failed to open. */
tri_status_t tri_uct_md_open(const tri_uct_resource_t *resource, uct_md_h *md,
                             tri_uct_error_t *error);
/* Endpoint errors are reported to the context, unless it is NULL. */
tri_status_t tri_uct_iface_open(tri_uct_iface_t *iface, uct_worker_h worker,
                                tri_uct_context_t *context, tri_uct_error_t *error);
void tri_uct_iface_enable_progress(tri_uct_iface_t *iface);
void tri_uct_iface_stop(tri_uct_iface_t *iface);
void tri_uct_iface_close(tri_uct_iface_t *iface);
tri_status_t tri_uct_worker_open(ucs_async_context_t **async, uct_worker_h *worker,
                                 tri_uct_error_t *error);
void tri_uct_worker_close(ucs_async_context_t *async, uct_worker_h worker);
/* Returns the memory that one RDMA interface locks. */
size_t tri_uct_locked_memory(void);

/* quirks.c */

size_t tri_uct_max_bcopy(const tri_uct_resource_t *resource);
/* The bytes before each packet: TRI_UCT_TCP_PADDING, or none. */
size_t tri_uct_packet_padding(const tri_uct_resource_t *resource);
/* Whether a get could pass an earlier put, unless a fence stands between them. */
bool tri_uct_needs_fence(const tri_uct_resource_t *resource);

/* Runs the call while UCX's async thread handles no event. */
void tri_uct_while_paused(void (*call)(tri_uct_context_t *context), tri_uct_context_t *context);
/* Destroys an endpoint that no link holds, now or in a later poll. */
void tri_uct_ep_retire(tri_uct_context_t *context, const tri_uct_iface_t *iface, uct_ep_h ep);
/* Destroys the retired endpoints that were due by this time. */
void tri_uct_idle_eps_destroy(tri_uct_context_t *context, uint64_t time_ns);
bool tri_uct_can_resume(const tri_uct_resource_t *resource);
uint16_t tri_uct_tcp_port(const void *address, size_t length);
/* The failures that UCX's tcp only logs. Their bits stay set until a TCP context polls. */
enum { TRI_UCT_ACCEPT_FAILED = 1 << 0, TRI_UCT_POOL_FAILED = 1 << 1 };
extern atomic_uint tri_uct_tcp_failures;
/* Once this is set, UCX's messages about broken TCP connections are dropped. */
extern atomic_bool tri_uct_tcp_resumes;
/* Install and remove the log handler that tri_uct_log_catch needs. Calls nest. */
void tri_uct_log_retain(void);
void tri_uct_log_release(void);
/* Catches the warnings and errors of this thread's UCX calls, until it is called with NULL. */
void tri_uct_log_catch(tri_uct_log_t *log);
/* Returns the first error that UCX would have printed, or else the status in words. */
const char *tri_uct_log_cause(const tri_uct_log_t *log, ucs_status_t status);

/* ep.c */
tri_reach_t tri_uct_reach(const tri_device_t *core, const void *address, size_t length);
void tri_uct_connect(tri_link_t *core, const tri_remote_t *remote);
void tri_uct_disconnect(tri_link_t *core);
void tri_uct_connect_deferred(tri_uct_context_t *context);
void tri_uct_ep_handle_wireup(tri_uct_context_t *context, const tri_uct_wireup_event_t *event);
void tri_uct_ep_destroy_all(tri_uct_context_t *context);
ucs_status_t tri_uct_ep_error_handler(void *argument, uct_ep_h ep, ucs_status_t status);
TRI_COLD void tri_uct_ep_fail(tri_uct_link_t *link, const char *what, const char *cause);
/* The same for an error that may be the network's. Without a cause, it gives the status in words.
 */
TRI_COLD void tri_uct_ep_fail_by_status(tri_uct_link_t *link, const char *what, ucs_status_t status,
                                        const char *cause);
TRI_COLD void tri_uct_ep_report(tri_uct_link_t *link);
TRI_COLD tri_status_t tri_uct_post_failed(tri_uct_link_t *link, const char *call,
                                          ucs_status_t status);
TRI_COLD tri_status_t tri_uct_ep_refuse_post(tri_uct_link_t *link);
void tri_uct_abandon(tri_link_t *core);
int tri_uct_report_broken(tri_uct_context_t *context, int events);

/* send.c */
ucs_status_t tri_uct_set_am_handler(tri_uct_context_t *context, const tri_uct_iface_t *iface);
int tri_uct_arrivals_deliver(tri_uct_context_t *context);
void tri_uct_arrivals_discard(tri_uct_context_t *context);
tri_status_t tri_uct_inject(tri_link_t *core, const void *packet, size_t length);
tri_status_t tri_uct_inject_gathered(tri_link_t *core, const struct iovec *iov, size_t count);
tri_status_t tri_uct_send(tri_link_t *core, tri_request_t *request);

/* rma.c: the limits are the largest put and get, or 0 if UCT cannot serve every smaller size. */
size_t tri_uct_put_limit(const tri_uct_resource_t *resource);
size_t tri_uct_get_limit(const tri_uct_resource_t *resource);
/* Returns the size above which every put and get uses zcopy. */
size_t tri_uct_copy_limit(const tri_uct_resource_t *resource);
tri_status_t tri_uct_put(tri_link_t *core, tri_transfer_t *first, size_t *count);
tri_status_t tri_uct_get(tri_link_t *core, tri_transfer_t *get);
/* Posts what shows that the run of puts which ends in this request is visible. */
ucs_status_t tri_uct_confirm_puts(tri_request_t *request);
void tri_uct_describe_atomics(tri_caps_t *caps, const tri_uct_resource_t *resource);
tri_status_t tri_uct_atomic(tri_link_t *core, tri_transfer_t *transfer, tri_atomic_step_t *step);

/* memory.c: tri_uct_key_find returns NULL, with the connection broken, if it cannot unpack. */
tri_status_t tri_uct_register(tri_device_t *core, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr);
bool tri_uct_registers_accelerator(const tri_device_t *core);
tri_status_t tri_uct_register_accelerator(tri_device_t *core, const tri_memory_t *memory,
                                          void *base, size_t size, uint32_t access, tri_mr_t *mr);
void tri_uct_deregister(tri_device_t *core, tri_mr_t *mr);
tri_uct_key_t *tri_uct_key_find(tri_uct_link_t *link, const uint8_t *packed);
void tri_uct_keys_release(tri_uct_link_t *link);
/* Connect UCX's memory hooks to OPAL's, and disconnect them. Calls nest. */
void tri_uct_hooks_retain(bool disable_ucx_hooks);
void tri_uct_hooks_release(void);

/* share.c */
bool tri_uct_can_share(const tri_uct_resource_t *resource);
bool tri_uct_share(tri_worker_t *core, size_t size, tri_shared_t *shared,
                   uint8_t key[TRI_SHARED_KEY_MAX]);
void tri_uct_unshare(tri_shared_t *shared);
bool tri_uct_attach(tri_worker_t *core, const tri_shared_offer_t *offer, tri_shared_t *shared);
void tri_uct_detach(tri_worker_t *core, tri_shared_t *shared);

/* poll.c */
void tri_uct_completed(uct_completion_t *completion);
void tri_uct_complete_after_flush(tri_request_t *request);
int tri_uct_poll(tri_worker_t *core);
int tri_uct_arm(tri_worker_t *core);

/* Converts UCX's status, and describes the call in *error if it failed. */
static inline tri_status_t tri_uct_check(tri_uct_error_t *error, const char *call,
                                         ucs_status_t status)
{
    if (UCS_OK == status) {
        return TRI_OK;
    }
    error->call = call;
    error->status = status;
    return TRI_FAILED;
}

static inline const char *tri_uct_error_cause(const tri_uct_error_t *error)
{
    return tri_uct_log_cause(&error->log, error->status);
}

TRI_INLINE tri_uct_link_t *tri_uct_link_of(tri_link_t *link)
{
    return (tri_uct_link_t *) link;
}

TRI_INLINE tri_uct_context_t *tri_uct_link_context(const tri_link_t *link)
{
    return (tri_uct_context_t *) link->worker;
}

static inline const char *tri_uct_ep_error(const tri_uct_link_t *link)
{
    return NULL != link->error_text ? link->error_text : "out of memory";
}

TRI_INLINE tri_uct_pending_t *tri_uct_pending_of(tri_request_t *request)
{
    return (tri_uct_pending_t *) request->scratch;
}

/* Readies an operation for one UCT call that may complete later. */
TRI_INLINE uct_completion_t *tri_uct_completion_begin(tri_request_t *request, tri_uct_key_t *key)
{
    *tri_uct_pending_of(request) = (tri_uct_pending_t){.completion = {tri_uct_completed, 1, UCS_OK},
                                                       .key = key};
    return &tri_uct_pending_of(request)->completion;
}

TRI_INLINE tri_status_t tri_uct_posted(tri_uct_link_t *link, const char *call, ucs_status_t status)
{
    if (tri_likely(!UCS_STATUS_IS_ERR(status))) {
        return TRI_OK;
    }
    return UCS_ERR_NO_RESOURCE == status ? TRI_AGAIN : tri_uct_post_failed(link, call, status);
}

/* A buffered call returns a length or an error. */
TRI_INLINE ucs_status_t tri_uct_status_of(ssize_t packed)
{
    return packed >= 0 ? UCS_OK : (ucs_status_t) packed;
}

/* Whether the interface's endpoints need wireup. The interface may be NULL. */
static inline bool tri_uct_connects_endpoints(const tri_uct_iface_t *iface)
{
    return NULL != iface
           && !(iface->resource.attributes.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE);
}

#endif
