/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics over messages: the target's side. It checks the key and the bounds. */
#include "recv.h"
#include "rma.h"

static const tri_region_t *acquire_region(const tri_stream_t *stream,
                                          const tri_rma_header_t *request, uint32_t access)
{
    return tri_region_acquire(&stream->context->module->component->process->regions,
                              request->region, request->address, request->size, access);
}

/* Fails the stream and returns false if an accelerator refuses the copy. */
static bool copy_bytes(tri_stream_t *stream, void *to, const void *from, size_t size,
                       bool on_accelerator)
{
    if (tri_unlikely(on_accelerator)) {
        return 0 == size || tri_rma_am_stage(stream, to, from, size);
    }
    memmove(to, from, size);
    return true;
}

/* The same for an atomic. An accelerator's word is copied to the host and back under one lock. */
static bool perform_atomic(tri_stream_t *stream, const tri_atomic_t *atomic,
                           const tri_region_t *region, uint64_t address, uint64_t *old)
{
    static pthread_mutex_t staging = PTHREAD_MUTEX_INITIALIZER;
    char *memory = tri_region_at(region, address);
    tri_atomic_value_t word;

    if (tri_likely(!tri_region_is_on_accelerator(region))) {
        *old = tri_atomic_perform(atomic, memory);
        return true;
    }
    pthread_mutex_lock(&staging);
    bool is_done = tri_rma_am_stage(stream, &word, memory, atomic->size);
    if (is_done) {
        *old = tri_atomic_perform(atomic, &word);
        is_done = tri_atomic_load(&word, atomic->size) == *old
                  || tri_rma_am_stage(stream, memory, &word, atomic->size);
    }
    pthread_mutex_unlock(&staging);
    return is_done;
}

void tri_rma_respond_to_chunk(tri_stream_t *stream, const tri_record_header_t *record)
{
    const tri_rma_header_t *request = (const tri_rma_header_t *) (record + 1);
    const bool is_put = TRI_RECORD_PUT == record->kind;
    const tri_region_t *region = acquire_region(
        stream, request, is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE : MCA_BTL_REG_FLAG_REMOTE_READ);
    const tri_record_kind_t reply_kind = is_put ? TRI_RECORD_PUT_REPLY : TRI_RECORD_GET_REPLY;
    tri_rma_header_t reply = *request;

    reply.refused = NULL == region;
    if (NULL == region) {
        tri_rma_am_queue(stream, reply_kind, &reply, NULL, 0);
        return;
    }
    char *chunk = tri_region_at(region, request->address) + request->offset;
    if (!is_put) {
        tri_rma_am_queue_data(stream, reply_kind, &reply, chunk, request->length,
                              tri_region_is_on_accelerator(region));
    } else if (copy_bytes(stream, chunk, request + 1, request->length,
                          tri_region_is_on_accelerator(region))) {
        tri_rma_am_queue(stream, reply_kind, &reply, NULL, 0);
    }
    tri_region_release(region);
}

/* A request that the transport is serving for us. */
typedef struct pending_reply {
    tri_stream_t *stream;
    tri_record_kind_t reply_kind;
    tri_rma_header_t reply;
} pending_reply_t;

static tri_stream_t *queue_reply(const pending_reply_t *pending, bool refused, uint64_t fetched)
{
    tri_rma_header_t reply = pending->reply;

    reply.refused = refused;
    return tri_rma_am_queue(pending->stream, pending->reply_kind, &reply, &fetched,
                            TRI_RECORD_ATOMIC_REPLY == pending->reply_kind ? sizeof(fetched) : 0);
}

static void send_reply_later(tri_stream_t *stream, tri_record_kind_t kind, tri_rma_header_t reply,
                             int status, uint64_t fetched)
{
    tri_context_lock(stream->context);
    if (TRI_RECORD_ATOMIC_REPLY == kind) {
        tri_stream_set(stream)->pending_replies--;
    }
    tri_backlog_flush(
        queue_reply(&(pending_reply_t){stream, kind, reply}, OPAL_SUCCESS != status, fetched));
    tri_context_unlock(stream->context);
}

/* The callback's arguments hold all that the reply needs, so nothing is left to free at a close. */
static tri_rma_callback_t callback_for(const pending_reply_t *pending,
                                       mca_btl_base_rdma_completion_fn_t function)
{
    return (tri_rma_callback_t){.function = function,
                                .endpoint = (void *) pending->stream,
                                .context = (void *) (uintptr_t) pending->reply.transfer,
                                .data = (void *) (uintptr_t) pending->reply.size};
}

static void get_by_put_ended(TRI_UNUSED mca_btl_base_module_t *btl, tri_peer_t *stream,
                             TRI_UNUSED void *local,
                             TRI_UNUSED mca_btl_base_registration_handle_t *handle, void *transfer,
                             void *size, int status)
{
    const tri_rma_header_t reply = {.transfer = (uintptr_t) transfer, .size = (uintptr_t) size};

    send_reply_later((void *) stream, TRI_RECORD_GET_BY_PUT_REPLY, reply, status, 0);
}

void tri_rma_respond_by_put(tri_stream_t *stream, const tri_record_header_t *record)
{
    const tri_get_by_put_t *request = (const tri_get_by_put_t *) (record + 1);
    const tri_rma_header_t *get = &request->get;
    const pending_reply_t pending = {
        stream, TRI_RECORD_GET_BY_PUT_REPLY, {.transfer = get->transfer, .size = get->size}};
    const tri_region_t *region = acquire_region(stream, get, MCA_BTL_REG_FLAG_REMOTE_READ);
    const tri_rma_args_t put = {.kind = TRI_OP_PUT,
                                .owner = TRI_RMA_FOR_CORE,
                                .local = NULL != region ? tri_region_at(region, get->address)
                                                        : NULL,
                                .remote = request->destination,
                                .size = get->size,
                                .target.has_rkey = true,
                                .callback = callback_for(&pending, get_by_put_ended)};
    const bool is_in_host_memory = NULL != region && !tri_region_is_on_accelerator(region);

    tri_region_release(region);
    /* Connecting tells whether a put reaches the peer. */
    tri_backlog_flush(stream);
    if (!is_in_host_memory || !tri_rma_am_can_get_by_put(stream)
        || OPAL_SUCCESS != tri_rma_start(stream->context, stream->peer, &put)) {
        queue_reply(&pending, true, 0);
    }
}

static tri_rma_header_t atomic_reply(uint64_t transfer, uint64_t size)
{
    return (tri_rma_header_t){.transfer = transfer, .size = size, .length = (uint32_t) size};
}

static void atomic_ended(TRI_UNUSED mca_btl_base_module_t *btl, tri_peer_t *stream, void *fetched,
                         TRI_UNUSED mca_btl_base_registration_handle_t *handle, void *transfer,
                         void *size, int status)
{
    send_reply_later((void *) stream, TRI_RECORD_ATOMIC_REPLY,
                     atomic_reply((uintptr_t) transfer, (uintptr_t) size), status,
                     tri_atomic_load(fetched, (uintptr_t) size));
}

/* The origin cannot reach the device that does this region's atomics, so we ask it ourselves. */
static void forward_to_device(const pending_reply_t *pending, const tri_region_t *region,
                              uint64_t address, const tri_atomic_t *atomic)
{
    tri_context_t *context = pending->stream->context;
    tri_module_t *module = region->atomics_device->module;
    const tri_mr_t mr = *tri_region_mr(&region->handle, &module->rcache);
    const tri_rma_args_t request = {.kind = TRI_OP_ATOMIC,
                                    .owner = TRI_RMA_FOR_CORE,
                                    .remote = address,
                                    .size = atomic->size,
                                    .atomic = *atomic,
                                    .callback = callback_for(pending, atomic_ended)};

    tri_region_release(region);
    tri_stream_set(pending->stream)->pending_replies++;
    const tri_caller_t caller = tri_context_suspend_caller(context);
    tri_context_unlock(context);
    const int rc = tri_rma_loop_back(module, &request, mr.rkey);
    tri_worker_wake(module->context->worker);
    tri_context_lock(context);
    tri_context_resume_caller(context, caller);
    if (OPAL_SUCCESS != rc) {
        tri_stream_set(pending->stream)->pending_replies--;
        tri_stream_fail(pending->stream, "out of memory for an atomic");
    }
}

void tri_rma_respond_to_atomic(tri_stream_t *stream, const tri_record_header_t *record)
{
    const tri_rma_header_t *request = (const tri_rma_header_t *) (record + 1);
    const tri_atomic_t *atomic = (const tri_atomic_t *) (request + 1);
    const pending_reply_t pending = {stream, TRI_RECORD_ATOMIC_REPLY,
                                     atomic_reply(request->transfer, request->size)};
    const tri_region_t *region = acquire_region(stream, request, MCA_BTL_REG_FLAG_REMOTE_ATOMIC);

    if (NULL == region) {
        queue_reply(&pending, true, 0);
    } else if (NULL != region->atomics_device
               && tri_module_has_atomics_of(region->atomics_device->module, atomic->size)) {
        forward_to_device(&pending, region, request->address, atomic);
    } else {
        uint64_t old = 0;

        if (perform_atomic(stream, atomic, region, request->address, &old)) {
            queue_reply(&pending, false, old);
        }
        tri_region_release(region);
    }
}

int tri_rma_perform_locally(const tri_rma_t *rma)
{
    static const uint32_t access[] = {[TRI_OP_PUT] = MCA_BTL_REG_FLAG_REMOTE_WRITE,
                                      [TRI_OP_GET] = MCA_BTL_REG_FLAG_REMOTE_READ,
                                      [TRI_OP_ATOMIC] = MCA_BTL_REG_FLAG_REMOTE_ATOMIC};
    tri_stream_t *stream = rma->op.stream;
    const tri_region_t *region = tri_region_acquire(
        &stream->context->module->component->process->regions, rma->target.region,
        rma->transfer.remote, rma->transfer.size, access[rma->op.kind]);

    if (NULL == region) {
        return OPAL_ERR_BAD_PARAM;
    }
    char *memory = tri_region_at(region, rma->transfer.remote);
    const bool on_accelerator = tri_region_is_on_accelerator(region) || rma->local_on_accelerator;
    uint64_t old = 0;
    bool is_done;

    if (TRI_OP_ATOMIC == rma->op.kind) {
        is_done = perform_atomic(stream, &rma->atomic, region, rma->transfer.remote, &old);
        tri_atomic_store(rma->transfer.local, rma->transfer.size, old);
    } else if (TRI_OP_PUT == rma->op.kind) {
        is_done = copy_bytes(stream, memory, rma->transfer.local, rma->transfer.size,
                             on_accelerator);
    } else {
        is_done = copy_bytes(stream, rma->transfer.local, memory, rma->transfer.size,
                             on_accelerator);
    }
    tri_region_release(region);
    return is_done ? OPAL_SUCCESS : OPAL_ERROR;
}
