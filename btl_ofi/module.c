/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing one domain with its endpoint. */
#include "btl_ofi.h"

#include <rdma/fi_cm.h>

#include "opal/mca/common/trident/util/text.h"

#define PREFERRED_MESSAGE (64 * TRI_KIB + 64)
#define RDMA_EAGER_LIMIT (12 * TRI_KIB)
#define SEND_SLOTS_MAX 4096
#define BITS_PER_MEGABIT 1000000

static void close_fid(struct fid *fid)
{
    if (NULL != fid) {
        (void) fi_close(fid);
    }
}

/* A provider may refuse while memory is bound to the endpoint; close_module tries again. */
static void stop_module(tri_module_t *core)
{
    tri_ofi_context_t *context = &tri_ofi_module_of(core)->context;

    if (NULL != context->endpoint && 0 == fi_close(&context->endpoint->fid)) {
        context->endpoint = NULL;
    }
}

static void close_module(tri_module_t *core)
{
    tri_ofi_module_t *module = tri_ofi_module_of(core);

    tri_ofi_buffers_deregister(module);
    stop_module(core);
    tri_ofi_buffers_free(&module->context);
    close_fid((struct fid *) module->context.cq);
    close_fid((struct fid *) module->av);
    close_fid((struct fid *) module->domain);
    close_fid((struct fid *) module->fabric);
    if (module->uses_monitor) {
        tri_ofi_monitor_release();
    }
    fi_freeinfo(module->info);
    free(module->context.completions);
    free(module);
}

static const tri_transport_t transport = {
    .conn_size = sizeof(tri_ofi_conn_t),
    .connect = tri_ofi_connect,
    .inject = tri_ofi_inject,
    .send = tri_ofi_send,
    .put = tri_ofi_put,
    .get = tri_ofi_get,
    .poll = tri_ofi_poll,
    .reg = tri_ofi_register,
    .dereg = tri_ofi_deregister,
    .stop = stop_module,
    .close = close_module,
    .precedence = TRI_PRECEDENCE_OFI,
};

static void describe_network(tri_caps_t *caps, const struct fi_info *info)
{
    const struct fi_link_attr *link = NULL != info->nic ? info->nic->link_attr : NULL;
    tri_interface_t interface;
    const bool has_ip = tri_ofi_interface_of(info, &interface);

    tri_ofi_device_name(info, caps->device, sizeof(caps->device));
    snprintf(caps->protocol, sizeof(caps->protocol), "%s", info->fabric_attr->prov_name);
    caps->network = tri_hash(TRI_HASH_SEED, &info->ep_attr->protocol,
                             sizeof(info->ep_attr->protocol));
    /* An IP fabric is named after the local address, and routers join such fabrics. */
    if (!has_ip) {
        caps->network = tri_hash(caps->network, info->fabric_attr->name,
                                 strlen(info->fabric_attr->name));
    }
    caps->medium = tri_ofi_medium(info);
    caps->host_only = TRI_MEDIUM_MEMORY == caps->medium || interface.is_loopback;
    caps->ip = interface.ip;
    caps->bandwidth = NULL != link && link->speed > 0 ? (uint32_t) (link->speed / BITS_PER_MEGABIT)
                                                      : interface.bandwidth;
}

static void describe_limits(tri_caps_t *caps, const struct fi_info *info,
                            const tri_instance_t *instance, const tri_ofi_params_t *params)
{
    const bool has_rma = (info->caps & FI_RMA)
                         && info->domain_attr->mr_key_size <= sizeof(uint64_t);

    caps->max_packet = tri_instance_packet_size(instance, PREFERRED_MESSAGE,
                                                info->ep_attr->max_msg_size);
    caps->inject_size = params->disable_inject ? 0 : info->tx_attr->inject_size;
    caps->max_rma = info->ep_attr->max_msg_size;
    caps->can_get = has_rma;
    caps->can_put = has_rma && (info->tx_attr->op_flags & FI_DELIVERY_COMPLETE);
    caps->needs_registered_buffers = info->domain_attr->mr_mode & FI_MR_LOCAL;
    caps->rma_needs_local_mr = caps->needs_registered_buffers;
    caps->can_gather = !caps->needs_registered_buffers && info->tx_attr->iov_limit >= 3;
    /* Even some providers that report automatic progress move data only when polled. */
    caps->buffers_sends = true;

    /* Past these sizes a copy costs more than a rendezvous, or than a packet of its own. */
    if (TRI_MEDIUM_MEMORY == caps->medium) {
        caps->batch_size = tri_max(tri_min(info->tx_attr->inject_size, TRI_INJECT_MAX), TRI_KIB);
        caps->eager_limit = caps->batch_size - TRI_PACKET_OVERHEAD;
    } else {
        caps->eager_limit = TRI_MEDIUM_TCP == caps->medium ? PREFERRED_MESSAGE : RDMA_EAGER_LIMIT;
        caps->batch_size = caps->eager_limit;
    }
    caps->batch_size = tri_min(caps->batch_size, caps->max_packet);
}

/* Each step returns NULL, or the name of the call that failed with its error in *rc. */
static const char *open_domain(tri_ofi_module_t *module, int *rc)
{
    struct fi_info *info = module->info;
    struct fi_av_attr av_attr = {.type = info->domain_attr->av_type};

    /* Such providers keep a cache of their own, and must hear of freed memory. */
    if (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ALLOCATED)) {
        module->core.caps.library_caches = tri_ofi_monitor_retain();
        module->uses_monitor = true;
    }
    *rc = fi_fabric(info->fabric_attr, &module->fabric, NULL);
    if (0 != *rc) {
        return "fi_fabric";
    }
    *rc = fi_domain(module->fabric, info, &module->domain, NULL);
    if (0 != *rc) {
        return "fi_domain";
    }
    av_attr.type = FI_AV_UNSPEC != av_attr.type ? av_attr.type : FI_AV_TABLE;
    *rc = fi_av_open(module->domain, &av_attr, &module->av, NULL);
    return 0 != *rc ? "fi_av_open" : NULL;
}

static const char *open_endpoint(tri_ofi_module_t *module, int *rc)
{
    tri_ofi_context_t *context = &module->context;
    struct fi_cq_attr cq_attr = {.size = context->send_slots + module->info->rx_attr->size,
                                 .format = FI_CQ_FORMAT_DATA,
                                 .wait_obj = FI_WAIT_NONE};

    *rc = fi_cq_open(module->domain, &cq_attr, &context->cq, NULL);
    if (0 != *rc) {
        return "fi_cq_open";
    }
    *rc = fi_endpoint(module->domain, module->info, &context->endpoint, NULL);
    if (0 != *rc) {
        return "fi_endpoint";
    }
    *rc = fi_ep_bind(context->endpoint, &module->av->fid, 0);
    if (0 == *rc) {
        *rc = fi_ep_bind(context->endpoint, &context->cq->fid, FI_TRANSMIT | FI_RECV);
    }
    return 0 != *rc ? "fi_ep_bind" : NULL;
}

/* Options belong before fi_enable, and later ones may be ignored. But shm from 1.17 to 1.22 crashes
 * on one that early, and a crash cannot be probed for. */
static bool takes_options_only_when_enabled(const tri_ofi_module_t *module)
{
    return TRI_MEDIUM_MEMORY == module->core.caps.medium && FI_MAJOR(fi_version()) < 2;
}

static const char *enable_endpoint(tri_ofi_module_t *module, const tri_ofi_params_t *params,
                                   int *rc)
{
    struct fid_ep *endpoint = module->context.endpoint;
    const bool late = takes_options_only_when_enabled(module);
    bool multi = !params->disable_multi_recv && (late || tri_ofi_multi_recv_enable(module));

    *rc = fi_enable(endpoint);
    if (0 != *rc) {
        return "fi_enable";
    }
    multi = multi && (!late || tri_ofi_multi_recv_enable(module));
    module->core.address_length = sizeof(module->core.address);
    *rc = fi_getname(&endpoint->fid, module->core.address, &module->core.address_length);
    if (0 != *rc) {
        return "fi_getname";
    }
    *rc = tri_ofi_receive_start(module, multi);
    return 0 != *rc ? "setting up the receive buffers" : NULL;
}

static tri_ofi_module_t *create(const tri_instance_t *instance, const tri_ofi_params_t *params,
                                const struct fi_info *info)
{
    tri_ofi_module_t *module = calloc(1, sizeof(*module));

    if (NULL == module) {
        return NULL;
    }
    module->info = fi_dupinfo(info);
    module->context.completions = calloc(params->num_cq_read, sizeof(struct fi_cq_data_entry));
    if (NULL == module->info || NULL == module->context.completions) {
        close_module(&module->core);
        return NULL;
    }
    module->core.transport = &transport;
    module->core.context = &module->context.core;
    module->context.core.module = &module->core;
    module->context.cq_read_count = params->num_cq_read;
    module->context.send_slots = tri_max(1, tri_min(info->tx_attr->size, SEND_SLOTS_MAX));
    module->context.spare_slots = module->context.send_slots / 2;
    module->rd_num = params->rd_num;
    /* Where we choose the keys, a stranger should not guess them. */
    module->next_key = instance->token;
    describe_network(&module->core.caps, info);
    describe_limits(&module->core.caps, info, instance, params);
    return module;
}

bool tri_ofi_module_open(tri_instance_t *instance, const tri_ofi_params_t *params,
                         const struct fi_info *info)
{
    tri_ofi_module_t *module = create(instance, params, info);
    int rc = 0;

    if (NULL == module) {
        tri_obstacle(instance, NULL, "free some memory on this host", "out of memory");
        return false;
    }
    const char *failed = open_domain(module, &rc);
    failed = NULL != failed ? failed : open_endpoint(module, &rc);
    failed = NULL != failed ? failed : enable_endpoint(module, params, &rc);
    if (NULL == failed) {
        return tri_instance_add_module(instance, &module->core);
    }

    tri_obstacle(instance, module->core.caps.device,
                 -FI_ENOMEM == rc
                     ? "raise the locked-memory limit (ulimit -l), or lower btl_*_rd_num"
                     : "run with FI_LOG_LEVEL=warn for the provider's reason, or "
                       "choose another provider or domain",
                 "%s failed: %s", failed, fi_strerror(-rc));
    stop_module(&module->core);
    close_module(&module->core);
    return false;
}
