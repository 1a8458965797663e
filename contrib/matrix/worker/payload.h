/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The bytes of a case. Each side has an outbox and an inbox of equal slots, and every operation but
 * the atomics moves each slot of an outbox into the same slot of the other side's inbox.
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
size_t payload_outbox(const payload_t *payload, size_t slot);
size_t payload_inbox(const payload_t *payload, size_t slot);

/* Fails the case unless the inbox is filled, and all else is as it was. */
void payload_check(const payload_t *payload);

#endif
