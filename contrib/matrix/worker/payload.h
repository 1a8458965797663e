/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The bytes of a case. Each side has a source and a destination of equal slots, and every operation
 * but the atomics moves each slot of a source into the same slot of the other side's destination.
 */
#ifndef MATRIX_PAYLOAD_H
#define MATRIX_PAYLOAD_H

#include "worker.h"

typedef struct payload {
    side_t side;
    size_t size;
    size_t rounds; /* slots for each thread */
    size_t slots;
    size_t stride;
    size_t length; /* of both boxes */
    uint8_t *memory;
} payload_t;

void payload_make(payload_t *payload, const assignment_t *assignment);

/* Offsets into the memory, the same on both sides. */
size_t payload_source(const payload_t *payload, size_t slot);
size_t payload_destination(const payload_t *payload, size_t slot);

/* Fails the case unless the destination is filled, and all else is as it was. */
void payload_check(const payload_t *payload);

#endif
