/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A preloaded library that adds a provider for hardware to libfabric's list. TEST_OFI_PROFILE names
 * a row of profiles.c. The provider has the attributes, refusals and habits of that row, and
 * tcp;ofi_rxm moves its data. A call that the real provider would not survive, or that would stall
 * or slow it, aborts the test.
 */
#ifndef TEST_OFI_PROFILE_H
#define TEST_OFI_PROFILE_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define REQUIRE(condition, otherwise) ((condition) ? (void) 0 : profile_abort(otherwise))

enum { LISTINGS_MAX = 4, PEERS_MAX = 64 };

typedef struct listing {
    const char *fabric;
    const char *domain;
    uint64_t lacks;   /* capabilities */
    const char *harm; /* of opening it; NULL if there is none */
} listing_t;

typedef struct profile {
    const char *name;
    const char *provider;
    listing_t listings[LISTINGS_MAX];
    uint32_t protocol;
    uint32_t address_format; /* 0 for a socket address */
    uint64_t mode;
    int mr_mode;
    int mr_mode_if_offered;
    size_t key_size;
    size_t inject_size;
    size_t iov_limit;
    size_t queue_size;
    size_t max_msg_size;
    size_t ordered_write_size; /* 0 if writes keep no order */

    size_t default_cq_size;   /* if a smaller one overflows */
    size_t max_threshold;     /* of a multi-receive buffer; 0 for any */
    size_t max_gathered_size; /* that goes as one message; 0 for any */
    bool adds_default_flags;  /* to those of every operation */
    bool reads_options_at_enable;
    bool has_no_wait_descriptor;
    bool needs_event_queue;
    bool mishandles_multi_recv;
    bool completes_writes_early;
} profile_t;

/* The last byte of a write that has completed, and has yet to reach the target's memory. */
typedef struct late_byte {
    bool is_held;
    uint8_t value;
    uint64_t address;
    uint64_t key;
} late_byte_t;

/* An object's own state lies behind its copy of the fi_ops table. */
typedef struct endpoint {
    struct fi_ops ops;
    struct fi_ops_ep options;
    struct fi_ops_msg msg;
    struct fi_ops_rma rma;
    struct fi_ops_atomic atomic;
    struct fid_ep real; /* holds the real tables */
    uint64_t default_flags;
    int mr_mode;
    bool is_enabled;
    bool has_event_queue;
    _Atomic unsigned regions; /* bound to it */
    bool has_unconfirmed_write[PEERS_MAX];
    late_byte_t late_bytes[PEERS_MAX];
} endpoint_t;

/* Serves as the descriptor too. */
typedef struct region {
    struct fi_ops ops;
    struct fi_ops *real_ops;
    const char *base;
    size_t size;
    uint64_t access;
    uint64_t key;
    endpoint_t *endpoint;
    bool is_enabled;
} region_t;

static inline endpoint_t *endpoint_of(struct fid *fid)
{
    return (endpoint_t *) fid->ops;
}

/* profiles.c */
const profile_t *profile(void);
_Noreturn void profile_abort(const char *what);

/* profile_info.c: returns the entry of tcp;ofi_rxm that carries the traffic. */
struct fi_info *profile_carrier(void);

/* profile_objects.c */
void profile_watch_fabric(struct fid_fabric *fabric);
/* Reports an error that belongs to no operation. */
void profile_raise_event(const endpoint_t *endpoint);

/* profile_posts.c */
void profile_watch_posts(endpoint_t *endpoint);

#endif
