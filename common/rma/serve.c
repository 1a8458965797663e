/* SPDX-License-Identifier: BSD-3-Clause */
#include "serve.h"

#include "../compat/accelerator.h"
#include "../core/peer.h"
#include "../msg/backlog.h"
#include "../transport.h"
#include "atomic.h"
#include "rma.h"
#include "software.h"

static const tri_region_t *acquire(const tri_conn_t *conn, const tri_rma_header_t *request,
                                   uint32_t access)
{
    return tri_region_acquire(conn->context->module->instance, request->region, request->address,
                              request->size, access);
}

/* Returns false if an accelerator refuses the copy. */
static bool copy(void *to, const void *from, size_t size, bool on_accelerator)
{
    if (tri_unlikely(on_accelerator)) {
        return 0 == size || tri_accelerator_copy(to, from, size);
    }
    memmove(to, from, size);
    return true;
}

/* The same for an atomic. An accelerator's word is copied to the host and back under one lock. */
static bool perform(const tri_atomic_t *atomic, const tri_region_t *region, uint64_t address,
                    uint64_t *old)
{
    static pthread_mutex_t staging = PTHREAD_MUTEX_INITIALIZER;
    char *memory = tri_region_at(region, address);
    tri_atomic_value_t word;

    if (tri_likely(!region->on_accelerator)) {
        *old = tri_atomic_perform(atomic, memory);
        return true;
    }
    pthread_mutex_lock(&staging);
    bool is_done = tri_accelerator_copy(&word, memory, atomic->size);
    if (is_done) {
        *old = tri_atomic_perform(atomic, &word);
        is_done = tri_atomic_load(&word, atomic->size) == *old
                  || tri_accelerator_copy(memory, &word, atomic->size);
    }
    pthread_mutex_unlock(&staging);
    return is_done;
}

void tri_serve_chunk(tri_conn_t *conn, const tri_rma_header_t *request, bool is_put)
{
    const tri_region_t *region = acquire(
        conn, request, is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE : MCA_BTL_REG_FLAG_REMOTE_READ);
    const tri_record_kind_t reply_kind = is_put ? TRI_RECORD_PUT_REPLY : TRI_RECORD_GET_REPLY;
    tri_rma_header_t reply = *request;

    reply.refused = NULL == region;
    if (NULL == region) {
        tri_software_queue(conn, reply_kind, &reply, NULL, 0);
        return;
    }
    char *chunk = tri_region_at(region, request->address) + request->offset;
    if (!is_put) {
        tri_software_queue_data(conn, reply_kind, &reply, chunk, request->length,
                                region->on_accelerator);
    } else if (copy(chunk, request + 1, request->length, region->on_accelerator)) {
        tri_software_queue(conn, reply_kind, &reply, NULL, 0);
    } else {
        tri_software_fail_copy(conn);
    }
    tri_region_release(region);
}

/* A request that the transport is serving for us. */
typedef struct errand {
    tri_conn_t *conn;
    tri_record_kind_t reply_kind;
    tri_rma_header_t reply;
} errand_t;

static tri_conn_t *answer(const errand_t *errand, bool refused, uint64_t fetched)
{
    tri_rma_header_t reply = errand->reply;

    reply.refused = refused;
    return tri_software_queue(errand->conn, errand->reply_kind, &reply, &fetched,
                              TRI_RECORD_ATOMIC_REPLY == errand->reply_kind ? sizeof(fetched) : 0);
}

static void errand_ended(tri_conn_t *conn, tri_record_kind_t kind, tri_rma_header_t reply,
                         int status, uint64_t fetched)
{
    tri_context_lock(conn->context);
    tri_backlog_flush(answer(&(errand_t){conn, kind, reply}, OPAL_SUCCESS != status, fetched));
    tri_context_unlock(conn->context);
}

/* The callback's arguments hold all that the reply needs, so nothing is left to free at a close. */
static tri_rma_callback_t callback_for(const errand_t *errand,
                                       mca_btl_base_rdma_completion_fn_t function)
{
    return (tri_rma_callback_t){.function = function,
                                .endpoint = (void *) errand->conn,
                                .context = (void *) (uintptr_t) errand->reply.transfer,
                                .data = (void *) (uintptr_t) errand->reply.size};
}

static void put_back_ended(TRI_UNUSED mca_btl_base_module_t *btl, tri_peer_t *conn,
                           TRI_UNUSED void *local,
                           TRI_UNUSED mca_btl_base_registration_handle_t *handle, void *transfer,
                           void *size, int status)
{
    const tri_rma_header_t reply = {.transfer = (uintptr_t) transfer, .size = (uintptr_t) size};

    errand_ended((void *) conn, TRI_RECORD_PUT_BACK_REPLY, reply, status, 0);
}

void tri_serve_put_back(tri_conn_t *conn, const tri_put_back_t *request)
{
    const tri_rma_header_t *get = &request->get;
    const errand_t errand = {
        conn, TRI_RECORD_PUT_BACK_REPLY, {.transfer = get->transfer, .size = get->size}};
    const tri_region_t *region = acquire(conn, get, MCA_BTL_REG_FLAG_REMOTE_READ);
    const tri_rma_request_t put = {.kind = TRI_OP_PUT,
                                   .owner = TRI_RMA_FOR_CORE,
                                   .local = NULL != region ? tri_region_at(region, get->address)
                                                           : NULL,
                                   .remote = request->destination,
                                   .size = get->size,
                                   .target.has_rkey = true,
                                   .callback = callback_for(&errand, put_back_ended)};
    const bool is_in_host_memory = NULL != region && !region->on_accelerator;

    tri_region_release(region);
    /* Connecting tells whether a put reaches the peer. */
    tri_backlog_flush(conn);
    if (!is_in_host_memory || !tri_software_can_put_back(conn)
        || OPAL_SUCCESS != tri_rma_start(conn->context, conn->peer, &put)) {
        answer(&errand, true, 0);
    }
}

static tri_rma_header_t atomic_reply(uint64_t transfer, uint64_t size)
{
    return (tri_rma_header_t){.transfer = transfer, .size = size, .length = (uint32_t) size};
}

static void atomic_ended(TRI_UNUSED mca_btl_base_module_t *btl, tri_peer_t *conn, void *fetched,
                         TRI_UNUSED mca_btl_base_registration_handle_t *handle, void *transfer,
                         void *size, int status)
{
    errand_ended((void *) conn, TRI_RECORD_ATOMIC_REPLY,
                 atomic_reply((uintptr_t) transfer, (uintptr_t) size), status,
                 tri_atomic_load(fetched, (uintptr_t) size));
}

/* The origin cannot reach the device that does this region's atomics, so we ask it ourselves. */
static void forward_to_device(const errand_t *errand, const tri_region_t *region, uint64_t address,
                              const tri_atomic_t *atomic)
{
    tri_context_t *context = errand->conn->context;
    tri_module_t *module = region->atomics_module;
    const tri_mr_t mr = *tri_region_mr(&region->handle, module);
    const tri_rma_request_t request = {.kind = TRI_OP_ATOMIC,
                                       .owner = TRI_RMA_FOR_CORE,
                                       .remote = address,
                                       .size = atomic->size,
                                       .atomic = *atomic,
                                       .callback = callback_for(errand, atomic_ended)};

    tri_region_release(region);
    tri_context_unlock(context);
    const int rc = tri_rma_loop_back(module, &request, mr.rkey);
    tri_context_wake(module->context);
    tri_context_lock(context);
    if (OPAL_SUCCESS != rc) {
        tri_conn_fail(errand->conn, "no memory could be had for an atomic");
    }
}

void tri_serve_atomic(tri_conn_t *conn, const tri_rma_header_t *request, const tri_atomic_t *atomic)
{
    const errand_t errand = {conn, TRI_RECORD_ATOMIC_REPLY,
                             atomic_reply(request->transfer, request->size)};
    const tri_region_t *region = acquire(conn, request, MCA_BTL_REG_FLAG_REMOTE_ATOMIC);

    if (NULL == region) {
        answer(&errand, true, 0);
    } else if (NULL != region->atomics_module
               && tri_module_has_atomics_of(region->atomics_module, atomic->size)) {
        forward_to_device(&errand, region, request->address, atomic);
    } else {
        uint64_t old = 0;

        if (perform(atomic, region, request->address, &old)) {
            answer(&errand, false, old);
        } else {
            tri_software_fail_copy(conn);
        }
        tri_region_release(region);
    }
}

int tri_serve_own(const tri_rma_t *rma)
{
    static const uint32_t access[] = {[TRI_OP_PUT] = MCA_BTL_REG_FLAG_REMOTE_WRITE,
                                      [TRI_OP_GET] = MCA_BTL_REG_FLAG_REMOTE_READ,
                                      [TRI_OP_ATOMIC] = MCA_BTL_REG_FLAG_REMOTE_ATOMIC};
    const tri_region_t *region = tri_region_acquire(rma->op.conn->context->module->instance,
                                                    rma->target.region, rma->remote, rma->size,
                                                    access[rma->op.kind]);

    if (NULL == region) {
        return OPAL_ERR_BAD_PARAM;
    }
    char *memory = tri_region_at(region, rma->remote);
    const bool on_accelerator = region->on_accelerator || rma->local_on_accelerator;
    uint64_t old = 0;
    bool is_done;

    if (TRI_OP_ATOMIC == rma->op.kind) {
        is_done = perform(&rma->atomic, region, rma->remote, &old);
        tri_atomic_store(rma->local, rma->size, old);
    } else if (TRI_OP_PUT == rma->op.kind) {
        is_done = copy(memory, rma->local, rma->size, on_accelerator);
    } else {
        is_done = copy(rma->local, memory, rma->size, on_accelerator);
    }
    tri_region_release(region);
    if (!is_done) {
        tri_software_fail_copy(rma->op.conn);
    }
    return is_done ? OPAL_SUCCESS : OPAL_ERROR;
}
