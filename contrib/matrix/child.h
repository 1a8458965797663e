/* SPDX-License-Identifier: BSD-3-Clause */
/* Child processes. Only they open devices, so that a crash or a hang costs one case. */
#ifndef MATRIX_CHILD_H
#define MATRIX_CHILD_H

#include <sys/types.h>

#include "channel.h"

typedef struct child {
    pid_t pid;
    channel_t channel;
} child_t;

/* Returns in both, with the channel joining them; the child's pid is 0. False with errno set. The
 * child dies with its parent, and what it prints goes to standard error. */
bool child_start(child_t *child);

/* Waits until the deadline for the child to exit, and then ends it. If it did not exit by itself
 * with success, a verdict of PASSED or STOPPED is replaced. */
void child_finish(child_t *child, uint64_t deadline, verdict_t *verdict);

/* Ends it now. If it turns out to have crashed, a verdict of STOPPED is replaced. */
void child_stop(child_t *child, verdict_t *verdict);

#endif
