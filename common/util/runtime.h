/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The runtime: a process's identity, and how it finds the others. Under MPI this is the launcher
 * and its modex (btl/modex.c). Programs that run the core without MPI supply their own.
 */
#ifndef TRI_RUNTIME_H
#define TRI_RUNTIME_H

#include "../wire.h"
#include "compat.h"

typedef struct tri_runtime tri_runtime_t;

/* Names what one component has published. */
typedef struct tri_address_key {
    const char *component;
    unsigned run; /* from 1; each MPI Session starts the component again */
} tri_address_key_t;

/* Why a component does not use a device. */
typedef struct tri_skip_reason {
    const char *component;
    const char *device; /* NULL if it concerns them all */
    const char *cause;
    const char *remedy; /* NULL where nothing is wrong */
    bool is_bad_setting;
} tri_skip_reason_t;

struct tri_runtime {
    tri_name_t self;
    uint64_t host_id; /* equal in the processes that loopback and shared memory join */
    const char *hostname;
    unsigned local_rank;
    unsigned local_peers; /* other ranks of the job on this host */
    unsigned job_size;
    bool spans_hosts;
    bool has_launcher; /* so OPAL may be asked for the topology */
    /* The job survives a failed peer. After the error callback, ob1 ends that peer's requests
     * itself. */
    bool has_ulfm;

    tri_status_t (*publish)(tri_runtime_t *runtime, tri_address_key_t key, const void *addresses,
                            size_t length);

    /* Returns a copy of what a process has published, for the caller to free, or NULL. */
    void *(*lookup)(tri_runtime_t *runtime, tri_address_key_t key, tri_name_t name, size_t *length);

    /* May return NULL. Called with no lock held. */
    opal_proc_t *(*find_proc)(tri_runtime_t *runtime, tri_name_t name);

    /* Shows a message to the user. */
    void (*show)(tri_runtime_t *runtime, const char *message);

    /* Optional. Returns false if a process of this host has claimed the same subject for a time
     * within `span_ns` of this one. */
    bool (*claim_event)(tri_runtime_t *runtime, const char *subject, uint64_t time_ns,
                        uint64_t span_ns);

    /* Ends the job. Under MPI it does not return. */
    void (*end_job)(tri_runtime_t *runtime, const char *cause);

    /* Optional. Returns the exclusivity of btl/tcp, or 0 unless that runs both here and in the
     * peer. */
    uint32_t (*tcp_exclusivity)(tri_runtime_t *runtime, tri_name_t name);

    /* Optional. Has a file removed once this process has ended, even if it is killed. */
    void (*remove_later)(tri_runtime_t *runtime, const char *path);

    /* Optional. Called for each device that a component skips. The reason's strings are valid only
     * during the call. */
    void (*device_skipped)(tri_runtime_t *runtime, const tri_skip_reason_t *reason);

    /* Optional. Returns an argv with the processors of each rank of this host, as a list of hwloc's
     * logical indexes such as "0-3,8", and gives this rank's position in it. NULL if unknown. */
    char **(*list_bindings)(tri_runtime_t *runtime, size_t *self);

    /* Optional. Called for each card of each rank in that list, if there are several to choose
     * from. A rank's first call names the card for its small messages. */
    void (*card_assigned)(tri_runtime_t *runtime, unsigned local_rank, const char *card);

    /* Optional, and for any thread. Returns whether ob1 may be freed at any moment. */
    bool (*is_finalizing)(tri_runtime_t *runtime);

    /* Optional. Called before the upper layer closes a module. */
    void (*before_close)(tri_runtime_t *runtime);
};

TRI_INLINE tri_name_t tri_name_of(const opal_proc_t *proc)
{
    return (tri_name_t) proc->proc_name.jobid << 32 | proc->proc_name.vpid;
}

TRI_INLINE uint32_t tri_name_rank(tri_name_t name)
{
    return (uint32_t) name;
}

TRI_INLINE opal_process_name_t tri_name_to_opal(tri_name_t name)
{
    return (opal_process_name_t){.jobid = (opal_jobid_t) (name >> 32), .vpid = tri_name_rank(name)};
}

#endif
