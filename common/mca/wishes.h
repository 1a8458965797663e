/* SPDX-License-Identifier: BSD-3-Clause */
/* What the user's settings for other components and frameworks mean for us. */
#ifndef TRI_WISHES_H
#define TRI_WISHES_H

#include "../util/base.h"

typedef struct tri_wishes {
    bool needs_rdma;   /* osc/rdma is asked for, and cannot do with messages */
    bool allows_pt2pt; /* Open MPI 4.1's osc/pt2pt may serve in its place */
    bool allows_osc_rdma;
    bool allows_ob1;
    bool ob1_uses_all_rdma; /* it would send through the one-sided BTL */
    bool reorders_btls;     /* so the host's shared-memory BTL may not come first */
    bool report;            /* for any of our components, whether or not it is loaded */
    bool require_rdma;      /* the same */
} tri_wishes_t;

/* From tri_user_values_read. */
tri_wishes_t tri_wishes_of(char *const *user_values);

/* Why no windows may be offered, or NULL. */
const char *tri_wishes_objection(const tri_wishes_t *wishes, bool requested);

#endif
