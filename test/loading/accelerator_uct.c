/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes UCT's verbs domains list the simulated accelerator's memory type, as they do where they
 * find a peer-memory module. accelerator_verbs.c registers it. */
#include <uct/api/uct.h>

#include "simulated_accelerator.h"

EXPORTED ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *md_attr)
{
    const __typeof__(&uct_md_query) real = simulated_real("libuct.so.0", "uct_md_query");
    const ucs_status_t status = real(md, md_attr);
    const bool is_rocm = simulated_setting_is("TEST_ACCELERATOR", "rocm");

    if (UCS_OK == status && (md_attr->cap.flags & UCT_MD_FLAG_NEED_MEMH)
        && simulated_setting_is("TEST_REGISTERS_BY", "peer-memory")) {
        md_attr->cap.reg_mem_types |= UCS_BIT(is_rocm ? UCS_MEMORY_TYPE_ROCM
                                                      : UCS_MEMORY_TYPE_CUDA);
    }
    return status;
}
