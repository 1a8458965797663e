/* SPDX-License-Identifier: BSD-3-Clause */
#include "params.h"

#define PARAM(field) #field, offsetof(tri_uct_params_t, field)

const tri_param_t tri_uct_param_table[] = {
    {PARAM(transports), TRI_PARAM_TEXT, 1,
     "Transports to use, best first, as ucx_info -d names them; rc matches rc_verbs and rc_mlx5, "
     "and any matches the rest",
     .preset_text = "any"},
    {PARAM(memory_domains), TRI_PARAM_TEXT, 1, "Memory domains to use, or all, or none",
     .preset_text = "all"},
    {PARAM(device_include), TRI_PARAM_TEXT, 1,
     "Network devices to use, such as eth0, mlx5_0 or mlx5_0:1 (empty: all but the excluded). Set "
     "this or device_exclude, not both",
     .preset_text = NULL},
    {PARAM(device_exclude), TRI_PARAM_TEXT, 1, "Network devices never to use", .preset_text = NULL},
    {PARAM(warn_nonexistent), TRI_PARAM_BOOL, 6,
     "Say so if transports or memory_domains names one that this host lacks", .preset = true},
    {PARAM(connect_timeout), TRI_PARAM_NUMBER, 5,
     "Milliseconds before an unanswered handshake fails", 25000, .min = 1, .max = 3600000},
    {PARAM(disable_ucx_memory_hooks), TRI_PARAM_BOOL, 5,
     "Have UCX learn of freed memory from Open MPI's hooks, and install no more of its own",
     .preset = true},
    {PARAM(connection_domains), TRI_PARAM_TEXT, 9,
     "Has no effect: endpoints are connected through the control port", .preset_text = NULL},
    {PARAM(bind_threads_to_contexts), TRI_PARAM_BOOL, 9,
     "Has no effect: a thread always keeps its context", .preset = true},
    {0},
};
