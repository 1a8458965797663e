/* SPDX-License-Identifier: BSD-3-Clause */
/* What the providers for hardware do that no attribute shows. The paths are in libfabric's prov/.
 */
#include "btl_ofi.h"

/* FI_OPT_EFA_EMULATED_WRITE, which older headers lack. An older provider refuses it. */
enum { EFA_EMULATED_WRITE = -(0xefa << 16) + 2 };

static const tri_ofi_provider_t providers[] = {
    /* It aborts on an error that belongs to no operation, unless it has an event queue
     * (efa/src/efa_base_ep.c). */
    {"efa", .is_native = true, .needs_event_queue = true},
    {"cxi", .is_native = true},
    /* It crashes if the threshold is set before fi_enable, which then resets it
     * (opx/src/fi_opx_ep.c). It also leaves gaps between packets. */
    {"opx", .is_native = true, .rma_needs_target = true, .mishandles_multi_recv = true},
    /* These two send each piece of a vector as a message of its own (psm3/src/psmx3_msg.c). */
    {"psm2", .is_native = true, .rma_needs_target = true, .splits_vectors = true},
    {"psm3", .rma_needs_target = true, .splits_vectors = true},
    /* ofi_rxm offers FI_DELIVERY_COMPLETE over it, but it takes that flag only as a request for a
     * completion (verbs/src/verbs_rma.c). */
    {"verbs", .completes_writes_early = true},
};

static tri_word_t core_provider_name(const struct fi_info *info)
{
    const char *name = info->fabric_attr->prov_name;

    return (tri_word_t){name, strcspn(name, ";")};
}

bool tri_ofi_has_core_provider(const struct fi_info *info, const char *list)
{
    return tri_list_has(list, ',', core_provider_name(info));
}

const tri_ofi_provider_t *tri_ofi_provider_of(const struct fi_info *info)
{
    static const tri_ofi_provider_t other = {.name = ""};

    for (size_t i = 0; i < tri_count_of(providers); i++) {
        if (tri_word_is(core_provider_name(info), providers[i].name)) {
            return &providers[i];
        }
    }
    return &other;
}

/* psm3 names a fabric after its protocol, as in "TCP-10.0.0.0/24". One that stands for several
 * cards has a prefix, as in "autoselect:TCP-10.0.0.0/24;TCP-10.0.1.0/24". */
bool tri_ofi_is_psm3_on_sockets(const struct fi_info *info)
{
    const char *fabric = info->fabric_attr->name;
    const size_t prefix = strcspn(fabric, ":-");

    if (':' == fabric[prefix]) {
        fabric += prefix + 1;
    }
    return tri_ofi_has_core_provider(info, "psm3")
           && tri_list_has("tcp,udp", ',', (tri_word_t){fabric, strcspn(fabric, "-")});
}

tri_device_type_t tri_ofi_device_type(const struct fi_info *info)
{
    if (tri_ofi_has_core_provider(info, "shm,sm2")) {
        return TRI_DEVICE_MEMORY;
    }
    if (tri_ofi_has_core_provider(info, "tcp,net,sockets,udp")
        || tri_ofi_is_psm3_on_sockets(info)) {
        return TRI_DEVICE_TCP;
    }
    return TRI_DEVICE_RDMA;
}

/* libfabric lists psm3 before tcp, but psm3 over sockets can neither probe nor replace a link. */
tri_ofi_tier_t tri_ofi_tier_of(const struct fi_info *info)
{
    if (tri_ofi_provider_of(info)->is_native) {
        return TRI_OFI_TIER_NATIVE;
    }
    if (tri_ofi_is_psm3_on_sockets(info)) {
        return TRI_OFI_TIER_LAST_RESORT;
    }
    return TRI_DEVICE_TCP == tri_ofi_device_type(info) ? TRI_OFI_TIER_TCP : TRI_OFI_TIER_DIRECT;
}

/* efa lists each card again as "efa-direct", whose sends end near 8 KiB whatever max_msg_size says.
 * psm3 lists "autoselect_one", which opens one of the cards that it also lists by name. */
bool tri_ofi_is_alias(const struct fi_info *info)
{
    const char *fabric = info->fabric_attr->name;

    return tri_list_has("efa-direct,autoselect_one", ',',
                        (tri_word_t){fabric, strcspn(fabric, ":")});
}

/* Older cards have no RDMA write, and efa then makes it of messages. */
static bool efa_writes_by_device(struct fid_ep *endpoint)
{
    bool is_emulated = true;
    size_t length = sizeof(is_emulated);
    const int rc = fi_getopt(&endpoint->fid, FI_OPT_ENDPOINT, EFA_EMULATED_WRITE, &is_emulated,
                             &length);

    return 0 == rc && !is_emulated;
}

bool tri_ofi_rma_needs_target(const tri_ofi_module_t *module)
{
    if (tri_ofi_has_core_provider(module->info, "efa")) {
        return !efa_writes_by_device(tri_ofi_context_of(module->core.workers[0])->endpoint);
    }
    return module->provider->rma_needs_target || TRI_DEVICE_RDMA != module->core.caps.device_type;
}
