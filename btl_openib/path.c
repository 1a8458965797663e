/* SPDX-License-Identifier: BSD-3-Clause */
#include "path.h"

#include <endian.h>

enum { HOP_LIMIT = 64, RESOLVE_MS = 500 };

/* ---- Our end ---- */

static bool gid_is_of(const union ibv_gid *gid, const tri_ip_t *ip)
{
    union ibv_gid mapped = {.raw = {[10] = 0xff, [11] = 0xff}};

    if (4 == ip->version) {
        memcpy(mapped.raw + 12, ip->bytes, 4);
    } else {
        memcpy(mapped.raw, ip->bytes, sizeof(mapped.raw));
    }
    return 0 == memcmp(gid->raw, mapped.raw, sizeof(mapped.raw));
}

/* RoCE lists an address once for each version. Prefer version 2, which crosses routers. */
int tri_ib_gid_find(const tri_ib_port_t *port)
{
    int found = -1;

    for (int index = 0; index < port->attributes.gid_tbl_len && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;

        if (0 != ibv_query_gid_ex(port->verbs, port->number, (uint32_t) index, &entry, 0)
            || !gid_is_of(&entry.gid, &port->ip)) {
            continue;
        }
        if (IBV_GID_TYPE_ROCE_V2 == entry.gid_type) {
            return index;
        }
        found = index;
    }
    return found;
}

bool tri_ib_gid_is_address(const tri_ib_port_t *port, int index, const tri_ip_t *ip)
{
    union ibv_gid gid;

    return 0 == ibv_query_gid(port->verbs, port->number, index, &gid) && gid_is_of(&gid, ip);
}

/* A table can have gaps, and both a limited and a full key of one partition. */
static void source_read_partitions(const tri_ib_port_t *port, size_t wanted,
                                   tri_ib_source_t *source)
{
    size_t count = 0;
    size_t full = 0;

    memset(source->pkeys, 0, sizeof(source->pkeys));
    for (int index = 0; index < port->attributes.pkey_tbl_len; index++) {
        __be16 entry = 0;

        (void) ibv_query_pkey(port->verbs, port->number, index, &entry);
        const uint16_t pkey = be16toh(entry);
        const size_t place = pkey & TRI_IB_PKEY_FULL ? full : count;
        if (tri_ib_pkeys_match(pkey, 0) || (0 != wanted && !tri_ib_pkeys_match(pkey, wanted))
            || TRI_IB_PARTITIONS_MAX == place) {
            continue;
        }
        count = tri_min(count + 1, TRI_IB_PARTITIONS_MAX);
        for (size_t i = count - 1; i > place; i--) {
            source->pkeys[i] = source->pkeys[i - 1];
            source->pkey_indexes[i] = source->pkey_indexes[i - 1];
        }
        source->pkeys[place] = pkey;
        source->pkey_indexes[place] = (uint16_t) index;
        full += 0 != (pkey & TRI_IB_PKEY_FULL);
    }
}

tri_ib_source_status_t tri_ib_source_read(const tri_ib_port_t *port, int gid_index, size_t pkey,
                                          tri_ib_source_t *source)
{
    tri_ib_source_t found = *source;
    struct ibv_port_attr attributes;

    if (gid_index < 0) {
        gid_index = tri_ib_is_infiniband(port) ? 0 : tri_ib_gid_find(port);
    }
    if (gid_index < 0 || 0 != ibv_query_port(port->verbs, port->number, &attributes)
        || 0 != ibv_query_gid(port->verbs, port->number, gid_index, &found.gid)
        || (0 == found.gid.global.subnet_prefix && 0 == found.gid.global.interface_id)) {
        return TRI_IB_SOURCE_NO_GID;
    }
    source_read_partitions(port, pkey, &found);
    if (0 == found.pkeys[0]) {
        return TRI_IB_SOURCE_NO_PARTITION;
    }
    found.lid = attributes.lid;
    found.gid_index = (uint8_t) gid_index;
    *source = found;
    return TRI_IB_SOURCE_OK;
}

/* A site puts RoCE into its lossless class with default_roce_tos, which only rdmacm reads. So this
 * asks rdmacm for the route to our own address, which sends nothing. */
uint8_t tri_ib_traffic_class(const tri_ib_module_t *module)
{
    const tri_ib_port_t *port = &module->port;
    uint8_t traffic_class = (uint8_t) module->params.traffic_class;
    struct sockaddr_storage own;
    struct rdma_cm_id *id;

    if (0 != traffic_class || tri_ib_is_infiniband(port) || 0 == port->ip.version
        || 0 != rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP)) {
        return traffic_class;
    }
    tri_ip_to_socket(&port->ip, 0, &own);
    if (0 == rdma_resolve_addr(id, (struct sockaddr *) &own, (struct sockaddr *) &own, RESOLVE_MS)
        && 0 == rdma_resolve_route(id, RESOLVE_MS) && id->route.num_paths > 0) {
        traffic_class = id->route.path_rec->traffic_class;
    }
    rdma_destroy_id(id);
    return traffic_class;
}

/* Two limited members of a partition cannot talk. */
int tri_ib_partition_choose(const tri_ib_source_t *source, const uint16_t *pkeys, size_t count)
{
    for (int ours = 0; ours < TRI_IB_PARTITIONS_MAX && 0 != source->pkeys[ours]; ours++) {
        for (size_t theirs = 0; theirs < count; theirs++) {
            if (tri_ib_pkeys_match(source->pkeys[ours], pkeys[theirs])
                && ((source->pkeys[ours] | pkeys[theirs]) & TRI_IB_PKEY_FULL)) {
                return ours;
            }
        }
    }
    return -1;
}

/* ---- Connecting ---- */

int tri_ib_path_init(const tri_ib_module_t *module, struct ibv_qp *handle, uint16_t pkey_index)
{
    const unsigned atomics = tri_device_has_atomics(&module->core) ? IBV_ACCESS_REMOTE_ATOMIC : 0;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .pkey_index = pkey_index,
                                     .port_num = module->port.number,
                                     .qp_access_flags = IBV_ACCESS_REMOTE_READ
                                                        | IBV_ACCESS_REMOTE_WRITE | atomics};

    return ibv_modify_qp(handle, &attributes,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

int tri_ib_path_connect(const tri_ib_module_t *module, struct ibv_qp *handle,
                        const tri_ib_source_t *source, const tri_ib_destination_t *destination)
{
    const tri_ib_port_t *port = &module->port;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = (enum ibv_mtu) tri_min(tri_ib_mtu(module), destination->mtu),
        .rq_psn = destination->receive_psn,
        .sq_psn = destination->send_psn,
        .dest_qp_num = destination->qp_number,
        .ah_attr = {.grh = {.dgid = destination->gid,
                            .sgid_index = source->gid_index,
                            .hop_limit = HOP_LIMIT,
                            .traffic_class = source->traffic_class},
                    .dlid = destination->lid,
                    .sl = (uint8_t) module->params.ib_service_level,
                    .is_global = !tri_ib_is_infiniband(port)
                                 || (port->attributes.flags & IBV_QPF_GRH_REQUIRED)
                                 || module->params.gid_index >= 0,
                    .port_num = port->number},
        .max_rd_atomic = (uint8_t) tri_min(module->max_reads, destination->reads),
        .max_dest_rd_atomic = module->max_reads,
        .min_rnr_timer = TRI_IB_RNR_TIMER,
        .timeout = destination->timeout,
        .retry_cnt = destination->retries,
        .rnr_retry = TRI_IB_RNR_FOREVER};
    const int error = ibv_modify_qp(handle, &attributes,
                                    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN
                                        | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC
                                        | IBV_QP_MIN_RNR_TIMER);

    if (0 != error) {
        return error;
    }
    attributes.qp_state = IBV_QPS_RTS;
    return ibv_modify_qp(handle, &attributes,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT
                             | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}
