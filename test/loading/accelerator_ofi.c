/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes a real provider offer FI_HMEM for the simulated accelerator, and holds its user to the
 * rules of FI_MR_HMEM. A provider that addresses regions by offset is given the view. One on verbs
 * is given the accelerator's address, which accelerator_verbs.c registers. An inject faults.
 */
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "simulated_accelerator.h"

#define REAL(function) ((__typeof__(&(function))) simulated_real("libfabric.so.1", #function))

enum { PIECES_MAX = 8 };

/* Serves as the descriptor too. */
typedef struct region {
    struct fi_ops ops;
    struct fi_ops *real_ops;
    void *real_descriptor;
    allocation_t *allocation;
    const char *base;
    size_t size;
    uint64_t access;
} region_t;

/* A process opens one provider here, so one copy of each table will do. */
static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_mr mr;
    struct fi_ops_rma rma;
} real, ours;

static bool is_on_verbs;

/* ---- Registration ---- */

static int region_close(struct fid *fid)
{
    region_t *region = (region_t *) fid->ops;

    fid->ops = region->real_ops;
    ((struct fid_mr *) fid)->mem_desc = region->real_descriptor;
    if (!is_on_verbs) {
        simulated_unpin(region->allocation);
    }
    free(region);
    return fi_close(fid);
}

static enum fi_hmem_iface expected_interface(void)
{
    if (simulated_setting_is("TEST_ACCELERATOR", "rocm")) {
        return FI_HMEM_ROCR;
    }
    return simulated_setting_is("TEST_ACCELERATOR", "ze") ? FI_HMEM_ZE : FI_HMEM_CUDA;
}

static int shim_regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                        struct fid_mr **mr)
{
    const struct iovec range = attr->mr_iov[0];

    if (!simulated_owns(range.iov_base)) {
        REQUIRE(FI_HMEM_SYSTEM == attr->iface);
        return real.mr.regattr(domain, attr, flags, mr);
    }
    REQUIRE(expected_interface() == attr->iface && SIMULATED_DEVICE == attr->device.cuda);
    REQUIRE(1 == attr->iov_count);

    allocation_t *allocation = simulated_pages(range.iov_base, range.iov_len);
    const void *base = is_on_verbs ? range.iov_base : simulated_view(allocation, range.iov_base);
    int rc = is_on_verbs ? 0 : -simulated_pin(allocation);
    if (0 == rc) {
        rc = real.mr.reg(domain, base, range.iov_len, attr->access, 0, attr->requested_key, flags,
                         mr, attr->context);
    }
    if (0 != rc) {
        return rc;
    }
    region_t *region = malloc(sizeof(*region));
    REQUIRE(NULL != region);
    *region = (region_t){.ops = {.size = sizeof(struct fi_ops), .close = region_close},
                         .real_ops = (*mr)->fid.ops,
                         .real_descriptor = (*mr)->mem_desc,
                         .allocation = allocation,
                         .base = range.iov_base,
                         .size = range.iov_len,
                         .access = attr->access};
    (*mr)->fid.ops = &region->ops;
    (*mr)->mem_desc = region;
    return 0;
}

static int shim_reg(struct fid *domain, const void *base, size_t size, uint64_t access,
                    uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                    void *context)
{
    REQUIRE(!simulated_owns(base));
    return real.mr.reg(domain, base, size, access, offset, key, flags, mr, context);
}

/* ---- Reads and writes ---- */

typedef struct pieces {
    struct iovec iov[PIECES_MAX];
    void *descriptors[PIECES_MAX];
} pieces_t;

/* Returns the pieces as the real provider must see them. */
static pieces_t translate(const struct iovec *iov, void **descriptors, size_t count,
                          uint64_t access)
{
    pieces_t pieces;

    REQUIRE(count <= PIECES_MAX);
    for (size_t i = 0; i < count; i++) {
        const char *base = iov[i].iov_base;

        REQUIRE(simulated_owns(base) == simulated_owns(iov[0].iov_base));
        pieces.iov[i] = iov[i];
        pieces.descriptors[i] = NULL != descriptors ? descriptors[i] : NULL;
        if (!simulated_owns(base)) {
            continue;
        }
        const region_t *region = pieces.descriptors[i];
        REQUIRE(NULL != region && !region->allocation->is_freed && (region->access & access));
        REQUIRE(region->base <= base && base + iov[i].iov_len <= region->base + region->size);
        pieces.descriptors[i] = region->real_descriptor;
        if (!is_on_verbs) {
            pieces.iov[i].iov_base = simulated_view(region->allocation, base);
        }
    }
    return pieces;
}

static ssize_t shim_read(struct fid_ep *ep, void *base, size_t size, void *descriptor,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    const pieces_t pieces = translate(&(struct iovec){base, size}, &descriptor, 1, FI_READ);

    return real.rma.read(ep, pieces.iov[0].iov_base, size, pieces.descriptors[0], peer, address,
                         key, context);
}

static ssize_t shim_write(struct fid_ep *ep, const void *base, size_t size, void *descriptor,
                          fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    const pieces_t pieces = translate(&(struct iovec){(void *) base, size}, &descriptor, 1,
                                      FI_WRITE);

    return real.rma.write(ep, pieces.iov[0].iov_base, size, pieces.descriptors[0], peer, address,
                          key, context);
}

static ssize_t shim_writev(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
                           size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
                           void *context)
{
    pieces_t pieces = translate(iov, descriptors, count, FI_WRITE);

    return real.rma.writev(ep, pieces.iov, pieces.descriptors, count, peer, address, key, context);
}

static ssize_t post_message(struct fid_ep *ep, struct fi_msg_rma message, uint64_t flags,
                            uint64_t access)
{
    pieces_t pieces = translate(message.msg_iov, message.desc, message.iov_count, access);

    REQUIRE(!(flags & FI_INJECT) || !simulated_owns(message.msg_iov[0].iov_base));
    message.msg_iov = pieces.iov;
    message.desc = pieces.descriptors;
    return (FI_READ == access ? real.rma.readmsg : real.rma.writemsg)(ep, &message, flags);
}

static ssize_t shim_readmsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_message(ep, *message, flags, FI_READ);
}

static ssize_t shim_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_message(ep, *message, flags, FI_WRITE);
}

/* ---- Opening ---- */

static struct fi_info *without_hmem(const struct fi_info *info)
{
    struct fi_info *copy = REAL(fi_dupinfo)(info);

    copy->caps &= ~FI_HMEM;
    copy->domain_attr->mr_mode &= ~FI_MR_HMEM;
    return copy;
}

static int shim_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    struct fi_info *plain = without_hmem(info);
    const int rc = real.domain.endpoint(domain, plain, ep, context);

    REQUIRE(info->caps & FI_HMEM);
    REAL(fi_freeinfo)(plain);
    if (0 == rc) {
        ours.rma = real.rma = *(*ep)->rma;
        ours.rma.read = shim_read;
        ours.rma.readmsg = shim_readmsg;
        ours.rma.write = shim_write;
        ours.rma.writev = shim_writev;
        ours.rma.writemsg = shim_writemsg;
        (*ep)->rma = &ours.rma;
    }
    return rc;
}

static int shim_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    if (!(info->caps & FI_HMEM)) {
        return real.fabric.domain(fabric, info, domain, context);
    }
    if (simulated_setting_is("TEST_REGISTERS_BY", "broken-hmem")) {
        return -FI_EOPNOTSUPP;
    }
    struct fi_info *plain = without_hmem(info);
    const int rc = real.fabric.domain(fabric, plain, domain, context);

    REAL(fi_freeinfo)(plain);
    if (0 == rc) {
        is_on_verbs = NULL != strstr(info->fabric_attr->prov_name, "verbs");
        ours.domain = real.domain = *(*domain)->ops;
        ours.domain.endpoint = shim_endpoint;
        (*domain)->ops = &ours.domain;
        ours.mr = real.mr = *(*domain)->mr;
        ours.mr.reg = shim_reg;
        ours.mr.regattr = shim_regattr;
        (*domain)->mr = &ours.mr;
    }
    return rc;
}

static bool offers_hmem(void)
{
    return simulated_setting_is("TEST_REGISTERS_BY", "hmem")
           || simulated_setting_is("TEST_REGISTERS_BY", "broken-hmem");
}

/* A layered provider calls this for its own use. */
EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    static _Thread_local unsigned depth;

    depth++;
    const int rc = REAL(fi_fabric)(attr, fabric, context);
    if (0 == --depth && 0 == rc && offers_hmem()) {
        ours.fabric = real.fabric = *(*fabric)->ops;
        ours.fabric.domain = shim_domain;
        (*fabric)->ops = &ours.fabric;
    }
    return rc;
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **info)
{
    if (NULL == hints || !(hints->caps & FI_HMEM) || !offers_hmem()) {
        return REAL(fi_getinfo)(version, node, service, flags, hints, info);
    }
    if (!(hints->domain_attr->mr_mode & FI_MR_HMEM)) {
        return -FI_ENODATA;
    }
    struct fi_info *plain = without_hmem(hints);
    const int rc = REAL(fi_getinfo)(version, node, service, flags, plain, info);

    REAL(fi_freeinfo)(plain);
    for (struct fi_info *each = 0 == rc ? *info : NULL; NULL != each; each = each->next) {
        each->caps |= FI_HMEM;
        each->domain_attr->mr_mode |= FI_MR_HMEM;
    }
    return rc;
}
