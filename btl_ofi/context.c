/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing a context, in its module's form. */
#include "btl_ofi.h"

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <unistd.h>

#define SEND_SLOTS_MAX 4096

static bool is_scalable(const tri_ofi_module_t *module)
{
    return TRI_OFI_SCALABLE == module->form;
}

const char *tri_ofi_av_open(const tri_ofi_module_t *module, struct fid_av **av, int *rc)
{
    const enum fi_av_type type = module->info->domain_attr->av_type;
    struct fi_av_attr attributes = {.type = FI_AV_UNSPEC != type ? type : FI_AV_TABLE,
                                    .rx_ctx_bits = is_scalable(module) ? TRI_OFI_CONTEXT_BITS : 0};

    *rc = fi_av_open(module->domain, &attributes, av, NULL);
    return 0 != *rc ? "fi_av_open" : NULL;
}

/* A wait object can cost every completion a system call, so only the progress thread gets one. */
static const char *open_queue(const tri_ofi_module_t *module, tri_ofi_context_t *context, int *rc)
{
    struct fi_cq_attr attributes = {.size = context->send_slots + module->info->rx_attr->size,
                                    .format = FI_CQ_FORMAT_DATA,
                                    .wait_obj = FI_WAIT_FD};

    if (module->has_progress_thread
        && 0 == fi_cq_open(module->domain, &attributes, &context->cq, NULL)) {
        (void) fi_control(&context->cq->fid, FI_GETWAIT, &context->wait_descriptor);
        return NULL;
    }
    attributes.wait_obj = FI_WAIT_NONE;
    *rc = fi_cq_open(module->domain, &attributes, &context->cq, NULL);
    return 0 != *rc ? "fi_cq_open" : NULL;
}

static const char *open_pair(const tri_ofi_module_t *module, tri_ofi_context_t *context, int index,
                             int *rc)
{
    context->av = module->scalable_av;
    *rc = fi_tx_context(module->scalable, index, NULL, &context->endpoint, NULL);
    if (0 != *rc) {
        return "fi_tx_context";
    }
    *rc = fi_rx_context(module->scalable, index, NULL, &context->receiver, NULL);
    if (0 != *rc) {
        return "fi_rx_context";
    }
    *rc = fi_ep_bind(context->endpoint, &context->cq->fid, FI_TRANSMIT);
    *rc = 0 != *rc ? *rc : fi_ep_bind(context->receiver, &context->cq->fid, FI_RECV);
    return 0 != *rc ? "fi_ep_bind" : NULL;
}

/* shm names its file after the process id, and so fails where a killed process of that id has left
 * one, or another container has one. If this is refused, the provider's own name stands.
 *
 * The core takes away the signal handlers with which shm would remove the file of a killed
 * process. So the launcher is asked to remove it. */
static void name_shared_memory(const tri_ofi_module_t *module, const tri_ofi_context_t *context)
{
    tri_directory_t *directory = module->directory;
    char file[48];
    char name[64];

    if (0 != strcmp(module->info->fabric_attr->prov_name, "shm")) {
        return;
    }
    snprintf(file, sizeof(file), "trident.%ld.%" PRIx64, (long) getpid(), tri_now_ns());
    snprintf(name, sizeof(name), "fi_shm://%s", file);
    if (0 == fi_setname(&context->endpoint->fid, name, strlen(name) + 1)
        && NULL != directory->remove_later) {
        snprintf(name, sizeof(name), "/dev/shm/%s", file);
        directory->remove_later(directory, name);
    }
}

static const char *open_endpoint(const tri_ofi_module_t *module, tri_ofi_context_t *context,
                                 int *rc)
{
    const char *failed = tri_ofi_av_open(module, &context->av, rc);

    if (NULL != failed) {
        return failed;
    }
    *rc = fi_endpoint(module->domain, module->info, &context->endpoint, NULL);
    if (0 != *rc) {
        return "fi_endpoint";
    }
    name_shared_memory(module, context);
    context->receiver = NULL != module->shared_rx ? module->shared_rx : context->endpoint;
    *rc = fi_ep_bind(context->endpoint, &context->av->fid, 0);
    if (0 == *rc && NULL != module->shared_tx) {
        *rc = fi_ep_bind(context->endpoint, &module->shared_tx->fid, 0);
    }
    if (0 == *rc && NULL != module->shared_rx) {
        *rc = fi_ep_bind(context->endpoint, &module->shared_rx->fid, 0);
    }
    *rc = 0 != *rc ? *rc : fi_ep_bind(context->endpoint, &context->cq->fid, FI_TRANSMIT | FI_RECV);
    /* ofi_rxm crashes in closing an endpoint that is not wholly bound, so that one is left. */
    if (0 != *rc && NULL != strstr(module->info->fabric_attr->prov_name, "ofi_rxm")) {
        context->endpoint = NULL;
    }
    return 0 != *rc ? "fi_ep_bind" : NULL;
}

/* Options belong before fi_enable, and later ones may be ignored. But shm from 1.17 to 1.22 crashes
 * on one that early, and a crash cannot be probed for. */
static bool takes_options_only_when_enabled(const tri_ofi_module_t *module)
{
    return TRI_MEDIUM_MEMORY == module->core.caps.medium && FI_MAJOR(fi_version()) < 2;
}

static const char *enable(const tri_ofi_module_t *module, tri_ofi_context_t *context, int *rc)
{
    struct fid_ep *named = is_scalable(module) ? module->scalable : context->endpoint;
    const bool late = takes_options_only_when_enabled(module);
    /* Several contexts would fill one multi-receive buffer of a shared queue. */
    bool multi = module->allows_multi_recv && NULL == module->shared_rx
                 && (late || tri_ofi_multi_recv_enable(context));

    *rc = fi_enable(context->endpoint);
    if (0 == *rc && is_scalable(module)) {
        *rc = fi_enable(context->receiver);
    }
    if (0 != *rc) {
        return "fi_enable";
    }
    multi = multi && (!late || tri_ofi_multi_recv_enable(context));
    context->core.address_length = sizeof(context->core.address);
    *rc = fi_getname(&named->fid, context->core.address, &context->core.address_length);
    if (0 != *rc) {
        return "fi_getname";
    }
    *rc = tri_ofi_receive_start(context, multi);
    return 0 != *rc ? "setting up the receive buffers" : NULL;
}

/* What is made is the caller's to destroy, whether or not it could be opened. */
const char *tri_ofi_context_create(tri_ofi_module_t *module, unsigned index, tri_context_t **made,
                                   int *rc)
{
    tri_ofi_context_t *context = calloc(
        1, sizeof(*context) + module->cq_read_count * sizeof(struct fi_cq_data_entry));

    *made = (tri_context_t *) context;
    *rc = NULL != context ? 0 : -FI_ENOMEM;
    if (NULL == context) {
        return "making a context";
    }
    context->core.module = &module->core;
    context->wait_descriptor = -1;
    context->cq_read_count = module->cq_read_count;
    context->send_slots = tri_max(1, tri_min(module->info->tx_attr->size, SEND_SLOTS_MAX));
    context->spare_slots = context->send_slots / 2;

    const char *failed = open_queue(module, context, rc);
    if (NULL == failed) {
        failed = is_scalable(module) ? open_pair(module, context, (int) index, rc)
                                     : open_endpoint(module, context, rc);
    }
    return NULL != failed ? failed : enable(module, context, rc);
}

tri_context_t *tri_ofi_context_open(tri_module_t *core, unsigned index)
{
    tri_context_t *context;
    int rc;

    /* It registers memory. */
    tri_module_guard(core);
    const char *failed = tri_ofi_context_create(tri_ofi_module_of(core), index, &context, &rc);
    tri_module_unguard(core);
    if (NULL == failed) {
        return context;
    }
    tri_verbose(core->instance, TRI_VERBOSE_DEVICES, "%s failed: %s", failed, fi_strerror(-rc));
    if (NULL != context) {
        tri_ofi_context_stop(tri_ofi_context_of(context));
        tri_ofi_context_destroy(tri_ofi_context_of(context));
    }
    return NULL;
}

/* A provider may refuse while memory is bound to the endpoint; destroy tries again. */
void tri_ofi_context_stop(tri_ofi_context_t *context)
{
    if (is_scalable(tri_ofi_module_of(context->core.module))) {
        tri_ofi_close(context->receiver);
    }
    context->receiver = NULL;
    if (NULL != context->endpoint && 0 == fi_close(&context->endpoint->fid)) {
        context->endpoint = NULL;
    }
}

void tri_ofi_context_destroy(tri_ofi_context_t *context)
{
    tri_ofi_buffers_deregister(context);
    tri_ofi_context_stop(context);
    tri_ofi_buffers_free(context);
    tri_ofi_close(context->cq);
    if (!is_scalable(tri_ofi_module_of(context->core.module))) {
        tri_ofi_close(context->av);
    }
    free(context);
}
