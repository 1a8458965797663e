/* SPDX-License-Identifier: BSD-3-Clause */
#include "map.h"

#include <stdlib.h>

enum { FIRST_BUCKET_COUNT = 16 };

static tri_map_node_t **bucket_at(tri_map_t *map, size_t index)
{
    return NULL != map->buckets ? &map->buckets[index] : &map->only_bucket;
}

static tri_map_node_t **bucket_of(tri_map_t *map, uint64_t key)
{
    /* Fibonacci hashing: keys are ranks and counters, so their low bits alone cluster. */
    return bucket_at(map, (size_t) ((key * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & map->mask);
}

static void link_node(tri_map_node_t *node, void *map)
{
    tri_map_node_t **bucket = bucket_of(map, node->key);
    node->next = *bucket;
    *bucket = node;
}

/* Without memory the map keeps its size, and its chains get longer. */
static void grow(tri_map_t *map)
{
    const size_t count = tri_max(FIRST_BUCKET_COUNT, 2 * (map->mask + 1));
    tri_map_t grown = {.mask = count - 1, .count = map->count};

    grown.buckets = calloc(count, sizeof(tri_map_node_t *));
    if (NULL != grown.buckets) {
        tri_map_clear(map, link_node, &grown);
        *map = grown;
    }
}

tri_map_node_t *tri_map_find(tri_map_t *map, uint64_t key)
{
    tri_map_node_t *node = *bucket_of(map, key);
    while (NULL != node && node->key != key) {
        node = node->next;
    }
    return node;
}

void tri_map_insert(tri_map_t *map, tri_map_node_t *node, uint64_t key)
{
    if (map->count > map->mask) {
        grow(map);
    }
    node->key = key;
    link_node(node, map);
    map->count++;
}

void tri_map_remove(tri_map_t *map, tri_map_node_t *node)
{
    tri_map_node_t **link = bucket_of(map, node->key);
    while (*link != node) {
        link = &(*link)->next;
    }
    *link = node->next;
    map->count--;
}

void tri_map_visit(tri_map_t *map, tri_map_visit_fn_t visit, void *argument)
{
    for (size_t index = 0; index <= map->mask; index++) {
        for (tri_map_node_t *node = *bucket_at(map, index), *next; NULL != node; node = next) {
            next = node->next;
            visit(node, argument);
        }
    }
}

void tri_map_clear(tri_map_t *map, tri_map_visit_fn_t visit, void *argument)
{
    if (NULL != visit) {
        tri_map_visit(map, visit, argument);
    }
    free(map->buckets);
    *map = (tri_map_t){0};
}
