/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Finds out what no attribute of a device says: how much it sends inline, whether that and the
 * extended verbs really work, and how much memory its queues pin.
 *
 * Some drivers grant less than they were asked for, and some ignore the inline flag. So a queue
 * pair that is connected to itself makes each kind of send once. iWARP cannot connect without
 * rdmacm and a listener. There the granted size is believed, and the extended verbs are not used.
 */
#include <sched.h>

#include "extended.h"
#include "path.h"

#define TRIAL_LIMIT_NS (2000 * TRI_NS_PER_MS)

enum {
    INLINE_WANTED = 256,
    INLINE_STEP = 16,
    CQ_ENTRIES = 1024,
    ACK_TIMEOUT = 14, /* 67 ms */
    RETRIES = 3,
};

typedef struct trial {
    tri_ib_module_t *module;
    tri_ib_cq_t cq;
    struct ibv_qp *handle;
    struct ibv_mr *mr; /* a receive buffer, and then a send buffer */
    uint8_t sends;
} trial_t;

typedef enum send_form { BY_BUFFER, BY_INLINE, BY_EXTENDED } send_form_t;

typedef enum verdict { WORKS, IS_WRONG, IS_UNKNOWN } verdict_t;

/* Reading the count takes a while, and it matters only under a limit. */
static size_t pinned_under_limit(void)
{
    return SIZE_MAX != tri_memlock_limit() ? tri_pinned_memory() : 0;
}

static size_t pinned_since(size_t before)
{
    return tri_max(before, pinned_under_limit()) - before;
}

/* Tries smaller inline sizes until the driver takes one. */
static void trial_create_qp(trial_t *trial)
{
    tri_ib_module_t *module = trial->module;
    const int wanted = module->params.max_inline_data < 0 ? INLINE_WANTED
                                                          : module->params.max_inline_data;

    for (int size = wanted; NULL == trial->handle && size > -INLINE_STEP; size -= INLINE_STEP) {
        module->max_inline = size > 0 ? (uint32_t) size : 0;
        struct ibv_qp_init_attr_ex attributes = tri_ib_handle_attributes(module, module->pd,
                                                                         trial->cq.handle, NULL, 1);

        trial->handle = ibv_create_qp_ex(module->port.verbs, &attributes);
        module->max_inline = (uint32_t) tri_min(module->max_inline, attributes.cap.max_inline_data);
    }
}

static tri_status_t trial_open(trial_t *trial, tri_ib_error_t *error)
{
    tri_ib_module_t *module = trial->module;
    const size_t entries = tri_min(CQ_ENTRIES, module->limits.max_cqe);
    size_t before = pinned_under_limit();

    trial->cq = tri_ib_cq_create(module, entries, NULL, NULL, false);
    if (NULL == trial->cq.handle) {
        return tri_ib_error_set(error, "ibv_create_cq", errno);
    }
    if (module->is_extended && NULL == trial->cq.extended) {
        return tri_ib_error_set(error, "ibv_create_cq_ex", EOPNOTSUPP);
    }
    module->entry_bytes = (pinned_since(before) + entries - 1) / entries;
    before = pinned_under_limit();
    trial_create_qp(trial);
    if (NULL == trial->handle) {
        return tri_ib_error_set(error, "ibv_create_qp", errno);
    }
    module->qp_bytes = pinned_since(before);
    return TRI_OK;
}

static void trial_close(const trial_t *trial)
{
    if (NULL != trial->handle) {
        ibv_destroy_qp(trial->handle);
    }
    if (NULL != trial->mr) {
        void *memory = trial->mr->addr;

        ibv_dereg_mr(trial->mr);
        free(memory);
    }
    if (NULL != trial->cq.handle) {
        ibv_destroy_cq(trial->cq.handle);
    }
}

static bool trial_connect(trial_t *trial)
{
    const tri_ib_module_t *module = trial->module;
    const size_t size = tri_ib_block_size(2 * (size_t) module->max_inline);
    tri_ib_source_t source = module->port.source;

    if (!module->port.by_oob
        && TRI_IB_SOURCE_OK != tri_ib_source_read(&module->port, -1, 0, &source)) {
        return false;
    }
    void *memory = aligned_alloc(tri_ib_block_size(1), size);
    trial->mr = NULL != memory ? ibv_reg_mr(module->pd, memory, size, IBV_ACCESS_LOCAL_WRITE)
                               : NULL;
    if (NULL == trial->mr) {
        free(memory);
        return false;
    }
    const tri_ib_destination_t self = {.lid = source.lid,
                                       .gid = source.gid,
                                       .qp_number = trial->handle->qp_num,
                                       .mtu = tri_ib_mtu(module),
                                       .reads = module->max_reads,
                                       .timeout = ACK_TIMEOUT,
                                       .retries = RETRIES};
    return 0 == tri_ib_path_init(module, trial->handle, source.pkey_indexes[0])
           && 0 == tri_ib_path_connect(module, trial->handle, &source, &self);
}

/* The source is unregistered, and is overwritten as soon as the post returns. */
static int trial_post_send(const trial_t *trial, send_form_t form, const char *bytes, size_t length)
{
    char source[TRI_IB_INLINE_MAX];
    const tri_ib_inline_t post = {
        .opcode = IBV_WR_SEND,
        .pieces = {{source, length / 2}, {source + length / 2, length - length / 2}},
        .id = TRI_IB_SEND,
        .flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *refused;
    tri_ib_joined_t joined;

    memcpy(source, bytes, length);
    tri_ib_inline_join(&post, &joined);
    if (BY_BUFFER == form) {
        joined.piece = (struct ibv_sge){(uintptr_t) bytes, (uint32_t) length, trial->mr->lkey};
        joined.request.send_flags = IBV_SEND_SIGNALED;
    }
    const int error = BY_EXTENDED == form
                          ? tri_ib_inline_post_extended(ibv_qp_to_qp_ex(trial->handle), &post)
                          : ibv_post_send(trial->handle, &joined.request, &refused);
    explicit_bzero(source, length);
    explicit_bzero(joined.bytes, length);
    return abs(error);
}

/* Returns whether the send and the receive have both completed well. */
static bool trial_await(const trial_t *trial, size_t length)
{
    const uint64_t deadline = tri_now_ns() + TRIAL_LIMIT_NS;

    for (int missing = 2; missing > 0;) {
        const bool is_late = tri_now_ns() > deadline;
        struct ibv_wc completion;
        const int count = tri_ib_cq_poll(&trial->cq, 1, &completion);

        if (count < 0 || (0 == count && is_late)) {
            return false;
        }
        if (0 == count) {
            (void) sched_yield();
        } else if (IBV_WC_SUCCESS != completion.status
                   || (TRI_IB_RECEIVE == completion.wr_id && length != completion.byte_len)) {
            return false;
        }
        missing -= count;
    }
    return true;
}

static bool trial_send(trial_t *trial, send_form_t form)
{
    const size_t length = trial->module->max_inline;
    char *received = trial->mr->addr;
    char *sent = received + length;
    struct ibv_sge piece = {(uintptr_t) received, (uint32_t) length, trial->mr->lkey};
    struct ibv_recv_wr receive = {.wr_id = TRI_IB_RECEIVE, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr *refused;
    int error = ENOMEM;

    trial->sends++;
    for (size_t i = 0; i < length; i++) {
        sent[i] = (char) (i + trial->sends);
        received[i] = (char) ~sent[i];
    }
    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = abs(ibv_post_recv(trial->handle, &receive, &refused));
    }
    error = 0 == error ? ENOMEM : EINVAL;
    for (int attempt = 0; tri_ib_is_temporary(error) && attempt < TRI_IB_POST_ATTEMPTS; attempt++) {
        error = trial_post_send(trial, form, sent, length);
    }
    return 0 == error && trial_await(trial, length) && 0 == memcmp(sent, received, length);
}

/* A QP takes both ways of posting in any order, so the trial mixes them. */
static verdict_t trial_run(trial_t *trial)
{
    if (!trial_connect(trial) || !trial_send(trial, BY_BUFFER)) {
        return IS_UNKNOWN;
    }
    if (trial->module->is_extended && !trial_send(trial, BY_EXTENDED)) {
        return IS_WRONG;
    }
    return trial_send(trial, BY_INLINE) ? WORKS : IS_WRONG;
}

static bool extended_verbs_work(tri_ib_module_t *module)
{
    trial_t trial = {.module = module};
    tri_ib_error_t error;
    const bool works = TRI_OK == trial_open(&trial, &error) && module->max_inline > 0
                       && WORKS == trial_run(&trial);

    trial_close(&trial);
    return works;
}

/* A size that the user has given is used unless the trial proves it wrong. */
static void check_inline(trial_t *trial)
{
    tri_ib_module_t *module = trial->module;
    const verdict_t verdict = trial_run(trial);

    if (IS_WRONG == verdict || (IS_UNKNOWN == verdict && module->params.max_inline_data < 0)) {
        module->max_inline = 0;
        tri_verbose(module->core.component, TRI_VERBOSE_DEVICES, "%s: %s", module->core.caps.name,
                    IS_WRONG == verdict ? "an inline send to itself went wrong"
                                        : "it cannot send to itself, so inline sends are untried");
    }
}

tri_status_t tri_ib_probe(tri_ib_module_t *module, tri_ib_error_t *error)
{
    const int wanted = module->params.use_extended_verbs;
    trial_t trial = {.module = module};

    module->is_extended = !module->port.is_iwarp
                          && (wanted < 0 ? tri_ib_is_mellanox(&module->port) : wanted > 0);
    if (module->is_extended && extended_verbs_work(module)) {
        return TRI_OK;
    }
    module->is_extended = false;

    const tri_status_t status = trial_open(&trial, error);
    if (TRI_OK == status && module->max_inline > 0 && !module->port.is_iwarp) {
        check_inline(&trial);
    }
    trial_close(&trial);
    return status;
}
