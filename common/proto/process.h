/* SPDX-License-Identifier: BSD-3-Clause */
/* The process, its modules, and the remote ranks that it knows. */
#ifndef TRI_PROCESS_H
#define TRI_PROCESS_H

#include "../select/select.h"
#include "../util/arena.h"
#include "op.h"

/* ---- Procs: process.c ---- */

typedef enum tri_proc_state {
    TRI_PROC_OPEN,
    TRI_PROC_CLOSED, /* it is finalizing, and needs no more messages */
    TRI_PROC_FAILED, /* a stream has failed, and its positions will never be delivered */
} tri_proc_state_t;

/* A remote rank that has been contacted, over every component and rail. The streams of all contexts
 * share it, so no context's lock guards it. */
typedef struct tri_proc {
    tri_map_node_t node;

    /* The reorder window (reorder.h), in positions modulo 2^32. For sending, */
    _Atomic uint32_t next_position;
    _Atomic uint32_t position_limit;
    /* and for receiving. */
    _Atomic uint32_t credit;
    _Atomic uint16_t delivered[TRI_REORDER_BLOCKS];

    _Atomic uint8_t state;
    /* ULFM has given it up. ob1 ends its requests without waiting for us, and uses them again, so a
     * callback from us would end a healthy request. */
    atomic_bool is_given_up;
    uint16_t users; /* the contexts that have streams to it; under the table's lock */
} tri_proc_t;

typedef struct tri_procs {
    pthread_mutex_t lock; /* no other is taken under it */
    tri_map_t by_name;
    tri_arena_t memory;
    atomic_bool any_is_given_up;
} tri_procs_t;

/* Finds or makes a proc for one more context. Returns NULL without memory. */
tri_proc_t *tri_proc_retain(tri_context_t *context, tri_name_t name);
void tri_proc_release(tri_context_t *context, tri_proc_t *proc);

/* ---- The process: process.c ---- */

/* All zeroes is a progress thread that has not started. */
typedef struct tri_progress_thread {
    atomic_bool has_started;
    atomic_bool is_halted;
    pthread_mutex_t lock;
    int wakeup_fd;
    opal_event_base_t *events;
    opal_event_t *wakeup;
    opal_event_t *timer;
} tri_progress_thread_t;

/* The timers with which the service thread watches over contexts; see watchdog.c. */
typedef struct tri_watchdog {
    opal_event_t *tick; /* both are NULL without that thread */
    opal_event_t *hurry;
    atomic_bool is_ticking;
    atomic_bool is_hurrying;
    pthread_mutex_t lock; /* held while it visits them */
    bool is_stopping;
} tri_watchdog_t;

/* All of Trident in one process, from the first component's init to the last one's close. An MPI
 * Session may then start it again. It starts zeroed. */
struct tri_process {
    unsigned users;              /* components between init and close */
    tri_component_t *components; /* those that have started, highest priority first */
    tri_runtime_t *runtime;
    uint64_t token;
    tri_oob_t oob;
    tri_regions_t regions;
    tri_procs_t procs;
    atomic_bool service_has_started;   /* or never will; set under tri_setup_lock */
    opal_event_base_t *service_events; /* NULL while there is no service thread */
    tri_watchdog_t watchdog;
    tri_progress_thread_t progress_thread;
    _Atomic uint64_t message_sizes[TRI_SIZE_CLASSES]; /* see sizes.c */
    atomic_bool misses_a_host; /* no component has a path to some rank on another host */
};

#define TRI_FOR_EACH_COMPONENT(component, process)                                   \
    for (tri_component_t * (component) = (process)->components; NULL != (component); \
         (component) = (component)->next)

/* The first user initializes the process, and fails, with errno set, if it can make no token.
 * Release it either way. */
tri_status_t tri_process_retain(tri_process_t *process, tri_runtime_t *runtime);
void tri_process_release(tri_process_t *process);

/* One of the started components carries each peer, and the others decline it. */
void tri_process_add_component(tri_component_t *component);
void tri_process_remove_component(tri_component_t *component);

/* Call before any module closes: a thread that frees memory enters the caches of all. */
void tri_process_stop_threads(tri_process_t *process);

/* Sets is_closing, after it has ended our threads, which read that. */
void tri_component_begin_closing(tri_component_t *component);

TRI_API tri_counters_t tri_component_counters(tri_component_t *component);

/* Only those that its contexts keep. */
tri_counters_t tri_module_counters(const tri_module_t *module);

/* ---- Modules: module.c ---- */

/* The core's state for one device, and the BTL that Open MPI sees for it. */
struct tri_module {
    mca_btl_base_module_t btl;
    const tri_transport_t *transport;
    tri_context_t *context; /* the first */
    tri_caps_t caps;        /* a copy of the device's, which saves the fast path a load */

    tri_component_t *component;
    tri_device_t *device;
    mca_btl_base_module_error_cb_fn_t error_callback;
    mca_btl_base_module_send_fn_t send; /* behind the calls of sizes.c */
    mca_btl_base_module_sendi_fn_t sendi;
    size_t batch_limit; /* the largest record that may share a packet */
    size_t hold_limit;  /* the largest that may be held back for that */
    size_t handover_window;
    bool resumes;      /* a copy of the device's */
    size_t flow_limit; /* the most that a stream leaves unacked before it waits */
    bool has_sibling;  /* so ob1 may give it another module's endpoint; see send.c */
    atomic_size_t fastboxes;
    atomic_size_t
        open_send_buffers; /* that peers are to read from; counted only in shared memory */
    atomic_size_t users;   /* added peers, streams and windows; without any, polling is rare */

    atomic_bool has_connected[2]; /* to another host, and within this one */

    /* Contexts open in any order, under tri_setup_lock, and stay. */
    bool refuses_contexts;
    atomic_uint context_span; /* one more than the highest index */
    _Atomic(tri_context_t *) contexts[TRI_MAX_CONTEXTS];

    /* Under tri_module_lock. */
    opal_mutex_t lock;
    tri_rcache_t rcache;
    tri_map_t peers;
    tri_arena_t peer_memory;
};

/* Returns NULL, with the device closed, if it cannot be used. */
tri_module_t *tri_module_create(tri_component_t *component, tri_device_t *device);

/* Closes the device too. */
void tri_module_destroy(tri_module_t *module);

/* Starts the control service if the module needs it, and sets the address for keepalive probes.
 * Says why if it fails. */
tri_status_t tri_module_listen(tri_module_t *module);

/* Returns the context of this index, which it opens if need be, or NULL. */
tri_context_t *tri_module_open_context(tri_module_t *module, unsigned index);

/* As tri_device_lock. The module's lock may be taken under a context's. */
void tri_module_lock(tri_module_t *module);
void tri_module_unlock(tri_module_t *module);
void tri_module_lock_nested(tri_module_t *module);
void tri_module_unlock_nested(tri_module_t *module);

/* Returns the open context at or after *index and steps past it, or NULL. */
TRI_INLINE tri_context_t *tri_module_next_context(const tri_module_t *module, unsigned *index)
{
    while (*index < TRI_MAX_CONTEXTS) {
        tri_context_t *context = atomic_load(&module->contexts[(*index)++]);
        if (NULL != context) {
            return context;
        }
    }
    return NULL;
}

#define TRI_FOR_EACH_CONTEXT(context, module)       \
    for (unsigned at_ = 0; at_ < TRI_MAX_CONTEXTS;) \
        for (tri_context_t * (context);             \
             NULL != ((context) = tri_module_next_context(module, &at_));)

/* Names one of a process's modules, whichever component it is of. Never 0. */
TRI_INLINE uint8_t tri_module_id(const tri_module_t *module, unsigned index)
{
    return (uint8_t) (1 + module->transport->priority * TRI_MAX_MODULES + index);
}

TRI_INLINE tri_module_t *tri_module_of(mca_btl_base_module_t *btl)
{
    return (tri_module_t *) btl;
}

/* A bit for each operation that the device does at this size. */
TRI_INLINE uint32_t tri_module_atomics_of(const tri_module_t *module, size_t size)
{
    return sizeof(uint32_t) == size ? module->caps.atomics32 : module->caps.atomics64;
}

TRI_INLINE bool tri_module_has_atomics_of(const tri_module_t *module, size_t size)
{
    return 0 != tri_module_atomics_of(module, size);
}

TRI_INLINE size_t tri_module_max_body(const tri_module_t *module)
{
    return module->caps.max_packet - TRI_PACKET_OVERHEAD;
}

TRI_INLINE tri_lane_t tri_module_lane(const tri_module_t *module, size_t packet_length)
{
    const size_t limit = module->caps.lane_packet;

    if (tri_likely(0 == limit) || tri_likely(packet_length <= limit)) {
        return TRI_LANE_MESSAGES;
    }
    return TRI_LANE_BULK;
}

/* ---- Peers: peer.c ---- */

/* The BTL endpoint. A rank that has not been contacted costs only this, for each of its rails. */
struct mca_btl_base_endpoint_t {
    /* The message lane's stream in the first context. Until there is one it is a placeholder that
     * can inject nothing, so the fast path needs no test for NULL. */
    tri_stream_t *messages;
    tri_module_t *module;
    tri_map_node_t node;

    /* Under the module's lock. */
    uint32_t references; /* add_procs less del_procs */
    uint8_t stream_sets; /* the contexts that have streams to it */
    bool is_selected;    /* the rail is of the route that carries the peer */
    /* The service thread has deferred its disconnect, so a broken link is no failure. */
    atomic_bool disconnect_is_deferred;

    /* A bit for each context; see wireup.c. */
    _Atomic uint16_t wireup_started;
    _Atomic uint16_t wired_up;

    _Atomic tri_rail_t rail; /* set once, before the peer is added or connected to */
};

extern const tri_stream_t tri_placeholder_stream;

_Static_assert(TRI_MAX_CONTEXTS <= 16, "a peer has a bit for each context");

/* Each returns another reference to the peer, or NULL. The first is for ob1, and takes only the
 * rails that carry the peer's messages. Hold no lock. */
tri_peer_t *tri_peer_add_for_messages(tri_module_t *module, const opal_proc_t *proc);

/* Returns the endpoint that ob1 is to know that peer by, which is the peer of the first rail. */
tri_peer_t *tri_peer_endpoint(tri_peer_t *peer);

/* Returns the module's own peer for one of those endpoints. Hold no lock. */
TRI_API tri_peer_t *tri_peer_look_up(tri_module_t *module, const tri_peer_t *endpoint);

TRI_INLINE tri_peer_t *tri_peer_of_endpoint(tri_module_t *module, tri_peer_t *endpoint)
{
    return NULL == endpoint || module == endpoint->module ? endpoint
                                                          : tri_peer_look_up(module, endpoint);
}

/* This one takes the first rail of the peer's route, whichever component has it. */
tri_peer_t *tri_peer_add_by_route(tri_component_t *asking, tri_name_t name);

/* This one takes the module's rail, even one for atomics only or of a component that lost. */
tri_peer_t *tri_peer_add_by_module(tri_module_t *module, tri_name_t name);

void tri_peer_release(tri_peer_t *peer);

/* Finds or makes the peer for a context's first stream to it. Returns NULL without memory. Hold
 * that context. */
tri_peer_t *tri_peer_attach(tri_module_t *module, tri_name_t name);

/* Undoes that, and frees the peer if nothing else holds it. Hold the context. */
void tri_peer_detach(tri_peer_t *peer);

/* Whether the upper layer holds the peer. Hold a context. */
bool tri_peer_is_added(tri_peer_t *peer);

/* Finds the peer's rail if that is not known yet, as when the peer contacts us first. Hold a
 * context. */
tri_rail_t tri_peer_find_rail(tri_peer_t *peer);

void tri_peers_destroy(tri_module_t *module);

TRI_INLINE tri_name_t tri_peer_name(const tri_peer_t *peer)
{
    return peer->node.key;
}

/* Relaxed, because a rail is a value that points to nothing. */
TRI_INLINE tri_rail_t tri_peer_rail(const tri_peer_t *peer)
{
    return atomic_load_explicit(&peer->rail, memory_order_relaxed);
}

TRI_INLINE bool tri_peer_is_self(const tri_peer_t *peer)
{
    return tri_peer_name(peer) == peer->module->component->runtime->self;
}

#endif
