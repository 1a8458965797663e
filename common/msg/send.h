/* SPDX-License-Identifier: BSD-3-Clause */
/* The BTL's sending calls: alloc, free, prepare_src, send and sendi. */
#ifndef TRI_SEND_H
#define TRI_SEND_H

#include "../core/types.h"

/* Installs the locked or the unlocked calls, as the thread level requires. */
void tri_send_set_entry_points(mca_btl_base_module_t *btl);

#endif
