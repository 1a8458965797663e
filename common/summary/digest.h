/* SPDX-License-Identifier: BSD-3-Clause */
/* The job's report: the ranks' summaries, merged so that its length does not follow the job's. */
#ifndef TRI_DIGEST_H
#define TRI_DIGEST_H

#include <stdio.h>

#include "../util/map.h"
#include "../wire.h"

enum { TRI_DIGEST_LINES = 256, TRI_DIGEST_NAMES = 3, TRI_DIGEST_TEXT_MAX = 400 };

typedef struct tri_digest_host tri_digest_host_t;

typedef struct tri_digest_line {
    tri_summary_section_t section;
    char text[TRI_DIGEST_TEXT_MAX];
} tri_digest_line_t;

/* Starts zeroed. */
typedef struct tri_digest {
    size_t ranks;
    size_t host_count;
    tri_summary_totals_t totals;
    tri_map_t hosts_by_name;
    tri_digest_host_t *first_host;
    tri_digest_host_t *last_host;
    size_t line_count;
    tri_digest_line_t lines[TRI_DIGEST_LINES];
} tri_digest_t;

/* Returns false, and takes nothing, if the bytes are no summary or memory is short. */
bool tri_digest_add(tri_digest_t *digest, const void *summary, size_t length);

void tri_digest_write(const tri_digest_t *digest, size_t job_size, FILE *out);
void tri_digest_clear(tri_digest_t *digest);

#endif
