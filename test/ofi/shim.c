/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded between btl_ofi and a real provider. It counts calls, and TEST_SHIM, a list of these
 * words, makes the provider stricter or poorer than it is:
 *
 *   strict       demands local, endpoint-bound, provider-keyed registration and FI_CONTEXT2
 *   no-rma, no-delivery, no-inject, no-multi-recv, one-iov, small-messages
 *   again        refuses one post in ten, receives included
 *   broken-send  fails the first fi_sendmsg, and aborts at a second
 *   bad-completion  reports the end of each fi_sendmsg as an error
 *   no-endpoint  fails fi_endpoint
 *   two-endpoints  fails it from the third call on
 *   four-queues  has room for four completion queues in a domain
 *   no-device    offers no provider
 *   crash-on-query, hang-on-query  in fi_getinfo
 */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define STRICT_MR (FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
#define REQUIRE(condition) ((condition) ? (void) 0 : violation(#condition))

/* Serves as the descriptor too. */
typedef struct region {
    struct fi_ops ops;
    struct fi_ops *real_ops;
    const char *base;
    size_t size;
    uint64_t access;
    bool bound;
    bool enabled;
} region_t;

/* A process opens one provider here, so one copy of each table will do. */
static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_cq cq;
    struct fi_ops_mr mr;
    struct fi_ops_msg msg;
    struct fi_ops_rma rma;
} real, ours;

static struct {
    const char *name;
    unsigned count;
} calls[16];

EXPORTED unsigned shim_calls(const char *name);

static bool has(const char *word)
{
    const char *words = getenv("TEST_SHIM");
    return NULL != words && NULL != strstr(words, word);
}

static void violation(const char *rule)
{
    fprintf(stderr, "shim: the provider's rule was broken: %s\n", rule);
    abort();
}

static unsigned *tally(const char *name)
{
    size_t i = 0;
    while (NULL != calls[i].name && 0 != strcmp(calls[i].name, name)) {
        i++;
    }
    calls[i].name = name;
    return &calls[i].count;
}

unsigned shim_calls(const char *name)
{
    return *tally(name);
}

static ssize_t counted(const char *name, ssize_t rc)
{
    *tally(name) += 0 == rc;
    return rc;
}

static bool refuses(void)
{
    static unsigned posts;
    return has("again") && 0 == ++posts % 10;
}

static void check_buffers(const struct iovec *iov, void **descriptors, size_t count,
                          uint64_t access, void *context)
{
    REQUIRE(count <= 1 || !has("one-iov"));
    for (size_t i = 0; has("strict") && i < count; i++) {
        const region_t *region = NULL != descriptors ? descriptors[i] : NULL;
        const char *base = iov[i].iov_base;

        REQUIRE(NULL != region && region->enabled && (region->access & access));
        REQUIRE(base >= region->base && base + iov[i].iov_len <= region->base + region->size);
    }
    if (has("strict")) {
        REQUIRE(NULL != context);
        memset(context, 0xa5, sizeof(struct fi_context2));
    }
}

/* The real provider has never seen our descriptors. */
static void **real_descriptors(void **descriptors)
{
    return has("strict") ? NULL : descriptors;
}

static ssize_t shim_recvmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    struct fi_msg copy = *message;

    REQUIRE(!(flags & FI_MULTI_RECV) || !has("no-multi-recv"));
    check_buffers(message->msg_iov, message->desc, message->iov_count, FI_RECV, message->context);
    copy.desc = real_descriptors(copy.desc);
    return refuses() ? -FI_EAGAIN
                     : counted(flags & FI_MULTI_RECV ? "multi-receive" : "receive",
                               real.msg.recvmsg(ep, &copy, flags));
}

static ssize_t shim_sendmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    struct fi_msg copy = *message;

    REQUIRE(message->msg_iov->iov_len <= 8192 || !has("small-messages"));
    check_buffers(message->msg_iov, message->desc, message->iov_count, FI_SEND, message->context);
    copy.desc = real_descriptors(copy.desc);
    if (has("broken-send")) {
        REQUIRE(++*tally("broken send") == 1);
        return -FI_EINVAL;
    }
    return refuses() ? -FI_EAGAIN
                     : counted(copy.iov_count > 1 ? "gathered send" : "send",
                               real.msg.sendmsg(ep, &copy, flags));
}

static ssize_t shim_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t peer)
{
    REQUIRE(!has("no-inject"));
    return refuses() ? -FI_EAGAIN : counted("inject", real.msg.inject(ep, data, size, peer));
}

static ssize_t shim_read(struct fid_ep *ep, void *data, size_t size, void *descriptor,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    REQUIRE(!has("no-rma") && (size <= 8192 || !has("small-messages")));
    check_buffers(&(struct iovec){data, size}, &descriptor, 1, FI_READ, context);
    descriptor = has("strict") ? NULL : descriptor;
    return refuses() ? -FI_EAGAIN
                     : counted("read", real.rma.read(ep, data, size, descriptor, peer, address, key,
                                                     context));
}

static ssize_t shim_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    struct fi_msg_rma copy = *message;

    REQUIRE(!has("no-rma") && !has("no-delivery") && (flags & FI_DELIVERY_COMPLETE));
    check_buffers(message->msg_iov, message->desc, message->iov_count, FI_WRITE, message->context);
    copy.desc = real_descriptors(copy.desc);
    return refuses() ? -FI_EAGAIN : counted("write", real.rma.writemsg(ep, &copy, flags));
}

static ssize_t shim_inject_write(struct fid_ep *ep, const void *data, size_t size, fi_addr_t peer,
                                 uint64_t address, uint64_t key)
{
    REQUIRE(!has("no-inject"));
    return refuses() ? -FI_EAGAIN
                     : counted("inject_write", real.rma.inject(ep, data, size, peer, address, key));
}

static int region_bind(struct fid *fid, struct fid *to, __attribute__((unused)) uint64_t flags)
{
    REQUIRE(FI_CLASS_EP == to->fclass);
    ((region_t *) fid->ops)->bound = true;
    return 0;
}

/* Before this, the region has neither key nor descriptor. */
static int region_control(struct fid *fid, int command, __attribute__((unused)) void *argument)
{
    region_t *region = (region_t *) fid->ops;

    REQUIRE(FI_ENABLE == command && region->bound);
    region->enabled = true;
    ((struct fid_mr *) fid)->mem_desc = region;
    return 0;
}

static int region_close(struct fid *fid)
{
    region_t *region = (region_t *) fid->ops;

    fid->ops = region->real_ops;
    free(region);
    return fi_close(fid);
}

static int shim_reg(struct fid *domain, const void *base, size_t size, uint64_t access,
                    uint64_t offset, __attribute__((unused)) uint64_t key, uint64_t flags,
                    struct fid_mr **mr, void *context)
{
    static uint64_t next_key = 1000;
    region_t *region = calloc(1, sizeof(*region));

    REQUIRE(NULL != region);
    const int rc = real.mr.reg(domain, base, size, access, offset, next_key++, flags, mr, context);
    REQUIRE(0 == rc);
    *region = (region_t){{sizeof(struct fi_ops), region_close, region_bind, region_control},
                         (*mr)->fid.ops,
                         base,
                         size,
                         access};
    (*mr)->fid.ops = &region->ops;
    (*mr)->mem_desc = NULL;
    return 0;
}

static struct fi_info *without_our_demands(const struct fi_info *info)
{
    struct fi_info *copy = fi_dupinfo(info);

    copy->domain_attr->mr_mode &= has("strict") ? ~STRICT_MR : ~0;
    copy->mode &= ~FI_CONTEXT2;
    return copy;
}

static int shim_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context)
{
    struct fi_info *plain = without_our_demands(info);
    static unsigned opened;
    const bool fails = has("no-endpoint") || (has("two-endpoints") && ++opened > 2);
    const int rc = fails ? -FI_ENOSPC : real.domain.endpoint(domain, plain, ep, context);

    fi_freeinfo(plain);
    if (0 != rc) {
        return rc;
    }
    ours.msg = real.msg = *(*ep)->msg;
    ours.msg.recvmsg = shim_recvmsg;
    ours.msg.sendmsg = shim_sendmsg;
    ours.msg.inject = shim_inject;
    (*ep)->msg = &ours.msg;
    if (NULL != (*ep)->rma) {
        ours.rma = real.rma = *(*ep)->rma;
        ours.rma.read = shim_read;
        ours.rma.writemsg = shim_writemsg;
        ours.rma.inject = shim_inject_write;
        (*ep)->rma = &ours.rma;
    }
    return 0;
}

static void *failed_send;

static ssize_t shim_cq_read(struct fid_cq *cq, void *entries, __attribute__((unused)) size_t count)
{
    const struct fi_cq_data_entry *entry = entries;
    const ssize_t rc = real.cq.read(cq, entries, 1);

    failed_send = 1 == rc && (entry->flags & FI_SEND) ? entry->op_context : NULL;
    return NULL != failed_send ? -FI_EAVAIL : rc;
}

static ssize_t shim_cq_readerr(struct fid_cq *cq, struct fi_cq_err_entry *error, uint64_t flags)
{
    *error = (struct fi_cq_err_entry){
        .op_context = failed_send, .flags = FI_SEND, .err = FI_EIO, .prov_errno = 12};
    return NULL != failed_send ? 1 : real.cq.readerr(cq, error, flags);
}

static const char *shim_cq_strerror(__attribute__((unused)) struct fid_cq *cq, int code,
                                    __attribute__((unused)) const void *data, char *buffer,
                                    size_t length)
{
    snprintf(buffer, length, "%s", 12 == code ? "transport retry counter exceeded" : "unknown");
    return buffer;
}

static int shim_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                        void *context)
{
    const int rc = real.domain.cq_open(domain, attr, cq, context);

    if (0 == rc && has("bad-completion")) {
        ours.cq = real.cq = *(*cq)->ops;
        ours.cq.read = shim_cq_read;
        ours.cq.readerr = shim_cq_readerr;
        ours.cq.strerror = shim_cq_strerror;
        (*cq)->ops = &ours.cq;
    }
    return rc;
}

static int shim_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    struct fi_info *plain = without_our_demands(info);
    const int rc = real.fabric.domain(fabric, plain, domain, context);

    fi_freeinfo(plain);
    if (0 == rc) {
        ours.domain = real.domain = *(*domain)->ops;
        ours.domain.endpoint = shim_endpoint;
        ours.domain.cq_open = shim_cq_open;
        (*domain)->ops = &ours.domain;
        ours.mr = real.mr = *(*domain)->mr;
        ours.mr.reg = has("strict") ? shim_reg : real.mr.reg;
        (*domain)->mr = &ours.mr;
    }
    return rc;
}

/* libfabric may have been loaded privately, where RTLD_NEXT does not look. */
static void *find_real(const char *name)
{
    return dlsym(dlopen("libfabric.so.1", RTLD_LAZY), name);
}

/* A layered provider calls the two functions below for its own use. */
static _Thread_local unsigned depth;

static bool called_by_libfabric(const void *caller)
{
    Dl_info library;
    return depth > 0
           || (0 != dladdr(caller, &library) && NULL != strstr(library.dli_fname, "libfabric"));
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    const bool inner = called_by_libfabric(__builtin_return_address(0));

    depth++;
    const int rc = ((__typeof__(&fi_fabric)) find_real("fi_fabric"))(attr, fabric, context);
    depth--;
    if (0 == rc && !inner) {
        ours.fabric = real.fabric = *(*fabric)->ops;
        ours.fabric.domain = shim_domain;
        (*fabric)->ops = &ours.fabric;
    }
    return rc;
}

static bool can_meet(const struct fi_info *hints)
{
    if (has("crash-on-query")) {
        abort();
    }
    while (has("hang-on-query")) {
        pause();
    }
    return !has("no-device") && !(has("no-rma") && (hints->caps & FI_RMA))
           && !(has("no-multi-recv") && (hints->caps & FI_MULTI_RECV))
           && !(has("no-delivery") && (hints->tx_attr->op_flags & FI_DELIVERY_COMPLETE))
           && !(has("strict")
                && (STRICT_MR != (hints->domain_attr->mr_mode & STRICT_MR)
                    || !(hints->mode & FI_CONTEXT2)));
}

static void restrict_offer(struct fi_info *info)
{
    info->domain_attr->mr_mode |= has("strict") ? STRICT_MR : 0;
    info->mode |= has("strict") ? FI_CONTEXT2 : 0;
    info->caps &= has("no-multi-recv") ? ~FI_MULTI_RECV : ~UINT64_C(0);
    info->rx_attr->caps &= has("no-multi-recv") ? ~FI_MULTI_RECV : ~UINT64_C(0);
    info->domain_attr->cq_cnt = has("four-queues") ? 4 : info->domain_attr->cq_cnt;
    info->tx_attr->inject_size *= !has("no-inject");
    info->tx_attr->iov_limit = has("one-iov") ? 1 : info->tx_attr->iov_limit;
    info->ep_attr->max_msg_size = has("small-messages") ? 8192 : info->ep_attr->max_msg_size;
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **info)
{
    const bool changes = NULL != hints && !called_by_libfabric(__builtin_return_address(0));

    if (changes && !can_meet(hints)) {
        return -FI_ENODATA;
    }
    depth++;
    const int rc = ((__typeof__(&fi_getinfo)) find_real("fi_getinfo"))(version, node, service,
                                                                       flags, hints, info);
    depth--;
    for (struct fi_info *offer = 0 == rc && changes ? *info : NULL; NULL != offer;
         offer = offer->next) {
        restrict_offer(offer);
    }
    return rc;
}
