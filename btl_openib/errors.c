/* SPDX-License-Identifier: BSD-3-Clause */
#include "errors.h"

#include "opal/mca/common/trident/transport.h"

/* Many cards pin memory for a queue pair or a receive queue, and do not say how much. */
#define QUEUE_BYTES (256 * TRI_KIB)

int tri_ib_pinning_error(int error, size_t bytes)
{
    /* A limit of zero gives EPERM. */
    if ((ENOMEM == error || EPERM == error) && tri_pinned_memory() + bytes > tri_memlock_limit()) {
        return TRI_IB_EMEMLOCK;
    }
    return error;
}

tri_ib_diagnosis_t tri_ib_diagnose(int error)
{
    tri_ib_diagnosis_t diagnosis = {.refusal = TRI_IB_CM_FAILED};
    tri_shortage_t shortage;

    if (ENOMEM == error && tri_lacks_address_space(&shortage)) {
        snprintf(diagnosis.cause, sizeof(diagnosis.cause), "%s", shortage.cause);
        diagnosis.remedy = shortage.remedy;
        diagnosis.refusal = TRI_IB_CM_NO_RESOURCES;
        return diagnosis;
    }
    snprintf(diagnosis.cause, sizeof(diagnosis.cause), "%s", strerror(error));
    switch (tri_ib_pinning_error(error, QUEUE_BYTES)) {
    case TRI_IB_EMEMLOCK:
        snprintf(diagnosis.cause, sizeof(diagnosis.cause),
                 "the locked-memory limit is %zu KiB, and %zu KiB are in use",
                 tri_memlock_limit() / TRI_KIB, tri_pinned_memory() / TRI_KIB);
        diagnosis.remedy = TRI_RAISE_MEMLOCK;
        diagnosis.refusal = TRI_IB_CM_MEMLOCK;
        break;
    case ENOMEM:
    case ENOSPC:
        snprintf(diagnosis.cause, sizeof(diagnosis.cause),
                 "the host is out of memory, or the device out of queues");
        diagnosis.remedy = TRI_IB_QUEUES_REMEDY;
        diagnosis.refusal = TRI_IB_CM_NO_RESOURCES;
        break;
    case EADDRINUSE:
    case EADDRNOTAVAIL:
        diagnosis.remedy = "widen the sysctl net.ipv4.ip_local_port_range if the host has few free "
                           "ports, and check that the interface still has its address";
        break;
    default:
        break;
    }
    return diagnosis;
}

tri_ib_cm_kind_t tri_ib_describe_failure(const char *what, int error, char *text, size_t size)
{
    const tri_ib_diagnosis_t diagnosis = tri_ib_diagnose(error);

    if (NULL != diagnosis.remedy) {
        snprintf(text, size, "%s failed: %s" TRI_REMEDY "%s", what, diagnosis.cause,
                 diagnosis.remedy);
    } else {
        snprintf(text, size, "%s failed: %s", what, diagnosis.cause);
    }
    return diagnosis.refusal;
}
