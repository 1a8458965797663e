/* SPDX-License-Identifier: BSD-3-Clause */
/* The providers that are imitated. The paths are in prov/ of libfabric 2.7. */
#include <stdio.h>

#include "profile.h"

#define BASIC_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* psm3/src/psmx3_attr.c, and psmx3_msg.c for vectors. */
#define PSM3                                                                                       \
    .provider = "psm3", .protocol = FI_PROTO_PSMX3, .address_format = FI_ADDR_PSMX3,               \
    .mode = FI_CONTEXT, .key_size = 8, .inject_size = 64, .iov_limit = 13, .queue_size = SIZE_MAX, \
    .max_msg_size = UINT32_MAX & ~0xfffU, .ordered_write_size = 4096, .max_gathered_size = 64

#define OPENS_A_CARD_TWICE "autoselect_one opens a card that is also listed by name"

static const profile_t profiles[] = {
    {
        .name = "efa",
        .provider = "efa",
        /* efa/src/efa_prov_info.c and efa_user_info.c. The queue size is the card's. */
        .listings = {{"efa-direct", "rdmap0s6-rdm", FI_MULTI_RECV | FI_ATOMIC,
                      "efa-direct refuses sends above 8 KiB, whatever max_msg_size says"},
                     {"efa", "rdmap0s6-rdm"}},
        .protocol = FI_PROTO_EFA,
        .address_format = FI_ADDR_EFA,
        .mr_mode = BASIC_MR,
        .mr_mode_if_offered = FI_MR_LOCAL,
        .key_size = 4,
        .inject_size = 4096,
        .iov_limit = 4,
        .queue_size = 4096,
        .max_msg_size = SIZE_MAX,
        .adds_default_flags = true,      /* efa/src/rdm/efa_rdm_ope.c, efa_rdm_msg.c */
        .reads_options_at_enable = true, /* efa/src/rdm/efa_rdm_srx.c */
        .has_no_wait_descriptor = true,  /* efa/src/rdm/efa_rdm_cq.c */
        .needs_event_queue = true,       /* efa/src/efa_base_ep.c */
    },
    {
        .name = "cxi",
        .provider = "cxi",
        /* cxi/src/cxip_info.c and cxi/include/cxip.h. The inject size comes from a header of the
         * card's driver, so this one is a guess. cxip_mr.c has the rules for FI_MR_ENDPOINT. */
        .listings = {{"cxi", "cxi0"}},
        .protocol = FI_PROTO_CXI,
        .address_format = FI_ADDR_CXI,
        .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_ENDPOINT,
        .key_size = 8,
        .inject_size = 192,
        .iov_limit = 1,
        .queue_size = 1024,
        .max_msg_size = UINT32_MAX,
        .default_cq_size = 131072,      /* cxi/src/cxip_cq.c, cxip_evtq.c */
        .max_threshold = (1 << 24) - 1, /* cxi/src/cxip_ep.c */
    },
    {
        .name = "opx",
        .provider = "opx",
        /* opx/src/fi_opx_init.c lists a card for manual and for automatic progress. The limits are
         * in fi_opx_ep.c and fi_opx_domain.c. */
        .listings = {{"OPX", "hfi1_0"}, {"OPX", "hfi1_0"}},
        .protocol = FI_PROTO_OPX,
        .address_format = FI_ADDR_OPX,
        .mode = FI_ASYNC_IOV,
        .key_size = 8,
        .inject_size = 16,
        .iov_limit = 1,
        .queue_size = SIZE_MAX,
        .max_msg_size = SIZE_MAX,
        /* opx/src/fi_opx_ep.c, opx/include/rdma/opx/fi_opx_endpoint.h */
        .mishandles_multi_recv = true,
    },
    /* psm3/src/psmx3_init.c and psm3/psm3/psm_utils.c make the names. */
    {
        .name = "psm3",
        PSM3,
        .listings = {{"autoselect_one:RoCE-10.8.0.0/24;RoCE-10.8.0.0/24",
                      "autoselect_one:irdma0;irdma1", 0, OPENS_A_CARD_TWICE},
                     {"RoCE-10.8.0.0/24", "irdma0"},
                     {"RoCE-10.8.0.0/24", "irdma1"}},
    },
    {
        .name = "psm3_sockets",
        PSM3,
        .listings = {{"autoselect_one:TCP-10.8.0.0/24;TCP-10.9.0.0/24", "autoselect_one:eth0;eth1",
                      0, OPENS_A_CARD_TWICE},
                     {"TCP-10.8.0.0/24", "eth0"},
                     {"TCP-10.9.0.0/24", "eth1"}},
    },
    {
        .name = "psm3_multirail_sockets",
        PSM3,
        .listings = {{"autoselect:TCP-10.8.0.0/24;TCP-10.9.0.0/24", "autoselect:eth0;eth1"}},
    },
    {
        .name = "verbs",
        .provider = "verbs;ofi_rxm",
        /* verbs/src/verbs_info.c and rxm/src/rxm_init.c. The sizes are typical of a card. */
        .listings = {{"IB-0xfe80000000000000", "mlx5_0"}},
        .protocol = FI_PROTO_RXM,
        .mr_mode = BASIC_MR | FI_MR_LOCAL,
        .key_size = 4,
        .inject_size = 192,
        .iov_limit = 4,
        .queue_size = 2048,
        .max_msg_size = 1 << 30,
        .completes_writes_early = true, /* verbs/src/verbs_rma.c */
    },
};

const profile_t *profile(void)
{
    static const profile_t *_Atomic found;

    for (size_t i = 0; NULL == found && i < sizeof(profiles) / sizeof(profiles[0]); i++) {
        const char *name = getenv("TEST_OFI_PROFILE");

        if (NULL != name && 0 == strcmp(name, profiles[i].name)) {
            found = &profiles[i];
        }
    }
    if (NULL == found) {
        profile_abort("TEST_OFI_PROFILE names no profile");
    }
    return found;
}

void profile_abort(const char *what)
{
    fprintf(stderr, "profile: %s\n", what);
    abort();
}
