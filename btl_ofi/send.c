/* SPDX-License-Identifier: BSD-3-Clause */
/* Inserts a peer's address, and sends packets to it. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/util/shortage.h"

tri_status_t tri_ofi_post_failed(tri_conn_t *conn, const char *call, ssize_t rc)
{
    tri_conn_fail(conn, "%s failed: %s", call, fi_strerror((int) -rc));
    return TRI_FAILED;
}

/* A provider that has connections makes them at the first post, and refuses posts until then. */
void tri_ofi_connect(tri_conn_t *conn, const void *address, size_t length)
{
    const tri_ofi_module_t *module = tri_ofi_module_of(conn->context->module);
    fi_addr_t *peer = &((tri_ofi_conn_t *) conn)->address;
    /* The provider decides how many bytes to read, and a string address needs a terminator. */
    _Alignas(uint64_t) char padded[TRI_ADDRESS_MAX + 1] = {0};
    tri_shortage_t shortage;

    /* Without a free descriptor, shm would refuse every post and give no reason. */
    if (TRI_MEDIUM_MEMORY == module->core.caps.medium && !conn->has_heard
        && tri_lacks_descriptors(1, &shortage)) {
        tri_conn_fail(conn, "%s" TRI_REMEDY "%s", shortage.cause, shortage.remedy);
        return;
    }
    assert(length <= TRI_ADDRESS_MAX);
    memcpy(padded, address, length);
    /* A scalable endpoint's contexts share one address vector. */
    tri_module_guard_within(conn->context->module);
    const int rc = fi_av_insert(tri_ofi_context_of(conn->context)->av, padded, 1, peer, 0, NULL);
    tri_module_unguard_within(conn->context->module);
    if (1 != rc) {
        tri_ofi_post_failed(conn, "fi_av_insert", rc < 0 ? rc : -FI_EADDRNOTAVAIL);
        return;
    }
    if (TRI_OFI_SCALABLE == module->ep_mode) {
        *peer = fi_rx_addr(*peer, (int) conn->context->index, TRI_OFI_CONTEXT_BITS);
    }
    tri_conn_ready(conn);
}

tri_status_t tri_ofi_inject(tri_conn_t *conn, const void *packet, size_t length)
{
    return tri_ofi_injected(conn, "fi_inject",
                            fi_inject(tri_ofi_context_of(conn->context)->endpoint, packet, length,
                                      tri_ofi_address_of(conn)));
}

/* The endpoint's default flags serve puts, and would make each send wait for the receiver. */
tri_status_t tri_ofi_send(tri_conn_t *conn, tri_op_t *op)
{
    tri_ofi_context_t *context = tri_ofi_context_of(conn->context);
    /* With a descriptor there is one piece, and the registration outlives the operation. */
    const struct fi_msg message = {.msg_iov = op->iov,
                                   .desc = NULL != op->mr ? (void **) &op->mr->descriptor : NULL,
                                   .iov_count = op->iov_count,
                                   .addr = tri_ofi_address_of(conn),
                                   .context = op->scratch};

    if (tri_unlikely(!tri_ofi_has_slot(conn))) {
        return TRI_AGAIN;
    }
    return tri_ofi_posted(
        conn, "fi_sendmsg",
        fi_sendmsg(context->endpoint, &message, FI_COMPLETION | FI_INJECT_COMPLETE));
}
