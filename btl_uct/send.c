/* SPDX-License-Identifier: BSD-3-Clause */
/* Sends and receives active messages. */
#include "btl_uct.h"

/* ---- Sending: short, bcopy or zcopy ---- */

static const uint8_t zeroes[TRI_UCT_TCP_PADDING];

typedef struct am_iov {
    const struct iovec *iov;
    size_t count;
} am_iov_t;

static size_t am_pack(void *buffer, void *argument)
{
    const am_iov_t *am_iov = argument;
    size_t length = 0;

    for (size_t i = 0; i < am_iov->count; length += am_iov->iov[i++].iov_len) {
        memcpy((char *) buffer + length, am_iov->iov[i].iov_base, am_iov->iov[i].iov_len);
    }
    return length;
}

static size_t am_pack_padded(void *buffer, void *argument)
{
    memcpy(buffer, zeroes, sizeof(zeroes));
    return sizeof(zeroes) + am_pack((char *) buffer + sizeof(zeroes), argument);
}

/* UCT takes the first eight bytes apart from the rest. */
TRI_INLINE ucs_status_t send_short(uct_ep_h ep, const struct iovec *packet, size_t padding)
{
    const size_t in_header = sizeof(uint64_t) - padding;
    uint64_t header = 0;

    memcpy((char *) &header + padding, packet->iov_base, in_header);
    return uct_ep_am_short(ep, TRI_UCT_PACKET_ID, header, (char *) packet->iov_base + in_header,
                           (unsigned) (packet->iov_len - in_header));
}

TRI_INLINE tri_status_t send_copy(tri_uct_link_t *link, const struct iovec *iov, size_t count)
{
    const tri_uct_context_t *context = tri_uct_link_context(&link->core);

    if (tri_unlikely(link->is_broken)) {
        return tri_uct_ep_refuse_post(link);
    }
    if (1 == count && iov->iov_len <= context->max_short) {
        return tri_uct_posted(link, "uct_ep_am_short",
                              0 != context->padding ? send_short(link->ep, iov, TRI_UCT_TCP_PADDING)
                                                    : send_short(link->ep, iov, 0));
    }
    const uct_pack_callback_t pack = 0 != context->padding ? am_pack_padded : am_pack;
    return tri_uct_posted(link, "uct_ep_am_bcopy",
                          tri_uct_status_of(uct_ep_am_bcopy(link->ep, TRI_UCT_PACKET_ID, pack,
                                                            &(am_iov_t){iov, count}, 0)));
}

tri_status_t tri_uct_inject(tri_link_t *core, const void *packet, size_t length)
{
    return send_copy(tri_uct_link_of(core), &(struct iovec){(void *) packet, length}, 1);
}

tri_status_t tri_uct_inject_gathered(tri_link_t *core, const struct iovec *iov, size_t count)
{
    return send_copy(tri_uct_link_of(core), iov, count);
}

static tri_status_t send_in_place(tri_uct_link_t *link, tri_request_t *request,
                                  uct_completion_t *completion)
{
    uct_iov_t iov[tri_count_of(request->iov)];

    if (tri_unlikely(link->is_broken)) {
        return tri_uct_ep_refuse_post(link);
    }
    for (size_t i = 0; i < request->iov_count; i++) {
        iov[i] = (uct_iov_t){request->iov[i].iov_base, request->iov[i].iov_len, UCT_MEM_HANDLE_NULL,
                             0, 1};
    }
    const unsigned padding = (unsigned) tri_uct_link_context(&link->core)->padding;
    const ucs_status_t status = uct_ep_am_zcopy(link->ep, TRI_UCT_PACKET_ID, zeroes, padding, iov,
                                                request->iov_count, 0, completion);
    if (UCS_OK == status) {
        tri_uct_completed(completion);
    }
    return tri_uct_posted(link, "uct_ep_am_zcopy", status);
}

tri_status_t tri_uct_send(tri_link_t *core, tri_request_t *request)
{
    const tri_uct_context_t *context = tri_uct_link_context(core);
    uct_completion_t *completion = tri_uct_completion_begin(request, NULL);
    size_t length = 0;

    for (size_t i = 0; i < request->iov_count; i++) {
        length += request->iov[i].iov_len;
    }
    if (length >= context->zcopy_from) {
        return send_in_place(tri_uct_link_of(core), request, completion);
    }

    const tri_status_t status = send_copy(tri_uct_link_of(core), request->iov, request->iov_count);
    /* Destroying an endpoint discards what its device has yet to send. */
    if (TRI_OK == status && tri_unlikely(request->is_last)
        && TRI_DEVICE_RDMA == context->core.device->caps.device_type) {
        tri_uct_complete_after_flush(request);
    } else if (TRI_OK == status) {
        tri_uct_completed(completion);
    }
    return status;
}

/* ---- Receiving ---- */

enum { PREFETCH_MAX = 512 };

typedef struct tri_uct_arrival {
    struct tri_uct_arrival *next;
    size_t length;
    uint64_t packet[];
} arrival_t;

static ucs_status_t am_handle(void *context, void *packet, size_t length, TRI_UNUSED unsigned flags)
{
    tri_packet_arrived(&((tri_uct_context_t *) context)->core, TRI_LANE_MESSAGES, packet, length);
    return UCS_OK;
}

static ucs_status_t am_handle_padded(void *context, void *packet, size_t length, unsigned flags)
{
    const size_t padding = tri_min(length, TRI_UCT_TCP_PADDING);

    return am_handle(context, (char *) packet + padding, length - padding, flags);
}

/* The packet is in the sender's cache. Prefetching loads its body while its headers are read. */
static ucs_status_t am_handle_prefetched(void *context, void *packet, size_t length, unsigned flags)
{
    for (size_t offset = 0; offset < tri_min(length, PREFETCH_MAX); offset += TRI_CACHE_LINE_MIN) {
        __builtin_prefetch((char *) packet + offset);
    }
    return am_handle(context, packet, length, flags);
}

/* An interface that also progresses on UCX's async thread, as UD does, calls handlers under the
 * worker's lock. tri_packet_arrived drops and retakes the context's lock, which would deadlock
 * with a sending thread. So the packet is copied and handled later. */
static ucs_status_t am_handle_queued(void *argument, void *packet, size_t length, unsigned flags)
{
    if (!opal_using_threads()) {
        return am_handle(argument, packet, length, flags);
    }
    tri_uct_context_t *context = argument;
    tri_uct_arrivals_t *arrivals = &context->arrivals;
    arrival_t *arrival = malloc(sizeof(*arrival) + length);

    if (NULL == arrival) {
        tri_worker_lacks_memory(&context->core, "an arriving packet");
        return UCS_OK;
    }
    arrival->next = NULL;
    arrival->length = length;
    memcpy(arrival->packet, packet, length);
    if (NULL == arrivals->head) {
        arrivals->head = arrival;
    } else {
        arrivals->tail->next = arrival;
    }
    arrivals->tail = arrival;
    context->has_queued_work = true;
    return UCS_OK;
}

static uct_am_callback_t am_handler_for(const tri_uct_resource_t *resource)
{
    if (0 != tri_uct_packet_padding(resource)) {
        return am_handle_padded;
    }
    if (resource->attributes.cap.flags & UCT_IFACE_FLAG_CB_ASYNC) {
        return am_handle_queued;
    }
    return TRI_DEVICE_MEMORY == resource->device_type ? am_handle_prefetched : am_handle;
}

ucs_status_t tri_uct_set_am_handler(tri_uct_context_t *context, const tri_uct_iface_t *iface)
{
    return uct_iface_set_am_handler(iface->handle, TRI_UCT_PACKET_ID,
                                    am_handler_for(&iface->resource), context, 0);
}

int tri_uct_arrivals_deliver(tri_uct_context_t *context)
{
    int count = 0;

    for (arrival_t *arrival; NULL != (arrival = context->arrivals.head); free(arrival), count++) {
        context->arrivals.head = arrival->next;
        tri_packet_arrived(&context->core, TRI_LANE_MESSAGES, arrival->packet, arrival->length);
    }
    return count;
}

void tri_uct_arrivals_discard(tri_uct_context_t *context)
{
    for (arrival_t *arrival; NULL != (arrival = context->arrivals.head); free(arrival)) {
        context->arrivals.head = arrival->next;
    }
}
