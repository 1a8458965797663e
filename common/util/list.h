/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A doubly linked list of nodes embedded in their owners.
 *
 * An opal_list item is an object with a class and a count, twice the size, and each peer has one.
 */
#ifndef TRI_LIST_H
#define TRI_LIST_H

#include "base.h"

typedef struct tri_list_node {
    struct tri_list_node *previous;
    struct tri_list_node *next;
} tri_list_node_t;

/* All zeroes is an empty list. */
typedef struct tri_linked_list {
    tri_list_node_t *first;
    tri_list_node_t *last;
    size_t count;
} tri_linked_list_t;

static inline void tri_linked_list_append(tri_linked_list_t *list, tri_list_node_t *node)
{
    *node = (tri_list_node_t){.previous = list->last};
    if (NULL != list->last) {
        list->last->next = node;
    } else {
        list->first = node;
    }
    list->last = node;
    list->count++;
}

static inline void tri_linked_list_remove(tri_linked_list_t *list, const tri_list_node_t *node)
{
    if (NULL != node->previous) {
        node->previous->next = node->next;
    } else {
        list->first = node->next;
    }
    if (NULL != node->next) {
        node->next->previous = node->previous;
    } else {
        list->last = node->previous;
    }
    list->count--;
}

#endif
