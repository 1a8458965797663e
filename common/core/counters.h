/* SPDX-License-Identifier: BSD-3-Clause */
/* What a context counts. Each entry becomes the MPI_T performance variable btl_NAME_entry. */
#ifndef TRI_COUNTERS_H
#define TRI_COUNTERS_H

#include "../util/base.h"

#define TRI_COUNTERS(X)                                                                       \
    X(messages_sent, COUNTER, "Messages taken from the upper layer, its own included")        \
    X(messages_received, COUNTER, "Messages delivered to the upper layer")                    \
    X(packets_sent, COUNTER, "Packets posted; one packet can carry many messages")            \
    X(packets_received, COUNTER, "Valid packets received")                                    \
    X(packets_dropped, COUNTER, "Packets dropped as malformed, oversized or from a stranger") \
    X(ring_packets, COUNTER, "Packets that came through an inbox or by eager RDMA")           \
    X(bytes_sent, COUNTER, "Bytes in the packets posted, headers included")                   \
    X(bytes_received, COUNTER, "Bytes in the valid packets received, headers included")       \
    X(puts, COUNTER, "Puts started")                                                          \
    X(gets, COUNTER, "Gets started")                                                          \
    X(atomics, COUNTER, "Atomics started")                                                    \
    X(put_bytes, COUNTER, "Bytes in the puts started")                                        \
    X(get_bytes, COUNTER, "Bytes in the gets started")                                        \
    X(software_puts, COUNTER,                                                                 \
      "Puts that were carried over messages, or copied within the process")                   \
    X(software_gets, COUNTER,                                                                 \
      "Gets that were carried over messages, or copied within the process")                   \
    X(software_atomics, COUNTER, "Atomics that were left to the target's process")            \
    X(registrations, COUNTER, "Memory registrations that missed the cache")                   \
    X(connections, COUNTER, "Connections made")                                               \
    X(connection_failures, COUNTER, "Connections that failed")                                \
    X(retries, COUNTER, "Posts that the transport refused for lack of room")                  \
    X(late_bursts, COUNTER, "Bursts of held messages whose sender stayed outside MPI")        \
    X(buffered_sends, COUNTER, "Sends that completed from a copy while their path was full")  \
    X(reorder_waits, COUNTER, "Messages that waited so as not to overtake too many others")   \
    X(contexts, LEVEL, "Contexts open")                                                       \
    X(memory, LEVEL, "Bytes held in buffers, peers and connections, but not in the library")

typedef struct tri_counters {
#define TRI_COUNTER_FIELD(name, kind, help) uint64_t name;
    TRI_COUNTERS(TRI_COUNTER_FIELD)
#undef TRI_COUNTER_FIELD
} tri_counters_t;

#endif
