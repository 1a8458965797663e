/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Large messages through a bounce buffer. Within a host, the transport's get has the kernel copy a
 * message on the receiver's core. A sender that waits in MPI has a core to spare. It can copy the
 * message into shared memory while the receiver copies it out, which is faster on some pairs of
 * cores and slower on others. So a receiver times both methods, for each peer and size.
 *
 * The receiver never depends on the sender. If no data comes within bounce_wait, it leaves the rest
 * of the message to the transport.
 *
 * Positions count the bytes that have been asked of the sender. The sender stores `filled` with
 * release after the data, and the receiver loads it with acquire. The receiver asks for a part of
 * the buffer to be filled again only behind a release fence. `start` is relaxed, because the packet
 * with the request follows it, and an old value only makes the sender copy in vain.
 */
#include "fastbox.h"
#include "recv.h"
#include "rma.h"

enum {
    /* Each class is for sizes of up to twice its smallest. The last has no limit. */
    SMALLEST_MESSAGE = 32768,
    SIZE_CLASSES = 10,
    /* The sender publishes this much at a time, so that the receiver can start early. */
    PIECE = 8192,
    /* Gets between two trials of the slower method. This doubles each time that it loses. */
    TRIAL_INTERVAL_MIN = 2,
    TRIAL_INTERVAL_MAX = 256,
    /* After N more misses than answers, 2^N - 1 gets do not ask the sender. */
    MISSES_MAX = 10,
    /* Gets between two attempts to allocate the buffer. */
    OFFER_INTERVAL = 1024,
};

typedef enum method { BY_TRANSPORT, BY_BOUNCE, METHODS } method_t;

typedef struct size_class {
    uint64_t ns_per_mib[METHODS][2]; /* of the latest two gets; UINT64_MAX for none */
    method_t fastest;
    unsigned trial_interval;
    unsigned until_trial;
} size_class_t;

/* Our buffer, which the peer fills. */
struct tri_bounce_rx {
    tri_shared_t shared; /* its base is NULL until it is offered */
    unsigned misses;
    unsigned skips; /* gets that are still to go without asking */
    size_class_t classes[SIZE_CLASSES];
};

typedef struct request_packet {
    tri_packet_header_t header;
    tri_record_header_t record;
    tri_bounce_request_t request;
} request_packet_t;

void tri_bounce_destroy(tri_context_t *context, tri_fastbox_t *fastbox)
{
    if (NULL != fastbox->bounce_tx.base) {
        context->module->transport->detach(context->worker, &fastbox->bounce_tx);
    }
    if (NULL == fastbox->bounce_rx) {
        return;
    }
    if (NULL != fastbox->bounce_rx->shared.base) {
        tri_shared_free(context, sizeof(tri_bounce_memory_t), &fastbox->bounce_rx->shared);
    }
    context->counters.memory -= sizeof(*fastbox->bounce_rx);
    free(fastbox->bounce_rx);
}

/* ---- Choosing the method ---- */

/* Only a peer with a fast box gets a buffer, which bounds their number. NULL for any other. */
static tri_bounce_rx_t *rx_of(const tri_stream_t *stream)
{
    tri_fastbox_t *fastbox = tri_stream_set(stream)->fastbox;

    if (NULL == fastbox || NULL == fastbox->rx.next) {
        return NULL;
    }
    if (NULL != fastbox->bounce_rx) {
        return fastbox->bounce_rx;
    }
    tri_bounce_rx_t *rx = calloc(1, sizeof(*rx));
    if (NULL == rx) {
        return NULL;
    }
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        rx->classes[i] = (size_class_t){{{UINT64_MAX, UINT64_MAX}, {UINT64_MAX, UINT64_MAX}},
                                        BY_TRANSPORT,
                                        TRIAL_INTERVAL_MIN,
                                        TRIAL_INTERVAL_MIN};
    }
    stream->context->counters.memory += sizeof(*rx);
    fastbox->bounce_rx = rx;
    return rx;
}

static size_class_t *class_of(tri_bounce_rx_t *rx, size_t size)
{
    size_t index = 0;

    while (index + 1 < SIZE_CLASSES && size >= (size_t) SMALLEST_MESSAGE << (index + 1)) {
        index++;
    }
    return &rx->classes[index];
}

/* The better of two gets, so that one interruption changes nothing. */
static uint64_t cost_of(const size_class_t *class, method_t method)
{
    return tri_min(class->ns_per_mib[method][0], class->ns_per_mib[method][1]);
}

static void note_time(tri_bounce_rx_t *rx, method_t method, size_t size, uint64_t start_ns)
{
    size_class_t *class = class_of(rx, size);

    class->ns_per_mib[method][1] = class->ns_per_mib[method][0];
    class->ns_per_mib[method][0] = (tri_now_ns() - start_ns) * TRI_KIB / (size / TRI_KIB);

    const method_t fastest = cost_of(class, BY_BOUNCE) < cost_of(class, BY_TRANSPORT)
                                 ? BY_BOUNCE
                                 : BY_TRANSPORT;
    if (fastest != class->fastest) {
        class->fastest = fastest;
        class->trial_interval = TRIAL_INTERVAL_MIN;
        class->until_trial = TRIAL_INTERVAL_MIN;
    } else if (method != fastest && 0 == class->until_trial) {
        class->trial_interval = (unsigned) tri_min(2 * (size_t) class->trial_interval,
                                                   TRIAL_INTERVAL_MAX);
        class->until_trial = class->trial_interval;
    } else if (class->until_trial > 0) {
        class->until_trial--;
    }
}

static void note_answer(tri_bounce_rx_t *rx, bool has_answered)
{
    if (has_answered) {
        rx->misses -= rx->misses > 0;
    } else {
        rx->skips = (1U << rx->misses) - 1;
        rx->misses += rx->misses < MISSES_MAX;
    }
}

static bool should_bounce(tri_bounce_rx_t *rx, size_t size)
{
    const size_class_t *class = class_of(rx, size);
    const bool is_trial = 0 == class->until_trial;

    if (rx->skips > 0) {
        rx->skips--;
        return false;
    }
    return BY_BOUNCE == class->fastest ? !is_trial : is_trial;
}

/* In an exchange no core is spare, and a rank with a large message of its own under way is in one.
 * Outside a poll the rank is posting the receive, and may be about to send or to compute. */
static bool is_candidate(const tri_rma_t *rma)
{
    const tri_context_t *context = rma->op.stream->context;
    const tri_module_t *module = context->module;

    return context->polling && 0 != module->component->settings.bounce_wait_us && !module->resumes
           && rma->transfer.size >= SMALLEST_MESSAGE && !rma->local_on_accelerator
           && 0 == atomic_load_explicit(&module->open_send_buffers, memory_order_relaxed);
}

/* ---- The receiver's copy ---- */

static bool send_request(tri_stream_t *stream, tri_bounce_request_t request)
{
    request_packet_t packet = {.record = {sizeof(request), TRI_RECORD_BOUNCE_REQUEST, 0, 0},
                               .request = request};

    if (sizeof(packet) > stream->max_inject) {
        return false;
    }
    atomic_thread_fence(memory_order_release);
    const tri_status_t status = tri_packet_inject(stream, &packet.header, sizeof(packet));
    tri_stream_update_max_inject(stream);
    return TRI_OK == status;
}

/* Returns the position up to which the buffer is filled, or `taken` if no more has come in time. */
static uint64_t await_data(const tri_bounce_memory_t *memory, uint64_t taken, uint64_t wait_ns)
{
    uint64_t filled = atomic_load_explicit(&memory->filled, memory_order_acquire);

    if (filled > taken) {
        return filled;
    }
    const uint64_t deadline = tri_now_ns() + wait_ns;
    for (bool is_late = false; filled <= taken && !is_late;) {
        is_late = tri_now_ns() > deadline;
        filled = atomic_load_explicit(&memory->filled, memory_order_acquire);
    }
    return tri_max(filled, taken);
}

/* Returns the number of bytes at the message's start that have come. */
static size_t copy_out(tri_stream_t *stream, tri_bounce_memory_t *memory, const tri_rma_t *rma)
{
    const uint64_t wait_ns = stream->context->module->component->settings.bounce_wait_us
                             * TRI_NS_PER_US;
    const uint64_t start = atomic_load_explicit(&memory->start, memory_order_relaxed);
    const size_t size = rma->transfer.size;
    size_t asked = 0;
    size_t taken = 0;

    while (taken < size) {
        if (asked < size && asked - taken <= TRI_BOUNCE_SIZE / 2) {
            const size_t length = tri_min(size - asked,
                                          0 == asked ? TRI_BOUNCE_SIZE : TRI_BOUNCE_SIZE / 2);

            if (!send_request(stream, (tri_bounce_request_t){rma->target.region,
                                                             rma->transfer.remote + asked,
                                                             start + asked, length})) {
                break;
            }
            asked += length;
        }
        const size_t filled = await_data(memory, start + taken, wait_ns) - start;
        /* Each half ends a copy, since it is then asked for again. */
        const size_t end = tri_min(tri_min(filled, asked),
                                   taken - taken % (TRI_BOUNCE_SIZE / 2) + TRI_BOUNCE_SIZE / 2);
        if (end == taken) {
            break;
        }
        memcpy((char *) rma->transfer.local + taken, &memory->bytes[taken % TRI_BOUNCE_SIZE],
               end - taken);
        taken = end;
    }
    /* This withdraws the requests that the sender has yet to see. */
    atomic_store_explicit(&memory->start, start + (asked / TRI_BOUNCE_SIZE + 1) * TRI_BOUNCE_SIZE,
                          memory_order_relaxed);
    return taken;
}

/* Returns whether the whole message has come. Otherwise the transfer names what is left. */
static bool try_bounce(tri_bounce_rx_t *rx, tri_rma_t *rma)
{
    tri_stream_t *stream = tri_stream_messages(rma->op.stream);

    if (NULL == rx->shared.base) {
        const bool is_offered = tri_shared_offer(stream, TRI_RECORD_BOUNCE_BUFFER,
                                                 sizeof(tri_bounce_memory_t), &rx->shared);
        rx->skips = is_offered ? 0 : OFFER_INTERVAL;
        return false;
    }
    const uint64_t start_ns = tri_now_ns();
    const size_t taken = copy_out(stream, rx->shared.base, rma);
    const bool is_whole = taken == rma->transfer.size;

    stream->context->counters.bounced_bytes += taken;
    note_answer(rx, is_whole);
    if (is_whole) {
        note_time(rx, BY_BOUNCE, taken, start_ns);
    } else {
        rma->transfer.local = (char *) rma->transfer.local + taken;
        rma->transfer.remote += taken;
        rma->transfer.size -= taken;
    }
    return is_whole;
}

bool tri_bounce_get(tri_rma_t *rma)
{
    const tri_stream_t *stream = rma->op.stream;
    tri_timed_get_t *timed = &stream->context->timed_get;

    /* A bounce would add to the time that is being taken, so there is none. A later get from the
     * same peer waits its turn. One from another peer does not, and so ends the timing. */
    if (NULL != timed->get) {
        timed->get = stream == timed->get->stream ? timed->get : NULL;
        return false;
    }
    tri_bounce_rx_t *rx = is_candidate(rma) ? rx_of(stream) : NULL;
    if (NULL == rx) {
        return false;
    }
    if (should_bounce(rx, rma->transfer.size)) {
        return try_bounce(rx, rma);
    }
    if (0 == stream->posted) {
        *timed = (tri_timed_get_t){&rma->op, tri_now_ns()};
    }
    return false;
}

/* Some transports copy only while they are polled. Their time then includes the rank's absence,
 * which delays the sender as much. */
void tri_bounce_end_timed_get(tri_context_t *context, int status)
{
    const tri_rma_t *rma = tri_rma_of(context->timed_get.get);
    tri_bounce_rx_t *rx = OPAL_SUCCESS == status ? rx_of(rma->op.stream) : NULL;

    context->timed_get.get = NULL;
    if (NULL != rx) {
        note_time(rx, BY_TRANSPORT, rma->transfer.size, context->timed_get.start_ns);
    }
}

/* ---- The sender's copy ---- */

void tri_bounce_take_offer(tri_stream_t *source, const tri_record_header_t *record)
{
    const tri_stream_t *stream = tri_stream_messages(source);
    tri_fastbox_t *fastbox = tri_set_of(stream)->fastbox;

    if (NULL != fastbox && NULL == fastbox->bounce_tx.base
        && tri_shared_offer_is_current(stream, record)) {
        (void) tri_shared_map(stream, (const tri_shared_offer_t *) (record + 1),
                              &fastbox->bounce_tx);
    }
}

bool tri_bounce_request_is_valid(const tri_module_t *module, const tri_record_header_t *record)
{
    const tri_bounce_request_t *request = (const tri_bounce_request_t *) (record + 1);

    return module->caps.can_share && sizeof(*request) == record->length
           && request->length <= TRI_BOUNCE_SIZE - request->position % TRI_BOUNCE_SIZE;
}

static void copy_in(tri_bounce_memory_t *memory, const char *from,
                    const tri_bounce_request_t *request)
{
    uint8_t *to = &memory->bytes[request->position % TRI_BOUNCE_SIZE];

    for (size_t done = 0; done < request->length;) {
        const size_t length = tri_min(request->length - done, PIECE);

        memcpy(to + done, from + done, length);
        done += length;
        atomic_store_explicit(&memory->filled, request->position + done, memory_order_release);
    }
}

/* `filled` vouches for all of the message before it, so only the very next bytes are served. */
static bool is_next(const tri_bounce_memory_t *memory, const tri_bounce_request_t *request)
{
    return request->position
           == tri_max(atomic_load_explicit(&memory->start, memory_order_relaxed),
                      atomic_load_explicit(&memory->filled, memory_order_relaxed));
}

/* A request that we cannot serve goes unanswered, like one that we see too late. */
void tri_bounce_take_request(tri_stream_t *source, const tri_record_header_t *record)
{
    const tri_bounce_request_t *request = (const tri_bounce_request_t *) (record + 1);
    const tri_fastbox_t *fastbox = tri_stream_set(source)->fastbox;
    tri_bounce_memory_t *memory = NULL != fastbox ? fastbox->bounce_tx.base : NULL;

    if (NULL == memory || !is_next(memory, request)) {
        return;
    }
    const tri_region_t *region = tri_region_acquire(
        &source->context->module->component->process->regions, request->region, request->address,
        request->length, MCA_BTL_REG_FLAG_REMOTE_READ);

    if (NULL != region && !tri_region_is_on_accelerator(region)) {
        copy_in(memory, tri_region_at(region, request->address), request);
    }
    tri_region_release(region);
}
