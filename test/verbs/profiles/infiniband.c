/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes Soft-RoCE an InfiniBand port. Each of the lab's links is a fabric with the default prefix,
 * and a guest has the same LID on all of them. A path by LID is turned into one by IP address.
 *
 *   TEST_IB_IPOIB   the ports have their IP addresses; otherwise rdmacm finds none
 *   TEST_IB_PKEYS   each guest's partition keys, such as 0x7fff,0x8001;0xffff
 *   TEST_IB_SWAPPED the second guest lists its devices in reverse
 *   TEST_IB_PORT_DOWN the second guest's port on the first link is down
 */
#include <endian.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "card.h"

#define DEFAULT_PREFIX 0xfe80000000000000ULL
#define CHANGE_AN_ADDRESS \
    "ip address add 192.0.2.1 dev lan1 && ip address del 192.0.2.1/32 dev lan1"

enum {
    FIRST_LID = 0x20,
    LID_CHANGE = 0x100,
    PKEYS = 16,
    FULL_MEMBER = 0x8000,
    HOP_LIMIT = 64,
    PSN_MASK = 0xffffff,
    REAL_GIDS = 16,
};

static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
static struct ibv_context *first_context;

/* The port's RoCE GID for its IPv4 address, 10.LINK.0.GUEST. */
static struct ibv_gid_entry real_gid(struct ibv_context *context)
{
    struct ibv_gid_entry entry;

    for (uint32_t index = 0; index < REAL_GIDS; index++) {
        if (0 == ibv_query_gid_ex(context, 1, index, &entry, 0) && 0xff == entry.gid.raw[11]
            && 10 == entry.gid.raw[12]) {
            return entry;
        }
    }
    card_violation("the port has no address of the lab");
}

static unsigned guest_of(struct ibv_context *context)
{
    return real_gid(context).gid.raw[15];
}

/* ---- LIDs ---- */

static void lid_file(unsigned guest, char *path, size_t size)
{
    const char *scratch = getenv("TEST_SCRATCH");

    snprintf(path, size, "%s/new-lid-%u", NULL != scratch ? scratch : "/nonexistent", guest);
}

static uint16_t lid_of(unsigned guest)
{
    char path[512];

    lid_file(guest, path, sizeof(path));
    return (uint16_t) (FIRST_LID + guest + (0 == access(path, F_OK) ? LID_CHANGE : 0));
}

/* The subnet manager gives this guest another LID. Only the kernel can raise an event, which it
 * does for a change of address. */
EXPORTED void card_change_lid(void);

void card_change_lid(void)
{
    char path[512];

    lid_file(guest_of(first_context), path, sizeof(path));
    FILE *file = fopen(path, "w");
    if (NULL == file || 0 != fclose(file)
        || 0 != system(CHANGE_AN_ADDRESS)) { // NOLINT(cert-env33-c)
        card_violation("the change of LID could not be made");
    }
}

EXPORTED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    const int error = REAL(ibv_get_async_event)(context, event);

    if (0 == error && card()->is_infiniband && IBV_EVENT_GID_CHANGE == event->event_type) {
        event->event_type = IBV_EVENT_LID_CHANGE;
    }
    return error;
}

/* ---- The port ---- */

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port,
                      size_t size)
{
    const int error = real_query_port(context, number, port, size);

    port->link_layer = IBV_LINK_LAYER_INFINIBAND;
    port->lid = lid_of(guest_of(context));
    port->sm_lid = 1;
    port->gid_tbl_len = 1;
    port->pkey_tbl_len = PKEYS;
    port->flags = 0;
    if (NULL != getenv("TEST_IB_PORT_DOWN") && 2 == guest_of(context)
        && 1 == real_gid(context).gid.raw[13]) {
        port->state = IBV_PORT_DOWN;
    }
    return error;
}

void card_become_infiniband(struct ibv_context *context)
{
    real_query_port = verbs_get_ctx(context)->query_port;
    verbs_get_ctx(context)->query_port = query_port;
    if (NULL == first_context) {
        first_context = context;
    }
}

/* The GUID is the IPv4 address. */
EXPORTED int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
                           union ibv_gid *gid)
{
    if (!card()->is_infiniband) {
        return REAL(ibv_query_gid)(context, port_num, index, gid);
    }
    *gid = real_gid(context).gid;
    gid->global.subnet_prefix = htobe64(DEFAULT_PREFIX);
    return 0 == index ? 0 : -1;
}

static uint16_t pkey_at(unsigned guest, int index)
{
    const char *text = getenv("TEST_IB_PKEYS");

    if (NULL == text) {
        return 0 == index ? 0xffff : 0;
    }
    text = 1 == guest ? text : strchr(text, ';') + 1;
    for (; index > 0; index--) {
        text += strcspn(text, ",;");
        if (',' != *text++) {
            return 0;
        }
    }
    return (uint16_t) strtoul(text, NULL, 0);
}

EXPORTED int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (!card()->is_infiniband) {
        return REAL(ibv_query_pkey)(context, port_num, index, pkey);
    }
    *pkey = htobe16(pkey_at(guest_of(context), index));
    return 0;
}

/* ---- Paths ---- */

static bool guest_accepts(unsigned guest, uint16_t pkey)
{
    for (int index = 0; index < PKEYS; index++) {
        const uint16_t own = pkey_at(guest, index);

        if ((own | FULL_MEMBER) == (pkey | FULL_MEMBER) && ((own | pkey) & FULL_MEMBER)) {
            return true;
        }
    }
    return false;
}

/* A limited member may try to reach itself, and fails. */
static int translate_path(struct ibv_qp *qp, struct ibv_ah_attr *path)
{
    const struct ibv_gid_entry own = real_gid(qp->context);
    const unsigned guest = (path->dlid - FIRST_LID) % LID_CHANGE;

    if (path->dlid != lid_of(guest)) {
        card_violation("a path leads to a LID that no port has");
    }
    if (!guest_accepts(guest, card_qp_of(qp)->pkey)) {
        if (guest != own.gid.raw[15]) {
            card_violation("a path is in a partition in which its two ports cannot talk");
        }
        return EHOSTUNREACH;
    }
    path->is_global = 1;
    path->grh = (struct ibv_global_route){
        .dgid = own.gid, .sgid_index = (uint8_t) own.gid_index, .hop_limit = HOP_LIMIT};
    path->grh.dgid.raw[15] = (uint8_t) guest;
    return 0;
}

/* Soft-RoCE has one partition. Here each has sequence numbers of its own, so that two queue pairs
 * in different ones cannot talk. rdmacm's paths are by IP address already. */
EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct ibv_qp_attr real = *attr;
    card_qp_t *own = card_qp_of(qp);

    if (!card()->is_infiniband) {
        return REAL(ibv_modify_qp)(qp, attr, attr_mask);
    }
    if (attr_mask & IBV_QP_PKEY_INDEX) {
        own->pkey = pkey_at(guest_of(qp->context), attr->pkey_index);
        real.pkey_index = 0;
    }
    const uint32_t offset = (uint32_t) (own->pkey & ~FULL_MEMBER) << 8;
    real.rq_psn = (real.rq_psn + offset) & PSN_MASK;
    real.sq_psn = (real.sq_psn + offset) & PSN_MASK;

    const bool is_by_lid = (attr_mask & IBV_QP_AV)
                           && 0 != real.ah_attr.grh.dgid.global.subnet_prefix;
    const int error = is_by_lid ? translate_path(qp, &real.ah_attr) : 0;
    return 0 != error ? error : REAL(ibv_modify_qp)(qp, &real, attr_mask);
}

EXPORTED int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    if (card()->is_infiniband && NULL == getenv("TEST_IB_IPOIB")) {
        errno = ENODEV;
        return -1;
    }
    return REAL_CM(rdma_bind_addr)(id, addr);
}

EXPORTED int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
                               struct sockaddr *dst_addr, int timeout_ms)
{
    if (AF_IB != dst_addr->sa_family) {
        return REAL_CM(rdma_resolve_addr)(id, src_addr, dst_addr, timeout_ms);
    }
    memcpy(&id->route.addr.src_storage, src_addr, sizeof(struct sockaddr_ib));
    memcpy(&id->route.addr.dst_storage, dst_addr, sizeof(struct sockaddr_ib));
    return 0;
}

/* The subnet administrator has a path to each port on the same link. core/sa_query.c gives EINVAL
 * for an answer without one. */
EXPORTED int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    const struct sockaddr_ib *from = (const struct sockaddr_ib *) &id->route.addr.src_storage;
    const struct sockaddr_ib *to = (const struct sockaddr_ib *) &id->route.addr.dst_storage;

    if (AF_IB != to->sib_family) {
        return REAL_CM(rdma_resolve_route)(id, timeout_ms);
    }
    errno = EINVAL;
    return from->sib_addr.sib_raw[13] == to->sib_addr.sib_raw[13] ? 0 : -1;
}

EXPORTED struct ibv_context **rdma_get_devices(int *num_devices)
{
    struct ibv_context **devices = REAL_CM(rdma_get_devices)(num_devices);

    if (NULL != getenv("TEST_IB_SWAPPED") && 2 == *num_devices && 2 == guest_of(devices[0])) {
        struct ibv_context *first = devices[0];

        devices[0] = devices[1];
        devices[1] = first;
    }
    return devices;
}
