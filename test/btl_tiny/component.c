/* SPDX-License-Identifier: BSD-3-Clause */
#include "params.h"

/* A plug-in build may prefix the name. */
#ifndef TRI_NAME
#define TRI_NAME tiny
#endif

static tiny_params_t params;

TRI_DEFINE_COMPONENT(TRI_NAME, "tiny", tiny_param_table, &params, tiny_open_modules)
