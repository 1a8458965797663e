/* SPDX-License-Identifier: BSD-3-Clause */
#include "params.h"

#define PARAM(field) #field, offsetof(tiny_params_t, field)

const tri_param_t tiny_param_table[] = {
    {PARAM(device_include), TRI_PARAM_TEXT, 1, "Devices to use", .preset_text = NULL},
    {PARAM(device_exclude), TRI_PARAM_TEXT, 1, "Devices never to use", .preset_text = NULL},
    {0},
};
