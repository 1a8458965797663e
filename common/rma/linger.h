/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * After loss or delay a reader repeats its request, and Soft-RoCE serves the repeat even when the
 * read has long completed. If the registration has ended by then, it ends the connection. So on a
 * host with that driver, the latest registrations that peers could read outlive their use.
 */
#ifndef TRI_LINGER_H
#define TRI_LINGER_H

#include "../core/module.h"

void tri_linger_open(tri_module_t *module);
void tri_linger_close(tri_module_t *module);

/* Ends a registration, now or later, and then takes it off the module's registered bytes. */
void tri_linger_deregister(tri_module_t *module, tri_mr_t *mr, size_t size, bool peers_could_read);

/* Ends the oldest that lingers. False if there is none. */
bool tri_linger_evict(tri_module_t *module);

#endif
