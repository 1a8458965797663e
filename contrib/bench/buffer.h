/* SPDX-License-Identifier: BSD-3-Clause */
/* One message's buffer that is awkward for a stack: newly mapped for each use, or strided. */
#ifndef TRI_BENCH_BUFFER_H
#define TRI_BENCH_BUFFER_H

#include <stdint.h>

#include "job.h"

typedef struct buffer {
    unsigned char *memory; /* what MPI is given, with count and type */
    int count;
    MPI_Datatype type;
    bool is_strided;
    size_t size;
    unsigned char *packed; /* where the payload is made or checked, if not in place */
} buffer_t;

void buffer_open(buffer_t *buffer, const job_t *job, bool is_outgoing);
void buffer_close(buffer_t *buffer);

/* Both may move `memory`. */
void buffer_prepare_send(buffer_t *buffer, uint64_t number);
void buffer_prepare_receive(buffer_t *buffer);

bool buffer_has_stamp(buffer_t *buffer, uint64_t number);

/* For incoming buffers, while the clock stands still. The second checks the gaps too. */
void buffer_wipe(buffer_t *buffer);
bool buffer_body_is_intact(buffer_t *buffer);

#endif
