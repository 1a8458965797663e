/* SPDX-License-Identifier: BSD-3-Clause */
#include "btl_openib.h"

/* A plug-in build may prefix the name. */
#ifndef TRI_NAME
#define TRI_NAME openib
#endif

static tri_ib_params_t params;

TRI_DEFINE_COMPONENT(TRI_NAME, "openib", tri_ib_param_table, &params, tri_ib_open_modules)
