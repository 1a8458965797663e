/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings that every component has. mca/settings.c gives their defaults and meanings. */
#ifndef TRI_SETTINGS_H
#define TRI_SETTINGS_H

#include "../util/base.h"

typedef struct tri_settings {
    /* In this group, 0 leaves the choice to the module. */
    size_t eager_limit;
    size_t rndv_eager_limit;
    size_t max_send_size;
    size_t rdma_pipeline_send_length;
    size_t rdma_pipeline_frag_size;
    size_t min_rdma_pipeline_size;
    size_t min_rdma_size;
    size_t put_limit;
    size_t get_limit;
    size_t exclusivity;
    size_t latency;
    size_t bandwidth;
    size_t contexts;

    size_t flags; /* MCA_BTL_FLAGS_* that the user allows */
    size_t coalesce_limit;
    size_t coalesce_gap_us;
    size_t max_inboxes;
    size_t handover_window;
    size_t buffer_limit;
    size_t drain_timeout_ms;
    size_t probe_timeout_ms;
    size_t peer_timeout_ms;
    size_t verbose;
    size_t ignored;
    bool software_rma;
    bool software_atomics;
    bool progress_thread;
    bool require_rdma;
    bool report;
} tri_settings_t;

TRI_API void tri_settings_set_defaults(tri_settings_t *settings);

#endif
