/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A profile's rules for sends, receives, RMA and atomics. The calls that it does not check are
 * removed, so that a first use of one crashes. With TEST_OFI_EVENT set, a send is lost, with an
 * error that belongs to no operation.
 */
#include <rdma/fi_errno.h>

#include "profile.h"

enum { IOV_MAX_OF_CARRIER = 4 };

static void check_descriptor(const endpoint_t *endpoint, const void *data, size_t size,
                             const region_t *region, uint64_t access)
{
    const char *base = data;

    REQUIRE(NULL != region || !(endpoint->mr_mode & FI_MR_LOCAL), "a buffer is not registered");
    if (NULL != region) {
        REQUIRE(region->is_enabled && (region->access & access), "a region forbids the access");
        REQUIRE(base >= region->base && base + size <= region->base + region->size,
                "a buffer lies outside its region");
    }
}

/* Returns the total size. */
static size_t check_buffers(const endpoint_t *endpoint, const struct iovec *iov, void **descriptors,
                            size_t count, uint64_t access)
{
    size_t size = 0;

    REQUIRE(count <= profile()->iov_limit, "a vector exceeds iov_limit");
    for (size_t i = 0; i < count; i++) {
        check_descriptor(endpoint, iov[i].iov_base, iov[i].iov_len,
                         NULL != descriptors ? descriptors[i] : NULL, access);
        size += iov[i].iov_len;
    }
    REQUIRE(size <= profile()->max_msg_size, "a transfer exceeds max_msg_size");
    return size;
}

static void use_context(void *context)
{
    if (profile()->mode & FI_CONTEXT) {
        memset(context, 0xa5, sizeof(struct fi_context));
    }
}

/* Whatever follows a write to the same peer pushes it into memory. Returns 0 or -FI_EAGAIN. */
static ssize_t push_late_byte(struct fid_ep *ep, fi_addr_t peer)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);

    REQUIRE(peer < PEERS_MAX, "the profile has too few peers");
    late_byte_t *late = &endpoint->late_bytes[peer];
    if (!late->is_held) {
        return 0;
    }
    const ssize_t rc = endpoint->real.rma->inject(ep, &late->value, 1, peer, late->address,
                                                  late->key);
    late->is_held = 0 != rc;
    return rc;
}

/* ---- Messages ---- */

static ssize_t post_recvmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    const endpoint_t *endpoint = endpoint_of(&ep->fid);
    struct fi_msg copy = *message;

    REQUIRE(!(flags & FI_MULTI_RECV) || !profile()->mishandles_multi_recv,
            "a packet that does not fit a multi-receive buffer ends the process");
    check_buffers(endpoint, copy.msg_iov, copy.desc, copy.iov_count, FI_RECV);
    use_context(copy.context);
    copy.desc = NULL;
    return endpoint->real.msg->recvmsg(ep, &copy, flags);
}

static ssize_t post_sendmsg(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags)
{
    const endpoint_t *endpoint = endpoint_of(&ep->fid);
    const profile_t *row = profile();
    struct fi_msg copy = *message;
    const size_t size = check_buffers(endpoint, copy.msg_iov, copy.desc, copy.iov_count, FI_SEND);

    flags |= row->adds_default_flags ? endpoint->default_flags : 0;
    REQUIRE(!(flags & FI_DELIVERY_COMPLETE), "a send waits for its receiver's next MPI call");
    REQUIRE(1 == copy.iov_count || 0 == row->max_gathered_size || size <= row->max_gathered_size,
            "a gathered send becomes a message for each piece, and one more");
    if (row->needs_event_queue && NULL != getenv("TEST_OFI_EVENT")) {
        profile_raise_event(endpoint);
        return 0;
    }
    use_context(copy.context);
    copy.desc = NULL;
    const ssize_t rc = push_late_byte(ep, copy.addr);
    return 0 != rc ? rc : endpoint->real.msg->sendmsg(ep, &copy, flags);
}

static ssize_t post_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t peer)
{
    REQUIRE(size <= profile()->inject_size, "an inject exceeds inject_size");
    const ssize_t rc = push_late_byte(ep, peer);
    return 0 != rc ? rc : endpoint_of(&ep->fid)->real.msg->inject(ep, data, size, peer);
}

/* ---- RMA ---- */

static ssize_t post_read(struct fid_ep *ep, void *data, size_t size, void *descriptor,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
    const endpoint_t *endpoint = endpoint_of(&ep->fid);

    check_buffers(endpoint, &(struct iovec){data, size}, &descriptor, 1, FI_READ);
    use_context(context);
    const ssize_t rc = push_late_byte(ep, peer);
    return 0 != rc ? rc
                   : endpoint->real.rma->read(ep, data, size, NULL, peer, address, key, context);
}

static ssize_t post_inject_write(struct fid_ep *ep, const void *data, size_t size, fi_addr_t peer,
                                 uint64_t address, uint64_t key)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    const ssize_t rc = push_late_byte(ep, peer);

    REQUIRE(size <= profile()->inject_size, "an inject exceeds inject_size");
    endpoint->has_unconfirmed_write[peer] = true;
    return 0 != rc ? rc : endpoint->real.rma->inject(ep, data, size, peer, address, key);
}

/* Writes all but the last byte, and completes. */
static ssize_t write_early(struct fid_ep *ep, struct fi_msg_rma *message, uint64_t flags)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    struct iovec iov[IOV_MAX_OF_CARRIER];
    struct iovec *last = &iov[message->iov_count - 1];
    struct fi_rma_iov target = *message->rma_iov;

    memcpy(iov, message->msg_iov, message->iov_count * sizeof(*iov));
    last->iov_len--;
    target.len--;
    message->msg_iov = iov;
    message->rma_iov = &target;
    const ssize_t rc = endpoint->real.rma->writemsg(ep, message, flags);
    endpoint->late_bytes[message->addr] = (late_byte_t){
        0 == rc, ((const uint8_t *) last->iov_base)[last->iov_len], target.addr + target.len,
        target.key};
    return rc;
}

static ssize_t post_writemsg(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    endpoint_t *endpoint = endpoint_of(&ep->fid);
    const profile_t *row = profile();
    struct fi_msg_rma copy = *message;
    const size_t size = check_buffers(endpoint, copy.msg_iov, copy.desc, copy.iov_count, FI_WRITE);
    ssize_t rc = push_late_byte(ep, copy.addr);

    REQUIRE(1 == copy.rma_iov_count, "a write exceeds rma_iov_limit");
    REQUIRE(flags & FI_DELIVERY_COMPLETE, "a write completes before its data is visible");
    REQUIRE(!(flags & FI_INJECT) || size <= row->inject_size, "an inject exceeds inject_size");
    REQUIRE(!endpoint->has_unconfirmed_write[copy.addr] || size <= row->ordered_write_size,
            "a write may complete before the injected writes that it should confirm");
    use_context(copy.context);
    copy.desc = NULL;
    if (0 != rc) {
        return rc;
    }
    if (row->completes_writes_early && copy.msg_iov[copy.iov_count - 1].iov_len > 1) {
        rc = write_early(ep, &copy, flags);
    } else {
        rc = endpoint->real.rma->writemsg(ep, &copy, flags);
    }
    endpoint->has_unconfirmed_write[copy.addr] &= 0 != rc;
    return rc;
}

/* ---- Atomics ---- */

static ssize_t check_atomic(struct fid_ep *ep, struct fi_msg_atomic *message,
                            const struct fi_ioc *result, void **result_descriptor, uint64_t flags)
{
    const endpoint_t *endpoint = endpoint_of(&ep->fid);
    const size_t size = FI_UINT32 == message->datatype ? sizeof(uint32_t) : sizeof(uint64_t);

    REQUIRE(flags & FI_DELIVERY_COMPLETE, "an atomic completes before its result is visible");
    check_descriptor(endpoint, message->msg_iov->addr, size, *message->desc, FI_WRITE);
    check_descriptor(endpoint, result->addr, size, *result_descriptor, FI_READ);
    use_context(message->context);
    message->desc = NULL;
    return push_late_byte(ep, message->addr);
}

static ssize_t post_fetch(struct fid_ep *ep, const struct fi_msg_atomic *message,
                          struct fi_ioc *result, void **result_descriptor, size_t result_count,
                          uint64_t flags)
{
    struct fi_msg_atomic copy = *message;
    const ssize_t rc = check_atomic(ep, &copy, result, result_descriptor, flags);

    if (0 != rc) {
        return rc;
    }
    return endpoint_of(&ep->fid)->real.atomic->readwritemsg(ep, &copy, result, NULL, result_count,
                                                            flags);
}

static ssize_t post_compare(struct fid_ep *ep, const struct fi_msg_atomic *message,
                            const struct fi_ioc *compare,
                            __attribute__((unused)) void **compare_descriptor, size_t compare_count,
                            struct fi_ioc *result, void **result_descriptor, size_t result_count,
                            uint64_t flags)
{
    struct fi_msg_atomic copy = *message;
    const ssize_t rc = check_atomic(ep, &copy, result, result_descriptor, flags);

    if (0 != rc) {
        return rc;
    }
    return endpoint_of(&ep->fid)->real.atomic->compwritemsg(ep, &copy, compare, NULL, compare_count,
                                                            result, NULL, result_count, flags);
}

void profile_watch_posts(endpoint_t *endpoint)
{
    endpoint->msg = (struct fi_ops_msg){.size = sizeof(endpoint->msg),
                                        .recvmsg = post_recvmsg,
                                        .sendmsg = post_sendmsg,
                                        .inject = post_inject};
    endpoint->rma = (struct fi_ops_rma){.size = sizeof(endpoint->rma),
                                        .read = post_read,
                                        .writemsg = post_writemsg,
                                        .inject = post_inject_write};
    endpoint->atomic = (struct fi_ops_atomic){
        .size = sizeof(endpoint->atomic),
        .readwritemsg = post_fetch,
        .compwritemsg = post_compare,
        .readwritevalid = endpoint->real.atomic->readwritevalid,
        .compwritevalid = endpoint->real.atomic->compwritevalid};
}
