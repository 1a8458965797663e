/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The one interface between the core and a transport.
 *
 * A transport finds devices, says what they can do, connects, posts and polls. It keeps no
 * backlog: when it is full it returns TRI_AGAIN and the core tries again. The core holds the
 * context's lock across every call down, and the transport makes its calls up from within one.
 * Registration is under the module's guard, and contexts open one at a time. Other contexts may be
 * at work during both.
 */
#ifndef TRI_TRANSPORT_H
#define TRI_TRANSPORT_H

#include "core/conn.h"
#include "core/context.h"
#include "core/instance.h"
#include "core/module.h"
#include "core/op.h"
#include "core/report.h"

/* Among components that reach a peer over the same medium, the last of these carries it. */
typedef enum tri_precedence {
    TRI_PRECEDENCE_OFI,
    TRI_PRECEDENCE_UCT,
    TRI_PRECEDENCE_OPENIB,
} tri_precedence_t;

/* What arm returns in place of a file descriptor. */
enum { TRI_ARM_BUSY = -1, TRI_ARM_UNABLE = -2 };

/* The queues that one context of a module would have. */
typedef struct tri_forecast {
    size_t count;
    struct tri_queue_size {
        char name[48];
        size_t entries;
        size_t entry_size; /* in bytes; 0 where the library or the device holds them */
    } queues[12];
} tri_forecast_t;

TRI_INLINE void tri_forecast_add(tri_forecast_t *forecast, const char *name, size_t entries,
                                 size_t entry_size)
{
    if (entries > 0 && forecast->count < tri_count_of(forecast->queues)) {
        struct tri_queue_size *queue = &forecast->queues[forecast->count++];

        *queue = (struct tri_queue_size){.entries = entries, .entry_size = entry_size};
        snprintf(queue->name, sizeof(queue->name), "%s", name);
    }
}

struct tri_transport {
    /* Size of the transport's connection, which starts with a tri_conn_t. It is zeroed, and
     * aligned to 8 bytes. */
    size_t conn_size;

    /* Starts to reach a published address. Ends, now or in a later poll, in tri_conn_ready or
     * tri_conn_fail. The peer may be connecting to us at the same time. */
    void (*connect)(tri_conn_t *conn, const void *address, size_t length);

    /* Optional. Releases what the transport holds for a connection in any state. */
    void (*disconnect)(tri_conn_t *conn);

    /* Sends at most caps.inject_size bytes. The buffer is free on return; nothing completes. */
    tri_status_t (*inject)(tri_conn_t *conn, const void *packet, size_t length);

    /* Sends op->iov as one packet. TRI_OK owes one tri_op_complete, from a later poll. */
    tri_status_t (*send)(tri_conn_t *conn, tri_op_t *op);

    /* Takes the first of *count puts linked through op.next, and as many more as is cheap. Sets
     * *count to the number taken. Completes only the last, once all are visible at the target. */
    tri_status_t (*put)(tri_conn_t *conn, tri_rma_t *first, size_t *count);
    tri_status_t (*get)(tri_conn_t *conn, tri_rma_t *get);

    /* Returns the number of events. Never entered twice at once for one context. */
    int (*poll)(tri_context_t *context);

    /* NULL without registration. Access is MCA_BTL_REG_FLAG_*. TRI_AGAIN asks for an eviction. */
    tri_status_t (*reg)(tri_module_t *module, void *base, size_t size, uint32_t access,
                        tri_mr_t *mr);
    void (*dereg)(tri_module_t *module, tri_mr_t *mr);

    /* After stop the transport touches no operation. After close the module is gone. Between the
     * two, the core disconnects and deregisters. */
    void (*stop)(tri_module_t *module);
    void (*close)(tri_module_t *module);

    /* Optional. What the library says of a published address. Called with or without the lock. */
    tri_reach_t (*reach)(const tri_module_t *module, const void *address, size_t length);

    /* Needed if caps.can_share is set. Share allocates memory and gives a key for one peer, and
     * attach maps what a peer has offered. Each may fail, and then changes nothing. */
    bool (*share)(tri_context_t *context, size_t size, tri_shared_t *shared,
                  uint8_t key[TRI_SHARED_KEY_MAX]);
    void (*unshare)(tri_shared_t *shared);
    bool (*attach)(tri_context_t *context, const tri_inbox_offer_t *offer, tri_shared_t *shared);
    void (*detach)(tri_context_t *context, tri_shared_t *shared);

    /* Needed if caps.gathered_inject_size is set. As inject, from several pieces. */
    tri_status_t (*inject_gathered)(tri_conn_t *conn, const struct iovec *iov, size_t count);

    /* Needed if caps.atomics64 is set. Performs the step, and completes once its result is in. */
    tri_status_t (*atomic)(tri_conn_t *conn, tri_rma_t *rma, tri_atomic_step_t *step);

    /* Needed if caps.contexts is above 1. Returns a further context with its address, or NULL. It
     * talks only to the peers' contexts of the same index. Stop and close cover it. */
    tri_context_t *(*open_context)(tri_module_t *module, unsigned index);

    /* Optional. Returns a descriptor that becomes readable at the context's next event. */
    int (*arm)(tri_context_t *context);

    /* Optional. The core has failed the connection. Has the library end what it holds for it. */
    void (*abandon)(tri_conn_t *conn);

    /* Optional. Adds the queues for this many peers, all busy. Makes nothing. */
    void (*forecast)(const tri_module_t *module, size_t peers, tri_forecast_t *forecast);

    tri_precedence_t precedence;
};

/* ---- Calls up ---- */

/* A packet arrived, aligned to TRI_WIRE_ALIGN or not. This drops the lock around the upper
 * layer's handlers, so any call down but poll can come before it returns. */
TRI_API void tri_packet_arrived(tri_context_t *context, tri_lane_t lane, void *packet,
                                size_t length);

/* A posted operation ended with an OPAL status. For an error, call tri_conn_fail as well. */
TRI_API void tri_op_complete(tri_op_t *op, int status);

TRI_API void tri_conn_ready(tri_conn_t *conn);

/* Fails the connection's queued and future work. The transport still completes what it holds. */
TRI_API TRI_COLD void tri_conn_fail(tri_conn_t *conn, const char *format, ...) TRI_PRINTF(2, 3);

/* The other side has closed the connection. That is a failure only if work is under way; the
 * transport fails any later post itself. */
TRI_API TRI_COLD void tri_conn_closed(tri_conn_t *conn, const char *cause);

/* The context can carry nothing more: fails all its connections. */
TRI_API TRI_COLD void tri_context_fail(tri_context_t *context, const char *format, ...)
    TRI_PRINTF(2, 3);

/* Something that arrived was lost for lack of memory, and no connection can tell of it. This ends
 * the job. `purpose` must be a constant. */
TRI_API TRI_COLD void tri_context_lacks_memory(tri_context_t *context, const char *purpose);

/* Something was lost, and the library does not say whose. The context fails unless a peer turns
 * out to have died or left. */
TRI_API TRI_COLD void tri_context_suspect(tri_context_t *context, const char *format, ...)
    TRI_PRINTF(2, 3);

/* Another thread has left something for the next poll. Needs no lock. */
TRI_API void tri_context_wake(tri_context_t *context);

/* The connection for a peer that reached us first, or NULL without memory. */
TRI_API tri_conn_t *tri_conn_accept(tri_context_t *context, tri_name_t peer, tri_lane_t lane);

#endif
