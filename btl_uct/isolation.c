/* SPDX-License-Identifier: BSD-3-Clause */
/* What two ranks must have in common for each of UCT's shared-memory transports. */
#include "opal/mca/common/trident/route/isolation.h"
#include "btl_uct.h"

/* Releases differ on whether the name has its prefix. */
static bool opens_segments_by_name(const tri_uct_resource_t *resource)
{
    uct_md_config_t *config;
    char value[8] = "";

    if (UCS_OK != uct_md_config_read(resource->component, NULL, NULL, &config)) {
        return false;
    }
    if (UCS_OK != uct_config_get(config, "POSIX_USE_PROC_LINK", value, sizeof(value))) {
        (void) uct_config_get(config, "USE_PROC_LINK", value, sizeof(value));
    }
    uct_config_release(config);
    return 'n' == value[0];
}

bool tri_uct_is_posix(const tri_uct_resource_t *resource)
{
    return 0 == strcmp(resource->transport, "posix");
}

/* UCT itself asks for one IPC namespace on all of them. */
uint8_t tri_uct_must_share(const tri_uct_resource_t *resource)
{
    const uint8_t always = TRI_SHARES(IPC_NAMESPACE) | TRI_SHARES(USER);

    if (TRI_MEDIUM_MEMORY != resource->medium) {
        return 0;
    }
    if (tri_uct_is_posix(resource) && opens_segments_by_name(resource)) {
        return always | TRI_SHARES_DEV_SHM;
    }
    if (tri_uct_is_posix(resource) || 0 == strcmp(resource->transport, "cma")) {
        return always | TRI_SHARES_PROCESS_ACCESS;
    }
    return always;
}
