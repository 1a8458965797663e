/* SPDX-License-Identifier: BSD-3-Clause */
/* Workarounds for one provider or one release of libfabric. */
#include "btl_ofi.h"

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <unistd.h>

#include "opal/util/argv.h"

/* The size of an endpoint's file in /dev/shm, with the provider's default queues. */
#define ENDPOINT_FILE_SIZE (16 * TRI_MIB)

/* For shm. It opens a peer's file in /dev/shm by name. It tests process_vm_writev only on the
 * process id of its first peer, and applies the result to all its peers in both directions. */
void tri_ofi_shm_describe(tri_caps_t *caps)
{
    const char *disable_cma = getenv("FI_SHM_DISABLE_CMA");

    caps->must_share = TRI_SHARES_DEV_SHM;
    if (NULL == disable_cma || !tri_list_has("1,true,yes,on", ',', tri_word_of(disable_cma))) {
        caps->must_share |= TRI_SHARES(PID_NAMESPACE);
        caps->should_share = TRI_SHARES_PROCESS_ACCESS;
    }
}

/* For shm. Its files are sparse, so a full /dev/shm would cause SIGBUS in a later send. */
bool tri_ofi_shm_has_room(tri_component_t *component, size_t endpoints)
{
    tri_shortage_t shortage;

    if (!tri_lacks_dev_shm(endpoints * ENDPOINT_FILE_SIZE, &shortage)) {
        return true;
    }
    tri_skip_device(component, TRI_SKIP_UNAVAILABLE, "shm", shortage.remedy, "%s", shortage.cause);
    return false;
}

/* For shm. It names its file after the process id, and so fails if a killed process or another
 * container has a file of that name. If fi_setname is refused, the provider's name stays. The
 * core removes the signal handlers with which shm would delete the file of a killed process, so
 * the launcher is asked to delete it. */
void tri_ofi_shm_set_name(const tri_ofi_module_t *module, const tri_ofi_context_t *context)
{
    tri_runtime_t *runtime = module->core.component->runtime;
    char file[48];
    char name[64];

    if (0 != strcmp(module->info->fabric_attr->prov_name, "shm")) {
        return;
    }
    snprintf(file, sizeof(file), "trident.%ld.%" PRIx64, (long) getpid(), tri_now_ns());
    snprintf(name, sizeof(name), "fi_shm://%s", file);
    if (0 == fi_setname(&context->endpoint->fid, name, strlen(name) + 1)
        && NULL != runtime->remove_later) {
        snprintf(name, sizeof(name), "/dev/shm/%s", file);
        runtime->remove_later(runtime, name);
    }
}

/* For shm in libfabric 1.17 to 1.22. Options should be set before fi_enable, and later ones may
 * be ignored. But shm crashes on an option set that early, and a crash cannot be probed for. */
bool tri_ofi_needs_late_options(const tri_ofi_module_t *module)
{
    return TRI_DEVICE_MEMORY == module->core.caps.device_type && FI_MAJOR(fi_version()) < 2;
}

/* For shm before libfabric 1.19. Unexpected packets and posted receives share a fixed pool of
 * entries. A multi-receive buffer needs a free entry, so a flood makes its post fail with
 * FI_ENOMEM. A plain receive takes over the entry of an unexpected packet. */
bool tri_ofi_refuses_multi_recv_in_flood(const struct fi_info *info)
{
    return FI_VERSION_LT(fi_version(), FI_VERSION(1, 19))
           && 0 == strcmp(info->fabric_attr->prov_name, "shm");
}

/* For ofi_rxm from libfabric 2.0. After a packet that exceeds what is left of a multi-receive
 * buffer, it places all later packets beyond that buffer's end. Any sender can cause that. */
bool tri_ofi_overruns_multi_recv(const struct fi_info *info)
{
    return FI_MAJOR(fi_version()) >= 2
           && tri_list_has(info->fabric_attr->prov_name, ';', tri_word_of("ofi_rxm"));
}

/* For ofi_rxm over verbs. It checks each atomic against a table with one region for each key. But
 * the cache of verbs gives one key to all the regions within a block that it holds, and the latest
 * then displaces the others. These atomics are messages within ofi_rxm, so ours lose nothing. */
bool tri_ofi_refuses_valid_atomics(const char *provider)
{
    return 0 == strcmp(provider, "verbs;ofi_rxm");
}

/* For ofi_rxm. It crashes when it closes an endpoint that is only partly bound. After a failed
 * fi_enable, libfabric 2's frees the receive context twice. So such an endpoint is left open. */
bool tri_ofi_can_close_failed_ep(const struct fi_info *info)
{
    return NULL == strstr(info->fabric_attr->prov_name, "ofi_rxm");
}

/* fi_getparams copies every variable with its help text, so the process asks only once. */
static bool rxm_has_dynamic_buffers(void)
{
    static bool is_known;
    static bool found;
    struct fi_param *params = NULL;
    int count = 0;

    if (is_known || 0 != fi_getparams(&params, &count)) {
        return found;
    }
    for (int i = 0; i < count; i++) {
        found = found || 0 == strcmp(params[i].name, "FI_OFI_RXM_ENABLE_DYN_RBUF");
    }
    fi_freeparams(params);
    is_known = true;
    return found;
}

/* For ofi_rxm. A packet that exceeds its buffers takes a rendezvous or goes in segments, and
 * neither ever completes if the connection ends. Over tcp, a release that has dynamic receive
 * buffers can send any packet at once, unless the user has set these. */
bool tri_ofi_rxm_can_send_eagerly(const struct fi_info *info)
{
    return FI_PROTO_RXM == info->ep_attr->protocol && tri_ofi_has_core_provider(info, "tcp")
           && NULL == getenv("FI_OFI_RXM_EAGER_LIMIT")
           && NULL == getenv("FI_OFI_RXM_ENABLE_DIRECT_SEND")
           && NULL == getenv("FI_OFI_RXM_ENABLE_DYN_RBUF") && rxm_has_dynamic_buffers();
}

/* ofi_rxm reads its limit from the environment for each endpoint, and connects only to endpoints
 * with the same. So the program's own must not see ours. Other threads may be in getenv, which
 * setenv would break, so a longer copy stands in for the environment and is never changed. */
int tri_ofi_endpoint_open(const tri_ofi_module_t *module, tri_ofi_context_t *context)
{
    static const char limit[] = "FI_OFI_RXM_EAGER_LIMIT=2147483647";
    char **own = environ;

    if (!module->sends_eagerly) {
        return fi_endpoint(module->domain, module->info, &context->endpoint, NULL);
    }
    context->environment = opal_argv_copy(own);
    if (OPAL_SUCCESS != opal_argv_append_nosize(&context->environment, limit)) {
        return -FI_ENOMEM;
    }
    environ = context->environment;
    const int rc = fi_endpoint(module->domain, module->info, &context->endpoint, NULL);
    environ = own;
    return rc;
}

/* No attribute tells of ofi_rxm's rendezvous. Returns 0 where there is none. */
size_t tri_ofi_rendezvous_size(const tri_ofi_module_t *module)
{
    const size_t size = 16 * TRI_KIB;
    const bool has_one = FI_PROTO_RXM == module->info->ep_attr->protocol && !module->sends_eagerly
                         && module->core.caps.max_packet > size;

    return has_one ? size : 0;
}

/* Only a TCP socket can be closed under a provider, and nothing else makes one give up the requests
 * for a peer. */
bool tri_ofi_can_resume(const tri_ofi_module_t *module)
{
    return tri_ofi_has_core_provider(module->info, "tcp,net,sockets")
           && !(module->info->domain_attr->mr_mode & FI_MR_LOCAL)
           && 0 == tri_ofi_rendezvous_size(module);
}

/* For sockets. It gives one code for whatever has become of a connection, and another for any that
 * it could not make. */
bool tri_ofi_means_lost_connection(const struct fi_info *info, int error)
{
    return (FI_EIO == error || FI_ENOENT == error)
           && 0 == strcmp(info->fabric_attr->prov_name, "sockets");
}

static const char rxm_queue_length[] = "FI_OFI_RXM_MSG_RX_SIZE";

/* For ofi_rxm over TCP, as in libfabric 1.17. It clears 64 MiB of receive buffers for each
 * endpoint, and no hint changes that. So it is given the queue length that it has over verbs. */
bool tri_ofi_rxm_set_queue_length(void)
{
    if (NULL != getenv(rxm_queue_length) || NULL != getenv("FI_OFI_RXM_USE_SRX")) {
        return false;
    }
    (void) setenv(rxm_queue_length, "128", 0);
    return true;
}

void tri_ofi_rxm_unset_queue_length(void)
{
    (void) unsetenv(rxm_queue_length);
}

/* For tcp in libfabric 2.1. Under FI_THREAD_COMPLETION its domains race with deregistration, and
 * crash on a wait object. Neither fault can be probed for. */
enum fi_threading tri_ofi_threading_for_contexts(const char *provider)
{
    return 0 == strcmp(provider, "tcp") ? FI_THREAD_SAFE : FI_THREAD_COMPLETION;
}
