/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef TRI_UCT_PARAMS_H
#define TRI_UCT_PARAMS_H

#include "opal/mca/common/trident/util/param.h"

typedef struct tri_uct_params {
    char *memory_domains;
    char *transports;
    char *device_include;
    char *device_exclude;
    char *connection_domains;
    size_t connect_timeout;
    bool bind_threads_to_contexts;
    bool disable_ucx_memory_hooks;
    bool warn_nonexistent;
} tri_uct_params_t;

extern const tri_param_t tri_uct_param_table[];

#endif
