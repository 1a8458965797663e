/* SPDX-License-Identifier: BSD-3-Clause */
/* Arriving active messages. */
#include "btl_uct.h"

enum { PREFETCH_MAX = 512 };

typedef struct tri_uct_arrival {
    struct tri_uct_arrival *next;
    size_t length;
    uint64_t packet[];
} arrival_t;

static ucs_status_t take_packet(void *context, void *packet, size_t length,
                                TRI_UNUSED unsigned flags)
{
    tri_packet_arrived(&((tri_uct_context_t *) context)->core, TRI_LANE_MESSAGES, packet, length);
    return UCS_OK;
}

/* The packet is in the sender's cache. Its body can be on the way while its headers are read. */
static ucs_status_t fetch_packet(void *context, void *packet, size_t length, unsigned flags)
{
    for (size_t offset = 0; offset < tri_min(length, PREFETCH_MAX); offset += TRI_CACHE_LINE) {
        __builtin_prefetch((char *) packet + offset);
    }
    return take_packet(context, packet, length, flags);
}

/* An interface that also works on UCX's thread, as UD does, calls handlers under the worker's lock.
 * Delivery drops and retakes the context's, so it would deadlock with a thread that sends. */
static ucs_status_t keep_packet(void *argument, void *packet, size_t length, unsigned flags)
{
    if (!opal_using_threads()) {
        return take_packet(argument, packet, length, flags);
    }
    tri_uct_context_t *context = argument;
    tri_uct_arrivals_t *arrivals = &context->arrivals;
    arrival_t *arrival = malloc(sizeof(*arrival) + length);

    if (NULL == arrival) {
        tri_context_lacks_memory(&context->core, "an arriving packet");
        return UCS_OK;
    }
    arrival->next = NULL;
    arrival->length = length;
    memcpy(arrival->packet, packet, length);
    *(NULL != arrivals->head ? &arrivals->tail->next : &arrivals->head) = arrival;
    arrivals->tail = arrival;
    return UCS_OK;
}

static uct_am_callback_t packet_handler(const tri_uct_resource_t *resource)
{
    if (resource->attributes.cap.flags & UCT_IFACE_FLAG_CB_ASYNC) {
        return keep_packet;
    }
    return TRI_MEDIUM_MEMORY == resource->medium ? fetch_packet : take_packet;
}

ucs_status_t tri_uct_listen(tri_uct_context_t *context, const tri_uct_iface_t *iface)
{
    return uct_iface_set_am_handler(iface->handle, TRI_UCT_PACKET_ID,
                                    packet_handler(&iface->resource), context, 0);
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
