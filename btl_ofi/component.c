/* SPDX-License-Identifier: BSD-3-Clause */
#include "btl_ofi.h"

/* A plug-in build may prefix the name. */
#ifndef TRI_NAME
#define TRI_NAME ofi
#endif

static tri_ofi_params_t params;

TRI_DEFINE_COMPONENT(TRI_NAME, "ofi", tri_ofi_param_table, &params, tri_ofi_open_modules)
