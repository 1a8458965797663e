/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Tells apart InfiniBand fabrics that were left at the default subnet prefix.
 *
 * Nothing that a user may read names a port's fabric. But its subnet administrator knows a path
 * only to the ports of that fabric, and rdmacm can ask for one by GID. A host asks once about each
 * of its own ports. Only if they are on several fabrics, or a peer's are, does it ask about the
 * peer's.
 */
#include <endian.h>
#include <infiniband/ib.h>

#include "path.h"

#define DEFAULT_PREFIX UINT64_C(0xfe80000000000000)

enum { QUERY_MS = 1000, PEER_QUERIES = 10 };

typedef enum answer { HAS_PATH, HAS_NO_PATH, NO_ANSWER } answer_t;

/* What a module has learned of one remote port. */
typedef struct known_port {
    tri_map_node_t node; /* by its GUID */
    bool is_reached;
} known_port_t;

static struct sockaddr_ib socket_address(const union ibv_gid *gid, uint16_t pkey)
{
    struct sockaddr_ib address = {.sib_family = AF_IB,
                                  .sib_pkey = htobe16(pkey),
                                  .sib_sid = htobe64(RDMA_IB_IP_PS_TCP),
                                  .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};

    memcpy(&address.sib_addr, gid->raw, sizeof(gid->raw));
    return address;
}

/* The kernel gives EINVAL for an answer without a record. */
static answer_t query_path(const union ibv_gid *from, const union ibv_gid *to, uint16_t pkey)
{
    struct sockaddr_ib source = socket_address(from, pkey);
    struct sockaddr_ib destination = socket_address(to, pkey);
    answer_t answer = NO_ANSWER;
    struct rdma_cm_id *id;

    if (0 != rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP)) {
        return NO_ANSWER;
    }
    if (0
        != rdma_resolve_addr(id, (struct sockaddr *) &source, (struct sockaddr *) &destination,
                             QUERY_MS)) {
        goto destroy_id;
    }
    if (0 == rdma_resolve_route(id, QUERY_MS)) {
        answer = HAS_PATH;
    } else if (EINVAL == errno) {
        answer = HAS_NO_PATH;
    }

destroy_id:
    rdma_destroy_id(id);
    return answer;
}

/* EINVAL may also mean that such queries do not work here. The path to ourselves would then fail.
 */
static answer_t ask(const tri_ib_source_t *source, const union ibv_gid *to, uint16_t pkey)
{
    const answer_t answer = query_path(&source->gid, to, pkey);

    if (HAS_NO_PATH == answer && HAS_PATH != query_path(&source->gid, &source->gid, pkey)) {
        return NO_ANSWER;
    }
    return answer;
}

static bool has_default_prefix(const tri_ib_port_t *port)
{
    return tri_ib_is_infiniband(port)
           && htobe64(DEFAULT_PREFIX) == port->source.gid.global.subnet_prefix;
}

static answer_t ask_about_own(const tri_ib_port_t *from, const tri_ib_port_t *to)
{
    if (from->attributes.sm_lid != to->attributes.sm_lid) {
        return HAS_NO_PATH;
    }
    return ask(&from->source, &to->source.gid, from->source.pkeys[0]);
}

void tri_ib_fabrics_number(tri_ib_port_t *ports, size_t count)
{
    const tri_ib_port_t *firsts[TRI_MAX_MODULES]; /* of each fabric */
    size_t fabrics = 0;
    answer_t answer = HAS_PATH;

    for (tri_ib_port_t *port = ports; port < ports + count && NO_ANSWER != answer; port++) {
        if (!has_default_prefix(port)) {
            continue;
        }
        answer = HAS_NO_PATH;
        for (size_t i = 0; i < fabrics && HAS_NO_PATH == answer; i++) {
            answer = ask_about_own(firsts[i], port);
            port->fabric = (uint8_t) i;
        }
        if (HAS_NO_PATH == answer && fabrics < tri_count_of(firsts)) {
            port->fabric = (uint8_t) fabrics;
            firsts[fabrics++] = port;
        }
    }
    for (tri_ib_port_t *port = ports; port < ports + count; port++) {
        port->shares_prefix = fabrics > 1 && has_default_prefix(port);
    }
}

/* The peer asks too, and both must choose the same rails. So this tries hard to get an answer. */
static bool ask_about_peer(const tri_ib_source_t *source, const tri_ib_address_t *peer)
{
    const int partition = tri_ib_partition_choose(source, peer->pkeys, tri_count_of(peer->pkeys));
    answer_t answer = NO_ANSWER;
    union ibv_gid gid;

    memcpy(gid.raw, peer->gid, sizeof(gid.raw));
    for (int i = 0; partition >= 0 && NO_ANSWER == answer && i < PEER_QUERIES; i++) {
        answer = ask(source, &gid, source->pkeys[partition]);
    }
    return HAS_NO_PATH != answer;
}

tri_reach_t tri_ib_reach(const tri_device_t *core, const void *address, size_t length)
{
    const tri_ib_module_t *module = (const tri_ib_module_t *) core;
    tri_ib_known_ports_t *known = module->known_ports;
    const tri_ib_address_t *peer = address;
    uint64_t guid;

    if (sizeof(*peer) != length || !(module->port.shares_prefix || peer->shares_prefix)) {
        return TRI_REACH_ALL;
    }
    memcpy(&guid, peer->gid + sizeof(guid), sizeof(guid));

    pthread_mutex_lock(&known->lock);
    tri_map_node_t *node = tri_map_find(&known->by_guid, guid);
    const bool is_reached = NULL != node ? tri_container_of(node, known_port_t, node)->is_reached
                                         : ask_about_peer(&module->port.source, peer);
    known_port_t *port = NULL == node ? malloc(sizeof(*port)) : NULL;
    if (NULL != port) {
        port->is_reached = is_reached;
        tri_map_insert(&known->by_guid, &port->node, guid);
    }
    pthread_mutex_unlock(&known->lock);
    return is_reached ? TRI_REACH_ALL : TRI_REACH_NONE;
}

tri_ib_known_ports_t *tri_ib_known_ports_create(void)
{
    tri_ib_known_ports_t *known = calloc(1, sizeof(*known));

    if (NULL != known) {
        pthread_mutex_init(&known->lock, NULL);
    }
    return known;
}

static void forget_port(tri_map_node_t *node, TRI_UNUSED void *argument)
{
    free(tri_container_of(node, known_port_t, node));
}

void tri_ib_known_ports_destroy(tri_ib_known_ports_t *known)
{
    if (NULL != known) {
        tri_map_clear(&known->by_guid, forget_port, NULL);
        pthread_mutex_destroy(&known->lock);
        free(known);
    }
}
