/* SPDX-License-Identifier: BSD-3-Clause */
/* A module: one port, domain or provider instance, and the BTL that Open MPI sees for it. */
#ifndef TRI_MODULE_H
#define TRI_MODULE_H

#include <stdatomic.h>

#include "../live/beacon.h"
#include "counters.h"
#include "types.h"

/* The largest packet that the core injects, whatever the transport allows. */
#define TRI_INJECT_MAX (4 * TRI_KIB)

/* What a transport says about a module. */
typedef struct tri_caps {
    char device[96];                      /* for people */
    char protocol[TRI_PROTOCOL_NAME_MAX]; /* modules talk only if this and network are equal */
    uint64_t network;
    tri_medium_t medium;
    bool host_only;
    tri_ip_t ip;
    uint32_t bandwidth; /* Mbit/s; 0 if unknown */
    bool yields_to_tcp; /* btl/tcp is faster, so it gets the messages unless we are named */

    /* A bit for each tri_isolation_t. The first two are as in a card's entry. */
    uint8_t must_share;
    uint8_t should_share;
    uint8_t rma_must_share; /* or else put and get travel as messages */

    size_t max_packet;  /* what its receive buffers hold; see tri_instance_packet_size */
    size_t lane_packet; /* larger packets and RDMA take the bulk lane; 0 with a single lane */
    size_t inject_size;
    size_t gathered_inject_size; /* 0 unless the path buffers no sends and has one lane for them */
    size_t eager_limit;          /* preferred largest message that needs no rendezvous */
    size_t fragment_size;        /* preferred for a message in pieces; 0 for as large as can be */
    size_t batch_size; /* preferred largest packet of coalesced messages; 0 never to coalesce */
    size_t max_rma;
    size_t min_rdma_size;  /* smaller messages are faster in fragments than by put or get */
    size_t max_cached_get; /* but up to this, only in a one-way stream */
    size_t contexts;       /* that it could open; see tri_instance_contexts */
    uint8_t context_form;  /* as in a card's entry */

    /* A bit for each tri_atomic_op_t that the device has. From TRI_ATOMIC_CSWAP the core makes
     * the rest of that size. It needs that at 64 bits. */
    uint32_t atomics32;
    uint32_t atomics64;
    bool atomics_mix_with_cpu;

    bool packets_are_cheap; /* so messages share one only when they must wait anyway */
    bool can_share;         /* memory with its peers, over a path that keeps order */
    bool can_put;
    bool can_get;
    bool can_gather; /* sends up to three pieces, of which only the first is in our buffers */
    bool needs_registered_buffers; /* for the packets that it sends */
    bool rma_needs_local_mr;
    bool rma_needs_no_keys; /* put and get reach memory that nobody has registered */
    bool rma_needs_contact; /* the target must have sent us a packet first */
    bool rma_needs_target;  /* it moves only while the target polls, as messages do */
    bool library_caches;    /* it keeps registrations until OPAL's hooks say otherwise */
    bool limits_registration;
    size_t registration_budget; /* if so, the locked memory that the cache may hold */
    bool buffers_sends; /* a finished send may still wait in user space when the path is full */
    bool completes_in_order; /* across peers, so work posted for a dead one holds up all the rest */
} tri_caps_t;

/* A transport embeds this at the start of its own module, zeroed, and fills the first group. */
struct tri_module {
    mca_btl_base_module_t btl;
    const tri_transport_t *transport;
    tri_context_t *context; /* the first */
    tri_caps_t caps;

    tri_instance_t *instance;
    unsigned index; /* of its entry in our card */
    mca_btl_base_module_error_cb_fn_t error_callback;
    size_t batch_limit; /* the largest record that may share a packet */
    size_t hold_limit;  /* and that may wait for company */
    size_t handover_window;
    bool may_prefer_gets; /* even below min_rdma_size */
    bool is_for_windows_alone;
    uint32_t exclusivity; /* ob1 sees the lowest instead if the module is for windows alone */
    tri_beacon_t beacon;
    atomic_size_t inboxes;
    atomic_size_t users; /* added peers, connections and windows; without any, polling is rare */

    atomic_bool has_connected[2]; /* to another host, and within this one */

    /* Contexts open in any order, under tri_setup_lock, and stay. */
    bool refuses_contexts;
    atomic_uint context_span; /* one more than the highest index */
    _Atomic(tri_context_t *) contexts[TRI_MAX_CONTEXTS];

    /* Under the guard. */
    opal_mutex_t lock;
    mca_rcache_base_module_t *rcache;
    struct tri_linger *linger; /* NULL unless the device needs it */
    size_t registered_bytes;
    tri_map_t peers;
    tri_arena_t peer_memory;
    tri_map_node_t *unused_peers;
    tri_counters_t counters;
};

/* The guard is the module's lock, which may be taken under a context's. But a lone context's lock
 * serves as the guard itself, so that its library sees one call at a time. */
TRI_API void tri_module_guard(tri_module_t *module);
TRI_API void tri_module_unguard(tri_module_t *module);

/* The same for a caller that holds one of the module's contexts. */
TRI_API void tri_module_guard_within(tri_module_t *module);
TRI_API void tri_module_unguard_within(tri_module_t *module);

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
uint8_t tri_module_id(const tri_module_t *module, unsigned index);

/* Completes a module that its transport has filled in. */
bool tri_module_init(tri_module_t *module, tri_instance_t *instance);
void tri_module_close(tri_module_t *module);

TRI_INLINE tri_module_t *tri_module_of(mca_btl_base_module_t *btl)
{
    return (tri_module_t *) btl;
}

/* Whether put and get by the transport need the user's memory registered. */
TRI_INLINE bool tri_module_registers_regions(const tri_module_t *module)
{
    return (module->caps.can_put || module->caps.can_get) && !module->caps.rma_needs_no_keys;
}

TRI_INLINE bool tri_module_has_atomics(const tri_module_t *module)
{
    return 0 != module->caps.atomics64;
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

/* Its flags may leave it to windows alone. */
TRI_INLINE bool tri_module_sends(const tri_module_t *module)
{
    return !module->is_for_windows_alone;
}

TRI_INLINE size_t tri_module_max_body(const tri_module_t *module)
{
    return module->caps.max_packet - TRI_PACKET_OVERHEAD;
}

TRI_INLINE tri_lane_t tri_module_lane(const tri_module_t *module, size_t packet_length)
{
    const size_t limit = module->caps.lane_packet;
    return 0 != limit && packet_length > limit ? TRI_LANE_BULK : TRI_LANE_MESSAGES;
}

#endif
