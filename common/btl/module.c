/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls that r2 and ob1 make on a module, but for those that send (proto/send.c). */
#include "btl.h"
#include "opal/mca/btl/base/base.h"

static int module_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                            tri_peer_t **peers, opal_bitmap_t *reachable)
{
    tri_module_t *module = tri_module_of(btl);

    tri_pml_note_add_procs();
    tri_service_start(module->component->process);
    tri_progress_thread_start(module->component->process);
    for (size_t i = 0; i < count; i++) {
        peers[i] = tri_peer_add_for_messages(module, procs[i]);
        if (NULL == peers[i]) {
            continue;
        }
        peers[i] = tri_peer_endpoint(peers[i]);
        atomic_fetch_add(&module->users, 1);
        if (NULL != reachable) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    /* This succeeds even if no peer is reachable, because after an error r2 would never call our
     * progress. */
    return OPAL_SUCCESS;
}

static int module_del_procs(mca_btl_base_module_t *btl, size_t count,
                            TRI_UNUSED opal_proc_t **procs, tri_peer_t **peers)
{
    for (size_t i = 0; i < count; i++) {
        if (NULL != peers[i]) {
            atomic_fetch_sub(&tri_module_of(btl)->users, 1);
            tri_peer_release(tri_peer_of_endpoint(tri_module_of(btl), peers[i]));
        }
    }
    return OPAL_SUCCESS;
}

static int module_register_error(mca_btl_base_module_t *btl,
                                 mca_btl_base_module_error_cb_fn_t callback)
{
    tri_module_of(btl)->error_callback = callback;
    return OPAL_SUCCESS;
}

/* All modules drain together, because a peer may be waiting on any of them. */
static int module_finalize(mca_btl_base_module_t *btl)
{
    tri_component_t *component = tri_module_of(btl)->component;

    if (NULL != component->runtime->before_close) {
        component->runtime->before_close(component->runtime);
    }
    tri_component_drain(component);
    tri_component_remove_module(component, tri_module_of(btl));
    return OPAL_SUCCESS;
}

static int start_transfer(tri_op_kind_t kind, void *local, uint64_t remote, size_t size,
                          const void *remote_handle, tri_rma_callback_t callback)
{
    tri_rma_args_t args = {
        .kind = kind, .local = local, .remote = remote, .size = size, .callback = callback};
    const size_t limit = TRI_OP_PUT == kind ? callback.btl->btl_put_limit
                                            : callback.btl->btl_get_limit;

    if (NULL == remote_handle || size > limit) {
        return OPAL_ERR_BAD_PARAM;
    }
    /* It may sit unaligned in one of ob1's headers. */
    memcpy(&args.target, remote_handle, sizeof(args.target));
    args.callback.endpoint = tri_peer_of_endpoint(tri_module_of(callback.btl), callback.endpoint);
    return tri_rma_submit(args.callback.endpoint, &args);
}

static int module_put(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                      mca_btl_base_registration_handle_t *local_handle,
                      mca_btl_base_registration_handle_t *remote_handle, size_t size,
                      TRI_UNUSED int flags, TRI_UNUSED int order,
                      mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_transfer(TRI_OP_PUT, local, remote, size, remote_handle,
                          (tri_rma_callback_t){callback, btl, peer, local_handle, context, data});
}

static int module_get(mca_btl_base_module_t *btl, tri_peer_t *peer, void *local, uint64_t remote,
                      mca_btl_base_registration_handle_t *local_handle,
                      mca_btl_base_registration_handle_t *remote_handle, size_t size,
                      TRI_UNUSED int flags, TRI_UNUSED int order,
                      mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_transfer(TRI_OP_GET, local, remote, size, remote_handle,
                          (tri_rma_callback_t){callback, btl, peer, local_handle, context, data});
}

tri_region_t *tri_btl_create_region(tri_component_t *component, void *base, size_t size,
                                    uint32_t access)
{
    tri_region_t *region = tri_region_create(&component->process->regions, base, size, access);

    if (NULL == region) {
        tri_warn_no_memory(component, "a registration");
    }
    return region;
}

/* Counts the region as RDMA in flight until it is deregistered. The peer's reads may fill our side
 * of the path, and we see neither their start nor their end. */
static void expect_reads(tri_module_t *module, tri_region_t *region, tri_peer_t *peer)
{
    tri_context_t *context = tri_affinity_enter(module, peer);

    region->reader = tri_stream_to(peer, context, tri_module_lane(module, SIZE_MAX));
    if (NULL != region->reader) {
        region->handle.reader = context->index + 1;
        region->reader->rdma_in_flight++;
        tri_stream_update_max_inject(region->reader);
    }
    tri_context_unlock(context);
}

/* Within a host, the device's get may not reach a peer in another container. */
static bool goes_in_fragments(const tri_module_t *module, const tri_peer_t *peer, size_t size)
{
    return size < module->caps.min_rdma_size
           || (0 == module->component->settings.min_rdma_size
               && TRI_REACH_ALL != tri_peer_rail(peer).reach);
}

/* ob1 asks for this access only for the destination of a get. The peer writes there only if we
 * refuse the get, which we never do. */
static bool does_without_key(const tri_module_t *module, const tri_region_t *region,
                             uint32_t access)
{
    return module->caps.keys_are_costly && module->caps.can_get
           && !tri_region_is_on_accelerator(region)
           && (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE) == access;
}

static mca_btl_base_registration_handle_t *module_register_mem(mca_btl_base_module_t *btl,
                                                               tri_peer_t *endpoint, void *base,
                                                               size_t size, uint32_t access)
{
    tri_module_t *module = tri_module_of(btl);
    const bool for_one_peer = NULL != endpoint && MCA_BTL_ENDPOINT_ANY != endpoint;
    tri_peer_t *peer = for_one_peer ? tri_peer_of_endpoint(module, endpoint) : NULL;
    /* ob1 opens memory to one peer for reading alone. If it is refused, it sends fragments. */
    const bool is_send_buffer =
        for_one_peer && MCA_BTL_REG_FLAG_REMOTE_READ == (access & MCA_BTL_REG_FLAG_ACCESS_ANY);

    if (is_send_buffer && goes_in_fragments(module, peer, size)) {
        return NULL;
    }
    tri_region_t *region = tri_btl_create_region(module->component, base, size, access);
    if (NULL == region) {
        return NULL;
    }

    if (for_one_peer && does_without_key(module, region, access)) {
        return tri_region_publish(region);
    }
    const tri_mr_t *mr = tri_region_add_key(region, &module->rcache);
    /* ob1's fragments take fewer copies and replies than a get over messages does. */
    if (tri_unlikely(NULL == mr && tri_region_is_on_accelerator(region)) && is_send_buffer) {
        free(region); /* it has no key, and is not published */
        return NULL;
    }
    region->handle.has_rkey =
        NULL != mr || (module->caps.rma_needs_no_keys && !tri_region_is_on_accelerator(region));
    if (NULL != mr) {
        memcpy(region->handle.rkey, mr->rkey, TRI_RKEY_MAX);
    }
    if (for_one_peer && module->caps.buffers_sends && module->caps.can_get
        && region->handle.has_rkey && (access & MCA_BTL_REG_FLAG_REMOTE_READ)) {
        expect_reads(module, region, peer);
    }
    if (is_send_buffer && module->caps.can_share) {
        region->counted_in = &module->open_send_buffers;
        atomic_fetch_add_explicit(region->counted_in, 1, memory_order_relaxed);
    }
    return tri_region_publish(region);
}

int tri_btl_deregister_mem(TRI_UNUSED mca_btl_base_module_t *btl,
                           mca_btl_base_registration_handle_t *handle)
{
    tri_region_t *region = (tri_region_t *) handle;
    tri_stream_t *reader = region->reader;

    if (NULL != region->counted_in) {
        atomic_fetch_sub_explicit(region->counted_in, 1, memory_order_relaxed);
    }
    tri_region_destroy(region);
    if (NULL != reader) {
        tri_context_lock(reader->context);
        tri_assert(reader->rdma_in_flight > 0);
        reader->rdma_in_flight--;
        tri_stream_update_max_inject(reader);
        tri_context_unlock(reader->context);
    }
    return OPAL_SUCCESS;
}

/* With this flag ob1 offers a send buffer on an accelerator for a get, as it does the host's. */
static void offer_accelerator_gets(tri_module_t *module)
{
    const bool registers = NULL != module->rcache.accelerator.opal;

    if (registers && module->caps.can_get && (module->btl.btl_flags & MCA_BTL_FLAGS_GET)) {
        module->btl.btl_flags |= TRI_BTL_FLAG_ACCELERATOR_GET;
    }
    if (TRI_MEMORY_HOST != tri_accelerator_for_rdma(module->component)) {
        tri_verbose(module->component, TRI_VERBOSE_DEVICES, "%s moves an accelerator's memory %s",
                    module->caps.name,
                    registers ? "by RMA where it can register it" : "by copies through the host");
    }
}

bool tri_is_module(const mca_btl_base_module_t *btl)
{
    return module_add_procs == btl->btl_add_procs;
}

void tri_module_set_entry_points(tri_module_t *module)
{
    const uint32_t allowed = (uint32_t) module->component->settings.flags;
    mca_btl_base_module_t *btl = &module->btl;

    btl->btl_component = module->component->btl;
    btl->btl_flags = MCA_BTL_FLAGS_SEND
                     | (allowed & (MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA));
    if (btl->btl_flags & MCA_BTL_FLAGS_RDMA) {
        btl->btl_flags |= TRI_BTL_FLAG_REMOTE_COMPLETION;
    }
    if (module->component->settings.progress_thread) {
        btl->btl_flags |= MCA_BTL_FLAGS_BTL_PROGRESS_THREAD_ENABLED;
    }
    offer_accelerator_gets(module);
    btl->btl_add_procs = module_add_procs;
    btl->btl_del_procs = module_del_procs;
    btl->btl_register_error = module_register_error;
    btl->btl_finalize = module_finalize;
    btl->btl_dump = mca_btl_base_dump;
    btl->btl_put = module_put;
    btl->btl_get = module_get;
    btl->btl_register_mem = module_register_mem;
    btl->btl_deregister_mem = tri_btl_deregister_mem;
    tri_send_set_entry_points(btl);
    (void) mca_btl_base_param_verify(btl);
}
