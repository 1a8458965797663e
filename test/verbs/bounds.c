/* SPDX-License-Identifier: BSD-3-Clause */
/* Prints a line of "OWNER NAME VALUE" for the extreme values of each parameter that is no text. */
#include <stdio.h>

#include "opal/mca/common/trident/btl/btl.h"

/* A build may lack any of the components. */
extern const tri_param_t tri_ofi_param_table[] __attribute__((weak));
extern const tri_param_t tri_uct_param_table[] __attribute__((weak));
extern const tri_param_t tri_ib_param_table[] __attribute__((weak));

enum { FLAG_SUMS = 16 };

static void print_value(const char *owner, const tri_param_t *param, size_t value)
{
    if (TRI_PARAM_OPTIONAL == param->type || value != param->preset) {
        printf("%s %s %zu\n", owner, param->name, value);
    }
}

static void print_param(const char *owner, const tri_param_t *param)
{
    switch (param->type) {
    case TRI_PARAM_BOOL:
        print_value(owner, param, !param->preset);
        break;
    case TRI_PARAM_CHOICE:
        for (size_t i = 0; NULL != param->choices[i].string; i++) {
            print_value(owner, param, (size_t) param->choices[i].value);
        }
        break;
    case TRI_PARAM_FLAGS:
        for (size_t sum = 0; sum < FLAG_SUMS; sum++) {
            print_value(owner, param, sum);
        }
        print_value(owner, param, SIZE_MAX);
        break;
    case TRI_PARAM_NUMBER:
    case TRI_PARAM_OPTIONAL:
        print_value(owner, param, param->min);
        /* Zero often has a meaning of its own. */
        if (0 == param->min && param->max > 1) {
            print_value(owner, param, 1);
        }
        print_value(owner, param, param->max);
        break;
    case TRI_PARAM_TEXT:
        break;
    }
}

static void print_table(const char *owner, const tri_param_t *table)
{
    for (const tri_param_t *param = table; NULL != param && NULL != param->name; param++) {
        print_param(owner, param);
    }
}

int main(void)
{
    print_table("all", tri_settings_params);
    print_table("ofi", tri_ofi_param_table);
    print_table("uct", tri_uct_param_table);
    print_table("openib", tri_ib_param_table);
    return 0;
}
