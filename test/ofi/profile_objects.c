/* SPDX-License-Identifier: BSD-3-Clause */
/* A profile's rules for opening domains, queues, endpoints and regions. */
#include <rdma/fi_errno.h>
#include <stdatomic.h>

#include "profile.h"

enum { EVENT_CODE = 4103 };

/* One provider carries all of a profile's objects, so one copy of each table will do. */
static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_mr mr;
    struct fi_ops_eq eq;
} real, ours;

/* ---- Regions ---- */

static int region_bind(struct fid *fid, struct fid *to, __attribute__((unused)) uint64_t flags)
{
    region_t *region = (region_t *) fid->ops;

    if (FI_CLASS_EP != to->fclass || !endpoint_of(to)->is_enabled) {
        return -FI_EINVAL;
    }
    region->endpoint = endpoint_of(to);
    region->endpoint->regions++;
    return 0;
}

static void region_enable(struct fid_mr *mr)
{
    region_t *region = (region_t *) mr->fid.ops;

    region->is_enabled = true;
    mr->key = region->key;
}

static int region_control(struct fid *fid, int command, __attribute__((unused)) void *argument)
{
    if (FI_ENABLE != command || NULL == ((region_t *) fid->ops)->endpoint) {
        return -FI_EINVAL;
    }
    region_enable((struct fid_mr *) fid);
    return 0;
}

static int region_close(struct fid *fid)
{
    region_t *region = (region_t *) fid->ops;

    if (NULL != region->endpoint) {
        region->endpoint->regions--;
    }
    fid->ops = region->real_ops;
    ((struct fid_mr *) fid)->key = region->key;
    free(region);
    return fi_close(fid);
}

/* The carrier takes offsets. In a region that starts at 0, those are virtual addresses. */
static int domain_reg(struct fid *domain, const void *base, size_t size, uint64_t access,
                      uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                      void *context)
{
    static _Atomic uint32_t next_key = 1000;
    const int mode = profile()->mr_mode;
    const uintptr_t before = mode & FI_MR_VIRT_ADDR ? (uintptr_t) base : 0;

    key = mode & FI_MR_PROV_KEY ? next_key++ : key;
    const int rc = real.mr.reg(domain, 0 != before ? NULL : base, before + size, access, offset,
                               key, flags, mr, context);
    if (0 != rc) {
        return rc;
    }
    region_t *region = malloc(sizeof(*region));
    REQUIRE(NULL != region, "out of memory");
    *region = (region_t){.ops = {sizeof(struct fi_ops), region_close, region_bind, region_control},
                         .real_ops = (*mr)->fid.ops,
                         .base = base,
                         .size = size,
                         .access = access,
                         .key = key};
    (*mr)->fid.ops = &region->ops;
    (*mr)->mem_desc = region;
    (*mr)->key = FI_KEY_NOTAVAIL;
    if (!(mode & FI_MR_ENDPOINT)) {
        region_enable(*mr);
    }
    return 0;
}

static int domain_regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                          struct fid_mr **mr)
{
    if (1 != attr->iov_count || FI_HMEM_SYSTEM != attr->iface) {
        return -FI_EINVAL;
    }
    return domain_reg(domain, attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access,
                      attr->offset, attr->requested_key, flags, mr, attr->context);
}

/* ---- Endpoints ---- */

static int endpoint_setopt(fid_t fid, int level, int name, const void *value, size_t length)
{
    const endpoint_t *endpoint = endpoint_of(fid);
    const profile_t *row = profile();

    if (FI_OPT_MIN_MULTI_RECV == name) {
        REQUIRE(!row->mishandles_multi_recv || endpoint->is_enabled,
                "setting the multi-receive threshold before fi_enable follows a null pointer");
        REQUIRE(!row->reads_options_at_enable || !endpoint->is_enabled,
                "a multi-receive threshold that is set after fi_enable has no effect");
        if (0 != row->max_threshold && *(const size_t *) value > row->max_threshold) {
            return -FI_EINVAL;
        }
    }
    return endpoint->real.ops->setopt(fid, level, name, value, length);
}

static int endpoint_bind(struct fid *fid, struct fid *to, uint64_t flags)
{
    if (FI_CLASS_EQ == to->fclass) {
        endpoint_of(fid)->has_event_queue = true;
        return 0;
    }
    return endpoint_of(fid)->real.fid.ops->bind(fid, to, flags);
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    endpoint_of(fid)->is_enabled |= FI_ENABLE == command;
    return endpoint_of(fid)->real.fid.ops->control(fid, command, argument);
}

static int endpoint_close(struct fid *fid)
{
    endpoint_t *endpoint = endpoint_of(fid);

    if (endpoint->regions > 0) {
        return -FI_EBUSY;
    }
    const int rc = endpoint->real.fid.ops->close(fid);
    free(endpoint);
    return rc;
}

static int domain_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                           void *context)
{
    const int rc = real.domain.endpoint(domain, profile_carrier(), opened, context);

    if (0 != rc) {
        return rc;
    }
    struct fid_ep *ep = *opened;
    endpoint_t *endpoint = malloc(sizeof(*endpoint));
    REQUIRE(NULL != endpoint, "out of memory");
    *endpoint = (endpoint_t){
        .ops = {sizeof(struct fi_ops), endpoint_close, endpoint_bind, endpoint_control},
        .options = *ep->ops,
        .real = *ep,
        .default_flags = info->tx_attr->op_flags,
        .mr_mode = info->domain_attr->mr_mode};
    endpoint->options.setopt = endpoint_setopt;
    profile_watch_posts(endpoint);
    ep->fid.ops = &endpoint->ops;
    ep->ops = &endpoint->options;
    ep->msg = &endpoint->msg;
    ep->rma = &endpoint->rma;
    ep->atomic = &endpoint->atomic;
    return 0;
}

/* ---- Queues ---- */

static int domain_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                          void *context)
{
    REQUIRE(0 == attr->size || attr->size >= profile()->default_cq_size,
            "an incast overflows a hardware event queue that is smaller than the default");
    if (FI_WAIT_FD == attr->wait_obj && profile()->has_no_wait_descriptor) {
        return -FI_ENOSYS;
    }
    return real.domain.cq_open(domain, attr, cq, context);
}

static atomic_bool has_event;

void profile_raise_event(const endpoint_t *endpoint)
{
    REQUIRE(endpoint->has_event_queue, "an error with no event queue to take it ends the process");
    has_event = true;
}

static ssize_t eq_readerr(struct fid_eq *eq, struct fi_eq_err_entry *error, uint64_t flags)
{
    if (!atomic_exchange(&has_event, false)) {
        return real.eq.readerr(eq, error, flags);
    }
    *error = (struct fi_eq_err_entry){.err = FI_EIO, .prov_errno = EVENT_CODE};
    return sizeof(*error);
}

static const char *eq_strerror(__attribute__((unused)) struct fid_eq *eq, int code,
                               __attribute__((unused)) const void *data,
                               __attribute__((unused)) char *buffer,
                               __attribute__((unused)) size_t length)
{
    return EVENT_CODE == code ? "the handshake could not be posted" : "unknown";
}

static int fabric_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                          void *context)
{
    const int rc = real.fabric.eq_open(fabric, attr, eq, context);

    if (0 == rc && NULL == real.eq.readerr) {
        ours.eq = real.eq = *(*eq)->ops;
        ours.eq.readerr = eq_readerr;
        ours.eq.strerror = eq_strerror;
    }
    if (0 == rc) {
        (*eq)->ops = &ours.eq;
    }
    return rc;
}

/* ---- Domains ---- */

static int fabric_domain(struct fid_fabric *fabric, struct fi_info *info,
                         struct fid_domain **domain, void *context)
{
    const char *broken = getenv("TEST_BROKEN_CARD");

    if (NULL != broken && 0 == strcmp(broken, info->domain_attr->name)) {
        return -FI_EIO;
    }
    const int rc = real.fabric.domain(fabric, profile_carrier(), domain, context);

    if (0 != rc) {
        return rc;
    }
    ours.domain = real.domain = *(*domain)->ops;
    ours.domain.endpoint = domain_endpoint;
    ours.domain.cq_open = domain_cq_open;
    (*domain)->ops = &ours.domain;
    ours.mr = real.mr = *(*domain)->mr;
    ours.mr.reg = domain_reg;
    ours.mr.regattr = domain_regattr;
    (*domain)->mr = &ours.mr;
    return 0;
}

void profile_watch_fabric(struct fid_fabric *fabric)
{
    ours.fabric = real.fabric = *fabric->ops;
    ours.fabric.domain = fabric_domain;
    ours.fabric.eq_open = fabric_eq_open;
    fabric->ops = &ours.fabric;
}
