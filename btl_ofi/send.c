/* SPDX-License-Identifier: BSD-3-Clause */
/* Inserts and removes a peer's address, and sends packets to it. */
#include "btl_ofi.h"

#include <errno.h>
#include <netinet/in.h>

void tri_ofi_report_error(tri_link_t *link, int error, const char *cause)
{
    const struct fi_info *info = tri_ofi_module_of(link->worker->device)->info;

    if (tri_error_is_of_path(error) || tri_ofi_means_lost_connection(info, error)) {
        tri_link_broken(link, "%s", cause);
    } else {
        tri_link_failed(link, "%s", cause);
    }
}

tri_status_t tri_ofi_post_failed(tri_link_t *link, const char *call, ssize_t rc)
{
    char cause[TRI_OFI_CAUSE_MAX];

    snprintf(cause, sizeof(cause), "%s failed: %s", call, fi_strerror((int) -rc));
    tri_ofi_report_error(link, (int) -rc, cause);
    return TRI_FAILED;
}

/* A program may use all its descriptors or memory briefly, so a shortage must last this long. */
#define SHORTAGE_GRACE_NS (2000 * TRI_NS_PER_MS)

bool tri_ofi_shortage_lasts(tri_ofi_run_t *run)
{
    const uint64_t now = tri_now_ns();

    if (now - run->last > SHORTAGE_GRACE_NS / 2) {
        run->first = now;
    }
    run->last = now;
    return now - run->first > SHORTAGE_GRACE_NS;
}

/* ofi_rxm allocates its send buffers at the first post. If it cannot, it only sets errno, and
 * refuses every post. The first refusal of a run may see the program's errno, but no later one. */
tri_status_t tri_ofi_post_refused(tri_link_t *link)
{
    tri_ofi_run_t *run = &tri_ofi_context_of(link->worker)->posts_without_memory;

    if (tri_likely(ENOMEM != errno)) {
        run->last = 0;
    } else if (tri_ofi_shortage_lasts(run)) {
        run->last = 0;
        tri_worker_lacks_memory(link->worker, "libfabric's send buffers");
    }
    return TRI_AGAIN;
}

/* The providers that use TCP have socket addresses, whose families keep the port in one place. */
uint16_t tri_ofi_tcp_port(const void *address, size_t length)
{
    struct sockaddr_in socket_address;

    if (length < sizeof(socket_address)) {
        return 0;
    }
    memcpy(&socket_address, address, sizeof(socket_address));
    return ntohs(socket_address.sin_port);
}

/* A provider that has connections makes them at the first post, and refuses posts until then. */
void tri_ofi_connect(tri_link_t *link, const tri_remote_t *remote)
{
    const tri_ofi_module_t *module = tri_ofi_module_of(link->worker->device);
    tri_ofi_link_t *peer = (tri_ofi_link_t *) link;
    /* The provider decides how many bytes to read, and a string address needs a terminator. */
    _Alignas(uint64_t) char padded[TRI_ADDRESS_MAX + 1] = {0};
    tri_shortage_t shortage;

    if (peer->has_entry) {
        tri_link_up(link);
        return;
    }
    /* Without a free descriptor, shm would refuse every post and give no reason. */
    if (TRI_DEVICE_MEMORY == module->core.caps.device_type && !remote->has_sent
        && tri_lacks_descriptors(1, &shortage)) {
        tri_link_failed(link, "%s" TRI_REMEDY "%s", shortage.cause, shortage.remedy);
        return;
    }
    tri_assert(remote->address_length <= TRI_ADDRESS_MAX);
    memcpy(padded, remote->address, remote->address_length);
    /* A scalable endpoint's contexts share one address vector. */
    tri_device_lock_nested(link->worker->device);
    const int rc = fi_av_insert(tri_ofi_context_of(link->worker)->av, padded, 1, &peer->entry, 0,
                                NULL);
    tri_device_unlock_nested(link->worker->device);
    if (1 != rc) {
        tri_ofi_post_failed(link, "fi_av_insert", rc < 0 ? rc : -FI_EADDRNOTAVAIL);
        return;
    }
    peer->has_entry = true;
    peer->address = peer->entry;
    if (TRI_OFI_SCALABLE == module->ep_mode) {
        peer->address = fi_rx_addr(peer->entry, (int) link->worker->index, TRI_OFI_CONTEXT_BITS);
    }
    tri_link_up(link);
}

/* libfabric has no call that closes a connection, so that is left to the core. */
void tri_ofi_disconnect(tri_link_t *link)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(link->worker);
    tri_device_t *device = link->worker->device;
    tri_ofi_link_t *peer = (tri_ofi_link_t *) link;

    /* A stopped context's address vector is about to close. */
    if (!peer->has_entry || NULL == context->receiver) {
        return;
    }
    /* shm receives through the entry too, and a live peer may be sending in the next epoch. */
    if (TRI_DEVICE_MEMORY == device->caps.device_type && !tri_link_has_ended(link)) {
        return;
    }
    tri_device_lock_nested(device);
    (void) fi_av_remove(context->av, &peer->entry, 1, 0);
    tri_device_unlock_nested(device);
    peer->has_entry = false;
}

tri_status_t tri_ofi_inject(tri_link_t *link, const void *packet, size_t length)
{
    return tri_ofi_injected(
        link, "fi_inject",
        fi_inject(tri_ofi_begin_post(link), packet, length, tri_ofi_address_of(link)));
}

/* A provider's default level of completion may wait for the receiver, so this names the lowest. */
tri_status_t tri_ofi_send(tri_link_t *link, tri_request_t *request)
{
    /* With a descriptor there is one piece, and the registration outlives the operation. */
    const struct fi_msg message = {.msg_iov = request->iov,
                                   .desc = NULL != request->mr ? (void **) &request->mr->descriptor
                                                               : NULL,
                                   .iov_count = request->iov_count,
                                   .addr = tri_ofi_address_of(link),
                                   .context = request->scratch};

    if (tri_unlikely(!tri_ofi_has_slot(link))) {
        return TRI_AGAIN;
    }
    return tri_ofi_posted(
        link, "fi_sendmsg",
        fi_sendmsg(tri_ofi_begin_post(link), &message, FI_COMPLETION | FI_INJECT_COMPLETE));
}
