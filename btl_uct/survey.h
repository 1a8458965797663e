/* SPDX-License-Identifier: BSD-3-Clause */
/* What UCT offers on this host. */
#ifndef TRI_UCT_SURVEY_H
#define TRI_UCT_SURVEY_H

#include "opal/mca/common/trident/route/ip.h"
#include "opal/mca/common/trident/transport.h"
#include "params.h"

#include <uct/api/uct.h>

#define TRI_UCT_NEEDS_KEYS (UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY)

/* With less in /dev/shm, posix fails to open or is not listed. */
#define TRI_UCT_DEV_SHM_MIN (16 * TRI_MIB)

/* A transport on a device. */
typedef struct tri_uct_resource {
    uct_component_h component;
    char domain[UCT_MD_NAME_MAX];
    char transport[UCT_TL_NAME_MAX];
    char device[UCT_DEVICE_NAME_MAX];
    tri_medium_t medium;
    tri_interface_t interface; /* of IP version 0 if the device has none */
    uint64_t domain_flags;
    size_t key_size;
    bool is_measured;
    uct_iface_attr_t attributes; /* if so */
} tri_uct_resource_t;

typedef struct tri_uct_survey {
    size_t count;
    tri_uct_resource_t *resources; /* for the caller to free */
} tri_uct_survey_t;

/* Whether the UCX in this process is the one that we were built for. Notes an obstacle if not. */
bool tri_uct_library_fits(tri_instance_t *instance);

/* Lists those that move host memory between processes. Opens no interface. */
void tri_uct_survey(tri_instance_t *instance, tri_uct_survey_t *survey);

/* Opens the interface for a moment, to fill in the attributes. Notes an obstacle if it cannot. */
void tri_uct_measure(tri_instance_t *instance, tri_uct_resource_t *resource);

void tri_uct_resource_name(const tri_uct_resource_t *resource, char *name, size_t size);
void tri_uct_note_failure(tri_instance_t *instance, const tri_uct_resource_t *resource,
                          const char *call, const char *cause);

#endif
