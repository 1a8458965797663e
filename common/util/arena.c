/* SPDX-License-Identifier: BSD-3-Clause */
#include "arena.h"

#include <stdlib.h>

enum { BLOCK_WORDS = 2048 };

typedef struct tri_arena_block {
    struct tri_arena_block *next;
    uint64_t words[];
} block_t;

void *tri_arena_take(tri_arena_t *arena, size_t size)
{
    const size_t words = (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);

    if (NULL != arena->unused) {
        void *object = arena->unused;

        memcpy(&arena->unused, object, sizeof(arena->unused));
        return memset(object, 0, size);
    }
    if (words > arena->words_left) {
        const size_t capacity = tri_max(words, BLOCK_WORDS);
        block_t *block = calloc(1, sizeof(*block) + capacity * sizeof(uint64_t));

        if (NULL == block) {
            return NULL;
        }
        block->next = arena->blocks;
        *arena = (tri_arena_t){block, capacity};
    }
    arena->words_left -= words;
    return arena->blocks->words + arena->words_left;
}

void tri_arena_give_back(tri_arena_t *arena, void *object)
{
    memcpy(object, &arena->unused, sizeof(arena->unused));
    arena->unused = object;
}

void tri_arena_clear(tri_arena_t *arena)
{
    for (block_t *block; NULL != (block = arena->blocks); free(block)) {
        arena->blocks = block->next;
    }
    *arena = (tri_arena_t){0};
}
