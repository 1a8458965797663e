/* SPDX-License-Identifier: BSD-3-Clause */
#include "payload.h"

/* The gap is odd so that the slots take every alignment. */
enum { GAP = 65, GAP_BYTE = 0xa5, ROUNDS_MAX = 32 };

#define THREAD_BYTES (256 * TRI_KIB)
#define BOX_MAX (256 * TRI_MIB)

/* No period, so that bytes in the wrong place, slot or direction show. */
static uint8_t byte_of(side_t sender, size_t slot, size_t at)
{
    const uint64_t mixed = ((uint64_t) sender << 60 | (uint64_t) (slot + 1) << 32 | at)
                           * UINT64_C(0x9e3779b97f4a7c15);

    return (uint8_t) ((mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 56);
}

size_t payload_source(const payload_t *payload, size_t slot)
{
    return GAP + slot * payload->stride;
}

size_t payload_destination(const payload_t *payload, size_t slot)
{
    return payload_source(payload, payload->slots + slot);
}

void payload_make(payload_t *payload, const assignment_t *assignment)
{
    const trial_t *trial = &assignment->trial;

    if (trial->size * trial->contexts > BOX_MAX) {
        worker_conclude(UNSUPPORTED, "a case moves at most %zu MiB each way", BOX_MAX / TRI_MIB);
    }
    payload->side = assignment->side;
    payload->size = trial->size;
    payload->rounds = tri_max(1, tri_min(ROUNDS_MAX, THREAD_BYTES / tri_max(1, trial->size)));
    payload->slots = payload->rounds * trial->contexts;
    payload->stride = trial->size + GAP;
    payload->length = payload_destination(payload, payload->slots);
    payload->memory = memset(worker_allocate(payload->length), GAP_BYTE, payload->length);
    for (size_t slot = 0; slot < payload->slots; slot++) {
        uint8_t *out = payload->memory + payload_source(payload, slot);
        uint8_t *in = payload->memory + payload_destination(payload, slot);

        for (size_t at = 0; at < payload->size; at++) {
            out[at] = byte_of(payload->side, slot, at);
            in[at] = (uint8_t) ~byte_of(opposite(payload->side), slot, at);
        }
    }
}

static void check_slot(const payload_t *payload, const char *box, size_t offset, side_t sender,
                       size_t slot)
{
    const uint8_t *bytes = payload->memory + offset;

    for (size_t at = 0; at < payload->size; at++) {
        if (bytes[at] != byte_of(sender, slot, at)) {
            worker_conclude(FAILED, "corrupt data: byte %zu of %s buffer %zu is 0x%02x, not 0x%02x",
                            at, box, slot, bytes[at], byte_of(sender, slot, at));
        }
    }
    for (size_t at = 0; at < GAP; at++) {
        if (GAP_BYTE != bytes[payload->size + at] || GAP_BYTE != (bytes - GAP)[at]) {
            worker_conclude(FAILED, "corrupt data: memory beside %s buffer %zu was overwritten",
                            box, slot);
        }
    }
}

void payload_check(const payload_t *payload)
{
    for (size_t slot = 0; slot < payload->slots; slot++) {
        check_slot(payload, "destination", payload_destination(payload, slot),
                   opposite(payload->side), slot);
        check_slot(payload, "source", payload_source(payload, slot), payload->side, slot);
    }
}
