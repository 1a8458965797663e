/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An upper layer that uses the BTL calls as ob1 does. It checks that each message arrives once,
 * intact and in an order that ob1 can restore, and that each operation completes once.
 */
#ifndef TEST_TRAFFIC_H
#define TEST_TRAFFIC_H

#include <stdatomic.h>

#include "world.h"

typedef enum send_way {
    BY_SENDI,   /* sendi, then send if that returns a descriptor */
    BY_ALLOC,   /* alloc and send, asking for a callback */
    BY_PREPARE, /* prepare_src and send */
    BY_STRIDED, /* the same, from every other byte */
    WAY_COUNT,
} send_way_t;

typedef struct message {
    unsigned from;
    unsigned to;
    size_t size; /* behind our 8-byte header */
    char *payload;
    unsigned rail;   /* the index of the sender's module */
    uint32_t number; /* see matching.h; 0 for a control message */
    _Atomic unsigned completions;
    _Atomic unsigned arrivals;
    _Atomic int status;
} message_t;

typedef struct transfer {
    unsigned from;
    unsigned to;
    bool is_put;
    size_t size;
    char *local;
    char *remote;
    mca_btl_base_registration_handle_t *local_handle;
    mca_btl_base_registration_handle_t *remote_handle;
    _Atomic unsigned completions;
    _Atomic int status;
} transfer_t;

typedef struct traffic {
    _Atomic size_t sent;
    _Atomic size_t completed;
    _Atomic size_t arrived;
    _Atomic size_t transfers_started;
    _Atomic size_t transfers_completed;
    unsigned rail; /* of the messages sent from now on */
    /* Optional. Runs inside the receive callback. */
    void (*on_arrival)(const message_t *message);
} traffic_t;

#define MESSAGE_HEADER sizeof(uint64_t)

extern traffic_t traffic;
extern opal_convertor_t *local_convertor;

void traffic_begin(void);

/* Frees the messages and transfers. Call before world_destroy. */
void traffic_end(void);

/* Adds the peer the first time. */
tri_peer_t *endpoint_of(unsigned from, unsigned to);

/* Calls del_procs on each rail on which the peer has been added. */
void remove_endpoint(unsigned from, unsigned to);

message_t *send_message(unsigned from, unsigned to, size_t size, send_way_t way, uint8_t tag);

/* An eager message, as MPI_Isend would send it. */
message_t *isend(unsigned from, unsigned to, size_t size);

/* Registers both sides. The completion checks that the data is in place. */
transfer_t *prepare_transfer(unsigned from, unsigned to, bool is_put, size_t size);
void start_transfer(transfer_t *transfer);
transfer_t *transfer(unsigned from, unsigned to, bool is_put, size_t size);

bool all_completed(void);

/* Progresses all ranks until everything has completed and arrived, and checks that nothing failed.
 */
void settle(void);

/* After a cut between these ranks: nothing else may have failed or been lost. */
void check_only_failures_between(unsigned a, unsigned b);

/* Random messages and transfers between random ranks, with random progress between them. */
void random_traffic(uint64_t *seed, unsigned steps);

/* The same from several threads at once, and settled. */
void threaded_traffic(unsigned threads, unsigned steps);

/* Runs up to 8 threads to their end. Each gets its index. */
void run_threads(unsigned count, void *(*body)(void *index));

/* Random traffic from TEST_SEED, settled, checked for drops and ended. */
void run_random_traffic(unsigned steps);

#endif
