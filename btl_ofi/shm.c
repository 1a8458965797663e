/* SPDX-License-Identifier: BSD-3-Clause */
/* What the shm provider needs and does not check. */
#include "btl_ofi.h"

#include "opal/mca/common/trident/route/isolation.h"
#include "opal/mca/common/trident/util/shortage.h"

/* The size of an endpoint's file in /dev/shm, with the provider's default queues. */
#define ENDPOINT_FILE_SIZE (16 * TRI_MIB)

/* shm opens a peer's file in /dev/shm by name. It tries process_vm_writev on the process id of its
 * first peer alone, and applies the result to all its peers in both directions. */
void tri_ofi_shm_describe(tri_caps_t *caps)
{
    const char *disable_cma = getenv("FI_SHM_DISABLE_CMA");

    caps->must_share = TRI_SHARES_DEV_SHM;
    if (NULL == disable_cma || !tri_list_has("1,true,yes,on", ',', tri_word_of(disable_cma))) {
        caps->must_share |= TRI_SHARES(PID_NAMESPACE);
        caps->should_share = TRI_SHARES_PROCESS_ACCESS;
    }
}

/* The files are sparse, so a full /dev/shm would show as SIGBUS in some later send. */
bool tri_ofi_shm_has_room(tri_instance_t *instance, size_t endpoints)
{
    tri_shortage_t shortage;

    if (!tri_lacks_dev_shm(endpoints * ENDPOINT_FILE_SIZE, &shortage)) {
        return true;
    }
    tri_obstacle(instance, "shm", shortage.remedy, "%s", shortage.cause);
    return false;
}
