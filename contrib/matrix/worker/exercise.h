/* SPDX-License-Identifier: BSD-3-Clause */
/* An operation as a case runs it: from both sides at once, with a thread for each context. */
#ifndef MATRIX_EXERCISE_H
#define MATRIX_EXERCISE_H

#include "fabric.h"

typedef struct exercise {
    /* After the sides have met, and before any traffic. */
    void (*prepare)(const assignment_t *assignment);
    /* Returns when the thread's own operations are complete. */
    void (*run)(size_t thread);
    /* Once both sides have run. Returns a remark on what carried the operation. */
    const char *(*check)(void);
} exercise_t;

extern const exercise_t message_exercise;
extern const exercise_t transfer_exercise;
extern const exercise_t atomic_exercise;

#endif
