/* SPDX-License-Identifier: BSD-3-Clause */
/* What we ask of libfabric, and what its answers mean. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/util/text.h"

typedef struct wish {
    uint64_t caps;
    uint64_t op_flags;
    enum fi_threading threading;
} wish_t;

static uint32_t api_version(void)
{
    const uint32_t compiled = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    return FI_VERSION_LT(fi_version(), compiled) ? fi_version() : compiled;
}

static struct fi_info *query(const tri_ofi_params_t *params, const char *provider, wish_t wish,
                             int *rc)
{
    struct fi_info *hints = fi_allocinfo();
    struct fi_info *found = NULL;

    if (NULL == hints) {
        *rc = -FI_ENOMEM;
        return NULL;
    }
    hints->caps = wish.caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = wish.op_flags;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY
                                  | FI_MR_ENDPOINT;
    hints->domain_attr->threading = wish.threading;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->data_progress = (enum fi_progress) params->progress_mode;
    hints->fabric_attr->prov_name = (char *) provider;

    *rc = fi_getinfo(api_version(), NULL, NULL, 0, hints, &found);
    hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    return 0 == *rc ? found : NULL;
}

/* Over TCP, ofi_rxm clears 64 MiB of receive buffers for each endpoint, and no hint changes that.
 * So it is given the queue length that it has over verbs. libfabric reads its variables in the
 * first call, which is this one, and the program's environment is then put back. */
struct fi_info *tri_ofi_query_all(const tri_ofi_params_t *params, int *rc)
{
    static const char queue_length[] = "FI_OFI_RXM_MSG_RX_SIZE";
    const bool is_ours = NULL == getenv(queue_length) && NULL == getenv("FI_OFI_RXM_USE_SRX");

    if (is_ours) {
        (void) setenv(queue_length, "128", 0);
    }
    struct fi_info *found = query(params, NULL, (wish_t){FI_MSG, 0, FI_THREAD_DOMAIN}, rc);
    if (is_ours) {
        (void) unsetenv(queue_length);
    }
    return found;
}

static bool lists_provider(const struct fi_info *info, const char *provider)
{
    while (NULL != info && 0 != strcmp(info->fabric_attr->prov_name, provider)) {
        info = info->next;
    }
    return NULL != info;
}

static struct fi_info *query_one(const tri_ofi_params_t *params, const char *provider, wish_t wish)
{
    int rc;
    struct fi_info *found = query(params, provider, wish, &rc);

    if (lists_provider(found, provider)) {
        return found;
    }
    fi_freeinfo(found);
    return NULL;
}

/* One context's lock covers every call on the domain. With several, each covers those that share a
 * completion queue. A provider that cannot have that gets one context. */
static struct fi_info *query_for_threads(const tri_instance_t *instance,
                                         const tri_ofi_params_t *params, const char *provider,
                                         wish_t wish)
{
    struct fi_info *found = NULL;

    if (instance->settings.contexts > 1) {
        /* For that model, tcp in 2.1 makes domains that race with deregistration, and that crash
         * on a wait object. Neither can be probed for. */
        wish.threading = 0 == strcmp(provider, "tcp") ? FI_THREAD_SAFE : FI_THREAD_COMPLETION;
        found = query_one(params, provider, wish);
    }
    wish.threading = FI_THREAD_DOMAIN;
    return NULL != found ? found : query_one(params, provider, wish);
}

/* The list may hold the provider's layered forms as well. */
struct fi_info *tri_ofi_query_best(const tri_instance_t *instance, const tri_ofi_params_t *params,
                                   const char *provider)
{
    /* Without delivery completions a write cannot serve as a put, but a read is still a get. */
    static const wish_t wishes[] = {
        {FI_MSG | FI_RMA | FI_ATOMIC, FI_DELIVERY_COMPLETE},
        {FI_MSG | FI_RMA, FI_DELIVERY_COMPLETE},
        {FI_MSG | FI_RMA, 0},
        {FI_MSG, 0},
    };
    const size_t first = TRI_OFI_TWO_SIDED == params->mode ? tri_count_of(wishes) - 1
                                                           : instance->settings.software_atomics;
    struct fi_info *found = NULL;

    for (size_t i = first; NULL == found && i < tri_count_of(wishes); i++) {
        for (int multi = !params->disable_multi_recv; NULL == found && multi >= 0; multi--) {
            const wish_t wish = {wishes[i].caps | (multi ? FI_MULTI_RECV : 0), wishes[i].op_flags};
            found = query_for_threads(instance, params, provider, wish);
        }
    }
    return found;
}

struct fi_info *tri_ofi_query_form(const struct fi_info *plain, unsigned form, size_t contexts)
{
    struct fi_info *hints = fi_dupinfo(plain);
    struct fi_info *found = NULL;

    if (NULL == hints || 0 == form) {
        return hints;
    }
    if (TRI_OFI_SCALABLE == form) {
        hints->caps |= FI_NAMED_RX_CTX;
        hints->ep_attr->tx_ctx_cnt = contexts;
        hints->ep_attr->rx_ctx_cnt = contexts;
    } else {
        /* No lock of ours covers what the endpoints share. */
        hints->domain_attr->threading = FI_THREAD_SAFE;
        hints->ep_attr->tx_ctx_cnt = form & TRI_OFI_SHARED_TX ? FI_SHARED_CONTEXT : 1;
        hints->ep_attr->rx_ctx_cnt = form & TRI_OFI_SHARED_RX ? FI_SHARED_CONTEXT : 1;
    }
    if (0 != fi_getinfo(api_version(), NULL, NULL, 0, hints, &found)
        || !lists_provider(found, plain->fabric_attr->prov_name)) {
        fi_freeinfo(hints);
        hints = NULL;
    }
    fi_freeinfo(found);
    return hints;
}

struct fi_info *tri_ofi_query_names(void)
{
    struct fi_info *found = NULL;
    return 0 == fi_getinfo(api_version(), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &found) ? found
                                                                                       : NULL;
}

/* No attribute says that a provider runs over the kernel's sockets or in memory. */
tri_medium_t tri_ofi_medium(const struct fi_info *info)
{
    const char *name = info->fabric_attr->prov_name;
    const tri_word_t core = {name, strcspn(name, ";")};

    if (tri_list_has("shm,sm2", ',', core)) {
        return TRI_MEDIUM_MEMORY;
    }
    /* psm3 can do either, and names its fabric after the protocol. */
    const tri_word_t fabric = {info->fabric_attr->name, strcspn(info->fabric_attr->name, "-")};
    return tri_list_has("tcp,net,sockets,udp", ',', core) || tri_list_has("tcp,udp", ',', fabric)
               ? TRI_MEDIUM_TCP
               : TRI_MEDIUM_RDMA;
}

void tri_ofi_device_name(const struct fi_info *info, char *name, size_t size)
{
    snprintf(name, size, "%s (provider %s, fabric %s)", info->domain_attr->name,
             info->fabric_attr->prov_name, info->fabric_attr->name);
}
