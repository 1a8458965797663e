/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The one way we tell users that something is wrong: host, device, cause and remedy, said once.
 * In a cause or a remedy, "btl_*_" stands for the component's parameter prefix.
 */
#ifndef TRI_REPORT_H
#define TRI_REPORT_H

#include <stdarg.h>

#include "op.h"

typedef enum tri_verbosity {
    TRI_VERBOSE_DEVICES = 1,
    TRI_VERBOSE_PEERS = 2,
} tri_verbosity_t;

/* The cause of a failed connection or context may end in this and a remedy. That remedy replaces
 * the general one, which sends the user to the peer and the network. */
#define TRI_REMEDY "\n"

/* Shows a problem now. The device may be NULL. */
TRI_API TRI_COLD void tri_report(const tri_instance_t *instance, const char *device,
                                 const char *remedy, const char *cause, ...) TRI_PRINTF(4, 5);

/* Notes why a device that may well work is not used. */
TRI_API TRI_COLD void tri_pass_over(const tri_instance_t *instance, const char *device,
                                    const char *cause, ...) TRI_PRINTF(3, 4);

/* Notes why a device cannot be used. The first one noted is shown if no module opens and the user
 * asked for the component. */
TRI_API TRI_COLD void tri_obstacle(tri_instance_t *instance, const char *device, const char *remedy,
                                   const char *cause, ...) TRI_PRINTF(4, 5);

/* The same where the device is there and should have worked. */
#define tri_mishap(instance, ...) \
    ((instance)->has_mishap = true, tri_obstacle(instance, __VA_ARGS__))

#define tri_mishap_no_memory(instance) \
    tri_mishap(instance, NULL, "free some memory on this host", "out of memory")

/* The same for a mistake in the user's settings, which is shown whether or not we were asked for.
 */
TRI_API TRI_COLD void tri_bad_setting(tri_instance_t *instance, const char *remedy,
                                      const char *cause, ...) TRI_PRINTF(3, 4);

/* Whether at most one of WHAT_include and WHAT_exclude is set. Notes a bad setting if both are. */
TRI_API bool tri_only_one_list(tri_instance_t *instance, const char *what, const char *include,
                               const char *exclude);

/* Notes an obstacle if require_rdma forbids it. */
TRI_API bool tri_medium_is_allowed(tri_instance_t *instance, tri_medium_t medium,
                                   const char *device);

/* Under require_rdma, for a peer that another BTL would otherwise take. */
TRI_COLD void tri_end_for_rdma(const tri_instance_t *instance, tri_name_t peer);

TRI_API void tri_verbose(const tri_instance_t *instance, tri_verbosity_t level, const char *format,
                         ...) TRI_PRINTF(3, 4);

void tri_report_obstacle(const tri_instance_t *instance);

/* For a refusal that the upper layer would report without its cause. */
void tri_report_no_memory(const tri_instance_t *instance, const char *purpose);

/* The same where a refusal would leave the upper layer waiting for ever, so it ends the job. */
TRI_COLD void tri_end_for_memory(const tri_instance_t *instance, const char *purpose);

/* Explains the failure and calls the upper layer's error callback. Hold no lock. */
void tri_report_conn_failure(const tri_conn_t *conn, bool ends_job);

/* Explains the failure of a context that has no connection to tell of it. */
void tri_report_context_failure(const tri_context_t *context);

/* The same for an operation on a window that has failed, which osc/rdma would ignore. */
TRI_COLD void tri_report_failed_access(const tri_rma_t *rma);

/* Returns text for the caller to free, or NULL. */
TRI_API char *tri_format_cause(const char *format, va_list arguments) TRI_PRINTF(1, 0);

/* Writes the name of the peer's host, or "unknown", and returns it. */
const char *tri_peer_host(const tri_instance_t *instance, tri_name_t peer, char *host, size_t size);

#endif
