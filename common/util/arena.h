/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for many small objects of one size. It spares each malloc's overhead. */
#ifndef TRI_ARENA_H
#define TRI_ARENA_H

#include "base.h"

/* All zeroes is an empty arena. */
typedef struct tri_arena {
    struct tri_arena_block *blocks;
    size_t words_left; /* in the first block */
    void *unused;      /* a list of the objects that were given back */
} tri_arena_t;

/* Returns an object that is zeroed and aligned to 8 bytes, or NULL. The size must always be the
 * same. */
void *tri_arena_take(tri_arena_t *arena, size_t size);
void tri_arena_give_back(tri_arena_t *arena, void *object);
void tri_arena_clear(tri_arena_t *arena);

#endif
