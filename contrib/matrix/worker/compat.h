/* SPDX-License-Identifier: BSD-3-Clause */
/* What an upper layer without MPI does differently in Open MPI's release series. */
#ifndef MATRIX_COMPAT_H
#define MATRIX_COMPAT_H

#include "opal/mca/common/trident/util/compat.h"

#if OPAL_MAJOR_VERSION >= 5
#define DEFINE_HANDLER(name, take)                                 \
    static void name(TRI_UNUSED mca_btl_base_module_t *btl,        \
                     const mca_btl_base_receive_descriptor_t *des) \
    {                                                              \
        take(des->des_segments);                                   \
    }

/* OPAL's own lookup would ask PMIx, which is not running. */
#define NAME_HOST(proc, name, copy_name) (opal_get_proc_hostname = (copy_name))
#else
#define DEFINE_HANDLER(name, take)                                                             \
    static void name(TRI_UNUSED mca_btl_base_module_t *btl, TRI_UNUSED mca_btl_base_tag_t tag, \
                     mca_btl_base_descriptor_t *des, TRI_UNUSED void *data)                    \
    {                                                                                          \
        take(des->des_segments);                                                               \
    }

#define NAME_HOST(proc, name, copy_name) \
    ((void) (copy_name), (proc)->proc_hostname = (char *) (name))
#endif

#endif
