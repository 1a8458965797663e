/* SPDX-License-Identifier: BSD-3-Clause */
/* A port's LID, GID and partitions, and connecting a queue pair by them, without rdmacm. */
#ifndef TRI_IB_PATH_H
#define TRI_IB_PATH_H

#include "btl_openib.h"

enum { TRI_IB_PKEY_FULL = 0x8000 };

/* Whether the two are keys of one partition, whatever their membership. */
static inline bool tri_ib_pkeys_match(size_t a, size_t b)
{
    return (a | TRI_IB_PKEY_FULL) == (b | TRI_IB_PKEY_FULL);
}

/* Returns the index of the GID for the port's IP address, or -1. */
int tri_ib_gid_find(const tri_ib_port_t *port);
bool tri_ib_gid_is_address(const tri_ib_port_t *port, int index, const tri_ip_t *ip);

typedef enum tri_ib_source_status {
    TRI_IB_SOURCE_OK,
    TRI_IB_SOURCE_NO_GID,
    TRI_IB_SOURCE_NO_PARTITION,
} tri_ib_source_status_t;

/* The arguments are as the parameters of those names. Sets all but the traffic class, or nothing.
 */
tri_ib_source_status_t tri_ib_source_read(const tri_ib_port_t *port, int gid_index, size_t pkey,
                                          tri_ib_source_t *source);

/* Returns the class that the parameters or the administrator have chosen for the port. */
uint8_t tri_ib_traffic_class(const tri_ib_module_t *module);

/* Returns the place in our list of the first partition in which we can talk to a port that has
 * these keys, or -1. */
int tri_ib_partition_choose(const tri_ib_source_t *source, const uint16_t *pkeys, size_t count);

/* The other end of a path. */
typedef struct tri_ib_destination {
    uint16_t lid;
    union ibv_gid gid;
    uint32_t qp_number;
    uint8_t mtu;
    uint8_t reads;
    uint32_t receive_psn;
    uint32_t send_psn;
    uint8_t timeout; /* as ib_timeout and ib_retry_count */
    uint8_t retries;
} tri_ib_destination_t;

/* These two take a new QP to the state in which it can send. They return 0 or an errno. */
int tri_ib_path_init(const tri_ib_module_t *module, struct ibv_qp *handle, uint16_t pkey_index);
int tri_ib_path_connect(const tri_ib_module_t *module, struct ibv_qp *handle,
                        const tri_ib_source_t *source, const tri_ib_destination_t *destination);

#endif
