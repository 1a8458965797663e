/* SPDX-License-Identifier: BSD-3-Clause */
#include "serve.h"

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

void tri_serve_chunk(tri_conn_t *conn, const tri_rma_header_t *request, bool is_put)
{
    const tri_region_t *region = acquire(
        conn, request, is_put ? MCA_BTL_REG_FLAG_REMOTE_WRITE : MCA_BTL_REG_FLAG_REMOTE_READ);
    char *chunk = NULL != region ? tri_region_at(region, request->address) + request->offset : NULL;
    tri_rma_header_t reply = *request;

    reply.refused = NULL == chunk;
    if (is_put && NULL != chunk) {
        memcpy(chunk, request + 1, request->length);
    }
    tri_software_queue(conn, is_put ? TRI_RECORD_PUT_REPLY : TRI_RECORD_GET_REPLY, &reply, chunk,
                       is_put || NULL == chunk ? 0 : request->length);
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

    tri_region_release(region);
    /* Connecting tells whether a put reaches the peer. */
    tri_backlog_flush(conn);
    if (NULL == region || !tri_software_can_put_back(conn)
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
        answer(&errand, false, tri_atomic_perform(atomic, tri_region_at(region, request->address)));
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
    if (TRI_OP_ATOMIC == rma->op.kind) {
        tri_atomic_store(rma->local, rma->size, tri_atomic_perform(&rma->atomic, memory));
    } else {
        memmove(TRI_OP_PUT == rma->op.kind ? memory : rma->local,
                TRI_OP_PUT == rma->op.kind ? rma->local : memory, rma->size);
    }
    tri_region_release(region);
    return OPAL_SUCCESS;
}
