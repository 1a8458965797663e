/* SPDX-License-Identifier: BSD-3-Clause */
/* The in-memory transport's shared memory. A segment lasts until its last user releases it. */
#ifndef TEST_SEGMENTS_H
#define TEST_SEGMENTS_H

#include "opal/mca/common/trident/btl/btl.h"

bool segment_create(size_t size, tri_shared_t *shared, uint8_t *key);

/* Any bytes may be given for a key. */
bool segment_map(const uint8_t *key, tri_shared_t *shared);
void segment_release(tri_shared_t *shared);

size_t segments_in_use(void);

#endif
