/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef TINY_PARAMS_H
#define TINY_PARAMS_H

#include "opal/mca/common/trident/transport.h"

typedef struct tiny_params {
    char *device_include;
    char *device_exclude;
} tiny_params_t;

extern const tri_param_t tiny_param_table[];

/* select.c */
void tiny_open_modules(tri_component_t *component, const void *param_values);

#endif
