/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory of a GPU or another accelerator, which the CPU and our registrations cannot reach. Open
 * MPI 4.1 has no such framework: its ob1 copies that memory itself, and its osc/rdma takes none. */
#ifndef TRI_COMPAT_ACCELERATOR_H
#define TRI_COMPAT_ACCELERATOR_H

#include "ompi.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/accelerator.h"

TRI_INLINE bool tri_is_on_accelerator(const void *address)
{
    int device;
    uint64_t flags;

    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

/* One side at least must be on an accelerator. Returns false if the copy fails. */
static inline bool tri_accelerator_copy(void *to, const void *from, size_t size)
{
    /* Asking about an address also gives a thread of ours the CUDA context that the copy needs. */
    return (tri_is_on_accelerator(to) || tri_is_on_accelerator(from))
           && OPAL_SUCCESS
                  == opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID,
                                               MCA_ACCELERATOR_NO_DEVICE_ID, to, from, size,
                                               MCA_ACCELERATOR_TRANSFER_UNSPEC);
}
#else
TRI_INLINE bool tri_is_on_accelerator(TRI_UNUSED const void *address)
{
    return false;
}

static inline bool tri_accelerator_copy(TRI_UNUSED void *to, TRI_UNUSED const void *from,
                                        TRI_UNUSED size_t size)
{
    return false;
}
#endif

#endif
