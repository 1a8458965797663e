/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for many small things that all go at once. It spares each malloc's overhead. */
#ifndef TRI_ARENA_H
#define TRI_ARENA_H

#include "base.h"

/* All zeroes is an empty one. */
typedef struct tri_arena {
    struct tri_arena_block *blocks;
    size_t words_left; /* in the first block */
} tri_arena_t;

/* Zeroed, and aligned to 8 bytes. NULL without memory. */
void *tri_arena_take(tri_arena_t *arena, size_t size);
void tri_arena_clear(tri_arena_t *arena);

#endif
