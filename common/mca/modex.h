/* SPDX-License-Identifier: BSD-3-Clause */
/* The directory of an MPI job: Open MPI's modex. */
#ifndef TRI_MODEX_H
#define TRI_MODEX_H

#include "../directory.h"

typedef struct tri_modex {
    tri_directory_t directory;
    char key[96];
    /* PMIx goes on serving another host's value from an earlier MPI Session, so each later run
     * publishes under a key of its own as well. */
    unsigned runs;
    char run_key[112];
} tri_modex_t;

void tri_modex_init(tri_modex_t *modex, const char *plain_name);

/* Says that this process has no card. PMIx would keep a peer waiting for a key that is missing. */
void tri_modex_publish_absence(tri_modex_t *modex);

/* Whether this job, and every job that it spawns, has only this host. False if in doubt. */
bool tri_modex_allocation_is_one_host(const tri_modex_t *modex);

#endif
