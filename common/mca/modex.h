/* SPDX-License-Identifier: BSD-3-Clause */
/* The directory of an MPI job: Open MPI's modex. */
#ifndef TRI_MODEX_H
#define TRI_MODEX_H

#include "../directory.h"

typedef struct tri_modex {
    tri_directory_t directory;
    char key[96];
} tri_modex_t;

void tri_modex_init(tri_modex_t *modex, const char *plain_name);

#endif
