/* SPDX-License-Identifier: BSD-3-Clause */
#include "btl_ofi.h"

#define PARAM(field) #field, offsetof(tri_ofi_params_t, field)

/* Slow, unfinished or wrapping other providers. Naming one in provider_include still selects it. */
const char tri_ofi_default_exclude[] = "sockets,udp,net,sm2,rstream,usnic,ofi_rxd,ofi_mrail,lnx";

static const mca_base_var_enum_value_t modes[] = {
    {TRI_OFI_ONE_SIDED, "one-sided"},
    {TRI_OFI_TWO_SIDED, "two-sided"},
    {TRI_OFI_BOTH_SIDES, "both"},
    {0, NULL},
};

static const mca_base_var_enum_value_t progress_modes[] = {
    {FI_PROGRESS_UNSPEC, "unspec"},
    {FI_PROGRESS_AUTO, "auto"},
    {FI_PROGRESS_MANUAL, "manual"},
    {0, NULL},
};

const tri_param_t tri_ofi_param_table[] = {
    {PARAM(provider_include), TRI_PARAM_TEXT, 1,
     "Providers to consider, best first; a name matches its layered forms (empty: all but the "
     "excluded). Set this or provider_exclude, not both",
     .preset_text = NULL},
    {PARAM(provider_exclude), TRI_PARAM_TEXT, 1, "Providers never to use",
     .preset_text = tri_ofi_default_exclude},
    {PARAM(domain_include), TRI_PARAM_TEXT, 1,
     "Network domains (devices or interfaces, as fi_info names them) to use (empty: all but the "
     "excluded). Set this or domain_exclude, not both",
     .preset_text = NULL},
    {PARAM(domain_exclude), TRI_PARAM_TEXT, 1, "Network domains never to use", .preset_text = NULL},
    {PARAM(mode), TRI_PARAM_CHOICE, 5, "Offer put and get only, messages only, or both",
     TRI_OFI_BOTH_SIDES, .choices = modes},
    {PARAM(progress_mode), TRI_PARAM_CHOICE, 5, "Progress model to ask of the provider",
     FI_PROGRESS_UNSPEC, .choices = progress_modes},
    {PARAM(num_cq_read), TRI_PARAM_NUMBER, 5, "Completions read in one poll", 64, .min = 1,
     .max = TRI_OFI_CQ_READ_MAX},
    {PARAM(rd_num), TRI_PARAM_NUMBER, 5,
     "Receive buffers posted for each context (0: 4 multi-receive buffers, or 32 plain ones)",
     .min = 1, .max = 65536},
    {PARAM(disable_inject), TRI_PARAM_BOOL, 5, "Never use libfabric's inject calls",
     .preset = false},
    {PARAM(disable_multi_recv), TRI_PARAM_BOOL, 5, "Post one receive buffer for each packet",
     .preset = false},
    {PARAM(disable_sep), TRI_PARAM_BOOL, 5, "Never make contexts from a scalable endpoint",
     .preset = false},
    {PARAM(ep_count), TRI_PARAM_NUMBER, 5,
     "Use this many endpoints as a module's contexts, and no scalable one (0: as "
     "num_contexts_per_module says)",
     .min = 1, .max = TRI_MAX_CONTEXTS},
    {PARAM(disable_shared_tx), TRI_PARAM_BOOL, 5,
     "Give each endpoint a transmit context of its own", .preset = false},
    {PARAM(disable_shared_rx), TRI_PARAM_BOOL, 5, "Give each endpoint a receive context of its own",
     .preset = false},
    {0},
};
