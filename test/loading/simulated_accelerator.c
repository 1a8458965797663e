/* SPDX-License-Identifier: BSD-3-Clause */
#include "opal_config.h"

#include "simulated_accelerator.h"

#if OPAL_MAJOR_VERSION >= 5
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "opal/mca/accelerator/accelerator.h"
#include "opal/mca/btl/base/base.h"

static simulated_accelerator_t simulated;

static bool holds(const void *address)
{
    return (uintptr_t) address - (uintptr_t) simulated.memory < simulated.size;
}

static void *reachable(const void *address)
{
    return holds(address) ? simulated.view + ((const char *) address - simulated.memory)
                          : (void *) (uintptr_t) address;
}

static int check_address(const void *address, int *device, uint64_t *flags)
{
    *device = holds(address) ? 0 : MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return holds(address);
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t size,
                opal_accelerator_transfer_type_t type)
{
    (void) to_device;
    (void) from_device;
    (void) type;
    if (simulated.refuses_copies) {
        return OPAL_ERROR;
    }
    memmove(reachable(to), reachable(from), size);
    return OPAL_SUCCESS;
}

/* osc/rdma takes a window on an accelerator if any BTL has this flag, whichever BTL it then uses.
 */
static void admit_windows(void)
{
    mca_btl_base_selected_module_t *each;

    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (0 == strcmp(each->btl_component->btl_version.mca_component_name, "self")) {
            each->btl_module->btl_flags |= MCA_BTL_FLAGS_ACCELERATOR_RDMA;
        }
    }
}

simulated_accelerator_t *simulated_accelerator(size_t size)
{
    const int file = memfd_create("accelerator", MFD_CLOEXEC);

    if (file < 0 || 0 != ftruncate(file, (off_t) size)) {
        return NULL;
    }
    simulated.memory = mmap(NULL, size, PROT_NONE, MAP_SHARED, file, 0);
    simulated.view = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    simulated.size = size;
    close(file);
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = copy;
    opal_accelerator.mem_move = copy;
    admit_windows();
    return MAP_FAILED != simulated.memory && MAP_FAILED != simulated.view ? &simulated : NULL;
}
#endif
