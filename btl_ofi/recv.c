/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Posts receive buffers and reads completions.
 *
 * Some providers report a multi-receive buffer as released while a large packet is still landing in
 * it, and posting it again would let a new packet overwrite that one. So a buffer is posted again
 * only when its completed packets fill it without a gap. If no buffer is left in service, plain
 * ones take over; that also serves a provider that leaves gaps by design.
 */
#include "btl_ofi.h"

#include "opal/util/sys_limits.h"

#include <errno.h>

/* ---- Receive buffers ---- */

enum { MULTI_BUFFERS = 4, PACKETS_PER_MULTI_BUFFER = 4, SINGLE_BUFFERS = 32 };

/* The threshold is not a multiple of TRI_WIRE_ALIGN, so providers that test "less than" and "at
 * most" release a buffer at the same packet. */
static size_t release_threshold(const tri_device_t *module)
{
    return module->caps.max_packet + TRI_WIRE_ALIGN / 2;
}

tri_status_t tri_ofi_multi_recv_enable(const tri_ofi_context_t *context)
{
    const size_t threshold = release_threshold(context->core.device);

    if (!(tri_ofi_module_of(context->core.device)->info->caps & FI_MULTI_RECV)) {
        return TRI_FAILED;
    }
    const int rc = fi_setopt(&context->receiver->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
                             &threshold, sizeof(threshold));
    return 0 == rc ? TRI_OK : TRI_FAILED;
}

static void buffer_queue(tri_ofi_context_t *context, tri_ofi_buffer_t *buffer)
{
    buffer->released = false;
    buffer->arrived = 0;
    buffer->extent = 0;
    buffer->next_unposted = context->unposted;
    context->unposted = buffer;
    context->buffers_in_service++;
}

static int buffer_set_open(tri_ofi_context_t *context, bool multi)
{
    tri_ofi_module_t *module = tri_ofi_module_of(context->core.device);
    tri_ofi_buffer_set_t *set = multi ? &context->multi : &context->single;
    const size_t preferred = multi ? MULTI_BUFFERS : SINGLE_BUFFERS;
    const size_t count = tri_min(0 != module->rd_num ? module->rd_num : preferred,
                                 tri_max(1, module->info->rx_attr->size / 2));
    const size_t size = module->core.caps.max_packet * (multi ? PACKETS_PER_MULTI_BUFFER : 1);
    const size_t page = (size_t) opal_getpagesize();
    const size_t total = (count * size + page - 1) / page * page;

    tri_assert(0 == set->count);
    set->buffers = calloc(count, sizeof(*set->buffers));
    set->memory = aligned_alloc(page, total);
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
        buffer_queue(context, buffer);
    }
    context->core.counters.memory += total;
    return 0;
}

/* Returns 0 or the error that stopped it, which may be -FI_EAGAIN. */
static int buffers_post(tri_ofi_context_t *context)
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
    tri_ofi_module_t *module = tri_ofi_module_of(context->core.device);

    /* Whichever context reads a shared buffer's completion posts it again. */
    if (NULL != module->shared_rx && module->core.workers[0] != &context->core) {
        context->single = tri_ofi_context_of(module->core.workers[0])->single;
        context->single.is_borrowed = true;
        context->buffers_in_service = context->single.count;
        return 0;
    }
    int rc = buffer_set_open(context, multi);
    if (0 == rc) {
        rc = buffers_post(context);
    }
    return -FI_EAGAIN == rc ? 0 : rc;
}

static void buffers_replenish(tri_ofi_context_t *context)
{
    int rc = 0;

    if (tri_unlikely(0 == context->buffers_in_service)) {
        rc = buffer_set_open(context, false);
    }
    if (0 == rc) {
        rc = buffers_post(context);
    }
    if (-FI_EAGAIN == rc) {
        context->core.counters.retries++;
    } else if (tri_unlikely(0 != rc)) {
        tri_worker_fail(&context->core, "posting a receive buffer failed: %s", fi_strerror(-rc));
    }
}

/* Whether the completed packets of a multi-receive buffer fill it without a gap. */
TRI_INLINE bool buffer_is_full(const tri_ofi_context_t *context, const tri_ofi_buffer_t *buffer)
{
    return buffer->arrived == buffer->extent
           && buffer->iov.iov_len - buffer->extent < release_threshold(context->core.device);
}

TRI_INLINE void buffer_account(tri_ofi_context_t *context, tri_ofi_buffer_t *buffer,
                               const char *packet, size_t length, uint64_t flags)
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
    if (buffer->released && (!buffer->is_multi || buffer_is_full(context, buffer))) {
        buffer_queue(context, buffer);
    }
}

static void recv_complete(tri_ofi_context_t *context, const struct fi_cq_data_entry *completion)
{
    tri_ofi_buffer_t *buffer = completion->op_context;
    void *packet = buffer->is_multi ? completion->buf : buffer->iov.iov_base;

    /* A release can come in a completion of its own. */
    if (tri_likely(completion->len > 0 || !(completion->flags & FI_MULTI_RECV))) {
        tri_packet_arrived(&context->core, TRI_LANE_MESSAGES, packet, completion->len);
    }
    buffer_account(context, buffer, packet, completion->len, completion->flags);
}

/* An oversized packet comes from outside the job, and is dropped. Any other error has lost a
 * packet that its sender may consider delivered, and the error does not name the sender. */
static void recv_fail(tri_ofi_context_t *context, const struct fi_cq_err_entry *error,
                      const char *text)
{
    if (FI_ETRUNC == abs(error->err)) {
        context->core.counters.packets_dropped++;
    } else if (!context->core.device->component->is_closing) {
        tri_worker_suspect(&context->core, "a packet from some peer was lost: %s", text);
    }
    buffer_account(context, error->op_context, NULL, 0, error->flags);
}

void tri_ofi_buffers_deregister(tri_ofi_context_t *context)
{
    tri_ofi_deregister(context->core.device, &context->multi.mr);
    if (!context->single.is_borrowed) {
        tri_ofi_deregister(context->core.device, &context->single.mr);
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

/* ---- Polling ---- */

enum { ERROR_TEXT_MAX = TRI_OFI_CAUSE_MAX - 32 };

static tri_request_t *request_release_slot(tri_ofi_context_t *context, void *op_context)
{
    context->send_slots++;
    return tri_container_of(op_context, tri_request_t, scratch);
}

static void request_fail(tri_ofi_context_t *context, const struct fi_cq_err_entry *error,
                         const char *text)
{
    tri_request_t *request = tri_ofi_is_read_back(context, error->op_context)
                                 ? tri_ofi_read_back_release(context, error->op_context)
                                 : request_release_slot(context, error->op_context);
    char cause[TRI_OFI_CAUSE_MAX];

    snprintf(cause, sizeof(cause), "%s failed: %s", tri_request_name(request), text);
    tri_ofi_report_error(request->link, abs(error->err), cause);
    tri_request_complete(request, OPAL_ERR_UNREACH);
}

/* A provider may return its words without writing them to the buffer, or return none. */
static void describe_error(char text[ERROR_TEXT_MAX], int error, int provider_error,
                           const char *words)
{
    const char *general = fi_strerror(abs(error));

    if (NULL == words || '\0' == words[0] || 0 == strcmp(words, general)) {
        snprintf(text, ERROR_TEXT_MAX, "%s (provider's code %d)", general, provider_error);
    } else {
        snprintf(text, ERROR_TEXT_MAX, "%s (provider's code %d: %.*s)", general, provider_error,
                 (int) strcspn(words, "\n"), words);
    }
}

static void cq_handle_error(tri_ofi_context_t *context, const struct fi_cq_err_entry *error)
{
    char buffer[ERROR_TEXT_MAX] = "";
    char text[ERROR_TEXT_MAX];
    const char *words = NULL;

    if (0 != error->prov_errno) {
        words = fi_cq_strerror(context->cq, error->prov_errno, error->err_data, buffer,
                               sizeof(buffer));
    }
    describe_error(text, error->err, error->prov_errno, words);
    if (NULL == error->op_context) {
        /* An inject has failed. It has no context, so the peer that lost a message is unknown. */
        tri_worker_suspect(&context->core, "a small send to some peer failed: %s", text);
    } else if (tri_ofi_is_buffer(context, error->op_context)) {
        recv_fail(context, error, text);
    } else {
        request_fail(context, error, text);
    }
}

static TRI_COLD int cq_read_error(tri_ofi_context_t *context, ssize_t rc)
{
    struct fi_cq_err_entry error = {0};

    if (-FI_EAVAIL == rc) {
        rc = fi_cq_readerr(context->cq, &error, 0);
    }
    if (-FI_EAGAIN == rc || -FI_EINTR == rc || 0 == rc) {
        return 0;
    }
    if (rc < 0) {
        tri_worker_fail(&context->core, "reading completions failed: %s", fi_strerror((int) -rc));
    } else {
        cq_handle_error(context, &error);
    }
    return 1;
}

/* Only errors come here: those of the provider's own packets, which name no peer. */
static TRI_COLD void eq_read_error(tri_ofi_context_t *context)
{
    struct fi_eq_err_entry error = {0};
    char buffer[ERROR_TEXT_MAX] = "";
    char text[ERROR_TEXT_MAX];

    if (fi_eq_readerr(context->eq, &error, 0) <= 0 || context->core.device->component->is_closing) {
        return;
    }
    describe_error(
        text, error.err, error.prov_errno,
        fi_eq_strerror(context->eq, error.prov_errno, error.err_data, buffer, sizeof(buffer)));
    tri_worker_suspect(&context->core, "the provider reported an error: %s", text);
}

/* A provider that has no descriptor to accept a peer only sets errno. shm then drops the peer's
 * request, and the others try again in every poll. */
static TRI_COLD void note_failed_accept(tri_ofi_context_t *context)
{
    tri_shortage_t shortage;

    if ((TRI_DEVICE_MEMORY == context->core.device->caps.device_type
         || tri_ofi_shortage_lasts(&context->failed_accepts))
        && tri_lacks_descriptors(TRI_DESCRIPTORS_TO_CONNECT, &shortage)) {
        tri_worker_fail_for_shortage(&context->core, &shortage);
    }
}

TRI_INLINE bool buffers_are_wanted(const tri_ofi_context_t *context)
{
    return NULL != context->unposted || 0 == context->buffers_in_service;
}

/* Acts on what fi_cq_read has returned. */
static TRI_NOINLINE int cq_dispatch(tri_ofi_context_t *context, ssize_t count)
{
    for (ssize_t i = 0; i < count; i++) {
        const struct fi_cq_data_entry *completion = &context->completions[i];

        if (tri_ofi_is_buffer(context, completion->op_context)) {
            recv_complete(context, completion);
        } else if (tri_unlikely(tri_ofi_is_read_back(context, completion->op_context))) {
            tri_ofi_read_back_advance(context, completion->op_context);
        } else if (tri_likely(NULL != completion->op_context)) {
            tri_request_complete(request_release_slot(context, completion->op_context),
                                 OPAL_SUCCESS);
        }
    }
    if (count < 0) {
        count = tri_likely(-FI_EAGAIN == count) ? 0 : cq_read_error(context, count);
    }
    if (buffers_are_wanted(context) && !context->core.has_failed) {
        buffers_replenish(context);
    }
    return (int) count;
}

static TRI_NOINLINE void poll_rare_work(tri_ofi_context_t *context)
{
    if (NULL != context->eq) {
        eq_read_error(context);
    }
    if (NULL != context->read_backs.unposted) {
        tri_ofi_read_backs_retry(context);
    }
}

int tri_ofi_poll(tri_worker_t *core)
{
    tri_ofi_context_t *context = tri_ofi_context_of(core);

    if (tri_unlikely(0 == --context->polls_to_rare_work)) {
        poll_rare_work(context);
    }
    errno = 0;
    const ssize_t count = fi_cq_read(context->cq, context->completions, context->cq_read_count);
    if (tri_unlikely(EMFILE == errno || ENFILE == errno)) {
        note_failed_accept(context);
    }
    if (-FI_EAGAIN == count && !buffers_are_wanted(context)) {
        return 0;
    }
    return cq_dispatch(context, count);
}

int tri_ofi_arm(tri_worker_t *core)
{
    const tri_ofi_context_t *context = tri_ofi_context_of(core);
    struct fid *queue = &context->cq->fid;

    if (NULL != context->read_backs.unposted) {
        return TRI_ARM_BUSY;
    }
    if (context->wait_descriptor < 0 || NULL != context->unposted) {
        return TRI_ARM_UNABLE;
    }
    const int rc = fi_trywait(tri_ofi_module_of(core->device)->fabric, &queue, 1);
    if (0 == rc) {
        return context->wait_descriptor;
    }
    return -FI_EAGAIN == rc ? TRI_ARM_BUSY : TRI_ARM_UNABLE;
}
