/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get, atomics and flush on windows. */
#include "btl.h"
#include "opal/runtime/opal_progress.h"

enum { IDLE_CALLS_BETWEEN_OTHERS = 8, FLUSH_POLL_GAP_NS = 2000, COMPLETE = 1 };

static const tri_window_handle_t *window_of(const mca_btl_base_registration_handle_t *handle)
{
    return (const tri_window_handle_t *) handle;
}

/* Returns the window's key for a module, or NULL if it is not registered with that module. */
static const uint8_t *key_for(const tri_window_handle_t *window, unsigned module_id)
{
    for (size_t i = 0; i < TRI_WINDOW_KEYS; i++) {
        if (module_id == window->modules[i]) {
            return window->rkeys[i];
        }
    }
    return NULL;
}

static bool is_for_device(const tri_rma_args_t *args, const tri_window_handle_t *window)
{
    return TRI_OP_ATOMIC == args->kind && 0 != window->atomics_module
           && (sizeof(uint64_t) == args->size || window->device_has_32_bits);
}

/* Starts an atomic on a window of this rank. The device that does its atomics may differ from that
 * of the module in our own endpoint. */
static int start_on_own_device(const tri_osc_t *osc, tri_rma_args_t *args,
                               const tri_window_handle_t *window)
{
    const uint8_t *rkey = key_for(window, window->atomics_module);

    for (size_t i = 0; NULL != rkey && i < osc->component->module_count; i++) {
        tri_module_t *module = osc->component->modules[i];

        if (window->atomics_module == tri_module_id(module, module->device->index)) {
            return tri_rma_loop_back(module, args, rkey);
        }
    }
    return OPAL_ERR_BAD_PARAM;
}

static int submit(tri_peer_t *peer, tri_rma_args_t *args, const tri_window_handle_t *window)
{
    const tri_module_t *module = peer->module;
    const unsigned remote_module = tri_module_id(module, tri_peer_rail(peer).remote_module);
    const uint8_t *rkey = key_for(window, remote_module);

    args->target.region = window->region;
    if (TRI_OP_ATOMIC == args->kind) {
        args->target.has_rkey = is_for_device(args, window)
                                && remote_module == window->atomics_module;
    } else {
        const bool needs_no_key = module->caps.rma_needs_no_keys && !window->on_accelerator;

        /* Where RDMA needs the target anyway, small transfers do better sharing packets. */
        args->target.has_rkey = (NULL != rkey || needs_no_key)
                                && !(module->caps.rma_needs_target
                                     && args->size <= module->hold_limit);
    }
    if (args->target.has_rkey && NULL != rkey) {
        memcpy(args->target.rkey, rkey, TRI_RKEY_MAX);
    }
    return tri_rma_submit(peer, args);
}

static int start(tri_peer_t *peer, tri_rma_args_t *args, const tri_window_handle_t *window)
{
    args->owner = TRI_RMA_FOR_WINDOW;

    const int rc = is_for_device(args, window) && tri_peer_is_self(peer)
                       ? start_on_own_device((tri_osc_t *) args->callback.btl, args, window)
                       : submit(peer, args, window);
    if (TRI_OSC_RELOCKS && TRI_OP_PUT != args->kind && OPAL_SUCCESS == rc) {
        tri_relock_note(args);
    }
    return rc;
}

static int transfer(tri_op_kind_t kind, void *local, uint64_t remote, size_t size,
                    const mca_btl_base_registration_handle_t *handle, tri_rma_callback_t callback)
{
    tri_rma_args_t args = {
        .kind = kind, .local = local, .remote = remote, .size = size, .callback = callback};

    return NULL != handle ? start(tri_osc_peer(callback.endpoint), &args, window_of(handle))
                          : OPAL_ERR_BAD_PARAM;
}

static int osc_put(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                   void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
                   mca_btl_base_registration_handle_t *remote_handle, size_t size,
                   TRI_UNUSED int flags, TRI_UNUSED int order,
                   mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return transfer(TRI_OP_PUT, local, remote, size, remote_handle,
                    (tri_rma_callback_t){callback, btl, endpoint, local_handle, context, data});
}

static int osc_get(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                   void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
                   mca_btl_base_registration_handle_t *remote_handle, size_t size,
                   TRI_UNUSED int flags, TRI_UNUSED int order,
                   mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return transfer(TRI_OP_GET, local, remote, size, remote_handle,
                    (tri_rma_callback_t){callback, btl, endpoint, local_handle, context, data});
}

/* osc/rdma asks for minimum and maximum on signed and unsigned types alike, and does not say which.
 * What is refused here, it does by get and put under the window's lock. */
static tri_atomic_op_t op_of(mca_btl_base_atomic_op_t op)
{
    switch (op) {
    case MCA_BTL_ATOMIC_ADD:
        return TRI_ATOMIC_ADD;
    case MCA_BTL_ATOMIC_AND:
        return TRI_ATOMIC_AND;
    case MCA_BTL_ATOMIC_OR:
        return TRI_ATOMIC_OR;
    case MCA_BTL_ATOMIC_XOR:
        return TRI_ATOMIC_XOR;
    case MCA_BTL_ATOMIC_LAND:
        return TRI_ATOMIC_LAND;
    case MCA_BTL_ATOMIC_LOR:
        return TRI_ATOMIC_LOR;
    case MCA_BTL_ATOMIC_LXOR:
        return TRI_ATOMIC_LXOR;
    case MCA_BTL_ATOMIC_SWAP:
        return TRI_ATOMIC_SWAP;
    default:
        return TRI_ATOMIC_OPS;
    }
}

static int start_atomic(tri_atomic_t atomic, int flags, void *local, uint64_t remote,
                        const mca_btl_base_registration_handle_t *handle,
                        tri_rma_callback_t callback)
{
    tri_peer_t *peer = tri_osc_peer(callback.endpoint);

    atomic.size = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? sizeof(uint32_t) : sizeof(uint64_t);
    if ((flags & MCA_BTL_ATOMIC_FLAG_FLOAT) || !tri_atomic_is_valid(&atomic, remote)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    if (NULL == handle) {
        return OPAL_ERR_BAD_PARAM;
    }
    tri_rma_args_t args = {.kind = TRI_OP_ATOMIC,
                           .local = local,
                           .remote = remote,
                           .size = atomic.size,
                           .atomic = atomic,
                           .callback = callback};
    if (TRI_OSC_RELOCKS && tri_relock_answers(&args)) {
        return COMPLETE;
    }
    return start(peer, &args, window_of(handle));
}

static int osc_atomic_op(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                         uint64_t remote, mca_btl_base_registration_handle_t *remote_handle,
                         mca_btl_base_atomic_op_t op, uint64_t operand, int flags,
                         TRI_UNUSED int order, mca_btl_base_rdma_completion_fn_t callback,
                         void *context, void *data)
{
    return start_atomic((tri_atomic_t){.operand = operand, .op = op_of(op)}, flags, NULL, remote,
                        remote_handle,
                        (tri_rma_callback_t){callback, btl, endpoint, NULL, context, data});
}

static int osc_atomic_fop(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                          void *local, uint64_t remote,
                          mca_btl_base_registration_handle_t *local_handle,
                          mca_btl_base_registration_handle_t *remote_handle,
                          mca_btl_base_atomic_op_t op, uint64_t operand, int flags,
                          TRI_UNUSED int order, mca_btl_base_rdma_completion_fn_t callback,
                          void *context, void *data)
{
    return start_atomic((tri_atomic_t){.operand = operand, .op = op_of(op)}, flags, local, remote,
                        remote_handle,
                        (tri_rma_callback_t){callback, btl, endpoint, local_handle, context, data});
}

static int osc_atomic_cswap(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                            void *local, uint64_t remote,
                            mca_btl_base_registration_handle_t *local_handle,
                            mca_btl_base_registration_handle_t *remote_handle, uint64_t compare,
                            uint64_t value, int flags, TRI_UNUSED int order,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_atomic(
        (tri_atomic_t){.operand = value, .compare = compare, .op = TRI_ATOMIC_CSWAP}, flags, local,
        remote, remote_handle,
        (tri_rma_callback_t){callback, btl, endpoint, local_handle, context, data});
}

/* osc/rdma calls no other progress while it flushes, and the target may wait for another BTL. */
static void progress_once(tri_component_t *component)
{
    static _Thread_local unsigned idle_calls;
    int events = 0;

    TRI_FOR_EACH_COMPONENT (each, component->process) {
        events += tri_component_progress(each);
    }
    if (0 == events && 0 == ++idle_calls % IDLE_CALLS_BETWEEN_OTHERS) {
        (void) opal_progress();
    }
}

/* An epoch may begin once the one before the last has no operations left. So two more mean that all
 * earlier operations have ended, however many other threads keep starting. */
static bool is_flushed(tri_context_t *context, uint32_t since)
{
    if (0 == context->unflushed[(context->flush_epoch + 1) % 2]) {
        context->flush_epoch++;
    }
    return context->flush_epoch - since >= 2
           || 0 == (context->unflushed[0] | context->unflushed[1]);
}

static void flush_context(tri_component_t *component, tri_context_t *context)
{
    tri_context_lock(context);
    for (const uint32_t since = context->flush_epoch; !is_flushed(context, since);) {
        tri_context_unlock(context);
        progress_once(component);
        tri_context_lock(context);
    }
    tri_context_unlock(context);
}

/* A program may flush only to make progress. But Global Arrays flushes each of its windows in turn,
 * and one poll serves such a run. */
static void progress_unless_just_done(tri_component_t *component)
{
    static _Thread_local uint64_t next_poll_ns;

    if (tri_now_ns() >= next_poll_ns) {
        progress_once(component);
        next_poll_ns = tri_now_ns() + FLUSH_POLL_GAP_NS;
    }
}

/* Each operation is acknowledged by itself or with its batch, so a flush sends nothing. */
static int osc_flush(mca_btl_base_module_t *btl,
                     TRI_UNUSED struct mca_btl_base_endpoint_t *endpoint)
{
    tri_component_t *component = ((tri_osc_t *) btl)->component;

    progress_unless_just_done(component);
    TRI_FOR_EACH_COMPONENT (each, component->process) {
        for (size_t i = 0; i < each->module_count; i++) {
            TRI_FOR_EACH_CONTEXT (context, each->modules[i]) {
                flush_context(component, context);
            }
        }
    }
    return OPAL_SUCCESS;
}

void tri_osc_set_access_calls(mca_btl_base_module_t *btl)
{
    btl->btl_put = osc_put;
    btl->btl_get = osc_get;
    btl->btl_atomic_op = osc_atomic_op;
    btl->btl_atomic_fop = osc_atomic_fop;
    btl->btl_atomic_cswap = osc_atomic_cswap;
    btl->btl_flush = osc_flush;
}
