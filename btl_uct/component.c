/* SPDX-License-Identifier: BSD-3-Clause */
#include "btl_uct.h"

/* A plug-in build may prefix the name. */
#ifndef TRI_NAME
#define TRI_NAME uct
#endif

static tri_uct_params_t params;

TRI_DEFINE_COMPONENT(TRI_NAME, "uct", tri_uct_param_table, &params, tri_uct_open_modules)
