/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory registration, in whichever modes the provider reports. */
#include "btl_ofi.h"

/* A short key wraps around, and may then meet one that is still in use. */
enum { KEY_ATTEMPTS = 256 };

static uint64_t take_key(tri_ofi_module_t *module)
{
    const struct fi_domain_attr *domain = module->info->domain_attr;
    /* The top bit stays clear: all ones is FI_KEY_NOTAVAIL. */
    const size_t bits = domain->mr_key_size > 0 ? tri_min(8 * domain->mr_key_size, 63) : 63;

    return domain->mr_mode & FI_MR_PROV_KEY ? 0 : module->next_key++ & ((UINT64_C(1) << bits) - 1);
}

static int bind_to_endpoint(const tri_ofi_module_t *module, struct fid_mr *region)
{
    if (!(module->info->domain_attr->mr_mode & FI_MR_ENDPOINT)) {
        return 0;
    }
    const int rc = fi_mr_bind(region, &tri_ofi_context_of(module->core.context)->endpoint->fid, 0);
    return 0 != rc ? rc : fi_mr_enable(region);
}

int tri_ofi_mr_open(tri_ofi_module_t *module, void *base, size_t size, uint64_t access,
                    tri_mr_t *mr)
{
    struct fid_mr *region = NULL;
    int rc = -FI_ENOKEY;

    for (int attempt = 0; - FI_ENOKEY == rc && attempt < KEY_ATTEMPTS; attempt++) {
        rc = fi_mr_reg(module->domain, base, size, access, 0, take_key(module), 0, &region, NULL);
    }
    if (0 != rc) {
        return rc;
    }
    rc = bind_to_endpoint(module, region);
    if (0 != rc) {
        (void) fi_close(&region->fid);
        return rc;
    }

    const bool by_address = module->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    const tri_ofi_rkey_t rkey = {fi_mr_key(region), by_address ? 0 : (uintptr_t) base};
    mr->handle = region;
    mr->descriptor = fi_mr_desc(region);
    memcpy(mr->rkey, &rkey, sizeof(rkey));
    return 0;
}

tri_status_t tri_ofi_register(tri_module_t *module, void *base, size_t size, uint32_t access,
                              tri_mr_t *mr)
{
    const bool has_rma = tri_ofi_module_of(module)->info->caps & FI_RMA;
    /* Only what is asked for: a send buffer may be read-only memory. */
    const uint64_t for_rma = FI_WRITE | (access & MCA_BTL_REG_FLAG_LOCAL_WRITE ? FI_READ : 0)
                             | (access & MCA_BTL_REG_FLAG_REMOTE_READ ? FI_REMOTE_READ : 0)
                             | (access & MCA_BTL_REG_FLAG_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
    const int rc = tri_ofi_mr_open(tri_ofi_module_of(module), base, size,
                                   FI_SEND | (has_rma ? for_rma : 0), mr);

    if (0 == rc) {
        return TRI_OK;
    }
    return -FI_ENOMEM == rc || -FI_ENOSPC == rc || -FI_EAGAIN == rc || -FI_ENOKEY == rc
               ? TRI_AGAIN
               : TRI_FAILED;
}

void tri_ofi_deregister(TRI_UNUSED tri_module_t *module, tri_mr_t *mr)
{
    if (NULL != mr->handle) {
        (void) fi_close(&((struct fid_mr *) mr->handle)->fid);
        mr->handle = NULL;
    }
}
