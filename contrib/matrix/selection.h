/* SPDX-License-Identifier: BSD-3-Clause */
/* The part of the matrix that the user wants. Flags and a file's lines set it by the same keys. */
#ifndef MATRIX_SELECTION_H
#define MATRIX_SELECTION_H

#include "problem.h"

enum { NUMBERS_MAX = 64, NAMES_MAX = 1024 };

typedef enum selection_key {
    KEY_COMPONENT,
    KEY_TRANSPORT,
    KEY_DEVICE,
    KEY_SERVER_DEVICE,
    KEY_OPERATION,
    KEY_SIZE,
    KEY_FORM,
    KEY_CONTEXTS,
    KEY_TIMEOUT,
    KEY_CAP,
    KEY_COUNT,
} selection_key_t;

typedef struct numbers {
    size_t count;
    size_t all[NUMBERS_MAX];
} numbers_t;

/* Only the hosts can tell whether a name is right, so each keeps the file's line that gave it. */
typedef struct names {
    char list[NAMES_MAX];
    uint32_t lines[NAMES_MAX]; /* by its offset in the list; 0 for a flag */
} names_t;

/* What is zero or empty has not been narrowed. */
typedef struct selection {
    unsigned components; /* a bit for each */
    unsigned operations;
    unsigned forms;
    names_t transports;
    names_t devices;
    names_t server_device;
    numbers_t sizes;
    numbers_t contexts;
    size_t timeout;
    size_t cap;
    uint32_t line; /* of the file, while that is read */
} selection_t;

extern const char *const key_names[];

/* Adds to a key's list, or sets its single value. */
bool selection_add(selection_t *selection, selection_key_t key, const char *value,
                   problem_t *problem);

/* Takes from `fallback` what the selection leaves open. */
void selection_inherit(selection_t *selection, const selection_t *fallback);

/* Gives the contexts, the timeout and the cap their defaults. */
void selection_complete(selection_t *selection);

/* The word's position among names that end with NULL, or -1 with the problem set. */
int choose_name(const char *const *names, const char *what, tri_word_t word, problem_t *problem);

static inline bool is_selected(unsigned bits, unsigned position)
{
    return 0 == bits || 0 != (bits >> position & 1);
}

#endif
