/* SPDX-License-Identifier: BSD-3-Clause */
/* The BTL's sending calls. */
#include "fastbox.h"
#include "reorder.h"

enum {
    SEND_QUEUED = 0,
    SEND_COMPLETE = 1,
    /* Below this, a copy costs less than a second piece. */
    GATHER_MIN = 2048,
    /* The same in shared memory, where the pieces are only copied together. */
    SHARED_GATHER_MIN = 256,
    /* From this many held messages, a thread reserves their positions in the reorder window. */
    LONG_BURST = 4,
};

/* ob1 gives priority to every message that it has numbered. */
TRI_INLINE tri_op_t *take_op(tri_context_t *context, size_t size, uint32_t flags)
{
    if (tri_unlikely(!(flags & MCA_BTL_DES_FLAGS_PRIORITY))) {
        return tri_op_alloc(&context->pools, size, flags);
    }
    tri_op_t *op = tri_op_take(&context->pools, size, flags, TRI_NEED_OPTIONAL);
    return tri_likely(NULL != op) ? op : tri_op_take_unregistered(context, size, flags);
}

TRI_INLINE mca_btl_base_descriptor_t *alloc(tri_context_t *context, size_t size, uint32_t flags)
{
    return (mca_btl_base_descriptor_t *) take_op(context, size, flags);
}

TRI_INLINE int release(mca_btl_base_descriptor_t *des)
{
    tri_op_release((tri_op_t *) des);
    return OPAL_SUCCESS;
}

static TRI_NOINLINE tri_op_t *pack(tri_op_t *op, opal_convertor_t *convertor, size_t reserve,
                                   size_t *size)
{
    struct iovec iov = {(char *) op->segments[0].seg_addr.pval + reserve, *size};
    uint32_t iov_count = 1;

    if (opal_convertor_pack(convertor, &iov, &iov_count, size) < 0) {
        tri_op_release(op);
        return NULL;
    }
    op->segments[0].seg_len = reserve + *size;
    return op;
}

/* Buffered sends have completed already, so they promise no further completion. Nor do copies. */
static bool has_long_backlog(const tri_stream_t *stream)
{
    return NULL != stream && stream->backlog_bytes >= TRI_FLOW_WINDOW
           && TRI_OP_BUFFERED != stream->backlog.tail->kind
           && TRI_OP_PACKET_COPY != stream->backlog.tail->kind;
}

/* ob1 prepares the fragments of a large message until it is refused, and resumes at a completion.
 * A long backlog means that one will come. */
static TRI_NOINLINE bool has_enough_fragments(tri_context_t *context, const tri_peer_t *peer)
{
    const tri_stream_t *stream = tri_peer_messages(peer, context);

    return has_long_backlog(stream) || has_long_backlog(stream->other_lane);
}

/* The operation's second segment is the user's memory. */
TRI_INLINE tri_op_t *take_op_in_place(tri_context_t *context, size_t reserve, void *bytes,
                                      size_t size, uint32_t flags)
{
    tri_op_t *op = take_op(context, reserve, flags);

    if (tri_likely(NULL != op)) {
        op->segments[1] = (mca_btl_base_segment_t){.seg_addr.pval = bytes, .seg_len = size};
        op->des.des_segment_count = 2;
    }
    return op;
}

TRI_INLINE bool gathering_pays(const tri_caps_t *caps, size_t reserve, size_t size)
{
    if (size < SHARED_GATHER_MIN || !caps->can_gather) {
        return false;
    }
    return caps->can_share
           || (size >= GATHER_MIN && TRI_PACKET_OVERHEAD + reserve + size > caps->inject_size);
}

TRI_INLINE tri_op_t *prepare(tri_context_t *context, const tri_peer_t *peer,
                             opal_convertor_t *convertor, size_t reserve, size_t *size,
                             uint32_t flags)
{
    const tri_module_t *module = context->module;

    if (tri_unlikely(!(flags & MCA_BTL_DES_FLAGS_PRIORITY)
                     && has_enough_fragments(context, peer))) {
        return NULL;
    }
    *size = tri_min(*size, tri_module_max_body(module) - reserve);

    void *bytes = tri_convertor_bytes(convertor);
    if (NULL != bytes && gathering_pays(&module->caps, reserve, *size)) {
        return take_op_in_place(context, reserve, bytes, *size, flags);
    }

    tri_op_t *op = take_op(context, reserve + *size, flags);
    if (tri_unlikely(NULL == op)) {
        return NULL;
    }
    if (tri_unlikely(NULL == bytes)) {
        return pack(op, convertor, reserve, size);
    }
    tri_copy((char *) op->segments[0].seg_addr.pval + reserve, bytes, *size);
    return op;
}

/* Only eager messages are held. A peer is already waiting for any control message. */
TRI_INLINE bool may_hold(const tri_module_t *module, mca_btl_base_tag_t tag, size_t length)
{
    return TRI_TAG_MATCH == tag && length <= module->hold_limit;
}

TRI_INLINE void note_expected_reply(tri_stream_t *stream, const tri_op_t *op,
                                    mca_btl_base_tag_t tag)
{
    if (tri_message_expects_reply(tag, op->segments[0].seg_addr.pval, op->segments[0].seg_len)) {
        stream->expects_reply = true;
        /* Unless the rank polls again, the progress thread takes over at its next look. */
        stream->context->progress.was_visited = false;
    }
}

TRI_INLINE void after_inject(tri_stream_t *stream, bool holdable)
{
    stream->context->counters.messages_sent++;
    if (holdable) {
        tri_burst_begin(stream);
    } else {
        tri_stream_update_max_inject(stream);
    }
}

TRI_INLINE tri_status_t inject_gathered(const tri_module_t *module, tri_stream_t *stream,
                                        tri_op_t *op)
{
    tri_op_list_pieces(op);
    tri_packet_set_header(stream, tri_op_packet(op), tri_op_packet_length(op));
    return tri_packet_posted(
        stream, tri_op_packet_length(op),
        module->transport->inject_gathered(&stream->link, op->request.iov, op->request.iov_count));
}

/* A message whose payload memcpy can read. */
typedef struct message {
    const void *header;
    const void *payload;
    size_t header_size;
    size_t payload_size;
    size_t size; /* of both */
} message_t;

TRI_INLINE void copy_message(char *to, const message_t *message)
{
    tri_copy(to, message->header, message->header_size);
    tri_copy(to + message->header_size, message->payload, message->payload_size);
}

TRI_INLINE bool fits_fastbox(tri_stream_t *stream, size_t size)
{
    const uint32_t span = tri_fastbox_span(size);

    return tri_likely(tri_fastbox_has_room(&tri_set_of(stream)->fastbox->tx, span))
           || tri_fastbox_find_room(stream, span);
}

TRI_INLINE void post_in_fastbox(tri_context_t *context, tri_stream_t *stream,
                                const message_t *message, uint32_t position)
{
    tri_fastbox_tx_t *tx = &tri_set_of(stream)->fastbox->tx;

    context->counters.messages_sent++;
    context->counters.packets_sent++;
    context->counters.bytes_sent += tri_fastbox_span(message->size);
    copy_message(tri_fastbox_message(tx), message);
    tri_fastbox_post(tx, stream->sent, position, message->size);
}

static TRI_NOINLINE bool try_op_in_fastbox(tri_stream_t *stream, tri_op_t *op)
{
    const tri_record_header_t *record = tri_op_record(op);
    const message_t message = {op->segments[0].seg_addr.pval, op->segments[1].seg_addr.pval,
                               op->segments[0].seg_len, record->length - op->segments[0].seg_len,
                               record->length};

    if (message.size > TRI_FASTBOX_MESSAGE_MAX
        || (op->des.des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK)
        || !tri_fastbox_can_name(record->position, tri_positions_of(message.size))
        || !fits_fastbox(stream, message.size)) {
        return false;
    }
    post_in_fastbox(stream->context, stream, &message, record->position);
    if (op->des.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
        tri_op_release(op);
    }
    return true;
}

static TRI_NOINLINE bool try_inject_op(tri_module_t *module, tri_stream_t *stream, tri_op_t *op)
{
    const bool gathers = op->des.des_segment_count > 1;
    const bool fits = gathers ? 0 != module->caps.gathered_inject_size
                              : tri_op_packet_length(op) <= stream->max_inject;

    if (!fits || (op->des.des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK)) {
        return false;
    }
    const tri_status_t status = gathers ? inject_gathered(module, stream, op)
                                        : tri_op_inject(stream, op);
    if (TRI_OK != status) {
        return false;
    }
    note_expected_reply(stream, op, tri_op_record(op)->tag);
    after_inject(stream, may_hold(module, tri_op_record(op)->tag, op->length));
    if (op->des.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) {
        tri_op_release(op);
    }
    return true;
}

TRI_INLINE uint32_t take_positions(tri_stream_t *stream, tri_proc_t *proc, uint32_t count,
                                   bool has_threads)
{
    const tri_context_t *context = stream->context;

    /* The reservation is for one peer, and a thread that alternates between peers would waste it.
     */
    if (has_threads && 1 == count && stream->held >= LONG_BURST && tri_burst_holding_pays(stream)
        && (NULL == context->reserved_positions || stream == context->reserved_positions->stream)) {
        return tri_reorder_take_in_burst(stream);
    }
    return tri_reorder_take(proc, count, has_threads);
}

TRI_INLINE int send_message(tri_module_t *module, tri_context_t *context, bool has_threads,
                            tri_peer_t *peer, tri_op_t *op, mca_btl_base_tag_t tag)
{
    tri_stream_t *messages = has_threads ? tri_peer_messages(peer, context) : peer->messages;
    tri_stream_t *stream = messages;
    bool is_blocked = false;

    tri_record_set_header(op, TRI_RECORD_MESSAGE, tag);
    const size_t length = tri_op_packet_length(op);
    const tri_lane_t lane = tri_module_lane(module, length);
    if (tri_unlikely(TRI_LANE_MESSAGES != lane || NULL == stream->context)) {
        stream = tri_stream_to(peer, context, lane);
        if (NULL == stream) {
            tri_fatal_no_memory(module->component, "a connection");
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        messages = tri_stream_messages(stream);
    }
    tri_record_header_t *record = tri_op_record(op);
    if (tri_message_is_numbered(tag, record->length)) {
        tri_proc_t *proc = tri_set_of(messages)->proc;
        const uint32_t count = tri_positions_of(record->length);
        const uint32_t position = take_positions(stream, proc, count, has_threads);

        record->position = (uint16_t) position;
        op->window_end = position + count;
        is_blocked = !tri_reorder_admits(proc, op->window_end);
    }
    if (0 != messages->max_inject && !is_blocked) {
        if (TRI_TAG_MATCH == tag && messages->has_fastbox && try_op_in_fastbox(messages, op)) {
            return SEND_COMPLETE;
        }
        if ((length <= messages->max_inject || length <= module->caps.gathered_inject_size)
            && try_inject_op(module, messages, op)) {
            return SEND_COMPLETE;
        }
    }

    context->counters.messages_sent++;
    note_expected_reply(stream, op, tag);
    if (tri_unlikely(is_blocked)) {
        tri_reorder_block(stream, op);
    } else {
        tri_backlog_submit(stream, op, may_hold(module, tag, op->length),
                           module->component->settings.coalesce_gap_us);
    }
    return SEND_QUEUED;
}

/* With its tag a constant, an eager message is spared every test of the tag. */
TRI_INLINE int send_by_tag(tri_module_t *module, tri_context_t *context, bool has_threads,
                           tri_peer_t *peer, tri_op_t *op, mca_btl_base_tag_t tag)
{
    if (tri_likely(TRI_TAG_MATCH == tag)) {
        return send_message(module, context, has_threads, peer, op, TRI_TAG_MATCH);
    }
    return send_message(module, context, has_threads, peer, op, tag);
}

/* This takes only a message of one position, which cannot lie in two blocks. */
TRI_INLINE bool try_fastbox(tri_context_t *context, tri_stream_t *stream, bool has_threads,
                            const message_t *message)
{
    uint32_t position;

    if (message->size >= TRI_POSITION_BYTES || !fits_fastbox(stream, message->size)
        || !tri_reorder_try_take(tri_set_of(stream)->proc, 1, has_threads, &position)) {
        return false;
    }
    post_in_fastbox(context, stream, message, position);
    return true;
}

typedef struct small_packet {
    tri_packet_header_t header;
    tri_record_header_t record;
    char body[];
} small_packet_t;

/* The packet is built in the resend buffer if there is one, and so is never copied. */
TRI_INLINE bool try_inject(tri_stream_t *stream, bool has_threads, const message_t *message,
                           mca_btl_base_tag_t tag)
{
    _Alignas(small_packet_t) char on_stack[TRI_INJECT_MAX];
    const bool resumes = stream->context->module->resumes;
    const size_t size = message->size;
    const size_t length = TRI_PACKET_OVERHEAD + tri_wire_align(size);
    const uint32_t count = tri_message_is_numbered(tag, size) ? tri_positions_of(size) : 0;
    small_packet_t *packet = resumes ? tri_resend_reserve(stream, length) : on_stack;
    uint32_t position = 0;

    if (tri_unlikely(NULL == packet)
        || (count > 0
            && !tri_reorder_try_take(tri_set_of(stream)->proc, count, has_threads, &position))) {
        return false;
    }
    packet->record = (tri_record_header_t){(uint32_t) size, TRI_RECORD_MESSAGE, tag,
                                           (uint16_t) position};
    tri_clear_padding(packet->body, size);
    copy_message(packet->body, message);
    if (TRI_OK != tri_packet_inject(stream, &packet->header, length)) {
        if (count > 0) {
            tri_reorder_skip(stream, position, count);
        }
        return false;
    }
    if (resumes) {
        tri_resend_commit(stream, length);
    }
    after_inject(stream, may_hold(stream->context->module, tag, length - sizeof(packet->header)));
    return true;
}

/* Sends all or nothing. Leaves the convertor as it was, for the caller to start again from. */
TRI_INLINE bool try_send_now(tri_context_t *context, tri_stream_t *stream, bool has_threads,
                             const opal_convertor_t *convertor, message_t message,
                             mca_btl_base_tag_t tag)
{
    tri_assert(0 == stream->max_inject % TRI_WIRE_ALIGN);
    if (TRI_PACKET_OVERHEAD + message.size > stream->max_inject) {
        return false;
    }
    if (message.payload_size > 0) {
        message.payload = tri_convertor_bytes(convertor);
        if (tri_unlikely(NULL == message.payload)) {
            return false;
        }
    }
    if (tri_unlikely(TRI_TAG_MATCH != tag)) {
        return try_inject(stream, has_threads, &message, tag);
    }
    return (stream->has_fastbox && try_fastbox(context, stream, has_threads, &message))
           || try_inject(stream, has_threads, &message, TRI_TAG_MATCH);
}

TRI_INLINE int send_now(tri_context_t *context, bool has_threads, const tri_peer_t *peer,
                        const opal_convertor_t *convertor, const void *header, size_t header_size,
                        size_t payload_size, uint32_t flags, mca_btl_base_tag_t tag,
                        mca_btl_base_descriptor_t **des)
{
    tri_stream_t *stream = has_threads ? tri_peer_messages(peer, context) : peer->messages;
    const size_t size = header_size + payload_size;
    const message_t message = {header, NULL, header_size, payload_size, size};

    if (try_send_now(context, stream, has_threads, convertor, message, tag)) {
        return OPAL_SUCCESS;
    }
    /* ob1 does not fall back on btl_alloc. */
    if (NULL != des) {
        *des = alloc(context, size, flags);
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/*
 * Defines both forms of an entry point. The locked one works in the context that `enter` locks.
 * Nobody tells a BTL when a later MPI Session raises the thread level, so the unlocked form watches
 * for that and installs the locked ones. It does that last, because a tail call would make the
 * compiler load every stack argument on entry.
 */
#define ENTRY_POINT(type, name, parameters, arguments, enter, body) \
    static TRI_NOINLINE type name##_locked parameters               \
    {                                                               \
        TRI_UNUSED tri_module_t *module = tri_module_of(btl);       \
        TRI_UNUSED const bool has_threads = true;                   \
        tri_context_t *context = (enter);                           \
        type result = (type) (body);                                \
        tri_context_unlock_mutex(context);                          \
        return result;                                              \
    }                                                               \
    static type name##_unlocked parameters                          \
    {                                                               \
        tri_module_t *module = tri_module_of(btl);                  \
        TRI_UNUSED const bool has_threads = false;                  \
        tri_context_t *context = module->context;                   \
        if (tri_unlikely(opal_using_threads())) {                   \
            type locked_result = name##_locked arguments;           \
            tri_send_set_entry_points(btl);                         \
            return locked_result;                                   \
        }                                                           \
        tri_context_lock_biased(context);                           \
        type result = (type) (body);                                \
        tri_context_unlock_biased(context);                         \
        return result;                                              \
    }

typedef mca_btl_base_descriptor_t *descriptor_t;

/* A descriptor stays in the context that made it, whichever thread sends or frees it. */
TRI_INLINE tri_context_t *enter_context_of(descriptor_t des)
{
    tri_context_t *context = ((tri_op_t *) des)->pool->context;

    tri_context_lock_mutex(context);
    return context;
}

ENTRY_POINT(descriptor_t, btl_alloc,
            (mca_btl_base_module_t * btl, tri_peer_t *peer, TRI_UNUSED uint8_t order, size_t size,
             uint32_t flags),
            (btl, peer, order, size, flags), tri_affinity_enter(module, peer),
            alloc(context, size, flags))

ENTRY_POINT(int, btl_free, (mca_btl_base_module_t * btl, descriptor_t des), (btl, des),
            enter_context_of(des), release(des))

ENTRY_POINT(descriptor_t, btl_prepare_src,
            (mca_btl_base_module_t * btl, tri_peer_t *peer, opal_convertor_t *convertor,
             TRI_UNUSED uint8_t order, size_t reserve, size_t *size, uint32_t flags),
            (btl, peer, convertor, order, reserve, size, flags), tri_affinity_enter(module, peer),
            prepare(context, peer, convertor, reserve, size, flags))

ENTRY_POINT(int, btl_send,
            (mca_btl_base_module_t * btl, tri_peer_t *peer, descriptor_t des,
             mca_btl_base_tag_t tag),
            (btl, peer, des, tag), enter_context_of(des),
            send_by_tag(module, context, has_threads, peer, (tri_op_t *) des, tag))

ENTRY_POINT(int, btl_sendi,
            (mca_btl_base_module_t * btl, tri_peer_t *peer, opal_convertor_t *convertor,
             void *header, size_t header_size, size_t payload_size, TRI_UNUSED uint8_t order,
             uint32_t flags, mca_btl_base_tag_t tag, descriptor_t *des),
            (btl, peer, convertor, header, header_size, payload_size, order, flags, tag, des),
            tri_affinity_enter(module, peer),
            send_now(context, has_threads, peer, convertor, header, header_size, payload_size,
                     flags, tag, des))

/*
 * ---- The same calls for a module that may be one of a peer's several rails ----
 *
 * ob1 takes the rails in turn for every message, and small ones would then arrive out of order and
 * seldom share a packet. So all rails give it the endpoint of the first, and send those there. A
 * latency cannot do that: ob1 uses no other rail for RDMA, nor answers a rendezvous on one.
 */

#define CALL_ON_RAIL(name, peer, ...)                                                    \
    (opal_using_threads() ? name##_locked : name##_unlocked)(&(peer)->module->btl, peer, \
                                                             __VA_ARGS__)

/* ob1 sets this flag on fragments, and on the headers that hold a key for the rail it has chosen.
 */
TRI_INLINE tri_peer_t *rail_by_flags(mca_btl_base_module_t *btl, tri_peer_t *endpoint,
                                     uint32_t flags)
{
    return flags & MCA_BTL_DES_FLAGS_SIGNAL ? tri_peer_of_endpoint(tri_module_of(btl), endpoint)
                                            : endpoint;
}

static descriptor_t rail_alloc(mca_btl_base_module_t *btl, tri_peer_t *endpoint, uint8_t order,
                               size_t size, uint32_t flags)
{
    if (NULL == endpoint) {
        return btl_alloc_locked(btl, NULL, order, size, flags);
    }
    tri_peer_t *peer = rail_by_flags(btl, endpoint, flags);
    return CALL_ON_RAIL(btl_alloc, peer, order, size, flags);
}

static descriptor_t rail_prepare_src(mca_btl_base_module_t *btl, tri_peer_t *endpoint,
                                     opal_convertor_t *convertor, uint8_t order, size_t reserve,
                                     size_t *size, uint32_t flags)
{
    tri_peer_t *peer = rail_by_flags(btl, endpoint, flags);

    return CALL_ON_RAIL(btl_prepare_src, peer, convertor, order, reserve, size, flags);
}

TRI_INLINE tri_module_t *module_of_descriptor(descriptor_t des)
{
    return ((tri_op_t *) des)->pool->context->module;
}

static int rail_free(TRI_UNUSED mca_btl_base_module_t *btl, descriptor_t des)
{
    return (opal_using_threads() ? btl_free_locked
                                 : btl_free_unlocked)(&module_of_descriptor(des)->btl, des);
}

static int rail_send(mca_btl_base_module_t *btl, tri_peer_t *endpoint, descriptor_t des,
                     mca_btl_base_tag_t tag)
{
    tri_peer_t *peer = tri_peer_of_endpoint(module_of_descriptor(des), endpoint);

    tri_assert(btl == &peer->module->btl || (TRI_TAG_RGET != tag && TRI_TAG_PUT != tag));
    return CALL_ON_RAIL(btl_send, peer, des, tag);
}

static int rail_sendi(mca_btl_base_module_t *btl, tri_peer_t *endpoint, opal_convertor_t *convertor,
                      void *header, size_t header_size, size_t payload_size, uint8_t order,
                      uint32_t flags, mca_btl_base_tag_t tag, descriptor_t *des)
{
    tri_peer_t *peer = tri_likely(TRI_TAG_MATCH == tag)
                           ? endpoint
                           : tri_peer_of_endpoint(tri_module_of(btl), endpoint);

    return CALL_ON_RAIL(btl_sendi, peer, convertor, header, header_size, payload_size, order, flags,
                        tag, des);
}

void tri_send_set_entry_points(mca_btl_base_module_t *btl)
{
    tri_module_t *module = tri_module_of(btl);
    const bool locked = opal_using_threads();

    if (module->has_sibling) {
        btl->btl_alloc = rail_alloc;
        btl->btl_free = rail_free;
        btl->btl_prepare_src = rail_prepare_src;
        module->send = rail_send;
        module->sendi = rail_sendi;
    } else {
        btl->btl_alloc = locked ? btl_alloc_locked : btl_alloc_unlocked;
        btl->btl_free = locked ? btl_free_locked : btl_free_unlocked;
        btl->btl_prepare_src = locked ? btl_prepare_src_locked : btl_prepare_src_unlocked;
        module->send = locked ? btl_send_locked : btl_send_unlocked;
        module->sendi = locked ? btl_sendi_locked : btl_sendi_unlocked;
    }
    btl->btl_send = module->component->settings.report ? tri_send_and_count : module->send;
    btl->btl_sendi = module->component->settings.report ? tri_sendi_and_count : module->sendi;
}
