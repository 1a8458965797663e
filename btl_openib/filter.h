/* SPDX-License-Identifier: BSD-3-Clause */
/* The parameters that select ports, addresses and ways to connect. */
#ifndef TRI_IB_FILTER_H
#define TRI_IB_FILTER_H

#include "btl_openib.h"

/* Reports the first mistake and returns false. */
bool tri_ib_filters_are_valid(tri_component_t *component, const tri_ib_params_t *params);

/* Returns a selector that applies if_include and if_exclude. */
tri_selector_t tri_ib_selector(tri_component_t *component, const tri_ib_params_t *params);

bool tri_ib_address_is_allowed(const tri_ib_params_t *params, const tri_ip_t *ip);
bool tri_ib_rdmacm_is_allowed(const tri_ib_params_t *params);
bool tri_ib_oob_is_allowed(const tri_ib_params_t *params);

/* Returns whether a setting is in force that the OOB connection manager obeys more exactly than
 * rdmacm, and OOB is allowed. */
bool tri_ib_needs_oob(const tri_ib_params_t *params);

#endif
