/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages for the user, counters, and the job's report. */
#ifndef TRI_DIAG_H
#define TRI_DIAG_H

#include "../transport.h"
#include "../util/map.h"

/* ---- log.c; transport.h has the rest ---- */

/* Copies text into a buffer of TRI_MESSAGE_TEXT_MAX bytes, with the component's prefix for each
 * "btl_*_". */
void tri_expand_prefix(const tri_component_t *component, const char *text, char *expanded);

/* Says why the component has no device, if the user should be told. */
void tri_show_skip_message(const tri_component_t *component);

/* For a refusal that the upper layer would report without its cause. */
void tri_warn_no_memory(const tri_component_t *component, const char *purpose);

/* Writes the name of the peer's host, or "unknown", and returns it. */
const char *tri_peer_host(const tri_component_t *component, tri_name_t peer, char *host,
                          size_t size);

/* Cuts off and returns what follows TRI_REMEDY in the cause, or else returns NULL. */
const char *tri_split_remedy(char *cause);

/* ---- Counters: each entry becomes the MPI_T performance variable btl_NAME_entry ---- */

#define TRI_COUNTERS(X)                                                                         \
    X(messages_sent, COUNTER, "Messages taken from the upper layer, its own included")          \
    X(messages_received, COUNTER, "Messages delivered to the upper layer")                      \
    X(packets_sent, COUNTER, "Packets posted; one packet can carry many messages")              \
    X(packets_received, COUNTER, "Valid packets received")                                      \
    X(packets_dropped, COUNTER, "Packets dropped as malformed, oversized or lacking the token") \
    X(ring_packets, COUNTER, "Packets that came through a fast box or by eager RDMA")           \
    X(bytes_sent, COUNTER, "Bytes in the packets posted, headers included")                     \
    X(bytes_received, COUNTER, "Bytes in the valid packets received, headers included")         \
    X(puts, COUNTER, "Puts started")                                                            \
    X(gets, COUNTER, "Gets started")                                                            \
    X(atomics, COUNTER, "Atomics started")                                                      \
    X(put_bytes, COUNTER, "Bytes in the puts started")                                          \
    X(get_bytes, COUNTER, "Bytes in the gets started")                                          \
    X(rdma_bytes, COUNTER, "Bytes in those puts and gets that the transport itself carried")    \
    X(bounced_bytes, COUNTER, "Bytes among rdma_bytes that came through a bounce buffer")       \
    X(software_puts, COUNTER,                                                                   \
      "Puts that were carried over messages, or copied within the process")                     \
    X(software_gets, COUNTER,                                                                   \
      "Gets that were carried over messages, or copied within the process")                     \
    X(software_atomics, COUNTER, "Atomics that were left to the target's process")              \
    X(registrations, COUNTER, "Memory registrations that missed the cache")                     \
    X(accelerator_rdma, COUNTER, "Puts and gets started by RDMA on this rank's GPU memory")     \
    X(accelerator_copies, COUNTER, "Copies to or from GPU memory for puts, gets and atomics")   \
    X(accelerator_registrations, COUNTER, "Registrations of GPU memory that missed the cache")  \
    X(accelerator_refusals, COUNTER, "GPU buffers that could not be registered")                \
    X(connections, COUNTER, "Connections made")                                                 \
    X(connection_failures, COUNTER, "Connections that failed")                                  \
    X(failovers, COUNTER, "Streams moved to another rail")                                      \
    X(reconnections, COUNTER, "Links made again after a failure or an eviction")                \
    X(evictions, COUNTER, "Idle links closed to make room")                                     \
    X(retransmissions, COUNTER, "Packets and RMA operations posted again")                      \
    X(retries, COUNTER, "Posts that the transport refused for lack of room")                    \
    X(late_bursts, COUNTER, "Bursts of held messages whose sender stayed outside MPI")          \
    X(buffered_sends, COUNTER, "Sends that completed from a copy while their path was full")    \
    X(reorder_waits, COUNTER, "Messages that waited so as not to overtake too many others")     \
    X(contexts, LEVEL, "Contexts open")                                                         \
    X(memory, LEVEL, "Bytes held in buffers, peers and connections, but not in the library")

typedef struct tri_counters {
#define TRI_COUNTER_FIELD(name, kind, help) uint64_t name;
    TRI_COUNTERS(TRI_COUNTER_FIELD)
#undef TRI_COUNTER_FIELD
} tri_counters_t;

/* ---- report.c: the ranks' summaries, merged so that the report does not grow with the job ---- */

enum { TRI_REPORT_LINES = 256, TRI_REPORT_NAMES = 3, TRI_REPORT_TEXT_MAX = 400 };
enum { TRI_REPORT_RAILS = 33 };

typedef struct tri_report_host tri_report_host_t;

typedef struct tri_report_line {
    tri_summary_section_t section;
    char text[TRI_REPORT_TEXT_MAX];
} tri_report_line_t;

/* The devices of one name on all hosts. */
typedef struct tri_report_rail {
    uint64_t bytes;
    char name[128];
} tri_report_rail_t;

/* Starts zeroed. */
typedef struct tri_report {
    size_t ranks;
    size_t host_count;
    tri_summary_totals_t totals;
    tri_map_t hosts_by_name;
    tri_report_host_t *first_host;
    tri_report_host_t *last_host;
    size_t line_count;
    tri_report_line_t lines[TRI_REPORT_LINES];
    size_t rail_count;
    tri_report_rail_t rails[TRI_REPORT_RAILS]; /* the last takes all that do not fit */
} tri_report_t;

/* Returns false, and takes nothing, if the bytes are no summary or memory is short. */
bool tri_report_add(tri_report_t *report, const void *summary, size_t length);

void tri_report_write(const tri_report_t *report, size_t job_size, FILE *out);
void tri_report_clear(tri_report_t *report);

#endif
