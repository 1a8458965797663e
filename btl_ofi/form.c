/* SPDX-License-Identifier: BSD-3-Clause */
/* The forms that a module's contexts can take, and what they have in common in each. */
#include "btl_ofi.h"

size_t tri_ofi_forms(const struct fi_info *info, const tri_ofi_params_t *params, size_t contexts,
                     unsigned forms[TRI_OFI_FORMS_MAX])
{
    static const unsigned best_first[] = {TRI_OFI_SCALABLE, TRI_OFI_SHARED_TX | TRI_OFI_SHARED_RX,
                                          TRI_OFI_SHARED_TX, TRI_OFI_SHARED_RX};
    const struct fi_domain_attr *domain = info->domain_attr;
    const bool scales = domain->max_ep_tx_ctx > 1 && domain->max_ep_rx_ctx > 1
                        && !params->disable_sep && 0 == params->ep_count;
    const unsigned allowed =
        (scales ? TRI_OFI_SCALABLE : 0)
        | (domain->max_ep_stx_ctx > 1 && !params->disable_shared_tx ? TRI_OFI_SHARED_TX : 0)
        | (domain->max_ep_srx_ctx > 1 && !params->disable_shared_rx ? TRI_OFI_SHARED_RX : 0);
    size_t count = 0;

    for (size_t i = 0; contexts > 1 && i < tri_count_of(best_first); i++) {
        if (best_first[i] == (best_first[i] & allowed)) {
            forms[count++] = best_first[i];
        }
    }
    forms[count++] = 0;
    return count;
}

/* A count of 0 states no limit, and ofi_rxm gives 1 for the contexts of each of its endpoints. */
static size_t within(size_t room, size_t count)
{
    return count > 1 ? tri_min(room, count) : room;
}

/* For all the ranks of a host. */
size_t tri_ofi_context_room(const struct fi_info *info, unsigned form)
{
    const struct fi_domain_attr *domain = info->domain_attr;
    size_t room = within(SIZE_MAX, domain->cq_cnt);

    /* The first takes no calls side by side, and the second's keys serve one endpoint alone. */
    if (FI_THREAD_DOMAIN == domain->threading || (domain->mr_mode & FI_MR_ENDPOINT)) {
        return 1;
    }
    room = TRI_OFI_SCALABLE == form ? room : within(room, domain->ep_cnt);
    room = form & TRI_OFI_SHARED_TX ? room : within(room, domain->tx_ctx_cnt);
    return form & TRI_OFI_SHARED_RX ? room : within(room, domain->rx_ctx_cnt);
}

const char *tri_ofi_form_name(unsigned form)
{
    switch (form) {
    case TRI_OFI_SCALABLE:
        return "a scalable endpoint";
    case TRI_OFI_SHARED_TX | TRI_OFI_SHARED_RX:
        return "endpoints that share a transmit and a receive context";
    case TRI_OFI_SHARED_TX:
        return "endpoints that share a transmit context";
    case TRI_OFI_SHARED_RX:
        return "endpoints that share a receive context";
    default:
        return "plain endpoints";
    }
}

static const char *open_scalable(tri_ofi_module_t *module, int *rc)
{
    const char *failed = tri_ofi_av_open(module, &module->scalable_av, rc);

    if (NULL != failed) {
        return failed;
    }
    *rc = fi_scalable_ep(module->domain, module->info, &module->scalable, NULL);
    if (0 != *rc) {
        return "fi_scalable_ep";
    }
    *rc = fi_scalable_ep_bind(module->scalable, &module->scalable_av->fid, 0);
    *rc = 0 != *rc ? *rc : fi_enable(module->scalable);
    return 0 != *rc ? "enabling the scalable endpoint" : NULL;
}

const char *tri_ofi_form_open(tri_ofi_module_t *module, int *rc)
{
    if (TRI_OFI_SCALABLE == module->form) {
        return open_scalable(module, rc);
    }
    if (module->form & TRI_OFI_SHARED_TX) {
        *rc = fi_stx_context(module->domain, module->info->tx_attr, &module->shared_tx, NULL);
        if (0 != *rc) {
            return "fi_stx_context";
        }
    }
    if (module->form & TRI_OFI_SHARED_RX) {
        *rc = fi_srx_context(module->domain, module->info->rx_attr, &module->shared_rx, NULL);
        if (0 != *rc) {
            return "fi_srx_context";
        }
    }
    return NULL;
}

void tri_ofi_form_stop(tri_ofi_module_t *module)
{
    tri_ofi_close(module->scalable);
    tri_ofi_close(module->shared_tx);
    tri_ofi_close(module->shared_rx);
}

void tri_ofi_form_close(tri_ofi_module_t *module)
{
    tri_ofi_close(module->scalable_av);
}
