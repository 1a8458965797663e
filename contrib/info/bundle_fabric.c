/* SPDX-License-Identifier: BSD-3-Clause */
/* The limits that libfabric's providers report. fi_tostr would print addresses too. */
#include <rdma/fabric.h>

#include "bundle.h"

static bool is_first_variant(const struct fi_info *list, const struct fi_info *info)
{
    while (0 != strcmp(list->fabric_attr->prov_name, info->fabric_attr->prov_name)
           || 0 != strcmp(list->domain_attr->name, info->domain_attr->name)) {
        list = list->next;
    }
    return list == info;
}

static void write_domain(void *library, const struct fi_info *info, FILE *out)
{
    __typeof__(&fi_tostr) text_of = LIBRARY_CALL(library, fi_tostr);
    const struct fi_domain_attr *domain = info->domain_attr;

    write_line(out, "%s, provider %s %u.%u, fabric %s", domain->name, info->fabric_attr->prov_name,
               FI_MAJOR(info->fabric_attr->prov_version), FI_MINOR(info->fabric_attr->prov_version),
               info->fabric_attr->name);
    write_line(out, "  caps %s", text_of(&info->caps, FI_TYPE_CAPS));
    write_line(out, "  mode %s", text_of(&info->mode, FI_TYPE_MODE));
    write_line(out, "  mr_mode %s", text_of(&domain->mr_mode, FI_TYPE_MR_MODE));
    write_line(out, "  msg_order %s", text_of(&info->tx_attr->msg_order, FI_TYPE_MSG_ORDER));
    fprintf(out, "  max_msg_size %zu, inject_size %zu, iov_limit %zu, tx size %zu, rx size %zu\n",
            info->ep_attr->max_msg_size, info->tx_attr->inject_size, info->tx_attr->iov_limit,
            info->tx_attr->size, info->rx_attr->size);
    fprintf(out, "  ep_cnt %zu, cq_cnt %zu, mr_cnt %zu, mr_key_size %zu\n", domain->ep_cnt,
            domain->cq_cnt, domain->mr_cnt, domain->mr_key_size);
}

void write_fabric_limits(void *library, FILE *out)
{
    const uint32_t version = LIBRARY_CALL(library, fi_version)();
    const uint32_t compiled = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    struct fi_info *hints = LIBRARY_CALL(library, fi_dupinfo)(NULL);
    struct fi_info *list = NULL;

    if (NULL == hints) {
        fputs("out of memory\n", out);
        return;
    }
    /* These admit whatever a provider may demand. The two lowest bits of mr_mode are old modes. */
    hints->mode = UINT64_MAX;
    hints->domain_attr->mode = UINT64_MAX;
    hints->domain_attr->mr_mode = ~3;
    hints->ep_attr->type = FI_EP_RDM;
    fprintf(out, "libfabric %u.%u\n", FI_MAJOR(version), FI_MINOR(version));
    const int rc = LIBRARY_CALL(library, fi_getinfo)((uint32_t) tri_min(version, compiled), NULL,
                                                     NULL, 0, hints, &list);
    LIBRARY_CALL(library, fi_freeinfo)(hints);
    if (0 != rc) {
        fprintf(out, "fi_getinfo failed with %d\n", rc);
        return;
    }
    for (const struct fi_info *info = list; NULL != info; info = info->next) {
        if (is_first_variant(list, info)) {
            write_domain(library, info, out);
        }
    }
    LIBRARY_CALL(library, fi_freeinfo)(list);
}
