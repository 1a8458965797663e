/* SPDX-License-Identifier: BSD-3-Clause */
/* The child process that runs one side of one case, and its line to its parent. */
#ifndef MATRIX_WORKER_H
#define MATRIX_WORKER_H

#include "../channel.h"
#include "../library.h"

typedef struct assignment {
    const installation_t *installation;
    const host_t *peer_host;
    side_t side;
    match_t match;
    trial_t trial;
} assignment_t;

/* The core's callbacks take no argument of ours, so a worker's state is that of its process. */
void worker_begin(channel_t *channel);

void worker_enter(stage_t stage);
void worker_tell(const message_t *message);

/* Gives the other side's worker our bytes, and returns its own. Calls `idle` meanwhile. */
void worker_swap(share_t *share, void (*idle)(void));

/* Will be part of the verdict. */
void worker_count(size_t claimed, size_t opened);

/* Ends the worker, from any thread. Unless it has passed, it waits for its parent to stop it. */
_Noreturn void worker_conclude(outcome_t outcome, const char *format, ...) TRI_PRINTF(2, 3);

/* Zeroed and aligned to a page. Fails the case without memory. */
void *worker_allocate(size_t size);

/* Each is a worker's whole life. */
_Noreturn void run_listing(const installation_t *installation, component_t component);
_Noreturn void run_traffic(const assignment_t *assignment);
_Noreturn void run_resources(const assignment_t *assignment);

#endif
