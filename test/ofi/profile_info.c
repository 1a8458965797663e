/* SPDX-License-Identifier: BSD-3-Clause */
/* Lists the profile's provider ahead of the real ones, as libfabric does with hardware. */
#include <dlfcn.h>
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "profile.h"

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define CAPS (FI_MSG | FI_RMA | FI_ATOMIC | FI_MULTI_RECV)
#define WRITE_ORDER (FI_ORDER_WAW | FI_ORDER_RMA_WAW)

/* A layered provider calls the two exported functions for its own use. */
static _Thread_local unsigned depth;

static bool called_by_libfabric(const void *caller)
{
    Dl_info library;

    return depth > 0
           || (0 != dladdr(caller, &library) && NULL != strstr(library.dli_fname, "libfabric"));
}

/* libfabric may have been loaded privately, where RTLD_NEXT does not look. */
static void *find_real(const char *name)
{
    return dlsym(dlopen("libfabric.so.1", RTLD_LAZY), name);
}

static int real_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **info)
{
    depth++;
    const int rc = ((__typeof__(&fi_getinfo)) find_real("fi_getinfo"))(version, node, service,
                                                                       flags, hints, info);
    depth--;
    return rc;
}

static struct fi_info *find_on(struct fi_info *list, const char *interface)
{
    while (NULL != list && 0 != strcmp(list->domain_attr->name, interface)) {
        list = list->next;
    }
    return list;
}

/* It runs on the interface that joins the hosts of two-hosts or of the lab, or on loopback. */
struct fi_info *profile_carrier(void)
{
    static struct fi_info *carrier;
    struct fi_info *list = NULL;

    if (NULL != carrier) {
        return carrier;
    }
    struct fi_info *hints = fi_allocinfo();
    hints->caps = CAPS;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->inject_size = 4096;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
    REQUIRE(0 == real_getinfo(API_VERSION, NULL, NULL, 0, hints, &list), "tcp;ofi_rxm is missing");
    const struct fi_info *found = find_on(list, "lan1");
    found = NULL != found ? found : find_on(list, "lo");
    REQUIRE(NULL != found, "neither lan1 nor lo is up");
    carrier = fi_dupinfo(found);
    fi_freeinfo(list);
    fi_freeinfo(hints);
    return carrier;
}

static void replace_name(char **name, const char *text)
{
    free(*name);
    *name = strdup(text);
}

static bool meets(const listing_t *listing, const struct fi_info *hints)
{
    const profile_t *row = profile();
    const char *provider = hints->fabric_attr->prov_name;

    return (NULL == provider || 0 == strcmp(provider, row->provider))
           && !(hints->caps & listing->lacks) && row->mode == (hints->mode & row->mode)
           && row->mr_mode == (hints->domain_attr->mr_mode & row->mr_mode);
}

static struct fi_info *describe(const listing_t *listing, const struct fi_info *hints)
{
    const profile_t *row = profile();
    struct fi_info *info = fi_dupinfo(profile_carrier());
    struct fi_domain_attr *domain = info->domain_attr;

    replace_name(&info->fabric_attr->prov_name, row->provider);
    replace_name(&info->fabric_attr->name, listing->fabric);
    replace_name(&domain->name, listing->domain);
    info->caps &= ~(CAPS & ~hints->caps);
    info->mode = row->mode;
    info->addr_format = 0 != row->address_format ? row->address_format : info->addr_format;
    domain->threading = hints->domain_attr->threading;
    domain->mr_mode = row->mr_mode | (row->mr_mode_if_offered & hints->domain_attr->mr_mode);
    domain->mr_key_size = row->key_size;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
    domain->max_ep_stx_ctx = domain->max_ep_srx_ctx = 0;
    info->ep_attr->protocol = row->protocol;
    info->ep_attr->max_msg_size = row->max_msg_size;
    info->ep_attr->max_order_waw_size = row->ordered_write_size;
    info->tx_attr->msg_order = 0 != row->ordered_write_size ? WRITE_ORDER : 0;
    info->tx_attr->op_flags = hints->tx_attr->op_flags;
    info->tx_attr->inject_size = row->inject_size;
    info->tx_attr->iov_limit = row->iov_limit;
    info->tx_attr->rma_iov_limit = 1;
    info->tx_attr->size = info->rx_attr->size = row->queue_size;
    return info;
}

static int keep_nic(__attribute__((unused)) struct fid *nic)
{
    return 0;
}

static int share_nic(struct fid *nic, int command, void *copy)
{
    if (FI_DUP != command) {
        return -FI_ENOSYS;
    }
    *(struct fid **) copy = nic;
    return 0;
}

/* The cards lie where test/suites/topologies.py has them, which knows them by other names. */
static void place_card(struct fi_info *info, unsigned index)
{
    static struct fi_bus_attr buses[64];
    static struct fid_nic nics[64];
    static struct fi_ops ops = {sizeof(ops), keep_nic, NULL, share_nic};
    char name[32];

    REQUIRE(index < 64, "too many cards");
    snprintf(name, sizeof(name), "rdmap%us0-rdm", index);
    replace_name(&info->domain_attr->name, name);
    buses[index] = (struct fi_bus_attr){FI_BUS_PCI, {.pci.bus_id = (uint8_t) (0x10 + index)}};
    nics[index] = (struct fid_nic){.fid = {FI_CLASS_NIC, .ops = &ops}, .bus_attr = &buses[index]};
    if (NULL != info->nic) {
        (void) fi_close(&info->nic->fid);
    }
    info->nic = &nics[index];
}

/* With TEST_CARDS the host has so many. */
static void add_listing(const listing_t *listing, const struct fi_info *hints,
                        struct fi_info **list)
{
    const char *cards = getenv("TEST_CARDS");

    for (unsigned long index = NULL != cards ? strtoul(cards, NULL, 10) : 1; index-- > 0;) {
        struct fi_info *added = describe(listing, hints);

        if (NULL != cards) {
            place_card(added, (unsigned) index);
        }
        added->next = *list;
        *list = added;
    }
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **info)
{
    const bool adds = NULL != hints && !called_by_libfabric(__builtin_return_address(0));
    const int rc = real_getinfo(version, node, service, flags, hints, info);

    if (!adds) {
        return rc;
    }
    if (0 != rc) {
        *info = NULL;
    }
    for (size_t i = LISTINGS_MAX; i-- > 0;) {
        const listing_t *listing = &profile()->listings[i];

        if (NULL != listing->fabric && meets(listing, hints)) {
            add_listing(listing, hints, info);
        }
    }
    return NULL != *info ? 0 : rc;
}

static const listing_t *listing_of(const struct fi_fabric_attr *attr)
{
    for (size_t i = 0; i < LISTINGS_MAX; i++) {
        const listing_t *listing = &profile()->listings[i];

        if (NULL != listing->fabric && 0 == strcmp(listing->fabric, attr->name)) {
            return listing;
        }
    }
    return NULL;
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    const listing_t *listing = called_by_libfabric(__builtin_return_address(0)) ? NULL
                                                                                : listing_of(attr);

    if (NULL != listing) {
        REQUIRE(NULL == listing->harm, listing->harm);
        attr = profile_carrier()->fabric_attr;
    }
    depth++;
    const int rc = ((__typeof__(&fi_fabric)) find_real("fi_fabric"))(attr, fabric, context);
    depth--;
    if (0 == rc && NULL != listing) {
        profile_watch_fabric(*fabric);
    }
    return rc;
}
