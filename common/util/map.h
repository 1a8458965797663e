/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A hash map from 64-bit keys to nodes embedded in their owners.
 *
 * opal_hash_table would double the cost of an uncontacted peer, and its insert can fail.
 */
#ifndef TRI_MAP_H
#define TRI_MAP_H

#include "base.h"

typedef struct tri_map_node {
    struct tri_map_node *next;
    uint64_t key;
} tri_map_node_t;

/* All zeroes is an empty map. */
typedef struct tri_map {
    tri_map_node_t **buckets;
    tri_map_node_t *only_bucket; /* serves until the first allocation succeeds */
    size_t mask;
    size_t count;
} tri_map_t;

typedef void (*tri_map_visit_fn_t)(tri_map_node_t *node, void *argument);

TRI_API tri_map_node_t *tri_map_find(tri_map_t *map, uint64_t key);
TRI_API void tri_map_insert(tri_map_t *map, tri_map_node_t *node, uint64_t key);
TRI_API void tri_map_remove(tri_map_t *map, tri_map_node_t *node);

/* The visitor may remove the node it is given, and nothing else. */
TRI_API void tri_map_visit(tri_map_t *map, tri_map_visit_fn_t visit, void *argument);

/* Empties the map. The visitor, if any, may free each node. */
TRI_API void tri_map_clear(tri_map_t *map, tri_map_visit_fn_t visit, void *argument);

#endif
