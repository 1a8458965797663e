/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A network of rails between hosts of one rank each, in simulated time. The linker gives the core
 * this clock and these probes in place of the system's, so a seed replays and a minute takes no
 * time.
 */
#ifndef TEST_NETWORK_H
#define TEST_NETWORK_H

#include "../sim/world.h"

/* Only ranks below this can be cut off. */
enum { RAILS_MAX = 3, NETWORK_CUT_RANKS = 8 };

#define MS TRI_NS_PER_MS
#define SECOND (1000 * MS)

typedef enum network_kind {
    QUEUE_PAIRS,    /* as openib */
    TCP_THAT_TELLS, /* as UCT's tcp: a link has its own socket, and hears of its end */
    TCP_THAT_HIDES, /* as libfabric's: it has gets, and makes a new socket without a word */
    NETWORK_KINDS,
} network_kind_t;

/* What is about to cross the network. */
typedef enum protocol_step {
    STEP_CONNECT,
    STEP_ACCEPT,
    STEP_MESSAGE,
    STEP_ACK,
    STEP_RDMA,
    STEP_SOFTWARE_RMA,
    STEP_WIREUP,
    STEP_RETRANSMISSION,
    STEP_STATUS,
    STEP_RELAYED,
    STEP_STOP,
    STEP_DONE,
    STEP_DISCONNECT,
    PROTOCOL_STEPS,
} protocol_step_t;

typedef struct network_config {
    uint64_t seed;
    network_kind_t kind;
    unsigned rails;
    bool last_rail_is_slow;
    size_t message_size;
    size_t inject_size;
    unsigned refuse_percent;    /* of posts */
    unsigned delay_percent;     /* of frames, at each step */
    bool shares_sockets;        /* between the two directions */
    bool refuses_second_socket; /* from a peer, as ofi_rxm does, although the first is dead */
    /* The rest is for queue pairs. */
    bool has_atomics;
    bool tells_of_disconnect;
    uint64_t bulk_pause_ns; /* between the times at which the bulk lane moves */
    uint64_t retry_ns;      /* after which one that gets no answer fails */
    size_t queue_pairs_max; /* of a worker; 0 for any number */
} network_config_t;

/* For world_start, once world_prepare and network_begin have run. */
void network_open_modules(tri_component_t *component, const void *unused);
void network_begin(const network_config_t *config);

/* Once all modules are closed. */
void network_end(void);

uint64_t network_now(void);

/* Lets the time pass, in which the cards and kernels move what they can. */
void network_advance(uint64_t ns);

/* Each silence of one direction needs its own mend. */
void network_silence(unsigned rail, unsigned from, unsigned to);
void network_mend(unsigned rail, unsigned from, unsigned to);

/* Breaks the connections of one rank to another. The other learns of it by the network, if at all.
 */
void network_reset(unsigned rail, unsigned rank, unsigned peer);

/* The rank's process has ended. */
void network_exit(unsigned rank);

/* Of the rank's first rail: its queue pairs or sockets. */
size_t network_connections(unsigned rank);

/* Set this before a call into a rank: the core ends sockets of the calling process alone. */
extern _Thread_local unsigned network_caller;

/* Called with the network's lock held, so it must only take notes. */
extern void (*network_step_hook)(protocol_step_t step, unsigned rail, unsigned from, unsigned to);

/* Called in place of sched_yield, by a rank that is finalizing. */
extern void (*network_yield_hook)(void);

#endif
