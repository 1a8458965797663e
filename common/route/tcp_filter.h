/* SPDX-License-Identifier: BSD-3-Clause */
/* btl_tcp_if_include and btl_tcp_if_exclude, with which a site keeps MPI's TCP off an interface. */
#ifndef TRI_TCP_FILTER_H
#define TRI_TCP_FILTER_H

#include "../util/base.h"

/* Why the lists forbid the interface, or NULL. They hold whether or not btl/tcp is loaded. */
TRI_API const char *tri_tcp_filter_objection(const char *interface);

#endif
