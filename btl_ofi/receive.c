/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Receive buffers.
 *
 * Some providers report a multi-receive buffer as released while a large packet is still landing
 * in it, and posting it again would let a new packet overwrite that one. So a buffer is posted
 * again only when its completed packets fill it without a gap. If no buffer is left in service,
 * plain ones take over; that also serves a provider that leaves gaps by design.
 */
#include "btl_ofi.h"

enum { MULTI_BUFFERS = 4, PACKETS_PER_MULTI_BUFFER = 4, SINGLE_BUFFERS = 32, PAGE = 4096 };

/* Not a multiple of TRI_WIRE_ALIGN, so "less than" and "at most" release at the same packet. */
static size_t release_threshold(const tri_module_t *module)
{
    return module->caps.max_packet + TRI_WIRE_ALIGN / 2;
}

bool tri_ofi_multi_recv_enable(const tri_ofi_context_t *context)
{
    const size_t threshold = release_threshold(context->core.module);

    return (tri_ofi_module_of(context->core.module)->info->caps & FI_MULTI_RECV)
           && 0
                  == fi_setopt(&context->receiver->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
                               &threshold, sizeof(threshold));
}

static void queue_for_posting(tri_ofi_context_t *context, tri_ofi_buffer_t *buffer)
{
    buffer->released = false;
    buffer->arrived = 0;
    buffer->extent = 0;
    buffer->next_unposted = context->unposted;
    context->unposted = buffer;
    context->buffers_in_service++;
}

static int open_set(tri_ofi_context_t *context, bool multi)
{
    tri_ofi_module_t *module = tri_ofi_module_of(context->core.module);
    tri_ofi_buffer_set_t *set = multi ? &context->multi : &context->single;
    const size_t preferred = multi ? MULTI_BUFFERS : SINGLE_BUFFERS;
    const size_t count = tri_min(0 != module->rd_num ? module->rd_num : preferred,
                                 tri_max(1, module->info->rx_attr->size / 2));
    const size_t size = module->core.caps.max_packet * (multi ? PACKETS_PER_MULTI_BUFFER : 1);
    const size_t total = (count * size + PAGE - 1) / PAGE * PAGE;

    set->buffers = calloc(count, sizeof(*set->buffers));
    set->memory = aligned_alloc(PAGE, total);
    if (NULL == set->buffers || NULL == set->memory) {
        return -FI_ENOMEM;
    }
    if (module->core.caps.needs_registered_buffers) {
        const int rc = tri_ofi_mr_open(module, set->memory, total, FI_RECV, &set->mr);
        if (0 != rc) {
            return rc;
        }
    }
    for (set->count = 0; set->count < count; set->count++) {
        tri_ofi_buffer_t *buffer = &set->buffers[set->count];
        buffer->iov = (struct iovec){(char *) set->memory + set->count * size, size};
        buffer->descriptor = set->mr.descriptor;
        buffer->is_multi = multi;
        queue_for_posting(context, buffer);
    }
    context->core.counters.memory += total;
    return 0;
}

/* Returns 0 or the error that stopped it, which may be -FI_EAGAIN. */
static int post_all(tri_ofi_context_t *context)
{
    for (tri_ofi_buffer_t *buffer; NULL != (buffer = context->unposted);) {
        const struct fi_msg message = {
            &buffer->iov, &buffer->descriptor, 1, FI_ADDR_UNSPEC, buffer, 0};
        const ssize_t rc = fi_recvmsg(context->receiver, &message,
                                      FI_COMPLETION | (buffer->is_multi ? FI_MULTI_RECV : 0));
        if (0 != rc) {
            return (int) rc;
        }
        context->unposted = buffer->next_unposted;
    }
    return 0;
}

int tri_ofi_receive_start(tri_ofi_context_t *context, bool multi)
{
    tri_ofi_module_t *module = tri_ofi_module_of(context->core.module);

    /* Whichever context reads a shared buffer's completion posts it again. */
    if (NULL != module->shared_rx && module->core.context != &context->core) {
        context->single = tri_ofi_context_of(module->core.context)->single;
        context->single.is_borrowed = true;
        context->buffers_in_service = context->single.count;
        return 0;
    }
    int rc = open_set(context, multi);
    rc = 0 != rc ? rc : post_all(context);
    return -FI_EAGAIN == rc ? 0 : rc;
}

void tri_ofi_post_buffers(tri_ofi_context_t *context)
{
    int rc = 0;

    if (tri_unlikely(0 == context->buffers_in_service)) {
        rc = open_set(context, false);
    }
    rc = 0 != rc ? rc : post_all(context);
    if (-FI_EAGAIN == rc) {
        context->core.counters.retries++;
    } else if (tri_unlikely(0 != rc)) {
        tri_context_fail(&context->core, "posting a receive buffer failed: %s", fi_strerror(-rc));
    }
}

TRI_INLINE void account(tri_ofi_context_t *context, tri_ofi_buffer_t *buffer, const char *packet,
                        size_t length, uint64_t flags)
{
    if (length > 0 && NULL != packet) {
        buffer->arrived += length;
        buffer->extent = tri_max(buffer->extent,
                                 (size_t) (packet - (char *) buffer->iov.iov_base) + length);
    }
    if (!buffer->released && (!buffer->is_multi || (flags & FI_MULTI_RECV))) {
        buffer->released = true;
        context->buffers_in_service--;
    }
    if (buffer->released
        && (!buffer->is_multi
            || (buffer->arrived == buffer->extent
                && buffer->iov.iov_len - buffer->extent
                       < release_threshold(context->core.module)))) {
        queue_for_posting(context, buffer);
    }
}

void tri_ofi_received(tri_ofi_context_t *context, const struct fi_cq_data_entry *completion)
{
    tri_ofi_buffer_t *buffer = completion->op_context;
    void *packet = buffer->is_multi ? completion->buf : buffer->iov.iov_base;

    /* A release can come in a completion of its own. */
    if (tri_likely(completion->len > 0 || !(completion->flags & FI_MULTI_RECV))) {
        tri_packet_arrived(&context->core, TRI_LANE_MESSAGES, packet, completion->len);
    }
    account(context, buffer, packet, completion->len, completion->flags);
}

/* An oversized packet is a stranger's. Any other error has lost a packet that its sender may
 * think delivered, and does not say whose. */
void tri_ofi_receive_failed(tri_ofi_context_t *context, const struct fi_cq_err_entry *error)
{
    if (FI_ETRUNC == abs(error->err)) {
        context->core.counters.packets_dropped++;
    } else if (!context->core.module->instance->closing) {
        tri_context_suspect(&context->core, "a packet from some peer was lost: %s",
                            fi_strerror(abs(error->err)));
    }
    account(context, error->op_context, NULL, 0, error->flags);
}

void tri_ofi_buffers_deregister(tri_ofi_context_t *context)
{
    tri_ofi_deregister(context->core.module, &context->multi.mr);
    if (!context->single.is_borrowed) {
        tri_ofi_deregister(context->core.module, &context->single.mr);
    }
}

void tri_ofi_buffers_free(tri_ofi_context_t *context)
{
    free(context->multi.memory);
    free(context->multi.buffers);
    if (!context->single.is_borrowed) {
        free(context->single.memory);
        free(context->single.buffers);
    }
}
