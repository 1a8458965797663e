/* SPDX-License-Identifier: BSD-3-Clause */
/* The component's parameters, as MCA holds them and as the rest of the component reads them. */
#ifndef TRI_IB_PARAMS_H
#define TRI_IB_PARAMS_H

#include "opal/mca/common/trident/transport.h"
#include "opal/mca/common/trident/util/param.h"
#include "sizing.h"

enum { TRI_IB_INLINE_MAX = 4096 };

typedef struct tri_ib_params {
    char *if_include;
    char *if_exclude;
    char *ipaddr_include;
    char *ipaddr_exclude;
    char *receive_queues;
    char *cpc_include;
    int max_btls;
    int gid_index;
    int max_inline_data;
    int use_eager_rdma;
    int use_extended_verbs;
    size_t eager_rdma_threshold;
    size_t eager_rdma_num;
    size_t max_eager_rdma;
    size_t pkey;
    size_t ib_service_level;
    size_t traffic_class;
    size_t mtu;
    size_t ib_timeout;
    size_t ib_retry_count;
    size_t connect_timeout;
    size_t cq_size;
    size_t rd_num;
    size_t srq_rd_per_peer;
    size_t srq_rd_max;
    bool use_srq;
    bool relaxed_ordering;
    bool allow_ib;
    bool warn_nonexistent_if;
    bool ignored;
} tri_ib_params_t;

extern const tri_param_t tri_ib_param_table[];

/* Derives the lanes' settings from the parameters. Reports a bad receive_queues and fails. */
tri_status_t tri_ib_classes_make(tri_component_t *component, const tri_ib_params_t *params,
                                 bool is_iwarp, tri_ib_class_t classes[TRI_IB_LANES]);

#endif
