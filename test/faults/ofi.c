/* SPDX-License-Identifier: BSD-3-Clause */
/* libfabric's set-up calls. Most go through an object's tables, which are swapped for copies. */
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>
#include <string.h>

#include "fault.h"

#define LIBRARY "libfabric.so.1"

enum { TABLES_MAX = 128 };

typedef struct table {
    void *ours[32];
    const void *real;
} table_t;

/* Every table starts with its size. */
static void *copy_of(const void *real)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static table_t tables[TABLES_MAX];
    table_t *table = tables;

    pthread_mutex_lock(&lock);
    while (NULL != table->real && real != table->real && real != table) {
        table++;
    }
    if (NULL == table->real) {
        table->real = real;
        memcpy(table->ours, real, *(const size_t *) real);
    }
    pthread_mutex_unlock(&lock);
    return table;
}

#define SWAP(table, member, function) (((table) = copy_of(table))->member = (function))
#define REAL(table) ((__typeof__(table)) ((const table_t *) (table))->real)

#define STEP(name, parameters, call)                               \
    static int name parameters                                     \
    {                                                              \
        return fault_strikes(#name, CALLER) ? -FI_ENOMEM : (call); \
    }

/* `watch` is given the object that was made. */
#define MAKES(name, parameters, call, made, watch)                         \
    static int name parameters                                             \
    {                                                                      \
        const int rc = fault_strikes(#name, CALLER) ? -FI_ENOMEM : (call); \
        if (0 == rc && fault_acquired(#name, CALLER, made)) {              \
            watch(made);                                                   \
        }                                                                  \
        return rc;                                                         \
    }

STEP(ep_bind, (struct fid * fid, struct fid *to, uint64_t flags),
     REAL(fid->ops)->bind(fid, to, flags))
STEP(ep_control, (struct fid * fid, int command, void *argument),
     REAL(fid->ops)->control(fid, command, argument))
STEP(ep_getname, (fid_t fid, void *address, size_t *length),
     REAL(((struct fid_ep *) fid)->cm)->getname(fid, address, length))
STEP(ep_setopt, (fid_t fid, int level, int name, const void *value, size_t length),
     REAL(((struct fid_ep *) fid)->ops)->setopt(fid, level, name, value, length))
STEP(av_insert,
     (struct fid_av * av, const void *addresses, size_t count, fi_addr_t *peers, uint64_t flags,
      void *context),
     REAL(av->ops)->insert(av, addresses, count, peers, flags, context))

static void watch_nothing(__attribute__((unused)) void *object)
{
}

static void watch_av(struct fid_av *av)
{
    SWAP(av->ops, insert, av_insert);
}

static void watch_endpoint(struct fid_ep *ep)
{
    SWAP(ep->fid.ops, bind, ep_bind);
    SWAP(ep->fid.ops, control, ep_control);
    SWAP(ep->ops, setopt, ep_setopt);
    if (NULL != ep->cm) {
        SWAP(ep->cm, getname, ep_getname);
    }
}

MAKES(tx_context,
      (struct fid_ep * ep, int index, struct fi_tx_attr *attr, struct fid_ep **tx, void *context),
      REAL(ep->ops)->tx_ctx(ep, index, attr, tx, context), *tx, watch_endpoint)
MAKES(rx_context,
      (struct fid_ep * ep, int index, struct fi_rx_attr *attr, struct fid_ep **rx, void *context),
      REAL(ep->ops)->rx_ctx(ep, index, attr, rx, context), *rx, watch_endpoint)

static void watch_scalable(struct fid_ep *ep)
{
    watch_endpoint(ep);
    SWAP(ep->ops, tx_ctx, tx_context);
    SWAP(ep->ops, rx_ctx, rx_context);
}

#define DOMAIN_MAKES(member, attributes, object, watch)                                 \
    MAKES(domain_##member,                                                              \
          (struct fid_domain * domain, struct attributes * attr, struct object * *made, \
           void *context),                                                              \
          REAL(domain->ops)->member(domain, attr, made, context), *made, watch)

DOMAIN_MAKES(av_open, fi_av_attr, fid_av, watch_av)
DOMAIN_MAKES(cq_open, fi_cq_attr, fid_cq, watch_nothing)
DOMAIN_MAKES(endpoint, fi_info, fid_ep, watch_endpoint)
DOMAIN_MAKES(scalable_ep, fi_info, fid_ep, watch_scalable)
DOMAIN_MAKES(stx_ctx, fi_tx_attr, fid_stx, watch_nothing)
DOMAIN_MAKES(srx_ctx, fi_rx_attr, fid_ep, watch_nothing)
MAKES(mr_reg,
      (struct fid * fid, const void *base, size_t size, uint64_t access, uint64_t offset,
       uint64_t key, uint64_t flags, struct fid_mr **mr, void *context),
      REAL(((struct fid_domain *) fid)->mr)
          ->reg(fid, base, size, access, offset, key, flags, mr, context),
      *mr, watch_nothing)

static void watch_domain(struct fid_domain *domain)
{
    SWAP(domain->ops, av_open, domain_av_open);
    SWAP(domain->ops, cq_open, domain_cq_open);
    SWAP(domain->ops, endpoint, domain_endpoint);
    SWAP(domain->ops, scalable_ep, domain_scalable_ep);
    SWAP(domain->ops, stx_ctx, domain_stx_ctx);
    SWAP(domain->ops, srx_ctx, domain_srx_ctx);
    SWAP(domain->mr, reg, mr_reg);
}

MAKES(fabric_domain,
      (struct fid_fabric * fabric, struct fi_info *info, struct fid_domain **domain, void *context),
      REAL(fabric->ops)->domain(fabric, info, domain, context), *domain, watch_domain)

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    const __typeof__(&fi_fabric) real = (__typeof__(&fi_fabric)) fault_find_real(LIBRARY,
                                                                                 "fi_fabric");
    const int rc = fault_strikes("fi_fabric", CALLER) ? -FI_ENOMEM : real(attr, fabric, context);

    if (0 == rc && fault_acquired("fi_fabric", CALLER, *fabric)) {
        SWAP((*fabric)->ops, domain, fabric_domain);
    }
    return rc;
}

FALLIBLE(int, fi_getinfo,
         (uint32_t version, const char *node, const char *service, uint64_t flags,
          const struct fi_info *hints, struct fi_info **info),
         (version, node, service, flags, hints, info), -FI_ENOMEM, 0 == result ? *info : NULL)
FALLIBLE(struct fi_info *, fi_dupinfo, (const struct fi_info *info), (info), NULL, result)
