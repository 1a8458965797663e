/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process's identity, and how it finds the others. Under MPI this is the modex (mca/modex.c);
 * programs that run the core without MPI bring their own.
 */
#ifndef TRI_DIRECTORY_H
#define TRI_DIRECTORY_H

#include "compat/ompi.h"
#include "wire.h"

typedef struct tri_directory tri_directory_t;

/* Something that an instance might have used, and does not. */
typedef struct tri_omission {
    const char *component;
    const char *device; /* NULL if it concerns them all */
    const char *cause;
    const char *remedy; /* NULL where nothing is wrong */
} tri_omission_t;

struct tri_directory {
    tri_name_t self;
    uint64_t host_id; /* equal where loopback and shared memory reach */
    const char *hostname;
    unsigned local_rank;
    unsigned local_peers; /* other ranks of the job on this host */
    unsigned job_size;
    bool spans_hosts;
    /* After the error callback, the upper layer ends its requests for that peer itself. */
    bool cancels_for_lost_peers;

    bool (*publish)(tri_directory_t *directory, const void *card, size_t length);

    /* Returns a copy of a process's card for the caller to free, or NULL. */
    void *(*lookup)(tri_directory_t *directory, tri_name_t name, size_t *length);

    /* May return NULL. Called with no lock held. */
    opal_proc_t *(*find_proc)(tri_directory_t *directory, tri_name_t name);

    /* Shows a message to the user. */
    void (*show)(tri_directory_t *directory, const char *message);

    /* Ends the job. Under MPI it does not return. */
    void (*end_job)(tri_directory_t *directory, const char *cause);

    /* Optional. Has a file removed once this process has ended, even if it is killed. */
    void (*remove_later)(tri_directory_t *directory, const char *path);

    /* Optional. Hears of each omission while the modules open. The texts do not last. */
    void (*note)(tri_directory_t *directory, const tri_omission_t *omission);

    /* Optional. The upper layer is about to close a module. */
    void (*leave)(tri_directory_t *directory);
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
