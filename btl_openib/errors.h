/* SPDX-License-Identifier: BSD-3-Clause */
/* From the errno of a failed set-up call to its cause and remedy. */
#ifndef TRI_IB_ERRORS_H
#define TRI_IB_ERRORS_H

#include <errno.h>

#include "opal/mca/common/trident/transport.h"

/* The kernel reports the locked-memory limit as ENOMEM, like any other shortage. This errno, which
 * no verbs call returns, replaces it once the limit is known to be the cause. */
enum { TRI_IB_EMEMLOCK = EDQUOT };

enum { TRI_IB_FAILURE_MAX = 512 };

#define TRI_IB_QUEUES_REMEDY                                                                     \
    "free some memory on the host, or run fewer ranks there, for they share the device's queue " \
    "pairs (max_qp in ibv_devinfo -v)"

/* Describes a failed set-up step to the caller, which reports it. */
typedef struct tri_ib_error {
    const char *step;
    int code; /* an errno */
} tri_ib_error_t;

/* Fills in `error` and returns TRI_FAILED. */
static inline tri_status_t tri_ib_error_set(tri_ib_error_t *error, const char *step, int code)
{
    *error = (tri_ib_error_t){step, code};
    return TRI_FAILED;
}

typedef struct tri_ib_diagnosis {
    char cause[200];
    const char *remedy;       /* NULL if the error does not suggest one */
    tri_ib_cm_kind_t refusal; /* what to tell a peer that asks for the connection */
} tri_ib_diagnosis_t;

/* Returns TRI_IB_EMEMLOCK if the call failed because this many more bytes could not be pinned, and
 * otherwise the error. */
int tri_ib_pinning_error(int error, size_t bytes);

tri_ib_diagnosis_t tri_ib_diagnose(int error);

/* Writes "WHAT failed: cause" and any remedy, as tri_link_failed takes them. Returns the refusal.
 */
tri_ib_cm_kind_t tri_ib_describe_failure(const char *what, int error, char *text, size_t size);

#endif
