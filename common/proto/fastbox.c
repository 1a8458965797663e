/* SPDX-License-Identifier: BSD-3-Clause */
/* Offering, mapping and reading fast boxes. */
#include "fastbox.h"

#include "recv.h"

enum { PACKETS_BEFORE_OFFER = 8 };

/* Returns NULL without memory. */
static tri_fastbox_t *fastbox_of(tri_stream_t *stream)
{
    tri_stream_set_t *set = tri_set_of(stream);

    if (NULL == set->fastbox) {
        set->fastbox = calloc(1, sizeof(*set->fastbox));
        if (NULL != set->fastbox) {
            stream->context->counters.memory += sizeof(*set->fastbox);
        }
    }
    return set->fastbox;
}

void tri_fastbox_destroy(tri_stream_t *stream)
{
    tri_fastbox_t *fastbox = tri_set_of(stream)->fastbox;
    tri_context_t *context = stream->context;

    stream->small_packets = 0;
    if (NULL == fastbox) {
        return;
    }
    if (NULL != fastbox->rx.next) {
        tri_poll_set_remove(&context->fastboxes, &fastbox->rx.member);
        atomic_fetch_sub(&context->module->fastboxes, 1);
        tri_shared_free(context, sizeof(tri_fastbox_memory_t), &fastbox->rx.shared);
    }
    tri_bounce_destroy(context, fastbox);
    if (NULL != fastbox->tx.cells) {
        context->module->transport->detach(context->worker, &fastbox->tx.shared);
    }
    context->counters.memory -= sizeof(*fastbox);
    stream->has_fastbox = false;
    tri_set_of(stream)->fastbox = NULL;
    free(fastbox);
}

/* ---- Receiving ---- */

static bool take_quota(tri_module_t *module)
{
    const size_t most = module->component->settings.max_inboxes;
    size_t taken = atomic_load(&module->fastboxes);

    while (taken < most) {
        if (atomic_compare_exchange_weak(&module->fastboxes, &taken, taken + 1)) {
            return true;
        }
    }
    return false;
}

TRI_INLINE void move_to(tri_fastbox_rx_t *rx, uint32_t position)
{
    const tri_fastbox_memory_t *memory = rx->shared.base;

    rx->position = position;
    rx->generation = tri_fastbox_generation(position);
    rx->next = (const _Atomic uint64_t *) &memory->cells[position % TRI_FASTBOX_SIZE];
}

/* Without memory there is no fast box, and packets go on carrying the messages. */
static TRI_COLD void offer_fastbox(tri_stream_t *stream)
{
    tri_context_t *context = stream->context;
    tri_fastbox_t *fastbox = fastbox_of(stream);

    if (NULL != fastbox
        && tri_shared_offer(stream, TRI_RECORD_FASTBOX, sizeof(tri_fastbox_memory_t),
                            &fastbox->rx.shared)) {
        move_to(&fastbox->rx, 0);
        fastbox->rx.stream = stream;
        tri_poll_set_add(&context->fastboxes, &fastbox->rx.member, context->polls);
    }
}

void tri_fastbox_precede_packet(tri_stream_t *stream, size_t length)
{
    tri_fastbox_t *fastbox = tri_set_of(stream)->fastbox;
    tri_module_t *module = stream->context->module;

    if (NULL != fastbox && NULL != fastbox->rx.next) {
        (void) tri_fastbox_poll(&fastbox->rx.member);
        return;
    }
    if (PACKETS_BEFORE_OFFER == stream->small_packets
        || TRI_CALLER_SERVICE == stream->context->caller || !tri_tag_has_handler(TRI_TAG_MATCH)
        || length > TRI_PACKET_OVERHEAD + TRI_FASTBOX_MESSAGE_MAX) {
        return;
    }
    stream->small_packets++;
    if (PACKETS_BEFORE_OFFER == stream->small_packets && !module->component->is_closing
        && !tri_stream_has_ended(stream) && !tri_set_of(stream)->is_dormant && take_quota(module)) {
        offer_fastbox(stream);
    }
}

/* Whether the next message has come, and all packets before it. */
TRI_INLINE bool read_header(const tri_fastbox_rx_t *rx, tri_fastbox_header_t *header)
{
    header->word = atomic_load_explicit(rx->next, memory_order_acquire);
    return header->generation == rx->generation
           && !tri_offset_after(header->after, rx->stream->received);
}

/* Steps past the next message, and returns it. */
TRI_INLINE void *take_message(tri_fastbox_rx_t *rx, tri_fastbox_header_t header)
{
    void *message = (void *) (rx->next + 1);

    move_to(rx, rx->position + tri_fastbox_span(header.length));
    return message;
}

/* Counts the messages that have been read, and gives their cells back to the sender. */
TRI_INLINE int release_cells(tri_fastbox_rx_t *rx, tri_context_t *context, unsigned count)
{
    tri_fastbox_memory_t *memory = rx->shared.base;

    context->counters.packets_received += count;
    context->counters.ring_packets += count;
    context->counters.bytes_received += rx->position - rx->released;
    rx->released = rx->position;
    rx->member.last_use = context->polls;
    atomic_store_explicit(&memory->taken, rx->position, memory_order_release);
    return (int) count;
}

TRI_NOINLINE int tri_fastbox_read(tri_fastbox_rx_t *rx)
{
    tri_stream_t *stream = rx->stream;
    tri_delivered_t delivered = {0};
    unsigned count = 0;

    for (tri_fastbox_header_t header; read_header(rx, &header); count++) {
        if (header.length > TRI_FASTBOX_MESSAGE_MAX) {
            tri_stream_fail(stream, "the shared memory that it writes to is damaged");
            break;
        }
        tri_deliver(stream->context, stream, TRI_TAG_MATCH, header.block * TRI_REORDER_BLOCK,
                    take_message(rx, header), header.length, &delivered);
    }
    tri_delivered_flush(&delivered, stream);
    return release_cells(rx, stream->context, count);
}

/* Only a poll touches the ring and stream->received. So the lock is dropped once for a run of
 * messages that take one position each in one block of the reorder window, and they are counted
 * together. */
int tri_fastbox_read_unshared(tri_fastbox_rx_t *rx, tri_context_t *context, uint8_t block)
{
    tri_fastbox_header_t header;
    unsigned count = 0;
    bool has_more;

    tri_assert(context->polling && TRI_CALLER_MPI == context->caller);
    tri_assert(!opal_using_threads() && !context->module->component->is_closing);
    tri_context_unlock_biased(context);
    while ((has_more = read_header(rx, &header))
           && tri_likely(header.block == block && header.length < TRI_POSITION_BYTES)) {
        tri_call_handler(&context->module->btl, rx->stream->peer, TRI_TAG_MATCH,
                         take_message(rx, header), header.length);
        count++;
    }
    tri_context_lock_biased(context);

    context->counters.messages_received += count;
    tri_reorder_count_in_block(rx->stream, tri_set_of(rx->stream)->proc, block, count, false);
    const int events = release_cells(rx, context, count);
    return tri_unlikely(has_more) ? events + tri_fastbox_read(rx) : events;
}

/* ---- Sending ---- */

void tri_fastbox_take_offer(tri_stream_t *source, const tri_record_header_t *record)
{
    tri_stream_t *stream = tri_stream_messages(source);

    if (!tri_shared_offer_is_current(stream, record)) {
        return;
    }
    tri_fastbox_t *fastbox = fastbox_of(stream);
    if (NULL != fastbox && !stream->has_fastbox) {
        memcpy(&fastbox->tx.offer, record + 1, sizeof(fastbox->tx.offer));
        stream->has_fastbox = true;
    }
}

static bool map_offered_box(tri_stream_t *stream, tri_fastbox_tx_t *tx)
{
    if (!tri_shared_map(stream, &tx->offer, &tx->shared)) {
        return false;
    }
    tx->cells = ((tri_fastbox_memory_t *) tx->shared.base)->cells;
    return true;
}

bool tri_fastbox_find_room(tri_stream_t *stream, uint32_t span)
{
    tri_fastbox_tx_t *tx = &tri_set_of(stream)->fastbox->tx;

    if (tri_unlikely(NULL == tx->cells) && !map_offered_box(stream, tx)) {
        stream->has_fastbox = false;
        return false;
    }
    const tri_fastbox_memory_t *memory = tx->shared.base;
    tx->limit = atomic_load_explicit(&memory->taken, memory_order_acquire) + TRI_FASTBOX_SIZE;
    return tri_fastbox_has_room(tx, span);
}
