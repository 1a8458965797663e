/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The whole interface between the core and a transport. A transport includes only this and util/.
 *
 * A transport finds devices, says what they can do, makes and destroys links, posts and polls. It
 * keeps no backlog: when it is full it returns TRI_AGAIN, and the core tries again. It reports what
 * happened to a link, and the core alone decides whether that is a failure.
 *
 * The core has a module for each device, a context for each worker, and a stream for each link. It
 * holds the context's lock across every call down, and the transport makes its calls up from within
 * one. Memory is registered under the device's lock, and workers open one at a time. Other workers
 * may be busy during both.
 */
#ifndef TRI_TRANSPORT_H
#define TRI_TRANSPORT_H

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/uio.h>

#include "util/ip.h"
#include "util/list.h"
#include "util/map.h"
#include "util/param.h"
#include "util/resources.h"
#include "util/runtime.h"
#include "wire.h"

typedef struct tri_component tri_component_t; /* one run of one component, from init to finalize */
typedef struct tri_device tri_device_t;       /* one port, domain or provider instance */
typedef struct tri_worker tri_worker_t;       /* one polled set of queues on a device */
typedef struct tri_link tri_link_t;           /* a worker's connection to a peer, on one lane */
typedef struct tri_transport tri_transport_t;
typedef struct tri_candidate tri_candidate_t; /* a device that a transport could open */
typedef struct tri_selector tri_selector_t;   /* the candidates, and the lists that filter them */

/* The core's own objects, which are opaque to a transport. */
typedef struct tri_process tri_process_t;
typedef struct tri_module tri_module_t;
typedef struct tri_context tri_context_t;

/* The largest packet that the core injects, whatever the transport allows. */
#define TRI_INJECT_MAX (4 * TRI_KIB)

enum { TRI_MESSAGE_TEXT_MAX = 1024 };

typedef enum tri_lane {
    TRI_LANE_MESSAGES,
    TRI_LANE_BULK, /* large fragments and RDMA, on transports that separate them */
} tri_lane_t;

typedef enum tri_reach {
    TRI_REACH_NONE,
    TRI_REACH_MESSAGES, /* put and get must go over messages */
    TRI_REACH_ALL,
} tri_reach_t;

/* ---- Components ---- */

/* The parameters that every component has. btl/settings.c gives their defaults and meanings. */
typedef struct tri_settings {
    /* In this group, 0 leaves the choice to the module. */
    size_t eager_limit;
    size_t rndv_eager_limit;
    size_t max_send_size;
    size_t rdma_pipeline_send_length;
    size_t rdma_pipeline_frag_size;
    size_t min_rdma_pipeline_size;
    size_t min_rdma_size;
    size_t put_limit;
    size_t get_limit;
    size_t exclusivity;
    size_t latency;
    size_t bandwidth;
    size_t contexts;

    size_t flags; /* MCA_BTL_FLAGS_* that the user allows */
    size_t coalesce_limit;
    size_t coalesce_gap_us;
    size_t max_inboxes;
    size_t bounce_wait_us;
    size_t handover_window;
    size_t buffer_limit;
    size_t drain_timeout_ms;
    size_t probe_timeout_ms;
    size_t peer_timeout_ms;
    size_t max_connections;
    size_t max_rails;
    size_t port_min;
    size_t port_range;
    size_t verbose;
    size_t ignored;
    bool failover;
    bool software_rma;
    bool software_atomics;
    bool accelerator_rdma;
    bool progress_thread;
    bool require_rdma;
    bool report;
} tri_settings_t;

/* Without a timeout, nothing would end the attempts to connect again. */
static inline bool tri_settings_allow_failover(const tri_settings_t *settings)
{
    return settings->failover && 0 != settings->peer_timeout_ms;
}

struct tri_component {
    /* A transport may read these, and change the settings before it adds its first device. */
    const char *name; /* with any prefix */
    tri_runtime_t *runtime;
    tri_settings_t settings;
    uint64_t token;          /* this process's; whatever arrives without it is not from our job */
    bool is_requested;       /* the user named the component, and so is told why it cannot run */
    bool has_btl_tcps_ports; /* the range is btl/tcp's, and may be too small for us as well */
    /* pml/cm is likely to win, and nobody named us. A device with few contexts is then left to it.
     */
    bool yields_to_mtl;
    size_t module_count;
    tri_device_t *devices[TRI_MAX_MODULES];

    /* The rest is the core's. */
    tri_module_t *modules[TRI_MAX_MODULES]; /* one for each device */
    tri_context_t *only_context; /* while it runs, if it can have no other; otherwise NULL */
    tri_process_t *process;
    tri_component_t *next; /* among the process's started components */
    mca_btl_base_component_t *btl;
    tri_address_key_t address_key;
    struct tri_address_list *addresses; /* as published */
    struct tri_oob *oob;                /* the process's */
    struct tri_rail_maps *rail_maps;
    pthread_mutex_t rails_lock; /* guards the next three; no other lock is taken under it */
    tri_map_t kept_routes;      /* by the peer's name; see select/route.c */
    tri_map_t rail_health;      /* see select/health.c */
    tri_linked_list_t probed_rails;
    atomic_bool has_rail_news; /* that the user has not been told */
    struct tri_osc *osc;
    const char *reason_against_windows; /* NULL if it offers them */
    size_t ports_for_btl_tcp;           /* the first of the range, which we leave alone */
    bool needs_ob1;                     /* it closes its devices if another PML wins */
    bool has_another_pml;               /* one has */
    bool has_started;
    bool is_closing; /* the upper layer and the runtime are gone */
    atomic_flag has_explained_unreachable;
    bool has_device_error; /* a device was there and should have worked */
    bool has_bad_setting;
    char skip_message[TRI_MESSAGE_TEXT_MAX]; /* shown if no device opens */

    /* A tool may set these before open_modules. The first two replace the user's lists. With the
     * third, the component passes each candidate to that function and opens nothing. */
    const char *only_transport;
    const char *only_device;
    void (*list_candidate)(const tri_selector_t *selector, const tri_candidate_t *candidate);
};

/* ---- Devices and workers ---- */

/* What a transport says about a device. */
typedef struct tri_caps {
    char name[96];                        /* for people */
    char protocol[TRI_PROTOCOL_NAME_MAX]; /* devices talk only if this and network are equal */
    uint64_t network;
    tri_device_type_t device_type;
    bool host_only;
    tri_ip_t ip;
    uint32_t bandwidth; /* Mbit/s; 0 if unknown */
    bool yields_to_tcp; /* btl/tcp is faster, so it gets the messages unless we are named */
    bool needs_request; /* as in tri_candidate_t */
    /* It beats verbs' reliable connections on its fabric, and so outranks every priority. */
    bool suits_fabric_best;

    /* A bit for each tri_isolation_t. The first two are as in tri_address_entry_t. */
    uint8_t must_share;
    uint8_t should_share;
    uint8_t rma_must_share; /* or else put and get travel as messages */

    size_t max_packet;  /* what its receive buffers hold; see tri_packet_size */
    size_t lane_packet; /* larger packets and RDMA take the bulk lane; 0 with a single lane */
    size_t inject_size;
    size_t gathered_inject_size; /* 0 unless the path buffers no sends and has one lane for them */
    size_t eager_limit;          /* preferred largest message that needs no rendezvous */
    size_t fragment_size;        /* preferred for a message in pieces; 0 for as large as can be */
    size_t batch_size; /* preferred largest packet of coalesced messages; 0 never to coalesce */
    size_t rendezvous_size; /* the library sends larger packets only while both sides poll; or 0 */
    size_t max_rma;
    size_t min_rdma_size; /* smaller messages are faster in fragments than by put or get */
    size_t contexts;      /* the workers that it could open; see tri_max_contexts */
    size_t max_peers;     /* that all ranks of a host can have links to, together; 0 for any */
    uint8_t context_mode; /* as in tri_address_entry_t */

    /* A bit for each tri_atomic_op_t that the device has. The core makes the other operations of a
     * size from TRI_ATOMIC_CSWAP, and uses no device atomics without that at 64 bits. */
    uint32_t atomics32;
    uint32_t atomics64;

    /* A broken link can be replaced: once it is abandoned, its requests end and no more of its
     * data lands. The device must not need registered buffers. */
    bool can_resume;
    /* The library makes and remakes TCP connections by itself, and may lose packets in between
     * without a word. Each side's link is then its own affair. Needs the tcp_port call. */
    bool hides_connections;

    bool packets_are_cheap; /* so messages share one only when they must wait anyway */
    bool can_share;         /* memory with its peers, over a path that keeps order */
    bool can_put;
    bool can_get;
    bool can_gather; /* sends up to three pieces, of which only the first is in our buffers */
    bool needs_registered_buffers; /* for the packets that it sends */
    bool rma_needs_local_mr;
    bool keys_are_costly;       /* a get's own buffer needs none, and each takes a device's entry */
    bool rma_needs_no_keys;     /* put and get reach memory that nobody has registered */
    bool rma_needs_contact;     /* the target must have sent us a packet first */
    bool rma_needs_target;      /* it moves only while the target polls, as messages do */
    bool library_caches;        /* it keeps registrations until OPAL's hooks say otherwise */
    bool registers_accelerator; /* it may take the type that tri_accelerator_for_rdma gives */
    bool atomics_reach_accelerator; /* with no copy by the library */
    size_t max_inline_rma; /* the CPU may touch the local memory of a put or get up to this size */
    bool limits_registration;
    size_t registration_budget; /* if so, the locked memory that the cache may hold */
    bool buffers_sends; /* a completed send may still wait in user space when the path is full */
    bool needs_credits; /* it takes packets only up to what the receiver has allowed */
    bool completes_in_order; /* across peers, so work posted for a dead one holds up all the rest */
} tri_caps_t;

/* A transport embeds this at the start of its own device, zeroed. */
struct tri_device {
    /* The transport fills these in. Adding the device narrows caps to what the settings allow. */
    const tri_transport_t *transport;
    tri_caps_t caps;
    _Atomic(tri_worker_t *) workers[TRI_MAX_CONTEXTS]; /* the first; the core stores the others */

    tri_component_t *component;

    /* The core sets these when the device is added. */
    tri_module_t *module;
    unsigned index; /* of its entry in the published addresses */
    uint32_t exclusivity;
    uint32_t bandwidth;
    bool is_for_windows_alone;
    bool is_spare;         /* as in tri_address_entry_t */
    bool resumes;          /* it can, and the settings allow it */
    bool is_closed_to_tcp; /* as in tri_address_entry_t */
    tri_socket_address_t keepalive_address;
};

/* What a transport adds to the MPI_T counters of the same names. */
typedef struct tri_worker_counters {
    uint64_t packets_dropped;
    uint64_t ring_packets;
    uint64_t retries;
    uint64_t memory;
} tri_worker_counters_t;

/* A transport embeds this at the start of its own worker, zeroed. */
struct tri_worker {
    /* The core sets these. */
    tri_context_t *context;
    unsigned index;
    bool has_failed;
    atomic_int wakeup_fd; /* the progress thread's eventfd plus 1, or 0; see tri_worker_wake */

    /* The transport fills these in. */
    tri_device_t *device;
    tri_worker_counters_t counters;
    size_t address_length;
    uint8_t address[TRI_ADDRESS_MAX];
};

/* Returns the open worker at or after *index and steps past it, or NULL. */
TRI_INLINE tri_worker_t *tri_device_next_worker(const tri_device_t *device, unsigned *index)
{
    while (*index < TRI_MAX_CONTEXTS) {
        tri_worker_t *worker = atomic_load(&device->workers[(*index)++]);
        if (NULL != worker) {
            return worker;
        }
    }
    return NULL;
}

#define TRI_FOR_EACH_WORKER(worker, device)         \
    for (unsigned at_ = 0; at_ < TRI_MAX_CONTEXTS;) \
        for (tri_worker_t * (worker); NULL != ((worker) = tri_device_next_worker(device, &at_));)

/* Whether put and get by the transport need the user's memory registered. */
TRI_INLINE bool tri_device_registers_regions(const tri_device_t *device)
{
    return (device->caps.can_put || device->caps.can_get) && !device->caps.rma_needs_no_keys;
}

TRI_INLINE bool tri_device_has_atomics(const tri_device_t *device)
{
    return 0 != device->caps.atomics64;
}

TRI_INLINE const char *tri_device_type_name(tri_device_type_t type)
{
    static const char *const names[] = {[TRI_DEVICE_TCP] = "TCP",
                                        [TRI_DEVICE_RDMA] = "RDMA",
                                        [TRI_DEVICE_MEMORY] = "shared memory"};

    return names[type];
}

/* The queues that one worker would have, for trident-info. */
typedef struct tri_queue_sizes {
    size_t count;
    struct tri_queue_size {
        char name[48];
        size_t entries;
        size_t entry_size; /* in bytes; 0 where the library or the device holds them */
    } queues[12];
} tri_queue_sizes_t;

TRI_INLINE void tri_queue_sizes_add(tri_queue_sizes_t *sizes, const char *name, size_t entries,
                                    size_t entry_size)
{
    if (entries > 0 && sizes->count < tri_count_of(sizes->queues)) {
        struct tri_queue_size *queue = &sizes->queues[sizes->count++];

        *queue = (struct tri_queue_size){.entries = entries, .entry_size = entry_size};
        snprintf(queue->name, sizeof(queue->name), "%s", name);
    }
}

/* ---- Links and requests ---- */

/* The start of a transport's own link. The core allocates that, zeroed and aligned to 8 bytes,
 * and uses it for each epoch in turn. */
struct tri_link {
    tri_worker_t *worker;
};

/* The other end of a link. */
typedef struct tri_remote {
    tri_name_t name;
    uint64_t token;
    const void *address; /* of its worker; it lasts only for the call */
    size_t address_length;
    bool has_sent;     /* a packet from it has arrived on this lane */
    unsigned failures; /* of the links to it, since one last worked */
} tri_remote_t;

typedef enum tri_memory_type {
    TRI_MEMORY_HOST,
    TRI_MEMORY_CUDA,
    TRI_MEMORY_ROCM,
    TRI_MEMORY_ZE,
    TRI_MEMORY_OTHER, /* unified, or an unknown accelerator's; it is never registered */
} tri_memory_type_t;

/* Where a buffer lies. The last two are for an accelerator's memory. */
typedef struct tri_memory {
    tri_memory_type_t type;
    int device;          /* the accelerator's number */
    const void *address; /* in the buffer, and known to the accelerator's runtime */
} tri_memory_t;

/* Registered memory. */
typedef struct tri_mr {
    void *handle;     /* the transport's */
    void *descriptor; /* the transport's, for local use of the memory */
    uint8_t rkey[TRI_RKEY_MAX];
    bool on_accelerator;
} tri_mr_t;

/* Memory that two processes on a host both map. */
typedef struct tri_shared {
    void *base;
    void *handle; /* the transport's */
} tri_shared_t;

typedef enum tri_request_kind {
    TRI_REQUEST_SEND,
    TRI_REQUEST_PUT,
    TRI_REQUEST_GET,
    TRI_REQUEST_ATOMIC,
} tri_request_kind_t;

/* Something posted that will complete. It stays in place, unchanged, until it does. */
typedef struct tri_request {
    tri_link_t *link;
    const tri_mr_t *mr; /* of iov[0] or the local memory, if the transport needs one */
    tri_request_kind_t kind;
    bool is_last; /* the link may be destroyed as soon as this send has completed */
    size_t iov_count;
    struct iovec iov[3];
    uint64_t scratch[8]; /* the transport's */
} tri_request_t;

/* A put, get or atomic. */
typedef struct tri_transfer {
    tri_request_t *request;
    struct tri_transfer *next; /* in a run of puts */
    void *local;
    uint64_t remote;
    size_t size;
    const uint8_t *rkey; /* TRI_RKEY_MAX bytes */
    bool started; /* false until the transport sets it, so a retry can skip work already done */
    uint64_t scratch[24]; /* the transport's */
} tri_transfer_t;

typedef union tri_atomic_value {
    uint32_t narrow;
    uint64_t wide;
} tri_atomic_value_t;

/* One atomic for a device, in memory that the request's mr covers. It always fetches. */
typedef struct tri_atomic_step {
    tri_atomic_value_t operand;
    tri_atomic_value_t compare;
    tri_atomic_value_t result;
    uint64_t address;
    tri_atomic_op_t op;
    uint32_t size;
} tri_atomic_step_t;

/* For people. */
static inline const char *tri_request_name(const tri_request_t *request)
{
    static const char *const names[] = {[TRI_REQUEST_SEND] = "a send",
                                        [TRI_REQUEST_PUT] = "a put",
                                        [TRI_REQUEST_GET] = "a get",
                                        [TRI_REQUEST_ATOMIC] = "an atomic"};

    return names[request->kind];
}

/* ---- Calls down ---- */

/* What arm returns in place of a file descriptor. */
enum { TRI_ARM_BUSY = -1, TRI_ARM_UNABLE = -2 };

/* A module's id on the wire has room for this many priorities. */
enum { TRI_PRIORITIES = 15 };

/* A post that returns TRI_FAILED must have called tri_link_failed or tri_link_broken. */
struct tri_transport {
    /* Among components that reach a peer over the same type of device, the one with the highest
     * priority carries it. No two transports have the same. */
    unsigned priority;

    size_t link_size;

    /* Starts to reach a peer. Ends, now or in a later poll, in tri_link_up or a failure. The
     * peer may be connecting to us at the same time. It comes at most once in each epoch. */
    void (*connect)(tri_link_t *link, const tri_remote_t *remote);

    /* Releases what the transport holds for a link in any state, and reports nothing more of it.
     * No request is posted, and no poll is under way. The epoch has advanced already: a connection
     * that the peer has made for the new one, or a later one, stays unless tri_link_has_ended.
     * From the return on, no RDMA of an earlier epoch may land. The core may free the link on
     * return, unless this calls tri_link_accept. */
    void (*disconnect)(tri_link_t *link);

    /* Sends at most caps.inject_size bytes. The buffer is free on return, and nothing completes. */
    tri_status_t (*inject)(tri_link_t *link, const void *packet, size_t length);

    /* Sends request->iov as one packet. TRI_OK owes one tri_request_complete, from a later poll. */
    tri_status_t (*send)(tri_link_t *link, tri_request_t *request);

    /* Takes the first of *count linked puts, and as many more as is cheap. Sets *count to the
     * number taken. Completes only the last, once all are visible at the target. */
    tri_status_t (*put)(tri_link_t *link, tri_transfer_t *first, size_t *count);
    tri_status_t (*get)(tri_link_t *link, tri_transfer_t *get);

    /* Returns the number of events. Never entered twice at once for one worker. */
    int (*poll)(tri_worker_t *worker);

    /* NULL without registration. Access is MCA_BTL_REG_FLAG_*. TRI_AGAIN asks for an eviction. */
    tri_status_t (*reg)(tri_device_t *device, void *base, size_t size, uint32_t access,
                        tri_mr_t *mr);
    void (*dereg)(tri_device_t *device, tri_mr_t *mr);

    /* Needed if caps.registers_accelerator is set. As reg, for whole pages. Such memory comes only
     * in a put or get above caps.max_inline_rma, and always with its registration. */
    tri_status_t (*reg_accelerator)(tri_device_t *device, const tri_memory_t *memory, void *base,
                                    size_t size, uint32_t access, tri_mr_t *mr);

    /* After stop the transport touches no request. After close the device is gone. Between the
     * two, the core disconnects and deregisters. */
    void (*stop)(tri_device_t *device);
    void (*close)(tri_device_t *device);

    /* Optional. What the library says of a published address. Called with or without the lock. */
    tri_reach_t (*reach)(const tri_device_t *device, const void *address, size_t length);

    /* Needed if caps.can_share is set. Share allocates memory and gives a key for one peer, and
     * attach maps what a peer has offered. Each returns whether it did, and otherwise changes
     * nothing. */
    bool (*share)(tri_worker_t *worker, size_t size, tri_shared_t *shared,
                  uint8_t key[TRI_SHARED_KEY_MAX]);
    void (*unshare)(tri_shared_t *shared);
    bool (*attach)(tri_worker_t *worker, const tri_shared_offer_t *offer, tri_shared_t *shared);
    void (*detach)(tri_worker_t *worker, tri_shared_t *shared);

    /* Needed if caps.gathered_inject_size is set. As inject, from several pieces. */
    tri_status_t (*inject_gathered)(tri_link_t *link, const struct iovec *iov, size_t count);

    /* Needed if caps.atomics64 is set. Performs the step, and completes once its result is in. */
    tri_status_t (*atomic)(tri_link_t *link, tri_transfer_t *transfer, tri_atomic_step_t *step);

    /* Needed if caps.contexts is above 1. Returns a further worker with its address, or NULL. It
     * talks only to the peers' workers of the same index. Stop and close cover it. */
    tri_worker_t *(*open_worker)(tri_device_t *device, unsigned index);

    /* Optional. Returns a descriptor that becomes readable at the worker's next event. */
    int (*arm)(tri_worker_t *worker);

    /* Optional. The core has given the link up. Has the library end its posted requests, if it has
     * any. */
    void (*abandon)(tri_link_t *link);

    /* Needed if caps.hides_connections is set. Returns the port on which the worker with this
     * address listens, or 0. */
    uint16_t (*tcp_port)(const void *address, size_t length);

    /* Optional. Lists the queues for this many peers, all busy. Makes nothing. */
    void (*queue_sizes)(const tri_device_t *device, size_t peers, tri_queue_sizes_t *sizes);
};

/*
 * ---- Calls up: selecting devices ----
 *
 * A transport's open_modules fills in a selector's filters and calls tri_selector_start. It adds a
 * candidate for all that its library lists, and calls tri_selector_apply. It then opens the usable
 * candidates that pass its own rules, and calls tri_selector_explain and tri_selector_release.
 */

typedef enum tri_filter_kind {
    TRI_FILTER_TRANSPORT, /* or provider */
    TRI_FILTER_MEMORY_DOMAIN,
    TRI_FILTER_DEVICE, /* shared memory always passes it */
    TRI_FILTER_KINDS,
} tri_filter_kind_t;

/* The parameters that allow or forbid one kind of name. A zeroed filter allows every name. */
typedef struct tri_filter {
    const char *include_name; /* after the component's prefix */
    const char *include;
    const char *exclude_name;
    const char *exclude;
    const char *separators;   /* optional; an item also matches a name's part before one of these */
    const char *wildcard;     /* optional; this item of the include list matches every name */
    const char *nothing_left; /* follows "which leaves" in a message */
    const char *remedy;       /* "%s" stands for the names that this host has */
    bool checks_names;        /* the user is told of an item that matches no candidate */
} tri_filter_t;

/* Initializes a filter's lists from the parameters WHAT_include and WHAT_exclude. */
#define TRI_FILTER_LISTS(params, what)                                     \
    .include_name = #what "_include", .include = (params)->what##_include, \
    .exclude_name = #what "_exclude", .exclude = (params)->what##_exclude

enum { TRI_CANDIDATE_NAME_MAX = 128 };

/* A transport embeds this at the start of its own candidate. */
struct tri_candidate {
    char label[TRI_CANDIDATE_NAME_MAX];                   /* for people */
    char names[TRI_FILTER_KINDS][TRI_CANDIDATE_NAME_MAX]; /* what each filter matches */
    tri_device_type_t device_type;
    tri_interface_t interface; /* of IP version 0 if it has none */
    bool needs_request;        /* it opens only if the user names the component or the transport */
    bool is_auxiliary; /* it carries no messages, and only adds put and get to another transport */

    /* The core sets these. The transport may then clear is_usable. */
    tri_candidate_t *next;
    size_t rank; /* its transport's position in the include list */
    bool is_usable;
};

struct tri_selector {
    tri_component_t *component;
    tri_filter_t filters[TRI_FILTER_KINDS];
    const char *warning_switch; /* the parameter that hides the warning of an absent name */
    bool warns_of_absent_names; /* even if a device opens */

    /* The rest is the core's. */
    tri_candidate_t *first;
    tri_filter_t user_transports; /* as it was before only_transport replaced it */
    bool wants_network;           /* a network device passed the rules for its transport */
    bool has_network;             /* one also passed the rules for its device */
    bool is_narrowed_by_tcp;      /* btl/tcp's lists left one out */
};

#define TRI_FOR_EACH_CANDIDATE(type, candidate, selector)                                 \
    for (__typeof__(type) *(candidate) = (type *) (selector)->first; NULL != (candidate); \
         (candidate) = (type *) ((const tri_candidate_t *) (candidate))->next)

/* Returns false, and records why, if the filters contradict themselves. */
TRI_API bool tri_selector_start(tri_selector_t *selector);

/* Appends a copy of the transport's candidate, which has `size` bytes. */
TRI_API void tri_selector_add(tri_selector_t *selector, const tri_candidate_t *candidate,
                              size_t size);

/* Records that the library could not list a device which should be there. That is an error only
 * for a tool that lists the candidates, because a job may well do without the device. */
TRI_API void tri_selector_note_unlisted(const tri_selector_t *selector, const char *device,
                                        const char *remedy, const char *cause);

/* Marks the usable candidates, and records why each of the others is passed over. Returns false if
 * a tool wanted only the list. */
TRI_API bool tri_selector_apply(tri_selector_t *selector);

TRI_API size_t tri_selector_count(const tri_selector_t *selector);

/* Records which lists left nothing to open, and warns of a name that this host lacks. */
TRI_API void tri_selector_explain(const tri_selector_t *selector);
TRI_API void tri_selector_release(tri_selector_t *selector);

/* Writes a filter's remedy, with the names that this host has. */
TRI_API void tri_selector_remedy(const tri_selector_t *selector, tri_filter_kind_t kind,
                                 char remedy[TRI_MESSAGE_TEXT_MAX]);

/* Clears is_usable, and records the cause as a choice. */
TRI_API void tri_candidate_pass_over(const tri_selector_t *selector, tri_candidate_t *candidate,
                                     const char *cause);

/* Whether the two have the same name of this kind. */
TRI_API bool tri_candidates_share(const tri_candidate_t *a, const tri_candidate_t *b,
                                  tri_filter_kind_t kind);

TRI_API bool tri_filter_allows(const tri_filter_t *filter, const char *name);

/* Returns false, and records why, if both lists are set. */
TRI_API bool tri_filter_is_valid(tri_component_t *component, const tri_filter_t *filter);

/* ---- Calls up: choosing among network cards ---- */

typedef struct tri_pci_address {
    bool is_known;
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned function;
} tri_pci_address_t;

/* A network device that a transport is ready to open. */
typedef struct tri_card {
    const char *label; /* for people */
    /* The kernel's name, which ':' or '-' and more may follow. The addresses of a port share it. */
    const char *name;
    tri_pci_address_t pci; /* optional; without it, hwloc finds the card by its name */
    uint32_t bandwidth;    /* Mbit/s; 0 if unknown */
    uint64_t network;      /* cards with different values cannot reach each other */
    tri_ip_t ip;           /* as in tri_caps_t */
    bool can_stand_by;     /* traffic can fail over to it */
    bool is_tcp;           /* every rank uses it, whoever it is assigned to */
    const void *source;    /* the transport's */
} tri_card_t;

typedef struct tri_card_opener {
    /* Adds one device, or says why not. `planned` cards will be open if none fails. */
    tri_status_t (*open)(const tri_card_t *card, size_t planned, void *argument);
    void *argument;
    size_t limit;           /* the most to open; 0 for any number */
    const char *limit_name; /* the parameter that sets it, such as "btl_*_max_btls" */
} tri_card_opener_t;

/* Opens the cards that this rank should have, best first, and the next in place of one that fails.
 * All must be of one device type. Returns how many opened. */
TRI_API size_t tri_cards_open(tri_component_t *component, const tri_card_t *cards, size_t count,
                              const tri_card_opener_t *opener);

/* ---- Calls up: opening devices ---- */

/* Returns the receive buffer size that the settings call for, given the transport's preferred and
 * largest sizes of a message. */
TRI_API size_t tri_packet_size(const tri_component_t *component, size_t preferred,
                               size_t transport_limit);

/* Returns the workers that the settings call for on a device with room for `device_limit`. The
 * ranks of a host share that room. */
TRI_API size_t tri_max_contexts(const tri_component_t *component, size_t device_limit);

/* Takes the device over, and closes it if it cannot be used. */
TRI_API tri_status_t tri_component_add_device(tri_component_t *component, tri_device_t *device);

/* Calls tri_skip_device if its answer is no. */
TRI_API bool tri_memlock_admits(tri_component_t *component, const char *device, size_t bytes);

/* Returns why btl_tcp_if_include or btl_tcp_if_exclude forbids the interface, or NULL. They hold
 * whether or not btl/tcp is loaded. */
TRI_API const char *tri_tcp_filter_reason(const char *interface);

/* ---- Calls up: messages for the user ---- */

/* A message gives host, device, cause and remedy, and is shown once on each host. In a cause or a
 * remedy, "btl_*_" stands for the component's parameter prefix. A device may be NULL. */

typedef enum tri_verbosity {
    TRI_VERBOSE_DEVICES = 1,
    TRI_VERBOSE_PEERS = 2,
} tri_verbosity_t;

/* If no device opens, the user is shown the first bad setting, or else the first device that was
 * unavailable or in error. The latter is shown only for a component that the user named. */
typedef enum tri_skip_severity {
    TRI_SKIP_BY_CHOICE,   /* the device may well work; there is no remedy */
    TRI_SKIP_UNAVAILABLE, /* it is absent, down or ruled out */
    TRI_SKIP_ERROR,       /* it is there and should have worked */
    TRI_SKIP_BAD_SETTING,
} tri_skip_severity_t;

/* Records why a device is not used. */
TRI_API TRI_COLD void tri_skip_device(tri_component_t *component, tri_skip_severity_t severity,
                                      const char *device, const char *remedy, const char *cause,
                                      ...) TRI_PRINTF(5, 6);

#define TRI_FREE_MEMORY "free some memory on this host"

#define tri_skip_for_no_memory(component) \
    tri_skip_device(component, TRI_SKIP_ERROR, NULL, TRI_FREE_MEMORY, "out of memory")

typedef enum tri_start_needs { TRI_NEEDS_NO_THREAD, TRI_NEEDS_THREAD } tri_start_needs_t;

/* Returns whether too few descriptors or too little address space is left to open a device, and if
 * so records it. In that state the libraries miss devices without a reason, or crash. */
TRI_API TRI_COLD bool tri_skip_for_shortage(tri_component_t *component, tri_start_needs_t needs);

/* Shows a problem now. */
TRI_API TRI_COLD void tri_warn(const tri_component_t *component, const char *device,
                               const char *remedy, const char *cause, ...) TRI_PRINTF(4, 5);

TRI_API void tri_verbose(const tri_component_t *component, tri_verbosity_t level,
                         const char *format, ...) TRI_PRINTF(3, 4);

/* The cause of a failed link or worker may end in this and a remedy. That remedy replaces the
 * general one, which sends the user to the peer and the network. */
#define TRI_REMEDY "\n"

/* Returns text for the caller to free, or NULL. */
TRI_API char *tri_format_cause(const char *format, va_list arguments) TRI_PRINTF(1, 0);

/* ---- Calls up: traffic ---- */

/* A packet arrived, aligned to TRI_WIRE_ALIGN or not. This drops the lock around the upper
 * layer's handlers, so any call down but poll can come before it returns. */
TRI_API void tri_packet_arrived(tri_worker_t *worker, tri_lane_t lane, void *packet, size_t length);

/* A posted request ended with an OPAL status. For an error, first call tri_link_failed or
 * tri_link_broken. */
TRI_API void tri_request_complete(tri_request_t *request, int status);

/* Returns the link for a peer that reached us first, or NULL if its request is to be dropped, as
 * one from an earlier epoch is. The peer may be ahead of the link's epoch. In that case call this
 * again from the link's disconnect. */
TRI_API tri_link_t *tri_link_accept(tri_worker_t *worker, tri_name_t peer, tri_lane_t lane,
                                    tri_epoch_t epoch);

/* If a link of an earlier epoch was broken, its RDMA must no longer land at the peer. */
TRI_API void tri_link_up(tri_link_t *link);

/* The link could not be made, or a post or a request on it failed, and a new link would fare no
 * better. The transport still completes the requests that it holds. */
TRI_API TRI_COLD void tri_link_failed(tri_link_t *link, const char *format, ...) TRI_PRINTF(2, 3);

/* The same for a fault of the network or the peer, which may pass. */
TRI_API TRI_COLD void tri_link_broken(tri_link_t *link, const char *format, ...) TRI_PRINTF(2, 3);

/* The same for a link that the device has no room for. It fails for good if no room can come. The
 * transport says whether the worker's other connections held any at the time, because one that has
 * been closed may do so until it is flushed. */
TRI_API TRI_COLD void tri_link_lacks_room(tri_link_t *link, bool others_held_room,
                                          const char *cause);

/* Whether an errno is one that tri_link_broken is for. */
TRI_API bool tri_error_is_of_path(int error);

/* Packets that the transport had taken as sent may not have arrived. */
TRI_API TRI_COLD void tri_link_lost_packets(tri_link_t *link, const char *cause);

/* The other side has closed the link, and all that it sent has been passed up. The transport fails
 * any later post. */
TRI_API TRI_COLD void tri_link_closed(tri_link_t *link, const char *cause);

TRI_API tri_name_t tri_link_peer(const tri_link_t *link);
TRI_API tri_lane_t tri_link_lane(const tri_link_t *link);
TRI_API tri_epoch_t tri_link_epoch(const tri_link_t *link);

/* Whether the peer has finalized or failed, so that there will be no further epoch. */
TRI_API bool tri_link_has_ended(const tri_link_t *link);

/* Whether the core has yet to hear that the link is up or has failed, and whether it is in use. */
TRI_API bool tri_link_is_pending(const tri_link_t *link);
TRI_API bool tri_link_is_up(const tri_link_t *link);

/* Returns how many of its requests the transport has yet to complete. */
TRI_API size_t tri_link_posted_requests(const tri_link_t *link);

/* The worker can carry nothing more. */
TRI_API TRI_COLD void tri_worker_fail(tri_worker_t *worker, const char *format, ...)
    TRI_PRINTF(2, 3);

/* Something was lost, and the library does not say whose. The worker fails unless its streams
 * resume, or a peer turns out to have died or finalized. */
TRI_API TRI_COLD void tri_worker_suspect(tri_worker_t *worker, const char *format, ...)
    TRI_PRINTF(2, 3);

/* Something that arrived was lost for lack of memory, and no link can tell of it. This ends the
 * job. `purpose` must be a constant. */
TRI_API TRI_COLD void tri_worker_lacks_memory(tri_worker_t *worker, const char *purpose);

/* A shortage keeps the library from making a link, and it does not say whose. The peer would wait
 * for ever, so this ends the job. */
TRI_API TRI_COLD void tri_worker_fail_for_shortage(tri_worker_t *worker,
                                                   const tri_shortage_t *shortage);

/* Another thread has left something for the next poll. Needs no lock. */
TRI_API void tri_worker_wake(tri_worker_t *worker);

/* The device's lock guards what its workers share. With only one worker it is that worker's
 * lock, so that the library sees one call at a time. The nested forms are for a caller that holds a
 * worker's lock. */
TRI_API void tri_device_lock(tri_device_t *device);
TRI_API void tri_device_unlock(tri_device_t *device);
TRI_API void tri_device_lock_nested(tri_device_t *device);
TRI_API void tri_device_unlock_nested(tri_device_t *device);

/* ---- Calls up: accelerators ---- */

/* Returns the type of memory that a device should prepare to register besides the host's. That is
 * TRI_MEMORY_HOST if the process has no accelerator, or the settings call for copies. */
TRI_API tri_memory_type_t tri_accelerator_for_rdma(const tri_component_t *component);

/* Returns a dma-buf for these pages, which the caller closes, and their offset in it. Returns -1
 * if the accelerator's runtime gives none. */
TRI_API int tri_memory_export(const tri_memory_t *memory, const void *base, size_t size,
                              uint64_t *offset);

/* ---- Calls up: memory hooks ---- */

/* Installs OPAL's memory hooks, and returns whether there are any. Calls nest; release either way.
 */
TRI_API bool tri_hooks_retain(void);
TRI_API void tri_hooks_release(void);

/* Passes a release of memory from one set of hooks to another, unless this thread is passing one on
 * already. */
TRI_API void tri_hooks_relay(void (*notify)(void *base, size_t size), void *base, size_t size);

/* The core follows UCX's hooks without linking to UCX. btl_uct checks these against its headers. */
enum { TRI_UCM_VM_UNMAPPED = 1 << 17, TRI_UCM_NO_INSTALL = 1 << 24 };

typedef struct tri_ucm_range {
    void *address;
    size_t size;
} tri_ucm_range_t;

/* ---- Calls up: the control service, for connection details ---- */

typedef struct tri_oob_endpoint tri_oob_endpoint_t;

typedef struct tri_oob_body {
    size_t length;
    _Alignas(TRI_WIRE_ALIGN) uint8_t bytes[TRI_OOB_BODY_MAX];
} tri_oob_body_t;

/* Takes requests from the processes that know our token. Its calls come one at a time, mostly on
 * OPAL's event thread, and so even while the rank is outside MPI. They must take no context's lock.
 */
struct tri_oob_endpoint {
    /* Fills in the reply. With TRI_AGAIN the peer asks again. TRI_FAILED counts a dropped packet
     * too. */
    tri_status_t (*on_request)(tri_oob_endpoint_t *endpoint, const tri_oob_body_t *request,
                               tri_oob_body_t *reply);

    /* Ends a tri_oob_call, with either the reply or the cause of its failure. */
    void (*on_reply)(tri_oob_endpoint_t *endpoint, tri_name_t peer, const tri_oob_body_t *request,
                     const tri_oob_body_t *reply, const char *failure);

    /* The rest is the core's, and starts zeroed. */
    struct tri_oob *oob;
    tri_oob_endpoint_t *next;
    uint16_t id;
};

/* Gives the address to publish. `first_host` may be NULL. Calls tri_skip_device if it fails. */
TRI_API tri_status_t tri_oob_open(tri_oob_endpoint_t *endpoint, tri_component_t *component,
                                  const tri_ip_t *first_host, tri_oob_address_t *address);

/* Drops the endpoint's calls and waits for a callback that is running, so hold no lock that one
 * takes. The endpoint need not be open. */
TRI_API void tri_oob_close(tri_oob_endpoint_t *endpoint);

/* Sends a request, which may arrive more than once. It fails if the peer's kernel has not taken it
 * within the timeout. After that it waits for as long as the peer's process lives. Fails now only
 * without memory. */
TRI_API tri_status_t tri_oob_call(tri_oob_endpoint_t *endpoint, tri_name_t peer,
                                  const tri_oob_address_t *to, uint64_t token, const void *request,
                                  size_t length, size_t timeout_ms);

/* ---- Calls up: TCP ports for a library's listener ---- */

typedef struct tri_port {
    uint16_t number; /* 0 if any port will do */
    int lock;        /* keeps the host's other ranks from taking it; -1 if there is none */
} tri_port_t;

/* Gives the ports that port_min and port_range allow, which may be none. Returns false if any will
 * do. */
TRI_API bool tri_port_range(const tri_component_t *component, int *first, int *last);

/* Whether a listener takes any port once the range is full. A site may have sized btl/tcp's range
 * for btl/tcp alone, and RDMA passes a firewall. A TCP component that nobody named does not start
 * then, and the job runs as it would without us. */
TRI_API bool tri_port_may_leave_range(const tri_component_t *component, bool is_for_rdma);

/* Finds a free port in the range. `reuses` says whether the library binds with SO_REUSEADDR, and so
 * can take a port in TIME_WAIT. Sets errno if it fails. Release the port once the library listens
 * on it. */
TRI_API tri_status_t tri_port_reserve(const tri_component_t *component, const tri_ip_t *ip,
                                      bool reuses, tri_port_t *port);
TRI_API void tri_port_release(tri_port_t *port);

#define TRI_WIDEN_PORT_RANGE                                                                    \
    "widen btl_*_port_range, or btl_tcp_port_range_v4 if that sets the range: each rank needs " \
    "one port, and one more for each TCP or iWARP device and context"

/* ---- The MCA component ---- */

typedef struct tri_mca_component {
    mca_btl_base_component_t btl;
    const char *plain_name;
    const tri_param_t *params;
    void *param_values;
    /* Adds each usable device, and calls tri_skip_device for the others. */
    void (*open_modules)(tri_component_t *component, const void *param_values);
    /* Optional. Loads the transport's library, and may be called again. A component that has this
     * must stay in memory once it is registered. */
    void (*load_library)(void);

    /* The rest is the core's. */
    struct tri_mca_component *next_loadable;
    tri_settings_t settings;
    tri_param_error_t param_error;
    bool registers_under_second_name;
    unsigned runs;
    tri_component_t component;
} tri_mca_component_t;

/* The core's release, such as "0.2.0". Loaders of other releases call this, so it never changes. */
TRI_API const char *tri_version(void);

TRI_API int tri_mca_register(tri_mca_component_t *mca);
/* The same, unless that is left to the component with the second name; see btl/names.h. */
TRI_API int tri_mca_register_if_wanted(tri_mca_component_t *mca);
TRI_API mca_btl_base_module_t **tri_mca_init(tri_mca_component_t *mca, int *module_count);
TRI_API void tri_mca_close(tri_mca_component_t *mca);
TRI_API int tri_component_progress(tri_component_t *component);

#define TRI_PASTE_(a, b, c) a##b##c
#define TRI_PASTE(a, b, c) TRI_PASTE_(a, b, c)
#define TRI_QUOTE_(name) #name
#define TRI_QUOTE(name) TRI_QUOTE_(name)

/* A plug-in's loader registers the parameters without the transport's library. So it is linked with
 * the component's table of parameters, and with a component.c that defines only these two. */
extern const tri_param_t *const tri_loader_params;
extern void *const tri_loader_param_values;

#ifdef TRI_IN_LOADER
#define TRI_DEFINE_COMPONENT(name, plain, param_table, values, open) \
    const tri_param_t *const tri_loader_params = (param_table);      \
    void *const tri_loader_param_values = (values);
#else
/* Defines mca_btl_NAME_component. MCA's calls carry no argument, so each needs its own copy. */
#define TRI_DEFINE_COMPONENT(name, plain, param_table, values, open)                            \
    TRI_API extern tri_mca_component_t TRI_PASTE(mca_btl_, name, _component);                   \
    static int component_register(void)                                                         \
    {                                                                                           \
        return tri_mca_register_if_wanted(&TRI_PASTE(mca_btl_, name, _component));              \
    }                                                                                           \
    static int component_close(void)                                                            \
    {                                                                                           \
        tri_mca_close(&TRI_PASTE(mca_btl_, name, _component));                                  \
        return OPAL_SUCCESS;                                                                    \
    }                                                                                           \
    static mca_btl_base_module_t **component_init(int *count, TRI_UNUSED bool progress_threads, \
                                                  TRI_UNUSED bool mpi_threads)                  \
    {                                                                                           \
        return tri_mca_init(&TRI_PASTE(mca_btl_, name, _component), count);                     \
    }                                                                                           \
    static int component_progress(void)                                                         \
    {                                                                                           \
        return tri_component_progress(&TRI_PASTE(mca_btl_, name, _component).component);        \
    }                                                                                           \
    tri_mca_component_t TRI_PASTE(mca_btl_, name, _component) = {                               \
        .btl = {.btl_version = {MCA_BTL_DEFAULT_VERSION(TRI_QUOTE(name)),                       \
                                .mca_close_component = component_close,                         \
                                .mca_register_component_params = component_register},           \
                .btl_init = component_init,                                                     \
                .btl_progress = component_progress},                                            \
        .plain_name = (plain),                                                                  \
        .params = (param_table),                                                                \
        .param_values = (values),                                                               \
        .open_modules = (open)};                                                                \
    TRI_COMPONENT_INIT(name)
#endif

#endif
