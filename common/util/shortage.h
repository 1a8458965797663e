/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Resources of this process or host that have run out. Libraries often report that as an I/O error
 * or a lost connection, so whoever explains a failure looks here before blaming the network.
 */
#ifndef TRI_SHORTAGE_H
#define TRI_SHORTAGE_H

#include "base.h"

typedef struct tri_shortage {
    char cause[160];
    const char *remedy;
} tri_shortage_t;

/* How many free descriptors still count as none, since a call that fails closes those it opened. */
enum { TRI_DESCRIPTORS_TO_CONNECT = 3, TRI_DESCRIPTORS_TO_OPEN = 12 };

/* Each returns whether less than that is left, and if so fills in the shortage. Both keep errno. */
TRI_API bool tri_lacks_descriptors(unsigned count, tri_shortage_t *shortage);
TRI_API bool tri_lacks_dev_shm(size_t bytes, tri_shortage_t *shortage);

#endif
